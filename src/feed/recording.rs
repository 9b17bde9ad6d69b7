//! Random access to a file of snapshots, with no index: the lines are in time order, so a moment
//! is found by bisecting the file's bytes.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use memchr::memmem;

use crate::model::Snapshot;
use crate::protocol::{self, LINE_TOO_LONG, MAX_LINE_BYTES};

/// How much is searched at a time when looking backwards.
const STRIDE: u64 = 1 << 20;

pub struct Recording<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    position: u64,
    length: u64,
    /// Where the first whole line that could not be read starts.
    damage: Option<u64>,
}

/// A snapshot and where its line starts.
pub type Frame = (u64, Snapshot);

impl Recording<File> {
    pub fn at(path: &Path) -> Result<Self> {
        let opened = File::open(path).map_err(Into::into).and_then(Self::open);
        opened.with_context(|| format!("cannot replay {}", path.display()))
    }
}

impl<R: Read + Seek> Recording<R> {
    /// Checks the first line, so that a file of another kind is refused at once.
    pub fn open(mut source: R) -> Result<Self> {
        let length =
            source.seek(SeekFrom::End(0)).context("a recording must be a file, not a pipe")?;
        let mut recording = Self {
            reader: BufReader::with_capacity(128 << 10, source),
            line: Vec::new(),
            position: 0,
            length,
            damage: None,
        };
        recording.go_to(0)?;
        while recording.read_line()? && recording.line.trim_ascii().is_empty() {}
        ensure!(!recording.line.trim_ascii().is_empty(), "it is empty");
        ensure!(!recording.line.contains(&0), "it is not UTF-8 text");
        protocol::parse_snapshot(&recording.line)?;
        recording.go_to(0)?;
        Ok(recording)
    }

    /// Moves to the first line that starts at or after `offset`.
    pub fn go_to(&mut self, offset: u64) -> Result<()> {
        self.position = self.reader.seek(SeekFrom::Start(offset.saturating_sub(1)))?;
        if offset > 0 {
            self.read_line()?;
        }
        Ok(())
    }

    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        let count =
            (&mut self.reader).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.line)?;
        ensure!(count <= MAX_LINE_BYTES, LINE_TOO_LONG);
        self.position += count as u64;
        Ok(count > 0)
    }

    /// Tells of damaged lines that were passed over since the last call. A cut at the end is none.
    pub fn take_damage(&mut self) -> Option<String> {
        self.damage.take().map(|byte| format!("passed over a damaged line at byte {byte}"))
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame>> {
        self.find(u64::MAX, false)
    }

    /// The next snapshot that starts before `end`. Damaged lines, such as a last line that was
    /// cut short, are passed over.
    fn find(&mut self, end: u64, needs_events: bool) -> Result<Option<Frame>> {
        let events = memmem::Finder::new(b"\"events\"");
        loop {
            let start = self.position;
            if start >= end || !self.read_line()? {
                return Ok(None);
            }
            if self.line.trim_ascii().is_empty()
                || needs_events && events.find(&self.line).is_none()
            {
                continue;
            }
            match protocol::parse_snapshot(&self.line) {
                Ok(snapshot) if needs_events && snapshot.events.is_empty() => {}
                Ok(snapshot) => return Ok(Some((start, snapshot))),
                Err(_) if self.line.ends_with(b"\n") => _ = self.damage.get_or_insert(start),
                Err(_) => {}
            }
        }
    }

    /// The last snapshot that starts before `end`.
    fn find_backwards(&mut self, mut end: u64, needs_events: bool) -> Result<Option<Frame>> {
        while end > 0 {
            let start = end.saturating_sub(STRIDE);
            self.go_to(start)?;
            let mut last = None;
            while let Some(frame) = self.find(end, needs_events)? {
                last = Some(frame);
            }
            if last.is_some() {
                return Ok(last);
            }
            end = start;
        }
        Ok(None)
    }

    /// The times of the first and last snapshots.
    pub fn span(&mut self) -> Result<(Timestamp, Timestamp)> {
        let last = self.find_backwards(self.length, false)?;
        self.go_to(0)?;
        let first = self.next_frame()?;
        self.go_to(0)?;
        first
            .zip(last)
            .map(|(first, last)| (first.1.time, last.1.time))
            .context("it holds no snapshot")
    }

    pub fn last(&mut self) -> Result<Snapshot> {
        let offset = self.offset_of(Timestamp::MAX)?;
        self.go_to(offset)?;
        Ok(self.next_frame()?.context("it holds no snapshot")?.1)
    }

    /// Where the last snapshot at or before `time` starts, or else the first.
    pub fn offset_of(&mut self, time: Timestamp) -> Result<u64> {
        let (mut best, mut low, mut high) = (0, 0, self.length);
        while low < high {
            let middle = low + (high - low) / 2;
            self.go_to(middle)?;
            match self.find(high, false)? {
                Some((start, snapshot)) if snapshot.time <= time => {
                    (best, low) = (start, self.position)
                }
                _ => high = middle,
            }
        }
        Ok(best)
    }

    /// Where the nearest snapshot with events starts, after or before the one at `offset`.
    pub fn offset_of_event(&mut self, offset: u64, forwards: bool) -> Result<Option<u64>> {
        let frame = if forwards {
            self.go_to(offset + 1)?;
            self.find(u64::MAX, true)?
        } else {
            self.find_backwards(offset, true)?
        };
        Ok(frame.map(|(start, _)| start))
    }

    /// The snapshot at `offset`, after as many earlier ones as fill the graphs quickly.
    pub fn frames_up_to(&mut self, offset: u64) -> Result<Vec<Frame>> {
        self.go_to(offset.saturating_sub(2 * STRIDE))?;
        std::iter::from_fn(|| self.find(offset + 1, false).transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{machine, seeded};
    use crate::model::{Event, EventKind};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// One snapshot every ten seconds, with an event in every fourth.
    fn night(count: i64) -> Vec<u8> {
        let line = |step: i64| {
            let time = at(10 * step);
            let events = Vec::from_iter((step % 4 == 3).then(|| Event {
                time,
                gpu: 0,
                kind: EventKind::Job,
                text: "started".into(),
            }));
            protocol::to_line(&Snapshot { time, events, ..machine(&[]) }).unwrap()
        };
        (0..count).flat_map(line).collect()
    }

    fn time_at(recording: &mut Recording<Cursor<Vec<u8>>>, offset: u64) -> Timestamp {
        recording.frames_up_to(offset).unwrap().last().unwrap().1.time
    }

    #[test]
    fn events_are_found_in_both_directions() {
        let mut recording = Recording::open(Cursor::new(night(10))).unwrap();
        let middle = recording.offset_of(at(50)).unwrap();
        let [earlier, later] = [false, true]
            .map(|forwards| recording.offset_of_event(middle, forwards).unwrap().unwrap());
        assert_eq!(
            (time_at(&mut recording, earlier), time_at(&mut recording, later)),
            (at(30), at(70))
        );
        assert_eq!(recording.offset_of_event(later, true).unwrap(), None);
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = Recording::open(Cursor::new(vec![b'x'; MAX_LINE_BYTES + 2])).err().unwrap();
        assert_eq!(error.to_string(), LINE_TOO_LONG);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_moment_of_a_file_cut_anywhere_is_found(count in 2..30_i64, cut in 2..200_usize, second in -5..320_i64) {
            let mut bytes = night(count);
            bytes.truncate(bytes.len() - cut);
            let mut recording = Recording::open(Cursor::new(bytes)).unwrap();
            let last = 10 * (count - 2);
            prop_assert_eq!(recording.span().unwrap(), (at(0), at(last)));
            let offset = recording.offset_of(at(second)).unwrap();
            prop_assert_eq!(time_at(&mut recording, offset), at((second / 10 * 10).clamp(0, last)));
        }
    }
}
