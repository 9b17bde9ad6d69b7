//! Who runs, who waits and what has ended, as one list.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use crate::model::{Bottleneck, Device, JobId, JobRecord, JobState, Snapshot};

/// Ended jobs, then running ones, then those that wait, in their order. `own` are the records of
/// this user's detached jobs, which know more than the machine shows.
pub fn merge(snapshot: &Snapshot, own: Vec<JobRecord>) -> Vec<JobRecord> {
    let (mut ended, mut live): (Vec<_>, Vec<_>) =
        own.into_iter().partition(|job| job.state == JobState::Ended);
    ended.sort_by_key(JobRecord::last_known);
    let mut all = running(snapshot);
    // A job that has just started may still be seen in the queue.
    let waiting = snapshot.queue.iter().flatten();
    let waiting =
        waiting.filter(|job| job.pid.is_none() || all.iter().all(|other| other.pid != job.pid));
    all.extend(waiting.cloned().collect_vec());
    // Its claim may outlast a job by a moment.
    let just_ended = &ended[ended.len().saturating_sub(all.len())..];
    all.retain(|job| {
        !just_ended
            .iter()
            .any(|over| over.pid == job.pid && over.ended >= job.started.or(job.submitted))
    });
    for seen in &mut all {
        let Some(position) = live.iter().position(|own| own.pid == seen.pid) else { continue };
        let own = live.swap_remove(position);
        if own.state == seen.state {
            let bottleneck = seen.bottleneck.or(own.bottleneck);
            *seen =
                JobRecord { reason: seen.reason.take(), user: seen.user.take(), bottleneck, ..own };
        } else if own.state == JobState::Running {
            *seen = own;
        } else {
            seen.id = own.id;
            seen.log = own.log;
            seen.submitted = own.submitted;
        }
    }
    all.extend(live.into_iter().sorted_by_key(|job| job.submitted));
    all.sort_by_key(|job| job.state == JobState::Waiting);
    ended.into_iter().chain(all).collect()
}

/// Adds the jobs that a history has `recorded` to a [merged](merge) list, which has the last word
/// on those that are in both.
pub fn add_recorded(jobs: &mut Vec<JobRecord>, recorded: impl Iterator<Item = JobRecord>) {
    /// The two take their times from different clocks, and round them.
    const TOLERANCE: SignedDuration = SignedDuration::from_secs(5);
    let by_pid =
        jobs.iter().enumerate().filter_map(|(place, job)| Some((job.pid?, place))).into_group_map();
    for seen in recorded {
        let is_same = |job: &JobRecord| {
            let starts = job.started.zip(seen.started);
            let started_together =
                starts.is_some_and(|(a, b)| a.duration_since(b).abs() <= TOLERANCE);
            started_together || job.state == JobState::Running && seen.ended.is_none()
        };
        let candidates = seen.pid.and_then(|pid| by_pid.get(&pid)).into_iter().flatten();
        let Some(&place) = candidates.into_iter().find(|&&place| is_same(&jobs[place])) else {
            jobs.push(seen);
            continue;
        };
        let job = &mut jobs[place];
        job.peak_memory_bytes = job.peak_memory_bytes.max(seen.peak_memory_bytes);
        job.mean_utilization_percent =
            job.mean_utilization_percent.or(seen.mean_utilization_percent);
        job.energy_joules = job.energy_joules.or(seen.energy_joules);
        job.bottleneck = job.bottleneck.or(seen.bottleneck);
    }
    jobs.sort_by_key(|job| match job.state {
        JobState::Ended => (0, job.last_known()),
        JobState::Running => (1, None),
        JobState::Waiting => (2, None),
    });
}

/// Each holder of a claim, and each other job that is on a GPU.
fn running(snapshot: &Snapshot) -> Vec<JobRecord> {
    let ago =
        |seconds: u64| snapshot.time.checked_sub(SignedDuration::from_secs(seconds as i64)).ok();
    let uptime_seconds = snapshot.uptime_ms.unwrap_or(0) / 1000;
    // Claimants in other PID namespaces have no pid, and are told apart by when they came.
    let mut jobs = BTreeMap::<(JobId, Option<Timestamp>), JobRecord>::new();
    for gpu in &snapshot.gpus {
        let claims = Device::family(gpu).filter_map(Device::claim);
        let holders = claims.flat_map(|claim| &claim.holders).collect_vec();
        // A filter leaves nothing of another user's claim but its size.
        let known = holders.iter().filter(|holder| !holder.is_anonymous());
        let claimed = known.map(|holder| JobRecord {
            pid: holder.pid,
            user: holder.user.clone(),
            command: holder.command.clone(),
            started: holder
                .since_uptime_seconds
                .and_then(|since| ago(uptime_seconds.saturating_sub(since))),
            ..JobRecord::default()
        });
        let working = gpu.job_processes().map(|process| {
            let holder = holders.iter().find(|holder| holder.started(process));
            let verdict = snapshot.jobs.binary_search_by_key(&process.job_key(), |job| {
                job.pids.first().copied().unwrap_or(0)
            });
            JobRecord {
                pid: holder.and_then(|holder| holder.pid).or(Some(process.job_key())),
                user: process.user.clone(),
                command: process.command.clone(),
                started: process.age_seconds.and_then(ago),
                bottleneck: verdict
                    .ok()
                    .map(|job| snapshot.jobs[job].bottleneck)
                    .filter(|&known| known != Bottleneck::Unknown),
                ..JobRecord::default()
            }
        });
        for found in claimed.chain(working) {
            let (id, bottleneck) = (found.pid.map_or(0, Into::into), found.bottleneck);
            let key = (id, found.started.filter(|_| found.pid.is_none()));
            let job =
                jobs.entry(key).or_insert(JobRecord { id, state: JobState::Running, ..found });
            job.bottleneck = job.bottleneck.or(bottleneck);
            if !job.gpus.contains(&gpu.index) {
                job.gpus.push(gpu.index);
            }
        }
    }
    jobs.into_values().sorted_by_key(|job| job.started).collect()
}
