//! Who used the GPUs, summed over a span of snapshots and then over many spans.
//!
//! Each snapshot stands for the interval that led up to it. Jobs that share a GPU each get an
//! equal part of its time and energy, so that the parts add up to the whole.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::mean::Mean;
use crate::model::{
    Bottleneck, Device, Event, Gpu, GpuId, Incident, JobRecord, JobState, Metric, Process,
    Snapshot, Status, Text,
};

/// The readings whose means a span keeps, for graphs.
pub const GRAPHED: [Metric; 4] =
    [Metric::Utilization, Metric::SmActivity, Metric::MemoryUsed, Metric::Power];
/// A snapshot that is later than this many intervals follows a gap.
const MOST_INTERVALS: u64 = 3;
/// The history ends a little before the present, since its next snapshot is still to come.
const USUAL_LAG: SignedDuration = SignedDuration::from_secs(15);
const CLOCK_TOLERANCE_MS: u64 = 2000;

/// When a snapshot was taken, by both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub time: Timestamp,
    pub uptime_ms: u64,
}

impl Stamp {
    pub fn of(snapshot: &Snapshot) -> Self {
        Self { time: snapshot.time, uptime_ms: snapshot.uptime_ms.unwrap_or(0) }
    }

    /// The milliseconds to `next`, unless there was a gap, a reboot or a change of the clock.
    pub fn steady_ms_to(self, next: Self, interval_ms: u32) -> Option<u64> {
        let ms = next.uptime_ms.checked_sub(self.uptime_ms)?;
        let by_clock = next.time.as_millisecond() - self.time.as_millisecond();
        let longest = MOST_INTERVALS * u64::from(interval_ms) + CLOCK_TOLERANCE_MS;
        (ms <= longest && by_clock.abs_diff(ms as i64) <= CLOCK_TOLERANCE_MS).then_some(ms)
    }
}

/// Snapshots with no gap between them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Span {
    /// The last snapshot's.
    pub end: Stamp,
    pub ms: u64,
    /// Of each of [`GRAPHED`].
    pub means: Vec<(GpuId, [Mean; GRAPHED.len()])>,
    pub jobs: Vec<Account>,
    pub events: Vec<Event>,
}

/// A pid, and when its process or its claim began.
type Member = (u32, u64);

/// What one job has used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// Accounts with a member in common are one job's.
    members: BTreeSet<Member>,
    pid: u32,
    pub user: Option<Text>,
    command: Option<Text>,
    gpus: BTreeSet<u32>,
    started: Option<Timestamp>,
    last_seen: Timestamp,
    /// A later snapshot, with no gap before it, lacks the job.
    was_seen_to_end: bool,
    pub gpu_ms: u64,
    pub idle_ms: u64,
    pub millijoules: Option<u64>,
    load: Mean,
    peak_memory_bytes: Option<u64>,
    ms_by_bottleneck: BTreeMap<Bottleneck, u64>,
}

impl Account {
    fn add(&mut self, later: Self) {
        self.members.extend(later.members);
        self.user = self.user.take().or(later.user);
        self.command = self.command.take().or(later.command);
        self.gpus.extend(later.gpus);
        self.started = self.started.or(later.started);
        self.last_seen = later.last_seen;
        self.was_seen_to_end = later.was_seen_to_end;
        self.gpu_ms += later.gpu_ms;
        self.idle_ms += later.idle_ms;
        self.millijoules = self.millijoules.into_iter().chain(later.millijoules).sum1();
        self.load.add(later.load);
        self.peak_memory_bytes = self.peak_memory_bytes.max(later.peak_memory_bytes);
        for (bottleneck, ms) in later.ms_by_bottleneck {
            *self.ms_by_bottleneck.entry(bottleneck).or_default() += ms;
        }
    }

    /// A driver may list a process for a moment after it has left `/proc`.
    fn is_remnant_of(&self, earlier: &Self) -> bool {
        self.user.is_none() && earlier.members.iter().any(|&(pid, _)| pid == self.pid)
    }

    /// As a job that has ended.
    pub fn record(&self) -> JobRecord {
        let judged = self.ms_by_bottleneck.iter().filter(|(kind, _)| **kind != Bottleneck::Unknown);
        let unseen = || "the recording stops before its end".into();
        JobRecord {
            id: self.pid.into(),
            state: JobState::Ended,
            reason: (!self.was_seen_to_end).then(unseen),
            pid: Some(self.pid),
            user: self.user.clone(),
            command: self.command.as_deref().map(Into::into),
            gpus: self.gpus.iter().copied().collect(),
            started: self.started,
            ended: self.was_seen_to_end.then_some(self.last_seen),
            peak_memory_bytes: self.peak_memory_bytes,
            mean_utilization_percent: self.load.get().map(|load| f64::from(load.round())),
            energy_joules: self.millijoules.map(|energy| (energy / 1000) as f64),
            bottleneck: judged.max_by_key(|(_, ms)| **ms).map(|(&kind, _)| kind),
            ..JobRecord::default()
        }
    }
}

/// Adds accounts to a list, each to the one of its job.
#[derive(Default)]
struct AccountIndex {
    places: HashMap<Member, usize>,
    /// Those that the last addition touched.
    latest: Vec<usize>,
}

impl AccountIndex {
    /// `follows_on` says that there has been no gap since the last addition.
    fn add(&mut self, all: &mut Vec<Account>, later: Vec<Account>, follows_on: bool) {
        if !follows_on {
            self.latest.clear();
        }
        let previous = std::mem::take(&mut self.latest);
        for &place in &previous {
            all[place].was_seen_to_end = true;
        }
        for account in later {
            let known = account.members.iter().find_map(|member| self.places.get(member)).copied();
            let known = known.or_else(|| {
                previous.iter().copied().find(|&place| account.is_remnant_of(&all[place]))
            });
            let place = known.unwrap_or(all.len());
            self.places.extend(account.members.iter().map(|&member| (member, place)));
            self.latest.push(place);
            match known {
                Some(place) => all[place].add(account),
                None => all.push(account),
            }
        }
    }
}

#[derive(Default)]
pub struct SpanBuilder {
    pub span: Span,
    index: AccountIndex,
}

impl SpanBuilder {
    /// `None` if the snapshot is the first, or does not follow on.
    pub fn steady_ms_to(&self, snapshot: &Snapshot) -> Option<u64> {
        let last = (self.span.ms > 0).then_some(self.span.end)?;
        last.steady_ms_to(Stamp::of(snapshot), snapshot.interval_ms?)
    }
    pub fn add(&mut self, snapshot: &Snapshot) {
        let (steady_ms, span) = (self.steady_ms_to(snapshot), &mut self.span);
        let ms = steady_ms.unwrap_or(snapshot.interval_ms.unwrap_or(0).into());
        span.end = Stamp::of(snapshot);
        span.ms += ms;
        span.events.extend(snapshot.events.iter().cloned());
        for gpu in &snapshot.gpus {
            let place =
                span.means.iter().position(|(id, _)| *id == gpu.id).unwrap_or(span.means.len());
            if place == span.means.len() {
                span.means.push((gpu.id.clone(), Default::default()));
            }
            for (mean, metric) in span.means[place].1.iter_mut().zip(GRAPHED) {
                mean.add(Mean::of(gpu.readings.get(metric), ms));
            }
        }
        self.index.add(&mut span.jobs, accounts(snapshot, ms), steady_ms.is_some());
    }
}

/// Of each job in one snapshot, which stands for `ms`.
fn accounts(snapshot: &Snapshot, ms: u64) -> Vec<Account> {
    let mut by_job = BTreeMap::<u32, Account>::new();
    for gpu in &snapshot.gpus {
        let on_gpu = gpu.job_processes().map(|process| account(snapshot, gpu, process));
        let mut jobs = BTreeMap::new();
        on_gpu.for_each(|account| add_beside(&mut jobs, account));
        let own_ms = ms / jobs.len().max(1) as u64;
        for mut account in jobs.into_values() {
            account.gpu_ms = own_ms;
            account.idle_ms = if gpu.status == Status::Holding { own_ms } else { 0 };
            account.millijoules =
                gpu.readings.get(Metric::Power).map(|watts| (watts * own_ms as f64) as u64);
            account.load = Mean::of(gpu.readings.get(Metric::Utilization), ms);
            account.ms_by_bottleneck.extend(gpu.bottleneck.map(|bottleneck| (bottleneck, ms)));
            add_beside(&mut by_job, account);
        }
    }
    by_job.into_values().collect()
}

/// For accounts of one moment, whose memory adds up.
fn add_beside(jobs: &mut BTreeMap<u32, Account>, account: Account) {
    let Some(job) = jobs.get_mut(&account.pid) else {
        jobs.insert(account.pid, account);
        return;
    };
    let memory = job.peak_memory_bytes.into_iter().chain(account.peak_memory_bytes).sum1();
    job.add(account);
    job.peak_memory_bytes = memory;
}

/// All that one `gputop run` has started is one job, which goes by its pid.
fn account(snapshot: &Snapshot, gpu: &Gpu, process: &Process) -> Account {
    let mut holders =
        Device::family(gpu).filter_map(Device::claim).flat_map(|claim| &claim.holders);
    // Each rank may hold a claim of its own.
    let holder = holders.find(|holder| {
        holder.started(process) && (process.rank.is_none() || holder.pid != Some(process.pid))
    });
    let claim = holder.and_then(|holder| holder.pid.zip(holder.since_uptime_seconds));
    // A process that waited in the queue is older than its job.
    let held_for =
        claim.zip(snapshot.uptime_ms).map(|((_, since), now)| (now / 1000).saturating_sub(since));
    let age =
        held_for.or(process.age_seconds).map(|seconds| SignedDuration::from_secs(seconds as i64));
    Account {
        members: claim
            .into_iter()
            .chain([(process.pid, process.start_ticks.unwrap_or(0))])
            .collect(),
        pid: claim.map_or(process.job_key(), |(pid, _)| pid),
        user: process.user.clone(),
        command: process.command.as_deref().map(Text::new),
        gpus: [gpu.index].into(),
        started: snapshot.time.checked_sub(age.unwrap_or_default()).ok(),
        last_seen: snapshot.time,
        peak_memory_bytes: process.memory_bytes,
        ..Account::default()
    }
}

/// The spans from some time on, added in the order that they were recorded.
pub struct Ledger {
    pub since: Timestamp,
    pub first_recorded: Option<Timestamp>,
    pub recorded_ms: u64,
    pub jobs: Vec<Account>,
    /// With one for each gap.
    pub events: Vec<Event>,
    last: Option<Stamp>,
    index: AccountIndex,
}

impl Ledger {
    pub fn since(since: Timestamp) -> Self {
        Self {
            since,
            first_recorded: None,
            recorded_ms: 0,
            jobs: Vec::new(),
            events: Vec::new(),
            last: None,
            index: AccountIndex::default(),
        }
    }

    pub fn add(&mut self, span: Span) {
        let last_uptime_ms = self.last.map(|last| last.uptime_ms);
        let passed_ms = last_uptime_ms.and_then(|last| span.end.uptime_ms.checked_sub(last));
        let gap_ms = passed_ms.map(|passed| passed.saturating_sub(span.ms));
        let follows_on = gap_ms.is_some_and(|gap| gap <= CLOCK_TOLERANCE_MS);
        if !follows_on {
            self.note_gap(span.start(), SignedDuration::from_millis(CLOCK_TOLERANCE_MS as i64));
        }
        // After a reboot, the same numbers mean other processes.
        if passed_ms.is_none() {
            self.index = AccountIndex::default();
        }
        self.recorded_ms += span.ms;
        self.first_recorded.get_or_insert(span.start());
        self.last = Some(span.end);
        self.events.extend(span.events);
        self.index.add(&mut self.jobs, span.jobs, follows_on);
    }

    /// Notes the time since the last span, if that is a gap.
    pub fn note_gap_until(&mut self, now: Timestamp) {
        self.note_gap(now, USUAL_LAG);
    }

    fn note_gap(&mut self, end: Timestamp, shortest: SignedDuration) {
        let start = self.last.map_or(self.since, |last| last.time);
        let gap = end.duration_since(start);
        if gap > shortest {
            self.events.push(Event::new(
                start,
                None,
                Incident::NotRecorded { seconds: gap.as_secs() as u64 },
            ));
        }
    }
}

impl Span {
    pub fn start(&self) -> Timestamp {
        self.end
            .time
            .checked_sub(SignedDuration::from_millis(self.ms as i64))
            .unwrap_or(Timestamp::MIN)
    }
}
