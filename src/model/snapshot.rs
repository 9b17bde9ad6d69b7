//! One machine at one moment: the only thing that passes from collector to consumer.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Choice, ClDevice, ClDriver, Event, Gpu, Group, Job, JobRecord, Text, Topology, Wiring,
};

/// Raised when a key changes its meaning or goes away; new keys do not raise it.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub schema: u32,
    pub host: Text,
    pub time: Timestamp,
    /// Graphs follow this, because the wall clock can jump.
    #[serde(default)]
    pub uptime_ms: Option<u64>,
    #[serde(default)]
    pub interval_ms: Option<u32>,
    /// What happened since the previous snapshot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    #[serde(default)]
    pub machine: Machine,
    #[serde(default)]
    pub sources: Vec<Source>,
    pub gpus: Vec<Gpu>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Job>,
    /// The jobs of all users that wait for GPUs, in their order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<Vec<JobRecord>>,
    /// The latest jobs that the collector's own user has detached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detached: Option<Vec<JobRecord>>,
    #[serde(default)]
    pub groups: Vec<Group>,
    #[serde(default, skip_serializing_if = "Topology::is_empty")]
    pub topology: Topology,
    /// Comes with the topology, for each GPU that has NVLinks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nvlinks: Vec<Wiring>,
    /// OpenCL devices that are not GPUs.
    #[serde(default)]
    pub other_opencl: Vec<ClDevice>,
    #[serde(default)]
    pub opencl_drivers: Vec<ClDriver>,
    /// The `CUresult` with which CUDA refuses to start, where it was asked and does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda_error: Option<i32>,
    #[serde(default)]
    pub choice: Choice,
    /// Which GPUs a program started now would get, in words.
    #[serde(default)]
    pub programs_see: Text,
}

impl Snapshot {
    pub fn gpu(&self, index: u32) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.index == index)
    }

    pub fn source(&self, name: SourceName) -> Option<&Source> {
        self.sources.iter().find(|source| source.name == name)
    }

    pub fn jobs_on(&self, index: u32) -> impl Iterator<Item = &Job> + Clone {
        self.jobs.iter().filter(move |job| job.gpus.contains(&index))
    }

    pub fn groups_of(&self, index: u32) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(move |group| group.gpus.contains(&index))
    }

    /// This snapshot's place on a line of milliseconds that does not jump.
    pub fn moment(&self) -> i64 {
        self.uptime_ms.map_or(self.time.as_millisecond(), |ms| ms.min(1 << 53) as i64)
    }

    /// Every OpenCL device, with the GPU that it stands for if any.
    pub fn opencl_devices(&self) -> impl Iterator<Item = (&ClDevice, Option<&Gpu>)> {
        let joined =
            self.gpus.iter().flat_map(|gpu| gpu.opencl.iter().map(move |cl| (cl, Some(gpu))));
        joined.chain(self.other_opencl.iter().map(|cl| (cl, None)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub nvidia_driver: Option<Text>,
    pub cuda_version: Option<Text>,
    pub cpu_percent: Option<u8>,
    pub memory_total_bytes: Option<u64>,
    pub memory_available_bytes: Option<u64>,
}

/// Something that gputop asks about GPUs, and how that went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub name: SourceName,
    pub state: SourceState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<SourceProblem>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Text>,
}

impl Source {
    pub fn new(name: SourceName, state: SourceState) -> Self {
        Self { name, state, problem: None, detail: None, remedy: None }
    }

    pub fn because(self, detail: impl Into<Text>, remedy: &str) -> Self {
        Self { detail: Some(detail.into()), remedy: Some(remedy.into()), ..self }
    }

    pub fn with(self, problem: SourceProblem) -> Self {
        Self { problem: Some(problem), ..self }
    }

    /// Such as `nvml: failed: the driver is not loaded`.
    pub fn describe(&self) -> String {
        match &self.detail {
            Some(detail) => format!("{}: {}: {detail}", self.name, self.state),
            None => format!("{}: {}", self.name, self.state),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SourceName {
    Nvml,
    Drm,
    Opencl,
    /// The way to another host.
    Ssh,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SourceState {
    Ok,
    Pending,
    /// Not installed, or it has no GPU to report.
    Absent,
    /// Left alone so that a GPU can sleep.
    Asleep,
    #[serde(other)]
    Failed,
}

/// The causes of a source's failure that a program may want to tell from the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceProblem {
    VersionMismatch,
    /// Under WSL, a Linux driver's library is loaded in place of the one that Windows provides.
    WrongLibrary,
    /// It lists its GPUs, but reaches none of them.
    AllLost,
    #[serde(other)]
    Other,
}
