//! The lines that pass between a collector and whoever reads it.
//!
//! Snapshots and replies go one way and requests the other, each as one line of JSON.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::model::{Change, ProcessKey, SCHEMA, Snapshot, Text};

/// Lines from other hosts and from files are untrusted, so a longer one is refused unread.
pub const MAX_LINE_BYTES: usize = 32 << 20;
pub const LINE_TOO_LONG: &str = "a line is longer than the limit of 32 MiB";

/// What the reader wants. The first request must be one of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub purpose: Purpose,
    pub interval: Duration,
    pub focus: Focus,
    /// Also the readings that make the driver sleep, for the GPUs in focus.
    pub inspect: bool,
    /// Also the driver's own samples, for the GPUs in focus.
    pub fine: bool,
    pub topology: bool,
    /// Leave NVML alone for this long, because it crashed the previous collector.
    pub nvml_hold: Option<(Duration, Text)>,
}

impl Demand {
    pub fn new(purpose: Purpose) -> Self {
        let complete = matches!(purpose, Purpose::Report | Purpose::Doctor | Purpose::Test);
        Self {
            purpose,
            interval: Duration::from_secs(1),
            focus: if complete { Focus::All } else { Focus::None },
            inspect: false,
            fine: false,
            topology: complete,
            nvml_hold: None,
        }
    }

    /// For a reader that keeps every reading of every GPU.
    pub fn continuous(interval: Duration) -> Self {
        Self { interval, inspect: true, ..Self::new(Purpose::Report) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Enough to resolve a selection, quickly enough for a shell's prompt.
    Hook,
    /// Enough to resolve a selection.
    Select,
    /// Enough to tell which GPUs are free.
    Pick,
    /// Whatever is known as soon as it is known.
    Dashboard,
    /// Complete snapshots, one an interval.
    Report,
    /// A report with fresh probes.
    Doctor,
    /// A report that may wake a sleeping GPU.
    Test,
}

/// The GPUs whose detail is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Focus {
    None,
    One(u32),
    All,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Demand(Demand),
    Select(Change),
    Signal(Signal, Vec<ProcessKey>),
    Inspect { process: ProcessKey, whole_environment: bool },
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::VariantArray,
)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Signal {
    /// Ask it to end
    Term,
    /// Interrupt it, as Ctrl-C does
    Int,
    /// End it at once
    Kill,
    /// Hang up
    Hup,
    /// Freeze it; it keeps its memory
    Stop,
    /// Let a frozen process go on
    Cont,
    /// Many jobs save a checkpoint on this
    Usr1,
    /// The program decides
    Usr2,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// Every later snapshot reflects the change. May carry a note.
    Selected(Result<Option<Text>, Text>),
    Signalled(Result<Text, Text>),
    Inspected(ProcessKey, Result<Inspection, Text>),
}

/// What is too large or too private for a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    pub command: Option<Text>,
    pub working_folder: Option<Text>,
    pub environment: Option<Vec<Text>>,
}

#[derive(Serialize, Deserialize)]
pub struct ReplyLine {
    pub reply: Reply,
}

pub fn to_line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = Vec::with_capacity(4096);
    serde_json::to_writer(&mut line, message)?;
    line.push(b'\n');
    Ok(line)
}

pub fn parse_snapshot(line: &[u8]) -> Result<Snapshot> {
    #[derive(Deserialize)]
    struct Header {
        schema: u32,
    }

    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let parsed = serde_json::from_slice::<Snapshot>(line);
    let schema = match &parsed {
        Ok(snapshot) => snapshot.schema,
        Err(_) => serde_json::from_slice::<Header>(line).map_or(SCHEMA, |header| header.schema),
    };
    if schema > SCHEMA {
        bail!(
            "the data has schema {schema}, and this gputop reads up to {SCHEMA}; upgrade this gputop"
        );
    }
    parsed.context("not a gputop snapshot")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Role;
    use crate::model::fixtures::{machine, process, seeded};

    #[test]
    fn a_newer_schema_is_named_even_when_its_shape_is_unknown() {
        let error = parse_snapshot(br#"{"schema": 2, "gpus": "elsewhere"}"#).unwrap_err();
        assert!(error.to_string().contains("schema 2"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_snapshot_reads_back_whole_and_no_part_of_one_is_taken(command: String, cut in 0.0..1.0) {
            let mut snapshot = machine(&["nvidia", "amdgpu"]);
            snapshot.gpus[0].processes.push(crate::model::Process { command: Some(command.into()), ..process(7, Role::Both, 1) });
            let line = to_line(&snapshot).unwrap();
            prop_assert_eq!(parse_snapshot(&line).unwrap(), snapshot);
            let kept = (cut * (line.len() - 1) as f64) as usize;
            prop_assert!(parse_snapshot(&line[..kept]).is_err());
        }
    }
}
