//! NVLinks, shared boards and peer access between NVIDIA GPUs.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};
use nvml_wrapper::enum_wrappers::nv_link::Capability;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::field_id;

use super::link_states::LinkStates;
use super::raw;
use crate::model::{Group, GroupKind, Path, PciAddress, Route, Wiring};

#[derive(Clone, Debug, Default)]
pub struct Links {
    pub groups: Vec<Group>,
    /// Keyed by the lower index, then the higher.
    pub routes: HashMap<(u32, u32), Route>,
    pub wiring: Vec<Wiring>,
}

struct Node<'nvml> {
    index: u32,
    device: Device<'nvml>,
    pci: Option<PciAddress>,
    /// The far end of each active link that does not go to a switch.
    peers: Vec<PciAddress>,
    switch_links: usize,
    link_bytes_per_second: Option<u64>,
    sli_bridge: bool,
    multi_gpu_board: bool,
}

/// Asks only about the GPUs given, since a call that names a hung GPU would hang too.
pub fn links(nvml: &Nvml, indices: &[u32]) -> Links {
    let nodes = indices
        .iter()
        .filter_map(|&index| Some(Node::read(index, nvml.device_by_index(index).ok()?)))
        .collect_vec();
    let mut routes = HashMap::new();
    let (mut switched, mut direct, mut bridged, mut boards) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for [a, b] in nodes.iter().array_combinations() {
        let pair = (a.index, b.index);
        let allows = |capability| {
            a.device.p2p_status(&b.device, capability).ok().map(|status| status == P2pStatus::Ok)
        };
        let wired = b.pci.is_some_and(|address| a.peers.contains(&address));
        let by_switch = a.switch_links.min(b.switch_links) > 0
            && allows(P2pCapabilitiesIndex::NvLink) != Some(false);
        let same_board =
            a.multi_gpu_board && a.device.is_on_same_board_as(&b.device).unwrap_or(false);
        switched.extend(by_switch.then_some(pair));
        direct.extend(wired.then_some(pair));
        bridged.extend((wired && a.sli_bridge).then_some(pair));
        boards.extend(same_board.then_some(pair));
        let path = if wired || by_switch { Some(Path::Nvlink) } else { pcie_path(nvml, a, b) };
        routes.insert(pair, Route(path, allows(P2pCapabilitiesIndex::Read)));
    }

    let active = |gpus: &[u32], count: fn(&Node<'_>) -> usize, end: &str| {
        let members = nodes.iter().filter(|node| gpus.contains(&node.index));
        let most = members.clone().map(count).max().unwrap_or(0);
        let short = members.filter(|node| count(node) < most);
        let short = short.map(|node| format!(", but {} from GPU {}", count(node), node.index));
        format!("{most} active NVLinks from each GPU {end}{}", String::from_iter(short))
    };
    let mut groups = Vec::new();
    let mut add = |kind, pairs: &[(u32, u32)], evidence: &dyn Fn(&[u32]) -> String| {
        groups.extend(components(pairs).into_iter().map(|gpus| Group {
            kind,
            evidence: evidence(&gpus).into(),
            gpus,
        }));
    };
    add(GroupKind::Nvlink, &switched, &|gpus| {
        active(gpus, |node| node.switch_links, "to NVSwitch")
    });
    add(GroupKind::Nvlink, &direct, &|gpus| {
        active(gpus, |node| node.peers.len(), "end at the others")
    });
    add(GroupKind::Board, &boards, &|_| "NVML says that they are on one multi-GPU board".into());
    add(GroupKind::Sli, &bridged, &|_| {
        "capable: their NVLink bridge supports SLI, which does not mean that it is on".into()
    });
    let wiring = nodes.iter().filter_map(|node| node.wiring(&nodes)).collect();
    Links { groups, routes, wiring }
}

impl<'nvml> Node<'nvml> {
    fn read(index: u32, device: Device<'nvml>) -> Self {
        let up = LinkStates::read(&device).map_or_default(|states| states.up);
        let link_bytes_per_second = up.first().and_then(|&link| link_speed(&device, link));
        let ends_at_switch = |&link: &u32| raw::link_ends_at_switch(&device, link).unwrap_or(false);
        let (switched, direct): (Vec<_>, Vec<_>) = up.into_iter().partition(ends_at_switch);
        let direct = direct.iter().map(|&link| device.link_wrapper_for(link));
        let far_ends = direct.clone().filter_map(|link| link.remote_pci_info().ok());
        let peers = far_ends.filter_map(|info| info.bus_id.parse().ok()).collect();
        let sli_bridge =
            direct.flat_map(|link| link.has_capability(Capability::SliBridge)).any(|has| has);
        let pci = device.pci_info().ok().and_then(|info| info.bus_id.parse().ok());
        let multi_gpu_board = device.is_multi_gpu_board().unwrap_or(false);
        Self {
            index,
            device,
            pci,
            peers,
            switch_links: switched.len(),
            link_bytes_per_second,
            sli_bridge,
            multi_gpu_board,
        }
    }

    fn wiring(&self, all: &[Self]) -> Option<Wiring> {
        let index_at = |&address| Some(all.iter().find(|node| node.pci == Some(address))?.index);
        (self.switch_links > 0 || !self.peers.is_empty()).then(|| Wiring {
            gpu: self.index,
            bytes_per_second: self.link_bytes_per_second,
            to_switches: self.switch_links as u32,
            to_gpus: self.peers.iter().filter_map(index_at).collect(),
        })
    }
}

/// Chips before Blackwell have the first field, and later ones the second.
fn link_speed(device: &Device<'_>, link: u32) -> Option<u64> {
    let fields =
        [field_id::NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, field_id::NVML_FI_DEV_NVLINK_GET_SPEED];
    let mut speeds =
        fields.into_iter().flat_map(|field| raw::nvlink_field(device, field, Some(link)));
    speeds.find(|&megabytes| megabytes > 0)?.checked_mul(1_000_000)
}

fn pcie_path(nvml: &Nvml, a: &Node<'_>, b: &Node<'_>) -> Option<Path> {
    Some(match a.device.topology_common_ancestor(nvml.device_by_index(b.index).ok()?).ok()? {
        TopologyLevel::Internal => Path::Board,
        TopologyLevel::Single => Path::Switch,
        TopologyLevel::Multiple => Path::Switches,
        TopologyLevel::HostBridge => Path::HostBridge,
        TopologyLevel::Node => Path::Node,
        TopologyLevel::System => Path::System,
    })
}

/// The sets of GPUs that the pairs connect, directly or not.
fn components(pairs: &[(u32, u32)]) -> Vec<Vec<u32>> {
    let mut sets: Vec<BTreeSet<u32>> = Vec::new();
    for &(a, b) in pairs {
        if sets.iter().any(|set| set.contains(&a) && set.contains(&b)) {
            continue;
        }
        let joined = sets
            .extract_if(.., |set| set.contains(&a) || set.contains(&b))
            .flatten()
            .chain([a, b])
            .collect();
        sets.push(joined);
    }
    sets.into_iter().sorted().map(Vec::from_iter).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn pairs_join_into_groups() {
        assert_eq!(
            super::components(&[(4, 5), (0, 1), (2, 3), (1, 2)]),
            [vec![0, 1, 2, 3], vec![4, 5]]
        );
    }
}
