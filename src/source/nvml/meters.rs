//! The NVML call behind each plain metric.

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{
    self as nv, Clock, EccCounter, MemoryError, TemperatureSensor,
};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_MEMORY_TEMP;

use super::{raw, reading};
use crate::model::{ComputeMode, MemoryKind, Metric, Missing, Reading, Throttle};

/// `None` for the metrics that are filled in some other way.
pub fn read(device: &Device<'_>, metric: Metric) -> Option<Reading> {
    use Metric::*;

    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    let ecc = |kind| device.total_ecc_errors(kind, EccCounter::Volatile).map(|count| count as f64);
    Some(reading(match metric {
        Utilization => device.utilization_rates().map(|rates| rates.gpu.into()),
        Encoder => device.encoder_utilization().map(|info| info.utilization.into()),
        Decoder => device.decoder_utilization().map(|info| info.utilization.into()),
        Temperature => device.temperature(TemperatureSensor::Gpu).map(f64::from),
        MemoryTemperature => memory_temperature(device),
        Power => device.power_usage().map(watts),
        PowerLimit => device.enforced_power_limit().map(watts),
        // Some fans are driven a little past their rated speed.
        Fan => device
            .fan_speed(0)
            .map(|percent| if percent <= 150 { percent.min(100) } else { percent }.into()),
        CoreClock => device.clock_info(Clock::SM).map(f64::from),
        CoreClockMax => device.max_clock_info(Clock::SM).map(f64::from),
        MemoryClock => device.clock_info(Clock::Memory).map(f64::from),
        MemoryClockMax => device.max_clock_info(Clock::Memory).map(f64::from),
        PerformanceState => device.performance_state().and_then(|state| match state {
            nv::PerformanceState::Unknown => Err(NvmlError::NotSupported),
            known => Ok(known.as_c().into()),
        }),
        PcieGeneration => device.current_pcie_link_gen().map(f64::from),
        PcieGenerationMax => device.max_pcie_link_gen().map(f64::from),
        PcieWidth => device.current_pcie_link_width().map(f64::from),
        PcieWidthMax => device.max_pcie_link_width().map(f64::from),
        DisplayAttached => device.is_display_connected().map(f64::from),
        DisplayActive => device.is_display_active().map(f64::from),
        Bar1Total => device.bar1_memory_info().map(|bar| bar.total as f64),
        Bar1Used => device.bar1_memory_info().map(|bar| bar.used as f64),
        Cores => device.num_cores().map(f64::from),
        MemoryBusWidth => device.memory_bus_width().map(f64::from),
        EccCorrected => ecc(MemoryError::Corrected),
        EccUncorrected => ecc(MemoryError::Uncorrected),
        RemappedRows => {
            raw::remapped_rows(device).map(|rows| f64::from(rows[0]) + f64::from(rows[1]))
        }
        RemapPending => raw::remapped_rows(device).map(|rows| (rows[2] != 0).into()),
        RemapFailed => raw::remapped_rows(device).map(|rows| (rows[3] != 0).into()),
        GttTotal | GttUsed | FanSpeed | WatchdogTimeout => Err(NvmlError::NotSupported),
        _ => return None,
    }))
}

fn memory_temperature(device: &Device<'_>) -> Result<f64, NvmlError> {
    let field = device.field_values_for(&[FieldId(NVML_FI_DEV_MEMORY_TEMP)])?.pop();
    match field.ok_or(NvmlError::NoData)??.value? {
        // Cards without the sensor report success and zero.
        SampleValue::U32(0) => Err(NvmlError::NotSupported),
        SampleValue::U32(celsius) => Ok(celsius.into()),
        _ => Err(NvmlError::Unknown),
    }
}

pub struct Memory {
    pub kind: MemoryKind,
    pub total: u64,
    pub used: u64,
    pub free: u64,
    pub reserved: Reading<u64>,
}

pub fn memory(device: &Device<'_>) -> Result<Memory, NvmlError> {
    let memory = match device.memory_info() {
        Ok(v2) => Memory {
            kind: MemoryKind::Dedicated,
            total: v2.total,
            // Where the sum leaves no room for the reservation, `used` includes it.
            used: if v2.used.saturating_add(v2.free) == v2.total {
                v2.used.saturating_sub(v2.reserved)
            } else {
                v2.used
            },
            free: v2.free,
            reserved: Ok(v2.reserved),
        },
        Err(lost @ NvmlError::GpuLost) => return Err(lost),
        Err(_) => {
            let v1 = raw::memory_v1(device)?;
            let reserved = Err(Missing::Unsupported);
            Memory {
                kind: MemoryKind::IncludesReserved,
                total: v1.total,
                used: v1.used,
                free: v1.free,
                reserved,
            }
        }
    };
    let possible = memory.total > 0 && memory.used.max(memory.free) <= memory.total;
    if possible { Ok(memory) } else { Err(NvmlError::NoData) }
}

pub fn compute_mode(device: &Device<'_>) -> Option<ComputeMode> {
    Some(match device.compute_mode().ok()? {
        nv::ComputeMode::Default => ComputeMode::Default,
        nv::ComputeMode::Prohibited => ComputeMode::Prohibited,
        nv::ComputeMode::ExclusiveThread | nv::ComputeMode::ExclusiveProcess => {
            ComputeMode::Exclusive
        }
    })
}

pub fn throttle(device: &Device<'_>) -> Option<Vec<Throttle>> {
    let reasons = device.current_throttle_reasons().ok()?;
    let causes = [
        (
            ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN,
            Throttle::Thermal,
        ),
        (
            ThrottleReasons::HW_SLOWDOWN | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN,
            Throttle::Slowdown,
        ),
        (ThrottleReasons::SW_POWER_CAP, Throttle::PowerCap),
    ];
    Some(
        causes
            .into_iter()
            .filter(|(bits, _)| reasons.intersects(*bits))
            .map(|(_, cause)| cause)
            .collect(),
    )
}
