//! A reading's mean over time.

use serde::{Deserialize, Serialize};

/// The milliseconds for which a reading was known, and its mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mean(u64, f32);

impl Mean {
    pub fn of(value: Option<f64>, ms: u64) -> Self {
        value.map_or_else(Self::default, |value| Self(ms, value as f32))
    }

    pub fn add(&mut self, other: Self) {
        self.0 += other.0;
        self.1 += (other.1 - self.1) * (other.0 as f32 / self.0.max(1) as f32);
    }

    pub fn get(self) -> Option<f32> {
        (self.0 > 0).then_some(self.1)
    }
}
