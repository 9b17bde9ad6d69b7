//! What each action does.

use std::time::Duration;

use jiff::SignedDuration;

use super::dialog::Question;
use super::keys::{Action, Motion, Page, Reach};
use super::processes::{ProcessList, Row};
use super::{App, Effect, Mode, Options, Pane, ProcessView, SIDEWAYS_COLUMNS, View, Zoom};
use crate::feed::live::Control;
use crate::feed::player::Playback;
use crate::model::Standing;
use crate::protocol::Request;

const INTERVALS_MS: [u64; 9] = [100, 250, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000];
const SPEEDS: [u32; 7] = [1, 2, 5, 10, 30, 60, 300];
const ZOOMS: [Zoom; 7] = [
    Zoom::Step { ms: 20 },
    Zoom::Step { ms: 200 },
    Zoom::Auto,
    Zoom::Span { seconds: 600 },
    Zoom::Span { seconds: 3600 },
    Zoom::Span { seconds: 6 * 3600 },
    Zoom::Span { seconds: 24 * 3600 },
];

impl App {
    /// Why an action cannot be taken now.
    pub fn refusal(&self, action: Action) -> Option<&'static str> {
        let (reach, host) = (action.reach(), self.host());
        let changes = matches!(reach, Reach::Selects | Reach::Acts);
        Some(match (self.mode, action) {
            (Mode::Replay { .. }, _) if reach != Reach::None => {
                "this is a replay, so nothing can be changed"
            }
            _ if changes && self.options.read_only => "--read-only disables this",
            (Mode::Demo, _) if matches!(reach, Reach::Asks | Reach::Acts) => {
                "the demo launches and signals nothing"
            }
            (Mode::Demo, Action::Pace(_)) => "the demo's speed is fixed",
            (Mode::Live, _) if changes && self.is_paused => "paused; press z to resume",
            (Mode::Live, _) if changes && host.down.is_some() => "this host is not connected",
            (_, Action::Demo) if host.is_starting() => "still looking for GPUs",
            (_, Action::Demo) if self.hosts.len() > 1 || self.options.is_recording => {
                "`gputop --demo` plays the demo"
            }
            (_, Action::Open(Page::Why | Page::Queue | Page::Topology | Page::Doctor))
                if self.is_about_fleet() =>
            {
                "open a host first"
            }
            _ => return None,
        })
    }

    pub(super) fn act(&mut self, action: Action) {
        if let Some(why) = self.refusal(action) {
            return self.tell(why);
        }
        match action {
            Action::Move(motion) => self.shift(motion),
            Action::Sideways(steps) => self.scroll_sideways(steps),
            Action::NextPane if self.overview.pane == Pane::Gpus => self.focus(Pane::Processes),
            Action::NextPane => self.focus(Pane::Gpus),
            Action::InDepth => self.overview.is_in_depth ^= true,
            Action::Details => self.open_details(),
            Action::Back => self.back(),
            Action::Open(page) => self.open_page(page),
            Action::Zoom(steps) => {
                let current = ZOOMS.iter().position(|&zoom| zoom == self.zoom).unwrap_or(0);
                self.zoom = ZOOMS[Motion::Lines(steps).apply(current, ZOOMS.len() - 1, 1)];
            }
            Action::NextTheme => {
                let name = self.options.themes.cycle().clone();
                self.tell(format!("theme {name}; `theme = \"{name}\"` in config.toml keeps it"));
            }
            Action::Pause => self.toggle_pause(),
            Action::Pace(steps) => self.change_pace(steps > 0),
            Action::Mask => self.toggle_under_cursor(Standing::Masked),
            Action::Pin => self.toggle_under_cursor(Standing::Pinned),
            Action::MaskIndex(index) => self.toggle_mask_of(index),
            Action::MaskDisplay => self.mask_display(),
            Action::Reset => self.reset_selection(),
            Action::Undo => self.undo_selection(),
            Action::Copy => self.copy_export_line(),
            Action::AddHook => self.offer_hook(),
            Action::Cancel => self.offer_cancel(),
            Action::Shell => self.ask(Question::Command),
            Action::Test => self.open_test_menu(),
            Action::Signal => self.open_signal_menu(),
            Action::Filter if matches!(self.view(), View::Fleet) => self.ask(Question::HostSearch),
            Action::Filter => self.ask(Question::ProcessSearch),
            Action::GoTo => self.ask(Question::Time),
            Action::Sort(steps) => self.sort_by_neighbour(steps),
            Action::Reverse => self.rearrange(|list| list.reversed ^= true),
            Action::Tree => self.rearrange(|list| list.tree ^= true),
            Action::Mark => self.toggle_mark(),
            Action::WholeEnvironment => {
                self.views
                    .process_mut()
                    .into_iter()
                    .for_each(|process| process.whole_environment ^= true);
                self.inspect();
            }
            Action::Skip { seconds } => {
                self.control_playback(Playback::Skip(SignedDuration::from_secs(seconds)))
            }
            Action::Event { forwards } => self.control_playback(Playback::Event { forwards }),
            Action::Demo => self.start_demo(),
            Action::Redraw => self.emit(Effect::Redraw),
            Action::Suspend => self.emit(Effect::Suspend),
            Action::Quit => self.emit(Effect::Quit),
        }
    }

    pub(super) fn control_playback(&mut self, playback: Playback) {
        self.emit(Effect::Playback(playback));
    }

    pub(super) fn rearrange(&mut self, change: impl FnOnce(&mut ProcessList)) {
        change(&mut self.overview.processes);
        self.refresh_processes();
    }

    fn sort_by_neighbour(&mut self, steps: isize) {
        let columns = &self.options.settings.process_columns;
        let current = columns.iter().position(|&column| column == self.overview.processes.sort);
        let next = current.map_or(0, |current| current as isize + steps);
        if let Some(next) = next.checked_rem_euclid(columns.len() as isize) {
            let column = columns[next as usize];
            self.rearrange(|list| list.sort_by(column));
        }
    }

    fn toggle_mark(&mut self) {
        self.overview.processes.toggle_mark();
        self.shift(Motion::Lines(1));
    }

    fn start_demo(&mut self) {
        let options =
            Options { filter: Default::default(), is_recording: false, ..self.options.clone() };
        *self = Self::new(options, Mode::Demo, Vec::new());
        self.emit(Effect::StartDemo);
    }

    /// No further than there is text.
    fn scroll_sideways(&mut self, steps: isize) {
        let (columns, last) = match self.view() {
            View::Main => {
                let processes = self.host().gpus().flat_map(|gpu| &gpu.processes);
                let lengths = processes.map(|process| process.command_line().chars().count());
                let longest = lengths.max().unwrap_or(0);
                (&mut self.overview.processes.sideways, longest)
            }
            _ => (&mut self.views.scroll_mut().columns, self.geometry.last_sideways),
        };
        let last = last.next_multiple_of(SIDEWAYS_COLUMNS);
        let step = steps * SIDEWAYS_COLUMNS as isize;
        *columns = (*columns).min(last).saturating_add_signed(step).min(last);
    }

    fn shift(&mut self, motion: Motion) {
        let page = self.geometry.page.max(1);
        match (self.view(), self.overview.pane) {
            (View::Fleet, _) => self.fleet.cursor.shift(motion, page, &self.fleet.rows),
            (View::Page(Page::Queue), _) => self.queue.shift(motion, page),
            (View::Main, Pane::Processes) => {
                self.overview.processes.cursor.shift(motion, page, &self.overview.processes.rows);
            }
            (View::Main, _) if self.device().is_some() => {
                let rows = self.gpu_rows();
                self.overview.gpu_cursor.shift(motion, page, &rows);
            }
            _ => {
                let scroll = self.views.scroll_mut();
                scroll.lines = motion.apply(scroll.lines, self.geometry.last_scroll, page);
            }
        }
    }

    fn open_page(&mut self, page: Page) {
        if self.views.shows(page) {
            return self.views.close();
        }
        if page == Page::Doctor {
            self.hosts[self.shown_host].diagnosis = None;
            self.emit(Effect::Diagnose(self.shown_host));
        }
        self.views.open(View::Page(page));
        self.refresh_lists(self.shown_host);
    }

    fn open_details(&mut self) {
        match (self.view(), self.overview.pane) {
            (View::Fleet, _) => {
                let Some(&host) = self.fleet.cursor.item() else { return };
                self.shown_host = host;
                self.overview = Default::default();
                self.refresh_lists(host);
                self.views.open(View::Main);
            }
            (_, Pane::Processes) => {
                let key = match self.overview.processes.cursor.item() {
                    Some(&Row::Process(key)) => key,
                    Some(&Row::Job(job)) => return self.rearrange(|list| list.toggle_fold(job)),
                    None => return,
                };
                let process = ProcessView {
                    key,
                    history: Default::default(),
                    whole_environment: false,
                    found: None,
                    request: None,
                };
                self.views.open(View::Process(Box::new(process)));
                self.inspect();
            }
            _ => self.views.open(View::Gpu),
        }
    }

    fn inspect(&mut self) {
        let is_connected = self.mode == Mode::Live && !self.is_paused && self.host().down.is_none();
        let Some(view) = self.views.process_mut() else { return };
        let request =
            Request::Inspect { process: view.key, whole_environment: view.whole_environment };
        let id = is_connected.then(|| self.request(request));
        if let Some(view) = self.views.process_mut() {
            view.request = id;
            view.found = (!is_connected).then(|| Err("it is not being watched live".into()));
        }
    }

    fn back(&mut self) {
        let list = &self.overview.processes;
        let has_test_in_view = self.shows_tests() || self.views.shows(Page::Results);
        match self.view() {
            _ if self.tests.is_running && has_test_in_view => {
                self.emit(Effect::StopTests);
                self.end_tests(Some("stopped".into()));
            }
            View::Main if self.shows_tests() => self.tests.is_shown = false,
            View::Main if !list.search.is_empty() || !list.marked.is_empty() => {
                self.rearrange(|list| {
                    list.search.clear();
                    list.marked.clear();
                });
            }
            View::Fleet => {
                self.fleet.search.clear();
                self.fleet.refresh(&self.hosts);
            }
            _ if self.views.has_any_below() => self.views.close(),
            _ => self.overview.pane = Pane::Gpus,
        }
    }

    fn toggle_pause(&mut self) {
        // Ending the collector now could lose the change.
        if self.has_requests_in_flight() {
            return self.tell("the last change is still being made");
        }
        self.is_paused ^= true;
        let control = if self.is_paused { Control::Pause } else { Control::Resume };
        let speed = |playing| Playback::Speed(if self.is_paused { 0 } else { playing });
        match self.mode {
            Mode::Demo => self.control_playback(speed(1)),
            Mode::Replay { speed: playing, .. } => self.control_playback(speed(playing)),
            Mode::Live => {
                let to_host = |host| Effect::Control(host, control.clone());
                self.outbox.effects.extend((0..self.hosts.len()).map(to_host));
                if !self.is_paused {
                    self.hosts.iter_mut().for_each(|host| host.lose("starting again".into()));
                    self.refresh_lists(self.shown_host);
                }
            }
        }
    }

    fn change_pace(&mut self, up: bool) {
        if let Mode::Replay { speed, .. } = &mut self.mode {
            *speed = neighbour(&SPEEDS, *speed, up);
            let playback = Playback::Speed(*speed);
            self.is_paused = false;
            return self.control_playback(playback);
        }
        let interval = &mut self.options.settings.interval.0;
        *interval = neighbour(&INTERVALS_MS.map(Duration::from_millis), *interval, up);
        let seconds = interval.as_secs_f32();
        self.tell(format!("a reading every {seconds} s"));
        (0..self.hosts.len()).for_each(|host| self.renew_demand(host));
    }
}

/// The next of the ascending `steps` above or below `current`, or `current` at the end.
fn neighbour<T: Copy + Ord>(steps: &[T], current: T, up: bool) -> T {
    let mut steps = steps.iter().copied();
    let next =
        if up { steps.find(|&step| step > current) } else { steps.rfind(|&step| step < current) };
    next.unwrap_or(current)
}
