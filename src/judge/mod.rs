//! Every verdict on a GPU: whether it is free, whether it is sound, what it is doing, what limits
//! its job, and what has happened to it. Pure.
//!
//! Commands and views ask here and never decide for themselves, so they cannot disagree. Each
//! judgement has a `needs` function that names the facts which it reads. A fact that was not read
//! makes the verdict unknown, never "no".

pub mod availability;
pub mod display;
pub mod events;
pub mod health;
pub mod jobs;
pub mod ledger;
mod load;
mod mean;
pub mod occupancy;
pub mod outliers;
pub mod status;
pub mod strain;
pub mod tally;
mod unread;
pub mod wear;

#[cfg(test)]
mod tests;

pub use self::availability::Availability;
pub use self::health::{Fault, Health};
pub use self::load::WORKING_PERCENT;
pub use self::occupancy::{Holder, Occupancy};
pub use self::unread::UnreadFact;
use crate::model::{Needs, Snapshot};

/// The judgements that need a memory of earlier snapshots. Their verdicts are written into each
/// snapshot, so that recordings and other programs have them too.
#[derive(Default)]
pub struct Judge {
    jobs: jobs::Jobs,
    statuses: status::Statuses,
    events: events::Detector,
}

impl Judge {
    pub fn needs() -> Needs {
        status::needs() | events::needs()
    }

    /// The GPUs whose next verdicts do not need the driver's samples of load, which are costly.
    pub fn clear_without_samples(&self, snapshot: &Snapshot) -> Vec<u32> {
        let clear = snapshot.gpus.iter().filter(|gpu| self.jobs.is_clear_without_samples(gpu));
        clear.map(|gpu| gpu.index).collect()
    }

    pub fn recall(&mut self, recorded: &Snapshot) {
        self.statuses.recall(recorded);
    }

    pub fn annotate(&mut self, snapshot: &mut Snapshot) {
        self.jobs.annotate(snapshot);
        self.statuses.annotate(snapshot);
        snapshot.events = self.events.since_last(snapshot);
    }
}
