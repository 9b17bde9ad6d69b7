//! A GPU as JSON, in which its readings are keys beside its other fields.

use std::collections::BTreeMap;
use std::fmt;

use compact_str::CompactString;
use enumset::EnumSet;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{Fact, Gpu, Metric, Missing, Reading, Readings};

impl Serialize for Gpu {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The derived function, as `remote = "Self"` leaves it.
        Self::serialize(self, serializer)
    }
}

/// One key for each reading, then `missing` with the reason for each that is not known.
impl Serialize for Readings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Reasons<'a>(&'a Readings);
        impl Serialize for Reasons<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let metrics =
                    Metric::ALL.iter().map(|&metric| (metric.key(), self.0[metric].err()));
                let facts =
                    EnumSet::<Fact>::all().iter().map(|fact| (fact.into(), self.0.missing(fact)));
                let all = metrics.chain(facts);
                serializer.collect_map(all.filter_map(|(key, reason)| Some((key, reason?))))
            }
        }
        let mut map = serializer.serialize_map(None)?;
        for &metric in Metric::ALL {
            map.serialize_entry(metric.key(), &self.json(metric))?;
        }
        map.serialize_entry("claim", &self.claim.as_ref().ok())?;
        map.serialize_entry("compute_mode", &self.compute_mode.ok())?;
        map.serialize_entry("throttle", &self.throttle.as_ref().ok())?;
        map.serialize_entry("recovery_action", &self.recovery_action.ok())?;
        map.serialize_entry("missing", &Reasons(self))?;
        map.end()
    }
}

/// serde's `flatten` would first copy every reading into a tree.
impl<'de> Deserialize<'de> for Gpu {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(GpuVisitor)
    }
}

struct GpuVisitor;

impl<'de> Visitor<'de> for GpuVisitor {
    type Value = Gpu;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a GPU")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Gpu, A::Error> {
        let mut readings = Readings::all(Missing::Unsupported);
        readings.claim = Ok(None);
        let mut sieve = Sieve { map, readings, reasons: BTreeMap::new() };
        let gpu = Gpu::deserialize(MapAccessDeserializer::new(&mut sieve))?;
        let Sieve { mut readings, reasons, .. } = sieve;
        for (key, reason) in reasons {
            if let Some(metric) = Metric::from_key(&key) {
                readings.set(metric, Err(reason));
            } else if let Ok(fact) = key.parse() {
                readings.withdraw(fact, reason);
            }
        }
        Ok(Gpu { readings, ..gpu })
    }
}

/// Keeps the readings of a map, and passes its other entries on.
struct Sieve<A> {
    map: A,
    readings: Readings,
    reasons: BTreeMap<CompactString, Missing>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Sieve<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        fn known<T>(value: Option<T>) -> Reading<T> {
            value.ok_or(Missing::Unsupported)
        }
        let Self { map, readings, reasons } = self;
        while let Some(key) = map.next_key::<CompactString>()? {
            match (&*key, Metric::from_key(&key)) {
                (_, Some(metric)) => match map.next_value()? {
                    Value::Null => {}
                    Value::Bool(flag) => readings.set(metric, Ok(flag.into())),
                    other => readings.set(metric, other.as_f64().ok_or(Missing::Failed)),
                },
                ("claim", _) => readings.claim = Ok(map.next_value()?),
                ("compute_mode", _) => readings.compute_mode = known(map.next_value()?),
                ("throttle", _) => readings.throttle = known(map.next_value()?),
                ("recovery_action", _) => readings.recovery_action = known(map.next_value()?),
                ("missing", _) => *reasons = map.next_value()?,
                (other, _) => return seed.deserialize(StrDeserializer::new(other)).map(Some),
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Throttle;

    #[test]
    fn values_and_reasons_survive_json() {
        let mut gpu = Gpu { index: 3, ..Gpu::default() };
        gpu.readings.set(Metric::Power, Ok(451.5));
        gpu.readings.set(Metric::Watchdog, Ok(0.0));
        gpu.readings.set(Metric::Fan, Err(Missing::Denied));
        gpu.readings.throttle = Ok(vec![Throttle::Thermal]);
        let json = serde_json::to_value(&gpu).unwrap();
        assert_eq!(json["watchdog"], false);
        assert!(json["fan_percent"].is_null());
        assert_eq!(json["missing"]["fan_percent"], "denied");
        assert_eq!(serde_json::from_value::<Gpu>(json).unwrap(), gpu);
    }

    #[test]
    fn an_impossible_value_is_a_failure_wherever_it_comes_from() {
        let gpu: Gpu =
            serde_json::from_str(r#"{"utilization_percent": 250, "new_key": [1]}"#).unwrap();
        assert_eq!(gpu.readings[Metric::Utilization], Err(Missing::Failed));
    }
}
