//! Checks of whether each GPU should be given work.

use std::time::Duration;

use itertools::Itertools;

use super::{Evidence, FABRIC_REMEDY, Findings};
use crate::judge::wear::{self, Counter, Sign};
use crate::judge::{Fault, Health};
use crate::model::Severity::{Error, Note};
use crate::model::units::{or_dash, span};
use crate::model::{
    Fact, Gpu, GpuState, Metric, PciAddress, RecoveryAction, Vendor, describe_xid, device,
};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    let gpus = &evidence.snapshot.gpus;
    for gpu in gpus {
        found.about(gpu, |found| check_one(gpu, evidence, found));
    }
    let logged = evidence.xids.iter().flatten().map(|xid| xid.address).unique();
    for address in logged.filter(|&address| gpus.iter().all(|gpu| gpu.pci != Some(address))) {
        past_xids(&format!("the unlisted GPU at {address}"), Some(address), evidence, found);
    }
    let answering = gpus.iter().filter(|gpu| gpu.state == GpuState::Ok);
    let gaps = answering.map(|gpu| (unread(gpu, evidence), gpu.index)).into_group_map();
    for (gap, indices) in gaps.into_iter().filter(|(gap, _)| !gap.is_empty()).sorted() {
        found.say(Note, "not-read", format!("not read on GPU {}: {gap}", device::ranges(&indices)));
    }
}

fn check_one(gpu: &Gpu, evidence: &Evidence, found: &mut Findings) {
    faults(gpu, found);
    for sign in wear::signs(gpu, &evidence.snapshot.gpus, evidence.awake_time) {
        let (id, remedy) = id_and_remedy(&sign, gpu);
        found.add(sign.severity(), id, format!("GPU {} {sign}", gpu.index), remedy);
    }
    past_xids(&format!("GPU {}", gpu.index), gpu.pci, evidence, found);
    if found.has_error() {
        return;
    }
    let (place, status) = (place(gpu), gpu.status);
    match Health::of(gpu) {
        Health::Unknown(gap) => found.say(Note, "gpu-found", format!("{place}: {status}; {gap}")),
        _ => found.ok("gpu-found", format!("{place}: {status}")),
    }
}

/// A GPU in the processor does not make up for a card that is missing.
pub fn count(gpus: &[Gpu], expected: usize, found: &mut Findings) {
    let cards = gpus.iter().filter(|gpu| !gpu.is_integrated()).count();
    let (count, aside) = match cards {
        _ if cards == 0 || cards == gpus.len() => (gpus.len(), ""),
        _ => (cards, ", apart from integrated ones"),
    };
    let message = format!("GPUs found: {count} of {expected} expected{aside}");
    if count == expected {
        return found.ok("gpu-count", message);
    }
    found.add(
        Error,
        "gpu-count",
        message,
        "compare with `lspci`, and look for the cause in `sudo dmesg`",
    );
}

fn place(gpu: &Gpu) -> String {
    format!("GPU {}, {} at {}", gpu.index, gpu.name, or_dash(gpu.pci))
}

fn faults(gpu: &Gpu, found: &mut Findings) {
    let Health::Faulty(faults) = Health::of(gpu) else { return };
    for fault in faults {
        let (id, remedy) = match fault {
            Fault::Lost | Fault::NotAnswering => (
                "gpu-lost",
                "look for the cause in `sudo dmesg`; the machine may need a reboot".into(),
            ),
            Fault::NeedsRecovery(action) => ("gpu-needs-reset", recover(action, gpu)),
            Fault::UncorrectedErrors(_) | Fault::RemapFailed | Fault::RepairPending => {
                ("gpu-unwell", retest_memory(gpu))
            }
            Fault::Overheated | Fault::PowerBrake => {
                ("gpu-unwell", "check its fans, its airflow and its power cables".into())
            }
            // The signs of wear say these in more detail.
            Fault::OutsideFabric | Fault::LinksDown(_) => continue,
        };
        found.add(Error, id, format!("{}: {fault}", place(gpu)), remedy);
    }
}

fn recover(action: RecoveryAction, gpu: &Gpu) -> String {
    let index = gpu.index;
    match action {
        RecoveryAction::Reboot => "sudo reboot".into(),
        RecoveryAction::DrainP2p => "end them, then run the doctor again".into(),
        RecoveryAction::Other => {
            format!("do what `nvidia-smi -q -i {index}` gives as its recovery action, or reboot")
        }
        _ => format!("end its jobs, then `sudo nvidia-smi --gpu-reset -i {index}`"),
    }
}

fn retest_memory(gpu: &Gpu) -> String {
    let retest = format!("`gputop test memory --gpu {}`", gpu.index);
    format!("reset it or reboot, then {retest}; replace it if errors return")
}

fn id_and_remedy(sign: &Sign, gpu: &Gpu) -> (&'static str, String) {
    let smi = |arguments: &str| format!("`nvidia-smi {arguments} -i {}`", gpu.index);
    let link_errors = || {
        ("nvlink-errors", format!("{} names the links; reseat it or its bridge", smi("nvlink -e")))
    };
    match sign {
        Sign::Flood(counter, _) | Sign::Many(counter, _) => match counter {
            Counter::CorrectedErrors => ("ecc-corrected", retest_memory(gpu)),
            Counter::CorruptPackets | Counter::SignalFaults => link_errors(),
            Counter::PcieReplays => {
                ("pcie-replays", "reseat it, and replace any riser or cable".into())
            }
        },
        Sign::LinksDown { .. } => (
            "nvlink-down",
            format!("{} names the links; reboot, then reseat it or its bridge", smi("nvlink -s")),
        ),
        Sign::LinkErrors(_) => link_errors(),
        Sign::Fabric(state) if state.is_outside() => ("fabric", FABRIC_REMEDY.into()),
        Sign::Fabric(_) => ("fabric", format!("{} gives the fabric's health", smi("-q"))),
        Sign::AwaitsRepair => ("gpu-needs-reset", recover(RecoveryAction::Reset, gpu)),
        Sign::WornOutSram | Sign::UnrepairableMemory => {
            ("memory-worn", format!("ask its vendor to replace it; {} shows it", smi("-q -d ECC")))
        }
        Sign::CorruptInforom => {
            ("inforom", "ask its vendor to rewrite the InfoROM or replace the card".into())
        }
        Sign::LoweredLimit { default, .. } => (
            "power-limit",
            match gpu.vendor {
                Vendor::Nvidia => format!(
                    "unless that is meant, `sudo nvidia-smi -i {} -pl {default}`",
                    gpu.index
                ),
                _ => "unless that is meant, raise `power1_cap` in its hwmon folder".into(),
            },
        ),
        Sign::LessMemory { .. } => {
            ("twin-differs", "compare their ECC modes and part numbers".into())
        }
        Sign::OtherVbios { .. } => {
            ("twin-differs", "if it behaves differently, ask its vendor for the same".into())
        }
    }
}

fn past_xids(name: &str, address: Option<PciAddress>, evidence: &Evidence, found: &mut Findings) {
    let own = evidence.xids.iter().flatten().filter(|xid| Some(xid.address) == address);
    for xid in own.rev().unique_by(|xid| (xid.code, xid.is_fatal)) {
        let age: Duration = evidence.awake_time.saturating_sub(xid.awake_time);
        let Some(severity) = wear::xid_severity(xid.code, xid.is_fatal, age) else { continue };
        let (ago, meaning) = (span(age.as_secs()), describe_xid(xid.code));
        let message = format!("{name} had Xid {} {ago} ago: {meaning}", xid.code);
        found.add(severity, "past-xid", message, "reboot, then `gputop test accept`");
    }
}

/// Such as `ECC counts, NVLinks (unsupported); the kernel log (denied)`.
fn unread(gpu: &Gpu, evidence: &Evidence) -> String {
    let readings = &gpu.readings;
    let mut gaps = vec![
        ("ECC counts", readings[Metric::EccUncorrected].err()),
        ("temperature", readings[Metric::Temperature].err()),
        ("throttling", readings.missing(Fact::Throttle)),
        ("power limit", readings[Metric::PowerLimit].err()),
    ];
    if let Some(card) = &gpu.inspection {
        gaps.extend([
            ("recovery action", readings.missing(Fact::RecoveryAction)),
            ("row remapping", readings[Metric::RemapFailed].err()),
            ("SRAM wear", card.sram_is_worn_out.err()),
            ("repair state", card.awaits_repair.and(card.has_unrepairable_memory).err()),
            ("PCIe replays", card.pcie_replays.err()),
            ("NVLinks", card.nvlinks.as_ref().err().copied()),
            ("NVLink errors", card.nvlinks.as_ref().ok().and_then(|links| links.errors.err())),
            ("fabric state", card.fabric.err()),
            ("InfoROM", card.inforom_is_intact.err()),
            ("past Xids in the kernel log", evidence.xids.as_ref().err().copied()),
        ]);
    }
    let by_reason = gaps.into_iter().filter_map(|(name, reason)| Some((reason?.to_string(), name)));
    let by_reason = by_reason.into_group_map().into_iter().sorted();
    by_reason.map(|(reason, names)| format!("{} ({reason})", names.join(", "))).join("; ")
}
