//! The host around the GPUs: its load, its memory and its clocks.

use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use sysinfo::{MemoryRefreshKind, System};

use super::Round;
use crate::model::{Machine, Snapshot};
use crate::paths;
use crate::source::schedule::Every;

#[derive(Default)]
pub struct Meter {
    system: Option<System>,
    every: Every,
    reads: u64,
    last: Machine,
}

impl Meter {
    pub fn read(&mut self, round: &Round) -> Machine {
        if self.every.is_due((2 * round.demand.interval).max(Duration::from_secs(1)))
            || self.reads < 3 && round.is_tick
        {
            self.system = self.system.take().or_else(|| System::new().ok());
            self.refresh();
        }
        self.last.clone()
    }

    fn refresh(&mut self) {
        let Some(system) = &mut self.system else { return };
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        self.last.memory_total_bytes = Some(system.total_memory()).filter(|&bytes| bytes > 0);
        self.last.memory_available_bytes =
            self.last.memory_total_bytes.map(|_| system.available_memory());
        self.reads += 1;
        // Listing the processors is slow, so the first snapshot does without; load needs two more.
        if self.reads > 1 {
            system.refresh_cpu_usage();
            self.last.cpu_percent =
                (self.reads > 2).then(|| system.global_cpu_usage().round() as u8);
        }
    }
}

pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Says where and when a snapshot was taken.
pub fn stamp(snapshot: &mut Snapshot, round: &Round) {
    snapshot.host = paths::host_name().into();
    snapshot.time =
        Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default();
    snapshot.uptime_ms = Some(uptime().as_millis() as u64);
    snapshot.interval_ms = Some(round.demand.interval.as_millis() as u32);
}
