//! Finds what happened between one snapshot and the next. Pure.

use std::collections::{BTreeMap, HashMap};

use crate::model::{
    Event, EventKind, Gpu, GpuState, Metric, Process, Readings, Snapshot, Throttle, describe_xid,
};

/// A GPU at its power limit flickers in and out of it.
const THROTTLE_QUIET_MS: i64 = 60_000;
const MOST_PER_GPU: usize = 32;
const MEMORY_COUNTERS: [Metric; 5] = [
    Metric::EccCorrected,
    Metric::EccUncorrected,
    Metric::RemappedRows,
    Metric::RemapPending,
    Metric::RemapFailed,
];

#[derive(Default)]
pub struct Events(HashMap<u32, Memory>);

/// What is remembered of one GPU.
#[derive(Default)]
struct Memory {
    was_healthy: Option<bool>,
    jobs: Option<BTreeMap<u32, String>>,
    counters: Readings,
    last_throttled: HashMap<Throttle, i64>,
}

impl Events {
    pub fn record(&mut self, snapshot: &mut Snapshot) {
        let now = snapshot.moment();
        for gpu in &snapshot.gpus {
            let memory = self.0.entry(gpu.index).or_default();
            let mut found: Vec<_> = gpu
                .xids
                .iter()
                .map(|&xid| (EventKind::Xid, format!("Xid {xid}: {}", describe_xid(xid))))
                .collect();
            found.extend(memory.state_change(gpu).map(|text| (EventKind::State, text)));
            found.extend(memory.memory_errors(gpu).map(|text| (EventKind::Memory, text)));
            found.extend(memory.throttling(gpu, now).map(|text| (EventKind::Throttle, text)));
            found.extend(memory.job_changes(gpu).into_iter().map(|text| (EventKind::Job, text)));
            let event = |(kind, text): (_, String)| Event {
                time: snapshot.time,
                gpu: gpu.index,
                kind,
                text: text.into(),
            };
            snapshot.events.extend(found.into_iter().take(MOST_PER_GPU).map(event));
        }
    }
}

impl Memory {
    fn state_change(&mut self, gpu: &Gpu) -> Option<String> {
        let healthy = matches!(gpu.state, GpuState::Ok | GpuState::Asleep);
        // A GPU that is merely slow to give its first answer has not changed.
        if self.was_healthy.is_none() && gpu.state == GpuState::Stale {
            return None;
        }
        (self.was_healthy.replace(healthy).unwrap_or(true) != healthy).then(|| match gpu.state {
            GpuState::Lost => "lost".into(),
            GpuState::Stale => "stopped answering".into(),
            _ => "answering again".into(),
        })
    }

    fn memory_errors(&mut self, gpu: &Gpu) -> impl Iterator<Item = String> {
        MEMORY_COUNTERS.into_iter().filter_map(|metric| {
            let (before, now) = (self.counters.get(metric), gpu.readings.get(metric)?);
            self.counters.set(metric, Ok(now));
            (now > before?).then(|| format!("{}: {}", metric.label(), gpu.readings.json(metric)))
        })
    }

    fn throttling(&mut self, gpu: &Gpu, now: i64) -> impl Iterator<Item = String> {
        let begins = move |cause: &&Throttle| {
            self.last_throttled
                .insert(**cause, now)
                .is_none_or(|last| now - last > THROTTLE_QUIET_MS)
        };
        gpu.throttle.iter().flatten().filter(begins).map(|cause| format!("throttled: {cause}"))
    }

    fn job_changes(&mut self, gpu: &Gpu) -> Vec<String> {
        if !gpu.has_process_list() {
            return Vec::new();
        }
        let mut changes = Vec::new();
        let mut earlier = self.jobs.take();
        let describe = |job: &Process| {
            let text = earlier
                .as_mut()
                .and_then(|earlier| earlier.remove(&job.pid))
                .unwrap_or_else(|| {
                    changes
                        .extend(earlier.as_ref().map(|_| format!("started: {}", job.describe())));
                    job.describe()
                });
            (job.pid, text)
        };
        self.jobs = Some(gpu.compute_processes().map(describe).collect());
        changes.extend(earlier.into_iter().flatten().map(|(_, text)| format!("ended: {text}")));
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Role;
    use crate::model::fixtures::{machine, process};

    #[test]
    fn only_changes_are_events() {
        let (mut events, mut snapshot) = (Events::default(), machine(&["nvidia"]));
        let mut step = |change: &dyn Fn(&mut Gpu)| {
            snapshot.events.clear();
            change(&mut snapshot.gpus[0]);
            events.record(&mut snapshot);
            snapshot.events.iter().map(|event| event.text.to_string()).collect::<Vec<_>>()
        };
        assert!(
            step(&|gpu| {
                gpu.processes = vec![process(1, Role::Compute, 1)];
                gpu.readings.set(Metric::EccCorrected, Ok(2.0));
            })
            .is_empty()
        );
        assert_eq!(
            step(&|gpu| gpu.processes[0].pid = 2),
            ["started: python (ml, pid 2)", "ended: python (ml, pid 1)"]
        );
        assert_eq!(
            step(&|gpu| gpu.readings.set(Metric::EccCorrected, Ok(3.0))),
            ["ECC corrected: 3"]
        );
        assert_eq!(
            step(&|gpu| gpu.throttle = Some(vec![Throttle::Thermal])),
            ["throttled: thermal"]
        );
        assert!(step(&|_| ()).is_empty());
    }
}
