//! Things that happened to a GPU.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::units::{size, span};
use super::{Gpu, GpuId, Metric, Process, RecoveryAction, Text, Throttle};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    /// The GPU's index at that time.
    pub gpu: Option<u32>,
    #[serde(default)]
    pub gpu_id: Option<GpuId>,
    pub kind: EventKind,
    pub text: Text,
    /// `None` from a release that gave only the words.
    #[serde(flatten)]
    pub incident: Option<Incident>,
}

impl Event {
    pub fn new(time: Timestamp, gpu: Option<&Gpu>, incident: Incident) -> Self {
        Self {
            time,
            gpu: gpu.map(|gpu| gpu.index),
            gpu_id: gpu.map(|gpu| gpu.id.clone()),
            kind: incident.kind(),
            text: incident.to_string().into(),
            incident: Some(incident),
        }
    }

    /// Whether it is bad news, and deserves the bell.
    pub fn is_alarming(&self) -> bool {
        let is_routine = matches!(self.kind, EventKind::Job | EventKind::Throttle);
        !is_routine && self.incident != Some(Incident::AnsweringAgain)
    }

    pub fn is_about(&self, gpu: &Gpu) -> bool {
        self.gpu_id.as_ref().map_or(self.gpu == Some(gpu.index), |id| *id == gpu.id)
    }
}

/// What happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "snake_case")]
pub enum Incident {
    JobStarted {
        process: Process,
    },
    JobEnded {
        process: Process,
        #[serde(default)]
        seconds: Option<u64>,
        /// On this GPU, while it was watched.
        #[serde(default)]
        peak_memory_bytes: Option<u64>,
    },
    JobStuck {
        process: Process,
        seconds: u64,
    },
    JobMoving {
        process: Process,
    },
    /// Starts and ends that came too thick to be listed.
    MoreJobs {
        count: usize,
    },
    Throttled {
        cause: Throttle,
    },
    MemoryErrors {
        reading: Metric,
        count: u64,
    },
    Xid {
        code: u64,
    },
    RecoveryNeeded {
        action: RecoveryAction,
    },
    Lost,
    StoppedAnswering,
    AnsweringAgain,
    RecordingFailed {
        why: Text,
    },
    /// From the event's time on.
    NotRecorded {
        seconds: u64,
    },
}

impl Incident {
    pub fn process(&self) -> Option<&Process> {
        match self {
            Self::JobStarted { process }
            | Self::JobEnded { process, .. }
            | Self::JobStuck { process, .. }
            | Self::JobMoving { process } => Some(process),
            _ => None,
        }
    }

    fn kind(&self) -> EventKind {
        match self {
            Self::JobStarted { .. }
            | Self::JobEnded { .. }
            | Self::JobMoving { .. }
            | Self::MoreJobs { .. } => EventKind::Job,
            Self::JobStuck { .. } => EventKind::Stuck,
            Self::Throttled { .. } => EventKind::Throttle,
            Self::MemoryErrors { .. } => EventKind::Memory,
            Self::Xid { .. } => EventKind::Xid,
            Self::RecordingFailed { .. } | Self::NotRecorded { .. } => EventKind::Recording,
            Self::RecoveryNeeded { .. }
            | Self::Lost
            | Self::StoppedAnswering
            | Self::AnsweringAgain => EventKind::State,
        }
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::JobStarted { process } => write!(f, "started: {}", process.describe()),
            Self::JobEnded { process, seconds, peak_memory_bytes } => {
                write!(f, "ended: {}", process.describe())?;
                if let Some(seconds) = *seconds {
                    write!(f, " after {}", span(seconds))?;
                }
                if let Some(bytes) = *peak_memory_bytes {
                    write!(f, "; peak memory {}", size(bytes))?;
                }
                Ok(())
            }
            Self::NotRecorded { seconds } => {
                write!(f, "nothing was recorded for {}", span(*seconds))
            }
            Self::JobStuck { process, seconds } => write!(
                f,
                "probably stuck for {seconds} s: {}; see where with `py-spy dump --pid {}`",
                process.describe(),
                process.pid
            ),
            Self::JobMoving { process } => write!(f, "at work again: {}", process.describe()),
            Self::MoreJobs { count } => write!(f, "{count} more processes started or ended"),
            Self::Throttled { cause } => write!(f, "throttled: {cause}"),
            Self::MemoryErrors { reading, count } => write!(f, "{}: {count}", reading.label()),
            Self::Xid { code } => write!(f, "Xid {code}: {}", describe_xid(*code)),
            Self::RecoveryNeeded { action } => {
                write!(f, "the driver asks for {}", action.describe())
            }
            Self::Lost => f.write_str("lost"),
            Self::StoppedAnswering => f.write_str("stopped answering"),
            Self::AnsweringAgain => f.write_str("answering again"),
            Self::RecordingFailed { why } => why.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EventKind {
    Job,
    Stuck,
    Throttle,
    Memory,
    Xid,
    Recording,
    #[serde(other)]
    State,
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
        46 | 158 => "the GPU stopped working; reset it",
        48 => "a double-bit memory error; reset the GPU",
        54 => "a power cable is not connected",
        61 | 62 => "the GPU's microcontroller halted; reset the GPU",
        63 => "faulty memory will be replaced at the next reset",
        64 => "faulty memory could not be replaced",
        68 => "the video decoder faulted",
        74 | 144..=150 | 155 => "an NVLink error",
        79 => "the GPU fell off the bus",
        92 => "many single-bit memory errors",
        94 => "a memory error that affected one program; restart it",
        95 => "a memory error that may affect every program; reset the GPU",
        109 => "a context switch timed out",
        110 => "a security fault in the hardware; turn the machine off and on",
        119 | 120 => "the GPU's firmware processor stopped answering",
        136 => "an NVLink failed to start",
        140 => "a memory error that the driver could not recover from",
        143 => "the GPU failed to start; reset it",
        154 => "the driver asks for a recovery action; see the kernel log",
        156 => "a faulty part of the chip will be replaced at the next reset",
        167 => "a fatal timeout on its PCIe link",
        _ => "see the kernel log and NVIDIA's Xid catalogue",
    }
}
