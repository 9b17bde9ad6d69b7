//! Lists OpenCL devices. A driver can crash or hang here, so this runs only in a child.

use bytemuck::Pod;
use opencl3::device::{self as cl, Device};
use opencl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::get_platforms;

use crate::model::{ClDevice, ClFailure, ClKind, GpuId, PciAddress, Text, Vendor};

const UUID_KHR: u32 = 0x106a;
const PCI_BUS_INFO_KHR: u32 = 0x410f;
const KERNEL_EXEC_TIMEOUT_NV: u32 = 0x4005;
const PCI_BUS_ID_NV: u32 = 0x4008;
const PCI_SLOT_ID_NV: u32 = 0x4009;
const PCI_DOMAIN_ID_NV: u32 = 0x400a;
const TOPOLOGY_AMD: u32 = 0x4037;
const BOARD_NAME_AMD: u32 = 0x4038;

/// Every device of the loaded drivers, with its description.
pub fn devices() -> Result<Vec<(Device, ClDevice)>, ClFailure> {
    let platforms = get_platforms().map_err(|error| match error {
        ClError(DLOPEN_RUNTIME_LOAD_FAILED) => ClFailure::NoLoader,
        ClError(CL_PLATFORM_NOT_FOUND_KHR) => ClFailure::NoPlatform,
        other => ClFailure::Broken(format!("failed with {other}").into()),
    })?;
    let mut found = Vec::new();
    for platform in platforms {
        let name = Text::from(platform.name().unwrap_or_default());
        for device in platform
            .get_devices(cl::CL_DEVICE_TYPE_ALL)
            .unwrap_or_default()
            .into_iter()
            .map(Device::new)
        {
            let position = found.len() as u32;
            found.push((device, ClDevice { position, platform: name.clone(), ..describe(device) }));
        }
    }
    Ok(found)
}

/// The wrapper's typed queries panic on a reply of the wrong size; this one does not.
pub fn query<T: Pod>(device: Device, name: u32) -> Option<T> {
    bytemuck::try_pod_read_unaligned(&device.get_data(name).ok()?).ok()
}

fn describe(device: Device) -> ClDevice {
    let vendor = query(device, cl::CL_DEVICE_VENDOR_ID).map_or(Vendor::Other, Vendor::from_pci_id);
    let kind = match query::<u64>(device, cl::CL_DEVICE_TYPE).unwrap_or(0) {
        bits if bits & cl::CL_DEVICE_TYPE_GPU != 0 => ClKind::Gpu,
        bits if bits & cl::CL_DEVICE_TYPE_CPU != 0 => ClKind::Cpu,
        _ => ClKind::Other,
    };
    let text = |name| {
        let bytes = device.get_data(name).ok()?;
        Some(Text::from_bytes(bytes.split(|&byte| byte == 0).next()?))
            .filter(|text| !text.is_empty())
    };
    let flag = |name| query::<u32>(device, name).map(|flag| flag != 0);
    let is_gpu = kind == ClKind::Gpu;
    ClDevice {
        name: text(BOARD_NAME_AMD).or_else(|| text(cl::CL_DEVICE_NAME)).unwrap_or_default(),
        kind,
        vendor,
        uuid: query(device, UUID_KHR)
            .filter(|&uuid| is_gpu && uuid != [0; 16])
            .map(GpuId::from_uuid),
        pci: pci_address(device).filter(|_| is_gpu),
        shares_host_memory: kind == ClKind::Cpu
            || flag(cl::CL_DEVICE_HOST_UNIFIED_MEMORY) == Some(true),
        global_memory_bytes: query(device, cl::CL_DEVICE_GLOBAL_MEM_SIZE),
        max_allocation_bytes: query(device, cl::CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        constant_memory_bytes: query(device, cl::CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE),
        local_memory_bytes: query(device, cl::CL_DEVICE_LOCAL_MEM_SIZE),
        watchdog: flag(KERNEL_EXEC_TIMEOUT_NV),
        ..ClDevice::default()
    }
}

fn pci_address(device: Device) -> Option<PciAddress> {
    let standard = || {
        let [domain, bus, slot, function] = query::<[u32; 4]>(device, PCI_BUS_INFO_KHR)?;
        Some(PciAddress { domain, bus: bus as u8, device: slot as u8, function: function as u8 })
    };
    let nvidia = || {
        let (bus, slot) =
            (query::<u32>(device, PCI_BUS_ID_NV)?, query::<u32>(device, PCI_SLOT_ID_NV)?);
        Some(PciAddress::from_location(
            query(device, PCI_DOMAIN_ID_NV).unwrap_or(0),
            (bus << 8 | slot) as u16,
        ))
    };
    let amd = || {
        let [.., bus, slot, function] = query::<[u8; 24]>(device, TOPOLOGY_AMD)?;
        Some(PciAddress { domain: 0, bus, device: slot, function })
    };
    standard().or_else(nvidia).or_else(amd)
}
