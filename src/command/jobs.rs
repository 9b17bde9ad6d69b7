//! `gputop jobs` and `gputop cancel`.

use std::io;
use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::run::KILL_AFTER;
use super::stretch::Stretch;
use super::{BadUsage, Place, exit_code, print_json_lines, print_lines, say};
use crate::clock;
use crate::judge::ledger::Account;
use crate::model::units::Units;
use crate::model::{Fact, JobId, JobRecord, JobState, Moment, Snapshot, Text};
use crate::protocol::Demand;
use crate::queue::records::Records;
use crate::report::{csv, job_list, queue as report, users};
use crate::select::locks::LockFile;
use crate::select::{pick, target};
use crate::settings::Settings;
use crate::source::signal;

/// Of the jobs that have ended, in the table.
const MOST_SHOWN: usize = 50;

#[derive(clap::Args)]
#[group(id = "jobs")]
pub struct Args {
    /// Every job that has used a GPU since then, such as 7d, yesterday or friday, from the history
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Sum GPU-hours, hours held idle and energy; without --since, over the whole history
    #[arg(long)]
    by: Option<Grouping>,
    /// Only the jobs on these GPUs, such as 0,4-7
    #[arg(long, value_name = "INDEX,..", value_delimiter = ',', value_parser = target::indices)]
    #[arg(conflicts_with = "by")]
    gpu: Vec<RangeInclusive<u32>>,
    /// Print JSON, one line for each job or user
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Grouping {
    User,
}

pub async fn list(args: Args, place: &Place) -> Result<()> {
    let settings = Settings::load().map_err(BadUsage)?;
    if let Some(Grouping::User) = args.by {
        let stretch = Stretch::read(args.since, &settings)?;
        ensure!(stretch.ledger.recorded_ms > 0, "{}", stretch.coverage().unwrap_or_default());
        let totals = users::totals(&stretch.ledger, stretch.unrecorded_ms());
        return args.print(&totals, users::TOTAL_COLUMNS, stretch.coverage(), || {
            users::render_totals(&totals)
        });
    }
    let (mut jobs, is_whole) = present(place).await?;
    let mut coverage = None;
    if args.since.is_some() {
        let stretch = Stretch::read(args.since, &settings)?;
        jobs.retain(|job| {
            job.state != JobState::Ended || job.last_known() >= Some(stretch.ledger.since)
        });
        job_list::add_recorded(&mut jobs, stretch.ledger.jobs.iter().map(Account::record));
        coverage = stretch.coverage();
    }
    ensure!(is_whole || !jobs.is_empty(), "it is not known whether a job is running or waiting");
    if !args.gpu.is_empty() {
        let is_named = |index: &u32| args.gpu.iter().any(|range| range.contains(index));
        jobs.retain(|job| job.gpus.iter().any(is_named));
    }
    args.print(&jobs, report::CSV_COLUMNS, coverage, || args.table(&jobs, settings.units()))
}

/// What the machine shows now, with this user's detached jobs, and whether all could be read.
async fn present(place: &Place) -> Result<(Vec<JobRecord>, bool)> {
    // The records are read while the drivers are asked.
    let own = tokio::task::spawn_blocking(|| Records::here()?.list(u64::MAX));
    let snapshot = place.snapshot(Demand::complete(pick::needs() | Fact::Jobs | Fact::Queue)).await;
    if snapshot.as_ref().is_ok_and(|snapshot| snapshot.queue.is_none()) {
        let why = LockFile::open().map_or_else(Text::from, |_| "it did not answer in time".into());
        say(format_args!("the queue could not be read: {why}"));
    }
    let snapshot = snapshot.unwrap_or_else(|error| {
        say(format_args!("only your detached jobs are listed: {}", Text::from(error)));
        Snapshot::default()
    });
    let own = own.await??;
    if own.unreadable > 0 {
        say(format_args!("{} records are damaged, or from a later gputop", own.unreadable));
    }
    Ok((job_list::merge(&snapshot, own.jobs), snapshot.queue.is_some()))
}

impl Args {
    /// The `remark` follows a table, and stays out of what programs read.
    fn print(
        &self,
        rows: &[impl Serialize],
        columns: &str,
        remark: Option<String>,
        table: impl FnOnce() -> Vec<String>,
    ) -> Result<()> {
        if !self.json && !self.csv {
            return print_lines(table().into_iter().chain(remark));
        }
        remark.into_iter().for_each(say);
        if self.json {
            return print_json_lines(rows);
        }
        csv::write_objects(io::stdout().lock(), columns, rows)
    }

    fn table(&self, jobs: &[JobRecord], units: Units) -> Vec<String> {
        if jobs.is_empty() {
            let words = if self.gpu.is_empty() {
                "No job is running or waiting."
            } else {
                "No job was found there."
            };
            return vec![words.into()];
        }
        let ended = jobs.partition_point(|job| job.state == JobState::Ended);
        let hidden = if self.since.is_some() { 0 } else { ended.saturating_sub(MOST_SHOWN) };
        let mut lines = report::render(&jobs[hidden..], clock::now(), &TimeZone::system(), units);
        lines.extend(
            (hidden > 0).then(|| format!("{hidden} earlier jobs are left out; --since lists them")),
        );
        lines.extend(logs(jobs));
        lines
    }
}

fn logs(jobs: &[JobRecord]) -> Option<String> {
    let (folder, _) = jobs.iter().rev().find_map(|job| job.log.as_ref())?.rsplit_once('/')?;
    Some(format!("Logs are in {folder}/ID.log"))
}

/// Of this user's detached jobs, the oldest first.
pub fn unfinished_ids() -> Result<Vec<JobId>> {
    let jobs = Records::here()?.list(0)?.jobs.into_iter();
    let unfinished = jobs.filter(|job| job.state != JobState::Ended);
    Ok(unfinished.sorted_by_key(|job| job.submitted).map(|job| job.id).collect())
}

/// Returns once the jobs have ended.
pub fn cancel(ids: &[JobId]) -> ExitCode {
    // The last first, so that none starts on a GPU that an earlier one gives up.
    let outcomes = ids.iter().rev().unique().map(|&id| Ok((id, crate::queue::cancel::cancel(id)?)));
    let (mut ending, errors): (Vec<_>, Vec<anyhow::Error>) = outcomes.partition_result();
    let all_found = errors.is_empty();
    errors.into_iter().map(Text::from).for_each(say);
    let deadline = Instant::now() + 2 * KILL_AFTER;
    while !ending.is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
        ending.retain(|&(_, process)| signal::confirm(process).is_ok());
    }
    for (id, _) in &ending {
        say(format_args!("job {id} has been killed, and has not ended yet"));
    }
    exit_code(all_found && ending.is_empty())
}
