//! Says in a word what each GPU is doing, from its availability and what limits its job.

use std::collections::HashMap;

use itertools::Itertools;

use super::availability::{self, Obstacle};
use super::load::Load;
use super::{Availability, Holder, Occupancy, display, jobs};
use crate::model::units::size;
use crate::model::{
    Bottleneck, Device, Fact, Gpu, GpuId, GpuState, IdleTime, Job, Metric, Missing, Needs,
    NoteKind, Snapshot, SourceState, Status, Text,
};

pub fn needs() -> Needs {
    availability::needs() | jobs::needs() | Metric::MemoryTotal | Fact::IdleSince
}

/// A GPU's status is in its snapshot. A part's needs no past, and so is worked out when asked for.
pub fn of(device: Device<'_>) -> Status {
    let gpu = device.gpu;
    if device.part.is_none() || gpu.state != GpuState::Ok {
        return gpu.status;
    }
    judge(device, |holder| (Status::InUse, holder.to_string())).0
}

/// For the last snapshot of a collector that has gone quiet: old numbers are never shown as live.
pub fn mark_stale(snapshot: &mut Snapshot, why: &Text) {
    for gpu in &mut snapshot.gpus {
        gpu.forget(GpuState::Stale, Missing::Stale);
        gpu.status = Status::Stale;
        gpu.status_evidence = why.clone();
    }
    for source in snapshot.sources.iter_mut().filter(|source| source.state == SourceState::Ok) {
        source.state = SourceState::Pending;
    }
    snapshot.machine.cpu_percent = None;
    snapshot.machine.memory_available_bytes = None;
    snapshot.events.clear();
    snapshot.jobs.clear();
    snapshot.queue = None;
    snapshot.detached = None;
}

#[derive(Default)]
pub struct Statuses(HashMap<GpuId, Load>);

impl Statuses {
    /// `recorded` is from a moment ago, by a judge that has watched for longer.
    pub fn recall(&mut self, recorded: &Snapshot) {
        for (gpu, idle) in recorded.gpus.iter().filter_map(|gpu| Some((gpu, gpu.idle?))) {
            self.0.entry(gpu.id.clone()).or_default().recall(idle, recorded.moment());
        }
    }
    pub fn annotate(&mut self, snapshot: &mut Snapshot) {
        let now = snapshot.moment();
        self.0.retain(|id, _| snapshot.gpus.iter().any(|gpu| gpu.id == *id));
        for gpu in &mut snapshot.gpus {
            let load = self.0.entry(gpu.id.clone()).or_default();
            load.observe(gpu, now, now);
            let jobs = snapshot.jobs.iter().filter(|job| job.gpus.contains(&gpu.index));
            let job = jobs.exactly_one().ok();
            let (status, evidence) =
                judge(Device::whole(gpu), |holder| activity(gpu, holder, job, load, now));
            gpu.idle = (status == Status::Holding).then(|| idle_time(gpu, load, now));
            gpu.status = status;
            gpu.status_evidence = evidence.into();
        }
    }
}

/// The status and its evidence. `activity` gives those of a device that has a job.
fn judge(
    device: Device<'_>,
    activity: impl FnOnce(&Holder<'_>) -> (Status, String),
) -> (Status, String) {
    if device.gpu.state == GpuState::Asleep {
        return (
            Status::Asleep,
            "it is suspended, or idle and left alone so that it can suspend".into(),
        );
    }
    match Availability::of(device) {
        Availability::Unusable(Obstacle::Fault(fault)) => (fault.status(), fault.to_string()),
        Availability::Unusable(Obstacle::Prohibited) => {
            (Status::Prohibited, "its compute mode bars every program".into())
        }
        Availability::Unknown(doubt) => (Status::Unknown, doubt.to_string()),
        Availability::Taken(Holder::Claim(claim)) => match Occupancy::ignoring_claims(device) {
            Occupancy::Taken(holder) => activity(&holder),
            _ => (Status::Claimed, format!("{claim}, which has not started using it")),
        },
        Availability::Taken(holder) => activity(&holder),
        Availability::Free if display::is_known_to_drive_display(device.gpu) => {
            (Status::Display, "it drives a display, and no job holds it".into())
        }
        Availability::Free => {
            (Status::Free, "no job is using it or has claimed it, and it shows no fault".into())
        }
    }
}

/// `job` is the GPU's only one.
fn activity(
    gpu: &Gpu,
    holder: &Holder<'_>,
    job: Option<&Job>,
    load: &Load,
    now: i64,
) -> (Status, String) {
    let users = holder.who();
    let used = gpu.readings.whole(Metric::MemoryUsed).map_or("memory".into(), size);
    let bottleneck = gpu.bottleneck.unwrap_or_default();
    // Before there is a verdict, the driver's own samples tell of the recent past.
    let has_rested = gpu.readings[Metric::Utilization].is_ok()
        && !load.has_worked_since(now - jobs::USUAL_WINDOW.as_millis() as i64);
    if bottleneck == Bottleneck::Idle || bottleneck == Bottleneck::Unknown && has_rested {
        let idle = idle_time(gpu, load, now);
        return (Status::Holding, format!("{used} held by {users}, with no work for {idle}"));
    }
    let evidence = match bottleneck {
        Bottleneck::Unknown => format!("used by {users}"),
        _ => format!("used by {users}; {}", bottleneck.meaning()),
    };
    let memory_share = gpu.readings.share(Metric::MemoryUsed, Metric::MemoryTotal);
    match bottleneck {
        Bottleneck::Stuck => (Status::Stuck, evidence),
        Bottleneck::HostThread | Bottleneck::HostWorkers => (Status::Starved, evidence),
        _ if memory_share >= Some(Status::FULL_SHARE) => {
            (Status::MemoryFull, format!("{used} used by {users}; another allocation may fail"))
        }
        _ if job.is_some_and(|job| job.has_note(NoteKind::Throttled, gpu.index))
            && jobs::has_lowered_power_limit(gpu) =>
        {
            let evidence = format!("a lowered power limit holds its clocks down; used by {users}");
            (Status::PowerCap, evidence)
        }
        _ => (Status::Busy, evidence),
    }
}

fn idle_time(gpu: &Gpu, load: &Load, now: i64) -> IdleTime {
    load.idle_time(now, gpu.job_processes().filter_map(|process| process.age_seconds).max())
}
