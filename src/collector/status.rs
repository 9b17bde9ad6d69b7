//! Says in a word what each GPU is doing, from its recent load. Pure.

use std::collections::{HashMap, VecDeque};

use itertools::Itertools;

use crate::model::units::{size, span};
use crate::model::{
    ComputeMode, Gpu, GpuId, GpuState, Metric, Missing, Process, Snapshot, Status, Throttle,
};

const WINDOW_MS: i64 = 20_000;
/// A job that pauses for less than this is still at work.
const IDLE_AFTER_MS: i64 = 8_000;
const WORKING_PERCENT: f32 = 3.0;
const DROPOUTS_WHEN_STARVED: usize = 3;

#[derive(Default)]
pub struct Statuses(HashMap<GpuId, Load>);

#[derive(Default)]
struct Load {
    recent: VecDeque<(i64, f32)>,
    first_seen: Option<i64>,
    last_worked: Option<i64>,
}

impl Statuses {
    pub fn judge(&mut self, snapshot: &mut Snapshot) {
        let now = snapshot.moment();
        self.0.retain(|id, _| snapshot.gpus.iter().any(|gpu| gpu.id == *id));
        for gpu in &mut snapshot.gpus {
            let load = self.0.entry(gpu.id.clone()).or_default();
            load.observe(gpu, now);
            let (status, evidence) = trouble(gpu).unwrap_or_else(|| activity(gpu, load, now));
            (gpu.status, gpu.status_evidence) = (status, evidence.into());
        }
    }
}

impl Load {
    fn observe(&mut self, gpu: &Gpu, now: i64) {
        let backlog = gpu
            .samples
            .utilization_percent
            .iter()
            .map(|sample| (now - i64::from(sample.0), sample.1));
        if let Some((oldest, _)) = backlog.clone().next() {
            self.recent.retain(|&(time, _)| time < oldest);
        }
        for (time, load) in
            backlog.chain(gpu.readings.get(Metric::Utilization).map(|load| (now, load as f32)))
        {
            self.recent.push_back((time, load));
            self.first_seen.get_or_insert(time);
            self.last_worked = self.last_worked.max((load >= WORKING_PERCENT).then_some(time));
        }
        self.recent.retain(|&(time, _)| now - time <= WINDOW_MS);
    }

    /// How often load fell from near its peak to a small part of it.
    fn dropouts(&self) -> usize {
        let peak = self.recent.iter().map(|&(_, load)| load).fold(0.0, f32::max);
        let extremes =
            self.recent.iter().filter(|(_, load)| !(0.3 * peak..0.7 * peak).contains(load));
        let levels = extremes.map(|&(_, load)| load >= 0.7 * peak);
        levels
            .tuple_windows()
            .filter(|&(was_high, is_high)| was_high && !is_high && peak >= 30.0)
            .count()
    }
}

/// The states that matter more than what is running.
fn trouble(gpu: &Gpu) -> Option<(Status, String)> {
    let readings = &gpu.readings;
    let uncorrected = readings.whole(Metric::EccUncorrected).unwrap_or(0);
    Some(match gpu.state {
        GpuState::Lost => (Status::Lost, "the driver can no longer reach it".into()),
        GpuState::Stale => (Status::Stale, "a driver call for it has not returned".into()),
        GpuState::Asleep => {
            (Status::Asleep, "it is suspended, and reading it would wake it".into())
        }
        _ if readings[Metric::Utilization] == Err(Missing::Asleep) => {
            (Status::Asleep, "it is idle, and left alone so that it can suspend".into())
        }
        _ if uncorrected > 0 => (
            Status::MemoryErrors,
            format!("{uncorrected} uncorrected memory errors since the driver loaded"),
        ),
        _ if readings.flag(Metric::RemapFailed) == Some(true) => {
            (Status::MemoryErrors, "a faulty memory row could not be replaced".into())
        }
        _ if readings.flag(Metric::RemapPending) == Some(true) => {
            (Status::MemoryErrors, "a faulty memory row stays in use until the GPU is reset".into())
        }
        _ if gpu.compute_mode == Some(ComputeMode::Prohibited) => {
            (Status::Prohibited, "its compute mode bars every program".into())
        }
        _ if is_throttled(gpu, Throttle::Thermal) => {
            (Status::Thermal, "clocks are lowered because it is too hot".into())
        }
        _ if is_throttled(gpu, Throttle::Slowdown) => {
            (Status::Slowdown, "the board or its power supply is holding clocks down".into())
        }
        _ => return None,
    })
}

fn is_throttled(gpu: &Gpu, cause: Throttle) -> bool {
    gpu.throttle.as_ref().is_some_and(|causes| causes.contains(&cause))
}

fn activity(gpu: &Gpu, load: &Load, now: i64) -> (Status, String) {
    let jobs = gpu.compute_processes().collect_vec();
    let users = match (&jobs[..], gpu.hidden_memory()) {
        ([], None) => return vacancy(gpu),
        ([], Some(_)) => "processes that cannot be seen from here".into(),
        _ => Process::describe_some(&jobs),
    };
    let used = gpu.readings.whole(Metric::MemoryUsed).map_or("memory".into(), size);
    let works = load.last_worked.is_some_and(|time| now - time < IDLE_AFTER_MS);
    if let (false, Some(since), Ok(_)) =
        (works, load.last_worked.or(load.first_seen), gpu.readings[Metric::Utilization])
    {
        let oldest_job = jobs.iter().filter_map(|job| job.age_seconds).max().unwrap_or(u64::MAX);
        let idle = ((now - since) as u64 / 1000).min(oldest_job);
        let at_least =
            if load.last_worked.is_none() && idle < oldest_job { "at least " } else { "" };
        return (
            Status::Holding,
            format!("{used} held by {users}, with no work for {at_least}{}", span(idle)),
        );
    }
    let dropouts = load.dropouts();
    let full = gpu
        .readings
        .share(Metric::MemoryUsed, Metric::MemoryTotal)
        .is_some_and(|share| share >= Status::FULL_SHARE);
    if dropouts >= DROPOUTS_WHEN_STARVED {
        (
            Status::Starved,
            format!(
                "load dropped out {dropouts} times in {} s; {users} may be waiting for data",
                WINDOW_MS / 1000
            ),
        )
    } else if full {
        (Status::MemoryFull, format!("{used} used by {users}; another allocation may fail"))
    } else if is_throttled(gpu, Throttle::PowerCap) {
        (
            Status::PowerCap,
            format!("clocks are lowered to stay within the power limit; used by {users}"),
        )
    } else {
        (Status::Busy, format!("used by {users}"))
    }
}

fn vacancy(gpu: &Gpu) -> (Status, String) {
    match &gpu.claim {
        Some(claim) => (Status::Claimed, format!("{claim}, which has not started using it")),
        None if !gpu.is_free() => {
            (Status::Unknown, "its driver does not say what is using it".into())
        }
        None if gpu.drives_display() => {
            (Status::Display, "it drives a display, and has no compute process".into())
        }
        None => {
            (Status::Free, "no claim, no compute process, and no memory unaccounted for".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{machine, process};
    use crate::model::{Role, Sample};

    /// The verdict after one reading a second of a GPU with one job.
    fn after(loads: impl IntoIterator<Item = u32>, prepare: impl Fn(&mut Gpu)) -> (Status, String) {
        let (mut statuses, mut snapshot) = (Statuses::default(), machine(&["nvidia"]));
        snapshot.gpus[0].processes.push(process(7, Role::Compute, 2));
        prepare(&mut snapshot.gpus[0]);
        for (second, load) in (100..).zip(loads) {
            snapshot.uptime_ms = Some(second * 1000);
            snapshot.gpus[0].readings.set(Metric::Utilization, Ok(load.into()));
            statuses.judge(&mut snapshot);
        }
        (snapshot.gpus[0].status, snapshot.gpus[0].status_evidence.to_string())
    }

    #[test]
    fn load_over_time_tells_busy_from_starved_from_idle() {
        assert_eq!(after([97, 99, 0, 98, 95], |_| ()).0, Status::Busy);
        assert_eq!(after([99, 0].repeat(5), |_| ()).0, Status::Starved);
        let (status, evidence) = after([99].into_iter().chain([0; 130]), |_| ());
        assert_eq!(status, Status::Holding);
        assert!(evidence.ends_with("python (ml, pid 7), with no work for 2m"), "{evidence}");
    }

    #[test]
    fn the_backlog_reveals_stalls_at_the_first_reading() {
        let backlog = (0..40)
            .map(|step| Sample(8000 - 200 * step, if step % 5 < 3 { 100.0 } else { 0.0 }))
            .collect_vec();
        assert_eq!(
            after([100], |gpu| gpu.samples.utilization_percent.clone_from(&backlog)).0,
            Status::Starved
        );
    }

    #[test]
    fn causes_outrank_plain_work() {
        assert_eq!(
            after([99], |gpu| gpu.throttle = Some(vec![Throttle::PowerCap])).0,
            Status::PowerCap
        );
        assert_eq!(
            after([99], |gpu| gpu.throttle = Some(vec![Throttle::Thermal])).0,
            Status::Thermal
        );
        assert_eq!(
            after([99], |gpu| gpu.readings.set(Metric::EccUncorrected, Ok(1.0))).0,
            Status::MemoryErrors
        );
        assert_eq!(
            after([99], |gpu| gpu.readings.set(Metric::MemoryUsed, Ok(85e9))).0,
            Status::MemoryFull
        );
    }
}
