//! What a health check reads of a card beside its metrics. Some of it is slow to read.

use serde::{Deserialize, Serialize};

use super::{Reading, Text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    pub serial: Reading<Text>,
    pub vbios: Reading<Text>,
    /// Packets that were sent again since the driver loaded.
    pub pcie_replays: Reading<u64>,
    pub nvlinks: Reading<NvLinks>,
    pub fabric: Reading<Fabric>,
    pub inforom_is_intact: Reading<bool>,
    /// Over its life, its on-chip memory has erred more often than NVIDIA allows.
    pub sram_is_worn_out: Reading<bool>,
    /// A faulty memory channel or cluster of multiprocessors is replaced at the next reset.
    pub awaits_repair: Reading<bool>,
    pub has_unrepairable_memory: Reading<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NvLinks {
    pub up: u32,
    pub down: u32,
    /// Whether those that are up end at an NVSwitch.
    pub are_switched: bool,
    /// Replays and recoveries on all of them since the driver loaded.
    pub errors: Reading<u64>,
    /// Packets that failed their CRC in that time.
    pub corrupt_packets: Reading<u64>,
    /// What Blackwell's links count instead: bad symbols, bursts of errors, and restarts.
    pub signal_faults: Reading<u64>,
}

/// How far a GPU has come in joining the others behind NVSwitch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fabric {
    Failed,
    Joined,
    /// Joined, with less than its full bandwidth.
    Degraded,
    /// Joined, but some of its routes do not work.
    Misrouted,
    #[serde(other)]
    Waiting,
}

impl Fabric {
    pub fn is_outside(self) -> bool {
        matches!(self, Self::Failed | Self::Waiting)
    }
}
