//! A GPU's numbers, each a value or the reason that there is none.

use std::fmt;
use std::ops::Index;

use enum_map::EnumMap;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Metric, Text, Unit};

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

pub type Reading<T = f64> = Result<T, Missing>;

#[derive(Clone, Debug, PartialEq)]
pub struct Readings(EnumMap<Metric, Reading>);

impl Readings {
    pub fn all(reason: Missing) -> Self {
        Self(EnumMap::from_fn(|_| Err(reason)))
    }

    /// Stores a reading; an impossible value becomes a failure.
    pub fn set(&mut self, metric: Metric, reading: Reading) {
        self.0[metric] = reading.and_then(|value| {
            metric.unit().is_possible(value).then_some(value).ok_or(Missing::Failed)
        });
    }

    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.0[metric].ok()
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

    /// The value as JSON spells it: a boolean, an integer where it is whole, or null.
    pub fn json(&self, metric: Metric) -> serde_json::Value {
        match (self.0[metric], metric.unit()) {
            (Err(_), _) => serde_json::Value::Null,
            (Ok(value), Unit::Flag) => (value != 0.0).into(),
            (Ok(value), Unit::Watts) => ((value * 1000.0).round() / 1000.0).into(),
            (Ok(value), _) => (value.round() as u64).into(),
        }
    }
}

impl Default for Readings {
    fn default() -> Self {
        Self::all(Missing::Pending)
    }
}

impl Index<Metric> for Readings {
    type Output = Reading;

    fn index(&self, metric: Metric) -> &Reading {
        &self.0[metric]
    }
}

/// One key for each metric, then `missing` with the reason for each null.
impl Serialize for Readings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Reasons<'a>(&'a Readings);

        impl Serialize for Reasons<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let readings = self.0.0.iter();
                serializer.collect_map(
                    readings.filter_map(|(metric, reading)| Some((metric.key(), reading.err()?))),
                )
            }
        }

        let mut map = serializer.serialize_map(None)?;
        for &metric in Metric::ALL {
            map.serialize_entry(metric.key(), &self.json(metric))?;
        }
        map.serialize_entry("missing", &Reasons(self))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Readings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ReadingsVisitor)
    }
}

struct ReadingsVisitor;

impl<'de> Visitor<'de> for ReadingsVisitor {
    type Value = Readings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a GPU's readings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Readings, A::Error> {
        use serde_json::Value;

        let mut readings = Readings::all(Missing::Unsupported);
        while let Some(key) = map.next_key::<Text>()? {
            if let Some(metric) = Metric::from_key(&key) {
                match map.next_value()? {
                    Value::Null => {}
                    Value::Bool(flag) => readings.set(metric, Ok(flag.into())),
                    other => readings.set(metric, other.as_f64().ok_or(Missing::Failed)),
                }
            } else if &*key == "missing" {
                for (key, reason) in map.next_value::<std::collections::BTreeMap<Text, _>>()? {
                    if let Some(metric) = Metric::from_key(&key) {
                        readings.set(metric, Err(reason));
                    }
                }
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(readings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_reasons_survive_json() {
        let mut readings = Readings::default();
        readings.set(Metric::Power, Ok(451.5));
        readings.set(Metric::Watchdog, Ok(0.0));
        readings.set(Metric::Fan, Err(Missing::Denied));
        let json = serde_json::to_value(&readings).unwrap();
        assert_eq!(json["watchdog"], false);
        assert!(json["fan_percent"].is_null());
        assert_eq!(json["missing"]["fan_percent"], "denied");
        assert_eq!(serde_json::from_value::<Readings>(json).unwrap(), readings);
    }

    #[test]
    fn an_impossible_value_is_a_failure_wherever_it_comes_from() {
        let readings: Readings =
            serde_json::from_str(r#"{"utilization_percent": 250, "new_key": [1]}"#).unwrap();
        assert_eq!(readings[Metric::Utilization], Err(Missing::Failed));
    }
}
