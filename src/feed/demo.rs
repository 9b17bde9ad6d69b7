//! The recording behind `--demo`: a made-up workstation with three makes of GPU.

use std::io::Cursor;

use anyhow::Result;

use super::recording::Recording;

pub fn recording() -> Result<Recording<Cursor<&'static [u8]>>> {
    Recording::open(Cursor::new(include_bytes!("demo.jsonl")))
}
