//! Finds what happened between one snapshot and the next.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::jobs;
use crate::model::{
    Bottleneck, Event, Fact, Gpu, GpuId, GpuState, Incident, Metric, Needs, NoteKind, Process,
    ProcessGap, Readings, RecoveryAction, Snapshot, Throttle,
};

/// A GPU at its power limit flickers in and out of it.
const THROTTLE_QUIET_MS: i64 = 60_000;
/// A rank may spin for some seconds while a peer saves a checkpoint.
const STUCK_AFTER_SECONDS: u64 = 20;
/// In one snapshot. MPS takes up to 60 clients, which may all be replaced at once.
const MOST_JOB_CHANGES: usize = 128;
const MEMORY_COUNTERS: [Metric; 6] = [
    Metric::EccCorrected,
    Metric::EccUncorrected,
    Metric::RemappedRows,
    Metric::RemapPending,
    Metric::RemapFailed,
    Metric::RetirementPending,
];

pub fn needs() -> Needs {
    let facts =
        Fact::Processes | Fact::ProcessDetails | Fact::Throttle | Fact::RecoveryAction | Fact::Xids;
    let limits = Metric::PowerLimit | Metric::PowerLimitDefault;
    MEMORY_COUNTERS.into_iter().fold(jobs::needs() | facts | limits, |needs, metric| needs | metric)
}

#[derive(Default)]
pub struct Detector {
    gpus: HashMap<GpuId, Remembered>,
    /// The first pid of each job that has been reported as stuck.
    stuck: HashSet<u32>,
}

/// What is remembered of one GPU. A fact that could not be read keeps its last known value.
#[derive(Default)]
struct Remembered {
    was_present: Option<bool>,
    jobs: Option<Vec<Seen>>,
    readings: Readings,
    last_throttled: HashMap<Throttle, i64>,
}

/// A process, and the most that it has shown.
struct Seen {
    process: Process,
    seconds: Option<u64>,
    peak_memory_bytes: Option<u64>,
}

impl Seen {
    fn first(process: &Process) -> Self {
        let (seconds, peak_memory_bytes) = (process.age_seconds, process.memory_bytes);
        Self { process: identity(process), seconds, peak_memory_bytes }
    }

    fn again(&mut self, process: &Process) {
        self.seconds = self.seconds.max(process.age_seconds);
        self.peak_memory_bytes = self.peak_memory_bytes.max(process.memory_bytes);
        // Its details can come a snapshot later than its pid.
        if self.process.user.is_none() {
            self.process = identity(process);
        }
    }
}

impl Detector {
    pub fn since_last(&mut self, snapshot: &Snapshot) -> Vec<Event> {
        let mut events = Vec::new();
        for gpu in &snapshot.gpus {
            let past = self.gpus.entry(gpu.id.clone()).or_default();
            let mut found: Vec<_> = gpu.xids.iter().map(|&code| Incident::Xid { code }).collect();
            found.extend(past.state_change(gpu));
            found.extend(past.recovery_request(gpu));
            found.extend(past.memory_errors(gpu));
            found.extend(past.throttling(gpu, snapshot.moment()));
            let mut changes = past.job_changes(gpu);
            if changes.len() > MOST_JOB_CHANGES {
                let count = changes.split_off(MOST_JOB_CHANGES).len();
                changes.push(Incident::MoreJobs { count });
            }
            found.extend(changes);
            events.extend(
                found.into_iter().map(|incident| Event::new(snapshot.time, Some(gpu), incident)),
            );
        }
        events.extend(self.hangs(snapshot));
        events
    }

    fn hangs(&mut self, snapshot: &Snapshot) -> Vec<Event> {
        self.stuck.retain(|pid| snapshot.jobs.iter().any(|job| job.pids.first() == Some(pid)));
        let mut events = Vec::new();
        for job in &snapshot.jobs {
            if job.stuck_seconds.is_none() && !self.stuck.contains(&job.pids[0]) {
                continue;
            }
            let stopped = job.notes.iter().find(|note| note.kind == NoteKind::RankStopped);
            let index = stopped.map_or(&job.gpus, |note| &note.gpus)[0];
            let Some(gpu) = snapshot.gpu(index) else { continue };
            let own = gpu.job_processes().filter(|process| job.pids.contains(&process.pid));
            let process = || own.max_by_key(|process| process.memory_bytes).map(identity);
            let is_moving = !matches!(job.bottleneck, Bottleneck::Stuck | Bottleneck::Unknown);
            let incident = match job.stuck_seconds {
                Some(seconds @ STUCK_AFTER_SECONDS..) if self.stuck.insert(job.pids[0]) => {
                    process().map(|process| Incident::JobStuck { process, seconds })
                }
                None if is_moving && self.stuck.remove(&job.pids[0]) => {
                    process().map(|process| Incident::JobMoving { process })
                }
                _ => None,
            };
            events.extend(incident.map(|incident| Event::new(snapshot.time, Some(gpu), incident)));
        }
        events
    }
}

impl Remembered {
    fn state_change(&mut self, gpu: &Gpu) -> Option<Incident> {
        // A GPU that is merely slow to give its first answer has not changed.
        if self.was_present.is_none() && gpu.state == GpuState::Stale {
            return None;
        }
        let was_present = self.was_present.replace(gpu.is_present()).unwrap_or(true);
        match gpu.state {
            _ if was_present == gpu.is_present() => None,
            GpuState::Lost => Some(Incident::Lost),
            GpuState::Stale => Some(Incident::StoppedAnswering),
            GpuState::Ok | GpuState::Asleep => Some(Incident::AnsweringAgain),
        }
    }

    fn recovery_request(&mut self, gpu: &Gpu) -> Option<Incident> {
        let action = gpu.readings.recovery_action.ok()?;
        let before = std::mem::replace(&mut self.readings.recovery_action, Ok(action));
        let is_news = action != RecoveryAction::None && before != Ok(action);
        is_news.then_some(Incident::RecoveryNeeded { action })
    }

    fn memory_errors(&mut self, gpu: &Gpu) -> Vec<Incident> {
        let mut found = Vec::new();
        for reading in MEMORY_COUNTERS {
            let Some(count) = gpu.readings.whole(reading) else { continue };
            if self.readings.whole(reading).is_some_and(|before| count > before) {
                found.push(Incident::MemoryErrors { reading, count });
            }
            self.readings.set(reading, gpu.readings[reading]);
        }
        found
    }

    fn throttling(&mut self, gpu: &Gpu, now: i64) -> Vec<Incident> {
        let mut found = Vec::new();
        let is_costly =
            |&&cause: &&_| cause != Throttle::PowerCap || jobs::has_lowered_power_limit(gpu);
        for &cause in gpu.readings.throttle.iter().flatten().filter(is_costly) {
            let last = self.last_throttled.insert(cause, now);
            if last.is_none_or(|last| now - last > THROTTLE_QUIET_MS) {
                found.push(Incident::Throttled { cause });
            }
        }
        found
    }

    fn job_changes(&mut self, gpu: &Gpu) -> Vec<Incident> {
        // A job that one failed list leaves out has not ended.
        if !gpu.has_process_list() || gpu.processes_gap == Some(ProcessGap::SomeRoles) {
            return Vec::new();
        }
        let Some(jobs) = &mut self.jobs else {
            self.jobs = Some(gpu.job_processes().map(Seen::first).collect());
            return Vec::new();
        };
        // What was once taken for a job ends only when it leaves.
        let computing = gpu.processes.iter().filter(|process| process.role.computes());
        let now: HashMap<u32, &Process> = computing.map(|job| (job.pid, job)).collect();
        let present = |job: &Seen| {
            now.get(&job.process.pid).copied().filter(|other| is_same(&job.process, other))
        };
        let ended: Vec<_> = jobs.extract_if(.., |job| present(job).is_none()).collect();
        for job in jobs.iter_mut() {
            if let Some(process) = present(job) {
                job.again(process);
            }
        }

        let known: HashSet<u32> = jobs.iter().map(|job| job.process.pid).collect();
        let started = gpu.job_processes().filter(|job| !known.contains(&job.pid));
        let started: Vec<_> = started.unique_by(|job| job.pid).collect();
        jobs.extend(started.iter().copied().map(Seen::first));

        let started =
            started.into_iter().map(|job| Incident::JobStarted { process: identity(job) });
        let ended = ended.into_iter().map(|Seen { process, seconds, peak_memory_bytes }| {
            Incident::JobEnded { process, seconds, peak_memory_bytes }
        });
        started.chain(ended).collect()
    }
}

/// A process that is exiting leaves `/proc` before it leaves the driver's list.
fn is_same(a: &Process, b: &Process) -> bool {
    a.start_ticks.zip(b.start_ticks).is_none_or(|(a, b)| a == b)
}

/// Who a process is, without its readings.
fn identity(process: &Process) -> Process {
    Process {
        pid: process.pid,
        start_ticks: process.start_ticks,
        role: process.role,
        name: process.name.clone(),
        user: process.user.clone(),
        ..Process::default()
    }
}
