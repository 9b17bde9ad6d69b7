//! Joins what the sources said into one snapshot, by UUID or PCI address and never by name. Pure.

mod links;
mod memory;
mod opencl;

use self::links::{count_lost_switch_links, hives, hybrid, kfd_route};

use super::probe::Probe;
use crate::model::{
    Gpu, GpuState, Group, Machine, Metric, Missing, SCHEMA, Snapshot, SourceState, Topology,
};
use crate::source::drm::Inventory;
use crate::source::nvml::Links;

pub struct Parts<'a> {
    pub gpus: Vec<Gpu>,
    pub machine: Machine,
    pub nvml: SourceState,
    pub probe: Option<&'a Probe>,
    pub links: &'a Links,
    pub drm: Option<&'a Inventory>,
    pub desktop_groups: &'a [Group],
    pub wants_topology: bool,
}

pub fn snapshot(parts: Parts<'_>) -> Snapshot {
    let Parts { mut gpus, machine, links, .. } = parts;
    let other_opencl =
        parts.probe.map_or_default(|probe| opencl::add_probe(&mut gpus, probe, parts.nvml));
    for gpu in gpus.iter_mut().filter(|gpu| gpu.state == GpuState::Ok) {
        memory::account(gpu, &machine);
        drop_placeholder_link(gpu);
    }
    count_lost_switch_links(&mut gpus);
    let kfd = parts.drm.map_or(&[][..], |drm| &drm.kfd);
    let groups = (links.groups.iter().chain(parts.desktop_groups).cloned())
        .chain(hives(&gpus, kfd))
        .chain(hybrid(&gpus, parts.drm.is_some_and(|drm| drm.switcheroo)))
        .collect();
    let size = match &gpus[..] {
        [_, .., last] if parts.wants_topology => last.index + 1,
        _ => 0,
    };
    let route = |a: u32, b: u32| {
        let known = links.routes.get(&(a.min(b), a.max(b))).copied();
        known.or_else(|| kfd_route(&gpus, kfd, a, b)).unwrap_or_default()
    };
    let topology = Topology::from_fn(size, route);
    let nvlinks = if topology.is_empty() { Vec::new() } else { links.wiring.clone() };
    Snapshot {
        schema: SCHEMA,
        machine,
        gpus,
        groups,
        topology,
        nvlinks,
        other_opencl,
        opencl_drivers: parts.probe.map_or_default(|probe| probe.drivers.clone()),
        cuda_error: parts.probe.and_then(|probe| probe.cuda_error),
        ..Snapshot::default()
    }
}

/// A GPU inside the processor has no PCIe link, whatever generation and width its driver makes up.
fn drop_placeholder_link(gpu: &mut Gpu) {
    use Metric::*;
    if gpu.is_integrated() {
        for metric in PcieGeneration | PcieGenerationMax | PcieWidth | PcieWidthMax {
            gpu.readings.set(metric, Err(Missing::Unsupported));
        }
    }
}
