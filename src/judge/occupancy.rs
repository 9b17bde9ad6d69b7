//! Whether anyone is using a GPU, or a part of one.
//!
//! An empty process list proves nothing: a container, another user or an old driver can hide a
//! job. Memory and load that nothing visible explains give such a job away.

use std::fmt;
use std::time::Duration;

use super::{UnreadFact, display};
use crate::model::units::{GIB, MIB, size};
use crate::model::{
    Claim, ComputeMode, Device, Fact, Gpu, MemoryKind, Metric, Missing, Needs, Part, Process,
    ProcessGap, Role, SMALLEST_JOB, Vendor,
};

/// With no job in sight, less than this is a driver's housekeeping.
const HIDDEN_JOB_PERCENT: u64 = 10;
/// A desktop's own drawing seldom takes this much.
const HEAVY_PERCENT: u64 = 50;

/// How long a driver may go on reporting the load of a job that has ended.
pub const LOAD_LINGERS: Duration = Duration::from_millis(1500);

pub fn needs() -> Needs {
    display::needs()
        | Fact::Claim
        | Fact::ComputeMode
        | Fact::Processes
        | Metric::MemoryUnattributed
        | Metric::Utilization
}

#[derive(Clone, Debug, PartialEq)]
pub enum Occupancy<'a> {
    Vacant,
    Taken(Holder<'a>),
    Unknown(UnreadFact),
    /// It shows this load, and nothing that would cause it: a job may have just ended.
    Unexplained {
        load_percent: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Holder<'a> {
    /// `gputop run` or `test` gave it to a process.
    Claim(&'a Claim),
    /// Never empty.
    Processes(Vec<&'a Process>),
    UnseenMemory {
        bytes: u64,
    },
    UnseenLoad {
        percent: u64,
    },
}

impl<'a> Occupancy<'a> {
    pub fn of(device: Device<'a>) -> Self {
        if let Some(claim) = device.claim() {
            return Self::Taken(Holder::Claim(claim));
        }
        let unread =
            UnreadFact::unless_unoffered("claim", device.gpu.readings.missing(Fact::Claim));
        match (Self::ignoring_claims(device), unread) {
            (Self::Vacant, Some(unread)) => Self::Unknown(unread),
            (occupancy, _) => occupancy,
        }
    }

    /// What is really on the device.
    pub(super) fn ignoring_claims(device: Device<'a>) -> Self {
        let jobs: Vec<_> = device.job_processes().collect();
        let is_taken = !jobs.iter().all(|job| is_desktop_program(device, job));
        match device.part {
            _ if is_taken => Self::Taken(Holder::Processes(jobs)),
            Some(part) => Self::of_empty_part(device.gpu, part),
            None => Self::of_empty_gpu(device.gpu),
        }
    }

    fn of_empty_part(gpu: &Gpu, part: &Part) -> Self {
        // A partition's figure counts only the processes that are in sight.
        if let Some(bytes) = unseen_memory(gpu)
            && gpu.mig.is_none()
        {
            return Self::Taken(Holder::UnseenMemory { bytes });
        }
        let siblings = Device::family(gpu)
            .filter(|other| other.part.is_some_and(|other| other.shares_memory_with(part)));
        let explained: u64 =
            siblings.flat_map(Device::processes).filter_map(|process| process.memory_bytes).sum();
        let unexplained = part.memory_used_bytes.map(|bytes| bytes.saturating_sub(explained));
        match (unexplained, gpu.processes_gap) {
            (Some(bytes), _) if bytes >= SMALLEST_JOB => {
                Self::Taken(Holder::UnseenMemory { bytes })
            }
            (None, _) => Self::Unknown(UnreadFact { fact: "memory use", reason: Missing::Failed }),
            // Its memory is witness enough where the driver withholds the list.
            (_, Some(ProcessGap::Unavailable(reason))) if reason.is_permanent() => Self::Vacant,
            _ => unread_list(gpu).map_or(Self::Vacant, Self::Unknown),
        }
    }

    fn of_empty_gpu(gpu: &'a Gpu) -> Self {
        if let Some(unread) = unread_list(gpu) {
            return Self::Unknown(unread);
        }
        let has_display = match display::drives_display(gpu) {
            Ok(has_display) => has_display,
            Err(unread) => return Self::Unknown(unread),
        };
        if let Some(bytes) = unseen_memory(gpu) {
            return Self::Taken(Holder::UnseenMemory { bytes });
        }
        let witnesses = [Metric::MemoryUnattributed, Metric::Utilization];
        if let Some(unread) =
            witnesses.into_iter().find_map(|metric| UnreadFact::metric(gpu, metric))
        {
            return Self::Unknown(unread);
        }
        let has_witness = witnesses.into_iter().any(|metric| gpu.readings[metric].is_ok());
        match gpu.readings.whole(Metric::Utilization) {
            Some(percent) if has_display && percent >= HEAVY_PERCENT => {
                Self::of_busy_desktop(gpu, percent)
            }
            Some(percent) if !has_display && percent >= HIDDEN_JOB_PERCENT => {
                Self::of_loaded_gpu(gpu, percent)
            }
            _ if gpu.processes_gap.is_some() && !has_witness => {
                Self::Unknown(UnreadFact { fact: "whole process list", reason: Missing::Denied })
            }
            _ => Self::Vacant,
        }
    }

    /// Heavy load is the desktop's own if what draws is in sight and accounts for the memory.
    fn of_busy_desktop(gpu: &Gpu, percent: u64) -> Self {
        if gpu.readings.whole(Metric::MemoryUnattributed) >= Some(SMALLEST_JOB + firmware(gpu)) {
            Self::Taken(Holder::UnseenLoad { percent })
        } else if gpu.processes.is_empty() || gpu.processes_gap.is_some() {
            Self::Unexplained { load_percent: percent }
        } else {
            Self::Vacant
        }
    }

    /// With no display, whatever loads a GPU is a job, even one that only draws.
    fn of_loaded_gpu(gpu: &'a Gpu, percent: u64) -> Self {
        let renderers: Vec<_> =
            gpu.processes.iter().filter(|process| !process.is_display_server()).collect();
        if !renderers.is_empty() {
            Self::Taken(Holder::Processes(renderers))
        } else if gpu.readings.whole(Metric::MemoryUnattributed) >= Some(SMALLEST_JOB) {
            Self::Taken(Holder::UnseenLoad { percent })
        } else {
            Self::Unexplained { load_percent: percent }
        }
    }
}

/// A terminal or a browser has a small compute context too, and gives it next to no work.
fn is_desktop_program(device: Device<'_>, process: &Process) -> bool {
    let readings = &device.gpu.readings;
    let is_calm = readings.whole(Metric::Utilization).is_some_and(|load| load < HEAVY_PERCENT);
    process.role == Role::Both
        && process.is_small()
        && is_calm
        && readings.flag(Metric::DisplayActive) == Some(true)
        && readings.compute_mode == Ok(ComputeMode::Default)
        && device.claim().is_none()
}

fn unread_list(gpu: &Gpu) -> Option<UnreadFact> {
    match gpu.processes_gap? {
        ProcessGap::Unavailable(reason) => Some(UnreadFact { fact: "process list", reason }),
        ProcessGap::Filtered => {
            Some(UnreadFact { fact: "whole process list", reason: Missing::Failed })
        }
        ProcessGap::OtherUsers | ProcessGap::UnknownFormat | ProcessGap::SomeRoles => None,
    }
}

/// For a GPU whose job is known to have just ended, and whose load is therefore that job's.
pub fn forget_lingering_load(gpu: &mut Gpu) {
    if matches!(Occupancy::of(Device::whole(gpu)), Occupancy::Unexplained { .. }) {
        gpu.readings.set(Metric::Utilization, Ok(0.0));
    }
}

/// Memory held by jobs that cannot be seen from here, if there is enough to matter.
pub fn unseen_memory(gpu: &Gpu) -> Option<u64> {
    // A desktop that other users cannot inspect is no job.
    let desktop = if display::is_known_to_drive_display(gpu) { GIB } else { 0 };
    let allowance = SMALLEST_JOB + desktop.max(firmware(gpu));
    gpu.readings.whole(Metric::MemoryUnattributed).filter(|&bytes| bytes >= allowance)
}

/// What an idle card can count as used, beyond the size of the smallest job.
fn firmware(gpu: &Gpu) -> u64 {
    const TURING: (u32, u32) = (7, 5);
    if gpu.memory_kind == MemoryKind::IncludesReserved || gpu.vendor == Vendor::Amd {
        GIB
    } else if gpu.compute_capability >= Some(TURING) {
        // These chips run firmware from their own memory, and some drivers count it as used.
        128 * MIB
    } else {
        0
    }
}

impl Holder<'_> {
    /// Who it is, to follow "used by".
    pub fn who(&self) -> String {
        match self {
            Self::Processes(jobs) => Process::describe_some(jobs),
            _ => "processes that cannot be seen from here".into(),
        }
    }
}

/// To follow a GPU's name.
impl fmt::Display for Holder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(claim) => write!(f, "is {claim}"),
            Self::Processes(_) => write!(f, "is used by {}", self.who()),
            Self::UnseenMemory { bytes } => {
                write!(f, "has {} held by {}", size(*bytes), self.who())
            }
            Self::UnseenLoad { percent } => write!(f, "is at {percent}% load from {}", self.who()),
        }
    }
}

/// To follow a GPU's name.
impl fmt::Display for Occupancy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vacant => f.write_str("has no job"),
            Self::Taken(holder) => holder.fmt(f),
            Self::Unknown(unread) => write!(f, "may be in use: {unread}"),
            Self::Unexplained { load_percent } => {
                write!(f, "may be in use: no visible process explains its {load_percent}% load")
            }
        }
    }
}
