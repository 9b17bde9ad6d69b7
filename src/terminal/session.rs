//! The dashboard's loop: messages in, effects and frames out.

use std::io::{Read, Seek};
use std::sync::mpsc::Sender;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};
use rustix::process::{Signal, kill_current_process_group};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::input::Input;
use super::{Screen, tasks};
use crate::app::{App, Effect, Message, Mode};
use crate::feed::live::{self, Control, Update};
use crate::feed::player::{self, Cue};
use crate::feed::recorder::Recorder;
use crate::feed::recording::Recording;
use crate::feed::{Origin, demo};

/// News from many hosts, or from a fast replay, shares frames. Keys never wait.
const SHORTEST_FRAME: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_secs(1);
/// How long quitting waits for a change of selection to be saved.
const SAVING_PATIENCE: Duration = Duration::from_secs(2);

/// Where a dashboard's snapshots come from.
pub enum Feed {
    Live(Vec<Origin>, Option<Recorder>),
    Replay(Recording<std::fs::File>),
    Demo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Quit,
    /// By this signal; a terminal that goes away counts as SIGHUP.
    Signalled(Signal),
}

/// Runs until the user quits, a signal ends it, or the terminal goes away.
pub async fn run(app: &mut App, screen: &mut Screen, feed: Feed) -> Result<Ending> {
    let (links, messages) = Links::open(app, feed)?;
    let mut session = Session {
        app,
        screen,
        links,
        messages,
        input: Input::listen()?,
        started: Instant::now(),
        command: None,
    };
    let ending = session.converse().await?;
    let _ = timeout(SAVING_PATIENCE, session.finish_saving()).await;
    Ok(ending)
}

/// The ways to whatever sends messages. Dropping them ends it all.
struct Links {
    sender: mpsc::Sender<Message>,
    hosts: Vec<(Origin, mpsc::UnboundedSender<Control>)>,
    cues: Option<Sender<Cue>>,
    recorder: Option<Recorder>,
    tests: JoinSet<()>,
}

impl Links {
    fn open(app: &App, feed: Feed) -> Result<(Self, mpsc::Receiver<Message>)> {
        let (sender, messages) = mpsc::channel(4);
        let mut links =
            Self { sender, hosts: Vec::new(), cues: None, recorder: None, tests: JoinSet::new() };
        match feed {
            Feed::Live(origins, recorder) => {
                links.recorder = recorder;
                for (host, origin) in origins.into_iter().enumerate() {
                    let wrap = move |update| Message::Feed(host, update);
                    let controls =
                        live::follow(origin.clone(), app.demand(host), links.sender.clone(), wrap);
                    links.hosts.push((origin, controls));
                }
            }
            Feed::Replay(recording) => links.play(recording, false),
            Feed::Demo => links.play(demo::recording()?, true),
        }
        Ok((links, messages))
    }

    fn play(&mut self, recording: Recording<impl Read + Seek + Send + 'static>, repeat: bool) {
        let sender = self.sender.clone();
        let send = move |played| sender.blocking_send(Message::Played(played)).is_ok();
        self.cues = Some(player::play(recording, repeat, send));
    }
}

struct Session<'a> {
    app: &'a mut App,
    screen: &'a mut Screen,
    links: Links,
    messages: mpsc::Receiver<Message>,
    input: Input,
    started: Instant,
    /// The command that has the terminal. Snapshots go on arriving meanwhile.
    command: Option<LocalBoxFuture<'static, Result<()>>>,
}

impl Session<'_> {
    async fn converse(&mut self) -> Result<Ending> {
        let listen = |signal: Signal| unix::signal(SignalKind::from_raw(signal.as_raw()));
        let (mut terminate, mut hang_up) = (listen(Signal::TERM)?, listen(Signal::HUP)?);
        let (mut interrupt, mut quit) = (listen(Signal::INT)?, listen(Signal::QUIT)?);
        let (mut resize, mut resume) = (listen(Signal::WINCH)?, listen(Signal::CONT)?);
        let (mut drawn, mut due) = (self.started, Some(self.started));
        loop {
            let is_lent = self.command.is_some();
            if !is_lent && !self.input.is_waiting() && due.is_some_and(|due| due <= Instant::now())
            {
                drawn = Instant::now();
                due = (!self.screen.draw(self.app)).then_some(drawn + SHORTEST_FRAME / 10);
            }
            let wake = due.or(self.app.needs_ticks().then_some(drawn + TICK)).filter(|_| !is_lent);
            let command = OptionFuture::from(self.command.as_mut());
            let message = tokio::select! {
                biased;
                _ = terminate.recv() => return Ok(Ending::Signalled(Signal::TERM)),
                _ = hang_up.recv() => return Ok(Ending::Signalled(Signal::HUP)),
                // While the terminal is lent, its Ctrl-C is meant for the command.
                _ = interrupt.recv() => if is_lent { continue } else { return Ok(Ending::Signalled(Signal::INT)) },
                _ = quit.recv() => if is_lent { continue } else { return Ok(Ending::Signalled(Signal::QUIT)) },
                event = self.input.next() => match event {
                    Some(event) => Message::Input(event),
                    None => return Ok(Ending::Signalled(Signal::HUP)),
                },
                _ = resize.recv() => { self.screen.forget(); Message::Tick }
                _ = resume.recv() => { if !is_lent { self.screen.resume()?; } Message::Tick }
                Some(outcome) = command => {
                    self.command = None;
                    self.screen.resume()?;
                    outcome.map_or_else(|error| Message::Failure(error.into()), |()| Message::Tick)
                }
                () = sleep_until(wake.unwrap_or(drawn)), if wake.is_some() => Message::Tick,
                Some(message) = self.messages.recv() => message,
            };
            let can_wait = match message {
                Message::Feed(..) => self.app.hosts.len() > 1 || !self.messages.is_empty(),
                Message::Played(player::Played::Snapshot(_)) => self.app.host().heard.is_some(),
                _ => false,
            };
            let frame = if can_wait { drawn + SHORTEST_FRAME } else { drawn };
            due = Some(due.map_or(frame, |due| due.min(frame)));
            for effect in self.update(message) {
                if effect == Effect::Quit {
                    return Ok(Ending::Quit);
                }
                self.carry_out(effect).await?;
            }
        }
    }

    fn update(&mut self, message: Message) -> Vec<Effect> {
        let now = self.started.elapsed();
        if let (Message::Feed(_, Update::Snapshot(snapshot)), Some(recorder)) =
            (&message, &mut self.links.recorder)
            && let Err(error) = recorder.record(snapshot)
        {
            self.app.options.is_recording = recorder.is_writing();
            self.app.update(Message::Failure(error.into()), now);
        }
        self.app.update(message, now)
    }

    async fn carry_out(&mut self, effect: Effect) -> Result<()> {
        let links = &mut self.links;
        match effect {
            Effect::Control(host, control) => _ = links.hosts[host].1.send(control),
            Effect::Cue(cue) => links.cues.iter().for_each(|cues| _ = cues.send(cue)),
            Effect::StartTests(host, arguments) => {
                links.tests = JoinSet::new();
                links.tests.spawn(tasks::test(
                    links.hosts[host].0.clone(),
                    arguments,
                    links.sender.clone(),
                ));
            }
            Effect::StopTests => links.tests.abort_all(),
            Effect::Diagnose(host) => {
                let (origin, sender) = (links.hosts[host].0.clone(), links.sender.clone());
                tokio::spawn(async move {
                    let diagnosis = live::diagnose(&origin).await.map_err(Into::into);
                    sender.send(Message::Diagnosed(host, diagnosis)).await.ok();
                });
            }
            Effect::Run(host, command) => {
                let keyboard = self.input.lend().await;
                self.screen.leave();
                let run = tasks::run(links.hosts[host].0.clone(), command);
                self.command = Some(run.inspect(move |_| drop(keyboard)).boxed_local());
            }
            Effect::Copy(text) => self.screen.send(tasks::copy(&text)),
            Effect::Bell => self.screen.send("\x07".into()),
            Effect::Redraw => self.screen.forget(),
            Effect::Suspend => {
                let _keyboard = self.input.lend().await;
                self.screen.leave();
                kill_current_process_group(Signal::TSTP)?;
                self.screen.resume()?;
            }
            Effect::StartDemo => {
                let mut options = self.app.options.clone();
                (options.filter, options.is_recording) = Default::default();
                *self.app = App::new(options, Mode::Demo, Vec::new());
                (self.links, self.messages) = Links::open(self.app, Feed::Demo)?;
            }
            Effect::Quit => {}
        }
        Ok(())
    }

    /// A key pressed just before `q` must still take effect.
    async fn finish_saving(&mut self) {
        while self.app.has_unsaved_changes()
            && let Some(message) = self.messages.recv().await
        {
            self.update(message);
        }
    }
}
