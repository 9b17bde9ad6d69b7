//! A plain word for what a GPU is doing.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Free,
    /// Free for compute, but it drives a display.
    Display,
    Claimed,
    Busy,
    /// A job holds memory and does nothing.
    #[strum(to_string = "idle, held")]
    Holding,
    /// Load keeps dropping out.
    Starved,
    #[strum(to_string = "memory full")]
    MemoryFull,
    #[strum(to_string = "power cap")]
    PowerCap,
    Thermal,
    Slowdown,
    #[strum(to_string = "mem errors")]
    MemoryErrors,
    Prohibited,
    Asleep,
    Stale,
    Lost,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Status {
    /// The share of memory in use from which a GPU counts as full.
    pub const FULL_SHARE: f64 = 0.95;

    /// Whether a GPU that works may give wrong or slow results.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::MemoryErrors | Self::Thermal | Self::Slowdown)
    }
}
