//! One GPU at one moment.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::identity::is_same_card;
use super::units::span;

use super::{
    Bottleneck, ClDevice, Fact, GpuId, IdleTime, Inspection, Metric, Missing, Pace, Part,
    PciAddress, Process, ProcessGap, Readings, Role, Status, Text,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Gpu {
    /// nvidia-smi's index for NVIDIA GPUs; the others follow in PCI order.
    pub index: u32,
    pub id: GpuId,
    pub pci: Option<PciAddress>,
    pub vendor: Vendor,
    pub name: Text,
    /// The kernel driver.
    pub driver: Text,
    pub state: GpuState,
    pub selection: Standing,
    pub status: Status,
    pub status_evidence: Text,
    /// What limits the job on it.
    pub bottleneck: Option<Bottleneck>,
    /// While its status is `Holding`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<IdleTime>,
    #[serde(flatten, skip_deserializing)]
    pub readings: Readings,
    pub memory_kind: MemoryKind,
    pub compute_capability: Option<(u32, u32)>,
    /// The N of `/dev/dri/renderDN`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub render_node: Option<u32>,
    /// Position in CUDA's default fastest-first order, with no mask.
    pub cuda_ordinal: Option<u32>,
    /// Positions in ROCm's order with no mask; a partitioned card has several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rocm_ordinals: Vec<u32>,
    pub opencl: Vec<ClDevice>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connectors: Vec<Connector>,
    /// The instances, when MIG is on.
    pub mig: Option<Vec<Part>>,
    /// The compute partitions of an AMD card that has several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level_zero: Option<LevelZeroCard>,
    pub processes: Vec<Process>,
    pub processes_gap: Option<ProcessGap>,
    #[serde(skip_serializing_if = "Samples::is_empty")]
    pub samples: Samples,
    /// Driver errors raised since the previous snapshot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub xids: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Box<Inspection>>,
}

impl Gpu {
    /// The compute runtime whose variables govern this GPU.
    pub fn runtime(&self) -> Option<Runtime> {
        match &*self.driver {
            "nvidia" => Some(Runtime::Cuda),
            "amdgpu" => Some(Runtime::Rocm),
            "i915" | "xe" => Some(Runtime::LevelZero),
            _ => None,
        }
    }

    pub fn parts(&self) -> &[Part] {
        self.mig.as_deref().unwrap_or(&self.partitions)
    }

    pub fn parts_mut(&mut self) -> &mut [Part] {
        self.mig.as_deref_mut().unwrap_or(&mut self.partitions)
    }

    /// Whether programs reach it only through its parts, of which there may be none yet.
    pub fn is_divided(&self) -> bool {
        self.mig.is_some() || !self.partitions.is_empty()
    }

    /// What its maker calls a part of it.
    pub fn part_kind(&self) -> &'static str {
        if self.mig.is_some() { "MIG" } else { "partition" }
    }

    /// Whether its name has this word, such as `H20`.
    pub fn is_model(&self, model: &str) -> bool {
        self.name.split([' ', '-']).any(|word| word == model)
    }

    /// Whether `other` is another card of the same model.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        self.index != other.index && self.name == other.name
    }

    pub fn is_integrated(&self) -> bool {
        self.memory_kind == MemoryKind::Shared
    }

    /// False where an empty list means "not known"; a partial list counts.
    pub fn has_process_list(&self) -> bool {
        !matches!(self.processes_gap, Some(ProcessGap::Unavailable(_)))
    }

    /// Whether it has a name that finds it again, whatever its index becomes.
    pub fn is_identified(&self) -> bool {
        self.id.is_uuid() || self.pci.is_some()
    }

    /// Such as `busy: compute`, or `idle, held 9h05m`.
    pub fn status_words(&self) -> String {
        // A time that has only begun says more of the watcher than of the job.
        if let Some(idle) = self.idle.filter(|idle| idle.seconds >= 60) {
            let bound = if idle.may_be_longer { "+" } else { "" };
            return format!("{} {}{bound}", self.status, span(idle.seconds));
        }
        let is_about_work = matches!(self.status, Status::Busy | Status::Starved);
        match self.bottleneck.and_then(Bottleneck::word).filter(|_| is_about_work) {
            Some(word) => format!("{}: {word}", self.status),
            None => self.status.to_string(),
        }
    }

    pub fn job_processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|process| self.is_job(process))
    }

    /// A compositor has a compute context, and an MPS server keeps its own when its clients have
    /// gone. Neither is a job, unless the GPU may take only one context. They are told by their
    /// names, so without `Fact::ProcessDetails` they count.
    pub fn is_job(&self, process: &Process) -> bool {
        let is_a_service = match process.role {
            Role::Graphics => return false,
            Role::Both => process.serves_a_desktop(),
            Role::Compute | Role::Mps => process.is_small() && process.is_mps_server(),
        };
        let takes_many = matches!(
            self.readings.compute_mode,
            Ok(ComputeMode::Default) | Err(Missing::Unsupported)
        );
        !(is_a_service && takes_many)
    }

    pub fn has_job(&self) -> bool {
        self.job_processes().next().is_some()
    }

    /// Whether the driver still speaks for it, awake or not.
    pub fn is_present(&self) -> bool {
        matches!(self.state, GpuState::Ok | GpuState::Asleep)
    }

    /// Whether both are one card, although one may have given only its address.
    pub fn is(&self, other: &Self) -> bool {
        is_same_card((&self.id, self.pci), (&other.id, other.pci))
    }

    pub fn fall_asleep(&mut self) {
        self.forget(GpuState::Asleep, Missing::Asleep);
    }

    /// A row that says only who it is.
    pub fn identity(&self) -> Self {
        let Self { index, pci, vendor, .. } = *self;
        let (id, name, driver) = (self.id.clone(), self.name.clone(), self.driver.clone());
        Self { index, id, pci, vendor, name, driver, ..Self::default() }
    }

    /// A GPU that has given no UUID or PCI address is taken for the one of `known` that had its
    /// index, unless that one is `listed` under another.
    pub fn recall_identity(&mut self, known: &[Self], listed: &[Self]) {
        let fits = |known: &&Self| known.index == self.index && known.driver == self.driver;
        if let Some(known) = known.iter().find(fits)
            && !self.is_identified()
            && !listed.iter().any(|other| other.is(known))
        {
            self.id = known.id.clone();
            self.pci = known.pci;
            self.name = known.name.clone();
        }
    }

    /// The name without the maker's prefix, for narrow columns.
    pub fn short_name(&self) -> &str {
        ["NVIDIA ", "GeForce ", "AMD ", "Intel(R) ", "Intel "]
            .iter()
            .fold(&self.name, |name, prefix| name.trim_prefix(prefix))
    }

    /// Drops all that could have changed, so that old numbers are never shown as live.
    pub fn forget(&mut self, state: GpuState, reason: Missing) {
        self.state = state;
        self.bottleneck = None;
        self.idle = None;
        self.inspection = None;
        for &metric in Metric::ALL {
            let lasts = metric.pace() == Pace::Fixed || metric == Metric::MemoryTotal;
            if !(lasts && self.readings[metric].is_ok()) {
                self.readings.set(metric, Err(reason));
            }
        }
        self.parts_mut().iter_mut().for_each(|part| part.memory_used_bytes = None);
        for fact in Fact::ComputeMode | Fact::Throttle | Fact::RecoveryAction {
            self.readings.withdraw(fact, reason);
        }
        self.forget_processes(reason);
        self.samples = Samples::default();
    }

    pub fn forget_processes(&mut self, reason: Missing) {
        self.processes.clear();
        self.processes_gap = Some(ProcessGap::Unavailable(reason));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
    #[default]
    #[serde(other)]
    Other,
}

impl Vendor {
    pub fn from_pci_id(id: u32) -> Self {
        match id {
            0x10de => Self::Nvidia,
            0x1002 => Self::Amd,
            0x8086 => Self::Intel,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Runtime {
    Cuda,
    Rocm,
    LevelZero,
}

impl Runtime {
    /// How programs spell this runtime's devices, as in `cuda:0`.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Rocm => "hip",
            Self::LevelZero => "xpu",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GpuState {
    #[default]
    Ok,
    Lost,
    /// Suspended, or left alone so that it can suspend.
    Asleep,
    /// The driver is not answering.
    #[serde(other)]
    Stale,
}

/// Where a GPU stands in the user's selection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    #[default]
    Default,
    Pinned,
    Masked,
    /// Outside the inherited mask.
    #[serde(other)]
    Outside,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryKind {
    /// The GPU uses the host's memory.
    Shared,
    /// An old driver counts its own reservation as used.
    IncludesReserved,
    #[default]
    #[serde(other)]
    Dedicated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ComputeMode {
    Default,
    Prohibited,
    #[serde(other)]
    Exclusive,
}

/// What the driver asks an administrator to do before the GPU is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryAction {
    None,
    Reset,
    Reboot,
    /// End the jobs that copy between GPUs.
    DrainP2p,
    DrainAndReset,
    #[serde(other)]
    Other,
}

impl RecoveryAction {
    /// To follow "the driver asks for".
    pub fn describe(self) -> &'static str {
        match self {
            Self::None => "nothing",
            Self::Reset => "a reset of the GPU",
            Self::Reboot => "a reboot",
            Self::DrainP2p => "an end to all jobs that copy between GPUs",
            Self::DrainAndReset => "a reset of the GPU once its jobs have ended",
            Self::Other => "a recovery action, which `nvidia-smi -q` names",
        }
    }
}

/// Why the driver is holding clocks down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    #[strum(to_string = "thermal")]
    Thermal,
    #[strum(to_string = "power cap")]
    PowerCap,
    /// The board or its power supply asked for a sharp slowdown.
    #[strum(to_string = "slowdown")]
    Slowdown,
    #[strum(to_string = "another cause")]
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connector {
    pub name: Text,
    pub connected: bool,
    pub enabled: bool,
}

/// What decides how Level Zero counts an Intel card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LevelZeroCard {
    /// This process may not open its render node.
    pub is_barred: bool,
    /// Older than Gen12, and so unknown to the runtime that newer cards need.
    pub is_legacy: bool,
    /// Of a Data Center GPU Max; no other card has tiles.
    pub tiles: Option<u32>,
}

/// The driver's own samples since the previous fetch, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Samples {
    pub utilization_percent: Vec<Sample>,
    pub power_watts: Vec<Sample>,
}

impl Samples {
    fn is_empty(&self) -> bool {
        self.utilization_percent.is_empty() && self.power_watts.is_empty()
    }
}

/// Milliseconds before the snapshot, and the value then.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample(pub u32, pub f32);
