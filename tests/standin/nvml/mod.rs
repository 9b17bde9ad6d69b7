//! NVML: the calls that gputop, nvtop and nvitop make.
//!
//! The number after each call's arguments is what it costs on an H100, in microseconds of CPU.

use std::ffi::c_char;
use std::time::SystemTime;

use nvml_wrapper_sys::bindings as sys;

use crate::scenario::{Fault, Gpu, Scenario};

const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const FUNCTION_NOT_FOUND: u32 = 13;
const VERSION_MISMATCH: u32 = 25;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const TIMEOUT: u32 = 10;
const LOAD_STEP_US: u64 = 200_000;

/// The GPU's index plus one, and above that the MIG instance's index plus one.
type Handle = usize;

struct Device<'a> {
    scenario: &'a Scenario,
    gpu: &'a Gpu,
    index: usize,
    instance: Option<usize>,
}

impl Device<'_> {
    fn load_at(&self, microseconds: u64) -> u32 {
        self.gpu.load[(microseconds / LOAD_STEP_US) as usize % self.gpu.load.len()]
    }

    fn load(&self) -> u32 {
        self.load_at(now_us())
    }

    /// What a meter shows.
    fn meter(&self, value: u32) -> u32 {
        if self.gpu.answers_zeros { 0 } else { value }
    }

    fn milliwatts_at(&self, microseconds: u64) -> u32 {
        let by_load = || self.gpu.limit_watts * (100 + 87 * self.load_at(microseconds) / 10);
        self.gpu.watts.map_or_else(|| self.meter(by_load()), |watts| watts * 1000)
    }
}

fn index_of(handle: Handle) -> usize {
    (handle & 0xffff) - 1
}

fn on_device(
    call: &str,
    cost: u64,
    handle: Handle,
    body: impl FnOnce(Device<'_>) -> Result<(), u32>,
) -> u32 {
    let (index, instance) = (index_of(handle), (handle >> 16).checked_sub(1));
    let fault = |scenario: &Scenario| {
        let Some(gpu) = scenario.gpus.get(index) else {
            return Some(Fault::Error(INVALID_ARGUMENT));
        };
        gpu.fault.or(gpu.faults.get(call).copied().filter(|_| instance.is_none()))
    };
    let scenario = crate::enter(format_args!("{call} {index}"), cost, fault);
    let run = |scenario: &Scenario| {
        body(Device { scenario, gpu: &scenario.gpus[index], index, instance })
    };
    scenario.and_then(|scenario| run(&scenario)).err().unwrap_or(0)
}

/// Exports calls whose first argument is a device.
macro_rules! device_calls {
    ($($name:ident($device:ident $(, $argument:ident: $kind:ty)*) $cost:literal => $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(handle: Handle, $($argument: $kind),*) -> u32 {
            on_device(stringify!($name), $cost, handle, |$device| {
                $body;
                Ok(())
            })
        }
    )*};
}

mod links;
mod processes;
mod readings;

fn now_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

fn write_text(text: &str, out: *mut c_char, room: u32) {
    let bytes = [&text.as_bytes()[..text.len().min(room as usize - 1)], &[0]].concat();
    // SAFETY: the caller has said that `out` has room for `room` bytes.
    unsafe { out.copy_from(bytes.as_ptr().cast(), bytes.len()) };
}

/// Gives the count, and the items if there is room for them.
fn write_list<T: Copy>(items: &[T], out: *mut T, count: &mut u32) -> Result<(), u32> {
    let room = std::mem::replace(count, items.len() as u32) as usize;
    if items.len() > room || out.is_null() && !items.is_empty() {
        return Err(INSUFFICIENT_SIZE);
    }
    if !items.is_empty() {
        // SAFETY: the caller has said that `out` has room for these.
        unsafe { out.copy_from(items.as_ptr(), items.len()) };
    }
    Ok(())
}

fn write_address(gpu: &Gpu, info: &mut sys::nvmlPciInfo_t) {
    (info.domain, info.bus, info.device, info.pciDeviceId) =
        (0, gpu.card() as u32 + 1, 0, 0x2330_10de);
    write_text(&format!("00000000:{:02X}:00.0", info.bus), info.busId.as_mut_ptr(), 32);
    write_text(&format!("0000:{:02X}:00.0", info.bus), info.busIdLegacy.as_mut_ptr(), 16);
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    crate::enter("nvmlInit", 15_000, |scenario| scenario.nvml_fault).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInitWithFlags(_flags: u32) -> u32 {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    crate::enter("nvmlShutdown", 0, |_| None).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(_code: u32) -> *const c_char {
    c"an error from the stand-in".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetDriverVersion(out: *mut c_char, room: u32) -> u32 {
    write_text(crate::current().driver.as_deref().unwrap_or("580.178.04"), out, room);
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetCudaDriverVersion_v2(version: &mut i32) -> u32 {
    *version = 13_000;
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetCudaDriverVersion(version: &mut i32) -> u32 {
    nvmlSystemGetCudaDriverVersion_v2(version)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> u32 {
    *count = crate::current().gpus.len() as u32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut Handle) -> u32 {
    *handle = index as usize + 1;
    on_device("nvmlDeviceGetHandleByIndex_v2", 2, *handle, |_| Ok(()))
}

device_calls! {
    nvmlDeviceGetIndex(d, index: &mut u32) 1 => *index = d.index as u32;
    nvmlDeviceGetPersistenceMode(_d, is_on: &mut u32) 6 => *is_on = 1;
    nvmlDeviceGetDriverModel(_d) 3 => Err(NOT_SUPPORTED)?;
    nvmlDeviceGetName(d, out: *mut c_char, room: u32) 3 => {
        let profile = d.instance.map(|instance| format!(" MIG {}", d.gpu.mig[instance]));
        write_text(&(d.gpu.name.clone() + &profile.unwrap_or_default()), out, room);
    };
    nvmlDeviceGetUUID(d, out: *mut c_char, room: u32) 4 => {
        let uuid = crate::scenario::uuid(d.gpu.card());
        let own = d.instance.map(|instance| format!("MIG-{instance:02x}{}", &uuid[6..]));
        write_text(&own.unwrap_or(uuid), out, room);
    };
    nvmlDeviceGetPciInfo_v3(d, info: &mut sys::nvmlPciInfo_t) 2 => write_address(d.gpu, info);
    nvmlDeviceGetCudaComputeCapability(d, major: &mut i32, minor: &mut i32) 2 => (*major, *minor) = d.gpu.capability;
    nvmlDeviceGetMigMode(d, current: &mut u32, pending: &mut u32) 118 => [*current, *pending] = [u32::from(!d.gpu.mig.is_empty()); 2];
    nvmlDeviceGetMaxMigDeviceCount(d, count: &mut u32) 122 => *count = if d.gpu.mig.is_empty() { 0 } else { 7 };
    nvmlDeviceGetMigDeviceHandleByIndex(d, instance: u32, handle: &mut Handle) 3 => {
        d.gpu.mig.get(instance as usize).ok_or(NOT_FOUND)?;
        *handle = (instance as usize + 1) << 16 | (d.index + 1);
    };
    nvmlDeviceGetGpuInstanceId(d, id: &mut u32) 3 => *id = d.gpu.mig_ids(d.instance.ok_or(INVALID_ARGUMENT)?).0;
    nvmlDeviceGetComputeInstanceId(d, id: &mut u32) 3 => *id = d.gpu.mig_ids(d.instance.ok_or(INVALID_ARGUMENT)?).1;
    nvmlDeviceIsMigDeviceHandle(d, is: &mut u32) 2 => *is = d.instance.is_some().into();
}

/// The GPU that a set listens to, and how many of its errors have been raised.
#[derive(Default)]
struct EventSet {
    device: Handle,
    raised: usize,
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetCreate(set: &mut *mut EventSet) -> u32 {
    *set = Box::into_raw(Box::default());
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetFree(_set: Box<EventSet>) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceRegisterEvents(device: Handle, _kinds: u64, set: &mut EventSet) -> u32 {
    set.device = device;
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetWait_v2(
    set: &mut EventSet,
    event: &mut sys::nvmlEventData_t,
    _ms: u32,
) -> u32 {
    let scenario = crate::current();
    let Some(gpu) = scenario.gpus.get(index_of(set.device)) else { return TIMEOUT };
    let Some(&xid) = gpu.xids.get(set.raised) else { return TIMEOUT };
    set.raised += 1;
    event.device = gpu.xids_name.map_or(set.device, |index| index + 1) as sys::nvmlDevice_t;
    (event.eventType, event.eventData) = (sys::nvmlEventTypeXidCriticalError.into(), xid);
    0
}
