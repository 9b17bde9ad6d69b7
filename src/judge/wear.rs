//! What a card's error counts, links and twins say against it.

use std::fmt;
use std::time::Duration;

use crate::model::units::size;
use crate::model::{Fabric, Gpu, Inspection, Metric, Missing, NvLinks, Severity, Text};

/// A count is judged as a rate over at least this long, since links err while they start.
const SHORTEST_LIFE: Duration = Duration::from_mins(10);
/// A count that is worth a warning however long it took.
const MANY: u64 = 1000;
/// An error in the kernel's log stops counting against a GPU that has worked for this long since.
const XID_LASTS: Duration = Duration::from_hours(24);

/// Errors that the hardware mends by itself, and that matter only in numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum Counter {
    #[strum(to_string = "corrected memory errors")]
    CorrectedErrors,
    #[strum(to_string = "PCIe replays")]
    PcieReplays,
    #[strum(to_string = "corrupt NVLink packets")]
    CorruptPackets,
    #[strum(to_string = "NVLink signal faults")]
    SignalFaults,
}

impl Counter {
    pub fn read(self, gpu: &Gpu) -> Option<u64> {
        match self {
            Self::CorrectedErrors => gpu.readings.whole(Metric::EccCorrected),
            Self::PcieReplays => gpu.inspection.as_ref()?.pcie_replays.ok(),
            Self::CorruptPackets => nvlinks(gpu)?.corrupt_packets.ok(),
            Self::SignalFaults => nvlinks(gpu)?.signal_faults.ok(),
        }
    }

    pub fn is_flood(self, count: u64, within: Duration) -> bool {
        let most_a_minute = match self {
            Self::CorrectedErrors => 10.0,
            // What one error in 10^12 bits comes to on 16 lanes of generation 5.
            Self::PcieReplays => 31.0,
            // NVIDIA's own health checks fail a GPU from 100 a second.
            Self::CorruptPackets => 6000.0,
            Self::SignalFaults => 1.0,
        };
        count as f64 > most_a_minute * (within.as_secs_f64() / 60.0).max(1.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sign {
    Flood(Counter, u64),
    Many(Counter, u64),
    LinksDown {
        up: u32,
        of: u32,
    },
    LinkErrors(u64),
    /// Anything but joined and sound.
    Fabric(Fabric),
    CorruptInforom,
    WornOutSram,
    AwaitsRepair,
    UnrepairableMemory,
    LoweredLimit {
        watts: u64,
        default: u64,
    },
    /// Less than the twin with this index.
    LessMemory {
        bytes: u64,
        twin: u32,
        twin_bytes: u64,
    },
    OtherVbios {
        vbios: Text,
        twin: u32,
        twin_vbios: Text,
    },
}

impl Sign {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Flood(..)
            | Self::LinksDown { .. }
            | Self::LinkErrors(_)
            | Self::Fabric(_)
            | Self::CorruptInforom
            | Self::WornOutSram
            | Self::AwaitsRepair
            | Self::UnrepairableMemory => Severity::Error,
            Self::Many(..) | Self::LoweredLimit { .. } | Self::LessMemory { .. } => {
                Severity::Warning
            }
            Self::OtherVbios { .. } => Severity::Note,
        }
    }
}

/// `awake_time` is the longest that the driver can have been counting.
pub fn signs(gpu: &Gpu, all: &[Gpu], awake_time: Duration) -> Vec<Sign> {
    let twins: Vec<&Gpu> = all.iter().filter(|other| other.is_twin_of(gpu)).collect();
    let count = |counter: Counter| match counter.read(gpu)? {
        count if counter.is_flood(count, awake_time.max(SHORTEST_LIFE)) => {
            Some(Sign::Flood(counter, count))
        }
        count => (count >= MANY).then_some(Sign::Many(counter, count)),
    };
    let inspection = gpu.inspection.as_ref();
    let link_errors = nvlinks(gpu).and_then(|links| links.errors.ok()).filter(|&count| count > 0);
    // MIG turns a GPU's links off, and it then waits for no fabric.
    let fabric = inspection.and_then(|inspection| inspection.fabric.ok());
    let fabric = fabric.filter(|&fabric| fabric == Fabric::Failed || gpu.mig.is_none());
    let when = |holds: fn(&Inspection) -> bool, sign| {
        inspection.filter(|card| holds(card)).and(Some(sign))
    };
    let signs = [
        count(Counter::CorrectedErrors),
        count(Counter::PcieReplays),
        count(Counter::CorruptPackets),
        count(Counter::SignalFaults),
        links_down(gpu, &twins),
        link_errors.map(Sign::LinkErrors),
        fabric.filter(|&fabric| fabric != Fabric::Joined).map(Sign::Fabric),
        when(|card| card.inforom_is_intact == Ok(false), Sign::CorruptInforom),
        when(|card| card.sram_is_worn_out == Ok(true), Sign::WornOutSram),
        when(|card| card.awaits_repair == Ok(true), Sign::AwaitsRepair),
        when(|card| card.has_unrepairable_memory == Ok(true), Sign::UnrepairableMemory),
        lowered_limit(gpu),
        less_memory(gpu, &twins),
        other_vbios(gpu, &twins),
    ];
    signs.into_iter().flatten().collect()
}

/// `None` for an Xid that a program can cause on a sound card.
pub fn xid_severity(code: u64, is_fatal: bool, age: Duration) -> Option<Severity> {
    let is_grave = match code {
        48 | 62 | 64 | 74 | 79 | 95 | 110 | 119 | 120 | 136 | 140 | 143 | 158 | 167 => true,
        // Only the errors of Blackwell's links say whether they are fatal.
        144..=150 => is_fatal,
        46 | 54 | 61 | 63 | 92 | 94 | 109 | 155 | 156 => false,
        _ => return None,
    };
    Some(if is_grave && age < XID_LASTS { Severity::Error } else { Severity::Warning })
}

/// MIG turns a GPU's links off.
fn nvlinks(gpu: &Gpu) -> Option<&NvLinks> {
    gpu.inspection.as_ref()?.nvlinks.as_ref().ok().filter(|_| gpu.mig.is_none())
}

/// A board with switches wires every link. A bridge may wire some, and a card may have none.
fn links_down(gpu: &Gpu, twins: &[&Gpu]) -> Option<Sign> {
    let (up, down, is_switched) = match &gpu.inspection.as_ref()?.nvlinks {
        _ if gpu.mig.is_some() => return None,
        Ok(own) => (own.up, own.down, own.are_switched),
        Err(Missing::Unsupported) => (0, 0, false),
        Err(_) => return None,
    };
    let linked: Vec<_> =
        twins.iter().filter_map(|twin| nvlinks(twin)).filter(|links| links.up > 0).collect();
    let best_twin = linked.iter().map(|links| links.up).max().unwrap_or(0);
    // Cards are wired in twos and fours, so three that are linked lack their fourth.
    let is_left_out = linked.len() > 1 && linked.len() % 2 == 1;
    let wired = if is_switched || linked.iter().any(|links| links.are_switched) {
        best_twin.max(up + down)
    } else if up > 0 || is_left_out {
        best_twin
    } else {
        0
    };
    (up < wired).then_some(Sign::LinksDown { up, of: wired })
}

pub fn lowered_limit(gpu: &Gpu) -> Option<Sign> {
    let watts = gpu.readings.whole(Metric::PowerLimit)?;
    let default = gpu.readings.whole(Metric::PowerLimitDefault)?;
    (watts < default).then_some(Sign::LoweredLimit { watts, default })
}

fn less_memory(gpu: &Gpu, twins: &[&Gpu]) -> Option<Sign> {
    let total = |gpu: &Gpu| gpu.readings.whole(Metric::MemoryTotal);
    let twin = twins.iter().max_by_key(|twin| total(twin))?;
    let (bytes, twin_bytes) = (total(gpu)?, total(twin)?);
    // A display's buffer takes a little.
    (bytes < twin_bytes / 100 * 98).then_some(Sign::LessMemory {
        bytes,
        twin: twin.index,
        twin_bytes,
    })
}

/// Only the card that differs from most of its kind is named.
fn other_vbios(gpu: &Gpu, twins: &[&Gpu]) -> Option<Sign> {
    fn vbios(gpu: &Gpu) -> Option<&Text> {
        gpu.inspection.as_ref()?.vbios.as_ref().ok()
    }
    let own = vbios(gpu)?;
    let unlike = twins.iter().filter_map(|twin| Some((twin.index, vbios(twin)?)));
    let unlike: Vec<_> = unlike.filter(|(_, theirs)| *theirs != own).collect();
    let &(twin, theirs) = unlike.first().filter(|_| 2 * unlike.len() > twins.len())?;
    Some(Sign::OtherVbios { vbios: own.clone(), twin, twin_vbios: theirs.clone() })
}

/// To follow a GPU's name.
impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flood(counter, count) => {
                write!(f, "has a flood of {counter}: {count} since the driver loaded")
            }
            Self::Many(counter, count) => {
                write!(f, "has had {count} {counter} since the driver loaded")
            }
            Self::LinksDown { up, of } => write!(f, "has {up} of its {of} NVLinks up"),
            Self::LinkErrors(count) => {
                write!(f, "has NVLink errors: {count} since the driver loaded")
            }
            Self::Fabric(state) => f.write_str(match state {
                Fabric::Joined => "has joined the NVLink fabric",
                Fabric::Failed => "failed to join the NVLink fabric",
                Fabric::Waiting => "is waiting to join the NVLink fabric",
                Fabric::Degraded => "has less than its full bandwidth to the NVLink fabric",
                Fabric::Misrouted => "has routes that do not work in the NVLink fabric",
            }),
            Self::WornOutSram => {
                f.write_str("has had more errors in its on-chip memory than NVIDIA allows")
            }
            Self::AwaitsRepair => {
                f.write_str("uses a faulty memory channel or multiprocessor until it is reset")
            }
            Self::UnrepairableMemory => f.write_str("has faulty memory that cannot be repaired"),
            Self::CorruptInforom => {
                f.write_str("has a corrupt InfoROM, where its faulty memory is recorded")
            }
            Self::LoweredLimit { watts, default } => {
                write!(f, "is limited to {watts} W of its usual {default} W")
            }
            Self::LessMemory { bytes, twin, twin_bytes } => {
                let (own, theirs) = (size(*bytes), size(*twin_bytes));
                write!(f, "has {own} of memory, and its twin GPU {twin} has {theirs}")
            }
            Self::OtherVbios { vbios, twin, twin_vbios } => {
                write!(f, "has VBIOS {vbios}, and its twin GPU {twin} has {twin_vbios}")
            }
        }
    }
}
