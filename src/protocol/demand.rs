//! What a reader wants of a collector.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::judge::Judge;
use crate::model::{Fact, Gpu, Metric, Needs, Pace, Text};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Demand {
    pub interval: Duration,
    /// Of every GPU.
    pub needs: Needs,
    pub focus: Option<Focus>,
    /// How long the first snapshot may wait to be complete. With none, news is sent as it comes.
    pub deadline: Option<Duration>,
    /// A sleeping GPU may be woken, because a job is about to use it.
    pub may_wake: bool,
    /// OpenCL and CUDA are asked again, whatever the cache holds.
    pub fresh_probes: bool,
}

/// What else is needed of one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Focus {
    pub index: u32,
    pub needs: Needs,
}

/// What a collector is told of the one before it, which NVML crashed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    pub how: Text,
    /// How long to leave NVML alone.
    pub hold: Duration,
    /// The GPUs that it knew, which count as lost until they answer.
    pub gpus: Vec<Gpu>,
}

impl Default for Demand {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
            needs: Needs::default(),
            focus: None,
            deadline: None,
            may_wake: false,
            fresh_probes: false,
        }
    }
}

impl Demand {
    /// For snapshots that hold all of `needs`, from the first.
    pub fn complete(needs: Needs) -> Self {
        Self { needs, deadline: Some(Duration::from_secs(8)), ..Self::default() }
    }

    /// For a command that is about to use a GPU.
    pub fn waking(needs: Needs) -> Self {
        Self { may_wake: true, ..Self::complete(needs) }
    }

    /// For a reader that keeps every reading of every GPU.
    pub fn continuous(interval: Duration) -> Self {
        Self { interval, ..Self::complete(Self::full_report() | Fact::SlowLinkRates) }
    }

    /// For the history, which leaves out the load of each process for its cost.
    pub fn history(interval: Duration) -> Self {
        let needs =
            Self::overview().without(Fact::ProcessLoads) | Self::topology() | Metric::CoreClock;
        Self { interval, ..Self::complete(needs | Fact::Means) }
    }

    /// What a row for each GPU and each process shows.
    pub fn overview() -> Needs {
        let readings = Needs::at_pace(Pace::Live) | Needs::at_pace(Pace::Slow);
        Judge::needs() | readings | Fact::ProcessLoads | Fact::Groups | Fact::OpenCl | Fact::Queue
    }

    /// What a closer look at one GPU adds to the overview.
    pub fn detail() -> Needs {
        Needs::at_pace(Pace::Focus) | Needs::at_pace(Pace::Fixed) | Fact::PowerBacklog
    }

    /// What the links and limits of every GPU add to the overview.
    pub fn topology() -> Needs {
        Needs::at_pace(Pace::Fixed) | Metric::PcieGeneration | Fact::Routes
    }

    pub fn full_report() -> Needs {
        Self::overview() | Self::detail() | Fact::Routes | Fact::PromptProcessLoads
    }

    /// For a report on the machine, to which its jobs do not matter.
    pub fn machine_report() -> Needs {
        Self::full_report().without(Fact::Jobs | Fact::JobActivity | Fact::Queue)
    }

    /// The part of this that concerns one GPU, with all that it is worked out from.
    pub fn of_gpu(self, index: u32) -> Self {
        let focus = self.focus.filter(|focus| focus.index == index);
        let needs = self.needs | focus.map_or_default(|focus| focus.needs);
        Self { needs: needs.with_inputs(), focus: None, ..self }
    }

    /// What is needed of any GPU.
    pub fn widest_needs(self) -> Needs {
        self.of_gpu(self.focus.map_or(0, |focus| focus.index)).needs
    }
}
