//! Things that happened to a GPU.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub gpu: u32,
    pub kind: EventKind,
    pub text: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EventKind {
    Job,
    Throttle,
    Memory,
    Xid,
    #[serde(other)]
    State,
}

impl EventKind {
    /// Whether it deserves the bell.
    pub fn is_alarming(self) -> bool {
        matches!(self, Self::Memory | Self::Xid | Self::State)
    }
}

/// An NVIDIA Xid error in words.
pub fn describe_xid(xid: u64) -> &'static str {
    match xid {
        8 => "a kernel ran too long and was stopped",
        13 => "a program's kernel faulted, usually by reading out of bounds",
        31 => "a program used a bad GPU address",
        32 => "a corrupt command stream, often a PCIe fault",
        43 => "a program's work was stopped after its own fault",
        45 => "a program's work was cancelled after an earlier error or a kill",
        48 => "a double-bit memory error; reset the GPU",
        61 | 62 => "the GPU's microcontroller halted; reset the GPU",
        63 => "faulty memory will be replaced at the next reset",
        64 => "faulty memory could not be replaced",
        68 => "the video decoder faulted",
        74 => "an NVLink error",
        79 => "the GPU fell off the bus",
        92 => "many single-bit memory errors",
        94 => "a memory error that affected one program; restart it",
        95 => "a memory error that may affect every program; reset the GPU",
        109 => "a context switch timed out",
        119 | 120 => "the GPU's firmware processor stopped answering",
        140 => "a memory error that the driver could not recover from",
        154 => "the driver asks for a recovery action; see the kernel log",
        _ => "see the kernel log and NVIDIA's Xid catalogue",
    }
}
