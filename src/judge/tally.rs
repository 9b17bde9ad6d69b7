//! What one job has used over its life, and where its time went.

use std::collections::{BTreeMap, BTreeSet};

use super::mean::Mean;
use crate::model::{
    Bottleneck, Event, EventKind, Gpu, Job, JobRecord, Metric, Needs, Note, NoteKind, Process,
    Snapshot, Text,
};

/// An allocation fails well before the last byte is taken.
const NEARLY_FULL_SHARE: f64 = 0.9;
/// A job that dies frees its memory a moment before it is seen to end.
const LAST_MOMENTS_MS: i64 = 5000;
const MOST_ERRORS: usize = 3;

pub fn needs() -> Needs {
    super::Judge::needs() | Metric::Power
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    last_moment: Option<i64>,
    pub gpus: BTreeSet<u32>,
    pub seconds_on_gpu: f64,
    pub seconds_by_bottleneck: BTreeMap<Bottleneck, f64>,
    /// The first seconds have no verdict of their own, and take the first that comes.
    seconds_unjudged: f64,
    advice: BTreeMap<Bottleneck, Text>,
    load: Mean,
    tflops: Mean,
    pub peak_memory_bytes: Option<u64>,
    /// Of the whole GPUs, while the job was on them.
    pub energy_joules: Option<f64>,
    /// The latest of each kind.
    pub notes: BTreeMap<NoteKind, Note>,
    pub errors: Vec<Event>,
    last_full: Option<FullMemory>,
}

#[derive(Clone, Copy, Debug)]
pub struct FullMemory {
    moment: i64,
    pub gpu: u32,
    pub used_bytes: u64,
    pub total_bytes: u64,
}

impl Tally {
    /// `own` are the pids of the job's processes.
    pub fn add(&mut self, snapshot: &Snapshot, own: &BTreeSet<u32>) {
        let now = snapshot.moment();
        let ms = self.last_moment.replace(now).map_or(0, |last| (now - last).max(0)) as u64;
        let seconds = ms as f64 / 1e3;
        let is_own = |process: &&Process| own.contains(&process.pid);
        let is_used = |gpu: &&Gpu| gpu.processes.iter().any(|process| is_own(&process));
        let gpus: Vec<_> = snapshot.gpus.iter().filter(is_used).collect();
        self.gpus.extend(gpus.iter().map(|gpu| gpu.index));
        self.add_errors(snapshot);
        if gpus.is_empty() {
            return;
        }
        self.seconds_on_gpu += seconds;
        let processes = gpus.iter().flat_map(|gpu| &gpu.processes).filter(is_own);
        let held = processes.filter_map(|process| process.memory_bytes).reduce(u64::saturating_add);
        self.peak_memory_bytes = self.peak_memory_bytes.max(held);
        for gpu in &gpus {
            self.load.add(Mean::of(gpu.readings.get(Metric::Utilization), ms));
            self.add_readings(gpu, now, seconds);
        }
        let is_own_job = |job: &&Job| job.pids.iter().any(|pid| own.contains(pid));
        let jobs: Vec<_> = snapshot.jobs.iter().filter(is_own_job).collect();
        for job in &jobs {
            self.add_verdict(job, seconds / jobs.len() as f64);
        }
        let tflops = jobs.iter().map(|job| job.estimated_bf16_tflops).reduce(|a, b| Some(a? + b?));
        self.tflops.add(Mean::of(tflops.flatten(), ms));
    }

    fn add_readings(&mut self, gpu: &Gpu, now: i64, seconds: f64) {
        let readings = &gpu.readings;
        if let Some(watts) = readings.get(Metric::Power) {
            *self.energy_joules.get_or_insert(0.0) += watts * seconds;
        }
        let memory = readings.whole(Metric::MemoryUsed).zip(readings.whole(Metric::MemoryTotal));
        let is_full = |&(used, total): &(u64, u64)| used as f64 >= NEARLY_FULL_SHARE * total as f64;
        if let Some((used_bytes, total_bytes)) = memory.filter(is_full) {
            self.last_full =
                Some(FullMemory { moment: now, gpu: gpu.index, used_bytes, total_bytes });
        }
    }

    fn add_verdict(&mut self, job: &Job, seconds: f64) {
        self.seconds_unjudged += seconds;
        self.notes.extend(job.notes.iter().map(|note| (note.kind, note.clone())));
        let is_starting = self.seconds_unjudged < super::jobs::USUAL_WINDOW.as_secs_f64();
        if job.bottleneck == Bottleneck::Unknown && is_starting {
            return;
        }
        let seconds = std::mem::take(&mut self.seconds_unjudged);
        *self.seconds_by_bottleneck.entry(job.bottleneck).or_default() += seconds;
        self.advice.insert(job.bottleneck, job.advice.clone());
    }

    fn add_errors(&mut self, snapshot: &Snapshot) {
        let is_error = |event: &&Event| {
            matches!(event.kind, EventKind::Xid | EventKind::Memory | EventKind::State)
                && event.is_alarming()
                && event.gpu.is_some_and(|index| self.gpus.contains(&index))
        };
        let room = MOST_ERRORS - self.errors.len();
        let found: Vec<_> = snapshot.events.iter().filter(is_error).take(room).cloned().collect();
        self.errors.extend(found);
    }

    pub fn mean_load_percent(&self) -> Option<f64> {
        self.load.get().map(f64::from)
    }

    pub fn estimated_bf16_tflops(&self) -> Option<f64> {
        self.tflops.get().map(f64::from)
    }

    /// The one that took the most time.
    pub fn bottleneck(&self) -> Option<Bottleneck> {
        let times = self.seconds_by_bottleneck.iter();
        times.max_by(|a, b| a.1.total_cmp(b.1)).map(|(&bottleneck, _)| bottleneck)
    }

    pub fn advice(&self) -> Option<&Text> {
        self.advice.get(&self.bottleneck()?)
    }

    pub fn write_into(&self, record: &mut JobRecord) {
        record.peak_memory_bytes = self.peak_memory_bytes;
        record.mean_utilization_percent = self.mean_load_percent().map(f64::round);
        record.energy_joules = self.energy_joules.map(f64::round);
        record.bottleneck = self.bottleneck().filter(|&known| known != Bottleneck::Unknown);
    }

    pub fn full_at_the_end(&self) -> Option<FullMemory> {
        self.last_full.filter(|full| Some(full.moment + LAST_MOMENTS_MS) >= self.last_moment)
    }
}
