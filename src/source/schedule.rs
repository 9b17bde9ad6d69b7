//! Decides which metrics a poll asks the driver for.

use std::time::{Duration, Instant};

use crate::model::{Metric, Missing, Pace, Reading, Readings};

/// How much a poll is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Live readings and the process list.
    Glance,
    /// Also what picking a GPU needs, such as display state.
    Choice,
    Full,
}

/// What one poll of one GPU should fetch.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub depth: Depth,
    pub interval: Duration,
    /// Its detail is on screen.
    pub focused: bool,
    /// Even readings that make the driver sleep are wanted.
    pub inspected: bool,
    /// Its graphs are zoomed in to the driver's own samples.
    pub fine: bool,
    /// Its fixed facts are on screen. Some of them cost more than a whole round of readings.
    pub described: bool,
    /// A sleeping GPU may be woken, because a job is about to use it.
    pub wake: bool,
}

/// Says yes once a period.
#[derive(Debug, Default)]
pub struct Every(Option<Instant>);

impl Every {
    pub fn is_due(&mut self, period: Duration) -> bool {
        // Ticks jitter, and a poll that is a hair early must not wait for the next one.
        let due = self.0.is_none_or(|last| last.elapsed() >= period.mul_f32(0.9));
        if due {
            self.0 = Some(Instant::now());
        }
        due
    }
}

pub const SLOW_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Schedule {
    slow: Every,
}

impl Schedule {
    /// Updates the metrics that are due, and says whether the slow ones were. `read` answers
    /// `None` for a metric that its source fills in some other way.
    pub fn refresh(
        &mut self,
        readings: &mut Readings,
        query: Query,
        mut read: impl FnMut(Metric) -> Option<Reading>,
    ) -> bool {
        let slow = query.depth >= Depth::Choice && self.slow.is_due(SLOW_PERIOD);
        for &metric in Metric::ALL {
            let last = readings[metric];
            let due = match metric.pace() {
                _ if last == Err(Missing::Unsupported) && metric.pace() != Pace::Live => false,
                Pace::Live => true,
                Pace::Focus if query.focused => query.depth == Depth::Full,
                Pace::Focus => {
                    readings.set(metric, Err(Missing::Pending));
                    false
                }
                Pace::Slow => slow,
                Pace::Fixed => {
                    query.depth == Depth::Full
                        && query.described
                        && last.is_err()
                        && (slow || last == Err(Missing::Pending))
                }
            };
            if let Some(reading) = due.then(|| read(metric)).flatten() {
                readings.set(metric, reading);
            }
        }
        slow
    }
}

/// Turns a growing counter into a rate for each second.
#[derive(Debug, Default)]
pub struct Rate(Option<(Instant, f64, Reading)>);

impl Rate {
    /// Counters move in steps, so a shorter span would give noise.
    const SHORTEST: Duration = Duration::from_millis(90);

    pub fn update(&mut self, counter: Reading) -> Reading {
        let counter = counter.inspect_err(|_| self.0 = None)?;
        let rate = match self.0 {
            Some((then, _, rate)) if then.elapsed() < Self::SHORTEST => return rate,
            Some((then, before, _)) if counter >= before => {
                Ok((counter - before) / then.elapsed().as_secs_f64())
            }
            _ => Err(Missing::Pending),
        };
        self.0 = Some((Instant::now(), counter, rate));
        rate
    }
}
