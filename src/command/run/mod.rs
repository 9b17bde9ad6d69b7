//! `gputop run`: become a command, on the chosen GPUs.

mod allocation;
mod background;
mod detach;
mod keeper;
mod logind;
mod monitor;
mod summary;
mod supervise;
mod waiting;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ArgGroup;
use itertools::Itertools;

use self::allocation::{Allocator, Granted};
pub use self::background::KILL_AFTER;
use super::{Place, block_on, env, say};
use crate::clock;
use crate::helper::REFUSED;
use crate::judge::display;
use crate::model::units::{parse_duration, parse_size};
use crate::model::{CommandLine, JobRecord, Text, Variables, job};
use crate::protocol::Demand;
use crate::queue::members::{self, Mark};
use crate::select::claim::Taken;
use crate::select::environment::{Assignment, Environment};
use crate::select::launcher::TORCH_RANK;
use crate::select::locks::LockFile;
use crate::select::runtime::Spelling;
use crate::select::{escape, plan, render, target};

/// Of the command that a job's record keeps.
const COMMAND_BYTES: usize = 4096;

// As `env` has them.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
#[group(id = "run")]
#[command(group(ArgGroup::new("waits").args(["wait", "detach"]).multiple(true)))]
#[command(group(ArgGroup::new("shareable").args(["free", "per_rank"])))]
#[command(after_help = "\
Examples:
  gputop run -- python train.py                  On the saved selection
  gputop run -n 2 --wait -- python train.py      On two free GPUs, once there are two
  gputop run --detach -- python train.py         In its turn, even after you log out
  gputop run --detach --free 10G --share -- ./a  Packed beside others that share
  gputop run --gpu 1 --render 0 -- ./viewer      Compute on one GPU, draw on another
  gputop run --report -- python train.py         Then say where the time went
  mpirun -n 4 gputop run --per-rank -- ./app     One GPU for each rank")]
pub struct Args {
    /// Use these GPUs, whatever is pinned or masked
    #[arg(long, value_name = "GPU,..")]
    gpu: Vec<String>,
    /// Pick this many free GPUs
    #[arg(short = 'n', value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    count: Option<u16>,
    /// Pick GPUs with this much memory available, such as 20G, even if others use them
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    free: Option<u64>,
    /// Wait in the machine's queue until enough GPUs are free
    #[arg(long)]
    wait: bool,
    /// Print a job id and return; the job waits its turn, outlives the login and writes a log
    #[arg(long)]
    detach: bool,
    /// Stop waiting after this long, such as 90, 30m or 2h
    #[arg(long, value_name = "TIME", requires = "waits", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Give each local rank of mpirun, mpiexec, srun, flux or torchrun its own GPU
    #[arg(long, conflicts_with_all = ["count", "free", "wait", "detach"])]
    per_rank: bool,
    /// With --free, claim only that much of a GPU; with --per-rank, let ranks share GPUs
    #[arg(long, requires = "shareable")]
    share: bool,
    /// Draw on this GPU
    #[arg(long, value_name = "GPU")]
    render: Option<String>,
    /// Name GPUs by UUID
    #[arg(long)]
    uuid: bool,
    /// Run the command as a child, and sum it up on stderr when it ends
    #[arg(long)]
    report: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// A command that is ready to start.
struct Prepared {
    command: Command,
    gpus: Vec<u32>,
    claims: Taken,
}

pub fn run(args: &Args, place: &Place) -> ExitCode {
    let outcome = if args.detach { detach::submit(args, place) } else { run_here(args, place) };
    outcome.unwrap_or_else(|error| {
        say(Text::from(error));
        REFUSED.into()
    })
}

fn run_here(args: &Args, place: &Place) -> Result<ExitCode> {
    let claims_gpus = args.picks() || args.per_rank || !args.gpu.is_empty();
    let locks = claims_gpus.then(LockFile::open_for_exec).transpose()?;
    let mut launch = block_on(args.prepare(place, locks.as_ref(), &args.record(), || Ok(())))?;
    let mark = Mark::of_this_process();
    if let Some(locks) = locks {
        keeper::start(&locks, &launch.claims, mark).context("cannot keep the claim")?;
        // With a report, this process holds the claims, and lives as long as the command.
        locks.keep_across_exec()?;
    }
    let error = if args.report {
        match supervise::spawn(launch.command) {
            Ok(child) => return Ok(summary::watch(child, &args.short_name(), mark, place)),
            Err(error) => error,
        }
    } else {
        launch.command.exec()
    };
    Ok(cannot_run(args, &error))
}

fn cannot_run(args: &Args, error: &io::Error) -> ExitCode {
    say(Text::from(format!("cannot run {}: {error}", args.command[0].display())));
    exit_code_for(error).into()
}

fn exit_code_for(error: &io::Error) -> u8 {
    if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }
}

impl Args {
    fn waits(&self) -> bool {
        self.wait || self.detach
    }

    fn picks(&self) -> bool {
        self.count.is_some() || self.free.is_some() || self.waits()
    }

    fn command_line(&self) -> CommandLine {
        let words = self.command.iter().map(|word| Text::new(word.to_string_lossy())).collect_vec();
        CommandLine::from_arguments(&words).cut_to(COMMAND_BYTES)
    }

    fn short_name(&self) -> Text {
        job::short_name(&self.command_line())
    }

    /// Of the job that this process submits now.
    fn record(&self) -> JobRecord {
        let (pid, command) = (std::process::id(), Some(self.command_line()));
        let submitted = Some(clock::now());
        JobRecord { id: pid.into(), pid: Some(pid), command, submitted, ..JobRecord::default() }
    }

    fn escape_notice(&self) -> Option<String> {
        escape::notice(&self.command.iter().filter_map(|word| word.to_str()).collect_vec())
    }

    fn spelling(&self) -> Spelling {
        if self.uuid { Spelling::Uuids } else { Spelling::Indices }
    }

    /// With no `locks`, the run claims nothing. One that waits calls `accept` when it has joined
    /// the queue.
    async fn prepare(
        &self,
        place: &Place,
        locks: Option<&LockFile>,
        job: &JobRecord,
        accept: impl FnOnce() -> Result<()>,
    ) -> Result<Prepared> {
        let environment = Environment::of_this_process();
        let drawing = self.drawing_variables(place).await?;
        let only = |variables| Granted { variables, ..Granted::default() };
        let granted = match locks.map(|locks| Allocator::new(self, locks)).transpose()? {
            Some(allocator) if self.waits() => {
                Some(waiting::wait(allocator, place, job, accept).await?)
            }
            Some(mut allocator) => Some(allocator.allocate(place).await?),
            None => self.follow_selection(&environment, place).await?.map(only),
        };
        if let Some(granted) = &granted {
            granted.notices.iter().chain(&self.escape_notice()).for_each(say);
        }
        let granted = granted.unwrap_or_else(|| only(environment.inherited()));
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        for (name, value) in environment.grant(&granted.variables).into_iter().chain(drawing) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if granted.resets_torch_rank {
            command.env(TORCH_RANK, "0");
        }
        if !granted.claims.is_empty() {
            command.env(members::VARIABLE, Mark::of_this_process().value());
        }
        Ok(Prepared { command, gpus: granted.gpus, claims: granted.claims })
    }

    async fn drawing_variables(&self, place: &Place) -> Result<Vec<Assignment>> {
        let Some(name) = &self.render else { return Ok(Vec::new()) };
        let snapshot = place.snapshot(Demand::waking(display::needs())).await?;
        let found = target::find(name, &snapshot.gpus)?.into_iter().exactly_one().ok();
        let prime = render::variables(&snapshot, found.context("--render takes exactly one GPU")?)?;
        Ok(prime.into_iter().map(|(name, value)| (name, Some(value))).collect())
    }

    /// `None` with no selection.
    async fn follow_selection(
        &self,
        environment: &Environment,
        place: &Place,
    ) -> Result<Option<Variables>> {
        let advice = "`gputop reset` clears the selection";
        let selected =
            env::selected(environment, place, Demand::waking(plan::needs()), self.spelling()).await;
        let Some(selected) = selected.map_err(|error| anyhow!("{error:#}; {advice}"))? else {
            return Ok(None);
        };
        ensure!(!selected.is_empty, "every GPU is masked; {advice}");
        selected.notices.iter().for_each(say);
        Ok(Some(selected.variables))
    }
}
