//! The test kernels, and what running one comes to.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage};

use super::units::span;
use super::{GpuId, PciAddress, Severity, Text};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumMessage,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Test {
    /// Single-precision arithmetic
    Fp32,
    /// Double-precision arithmetic
    Fp64,
    /// Tensor cores, on NVIDIA GPUs
    Tensor,
    /// Memory read and write rates
    Bandwidth,
    /// Copies to and from the host
    Transfer,
    /// Time to launch a kernel
    Latency,
    /// The same work many times, bit for bit
    Repeat,
    /// The largest buffer that really works
    Alloc,
    /// Patterns over all free memory
    Memory,
    /// Copies between each pair of GPUs
    P2p,
    /// Sustained load, heat and power
    Burn,
    /// The doctor and every test, with one verdict
    Accept,
    /// The part of `accept` that needs no kernel
    #[value(skip)]
    Doctor,
}

impl Test {
    pub const QUICK: &[Self] =
        &[Self::Fp32, Self::Fp64, Self::Bandwidth, Self::Transfer, Self::Latency];

    /// The kernels of `accept`. The heat comes last, so that it lowers no other figure.
    pub const ACCEPTANCE: &[Self] = &[
        Self::Fp32,
        Self::Fp64,
        Self::Tensor,
        Self::Bandwidth,
        Self::Transfer,
        Self::Latency,
        Self::Repeat,
        Self::Alloc,
        Self::Memory,
        Self::P2p,
        Self::Burn,
    ];

    /// Whether it measures something that GPUs share, and so runs on one at a time.
    pub fn needs_quiet(self) -> bool {
        matches!(self, Self::Transfer | Self::Latency | Self::P2p)
    }

    /// Whether it takes all of a GPU's memory or power, and so can freeze a desktop.
    pub fn is_heavy(self) -> bool {
        matches!(self, Self::Memory | Self::Alloc | Self::Burn | Self::Accept)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Pass,
    /// The device gave wrong data.
    Fail,
    /// Right results, at a rate that a sound card of its kind does not give.
    Slow,
    Skipped,
    /// The test could not be finished.
    #[serde(other)]
    Error,
}

impl Verdict {
    pub fn is_bad(self) -> bool {
        !matches!(self, Self::Pass | Self::Skipped)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub test: Test,
    /// A displayed index, `cl:N`, or `all`.
    pub gpu: Text,
    /// The receiving GPU of `p2p`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Text>,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub value: Option<f64>,
    pub unit: Option<Text>,
    pub percent_of_peak: Option<f64>,
    /// Of the best among the other cards of its model that were tested with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent_of_twin: Option<f64>,
    pub detail: Text,
    /// What probably holds a low rate down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Text>,
    /// Of the bits that `repeat` computed; the same on every sound device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Text>,
    /// Further numbers, with the unit in the key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub figures: BTreeMap<Text, f64>,
}

impl Finding {
    pub fn measured(value: f64, unit: &str, detail: impl Into<Text>) -> Self {
        Self { value: Some(value), unit: Some(unit.into()), ..Self::saying(detail) }
    }

    pub fn saying(detail: impl Into<Text>) -> Self {
        Self { detail: detail.into(), ..Self::default() }
    }

    pub fn with(mut self, key: &str, figure: f64) -> Self {
        self.figures.insert(key.into(), figure);
        self
    }

    /// Such as `65.1 TFLOP/s`.
    pub fn rate(&self) -> String {
        self.value.zip(self.unit.as_ref()).map_or_else(String::new, |(value, unit)| {
            let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
            format!("{value:.decimals$} {unit}")
        })
    }

    /// The share of peak, the detail and the likely cause, in one line.
    pub fn remarks(&self) -> String {
        let share = self.percent_of_peak.map(|percent| format!("{percent:.0}% of peak"));
        let twin = self.percent_of_twin.map(|percent| format!("{percent:.0}% of its best twin"));
        let detail = Some(self.detail.to_string()).filter(|detail| !detail.is_empty());
        let cause = self.cause.as_ref().map(|cause| format!("low: {cause}"));
        [share, twin, cause, detail].into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

impl Outcome {
    pub fn of_all(test: Test, verdict: Verdict, detail: impl Into<Text>) -> Self {
        Self { test, gpu: "all".into(), peer: None, verdict, finding: Finding::saying(detail) }
    }

    /// A finding about the health of one GPU, or else of the machine.
    pub fn of_doctor(gpu: Option<u32>, severity: Severity, words: &str) -> Self {
        let all = match severity {
            Severity::Error => Self::of_all(Test::Doctor, Verdict::Fail, words),
            _ => Self::of_all(Test::Doctor, Verdict::Pass, format!("{severity}: {words}")),
        };
        Self { gpu: gpu.map_or(all.gpu.clone(), |index| index.to_string().into()), ..all }
    }

    /// Such as `0`, or `0>1` for a copy.
    pub fn place(&self) -> String {
        self.peer.as_ref().map_or(self.gpu.to_string(), |peer| format!("{}>{peer}", self.gpu))
    }
}

/// A test that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub running: Test,
    pub gpu: Text,
    /// From 0 to 1.
    pub done: f32,
    pub seconds_left: Option<u64>,
    pub note: Text,
}

impl Progress {
    /// The time left and the note, in one line.
    pub fn remarks(&self) -> String {
        let left = self.seconds_left.map(|seconds| format!("{} left  ", span(seconds)));
        left.unwrap_or_default() + &self.note
    }
}

/// A line of `gputop test --json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum TestNews {
    Progress(Progress),
    Outcome(Outcome),
    Inventory(Inventory),
}

/// The machine that `accept` is about to test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub time: Timestamp,
    pub version: Text,
    pub driver: Option<Text>,
    pub cards: Vec<Card>,
    /// What the doctor could not read.
    pub unread: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// As in an [`Outcome`].
    pub gpu: Text,
    pub name: Text,
    pub id: GpuId,
    pub pci: Option<PciAddress>,
    pub serial: Option<Text>,
    pub vbios: Option<Text>,
    /// False for one that `--gpu` leaves out.
    pub is_named: bool,
}
