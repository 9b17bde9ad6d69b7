//! Reads what only a health check asks of an NVIDIA GPU.

use itertools::iproduct;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id;

use super::link_states::{LinkStates, fabric};
use super::{raw, reading};
use crate::model::{Inspection, Missing, NvLinks, Reading, Text};

/// Hopper counts the first two, and Blackwell the last.
const LINK_ERRORS: [u32; 3] = [
    field_id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    field_id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    field_id::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS,
];
const SIGNAL_FAULTS: [u32; 3] = [
    field_id::NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
    field_id::NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
    field_id::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS,
];

pub fn read(device: &Device<'_>) -> Inspection {
    Inspection {
        serial: reading(device.serial()).map(Text::from),
        vbios: reading(device.vbios_version()).map(Text::from),
        pcie_replays: reading(device.pcie_replay_counter()).map(u64::from),
        nvlinks: nvlinks(device),
        fabric: reading(fabric(device)),
        inforom_is_intact: match device.validate_info_rom() {
            Err(NvmlError::CorruptedInfoROM) => Ok(false),
            other => reading(other).map(|()| true),
        },
        sram_is_worn_out: reading(raw::sram_is_worn_out(device)),
        awaits_repair: reading(raw::awaits_repair(device)),
        has_unrepairable_memory: reading(raw::has_unrepairable_memory(device)),
    }
}

fn nvlinks(device: &Device<'_>) -> Reading<NvLinks> {
    let LinkStates { up, down, are_switched } = reading(LinkStates::read(device))?;
    let of_fields = |fields: &[u32]| {
        let read = |(&link, &field)| raw::nvlink_field(device, field, Some(link));
        total(iproduct!(&up, fields).map(read))
    };
    // Chips before Hopper have these in place of the fields.
    let of_counters = |counters: &[ErrorCounter]| {
        let read = |(&link, &counter)| device.link_wrapper_for(link).error_counter(counter);
        total(iproduct!(&up, counters).map(read))
    };
    Ok(NvLinks {
        errors: of_fields(&LINK_ERRORS)
            .or_else(|_| of_counters(&[ErrorCounter::DlReplay, ErrorCounter::DlRecovery])),
        corrupt_packets: of_fields(&[field_id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC])
            .or_else(|_| of_counters(&[ErrorCounter::DlCrcFlit, ErrorCounter::DlCrcData])),
        signal_faults: of_fields(&SIGNAL_FAULTS),
        are_switched,
        up: up.len() as u32,
        down,
    })
}

/// Of those that the chip has.
fn total(counts: impl Iterator<Item = Result<u64, NvmlError>>) -> Reading<u64> {
    counts.flatten().reduce(u64::saturating_add).ok_or(Missing::Unsupported)
}
