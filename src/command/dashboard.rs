#[derive(clap::Args)]
pub struct Args {}
pub fn run(_: Args, _: &super::Place) -> anyhow::Result<std::process::ExitCode> {
    todo!()
}
