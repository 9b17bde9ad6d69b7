//! What one GPU, and the processes on it, did over the last few seconds.

use std::collections::{HashMap, VecDeque};

use itertools::Itertools;

use super::growth::MemoryHistory;
use super::spin;
use crate::judge::load::{Load, WORKING_PERCENT};
use crate::judge::occupancy::unseen_memory;
use crate::model::{Family, Gpu, Metric, Process, Readings, Throttle};

/// Of the window, which any verdict needs.
const LEAST_WATCHED_PERCENT: i64 = 30;
/// Of the window, which a hang needs, since ranks spin and pause briefly all the time.
const LASTING_PERCENT: i64 = 70;
/// Load or activity that leaves too little room for a rest to matter.
const SURELY_FULL_PERCENT: f64 = 85.0;

/// Begins again whenever a job comes or goes, so that no job is judged by another's readings.
pub struct Trace {
    /// In rising order.
    pub jobs: Vec<u32>,
    since: i64,
    now: i64,
    window_ms: i64,
    observations: VecDeque<Observation>,
    pub load: Load,
    /// Of each job. The driver does split memory, so this outlasts other jobs' comings and goings.
    memory: HashMap<u32, MemoryHistory>,
    spinning_since: Option<i64>,
}

struct Observation {
    time: i64,
    readings: Readings,
    /// Of the busiest process.
    cpu_percent: Option<u32>,
    family: Option<Family>,
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, n), value| (sum + value, n + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The processes whose GPU this is. A rank often leaves a small context on a GPU of its peers.
pub fn residents(gpu: &Gpu) -> impl Iterator<Item = &Process> {
    let largest = gpu.job_processes().filter_map(|process| process.memory_bytes).max();
    gpu.job_processes().filter(move |process| process.memory_bytes >= largest.map(|all| all / 4))
}

impl Trace {
    /// `earlier` is carried on unless the jobs have changed, or there has been a gap or a reboot.
    pub fn carrying_on(earlier: Option<Self>, jobs: Vec<u32>, now: i64) -> Self {
        let is_recent = |old: &Self| (old.now..=old.now + 2 * old.window_ms).contains(&now);
        let mut memory = match earlier.filter(is_recent) {
            Some(same) if same.jobs == jobs => return same,
            other => other.map_or_default(|old| old.memory),
        };
        memory.retain(|job, _| jobs.binary_search(job).is_ok());
        Self {
            jobs,
            since: now,
            now,
            window_ms: 0,
            observations: VecDeque::new(),
            load: Load::default(),
            memory,
            spinning_since: None,
        }
    }

    pub fn observe(&mut self, gpu: &Gpu, now: i64, window_ms: i64) {
        self.now = now;
        self.window_ms = window_ms;
        let start = self.start();
        self.load.observe(gpu, start, now);
        self.observations.retain(|seen| seen.time >= start);
        let families = residents(gpu).filter_map(|process| process.family.clone());
        self.observations.push_back(Observation {
            time: now,
            readings: gpu.readings.clone(),
            cpu_percent: residents(gpu).filter_map(|process| process.cpu_percent).max(),
            family: families.reduce(merge),
        });
        let held = gpu.job_processes().filter_map(|p| Some((p.job_key(), p.memory_bytes?)));
        for (job, bytes) in
            held.into_grouping_map().reduce(|sum, _, bytes| sum.saturating_add(bytes))
        {
            self.memory.entry(job).or_default().add(now, bytes);
        }
        let is_spinning = spin::is_spinning(&gpu.readings);
        self.spinning_since = self.spinning_since.or(Some(now)).filter(|_| is_spinning);
    }

    fn start(&self) -> i64 {
        self.since.max(self.now - self.window_ms)
    }

    pub fn now(&self) -> i64 {
        self.now
    }

    /// How much of the window it covers.
    pub fn watched_ms(&self) -> i64 {
        self.now - self.start()
    }

    pub fn is_shared(&self, gpu: &Gpu) -> bool {
        self.jobs.len() > 1 || unseen_memory(gpu).is_some()
    }

    pub fn is_long_enough(&self) -> bool {
        self.watched_ms() >= self.window_ms * LEAST_WATCHED_PERCENT / 100
    }

    /// How long a state must have held to be no passing thing.
    pub fn lasting_ms(&self) -> i64 {
        self.window_ms * LASTING_PERCENT / 100
    }

    /// Whether it worked early in the window, and not since.
    pub fn has_stopped(&self) -> bool {
        self.load.has_worked_since(self.start())
            && !self.load.has_worked_since(self.now - self.lasting_ms())
    }

    pub fn memory_of(&self, job: u32) -> Option<&MemoryHistory> {
        self.memory.get(&job)
    }

    pub fn spinning_ms(&self) -> Option<i64> {
        self.spinning_since.map(|since| self.now - since)
    }

    pub fn mean_load(&self) -> Option<f64> {
        mean(self.load.samples())
    }

    /// The share of the multiprocessors that have work while a kernel or a copy runs.
    pub fn fill(&self) -> Option<f64> {
        Some(self.mean(Metric::SmActivity)? / self.mean_load()?.max(1.0))
    }

    /// The multiprocessors' counters catch a kernel that falls between two readings of load.
    pub fn has_worked(&self) -> bool {
        self.load.has_worked_since(self.start())
            || self.mean(Metric::SmActivity) >= Some(WORKING_PERCENT / 10.0)
    }

    /// Whether the driver's samples between readings could not change the verdict: a shared GPU
    /// is only ever idle or not, and the multiprocessors' activity leaves no rest unseen.
    pub fn is_clear_without_samples(&self, gpu: &Gpu) -> bool {
        let is_clear = if self.is_shared(gpu) {
            self.load.has_worked_since(self.now - self.window_ms / 2)
        } else {
            let means = [self.mean(Metric::SmActivity), self.mean_load()];
            means.into_iter().all(|percent| percent >= Some(SURELY_FULL_PERCENT))
        };
        is_clear && self.is_long_enough()
    }

    pub fn mean(&self, metric: Metric) -> Option<f64> {
        self.mean_of(|readings| readings.get(metric))
    }

    pub fn mean_of(&self, value: impl Fn(&Readings) -> Option<f64>) -> Option<f64> {
        mean(self.observations.iter().filter_map(|seen| value(&seen.readings)))
    }

    /// The share of the time, from 0 to 1.
    pub fn throttled(&self, cause: Throttle) -> f64 {
        self.mean_of(|readings| readings.is_throttled(cause).ok().map(f64::from)).unwrap_or(0.0)
    }

    pub fn cpu_percent(&self) -> Option<f64> {
        mean(self.observations.iter().filter_map(|seen| seen.cpu_percent.map(f64::from)))
    }

    pub fn mean_of_family(&self, value: impl Fn(&Family) -> Option<f64>) -> Option<f64> {
        mean(self.observations.iter().filter_map(|seen| value(seen.family.as_ref()?)))
    }
}

fn merge(a: Family, b: Family) -> Family {
    let rates = [a.disk_read_bytes_per_second, b.disk_read_bytes_per_second];
    Family {
        workers_cpu_percent: [a.workers_cpu_percent, b.workers_cpu_percent].concat(),
        disk_read_bytes_per_second: rates.into_iter().flatten().sum1(),
        waits_for_storage: a.waits_for_storage || b.waits_for_storage,
    }
}
