//! Readings that span time: unit activity, link rates and the driver's sample backlog.

use std::time::{Duration, SystemTime};

use nvml_wrapper::enum_wrappers::device::{PcieUtilCounter, Sampling};
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
};
use nvml_wrapper::{Device, GpmSample, gpm};

use super::raw::{self, Buffers};
use super::reading;
use crate::model::units::MIB;
use crate::model::{Metric, Missing, Readings, Sample, Samples, Unit};
use crate::source::schedule::{Every, Query, Rate, SLOW_PERIOD};

const GPM: [(Metric, GpmMetricId, f64); 8] = [
    (Metric::SmActivity, GpmMetricId::SmUtil, 1.0),
    (Metric::Occupancy, GpmMetricId::SmOccupancy, 1.0),
    (Metric::TensorActivity, GpmMetricId::AnyTensorUtil, 1.0),
    (Metric::MemoryActivity, GpmMetricId::DramBwUtil, 1.0),
    (Metric::PcieSent, GpmMetricId::PcieTxPerSec, MIB as f64),
    (Metric::PcieReceived, GpmMetricId::PcieRxPerSec, MIB as f64),
    (Metric::NvlinkSent, GpmMetricId::NvlinkTotalTxPerSec, MIB as f64),
    (Metric::NvlinkReceived, GpmMetricId::NvlinkTotalRxPerSec, MIB as f64),
];
/// NVML needs its two samples more than 100 ms apart.
const GPM_SHORTEST: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct Activity<'nvml> {
    has_gpm: Option<bool>,
    previous: Option<GpmSample<'nvml>>,
    every: Every,
    nvlink: [Rate; 2],
}

impl<'nvml> Activity<'nvml> {
    pub fn refresh(&mut self, readings: &mut Readings, device: &Device<'nvml>, query: Query) {
        if !query.focused {
            // An average over all the time that it was off screen would mislead.
            *self = Self { has_gpm: self.has_gpm, ..Self::default() };
        } else if *self.has_gpm.get_or_insert_with(|| device.gpm_support().unwrap_or(false)) {
            self.sample_gpm(readings, device, query);
        } else {
            self.read_without_gpm(readings, device, query);
        }
    }

    fn sample_gpm(&mut self, readings: &mut Readings, device: &Device<'nvml>, query: Query) {
        let waiting = readings[Metric::SmActivity] == Err(Missing::Pending);
        let period = if waiting { GPM_SHORTEST } else { (2 * query.interval).max(GPM_SHORTEST) };
        if !self.every.is_due(period) {
            return;
        }
        let previous = self.previous.take();
        let values = reading(device.gpm_sample()).and_then(|sample| {
            let sample = self.previous.insert(sample);
            let ids = GPM.map(|(_, id, _)| id);
            reading(gpm::gpm_metrics_get(
                device.nvml(),
                &previous.ok_or(Missing::Pending)?,
                sample,
                &ids,
            ))
        });
        let mut values = values.map(|values| values.into_iter().map(reading));
        for (metric, _, scale) in GPM {
            let value = values
                .as_mut()
                .map_err(|reason| *reason)
                .and_then(|values| values.next().unwrap_or(Err(Missing::Failed)));
            readings.set(metric, value.map(|result| result.value * scale));
        }
    }

    fn read_without_gpm(&mut self, readings: &mut Readings, device: &Device<'_>, query: Query) {
        for metric in [Metric::SmActivity, Metric::Occupancy, Metric::TensorActivity] {
            readings.set(metric, Err(Missing::Unsupported));
        }
        readings.set(
            Metric::MemoryActivity,
            reading(device.utilization_rates()).map(|rates| rates.memory.into()),
        );
        // The PCIe byte counters wrap many times a second, and this call sleeps for 20 ms.
        for (metric, counter) in [
            (Metric::PcieSent, PcieUtilCounter::Send),
            (Metric::PcieReceived, PcieUtilCounter::Receive),
        ] {
            let kib = if query.inspected {
                reading(device.pcie_throughput(counter))
            } else {
                Err(Missing::Pending)
            };
            readings.set(metric, kib.map(|kib| f64::from(kib) * 1024.0));
        }
        let fields = [
            (Metric::NvlinkSent, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX),
            (Metric::NvlinkReceived, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX),
        ];
        for ((metric, field), rate) in fields.into_iter().zip(&mut self.nvlink) {
            if readings[metric] != Err(Missing::Unsupported) {
                let kib = reading(raw::nvlink_counter(device, field));
                readings.set(metric, rate.update(kib.map(|kib| kib as f64 * 1024.0)));
            }
        }
    }
}

#[derive(Default)]
pub struct Backlog {
    started: bool,
    was_focused: bool,
    every: Every,
    newest: [u64; 2],
}

impl Backlog {
    /// Fetches each backlog when its graph is first shown, and while zoomed in. Otherwise only a running job's
    /// load is fetched, seldom, to catch the stalls that one reading an interval misses.
    pub fn fetch(
        &mut self,
        device: &Device<'_>,
        buffers: &mut Buffers,
        query: Query,
        has_job: bool,
    ) -> Samples {
        let is_first = !std::mem::replace(&mut self.started, true);
        let load = (self.every.is_due(SLOW_PERIOD) && has_job) || is_first || query.fine;
        let power = query.focused && !std::mem::replace(&mut self.was_focused, true) || query.fine;
        let mut fetch = |wanted: bool, kind: Sampling, slot: usize, unit: Unit, scale: f32| {
            let now = now_us();
            let since = self.newest[slot].min(now);
            let mut samples = wanted
                .then(|| buffers.samples(device, kind.as_c(), since).ok())
                .flatten()
                .unwrap_or_default();
            samples.retain(|&(time, value)| {
                time > since && unit.is_possible((value as f32 / scale).into())
            });
            samples.sort_unstable();
            self.newest[slot] = samples.last().map_or(since, |&(time, _)| time);
            let age_ms = |time: u64| u32::try_from(now.saturating_sub(time) / 1000).ok();
            samples
                .into_iter()
                .filter_map(|(time, value)| Some(Sample(age_ms(time)?, value as f32 / scale)))
                .collect()
        };
        Samples {
            utilization_percent: fetch(load, Sampling::GpuUtilization, 0, Unit::Percent, 1.0),
            power_watts: fetch(power, Sampling::Power, 1, Unit::Watts, 1000.0),
        }
    }
}

/// NVML stamps samples with the wall clock.
pub fn now_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}
