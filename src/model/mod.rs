//! What gputop knows about a machine, as plain data.
//!
//! Nothing here does I/O or reads a clock, and nothing here imports the rest of the crate.

mod choice;
mod claim;
mod command_line;
pub mod device;
mod diagnosis;
mod event;
mod gpu;
mod gpu_json;
mod hook;
mod identity;
mod inspection;
pub mod job;
mod metric;
mod moment;
mod needs;
mod opencl;
mod outcome;
mod part;
mod past;
mod process;
mod readings;
mod record;
mod snapshot;
mod status;
mod text;
mod topology;
pub mod units;
mod usage;

#[cfg(test)]
pub mod fixtures;

pub use choice::{Change, Choice, Entry, RocmLayer, Selection, Variable, Variables};
pub use claim::{Claim, Claimant};
pub use command_line::CommandLine;
pub use device::Device;
pub use diagnosis::{Check, Diagnosis, Severity};
pub use event::{Event, EventKind, Incident, describe_xid};
pub use gpu::{
    ComputeMode, Connector, Gpu, GpuState, LevelZeroCard, MemoryKind, RecoveryAction, Runtime,
    Sample, Samples, Standing, Throttle, Vendor,
};
pub use hook::{Hook, HookSetup};
pub use identity::{GpuId, PciAddress};
pub use inspection::{Fabric, Inspection, NvLinks};
pub use job::{Bottleneck, Job, Note, NoteKind};
pub use metric::{Metric, Pace};
pub use moment::Moment;
pub use needs::{Fact, Needs};
pub use opencl::{ClDevice, ClDriver, ClFailure, ClKind};
pub use outcome::{Card, Finding, Inventory, Outcome, Progress, Test, TestNews, Verdict};
pub use part::{MigInstance, Part};
pub use past::{GpuPast, Past, Point};
pub use process::{Family, Process, ProcessGap, ProcessKey, Role, SMALLEST_JOB};
pub use readings::{Missing, Reading, Readings, pcie_capacity};
pub use record::{Ending, JobId, JobRecord, JobState};
pub use snapshot::{Machine, SCHEMA, Snapshot, Source, SourceName, SourceProblem, SourceState};
pub use status::{IdleTime, Status};
pub use text::Text;
pub use topology::{Group, GroupKind, Path, Route, Topology, Wiring};
pub use units::Unit;
pub use usage::Usage;
