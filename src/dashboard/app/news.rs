//! What the dashboard does with news from collectors, recordings and tests.

use super::history::{Graphed, History};
use super::host::Sent;
use super::keys::Page;
use super::views::TestRun;
use super::{App, Effect, HostIndex, Mode};
use crate::feed::Update;
use crate::feed::player::Played;
use crate::model::{Event, GpuState, Incident, Snapshot, Test, TestNews, Text, Usage, Verdict};
use crate::protocol::{Numbered, Reply, Request};

impl App {
    pub(super) fn on_update(&mut self, host: HostIndex, update: Update) {
        match update {
            Update::Snapshot(snapshot) => {
                let is_alarming = snapshot.events.iter().any(Event::is_alarming);
                if is_alarming && self.options.settings.bell {
                    self.emit(Effect::Bell);
                }
                self.accept(host, *snapshot);
                self.ask_for_past(host);
            }
            Update::Reply(reply) => return self.on_reply(host, reply),
            Update::Down(why) => {
                if !std::mem::take(&mut self.hosts[host].in_flight).is_empty() {
                    self.outbox.waiting_command = None;
                    self.complain(format!("the last change may not have been made: {why}"));
                }
                self.hosts[host].lose(why);
            }
        }
        self.refresh_lists(host);
    }

    /// Once the first readings are on screen.
    fn ask_for_past(&mut self, index: HostIndex) {
        let is_shown = index == self.shown_host && !self.is_about_fleet();
        let host = &mut self.hosts[index];
        let is_ready = host.gpus().any(|gpu| gpu.state == GpuState::Ok);
        if is_shown && is_ready && !host.has_asked_for_past {
            host.has_asked_for_past = true;
            self.request(Request::Past { readings: History::needs() });
        }
    }

    pub(super) fn on_played(&mut self, played: Played) {
        if let Played::Snapshot { elapsed: now, .. } | Played::Jumped { elapsed: now, .. } = played
            && let Mode::Replay { elapsed, .. } = &mut self.mode
        {
            *elapsed = now;
        }
        match played {
            Played::Snapshot { snapshot, .. } => self.accept(0, *snapshot),
            Played::Jumped { snapshots, .. } => {
                self.hosts[0].forget_past();
                self.views
                    .process_mut()
                    .into_iter()
                    .for_each(|process| process.history = Default::default());
                for snapshot in snapshots {
                    self.accept(0, snapshot);
                }
            }
            Played::Note(text) => self.tell(text),
        }
        self.refresh_lists(0);
    }

    fn accept(&mut self, index: HostIndex, snapshot: Snapshot) {
        let (is_alone, host) = (self.hosts.len() == 1, &mut self.hosts[index]);
        host.was_shown |= index == self.shown_host;
        // The demo's changes are never saved, and must outlive its snapshots.
        host.accept(snapshot, self.mode == Mode::Demo || host.is_saving(), self.now);
        if let Err(mistake) = host.bind_filter()
            && is_alone
        {
            self.outbox.effects.push(Effect::Refuse(mistake.into()));
        }
        if let Some(process) = self.views.process_mut()
            && index == self.shown_host
        {
            let usage = Usage::of(&host.snapshot.gpus, process.key);
            let load = usage.as_ref().and_then(Usage::utilization_percent).map(f64::from);
            let memory = usage.as_ref().and_then(Usage::memory_bytes).map(|bytes| bytes as f64);
            let (now, interval_ms) = (host.snapshot.moment(), host.interval_ms());
            process.history.0[Graphed::Load].record(now, interval_ms, load, &[]);
            process.history.0[Graphed::Memory].record(now, interval_ms, memory, &[]);
        }
    }

    pub(super) fn refresh_lists(&mut self, host: HostIndex) {
        if host == self.shown_host {
            let rows = self.gpu_rows();
            self.overview.gpu_cursor.wait_for(&rows);
            self.refresh_processes();
            if self.views.shows(Page::Queue) {
                self.queue.refresh(&self.hosts[host].kept());
            }
        }
        if !self.fleet.search.is_empty() {
            self.fleet.refresh(&self.hosts);
        }
    }

    fn on_reply(&mut self, index: HostIndex, Numbered { id, message }: Numbered<Reply>) {
        if let Some(process) =
            self.views.process_mut().filter(|process| process.request == Some(id))
        {
            process.found = match message {
                Reply::Inspected(found) => Some(Ok(found)),
                Reply::Failed { why } => Some(Err(why)),
                Reply::Done { .. } | Reply::Past(_) => None,
            };
            return;
        }
        let host = &mut self.hosts[index];
        match (host.in_flight.remove(&id), message) {
            (_, Reply::Past(past)) => host.add_past(past),
            (Some(Sent::Other), Reply::Failed { why }) => self.complain(why),
            (Some(sent), Reply::Failed { why }) => {
                // What `u` would undo is again as it was before the key.
                if let Sent::Undo(change) = sent {
                    host.undo.push(change);
                } else if let Sent::Change { undo } = sent
                    && let Some(place) = host.undo.iter().rposition(|entry| *entry == undo)
                {
                    host.undo.remove(place);
                }
                self.outbox.waiting_command = None;
                self.complain(format!("the selection was not saved: {why}"));
            }
            (Some(_), Reply::Done { note: Some(note) }) => self.tell(note),
            _ => {}
        }
        self.release_command();
    }

    pub(super) fn on_recording_failure(&mut self, why: Text, has_stopped: bool) {
        self.options.is_recording = !has_stopped;
        let host = &mut self.hosts[0];
        host.log(Event::new(
            host.snapshot.time,
            None,
            Incident::RecordingFailed { why: why.clone() },
        ));
        if self.options.settings.bell {
            self.emit(Effect::Bell);
        }
        self.complain(why);
    }

    /// Starts the waiting command, once it would get the GPUs that the screen shows.
    pub(super) fn release_command(&mut self) {
        if !self.has_requests_in_flight() {
            self.outbox.effects.extend(self.outbox.waiting_command.take());
        }
    }

    pub(super) fn begin_tests(&mut self, host: HostIndex) {
        self.tests = TestRun { host, is_running: true, is_shown: true, ..TestRun::default() };
    }

    pub(super) fn on_test_news(&mut self, news: TestNews) {
        match news {
            TestNews::Inventory(_) => {}
            TestNews::Progress(_) if !self.tests.is_running => {}
            TestNews::Progress(progress) => self.tests.progress = Some(progress),
            TestNews::Outcome(outcome) => {
                match (outcome.verdict, outcome.test) {
                    (Verdict::Fail, Test::Doctor) => self.complain(outcome.finding.detail.clone()),
                    (Verdict::Fail, test) if test != Test::Accept => {
                        self.complain(format!("GPU {} failed {test}", outcome.place()));
                    }
                    _ => {}
                }
                self.tests.progress = None;
                self.tests.outcomes.push(outcome);
            }
        }
    }

    pub(super) fn end_tests(&mut self, failure: Option<Text>) {
        self.tests.is_running = false;
        self.tests.progress = None;
        self.tests.failure = failure;
    }
}
