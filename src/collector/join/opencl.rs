//! Gives each device that OpenCL lists to its GPU.

use itertools::Itertools;

use crate::collector::probe::Probe;
use crate::model::{
    ClDevice, ClKind, Gpu, GpuId, GpuState, MemoryKind, Metric, Missing, ProcessGap, Readings,
    SourceState, Vendor,
};

/// Returns the devices that are not GPUs. A GPU that only OpenCL knows gets a row of its own.
pub fn add_probe(gpus: &mut Vec<Gpu>, probe: &Probe, nvml: SourceState) -> Vec<ClDevice> {
    let (devices, others): (Vec<_>, _) =
        probe.devices.iter().cloned().partition(|device| device.kind == ClKind::Gpu);
    for device in devices {
        let by_uuid = |gpu: &Gpu| {
            let has = |uuid: &GpuId| {
                gpu.id == *uuid || gpu.parts().iter().any(|part| part.id.get(3..) == uuid.get(3..))
            };
            device.uuid.as_ref().is_some_and(has)
        };
        // Two UUIDs of NVIDIA's that differ are two GPUs, whatever address a virtual machine gives.
        let by_address = |gpu: &Gpu| {
            device.pci.is_some()
                && gpu.pci == device.pci
                && !(gpu.id.is_nvidia_uuid() && device.uuid.is_some() && gpu.mig.is_none())
        };
        let position = (gpus.iter().position(by_uuid))
            .or_else(|| by_rocm_order(gpus, &device))
            .or_else(|| gpus.iter().position(by_address));
        match position {
            Some(position) => gpus[position].opencl.push(device),
            // It is probably the GPU that has given no UUID or PCI address.
            None if gpus.iter().any(|gpu| {
                gpu.vendor == device.vendor && gpu.state != GpuState::Ok && gpu.pci.is_none()
            }) => {}
            None => {
                let index = gpus.last().map_or(0, |last| last.index + 1);
                gpus.push(opencl_only(index, device, nvml));
            }
        }
    }

    let nvidia_opencl =
        || probe.devices.iter().filter(|device| device.platform.starts_with("NVIDIA"));
    for gpu in gpus {
        let cuda = probe.cuda.iter().find_position(|device| Some(device.pci) == gpu.pci);
        // NVIDIA's OpenCL lists its devices in CUDA's order.
        let by_opencl = || {
            nvidia_opencl().find(|device| gpu.opencl.contains(device)).map(|device| device.position)
        };
        gpu.cuda_ordinal = cuda.map(|(ordinal, _)| ordinal as u32).or_else(by_opencl);
        add_limits(gpu, cuda.and_then(|(_, device)| device.watchdog));
    }
    others
}

/// ROCm's OpenCL gives no PCI domain, and MI300As differ in nothing else. It lists its devices in
/// ROCm's order, so that decides among the cards whose bus and device fit.
fn by_rocm_order(gpus: &[Gpu], device: &ClDevice) -> Option<usize> {
    let given = device.pci.filter(|pci| pci.domain == 0 && device.platform.starts_with("AMD"))?;
    let fits = |gpu: &Gpu| {
        gpu.vendor == Vendor::Amd
            && gpu.pci.is_some_and(|pci| (pci.bus, pci.device) == (given.bus, given.device))
    };
    let in_order = |gpu: &Gpu| fits(gpu) && gpu.rocm_ordinals.contains(&device.position);
    gpus.iter().position(in_order).or_else(|| gpus.iter().positions(fits).exactly_one().ok())
}

fn opencl_only(index: u32, device: ClDevice, nvml: SourceState) -> Gpu {
    // A card that lacks a reading can be sound. One whose driver failed is not known to be.
    let gap = match (device.vendor, nvml) {
        (Vendor::Nvidia, SourceState::Failed) => Missing::Failed,
        _ => Missing::Unsupported,
    };
    let id = device.uuid.clone().or(device.pci.map(Into::into));
    Gpu {
        index,
        id: id.unwrap_or_else(|| GpuId::new(format!("cl:{}", device.number))),
        pci: device.pci,
        vendor: device.vendor,
        name: device.name.clone(),
        readings: Readings::all(gap),
        processes_gap: Some(ProcessGap::Unavailable(gap)),
        opencl: vec![device],
        ..Gpu::default()
    }
}

/// The row shows the platform that allows the largest buffer; each stays listed in `opencl`.
fn add_limits(gpu: &mut Gpu, cuda_watchdog: Option<bool>) {
    let best = gpu.opencl.iter().max_by_key(|device| device.max_allocation_bytes);
    let bytes =
        |field: fn(&ClDevice) -> Option<u64>| best.and_then(field).map(|bytes| bytes as f64);
    let watchdog = gpu.opencl.iter().find_map(|device| device.watchdog).or(cuda_watchdog);
    for (metric, value) in [
        (Metric::MaxAllocation, bytes(|device| device.max_allocation_bytes)),
        (Metric::ConstantMemory, bytes(|device| device.constant_memory_bytes)),
        (Metric::LocalMemory, bytes(|device| device.local_memory_bytes)),
        (Metric::Watchdog, watchdog.filter(|_| gpu.state == GpuState::Ok).map(f64::from)),
    ] {
        if value.is_some() || gpu.readings[metric] == Err(Missing::Pending) {
            gpu.readings.set(metric, value.ok_or(Missing::Unsupported));
        }
    }
    if best.is_some_and(|device| device.shares_host_memory) {
        gpu.memory_kind = MemoryKind::Shared;
    } else if let (Err(Missing::Unsupported | Missing::Failed), Some(total)) =
        (gpu.readings[Metric::MemoryTotal], bytes(|device| device.global_memory_bytes))
    {
        gpu.readings.set(Metric::MemoryTotal, Ok(total));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::machine;

    #[test]
    fn one_gpu_on_two_platforms_is_one_row_and_a_stranger_gets_its_own() {
        let mut gpus = machine(&["amdgpu"; 2]).gpus;
        let device = |pci, bytes| ClDevice {
            kind: ClKind::Gpu,
            pci,
            max_allocation_bytes: Some(bytes),
            ..ClDevice::default()
        };
        let devices = vec![
            device(gpus[1].pci, 100),
            device(gpus[1].pci, 200),
            device(None, 300),
            ClDevice::default(),
        ];
        let others = add_probe(&mut gpus, &Probe { devices, ..Probe::default() }, SourceState::Ok);
        let limits = gpus
            .iter()
            .map(|gpu| (gpu.opencl.len(), gpu.readings.whole(Metric::MaxAllocation)))
            .collect_vec();
        assert_eq!(limits, [(0, None), (2, Some(200)), (1, Some(300))]);
        assert_eq!(others.len(), 1);
    }

    #[test]
    fn cards_that_differ_only_in_their_domain_each_join_their_own_row() {
        let mut gpus = machine(&["amdgpu"; 2]).gpus;
        let without_domain = gpus[0].pci;
        for (domain, gpu) in (0..).zip(&mut gpus) {
            gpu.pci = without_domain.map(|pci| crate::model::PciAddress { domain, ..pci });
        }
        let device = |position| ClDevice {
            kind: ClKind::Gpu,
            platform: "AMD Accelerated Parallel Processing".into(),
            pci: without_domain,
            position,
            ..ClDevice::default()
        };
        add_probe(
            &mut gpus,
            &Probe { devices: vec![device(0), device(1)], ..Probe::default() },
            SourceState::Ok,
        );
        let joined = gpus.iter().map(|gpu| gpu.opencl.clone()).collect_vec();
        assert_eq!(joined, [[device(0)], [device(1)]]);
    }
}
