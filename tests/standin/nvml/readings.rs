//! NVML's meters.

use super::*;

const MIB: u64 = 1 << 20;

impl Device<'_> {
    /// Total, reserved and used bytes.
    fn memory(&self) -> [u64; 3] {
        let own = self
            .processes()
            .map(|process| process.mib.unwrap_or(0) * u64::from(process.followers + 1));
        let total = self.gpu.total_mib / self.instance.map_or(1, |_| self.gpu.mig.len() as u64);
        [total, self.gpu.reserved_mib, self.gpu.unlisted_mib + own.sum::<u64>()]
            .map(|mib| mib * MIB)
    }

    fn has_defect(&self, name: &str) -> u32 {
        self.gpu.defects.iter().any(|defect| defect == name).into()
    }

    fn has_gpm(&self) -> bool {
        self.gpu.capability.0 >= 9
    }
}

fn highest_clock(kind: u32) -> u32 {
    if kind == sys::nvmlClockType_enum_NVML_CLOCK_MEM { 2619 } else { 1980 }
}

device_calls! {
    nvmlDeviceGetMemoryInfo_v2(d, memory: &mut sys::nvmlMemory_v2_t) 22 => {
        [memory.total, memory.reserved, memory.used] = d.memory();
        memory.free = memory.total.saturating_sub(memory.reserved + memory.used);
    };
    nvmlDeviceGetMemoryInfo(d, memory: &mut sys::nvmlMemory_t) 22 => {
        let [total, reserved, used] = d.memory();
        *memory = sys::nvmlMemory_t { total, used: used + reserved, free: total.saturating_sub(used + reserved) };
    };
    nvmlDeviceGetUtilizationRates(d, rates: &mut sys::nvmlUtilization_t) 22 => {
        d.gpu.mig.is_empty().ok_or(NOT_SUPPORTED)?;
        *rates = sys::nvmlUtilization_t { gpu: d.load(), memory: d.load() * 31 / 100 };
    };
    nvmlDeviceGetEncoderUtilization(_d, load: &mut u32, period: &mut u32) 2 => (*load, *period) = (0, 100_000);
    nvmlDeviceGetDecoderUtilization(_d, load: &mut u32, period: &mut u32) 2 => (*load, *period) = (0, 100_000);
    nvmlDeviceGetTemperature(d, _sensor: u32, celsius: &mut u32) 22 => {
        *celsius = d.meter(d.gpu.celsius.unwrap_or(33 + d.load().min(100) * 35 / 100));
    };
    nvmlDeviceGetTemperatureThreshold(_d, _kind: u32, celsius: &mut u32) 2 => *celsius = 90;
    nvmlDeviceGetPowerUsage(d, milliwatts: &mut u32) 22 => *milliwatts = d.milliwatts_at(now_us());
    nvmlDeviceGetPowerManagementDefaultLimit(d, milliwatts: &mut u32) 125 => {
        *milliwatts = d.gpu.default_limit_watts.unwrap_or(d.gpu.limit_watts) * 1000;
    };
    nvmlDeviceGetEnforcedPowerLimit(d, milliwatts: &mut u32) 2 => *milliwatts = d.gpu.limit_watts * 1000;
    nvmlDeviceGetPowerManagementLimit(d, milliwatts: &mut u32) 125 => *milliwatts = d.gpu.limit_watts * 1000;
    nvmlDeviceGetFanSpeed(d, percent: &mut u32) 89 => *percent = d.gpu.fan.ok_or(NOT_SUPPORTED)?;
    nvmlDeviceGetFanSpeed_v2(d, _fan: u32, percent: &mut u32) 89 => *percent = d.gpu.fan.ok_or(INVALID_ARGUMENT)?;
    nvmlDeviceGetClockInfo(d, kind: u32, mhz: &mut u32) 22 => *mhz = d.meter(d.gpu.clock_mhz.unwrap_or(highest_clock(kind)));
    nvmlDeviceGetMaxClockInfo(_d, kind: u32, mhz: &mut u32) 1400 => *mhz = highest_clock(kind);
    nvmlDeviceGetPerformanceState(_d, state: &mut u32) 3 => *state = 0;
    nvmlDeviceGetCurrPcieLinkGeneration(d, generation: &mut u32) 1 => *generation = d.gpu.generation;
    nvmlDeviceGetMaxPcieLinkGeneration(_d, generation: &mut u32) 2 => *generation = 5;
    nvmlDeviceGetCurrPcieLinkWidth(d, lanes: &mut u32) 27 => *lanes = d.gpu.lanes;
    nvmlDeviceGetMaxPcieLinkWidth(_d, lanes: &mut u32) 2 => *lanes = 16;
    nvmlDeviceGetPcieThroughput(d, _counter: u32, kib: &mut u32) 505 => {
        std::thread::sleep(std::time::Duration::from_millis(if d.scenario.costs { 20 } else { 0 }));
        *kib = 583 + d.load() * 1000;
    };
    nvmlDeviceGetDisplayMode(d, is: &mut u32) 81 => *is = d.gpu.display_attached.into();
    nvmlDeviceGetDisplayActive(d, is: &mut u32) 79 => *is = d.gpu.display_active.into();
    nvmlDeviceGetBAR1MemoryInfo(d, bar: &mut sys::nvmlBAR1Memory_t) 173 => {
        let total = if d.has_gpm() { 128 << 30 } else { 256 * MIB };
        *bar = sys::nvmlBAR1Memory_t { bar1Total: total, bar1Used: 2 * MIB, bar1Free: total - 2 * MIB };
    };
    nvmlDeviceGetNumGpuCores(d, cores: &mut u32) 117 => *cores = d.gpu.cores;
    nvmlDeviceGetMemoryBusWidth(_d, bits: &mut u32) 150 => *bits = 5120;
    nvmlDeviceGetTotalEccErrors(d, kind: u32, _counter: u32, errors: &mut u64) 3 => {
        *errors = [d.gpu.corrected_errors, d.gpu.uncorrected_errors][kind as usize];
    };
    nvmlDeviceGetRemappedRows(_d, corrected: &mut u32, uncorrected: &mut u32, pending: &mut u32, failed: &mut u32) 3 => {
        [*corrected, *uncorrected, *pending, *failed] = [0; 4];
    };
    nvmlDeviceGetSramEccErrorStatus(d, status: &mut sys::nvmlEccSramErrorStatus_t) 120 => {
        (status.version == 0x0100_0068).ok_or(VERSION_MISMATCH)?;
        status.bThresholdExceeded = d.has_defect("sram");
    };
    nvmlDeviceGetRepairStatus(d, status: &mut sys::nvmlRepairStatus_t) 119 => {
        (status.version == 0x0100_000c).ok_or(VERSION_MISMATCH)?;
        (status.bChannelRepairPending, status.bTpcRepairPending) = (d.has_defect("channel"), d.has_defect("tpc"));
    };
    nvmlDeviceGetUnrepairableMemoryFlag_v1(d, is: &mut u32) 134 => *is = d.has_defect("unrepairable");
    nvmlDeviceGetSerial(d, out: *mut c_char, room: u32) 3 => write_text(&format!("16500000000{:02}", d.index), out, room);
    nvmlDeviceGetVbiosVersion(d, out: *mut c_char, room: u32) 3 => write_text(&d.gpu.vbios, out, room);
    nvmlDeviceValidateInforom(_d) 71_000 => {};
    nvmlDeviceGetComputeMode(d, mode: &mut u32) 4 => *mode = d.gpu.compute_mode;
    nvmlDeviceGetCurrentClocksThrottleReasons(d, bits: &mut u64) 22 => *bits = d.gpu.throttle_bits;
    nvmlDeviceGetFieldValues(d, count: i32, fields: *mut sys::nvmlFieldValue_t) 4 => {
        // SAFETY: the caller passes `count` records.
        for field in unsafe { std::slice::from_raw_parts_mut(fields, count as usize) } {
            let celsius = (field.fieldId == sys::field_id::NVML_FI_DEV_MEMORY_TEMP).then(|| 40 + d.load().min(100) / 4);
            let value = celsius.or(d.gpu.fields.get(&field.fieldId.to_string()).copied());
            field.nvmlReturn = if value.is_some() { 0 } else { NOT_SUPPORTED };
            field.valueType = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
            field.value.uiVal = value.unwrap_or(0);
        }
    };
    nvmlDeviceGetSamples(d, kind: u32, since: u64, value_type: &mut u32, count: &mut u32, out: *mut sys::nvmlSample_t) 320 => {
        let is_power = kind == sys::nvmlSamplingType_enum_NVML_TOTAL_POWER_SAMPLES;
        crate::enter("the rest of the samples", if is_power { 0 } else { 2170 }, |_| None)?;
        let (kept, step) = if is_power { (119, 20_000) } else { (71, LOAD_STEP_US) };
        let times = (0..kept).rev().map(|age| (now_us() / step - age) * step).filter(|&time| time > since);
        let sample = |time| {
            let value = if is_power { d.milliwatts_at(time) } else { d.load_at(time) };
            sys::nvmlSample_t { timeStamp: time, sampleValue: sys::nvmlValue_t { uiVal: value } }
        };
        let samples: Vec<_> = times.map(sample).collect();
        samples.first().filter(|_| d.gpu.mig.is_empty()).ok_or(NOT_FOUND)?;
        *value_type = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
        write_list(&samples, out, count)?;
    };
    nvmlGpmQueryDeviceSupport(d, support: &mut sys::nvmlGpmSupport_t) 2 => support.isSupportedDevice = d.has_gpm().into();
    nvmlGpmSampleGet(d, sample: &mut GpmSample) 233 => *sample = GpmSample { load: d.load(), activity: d.gpu.activity.clone() };
}

#[derive(Default)]
struct GpmSample {
    load: u32,
    activity: std::collections::BTreeMap<String, f64>,
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleAlloc(sample: &mut *mut GpmSample) -> u32 {
    *sample = Box::into_raw(Box::default());
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleFree(_sample: Box<GpmSample>) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmMetricsGet(request: &mut sys::nvmlGpmMetricsGet_t) -> u32 {
    // SAFETY: every sample is one of `nvmlGpmSampleAlloc`'s.
    let sample = unsafe { &*request.sample2.cast::<GpmSample>() };
    for metric in &mut request.metrics[..request.numMetrics as usize] {
        let share = match metric.metricId {
            sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_UTIL => 0.73,
            sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_OCCUPANCY => 0.19,
            sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_ANY_TENSOR_UTIL => 0.6,
            sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_DRAM_BW_UTIL => 0.32,
            ..sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_TX_PER_SEC => 0.02,
            _ => 6.5,
        };
        let given = sample.activity.get(&metric.metricId.to_string()).map(|value| value / 100.0);
        let usual = if sample.activity.is_empty() { share } else { 0.0 };
        (metric.nvmlReturn, metric.value) = (0, f64::from(sample.load) * given.unwrap_or(usual));
    }
    let asked = &request.metrics[..request.numMetrics as usize];
    let graphics = sys::nvmlGpmMetricId_t_NVML_GPM_METRIC_GRAPHICS_UTIL;
    let cost = if asked.iter().any(|metric| metric.metricId == graphics) { 1577 } else { 7 };
    crate::enter("nvmlGpmMetricsGet", cost, |_| None).err().unwrap_or(0)
}
