//! `gputop why`: watch for a few seconds, then say what limits each job.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use itertools::Itertools;
use serde::Serialize;

use super::{BadUsage, Place, exit_code, list, print_json, print_lines, say};
use crate::feed::recording::Recording;
use crate::feed::{Origin, live};
use crate::judge::jobs::{self, Jobs};
use crate::judge::occupancy;
use crate::model::units::parse_duration;
use crate::model::{Device, Fact, Job, Snapshot, Text};
use crate::protocol::Demand;
use crate::report;
use crate::select::target;

/// Each reading of load covers about this long.
const INTERVAL: Duration = Duration::from_millis(250);
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const LONGEST_WATCH: Duration = Duration::from_mins(10);
/// How much of a recording is read beyond the watch, so that growth and a hang's length show.
const EARLIER_PAST: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
#[group(id = "why")]
#[command(after_help = "\
Examples:
  gputop why                      Every job on this machine
  gputop why 16887 --seconds 30   One job, whose steps are long
  gputop why --replay night.jsonl At the end of a recording")]
pub struct Args {
    /// Only the jobs that these processes belong to, or started
    #[arg(value_name = "PID")]
    pids: Vec<u32>,
    /// Only the jobs on these GPUs
    #[arg(long, value_name = "GPU,..")]
    gpu: Vec<String>,
    /// How long to watch, from 1 to 600
    #[arg(long, value_name = "S", default_value = "5", value_parser = parse_watch)]
    seconds: Duration,
    /// Print JSON, one line for each job
    #[arg(long)]
    json: bool,
}

fn parse_watch(text: &str) -> Result<Duration, &'static str> {
    let watch = parse_duration(text)?;
    let is_in_range = (SHORTEST_WATCH..=LONGEST_WATCH).contains(&watch);
    is_in_range.then_some(watch).ok_or("expected 1 to 600 seconds")
}

pub async fn run(args: Args, place: &Place) -> Result<ExitCode> {
    let outcomes = if let Some(recording) = place.recording()? {
        vec![args.replay(recording)]
    } else {
        join_all(place.origins()?.into_iter().map(|origin| args.watch(origin))).await
    };
    let (snapshots, mut failures): (Vec<_>, Vec<_>) = outcomes.into_iter().partition_result();
    if snapshots.is_empty() && failures.len() == 1 {
        return Err(failures.remove(0));
    }
    let is_complete = failures.is_empty() && snapshots.iter().all(|all| !all.gpus.is_empty());
    failures.into_iter().map(Text::from).for_each(say);
    for snapshot in &snapshots {
        args.print(snapshot, place.is_remote())?;
    }
    let is_found = |&pid: &u32| {
        snapshots.iter().any(|all| all.jobs.iter().any(|job| has_process(all, job, pid)))
    };
    let absent = args.pids.iter().filter(|pid| !is_found(pid)).join(", ");
    ensure!(
        absent.is_empty(),
        "pid {absent} is not computing on a GPU; `gputop list` shows who is"
    );
    Ok(exit_code(is_complete))
}

/// Whether the process is one of the job's, or started one.
fn has_process(snapshot: &Snapshot, job: &Job, pid: u32) -> bool {
    let mut processes = snapshot.gpus.iter().flat_map(|gpu| &gpu.processes);
    job.pids.contains(&pid)
        || processes.any(|own| own.ancestor_pids.contains(&pid) && job.pids.contains(&own.pid))
}

impl Args {
    /// The last snapshot, judged by all of them.
    async fn watch(&self, origin: Origin) -> Result<Snapshot> {
        let needs = jobs::needs() | Fact::SlowLinkRates | target::needs(&self.gpu);
        let demand = Demand { interval: INTERVAL, ..Demand::complete(needs) };
        let watched = async {
            let (mut snapshot, mut collector) = live::once(&origin, demand).await?;
            let (mut judge, start) = (Jobs::over(self.seconds), snapshot.moment());
            let end = start + (self.seconds - INTERVAL / 2).as_millis() as i64;
            judge.annotate(&mut snapshot);
            // A process that was named may still be starting.
            let is_worth_waiting = !self.pids.is_empty() || !self.chosen(&snapshot)?.is_empty();
            while is_worth_waiting && (start..end).contains(&snapshot.moment()) {
                snapshot = collector.snapshot().await?;
                judge.annotate(&mut snapshot);
            }
            collector.close().await;
            anyhow::Ok(snapshot)
        };
        match origin.host() {
            Some(host) => {
                Ok(Snapshot { host: host.into(), ..watched.await.context(host.to_owned())? })
            }
            None => watched.await,
        }
    }

    fn replay(&self, mut recording: Recording) -> Result<Snapshot> {
        let timeline = recording.timeline()?;
        let start = timeline.extent().length.saturating_sub(self.seconds + EARLIER_PAST);
        let offset = recording.offset_after(&timeline, start)?;
        recording.go_to(offset)?;
        let (mut judge, mut last) = (Jobs::over(self.seconds), None);
        while let Some((_, mut snapshot)) = recording.next_frame()? {
            judge.annotate(&mut snapshot);
            last = Some(snapshot);
        }
        recording.take_damage().into_iter().for_each(say);
        last.context("the recording holds no snapshot")
    }

    fn devices<'a>(&self, snapshot: &'a Snapshot) -> Result<Vec<Device<'a>>> {
        if self.gpu.is_empty() || snapshot.gpus.is_empty() {
            return Ok(snapshot.gpus.iter().map(Device::whole).collect());
        }
        Ok(target::resolve(&self.gpu, &snapshot.gpus).map_err(BadUsage)?)
    }

    fn chosen<'a>(&self, snapshot: &'a Snapshot) -> Result<Vec<&'a Job>> {
        let devices = self.devices(snapshot)?;
        let there = devices.iter().flat_map(|device| device.processes()).map(|process| process.pid);
        let there = there.sorted().collect_vec();
        let is_chosen = |job: &&Job| {
            let is_named = self.pids.iter().any(|&pid| has_process(snapshot, job, pid));
            (is_named || self.pids.is_empty())
                && job.pids.iter().any(|pid| there.binary_search(pid).is_ok())
        };
        Ok(snapshot.jobs.iter().filter(is_chosen).collect())
    }

    fn print(&self, snapshot: &Snapshot, is_remote: bool) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            host: &'a Text,
            #[serde(flatten)]
            job: &'a Job,
        }

        let (jobs, host) = (self.chosen(snapshot)?, &snapshot.host);
        let prefix = if is_remote { format!("{host}: ") } else { String::new() };
        for (number, job) in jobs.iter().enumerate() {
            if self.json {
                print_json(&Line { host, job })?;
            } else {
                let gap = (number > 0).then(String::new);
                let heading = format!("{prefix}{}", report::jobs::heading(job));
                let facts = report::jobs::verdict(job);
                print_lines(gap.into_iter().chain([heading]).chain(report::jobs::lines(&facts)))?;
            }
        }
        if snapshot.gpus.is_empty() {
            list::explain_absence(snapshot);
        } else if self.pids.is_empty() {
            let unseen = self.devices(snapshot)?.into_iter().filter_map(unseen_work).collect_vec();
            for words in &unseen {
                say(format_args!("{prefix}{words}"));
            }
            if jobs.is_empty() && unseen.is_empty() {
                say(format_args!("{prefix}no job is computing on a GPU"));
            }
        }
        Ok(())
    }
}

/// A GPU that lists no job is not known to have none.
fn unseen_work(device: Device<'_>) -> Option<String> {
    use occupancy::{Holder, Occupancy};
    match Occupancy::of(device) {
        Occupancy::Vacant | Occupancy::Taken(Holder::Claim(_)) => None,
        _ if device.job_processes().next().is_some() => None,
        occupancy => Some(format!("GPU {device} {occupancy}")),
    }
}
