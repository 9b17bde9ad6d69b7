//! What goes into the dashboard's state, and what it asks the world to do.

use crossterm::event::Event;
use ratatui::layout::Rect;

use super::keys::Action;
use crate::feed::Update;
use crate::feed::live::Control;
use crate::feed::player::{Playback, Played};
use crate::model::{Diagnosis, TestNews, Text};
use crate::settings::ProcessColumn;

/// A position in the dashboard's list of hosts.
pub type HostIndex = usize;

pub enum Message {
    Input(Event),
    Feed(HostIndex, Update),
    Played(Played),
    Test(TestNews),
    /// With the reason, if it ended before giving any result.
    TestsEnded(Option<Text>),
    Diagnosed(HostIndex, Result<Diagnosis, Text>),
    /// A snapshot did not reach the recording.
    RecordingFailed {
        why: Text,
        has_stopped: bool,
    },
    Failure(Text),
    Drawn(Geometry),
    /// Only time has passed.
    Tick,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Control(HostIndex, Control),
    Playback(Playback),
    /// With the arguments of `gputop test`.
    StartTests(HostIndex, Vec<String>),
    StopTests,
    Diagnose(HostIndex),
    /// Lends the terminal to a command, or with none to a shell.
    Run(HostIndex, Option<String>),
    Copy(String),
    Bell,
    Redraw,
    Suspend,
    StartDemo,
    Quit,
    /// Quits because of this mistake in the flags.
    Refuse(Text),
}

/// What the last frame put where, for the mouse and for scrolling.
#[derive(Clone, Debug, Default)]
pub struct Geometry {
    /// A later one lies on top.
    pub targets: Vec<(Rect, Target)>,
    /// Rows on screen of whatever has the focus.
    pub page: usize,
    pub last_scroll: usize,
    /// How far it can be scrolled sideways.
    pub last_sideways: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Pane(Pane),
    Row(Pane, usize),
    Sort(ProcessColumn),
    Hint(Action),
    MenuItem(usize),
}

/// A list with a cursor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pane {
    #[default]
    Gpus,
    Processes,
    Hosts,
    Queue,
}
