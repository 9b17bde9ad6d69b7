//! The dashboard's loop: messages in, effects and frames out.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use jiff::tz::TimeZone;
use rustix::process::{Signal, kill_current_process_group};
use tokio::sync::{OwnedMutexGuard, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::input::Input;
use super::senders::{Feed, Senders};
use super::signals::Signals;
use super::{Screen, tasks};
use crate::dashboard::app::{App, Effect, Message};
use crate::feed::Update;
use crate::feed::player::Played;
use crate::feed::recorder::Recorder;
use crate::model::{Snapshot, Text};
use crate::report::HostFilter;

/// News from many hosts, or from a fast replay, shares frames. Keys never wait.
const SHORTEST_FRAME: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_secs(1);
/// How long quitting waits for the collector to carry out what it was sent.
const SAVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    Quit,
    /// Because of this mistake in the flags.
    Refused(Text),
    /// By this signal; a terminal that goes away counts as SIGHUP.
    Signalled(Signal),
}

/// Runs until the user quits, a signal ends it, or the terminal goes away.
pub async fn run(
    app: &mut App,
    screen: &mut Screen,
    feed: Feed,
    recorder: Option<&mut Recorder>,
) -> Result<Exit> {
    let filter = HostFilter::new(app.options.filter.clone());
    let (senders, messages) = Senders::open(app, feed)?;
    // Finding it takes a millisecond, in which the collectors are already starting.
    app.time_zone = TimeZone::system();
    let started = Instant::now();
    let mut event_loop = EventLoop {
        app,
        screen,
        senders,
        recording: recorder.map(|recorder| (recorder, filter)),
        messages,
        input: Input::listen()?,
        started,
        signals: Signals::listen()?,
        owner: TerminalOwner::Dashboard,
        drawn: started,
        due: Some(started),
    };
    let ending = event_loop.run().await?;
    let _ = timeout(SAVE_TIMEOUT, event_loop.finish_saving()).await;
    Ok(ending)
}

/// Who has the terminal. Snapshots go on arriving whoever does.
enum TerminalOwner {
    Dashboard,
    Command(LocalBoxFuture<'static, Result<()>>),
    /// It is taken back once this process is in the foreground; sooner would stop the process.
    Shell {
        _keyboard: OwnedMutexGuard<()>,
    },
}

impl TerminalOwner {
    async fn command_ended(&mut self) -> Result<()> {
        match self {
            Self::Command(command) => command.await,
            Self::Dashboard | Self::Shell { .. } => std::future::pending().await,
        }
    }
}

struct EventLoop<'a> {
    app: &'a mut App,
    screen: &'a mut Screen,
    senders: Senders,
    /// A recording holds only what the filter keeps.
    recording: Option<(&'a mut Recorder, HostFilter)>,
    messages: mpsc::Receiver<Message>,
    input: Input,
    signals: Signals,
    owner: TerminalOwner,
    started: Instant,
    drawn: Instant,
    /// When the next frame is, if anything has changed.
    due: Option<Instant>,
}

impl EventLoop<'_> {
    async fn run(&mut self) -> Result<Exit> {
        loop {
            let wake = self.draw_if_due()?;
            let message = match self.next_message(wake).await {
                Continue(Some(message)) => message,
                Continue(None) => continue,
                Break(signal) => return Ok(Exit::Signalled(signal)),
            };
            let can_wait = match message {
                Message::Feed(..) => self.app.hosts.len() > 1 || !self.messages.is_empty(),
                Message::Played(Played::Snapshot { .. }) => self.app.host().heard.is_some(),
                _ => false,
            };
            let frame = if can_wait { self.drawn + SHORTEST_FRAME } else { self.drawn };
            self.due = Some(self.due.map_or(frame, |due| due.min(frame)));
            for effect in self.update(message) {
                if let Break(ending) = self.carry_out(effect).await? {
                    return Ok(ending);
                }
            }
        }
    }

    /// Returns when to look again, even if nothing happens.
    fn draw_if_due(&mut self) -> Result<Option<Instant>> {
        let now = Instant::now();
        match self.owner {
            TerminalOwner::Command(_) => return Ok(None),
            TerminalOwner::Shell { .. } if !is_in_foreground() => {
                return Ok(Some(now + SHORTEST_FRAME));
            }
            TerminalOwner::Shell { .. } => {
                self.screen.resume()?;
                self.owner = TerminalOwner::Dashboard;
                self.due = Some(now);
            }
            TerminalOwner::Dashboard => {}
        }
        if !self.input.is_waiting() && self.due.is_some_and(|due| due <= now) {
            self.drawn = now;
            match self.screen.draw(self.app) {
                Some(geometry) => {
                    self.due = None;
                    self.app.update(Message::Drawn(geometry), self.app.now);
                }
                None => self.due = Some(now + SHORTEST_FRAME / 10),
            }
        }
        Ok(self.due.or(self.app.needs_ticks().then_some(self.drawn + TICK)))
    }

    /// Breaks with the signal that ends the dashboard.
    async fn next_message(
        &mut self,
        wake: Option<Instant>,
    ) -> ControlFlow<Signal, Option<Message>> {
        let is_own = matches!(self.owner, TerminalOwner::Dashboard);
        Continue(tokio::select! {
            biased;
            signal = self.signals.next() => return self.on_signal(signal).await,
            event = self.input.next() => match event {
                // Keys typed ahead of a command were not meant for the dashboard.
                Some(event) => is_own.then_some(Message::Input(event)),
                None => return Break(Signal::HUP),
            },
            outcome = self.owner.command_ended() => {
                self.step_away().await;
                outcome.err().map(|error| Message::Failure(error.into()))
            }
            () = sleep_until(wake.unwrap_or(self.drawn)), if wake.is_some() => Some(Message::Tick),
            message = self.messages.recv() => message,
        })
    }

    async fn on_signal(&mut self, signal: Signal) -> ControlFlow<Signal, Option<Message>> {
        match (signal, &self.owner) {
            (Signal::WINCH, _) => self.screen.forget(),
            (Signal::CONT, TerminalOwner::Dashboard) => self.step_away().await,
            // While the terminal is lent, its Ctrl-C is meant for the command.
            (Signal::CONT, _) | (Signal::INT | Signal::QUIT, TerminalOwner::Command(_)) => {}
            _ => return Break(signal),
        }
        Continue(Some(Message::Tick))
    }

    /// The keyboard, whoever had it.
    async fn take_keyboard(&mut self) -> OwnedMutexGuard<()> {
        self.owner = TerminalOwner::Dashboard;
        self.input.lend().await
    }

    async fn step_away(&mut self) {
        self.owner = TerminalOwner::Shell { _keyboard: self.take_keyboard().await };
    }

    fn update(&mut self, message: Message) -> Vec<Effect> {
        let now = self.started.elapsed();
        let failure = match &message {
            Message::Feed(_, Update::Snapshot(snapshot)) => self.record(snapshot),
            _ => None,
        };
        let messages = [message].into_iter().chain(failure);
        messages.flat_map(|message| self.app.update(message, now)).collect()
    }

    /// Returns the news that it failed, if it did.
    fn record(&mut self, snapshot: &Snapshot) -> Option<Message> {
        let (recorder, filter) = self.recording.as_mut()?;
        let mut kept = snapshot.clone();
        // The dashboard itself reports a GPU that is not there.
        let _ = filter.apply(&mut kept);
        if !filter.has_found_gpus() {
            return None;
        }
        let why = recorder.record(kept).err()?;
        Some(Message::RecordingFailed { why, has_stopped: !recorder.is_writing() })
    }

    async fn carry_out(&mut self, effect: Effect) -> Result<ControlFlow<Exit>> {
        let senders = &mut self.senders;
        match effect {
            Effect::Control(host, control) => senders.control(host, control),
            Effect::Playback(playback) => senders.control_playback(playback),
            Effect::StartTests(host, arguments) => senders.start_tests(host, arguments),
            Effect::StopTests => senders.stop_tests(),
            Effect::Diagnose(host) => senders.diagnose(host),
            Effect::Run(host, command) => {
                let run = tasks::run(senders.origin(host), command);
                let keyboard = self.take_keyboard().await;
                self.screen.leave();
                self.owner =
                    TerminalOwner::Command(run.inspect(move |_| drop(keyboard)).boxed_local());
            }
            Effect::Copy(text) => self.screen.send(tasks::copy(&text)),
            Effect::Bell => self.screen.send("\x07".into()),
            Effect::Redraw => self.screen.forget(),
            Effect::Suspend => {
                self.step_away().await;
                self.screen.leave();
                kill_current_process_group(Signal::TSTP)?;
            }
            Effect::StartDemo => {
                (self.senders, self.messages) = Senders::open(self.app, Feed::Demo)?
            }
            Effect::Quit => return Ok(Break(Exit::Quit)),
            Effect::Refuse(mistake) => return Ok(Break(Exit::Refused(mistake))),
        }
        Ok(Continue(()))
    }

    /// A key pressed just before `q` must still take effect.
    async fn finish_saving(&mut self) {
        while self.app.has_requests_in_flight()
            && let Some(message) = self.messages.recv().await
        {
            self.update(message);
        }
    }
}

fn is_in_foreground() -> bool {
    let owner = rustix::termios::tcgetpgrp(std::io::stdout()).ok();
    owner.is_none_or(|owner| owner.as_raw_pid() == nix::unistd::getpgrp().as_raw())
}
