//! Plays a recording at the pace that it was made, on a thread of its own.

use std::io::{Read, Seek};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::recording::{Frame, Recording};
use crate::model::{Snapshot, Text};

/// A gap in a recording is not sat through.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cue {
    /// A multiple of real time; 0 pauses.
    Speed(u32),
    Skip(SignedDuration),
    GoTo(Timestamp),
    Event {
        forwards: bool,
    },
}

pub enum Played {
    Snapshot(Box<Snapshot>),
    /// After a jump: the new present, last, and what led up to it.
    Jumped(Vec<Snapshot>),
    Note(Text),
}

/// With `repeat`, the recording loops and time runs on. `send` returns false to stop.
pub fn play<R: Read + Seek + Send + 'static>(
    recording: Recording<R>,
    repeat: bool,
    send: impl Fn(Played) -> bool + Send + 'static,
) -> mpsc::Sender<Cue> {
    let (sender, cues) = mpsc::channel();
    std::thread::spawn(move || {
        let mut player = Player {
            recording,
            repeat,
            speed: 1,
            offset: 0,
            time: None,
            next: None,
            shift: SignedDuration::ZERO,
        };
        if let Err(error) = player.run(&cues, &send) {
            send(Played::Note(error.into()));
        }
    });
    sender
}

struct Player<R> {
    recording: Recording<R>,
    repeat: bool,
    speed: u32,
    /// Of the snapshot on screen.
    offset: u64,
    time: Option<Timestamp>,
    next: Option<Frame>,
    /// Added to the times of a recording that has looped.
    shift: SignedDuration,
}

impl<R: Read + Seek> Player<R> {
    fn run(&mut self, cues: &mpsc::Receiver<Cue>, send: &impl Fn(Played) -> bool) -> Result<()> {
        self.next = self.recording.next_frame()?;
        let mut shown = Instant::now();
        loop {
            let cue = match self.wait() {
                Some(wait) => cues.recv_timeout(wait.saturating_sub(shown.elapsed())),
                None => cues.recv().map_err(|_| RecvTimeoutError::Disconnected),
            };
            let played = match cue {
                Ok(cue) => self.obey(cue)?,
                Err(RecvTimeoutError::Timeout) => {
                    shown = Instant::now();
                    self.advance()?
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            let damage = self.recording.take_damage().map(|note| Played::Note(note.into()));
            if !played.into_iter().chain(damage).all(send) {
                return Ok(());
            }
        }
    }

    /// `None` while paused or at the end.
    fn wait(&self) -> Option<Duration> {
        let (_, next) = self.next.as_ref()?;
        let Some(time) = self.time else { return Some(Duration::ZERO) };
        let gap =
            Duration::try_from(next.time.duration_since(time)).unwrap_or(Duration::from_secs(1));
        gap.checked_div(self.speed).map(|wait| wait.min(LONGEST_WAIT))
    }

    fn advance(&mut self) -> Result<Option<Played>> {
        let Some((offset, mut snapshot)) = self.next.take() else { return Ok(None) };
        (self.offset, self.time) = (offset, Some(snapshot.time));
        snapshot.time = snapshot.time.saturating_add(self.shift)?;
        snapshot.uptime_ms =
            snapshot.uptime_ms.map(|ms| ms.saturating_add(self.shift.as_millis() as u64));
        self.next = self.recording.next_frame()?;
        if self.next.is_none() && self.repeat {
            let (first, last) = self.recording.span()?;
            self.shift += last.duration_since(first) + SignedDuration::from_secs(1);
            self.next = self.recording.next_frame()?;
        }
        Ok(Some(Played::Snapshot(Box::new(snapshot))))
    }

    fn obey(&mut self, cue: Cue) -> Result<Option<Played>> {
        let offset = match cue {
            Cue::Speed(speed) => {
                self.speed = speed;
                return Ok(None);
            }
            Cue::Skip(by) => {
                let found =
                    self.recording.offset_of(self.time.unwrap_or_default().saturating_add(by)?)?;
                // Skipping forwards always moves, even into a gap longer than the skip.
                Some(
                    self.next
                        .as_ref()
                        .filter(|_| by.is_positive())
                        .map_or(found, |(next, _)| found.max(*next)),
                )
            }
            Cue::GoTo(time) => Some(self.recording.offset_of(time)?),
            Cue::Event { forwards } => self.recording.offset_of_event(self.offset, forwards)?,
        };
        let frames = self.recording.frames_up_to(offset.unwrap_or(self.offset))?;
        self.next = self.recording.next_frame()?;
        if let Some((start, snapshot)) = frames.last() {
            (self.offset, self.time) = (*start, Some(snapshot.time));
        }
        Ok(Some(match offset {
            Some(_) => Played::Jumped(frames.into_iter().map(|(_, snapshot)| snapshot).collect()),
            None => Played::Note("no more events in that direction".into()),
        }))
    }
}
