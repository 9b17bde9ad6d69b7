//! GPUs as the PCI bus shows them, whatever driver they have.

use std::fs;

use itertools::Itertools;

use super::sysfs::{Dir, field};
use crate::model::{Gpu, GpuId, Missing, PciAddress, Reading, Text, Vendor};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PciDevice {
    pub dir: Dir,
    pub address: Option<PciAddress>,
    pub vendor: Vendor,
    pub driver: Option<Text>,
    /// Vendor and device numbers.
    pub ids: Option<(u16, u16)>,
}

impl PciDevice {
    pub fn at(dir: Dir) -> Self {
        let uevent = dir.text("uevent").unwrap_or_default();
        let link = fs::read_link(dir.path().join("driver")).map(Dir::new);
        let number = |digits| u16::from_str_radix(digits, 16).ok();
        let from_uevent = field(&uevent, "PCI_ID", '=').and_then(|ids| ids.split_once(':'));
        let ids = from_uevent
            .and_then(|(vendor, device)| number(vendor).zip(number(device)))
            .or_else(|| Some((dir.hex("vendor").ok()? as u16, dir.hex("device").ok()? as u16)));
        let vendor = ids.map(|(vendor, _)| vendor.into()).or_else(|| dir.hex("vendor").ok());
        Self {
            ids,
            address: field(&uevent, "PCI_SLOT_NAME", '=').unwrap_or(dir.name()).parse().ok(),
            vendor: vendor.map_or(Vendor::Other, |id| Vendor::from_pci_id(id as u32)),
            driver: field(&uevent, "DRIVER", '=')
                .or(link.as_ref().ok().map(Dir::name))
                .map(Text::new),
            dir,
        }
    }

    /// A row with only what the bus knows. Reading these files wakes no GPU.
    pub fn gpu(&self) -> Gpu {
        Gpu {
            id: self.address.map_or_else(|| GpuId::new(self.platform_name()), Into::into),
            pci: self.address,
            vendor: self.vendor,
            name: self.marketing_name().into(),
            driver: self.driver.clone().unwrap_or_default(),
            ..Gpu::default()
        }
    }

    /// A GPU built into a system-on-chip has no address, but its device has a stable name.
    fn platform_name(&self) -> String {
        let real = fs::canonicalize(self.dir.path()).map_or_else(|_| self.dir.clone(), Dir::new);
        real.path().to_string_lossy().rsplit("/sys/").next().unwrap_or_default().to_owned()
    }

    fn marketing_name(&self) -> String {
        let Some((vendor, device)) =
            self.ids.map(|(vendor, device)| (format!("{vendor:04x}"), format!("{device:04x}")))
        else {
            return format!("{} GPU", self.driver.as_deref().unwrap_or("unknown"));
        };
        let listed = |path: &str| fs::read_to_string(path).ok();
        let own = || self.dir.text("product_name").ok().filter(|name| !name.is_empty());
        let amd = || {
            let revision = self.dir.hex("revision").ok().filter(|_| self.vendor == Vendor::Amd)?;
            amd_name(&listed("/usr/share/libdrm/amdgpu.ids")?, &device, revision)
        };
        let general = || {
            let ids = ["/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids"]
                .into_iter()
                .find_map(listed)?;
            pci_ids_name(&ids, &vendor, &device)
        };
        own()
            .or_else(amd)
            .or_else(general)
            .unwrap_or_else(|| format!("{} GPU {vendor}:{device}", self.vendor))
    }
}

/// Every display controller and accelerator from a GPU vendor.
pub fn gpus(root: &Dir) -> Vec<PciDevice> {
    let all = root.join("sys/bus/pci/devices").children("").into_iter();
    let gpus =
        all.filter(|dir| dir.hex("class").is_ok_and(|class| matches!(class >> 16, 0x03 | 0x12)));
    let is_gpu = |device: &PciDevice| match device.vendor {
        Vendor::Other => false,
        // Intel's neural processors are accelerators too.
        Vendor::Intel => device.dir.hex("class").is_ok_and(|class| class >> 16 == 0x03),
        Vendor::Nvidia | Vendor::Amd => true,
    };
    gpus.map(PciDevice::at).filter(is_gpu).collect()
}

/// The devices that one kernel driver has taken.
pub fn bound_to(root: &Dir, driver: &str) -> Vec<PciDevice> {
    let entries = root.join("sys/bus/pci/drivers").join(driver).children("").into_iter();
    entries.filter(|dir| dir.name().parse::<PciAddress>().is_ok()).map(PciDevice::at).collect()
}

pub fn device_dir(root: &Dir, address: PciAddress) -> Dir {
    root.join(format!("sys/bus/pci/devices/{address}"))
}

/// The kernel writes -1 where it does not know.
pub fn numa_node(device: &Dir) -> Reading {
    device
        .number("numa_node")
        .and_then(|node| if node < 0.0 { Err(Missing::Unsupported) } else { Ok(node) })
}

/// The host's processors that are on the card's own socket.
pub fn local_cpus(device: &Dir) -> Reading<Vec<usize>> {
    // Such as `0000ffff,00000000`.
    let mask = device.text("local_cpus")?;
    let digits = mask.chars().rev().filter_map(|digit| digit.to_digit(16));
    let bits = digits.flat_map(|digit| (0..4).map(move |bit| digit >> bit & 1 == 1));
    Ok(bits.positions(|is_set| is_set).collect())
}

/// The PCIe link between a card and its slot.
pub struct Link(Option<Dir>);

impl Link {
    /// Radeons since Vega and every Arc sit behind a switch of their own, whose inner link says
    /// nothing of the slot.
    pub fn of(card: &PciDevice) -> Self {
        const PORTS_OF_A_SWITCH: usize = 2;
        let path = fs::canonicalize(card.dir.path()).unwrap_or_else(|_| card.dir.path().into());
        let above = path.ancestors().skip(1).map(|folder| PciDevice::at(Dir::new(folder)));
        let bridges: Vec<_> = above.take_while(|bridge| bridge.address.is_some()).collect();
        // The topmost is the processor's root port, which may be the same maker's.
        let below_root = bridges.iter().take(bridges.len().saturating_sub(1));
        let own = below_root.take(PORTS_OF_A_SWITCH).take_while(|port| port.vendor == card.vendor);
        let outer = own.last().unwrap_or(card).dir.clone();
        let is_placeholder =
            outer.text("max_link_speed").is_ok_and(|max| generation(&max) == Ok(1.0))
                && outer.number("max_link_width") == Ok(1.0);
        Self((!is_placeholder).then_some(outer))
    }

    /// `which` is `current` or `max`.
    pub fn generation(&self, which: &str) -> Reading {
        generation(&self.port()?.text(&format!("{which}_link_speed"))?)
    }

    pub fn lanes(&self, which: &str) -> Reading {
        match self.port()?.parse::<u8>(&format!("{which}_link_width"))? {
            // An integrated GPU has no link.
            0 | u8::MAX => Err(Missing::Unsupported),
            lanes => Ok(lanes.into()),
        }
    }

    fn port(&self) -> Reading<&Dir> {
        self.0.as_ref().ok_or(Missing::Unsupported)
    }
}

/// From a link speed such as `16.0 GT/s PCIe`.
fn generation(speed: &str) -> Reading {
    let rate: f64 =
        speed.split(' ').next().and_then(|rate| rate.parse().ok()).ok_or(Missing::Unsupported)?;
    let position = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0].iter().position(|&known| known == rate);
    position.map(|position| position as f64 + 1.0).ok_or(Missing::Failed)
}

/// libdrm's list has lines of device id, revision and name.
fn amd_name(list: &str, device: &str, revision: u64) -> Option<String> {
    let start = format!("{},\t{revision:02X},\t", device.to_uppercase());
    list.lines().find_map(|line| line.strip_prefix(&start)).map(str::to_owned)
}

/// pci.ids writes `chip [marketing name]`, under a line for the vendor.
fn pci_ids_name(list: &str, vendor: &str, device: &str) -> Option<String> {
    let (_, section) = list.split_once(&format!("\n{vendor}  "))?;
    let mut devices = section.lines().skip(1).take_while(|line| line.starts_with(['\t', '#']));
    let name = devices.find_map(|line| line.strip_prefix('\t')?.strip_prefix(device))?.trim();
    Some(
        name.split_once('[')
            .map_or(name, |(_, marketed)| marketed.trim_end_matches(']'))
            .to_owned(),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    #[test]
    fn names_come_from_the_right_vendors_section() {
        let list = "#\n1002  AMD\n\t0001  Chip [Card One]\n8086  Intel\n\t0002  Plain\n";
        assert_eq!(pci_ids_name(list, "1002", "0001").as_deref(), Some("Card One"));
        assert_eq!(pci_ids_name(list, "8086", "0002").as_deref(), Some("Plain"));
        assert_eq!(pci_ids_name(list, "1002", "0002"), None);
        assert_eq!(amd_name("67DF,\tE7,\tCard Two\n", "67df", 0xe7).as_deref(), Some("Card Two"));
    }

    #[test]
    fn link_speeds_are_generations() {
        assert_eq!(generation("16.0 GT/s PCIe"), Ok(4.0));
        assert_eq!(generation("Unknown"), Err(Missing::Unsupported));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_garbled_speed_is_never_a_strange_generation(speed in "[0-9.]{0,4} ?\\PC{0,6}") {
            prop_assert!(generation(&speed).ok().is_none_or(|known| (1.0..=6.0).contains(&known)));
        }
    }
}
