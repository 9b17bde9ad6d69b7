//! The terminal's input, and its end.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use crossterm::event::{self, Event};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

pub struct Input {
    /// `None` says that the terminal has gone.
    events: mpsc::UnboundedReceiver<Option<Event>>,
    /// Held by whoever may read the terminal.
    gate: Arc<Mutex<()>>,
}

impl Input {
    pub fn listen() -> io::Result<Self> {
        // The same choice as crossterm's.
        let terminal = Arc::new(match io::stdin().is_terminal() {
            true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            false => File::open("/dev/tty")?,
        });
        let ((sender, events), gate) = (mpsc::unbounded_channel(), Arc::new(Mutex::new(())));

        // crossterm spins for ever on a terminal that has gone, so another thread watches for that.
        let (watched, alarm) = (terminal.clone(), sender.clone());
        std::thread::spawn(move || {
            while wait_for(&watched, PollFlags::empty()) {}
            alarm.send(None)
        });
        let reader_gate = gate.clone();
        std::thread::spawn(move || {
            while wait_for(&terminal, PollFlags::IN) {
                let _reading = reader_gate.blocking_lock();
                while has_event() {
                    let _ = sender.send(event::read().ok());
                }
            }
        });
        Ok(Self { events, gate })
    }

    /// `None` once the terminal has gone.
    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await.flatten()
    }

    pub fn is_waiting(&self) -> bool {
        !self.events.is_empty()
    }

    /// Leaves the keyboard to another program, for as long as the guard lives.
    pub async fn lend(&self) -> OwnedMutexGuard<()> {
        self.gate.clone().lock_owned().await
    }
}

/// crossterm looks at the keys that it has already read only while there is time left. So a thread
/// that is kept off its core for a moment hears of none, and they would wait for the next key.
fn has_event() -> bool {
    let poll = || event::poll(Duration::from_millis(1)).unwrap_or(false);
    poll() || poll()
}

/// False once the terminal has hung up.
fn wait_for(terminal: &File, wanted: PollFlags) -> bool {
    let mut watched = [PollFd::new(terminal, wanted)];
    let _may_be_interrupted = poll(&mut watched, None);
    !watched[0].revents().intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL)
}
