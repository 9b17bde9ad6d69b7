//! The groups and routes that the kernel's own drivers show, and the links that a twin shows up.

use itertools::Itertools;

use crate::model::{Gpu, Group, GroupKind, Metric, Missing, Path, Route};
use crate::source::drm::kfd::Node;

/// A link that is down does not say where it leads, and may not be listed at all. But a board with
/// switches wires its GPUs alike.
pub fn count_lost_switch_links(gpus: &mut [Gpu]) {
    let up = |gpu: &Gpu| Some((gpu.name.clone(), gpu.readings.whole(Metric::SwitchLinksUp)?));
    let most_up = gpus.iter().filter_map(up).into_grouping_map().max();
    for gpu in gpus.iter_mut().filter(|gpu| gpu.mig.is_none()) {
        let own = match gpu.readings[Metric::SwitchLinksUp] {
            Ok(count) => count as u64,
            Err(Missing::Unsupported) => 0,
            Err(_) => continue,
        };
        let lost = most_up.get(&gpu.name).map_or(0, |most| most - own);
        if lost > gpu.readings.whole(Metric::SwitchLinksDown).unwrap_or(0) {
            gpu.readings.set(Metric::SwitchLinksDown, Ok(lost as f64));
        }
    }
}

fn node_of<'a>(gpu: &Gpu, kfd: &'a [Node]) -> Option<&'a Node> {
    kfd.iter().find(|node| Some(node.pci) == gpu.pci)
}

pub fn hives(gpus: &[Gpu], kfd: &[Node]) -> impl Iterator<Item = Group> {
    let members =
        gpus.iter().filter_map(|gpu| Some((node_of(gpu, kfd)?.hive?, gpu.index))).into_group_map();
    let hives =
        members.into_iter().filter(|(_, gpus)| gpus.len() > 1).sorted_by_key(|(_, gpus)| gpus[0]);
    hives.map(|(hive, gpus)| Group {
        kind: GroupKind::Xgmi,
        gpus,
        evidence: format!("the kernel puts them in XGMI hive {hive}").into(),
    })
}

pub fn kfd_route(gpus: &[Gpu], kfd: &[Node], from: u32, to: u32) -> Option<Route> {
    let node = |index| node_of(gpus.iter().find(|gpu| gpu.index == index)?, kfd);
    if kfd.is_empty() || from == to {
        return None;
    }
    let (from, to) = (node(from)?, node(to)?);
    let link = from.links.iter().find(|(peer, _)| *peer == to.number);
    let path = if link.is_some_and(|(_, xgmi)| *xgmi) { Path::Xgmi } else { Path::Pcie };
    Some(Route(Some(path), Some(link.is_some())))
}

pub fn hybrid(gpus: &[Gpu], switcheroo: bool) -> Option<Group> {
    let (integrated, discrete): (Vec<&Gpu>, Vec<_>) =
        gpus.iter().partition(|gpu| gpu.is_integrated());
    let ([integrated], [discrete]) = (&integrated[..], &discrete[..]) else { return None };
    let panel = integrated.connectors.iter().find(|connector| {
        connector.connected
            && (connector.name.starts_with("eDP") || connector.name.starts_with("LVDS"))
    });
    let evidence = match panel {
        _ if switcheroo => "the kernel's vga_switcheroo manages them".to_owned(),
        Some(panel) => {
            format!("integrated GPU {} drives the built-in panel {}", integrated.index, panel.name)
        }
        None => return None,
    };
    let gpus = [integrated.index, discrete.index].into_iter().sorted().collect();
    Some(Group { kind: GroupKind::Hybrid, gpus, evidence: evidence.into() })
}
