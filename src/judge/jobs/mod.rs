//! Says what limits each job, from the last few seconds of its GPUs and its processes.

mod bottleneck;
mod growth;
mod notes;
mod ranks;
mod spin;
mod trace;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use itertools::Itertools;

use self::bottleneck::Explanation;
pub use self::notes::has_lowered_power_limit;
use self::trace::{Trace, mean};
use super::occupancy;
use crate::model::{
    Bottleneck, Fact, Gpu, GpuId, Job, Metric, Needs, Note, NoteKind, Process, Snapshot,
};

/// Long enough to hold several steps of most jobs, and short enough to follow a change.
pub const USUAL_WINDOW: Duration = Duration::from_secs(10);

pub fn needs() -> Needs {
    let facts = Fact::Jobs | Fact::JobActivity | Fact::Throttle | Fact::LoadBacklog;
    occupancy::needs() | facts | Metric::MemoryUsed | Metric::MemoryFree
}

pub struct Jobs {
    window: Duration,
    traces: HashMap<GpuId, Trace>,
}

impl Default for Jobs {
    fn default() -> Self {
        Self::over(USUAL_WINDOW)
    }
}

/// One job on one of its GPUs.
struct Placement<'a> {
    job: u32,
    /// The job's own there. Never empty.
    processes: Vec<&'a Process>,
    has_gpu_alone: bool,
    gpu: &'a Gpu,
    trace: &'a Trace,
    explanation: &'a Explanation,
}

impl<'a> Placement<'a> {
    /// The job's process that holds the most there.
    fn resident(&self) -> Option<&'a Process> {
        self.processes.iter().rev().copied().max_by_key(|process| process.memory_bytes)
    }

    /// Whether the GPU's counters are this job's, and cover enough time.
    fn is_measured(&self) -> bool {
        self.has_gpu_alone && self.trace.is_long_enough()
    }

    /// Whether the GPU has done next to nothing, for long enough to tell.
    fn is_quiet(&self) -> bool {
        self.explanation.bottleneck.leaves_gpu_resting()
            && (!self.trace.has_worked() || self.trace.has_stopped())
    }

    fn note(&self, kind: NoteKind, message: String) -> Note {
        Note { kind, gpus: vec![self.gpu.index], message: message.into() }
    }
}

impl Jobs {
    /// Judges each job by this much of its past.
    pub fn over(window: Duration) -> Self {
        Self { window, traces: HashMap::new() }
    }

    pub fn annotate(&mut self, snapshot: &mut Snapshot) {
        self.observe(snapshot);
        let traced = snapshot.gpus.iter().filter_map(|gpu| Some((gpu, self.traces.get(&gpu.id)?)));
        let judged =
            traced.map(|(gpu, trace)| (gpu, trace, bottleneck::of(gpu, trace))).collect_vec();
        let mut places = BTreeMap::<u32, Vec<Placement<'_>>>::new();
        for &(gpu, trace, ref explanation) in &judged {
            let has_gpu_alone = !trace.is_shared(gpu);
            for (job, processes) in gpu.job_processes().into_group_map_by(|own| own.job_key()) {
                let place = Placement { job, processes, has_gpu_alone, gpu, trace, explanation };
                places.entry(job).or_default().push(place);
            }
        }
        let jobs: BTreeMap<_, _> = places.iter().map(|(&key, places)| (key, job(places))).collect();
        let own: HashMap<_, _> = judged
            .iter()
            .map(|(gpu, _, explanation)| (gpu.index, explanation.bottleneck))
            .collect();
        for gpu in &mut snapshot.gpus {
            let key = gpu.job_processes().next().map(Process::job_key);
            let job = key.and_then(|key| jobs.get(&key));
            let own = own.get(&gpu.index).copied();
            gpu.bottleneck = own.zip(job).map(|(own, job)| bottleneck_of_gpu(gpu.index, own, job));
        }
        snapshot.jobs = jobs.into_values().collect();
    }

    pub fn is_clear_without_samples(&self, gpu: &Gpu) -> bool {
        self.traces.get(&gpu.id).is_some_and(|trace| trace.is_clear_without_samples(gpu))
    }

    fn observe(&mut self, snapshot: &Snapshot) {
        let now = snapshot.moment();
        // A window must hold a few readings, however seldom they come.
        let least_ms = 3 * i64::from(snapshot.interval_ms.unwrap_or(0));
        let window_ms = (self.window.as_millis() as i64).max(least_ms);
        let mut earlier = std::mem::take(&mut self.traces);
        for gpu in &snapshot.gpus {
            let jobs = gpu.job_processes().map(Process::job_key).sorted().dedup().collect_vec();
            if !jobs.is_empty() {
                let mut trace = Trace::carrying_on(earlier.remove(&gpu.id), jobs, now);
                trace.observe(gpu, now, window_ms);
                self.traces.insert(gpu.id.clone(), trace);
            }
        }
    }
}

/// A GPU is stuck only if its job is; otherwise it spins for a peer that is still at work.
fn bottleneck_of_gpu(index: u32, own: Bottleneck, job: &Job) -> Bottleneck {
    match own {
        Bottleneck::Stuck if job.bottleneck != Bottleneck::Stuck => Bottleneck::Waiting,
        _ if job.has_note(NoteKind::RankStopped, index) => Bottleneck::Stuck,
        _ => own,
    }
}

fn job(places: &[Placement<'_>]) -> Job {
    let processes = places.iter().flat_map(|place| &place.processes);
    let processes = processes.sorted_by_key(|process| process.pid).dedup_by(|a, b| a.pid == b.pid);
    let processes = processes.collect_vec();
    let ranks = processes.iter().map(|process| process.rank).collect_vec();
    let mut job = Job {
        pids: processes.iter().map(|process| process.pid).collect(),
        ranks: if ranks.iter().any(Option::is_some) { ranks } else { Vec::new() },
        gpus: places.iter().map(|place| place.gpu.index).collect(),
        name: processes[0].short_name(),
        user: processes[0].user.clone(),
        ..Job::default()
    };
    let (quiet, active): (Vec<_>, Vec<_>) = places.iter().partition(|place| place.is_quiet());
    let is_stuck = |place: &&Placement<'_>| place.explanation.bottleneck == Bottleneck::Stuck;
    if !active.is_empty() && active.iter().all(is_stuck) {
        judge_hang(&mut job, places, &active);
    } else if active.is_empty() {
        adopt(&mut job, typical(&quiet));
    } else {
        judge_work(&mut job, &active);
    }
    let unused = quiet.iter().filter(|place| !place.trace.has_worked());
    let unused = unused.filter(|place| !job.has_note(NoteKind::RankStopped, place.gpu.index));
    let unused = unused.collect_vec();
    if !unused.is_empty() && job.bottleneck != Bottleneck::Idle {
        let message = match &unused[..] {
            [only] if let Some(process) = only.resident() => {
                format!("{} holds it and gives it no work", process.role_in_job())
            }
            _ => "the job holds them and gives them no work".into(),
        };
        let gpus = unused.iter().map(|place| place.gpu.index).collect();
        job.notes.push(Note { kind: NoteKind::GpuUnused, gpus, message: message.into() });
    }
    for place in places {
        job.notes.extend(notes::of(place).map(|(kind, message)| place.note(kind, message)));
    }
    job.notes = merge_alike(std::mem::take(&mut job.notes));
    estimate(&mut job, &active);
    job
}

fn adopt(job: &mut Job, place: &Placement<'_>) {
    let Explanation { bottleneck, evidence, advice } = place.explanation;
    let which =
        if job.gpus.len() > 1 { format!("GPU {}: ", place.gpu.index) } else { String::new() };
    job.bottleneck = *bottleneck;
    job.evidence = format!("{which}{evidence}").into();
    job.advice = advice.as_str().into();
}

/// The first with the commonest verdict, among those that have one. `places` is not empty.
fn typical<'a, 'b>(places: &[&'b Placement<'a>]) -> &'b Placement<'a> {
    if let [only] = places {
        return only;
    }
    let counts = places.iter().counts_by(|place| place.explanation.bottleneck);
    let weight = |place: &&&Placement<'_>| {
        let bottleneck = place.explanation.bottleneck;
        let says_little = matches!(bottleneck, Bottleneck::Unknown | Bottleneck::Idle);
        (bottleneck != Bottleneck::Stuck, !says_little, counts[&bottleneck])
    };
    places.iter().rev().max_by_key(weight).unwrap_or(&places[0])
}

fn judge_hang(job: &mut Job, places: &[Placement<'_>], spinning: &[&Placement<'_>]) {
    adopt(job, spinning[0]);
    let spun_ms = spinning.iter().filter_map(|place| place.trace.spinning_ms()).min();
    job.stuck_seconds = spun_ms.map(|ms| ms as u64 / 1000);
    for (place, process) in ranks::stopped(places).into_iter().rev() {
        let cpu = place.trace.cpu_percent().map(|percent| format!(", at {percent:.0}% CPU,"));
        let (who, cpu) = (process.role_in_job(), cpu.unwrap_or_default());
        let message = format!("{who}{cpu} has stopped using its GPU while the others spin for it");
        job.notes.insert(0, place.note(NoteKind::RankStopped, message));
        job.advice = bottleneck::advice_for_a_hang(process).into();
    }
}

fn judge_work(job: &mut Job, active: &[&Placement<'_>]) {
    let straggler =
        active.iter().all(|place| place.is_measured()).then(|| ranks::straggler(active)).flatten();
    let Some((place, evidence)) = straggler else { return adopt(job, typical(active)) };
    // The slowest rank sets the pace, unless all that it does is spin.
    adopt(
        job,
        if place.explanation.bottleneck == Bottleneck::Stuck { typical(active) } else { place },
    );
    let who = place.resident().map_or_default(Process::role_in_job);
    let message = format!("{who} is slower than its peers, which wait for it: {evidence}");
    job.notes.push(place.note(NoteKind::Straggler, message));
    // A rank that rests has advice of its own; for one that works, the usual advice would praise it.
    if !job.bottleneck.leaves_gpu_resting() {
        let gpu = place.gpu.index;
        job.advice = format!("check GPU {gpu}'s cooling, power limit and share of the work").into();
    }
}

/// One note stands for all the GPUs that have its kind, except where each names its own rank.
fn merge_alike(mut notes: Vec<Note>) -> Vec<Note> {
    notes.sort_by_key(|note| note.kind);
    let merge = |mut first: Note, next: Note| {
        if first.kind != next.kind || first.kind == NoteKind::RankStopped {
            return Err((first, next));
        }
        first.gpus.extend(next.gpus);
        Ok(first)
    };
    notes.into_iter().coalesce(merge).collect()
}

fn estimate(job: &mut Job, active: &[&Placement<'_>]) {
    if active.is_empty() || !active.iter().all(|place| place.is_measured()) {
        return;
    }
    let shares = active.iter().map(|place| place.trace.mean(Metric::TensorActivity));
    let tflops = active.iter().map(|place| notes::estimated_tflops(place));
    let to_a_tenth = |value: f64| (10.0 * value).round() / 10.0;
    job.tensor_peak_percent = shares.collect::<Option<Vec<_>>>().and_then(mean).map(to_a_tenth);
    job.estimated_bf16_tflops = tflops.sum::<Option<f64>>().map(to_a_tenth);
}
