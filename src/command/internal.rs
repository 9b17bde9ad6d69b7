//! The commands that gputop runs as its own children.

use std::process::ExitCode;

use anyhow::Result;
use rustix::process::Signal;

use super::{Place, print_json};
use crate::model::ProcessKey;
use crate::prove::kernel;
use crate::queue::members::Mark;
use crate::source::{cuda, opencl, signal};
use crate::{collector, helper};

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(hide = true)]
    Probe {
        #[command(subcommand)]
        library: Library,
    },
    #[command(hide = true)]
    Kernel,
    #[command(hide = true)]
    Witness,
    /// Kills a detached job if the process that looks after it is killed.
    #[command(hide = true)]
    Warden { pid: u32, start_ticks: u64, group: u32 },
}

#[derive(clap::Subcommand)]
pub enum Library {
    Opencl { driver: String },
    Cuda,
}

pub async fn collect(place: &Place) -> Result<ExitCode> {
    helper::take_name();
    collector::serve(place.root()).await.map(|()| ExitCode::SUCCESS)
}

pub fn run(command: &Command, place: &Place) -> Result<ExitCode> {
    helper::take_name();
    let library = match command {
        Command::Probe { library } => library,
        Command::Kernel => return kernel::serve(&place.root()).map(|()| ExitCode::SUCCESS),
        &Command::Warden { pid, start_ticks, group } => {
            return Ok(guard(ProcessKey { pid, start_ticks: Some(start_ticks) }.into(), group));
        }
        Command::Witness => helper::exit_when_parent_has(),
    };
    helper::exit_with_parent();
    match library {
        Library::Cuda => print_json(&cuda::devices()),
        Library::Opencl { driver } => print_json(&opencl::devices(driver).map(|devices| {
            devices.into_iter().map(|(_, description)| description).collect::<Vec<_>>()
        })),
    }?;
    helper::exit_now(0)
}

fn guard(mark: Mark, group: u32) -> ExitCode {
    let _until_the_parent_has_ended = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    // A process may start another in the instant before it is killed.
    for _ in 0..3 {
        for member in mark.members(Some(group)) {
            let _may_have_ended = signal::send(member, Signal::KILL);
        }
    }
    ExitCode::SUCCESS
}
