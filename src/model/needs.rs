//! The facts that a judgement or a view reads. A collector polls only what is needed, and every
//! other fact is unknown in its snapshots.

use std::ops::BitOr;

use enumset::{EnumSet, EnumSetType};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Metric, Pace, Text};

/// What can be read about a GPU, beside its metrics. Who it is and its state are always read.
#[derive(Debug, EnumSetType, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Fact {
    /// The driver's list of processes.
    Processes,
    /// Whose each process is, and what it runs.
    ProcessDetails,
    /// As means of several seconds, since they cost more than all other readings together.
    ProcessLoads,
    /// The same, every second interval.
    PromptProcessLoads,
    /// Which processes work together, and what their workers on the host are doing.
    Jobs,
    /// [`Needs::job_activity`], of each GPU that has a job.
    JobActivity,
    Claim,
    /// The jobs that wait, and the commands of those that hold claims.
    Queue,
    /// The records of this user's detached jobs.
    DetachedJobs,
    ComputeMode,
    Throttle,
    RecoveryAction,
    Xids,
    /// What only a health check reads.
    Inspection,
    /// The driver's own samples of load: at first, and then seldom while a job's verdict needs them.
    LoadBacklog,
    /// The driver's own samples of power, once.
    PowerBacklog,
    /// Both kinds of sample, each interval.
    EverySample,
    /// Load and power as means of the driver's samples over the interval, while a job runs.
    Means,
    /// Since when a GPU has been held idle, from the machine's history.
    IdleSince,
    /// PCIe rates, even where the driver sleeps to measure them.
    SlowLinkRates,
    Groups,
    Routes,
    OpenCl,
    /// CUDA's own numbering, where it decides what a mask means.
    CudaOrder,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    metrics: EnumSet<Metric>,
    facts: EnumSet<Fact>,
}

impl Needs {
    #[cfg(test)]
    pub fn everything() -> Self {
        Self { metrics: EnumSet::all(), facts: EnumSet::all() }
    }

    pub fn at_pace(pace: Pace) -> Self {
        let metrics = Metric::ALL.iter().copied().filter(|metric| metric.pace() == pace);
        Self { metrics: metrics.collect(), facts: EnumSet::empty() }
    }

    pub fn metrics(self) -> EnumSet<Metric> {
        self.metrics
    }

    pub fn has(self, other: impl Into<Self>) -> bool {
        self.or(other.into()) == self
    }

    pub fn has_any(self, other: impl Into<Self>) -> bool {
        self.only(other.into()) != Self::default()
    }

    pub fn only(self, kept: Self) -> Self {
        Self { metrics: self.metrics & kept.metrics, facts: self.facts & kept.facts }
    }

    pub fn without(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        Self { metrics: self.metrics - other.metrics, facts: self.facts - other.facts }
    }

    /// The readings that tell what limits a job.
    pub fn job_activity() -> Self {
        use Metric::*;
        let units = TensorActivity | Fp16Activity | Fp32Activity | Fp64Activity | IntegerActivity;
        let chip = SmActivity | Occupancy | MemoryActivity | Cores | CoreClock | CoreClockMax;
        let links = PcieSent | PcieReceived | NvlinkSent | NvlinkReceived | PcieGenerationMax;
        (units | chip | links | PcieWidth | Power | PowerLimit | PowerLimitDefault).into()
    }

    /// What these needs come to on a GPU that has a job.
    pub fn with_a_job(self) -> Self {
        if self.has(Fact::JobActivity) { self | Self::job_activity() } else { self }
    }

    /// Adds the facts from which these are worked out.
    pub fn with_inputs(mut self) -> Self {
        use Metric::*;
        let memory = MemoryTotal | MemoryUsed | MemoryFree | MemoryUnattributed;
        if self.has_any(memory) {
            self = self | memory | GttTotal | GttUsed | Fact::Processes;
        }
        if self.has_any(MaxAllocation | ConstantMemory | LocalMemory | Watchdog) {
            self = self | Fact::OpenCl;
        }
        // Probes and the X server's tools are asked again when a display comes or goes.
        if self.has_any(Fact::OpenCl | Fact::CudaOrder | Fact::Groups) {
            self = self | DisplayActive;
        }
        if self.has(SwitchLinksDown) {
            self = self | SwitchLinksUp;
        }
        if self.has(Fact::Queue) {
            self = self | Fact::Claim;
        }
        if self.has(Fact::Jobs) {
            self = self | Fact::ProcessDetails | Utilization;
        }
        if self.has_any(Fact::ProcessDetails | Fact::ProcessLoads | Fact::JobActivity) {
            self = self | Fact::Processes;
        }
        self
    }

    fn or(self, other: Self) -> Self {
        Self { metrics: self.metrics | other.metrics, facts: self.facts | other.facts }
    }
}

impl From<EnumSet<Metric>> for Needs {
    fn from(metrics: EnumSet<Metric>) -> Self {
        Self { metrics, ..Self::default() }
    }
}

impl From<EnumSet<Fact>> for Needs {
    fn from(facts: EnumSet<Fact>) -> Self {
        Self { facts, ..Self::default() }
    }
}

impl From<Metric> for Needs {
    fn from(metric: Metric) -> Self {
        EnumSet::only(metric).into()
    }
}

impl From<Fact> for Needs {
    fn from(fact: Fact) -> Self {
        EnumSet::only(fact).into()
    }
}

impl<T: Into<Self>> BitOr<T> for Needs {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        self.or(other.into())
    }
}

/// A list of names.
impl Serialize for Needs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let metrics = self.metrics.iter().map(Metric::key);
        serializer.collect_seq(metrics.chain(self.facts.iter().map(Into::into)))
    }
}

/// A name from a later release is passed over, and so its fact stays unknown to the reader.
impl<'de> Deserialize<'de> for Needs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = Vec::<Text>::deserialize(deserializer)?;
        Ok(Self {
            metrics: names.iter().filter_map(|name| Metric::from_key(name)).collect(),
            facts: names.iter().filter_map(|name| name.parse::<Fact>().ok()).collect(),
        })
    }
}
