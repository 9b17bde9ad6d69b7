//! NVML calls that the wrapper lacks, makes twice, or makes with too tight a buffer.
#![allow(unsafe_code, reason = "this is the edge to NVML")]

use std::mem;

use libloading::Library;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings as sys;

use crate::model::MigInstance;
use crate::model::Role;

/// Room for records of any size that a driver has been seen to write.
const WORDS_PER_PROCESS: usize = 8;
const FIRST_CAPACITY: usize = 128;
const MOST_RECORDS: usize = 1 << 20;

/// Tells devices apart without a call to the driver.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Handle(usize);

impl Handle {
    pub fn of(device: &Device<'_>) -> Self {
        // SAFETY: the handle is only compared, never used.
        Self(unsafe { device.handle() }.addr())
    }
}

/// Calls `fetch` with room for `capacity` records, growing it until the list fits: a list can
/// lengthen between the call that counts it and the call that fetches it.
fn fetch_list(
    capacity: &mut usize,
    mut fetch: impl FnMut(usize, &mut u32) -> sys::nvmlReturn_t,
) -> Result<usize, NvmlError> {
    *capacity = (*capacity).max(FIRST_CAPACITY);
    loop {
        let mut count = *capacity as u32;
        match nvml_try(fetch(*capacity, &mut count)) {
            Ok(()) => return Ok((count as usize).min(*capacity)),
            // NVML's way of saying that there are no new samples.
            Err(NvmlError::NotFound) => return Ok(0),
            Err(NvmlError::InsufficientSize(_)) if *capacity < MOST_RECORDS => {
                *capacity = (2 * (*capacity).max(count as usize)).min(MOST_RECORDS);
            }
            Err(error) => return Err(error),
        }
    }
}

/// Buffers that are kept between polls.
#[derive(Default)]
pub struct Buffers {
    words: Vec<u64>,
    loads: Vec<sys::nvmlProcessUtilizationSample_t>,
    samples: Vec<sys::nvmlSample_t>,
}

impl Buffers {
    /// The raw records of one process list, and how many there are.
    pub fn processes(
        &mut self,
        device: &Device<'_>,
        role: Role,
    ) -> Result<(&[u64], usize), NvmlError> {
        let lib = device.nvml().lib();
        let versions = match role {
            Role::Graphics => [
                &lib.nvmlDeviceGetGraphicsRunningProcesses_v3,
                &lib.nvmlDeviceGetGraphicsRunningProcesses_v2,
            ],
            Role::Mps => [
                &lib.nvmlDeviceGetMPSComputeRunningProcesses_v3,
                &lib.nvmlDeviceGetMPSComputeRunningProcesses_v2,
            ],
            _ => [
                &lib.nvmlDeviceGetComputeRunningProcesses_v3,
                &lib.nvmlDeviceGetComputeRunningProcesses_v2,
            ],
        };
        let mut outcome = Err(NvmlError::FunctionNotFound);
        for call in versions.into_iter().flatten() {
            outcome = fetch_list(&mut (self.words.len() / WORDS_PER_PROCESS), |capacity, count| {
                self.words.resize(capacity * WORDS_PER_PROCESS, 0);
                // SAFETY: the handle is live, and the buffer is aligned and holds over twice the
                // bytes of `count` records.
                unsafe { call(device.handle(), count, self.words.as_mut_ptr().cast()) }
            });
            if !matches!(outcome, Err(NvmlError::FunctionNotFound)) {
                break;
            }
        }
        outcome.map(|count| (&self.words[..], count))
    }

    /// Per-process load samples newer than `since`, in microseconds of the wall clock.
    pub fn process_loads(
        &mut self,
        device: &Device<'_>,
        since: u64,
    ) -> Result<&[sys::nvmlProcessUtilizationSample_t], NvmlError> {
        let call = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessUtilization.as_ref())?;
        let count = fetch_list(&mut self.loads.len(), |capacity, count| {
            // SAFETY: the record is plain integers, the handle is live, and the buffer holds
            // `count` records.
            unsafe {
                self.loads.resize(capacity, mem::zeroed());
                call(device.handle(), self.loads.as_mut_ptr(), count, since)
            }
        })?;
        Ok(&self.loads[..count])
    }

    /// The driver's backlog newer than `since`, as times in microseconds and values.
    pub fn samples(
        &mut self,
        device: &Device<'_>,
        kind: sys::nvmlSamplingType_t,
        since: u64,
    ) -> Result<Vec<(u64, u32)>, NvmlError> {
        let call = nvml_sym(device.nvml().lib().nvmlDeviceGetSamples.as_ref())?;
        let mut value_type = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
        let count = fetch_list(&mut self.samples.len(), |capacity, count| {
            // SAFETY: the record is plain numbers, the handle is live, and the buffer holds
            // `count` records.
            unsafe {
                self.samples.resize(capacity, mem::zeroed());
                call(
                    device.handle(),
                    kind,
                    since,
                    &mut value_type,
                    count,
                    self.samples.as_mut_ptr(),
                )
            }
        })?;
        if value_type != sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT {
            return Err(NvmlError::NotSupported);
        }
        // SAFETY: the driver has just said that this is the member in use.
        let value = |sample: &sys::nvmlSample_t| unsafe { sample.sampleValue.uiVal };
        Ok(self.samples[..count].iter().map(|sample| (sample.timeStamp, value(sample))).collect())
    }
}

/// The first memory call, whose `used` includes the driver's reservation.
pub fn memory_v1(device: &Device<'_>) -> Result<sys::nvmlMemory_t, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    let mut memory = sys::nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: the handle is live and the pointer is to the struct that the call fills.
    nvml_try(unsafe { call(device.handle(), &mut memory) })?;
    Ok(memory)
}

/// Rows remapped for correctable and uncorrectable errors, then the pending and failure flags.
pub fn remapped_rows(device: &Device<'_>) -> Result<[u32; 4], NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let mut rows = [0; 4];
    let [correctable, uncorrectable, pending, failed] = &mut rows;
    // SAFETY: the handle is live and each pointer is to its own integer.
    nvml_try(unsafe { call(device.handle(), correctable, uncorrectable, pending, failed) })?;
    Ok(rows)
}

/// The id by which process records name a MIG instance.
pub fn mig_instance(handle: &Device<'_>) -> Result<MigInstance, NvmlError> {
    let library = handle.nvml().lib();
    let gpu_call = nvml_sym(library.nvmlDeviceGetGpuInstanceId.as_ref())?;
    let compute_call = nvml_sym(library.nvmlDeviceGetComputeInstanceId.as_ref())?;
    let mut instance = MigInstance { gpu: 0, compute: 0 };
    // SAFETY: the handle is live and each pointer is to an integer.
    unsafe {
        nvml_try(gpu_call(handle.handle(), &mut instance.gpu))?;
        nvml_try(compute_call(handle.handle(), &mut instance.compute))?;
    }
    Ok(instance)
}

/// The wrapper's own call discards the driver's answer.
pub fn link_ends_at_switch(device: &Device<'_>, link: u32) -> Result<bool, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType.as_ref())?;
    let mut kind = 0;
    // SAFETY: the handle is live and the pointer is to an integer.
    nvml_try(unsafe { call(device.handle(), link, &mut kind) })?;
    Ok(kind == sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH)
}

/// Drivers before R550 have no health mask, which is then 0, for "not supported".
pub fn fabric(device: &Device<'_>) -> Result<sys::nvmlGpuFabricInfo_v2_t, NvmlError> {
    let library = device.nvml().lib();
    // SAFETY: the records are plain numbers, the handle is live, and each pointer is to the
    // struct that its call fills, in the version that it states.
    unsafe {
        let version = struct_version::<sys::nvmlGpuFabricInfo_v2_t>(2);
        let mut info = sys::nvmlGpuFabricInfo_v2_t { version, ..mem::zeroed() };
        let versioned = nvml_sym(library.nvmlDeviceGetGpuFabricInfoV.as_ref())
            .and_then(|call| nvml_try(call(device.handle(), (&raw mut info).cast())));
        if versioned.is_err() {
            let call = nvml_sym(library.nvmlDeviceGetGpuFabricInfo.as_ref())?;
            let mut first: sys::nvmlGpuFabricInfo_t = mem::zeroed();
            nvml_try(call(device.handle(), &mut first))?;
            (info.state, info.status) = (first.state, first.status);
        }
        Ok(info)
    }
}

pub fn sram_is_worn_out(device: &Device<'_>) -> Result<bool, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref())?;
    let version = struct_version::<sys::nvmlEccSramErrorStatus_v1_t>(1);
    // SAFETY: the record is plain numbers and states its version, and the handle is live.
    unsafe {
        let mut status = sys::nvmlEccSramErrorStatus_v1_t { version, ..mem::zeroed() };
        nvml_try(call(device.handle(), &mut status))?;
        Ok(status.bThresholdExceeded != 0)
    }
}

pub fn awaits_repair(device: &Device<'_>) -> Result<bool, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetRepairStatus.as_ref())?;
    let version = struct_version::<sys::nvmlRepairStatus_v1_t>(1);
    let mut status =
        sys::nvmlRepairStatus_v1_t { version, bChannelRepairPending: 0, bTpcRepairPending: 0 };
    // SAFETY: the handle is live and the record states its version.
    nvml_try(unsafe { call(device.handle(), &mut status) })?;
    Ok(status.bChannelRepairPending != 0 || status.bTpcRepairPending != 0)
}

/// The call is newer than the wrapper's bindings.
pub fn has_unrepairable_memory(device: &Device<'_>) -> Result<bool, NvmlError> {
    type Call = unsafe extern "C" fn(sys::nvmlDevice_t, &mut u32) -> sys::nvmlReturn_t;
    let mut flag = 0;
    // SAFETY: the library is loaded already, and the handle is live. In nvml.h the second
    // argument is a struct of one integer.
    unsafe {
        let library = Library::new("libnvidia-ml.so.1").map_err(|_| NvmlError::LibraryNotFound)?;
        let call = library.get::<Call>("nvmlDeviceGetUnrepairableMemoryFlag_v1");
        nvml_try(call.map_err(|_| NvmlError::FunctionNotFound)?(device.handle(), &mut flag))?;
    }
    Ok(flag != 0)
}

/// Whether it reaches a Grace processor's memory over NVLink-C2C.
pub fn has_c2c(device: &Device<'_>) -> Result<bool, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetC2cModeInfoV.as_ref())?;
    let mut mode = sys::nvmlC2cModeInfo_v1_t { isC2cEnabled: 0 };
    // SAFETY: the handle is live and the pointer is to the struct that the call fills.
    nvml_try(unsafe { call(device.handle(), &mut mode) })?;
    Ok(mode.isC2cEnabled != 0)
}

/// nvml.h's `NVML_STRUCT_VERSION`.
const fn struct_version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

/// A number of one NVLink, or of all together. The wrapper can only ask about link 0.
pub fn nvlink_field(device: &Device<'_>, field: u32, link: Option<u32>) -> Result<u64, NvmlError> {
    let scope = link.unwrap_or(u32::MAX);
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: the record is plain numbers, the handle is live, one record is announced and
    // given, and these fields are whole numbers of the width that the driver states.
    unsafe {
        let mut value = sys::nvmlFieldValue_t { fieldId: field, scopeId: scope, ..mem::zeroed() };
        nvml_try(call(device.handle(), 1, &mut value))?;
        nvml_try(value.nvmlReturn)?;
        Ok(match value.valueType {
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => value.value.uiVal.into(),
            _ => value.value.ullVal,
        })
    }
}
