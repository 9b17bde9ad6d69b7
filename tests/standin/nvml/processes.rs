//! NVML's process lists and per-process load.

use std::sync::atomic::{AtomicU32, Ordering};

use super::*;
use crate::scenario::Process;

impl Device<'_> {
    pub(super) fn processes(&self) -> impl Iterator<Item = &Process> {
        let instance = self.instance.map(|instance| instance as u32);
        self.gpu
            .processes
            .iter()
            .filter(move |process| instance.is_none() || process.mig == instance)
    }

    fn list(&self, role: char, count: &mut u32, out: *mut u64) -> Result<(), u32> {
        const GROWN: u32 = 200;
        if self.scenario.growing_lists && *count < 3 * GROWN {
            *count += GROWN;
            return Err(INSUFFICIENT_SIZE);
        }
        static LISTS: AtomicU32 = AtomicU32::new(0);
        let shift = LISTS.fetch_add(self.scenario.churn.into(), Ordering::Relaxed) * 7 % 1_000_000;
        let listed = self.processes().filter(|process| process.role.contains(role));
        let records = listed.flat_map(|process| {
            let memory = process.mib.map_or(u64::MAX, |mib| mib << 20);
            let instance = process.mig.map_or(u64::MAX, |instance| u64::from(instance) + 1);
            (process.pid..=process.pid + process.followers)
                .map(move |pid| [(pid + shift).into(), memory, instance])
        });
        if self.scenario.long_records {
            let long: Vec<_> =
                records.map(|[pid, memory, instance]| [pid, memory, instance, 0]).collect();
            return write_list(&long, out.cast(), count);
        }
        write_list(&records.collect::<Vec<_>>(), out.cast(), count)
    }
}

device_calls! {
    nvmlDeviceGetComputeRunningProcesses_v3(d, count: &mut u32, out: *mut u64) 57 => d.list('C', count, out)?;
    nvmlDeviceGetComputeRunningProcesses_v2(d, count: &mut u32, out: *mut u64) 55 => d.list('C', count, out)?;
    nvmlDeviceGetGraphicsRunningProcesses_v3(d, count: &mut u32, out: *mut u64) 62 => d.list('G', count, out)?;
    nvmlDeviceGetGraphicsRunningProcesses_v2(d, count: &mut u32, out: *mut u64) 61 => d.list('G', count, out)?;
    nvmlDeviceGetMPSComputeRunningProcesses_v3(d, count: &mut u32, out: *mut u64) 23 => d.list('M', count, out)?;
    nvmlDeviceGetMPSComputeRunningProcesses_v2(d, count: &mut u32, out: *mut u64) 23 => d.list('M', count, out)?;
    nvmlDeviceGetProcessUtilization(d, out: *mut sys::nvmlProcessUtilizationSample_t, count: &mut u32, _since: u64) 1423 => {
        let sample = |process: &Process| sys::nvmlProcessUtilizationSample_t {
            pid: process.sampled_as.unwrap_or(process.pid),
            timeStamp: now_us(),
            smUtil: process.load,
            memUtil: process.load / 3,
            encUtil: 0,
            decUtil: 0,
        };
        let samples: Vec<_> = d.processes().filter(|process| process.load > 0).map(sample).collect();
        samples.first().ok_or(NOT_FOUND)?;
        write_list(&samples, out, count)?;
    };
}
