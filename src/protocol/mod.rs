//! The lines that pass between a collector and whoever reads it.
//!
//! Snapshots and replies go one way and requests the other, each as one line of JSON. The two ends
//! may be different releases: unknown keys are passed over, missing ones have defaults, and a
//! request or reply of an unknown kind says which end to upgrade.

mod demand;
mod request;
pub mod unnumbered;

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

pub use self::demand::{Crash, Demand, Focus};
pub use self::request::{Numbered, ProcessInspection, Reply, Request, RequestId, Signal};
use crate::model::{SCHEMA, Snapshot};

/// Lines from other hosts and from files are untrusted, so a longer one is refused unread.
pub const MAX_LINE_BYTES: usize = 32 << 20;
pub const LINE_TOO_LONG: &str = "a line is longer than the limit of 32 MiB";

pub fn to_line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = Vec::with_capacity(4096);
    serde_json::to_writer(&mut line, message)?;
    line.push(b'\n');
    Ok(line)
}

/// Writes one whole line to standard output, whichever thread else is writing.
pub fn print(message: &impl Serialize) -> Result<()> {
    Ok(io::stdout().write_all(&to_line(message)?)?)
}

pub fn parse_snapshot(line: &[u8]) -> Result<Snapshot> {
    const NO_SNAPSHOT: &str = "not a gputop snapshot";
    #[derive(Deserialize)]
    struct Header {
        schema: u32,
    }

    // Checking the whole line at once is faster than checking each string in it.
    let line = str::from_utf8(line).context(NO_SNAPSHOT)?.trim_prefix('\u{feff}');
    let parsed = serde_json::from_str::<Snapshot>(line);
    let schema = match &parsed {
        Ok(snapshot) => snapshot.schema,
        Err(_) => serde_json::from_str::<Header>(line).map_or(SCHEMA, |header| header.schema),
    };
    if schema > SCHEMA {
        bail!(
            "the data has schema {schema}, and this gputop reads up to {SCHEMA}; upgrade this gputop"
        );
    }
    parsed.context(NO_SNAPSHOT)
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
            snapshot.gpus[0].processes.push(crate::model::Process { command: Some((&*command).into()), ..process(7, Role::Both, 1) });
            let line = to_line(&snapshot).unwrap();
            prop_assert_eq!(parse_snapshot(&line).unwrap(), snapshot);
            let kept = (cut * (line.len() - 1) as f64) as usize;
            prop_assert!(parse_snapshot(&line[..kept]).is_err());
        }
    }
}
