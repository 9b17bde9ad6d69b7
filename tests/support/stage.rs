//! The dashboard's state and drawing with no terminal, clock or collector.

use std::time::Duration;

use crossterm::event::{Event, KeyCode};
use gputop::dashboard::app::{App, Effect, Message, Mode, Options};
use gputop::dashboard::terminal::{Abilities, Colors, Painter};
use gputop::dashboard::theme::Themes;
use gputop::feed::Update;
use gputop::model::Snapshot;
use ratatui::layout::Rect;

pub struct Stage {
    pub app: App,
    pub painter: Painter,
}

impl Stage {
    pub fn new(hosts: &[&str]) -> Self {
        let options = Options {
            settings: Default::default(),
            themes: Themes::with_files("default", []).unwrap(),
            filter: Default::default(),
            read_only: false,
            is_recording: false,
        };
        Self {
            app: App::new(options, Mode::Live, hosts.iter().map(|&host| host.into()).collect()),
            painter: Painter::new(Abilities { colors: Colors::True, unicode: true }),
        }
    }

    pub fn send(&mut self, message: Message) -> Vec<Effect> {
        self.app.update(message, Duration::ZERO)
    }

    pub fn show(&mut self, host: usize, snapshot: Snapshot) {
        self.send(Message::Feed(host, Update::Snapshot(Box::new(snapshot))));
    }

    pub fn press(&mut self, keys: &str) -> Vec<Effect> {
        let code = |key| match key {
            '\r' => KeyCode::Enter,
            '\t' => KeyCode::Tab,
            '\x1b' => KeyCode::Esc,
            letter => KeyCode::Char(letter),
        };
        keys.chars()
            .flat_map(|key| self.send(Message::Input(Event::Key(code(key).into()))))
            .collect()
    }

    /// The bytes for the terminal.
    pub fn paint(&mut self, (columns, rows): (u16, u16)) -> String {
        let (text, geometry) = self.painter.paint(&self.app, Rect::new(0, 0, columns, rows));
        self.send(Message::Drawn(geometry));
        text
    }
}
