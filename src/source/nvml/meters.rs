//! The NVML call behind each plain metric.

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{
    self as nv, Clock, EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_DRAIN_AND_RESET_STATUS, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    NVML_FI_DEV_MEMORY_TEMP, NVML_FI_DEV_RESET_STATUS, NVML_FI_DEV_RETIRED_PENDING,
};

use super::{link_states, missing, raw};
use crate::model::{ComputeMode, MemoryKind, Metric, Missing, Reading, RecoveryAction, Throttle};

/// `None` for the metrics that are filled in some other way.
pub fn read(device: &Device<'_>, metric: Metric) -> Option<Result<f64, NvmlError>> {
    use Metric::*;

    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    let ecc = |kind| device.total_ecc_errors(kind, EccCounter::Volatile).map(|count| count as f64);
    Some(match metric {
        Utilization => device.utilization_rates().map(|rates| rates.gpu.into()),
        Encoder => device.encoder_utilization().map(|info| info.utilization.into()),
        Decoder => device.decoder_utilization().map(|info| info.utilization.into()),
        Temperature => device.temperature(TemperatureSensor::Gpu).map(f64::from),
        TemperatureLimit => {
            device.temperature_threshold(TemperatureThreshold::Slowdown).map(f64::from)
        }
        MemoryTemperature => memory_temperature(device),
        RetirementPending => {
            field(device, NVML_FI_DEV_RETIRED_PENDING).map(|is_pending| (is_pending != 0).into())
        }
        Power => device.power_usage().map(watts),
        PowerLimit => device.enforced_power_limit().map(watts),
        PowerLimitDefault => device.power_management_limit_default().map(watts),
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
        // Its copies take another way, so its narrow PCIe link is no measure of anything.
        PcieGenerationMax | PcieWidthMax if raw::has_c2c(device).unwrap_or(false) => {
            Err(NvmlError::NotSupported)
        }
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
        OutsideFabric => link_states::fabric(device).map(|state| state.is_outside().into()),
        GttTotal | GttUsed | FanSpeed | WatchdogTimeout => Err(NvmlError::NotSupported),
        _ => return None,
    })
}

fn field(device: &Device<'_>, id: u32) -> Result<u64, NvmlError> {
    let field = device.field_values_for(&[FieldId(id)])?.pop();
    match field.ok_or(NvmlError::NoData)??.value? {
        SampleValue::U32(value) => Ok(value.into()),
        SampleValue::U64(value) => Ok(value),
        _ => Err(NvmlError::Unknown),
    }
}

fn memory_temperature(device: &Device<'_>) -> Result<f64, NvmlError> {
    match field(device, NVML_FI_DEV_MEMORY_TEMP)? {
        // Cards without the sensor report success and zero.
        0 => Err(NvmlError::NotSupported),
        celsius => Ok(celsius as f64),
    }
}

/// No chip that runs is at 0°C and draws no power.
pub fn answers_zeros(device: &Device<'_>) -> bool {
    matches!(device.temperature(TemperatureSensor::Gpu), Ok(0))
        && !matches!(device.power_usage(), Ok(1..))
}

/// Drivers before R570 have only the two flags.
pub fn recovery_action(device: &Device<'_>) -> Result<RecoveryAction, NvmlError> {
    use RecoveryAction::*;
    match field(device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) {
        Ok(code) => Ok(match code {
            0 => None,
            1 => Reset,
            2 | 7 => Reboot,
            3 => DrainP2p,
            4 => DrainAndReset,
            _ => Other,
        }),
        Err(error) if missing(&error).is_permanent() => {
            let must_drain =
                field(device, NVML_FI_DEV_DRAIN_AND_RESET_STATUS).is_ok_and(|flag| flag != 0);
            if must_drain {
                return Ok(DrainAndReset);
            }
            field(device, NVML_FI_DEV_RESET_STATUS).map(|flag| if flag == 0 { None } else { Reset })
        }
        Err(error) => Err(error),
    }
}

#[derive(Clone, Copy)]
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
        Err(lost @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => return Err(lost),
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
    match memory.total {
        0 => Err(NvmlError::NotSupported),
        total if memory.used.max(memory.free) > total => Err(NvmlError::NoData),
        _ => Ok(memory),
    }
}

pub fn compute_mode(device: &Device<'_>) -> Result<ComputeMode, NvmlError> {
    Ok(match device.compute_mode()? {
        nv::ComputeMode::Default => ComputeMode::Default,
        nv::ComputeMode::Prohibited => ComputeMode::Prohibited,
        nv::ComputeMode::ExclusiveThread | nv::ComputeMode::ExclusiveProcess => {
            ComputeMode::Exclusive
        }
    })
}

pub fn throttle(device: &Device<'_>) -> Result<Vec<Throttle>, NvmlError> {
    let mut reasons = device.current_throttle_reasons()?;
    // The general flag comes with each of its causes, and heat is no fault of the power supply.
    if reasons.contains(ThrottleReasons::HW_THERMAL_SLOWDOWN) {
        reasons.remove(ThrottleReasons::HW_SLOWDOWN);
    }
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
    let in_force = causes.into_iter().filter(|(bits, _)| reasons.intersects(*bits));
    Ok(in_force.map(|(_, cause)| cause).collect())
}
