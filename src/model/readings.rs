//! What was read of a GPU, each a value or the reason that there is none.

use std::ops::Index;

use enum_map::EnumMap;
use serde::{Deserialize, Serialize};

use super::{Claim, ComputeMode, Fact, Metric, RecoveryAction, Throttle, Unit};

/// Why a value is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Missing {
    Unsupported,
    Denied,
    /// Reading it would wake the GPU, or keep it from sleeping.
    Asleep,
    /// Not asked for yet, or it needs a second sample.
    Pending,
    /// The driver is not answering.
    Stale,
    /// The driver gave an error or an impossible value.
    #[serde(other)]
    Failed,
}

impl Missing {
    /// Whether the driver does not offer the fact to this user, so that asking again is useless.
    pub fn is_permanent(self) -> bool {
        matches!(self, Self::Unsupported | Self::Denied)
    }
}

pub type Reading<T = f64> = Result<T, Missing>;

#[derive(Clone, Debug, PartialEq)]
pub struct Readings {
    metrics: EnumMap<Metric, Reading>,
    pub claim: Reading<Option<Claim>>,
    pub compute_mode: Reading<ComputeMode>,
    pub throttle: Reading<Vec<Throttle>>,
    pub recovery_action: Reading<RecoveryAction>,
}

impl Readings {
    pub fn all(reason: Missing) -> Self {
        Self {
            metrics: EnumMap::from_fn(|_| Err(reason)),
            claim: Err(reason),
            compute_mode: Err(reason),
            throttle: Err(reason),
            recovery_action: Err(reason),
        }
    }

    pub fn is_throttled(&self, cause: Throttle) -> Reading<bool> {
        self.throttle.as_ref().map(|causes| causes.contains(&cause)).map_err(|reason| *reason)
    }

    /// Why a fact that is kept here is not known.
    pub fn missing(&self, fact: Fact) -> Option<Missing> {
        match fact {
            Fact::Claim => self.claim.as_ref().err().copied(),
            Fact::ComputeMode => self.compute_mode.err(),
            Fact::Throttle => self.throttle.as_ref().err().copied(),
            Fact::RecoveryAction => self.recovery_action.err(),
            _ => None,
        }
    }

    /// Makes a fact that is kept here unknown.
    pub fn withdraw(&mut self, fact: Fact, reason: Missing) {
        match fact {
            Fact::Claim => self.claim = Err(reason),
            Fact::ComputeMode => self.compute_mode = Err(reason),
            Fact::Throttle => self.throttle = Err(reason),
            Fact::RecoveryAction => self.recovery_action = Err(reason),
            _ => {}
        }
    }

    /// Stores a reading; an impossible value becomes a failure.
    pub fn set(&mut self, metric: Metric, reading: Reading) {
        self.metrics[metric] = reading.and_then(|value| {
            metric.unit().is_possible(value).then_some(value).ok_or(Missing::Failed)
        });
    }

    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.metrics[metric].ok()
    }

    /// False only where the card or its driver is known to lack it.
    pub fn is_offered(&self, metric: Metric) -> bool {
        self.metrics[metric] != Err(Missing::Unsupported)
    }

    pub fn whole(&self, metric: Metric) -> Option<u64> {
        self.get(metric).map(|value| value as u64)
    }

    pub fn flag(&self, metric: Metric) -> Option<bool> {
        self.get(metric).map(|value| value != 0.0)
    }

    /// `part` as a share of `whole`, from 0 to 1.
    pub fn share(&self, part: Metric, whole: Metric) -> Option<f64> {
        let whole = self.get(whole).filter(|&whole| whole > 0.0)?;
        Some((self.get(part)? / whole).min(1.0))
    }

    /// Bytes a second, each way, over this many lanes at the best PCIe generation.
    pub fn pcie_capacity(&self, lanes: Metric) -> Option<f64> {
        pcie_capacity(self.get(Metric::PcieGenerationMax)?, self.get(lanes)?)
    }

    /// The value as JSON spells it: a boolean, an integer where it is whole, or null.
    pub fn json(&self, metric: Metric) -> serde_json::Value {
        match (self.metrics[metric], metric.unit()) {
            (Err(_), _) => serde_json::Value::Null,
            (Ok(value), Unit::Flag) => (value != 0.0).into(),
            (Ok(value), Unit::Watts) => ((value * 1000.0).round() / 1000.0).into(),
            // One warp on one multiprocessor is 0.01% of a chip, and tells work from a hang.
            (Ok(value), Unit::Percent) if value < 10.0 && value.fract() != 0.0 => {
                ((value * 1000.0).round() / 1000.0).into()
            }
            (Ok(value), _) => (value.round() as u64).into(),
        }
    }
}

/// Bytes a second, each way.
pub fn pcie_capacity(generation: f64, lanes: f64) -> Option<f64> {
    const GB_PER_LANE: [f64; 6] = [0.25, 0.5, 0.985, 1.969, 3.938, 7.563];
    let of_a_lane = GB_PER_LANE.get((generation as usize).checked_sub(1)?)?;
    (lanes > 0.0).then_some(of_a_lane * lanes * 1e9)
}

impl Default for Readings {
    fn default() -> Self {
        Self::all(Missing::Pending)
    }
}

impl Index<Metric> for Readings {
    type Output = Reading;

    fn index(&self, metric: Metric) -> &Reading {
        &self.metrics[metric]
    }
}
