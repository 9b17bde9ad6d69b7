//! The command line: a file for each subcommand.

mod choose;
mod dashboard;
mod doctor;
mod env;
mod events;
mod install;
mod internal;
mod jobs;
mod list;
mod place;
mod record;
mod run;
mod serve;
mod stream;
mod stretch;
mod test;
mod topology;
mod why;

use std::fmt::Display;
use std::io::{self, Write};
use std::mem::take;
use std::process::{ExitCode, Termination};

use anyhow::{Result, bail, ensure};
use clap::{CommandFactory, Parser, Subcommand};

use self::place::{Place, Recorded, Remote};
use crate::model::{JobId, Text};
use crate::protocol::print as print_json;
use crate::select::shell::Shell;

const EXAMPLES: &str = "\
Examples:
  gputop                            Watch, pin, mask and test
  gputop --host 'node[01-04]'       The same for several hosts, over SSH
  gputop mask display               Keep programs off the GPU that has the monitor
  eval \"$(gputop init bash)\"        Make this shell follow pins and masks
  gputop run -n 2 -- python a.py    Run on two free GPUs
  gputop run --detach -- ./train    Queue a job and log out; `gputop jobs` lists it
  gputop why                        Why is my job slow? Has it hung?
  gputop test repeat memory         Is it the code or the card?
  gputop doctor                     Is every GPU there, and sound?

GPU is an index, a range such as 0-3, a UUID or its start, a PCI address, a part of a card such as \
1:0, or `display`.";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    dashboard: dashboard::Args,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
// Building every subcommand's options would add half a millisecond to each start.
#[command(defer = true)]
enum Command {
    /// Print one complete snapshot
    List {
        #[command(flatten)]
        args: list::Args,
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        recorded: Recorded,
    },
    /// Print one snapshot a line; sent to a file, it is a recording
    Stream {
        #[command(flatten)]
        args: stream::Args,
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        recorded: Recorded,
    },
    /// Let programs see only the pinned GPUs, in the order that they were pinned
    Pin(choose::Targets),
    /// Hide GPUs from compute programs
    Mask(choose::Targets),
    /// Undo pins and masks: all of them, or those of some GPUs
    Reset {
        #[arg(value_name = "GPU")]
        gpus: Vec<String>,
    },
    #[command(hide = true, alias = "unpin")]
    Unmask { gpus: Vec<String> },
    /// Print the selection for `eval`, or as Docker arguments
    Env(env::Args),
    /// Print the hook that keeps a shell on the selection
    Init { shell: Shell },
    /// Become a command, on the chosen GPUs
    Run(run::Args),
    /// List the jobs that run and wait, and your detached ones that have ended
    Jobs(jobs::Args),
    /// End your own waiting or detached jobs
    Cancel {
        #[arg(value_name = "ID", required_unless_present = "all", value_delimiter = ',')]
        ids: Vec<JobId>,
        /// Every job that you have detached
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
    /// Say what limits each job, or that it has hung
    Why {
        #[command(flatten)]
        args: why::Args,
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        recorded: Recorded,
    },
    /// Keep this machine's history, for `jobs --since`, `events` and --replay
    Record(record::Args),
    /// Print faults, and jobs that started or ended
    Events(events::Args),
    /// Run test kernels, and check their results
    Test {
        #[command(flatten)]
        args: test::Args,
        #[command(flatten)]
        remote: Remote,
    },
    /// Check each GPU's health, and explain what is missing or wrong
    Doctor {
        #[command(flatten)]
        args: doctor::Args,
        #[command(flatten)]
        remote: Remote,
    },
    /// Copy this binary to hosts that lack it, or have an older one
    Install {
        #[command(flatten)]
        remote: Remote,
    },
    /// Print every name of each GPU, and the links between them
    Topology {
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        recorded: Recorded,
    },
    /// Serve Prometheus metrics at /metrics
    Serve(serve::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    #[command(flatten)]
    Internal(internal::Command),
}

impl Command {
    /// Where it looks, given the flags that were typed before it.
    fn place(&mut self, before: Place) -> Result<Place> {
        match self {
            Self::List { remote, recorded, .. }
            | Self::Stream { remote, recorded, .. }
            | Self::Why { remote, recorded, .. }
            | Self::Topology { remote, recorded } => before.with(take(remote), take(recorded)),
            Self::Doctor { remote, .. } | Self::Test { remote, .. } | Self::Install { remote } => {
                before.ensure_live()?;
                before.with(take(remote), Recorded::default())
            }
            _ => {
                before.ensure_live()?;
                before.ensure_local()?;
                Ok(before)
            }
        }
    }
}

/// A mistake in what the user typed, which exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct BadUsage(anyhow::Error);

impl BadUsage {
    fn saying(advice: &'static str) -> Self {
        Self(anyhow::Error::msg(advice))
    }
}

pub fn main() -> ExitCode {
    match dispatch(Cli::parse()) {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let code = if error.is::<BadUsage>() { 2 } else { 1 };
            say(Text::from(error));
            ExitCode::from(code)
        }
    }
}

fn dispatch(Cli { command, dashboard, place }: Cli) -> Result<ExitCode> {
    let Some(mut command) = command else { return dashboard::run(dashboard, &place) };
    let advice = "the options before the subcommand are the dashboard's; put its own after it";
    ensure!(dashboard == dashboard::Args::default(), BadUsage::saying(advice));
    let place = command.place(place)?;
    match command {
        Command::List { args, .. } => block_on(list::run(args, &place)),
        Command::Stream { args, .. } if args.control => block_on(internal::collect(&place)),
        Command::Stream { args, .. } => block_on(stream::run(args, &place)),
        Command::Pin(targets) => block_on(choose::pin(&targets, &place)),
        Command::Mask(targets) => block_on(choose::mask(&targets, &place)),
        Command::Reset { gpus } => block_on(choose::reset(&gpus, &place)),
        Command::Unmask { .. } => {
            bail!(BadUsage::saying("`gputop reset GPU...` undoes pins and masks"))
        }
        Command::Env(args) => block_on(env::run(args, &place)),
        Command::Init { shell } => env::init(shell).map(Termination::report),
        Command::Run(args) => Ok(run::run(&args, &place)),
        Command::Jobs(args) => block_on(jobs::list(args, &place)).map(Termination::report),
        Command::Cancel { all: true, .. } => Ok(jobs::cancel(&jobs::unfinished_ids()?)),
        Command::Cancel { ids, .. } => Ok(jobs::cancel(&ids)),
        Command::Why { args, .. } => block_on(why::run(args, &place)),
        Command::Record(args) => block_on(record::run(args, &place)),
        Command::Events(args) => block_on(events::run(args, &place)).map(Termination::report),
        Command::Test { args, .. } => block_on(test::run(args, &place)),
        Command::Doctor { args, .. } => block_on(doctor::run(args, &place)),
        Command::Install { .. } => block_on(install::run(&place)),
        Command::Topology { .. } => block_on(topology::run(&place)),
        Command::Serve(args) => block_on(serve::run(args, &place)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gputop", &mut script);
            print_lines([String::from_utf8(script)?]).map(Termination::report)
        }
        Command::Man => manual(),
        Command::Internal(command) => internal::run(&command, &place),
    }
}

/// One page, with a section for each subcommand.
fn manual() -> Result<ExitCode> {
    let (mut command, output) = (Cli::command().disable_help_subcommand(true), &mut io::stdout());
    command.build();
    clap_mangen::Man::new(command.clone()).render(output)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let (page, mut text) = (clap_mangen::Man::new(subcommand.clone()), Vec::new());
        page.render_synopsis_section(&mut text)?;
        page.render_options_section(&mut text)?;
        let heading = format!(".SH GPUTOP {}", subcommand.get_name().to_uppercase());
        let text =
            String::from_utf8(text)?.replace(".SH ", ".SS ").replace(".SS SYNOPSIS", &heading);
        output.write_all(text.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let from_csv = error.downcast_ref::<csv::Error>().and_then(|error| match error.kind() {
        csv::ErrorKind::Io(error) => Some(error),
        _ => None,
    });
    from_csv.or(error.downcast_ref()).is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// A message for the user. Unlike `eprintln!`, it does not panic when nobody is listening.
fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("gputop: {message}\n").as_bytes());
}

fn print_lines(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    for line in lines {
        writeln!(output, "{line}")?;
    }
    Ok(output.flush()?)
}

fn print_json_lines(objects: &[impl serde::Serialize]) -> Result<()> {
    print_lines(objects.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?)
}

fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
