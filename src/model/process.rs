//! A process's use of one GPU.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::units::MIB;
use super::{CommandLine, Missing, Text, job};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub role: Role,
    pub memory_bytes: Option<u64>,
    pub utilization_percent: Option<u8>,
    pub user: Option<Text>,
    pub command: Option<CommandLine>,
    /// The kernel's short name for it.
    pub name: Option<Text>,
    pub cpu_percent: Option<u32>,
    pub host_memory_bytes: Option<u64>,
    pub age_seconds: Option<u64>,
    /// Start time in clock ticks since boot. Known only where `pid` is sure to name the process
    /// that holds the GPU, so only then may it be signalled.
    pub start_ticks: Option<u64>,
    pub parent_pid: Option<u32>,
    /// Its Slurm job, container or pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Text>,
    /// Host memory mapped by the GPU, which is apart from `memory_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gtt_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "mig_index")]
    pub part_index: Option<u32>,
    /// The lowest pid among the processes that it works with, where that is another's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_pid: Option<u32>,
    /// Where its own command does not give it, as for a worker or a notebook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_name: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Of a compute process: the nearest first, as far as the shell at which a user typed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ancestor_pids: Vec<u32>,
    /// Measured only while a GPU has time to spare.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<Family>,
}

/// What a process and its descendants that use no GPU are doing on the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Family {
    /// Of each descendant that is at work: the share of a core that it used or queued for.
    pub workers_cpu_percent: Vec<u32>,
    pub disk_read_bytes_per_second: Option<u64>,
    /// One of them was in an uninterruptible sleep, as while storage keeps it waiting.
    pub waits_for_storage: bool,
}

/// An idle card shows a few MiB, and the smallest CUDA context takes a few hundred.
pub const SMALLEST_JOB: u64 = 256 * MIB;

const DISPLAY_SERVERS: &[&str] = &[
    "X",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "mutter",
    "kwin_wayland",
    "kwin_x11",
    "sway",
    "Hyprland",
    "weston",
    "wayfire",
    "labwc",
    "niri",
    "river",
    "cosmic-comp",
    "gamescope",
];

impl Process {
    /// How old its load on an NVIDIA GPU can be, unless prompt loads were asked for.
    pub const LOAD_MAX_AGE: Duration = Duration::from_secs(30);

    pub fn key(&self) -> ProcessKey {
        ProcessKey { pid: self.pid, start_ticks: self.start_ticks }
    }

    /// The same for all the processes of a job.
    pub fn job_key(&self) -> u32 {
        self.job_pid.unwrap_or(self.pid)
    }

    /// Such as `python train.py`.
    pub fn short_name(&self) -> Text {
        let own = || self.command.as_ref().map(job::short_name).or(self.name.clone());
        self.job_name.clone().or_else(own).unwrap_or_else(|| format!("pid {}", self.pid).into())
    }

    /// The words of its command that follow its [short name](Self::short_name).
    pub fn arguments(&self) -> &str {
        let command = self.command.as_deref().filter(|_| self.job_name.is_none());
        job::arguments(command.unwrap_or_default(), &self.short_name())
    }

    /// Such as `rank 3`, or else its pid.
    pub fn role_in_job(&self) -> String {
        self.rank.map_or_else(|| format!("pid {}", self.pid), |rank| format!("rank {rank}"))
    }

    pub fn is_display_server(&self) -> bool {
        self.name.as_deref().is_some_and(|name| DISPLAY_SERVERS.contains(&name))
    }

    pub fn is_small(&self) -> bool {
        self.memory_bytes.is_some_and(|bytes| bytes < SMALLEST_JOB)
    }

    // The kernel cuts these names to 15 bytes.
    pub fn serves_a_desktop(&self) -> bool {
        self.is_display_server() || self.name.as_deref() == Some("gnome-remote-de")
    }

    pub fn is_mps_server(&self) -> bool {
        self.name.as_deref() == Some("nvidia-cuda-mps")
    }

    /// The command line, or why there is none.
    pub fn command_line(&self) -> &str {
        self.command.as_deref().unwrap_or("(not visible from here)")
    }

    /// Such as `python (ml, pid 870)`.
    pub fn describe(&self) -> String {
        match (&self.name, &self.user) {
            (Some(name), Some(user)) => format!("{name} ({user}, pid {})", self.pid),
            _ => format!("pid {}", self.pid),
        }
    }

    /// Describes the first few, and counts the rest.
    pub fn describe_some(processes: &[&Self]) -> String {
        const NAMED: usize = 3;
        let named: Vec<_> =
            processes.iter().take(NAMED).map(|process| process.describe()).collect();
        match processes.len().saturating_sub(NAMED) {
            0 => named.join(", "),
            rest => format!("{} and {rest} more", named.join(", ")),
        }
    }
}

/// Tells a process from a later one with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessKey {
    pub pid: u32,
    pub start_ticks: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum Role {
    #[serde(rename = "G")]
    #[strum(to_string = "G")]
    Graphics,
    #[serde(rename = "C+G")]
    #[strum(to_string = "C+G")]
    Both,
    /// A client of NVIDIA's Multi-Process Service.
    #[serde(rename = "M+C")]
    #[strum(to_string = "M+C")]
    Mps,
    #[default]
    #[serde(rename = "C", other)]
    #[strum(to_string = "C")]
    Compute,
}

impl Role {
    pub fn computes(self) -> bool {
        self != Self::Graphics
    }

    pub fn draws(self) -> bool {
        matches!(self, Self::Graphics | Self::Both)
    }

    /// The role of a process that was found in both.
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Mps, _) | (_, Self::Mps) => Self::Mps,
            _ => Self::Both,
        }
    }
}

/// Why a GPU's process list is not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessGap {
    Unavailable(Missing),
    OtherUsers,
    SomeRoles,
    /// A filter left some out.
    Filtered,
    #[serde(other)]
    UnknownFormat,
}

impl fmt::Display for ProcessGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(reason) => write!(f, "process list {reason}"),
            Self::OtherUsers => f.write_str("partial list: some processes need root to inspect"),
            Self::SomeRoles => f.write_str("partial list: the driver gave no graphics or MPS list"),
            Self::Filtered => f.write_str("partial list: the filter leaves some processes out"),
            Self::UnknownFormat => {
                f.write_str("partial list: this kernel reports no known figures")
            }
        }
    }
}
