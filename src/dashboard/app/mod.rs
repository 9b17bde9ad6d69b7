//! The dashboard's state. [`App::update`] does no I/O and reads no clock: it returns effects.

mod actions;
pub mod cursor;
pub mod dialog;
pub mod fleet;
pub mod history;
pub mod host;
mod input;
pub mod keys;
mod message;
mod news;
pub mod processes;
pub mod queue;
mod selecting;
pub mod views;

use std::time::Duration;

use jiff::tz::TimeZone;

use self::cursor::Cursor;
use self::dialog::Dialog;
use self::fleet::Fleet;
use self::host::{Host, Sent};
use self::keys::{Page, Scope};
pub use self::message::{Effect, Geometry, HostIndex, Message, Pane, Target};
use self::queue::QueueList;
use self::views::{Overview, TestRun, Views};
pub use self::views::{ProcessView, View};
use crate::dashboard::theme::Themes;
use crate::feed::live::Control;
use crate::feed::timeline::Extent;
use crate::model::{Device, Fact, Gpu, GpuId, Metric, Needs, Process, Runtime, Text};
use crate::protocol::{Demand, Focus, Numbered, Request, RequestId};
use crate::report::Filter;
use crate::settings::{GpuColumn, Settings};

/// How far a key scrolls text sideways.
pub const SIDEWAYS_COLUMNS: usize = 12;
const NOTICE_TIME: Duration = Duration::from_secs(6);

/// What the dashboard is started with.
#[derive(Clone)]
pub struct Options {
    pub settings: Settings,
    pub themes: Themes,
    pub filter: Filter,
    pub read_only: bool,
    pub is_recording: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Live,
    Demo,
    Replay { extent: Extent, elapsed: Duration, speed: u32 },
}

/// How much time a graph shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Zoom {
    Step {
        ms: i64,
    },
    /// A column for each interval, or less while that would leave the graph part empty.
    #[default]
    Auto,
    Span {
        seconds: i64,
    },
}

/// A line in place of the footer, for a while.
pub struct Notice {
    pub text: Text,
    pub is_error: bool,
    until: Duration,
}

/// Panes read its fields, and only [`App::update`] changes them.
pub struct App {
    pub options: Options,
    pub time_zone: TimeZone,
    pub mode: Mode,
    /// Never empty.
    pub hosts: Vec<Host>,
    /// The host that every view but the fleet's shows.
    pub shown_host: HostIndex,
    pub views: Views,
    pub fleet: Fleet,
    pub overview: Overview,
    /// Kept up only while its page is open.
    pub queue: QueueList,
    pub tests: TestRun,
    pub dialog: Option<Dialog>,
    pub notice: Option<Notice>,
    pub zoom: Zoom,
    pub is_paused: bool,
    /// Since the dashboard started.
    pub now: Duration,
    geometry: Geometry,
    outbox: Outbox,
}

/// What is on its way out of the dashboard.
#[derive(Default)]
struct Outbox {
    effects: Vec<Effect>,
    last_request: RequestId,
    /// A command that must not start before the selection on screen is saved.
    waiting_command: Option<Effect>,
    /// The last host whose selection was changed from here.
    changed_host: Option<HostIndex>,
}

impl App {
    /// With no `aliases`, the one host is this machine or a recording.
    pub fn new(options: Options, mode: Mode, aliases: Vec<Text>) -> Self {
        let host = |alias| Host::new(alias, options.filter.clone());
        let mut hosts: Vec<_> = aliases.into_iter().map(Some).map(host).collect();
        if hosts.is_empty() {
            hosts.push(host(None));
        }
        let mut app = Self {
            options,
            time_zone: TimeZone::UTC,
            mode,
            views: Views::new(if hosts.len() > 1 { View::Fleet } else { View::Main }),
            hosts,
            shown_host: 0,
            fleet: Fleet::default(),
            overview: Overview::default(),
            queue: QueueList::default(),
            tests: TestRun::default(),
            dialog: None,
            notice: None,
            zoom: Zoom::Auto,
            is_paused: false,
            now: Duration::ZERO,
            geometry: Geometry::default(),
            outbox: Outbox::default(),
        };
        app.fleet.refresh(&app.hosts);
        for host in 0..app.hosts.len() {
            app.hosts[host].demand = Some(app.demand(host));
        }
        app
    }

    pub fn update(&mut self, message: Message, now: Duration) -> Vec<Effect> {
        self.now = now;
        self.notice.take_if(|notice| notice.until <= now);
        match message {
            Message::Input(event) => self.on_input(event),
            Message::Feed(host, update) => self.on_update(host, update),
            Message::Played(played) => self.on_played(played),
            Message::Test(news) => self.on_test_news(news),
            Message::TestsEnded(failure) => self.end_tests(failure),
            Message::Diagnosed(host, diagnosis) => self.hosts[host].diagnosis = Some(diagnosis),
            Message::RecordingFailed { why, has_stopped } => {
                self.on_recording_failure(why, has_stopped)
            }
            Message::Failure(text) => self.complain(text),
            Message::Drawn(geometry) => self.geometry = geometry,
            Message::Tick => {}
        }
        self.renew_demand(self.shown_host);
        std::mem::take(&mut self.outbox.effects)
    }

    pub fn view(&self) -> &View {
        self.views.top()
    }

    /// The last host whose selection was changed from here.
    pub fn changed_host(&self) -> Option<&Host> {
        self.outbox.changed_host.map(|host| &self.hosts[host])
    }

    pub fn host(&self) -> &Host {
        &self.hosts[self.shown_host]
    }

    /// The GPU or MIG instance under the cursor.
    pub fn device(&self) -> Option<Device<'_>> {
        self.host().devices().nth(self.overview.gpu_cursor.row())
    }

    /// Whether the view is about every host, as the fleet and the pages opened from it are.
    pub fn is_about_fleet(&self) -> bool {
        !self.views.has_main()
    }

    pub fn can_go_back(&self) -> bool {
        self.views.has_any_below() || self.shows_tests()
    }

    pub fn shows_tests(&self) -> bool {
        self.tests.is_shown
            && self.tests.host == self.shown_host
            && matches!(self.view(), View::Main)
    }

    /// Whether the screen changes with time alone.
    pub fn needs_ticks(&self) -> bool {
        self.notice.as_ref().is_some_and(|notice| !notice.is_error)
            || self.hosts.iter().any(|host| host.down.is_some())
    }

    pub fn has_requests_in_flight(&self) -> bool {
        self.hosts.iter().any(|host| !host.in_flight.is_empty())
    }

    /// The keys that apply now; an earlier scope wins.
    pub fn scopes(&self) -> Vec<Scope> {
        let is_replay = matches!(self.mode, Mode::Replay { .. });
        let (own, shared): (&[Scope], &[Scope]) = match (self.view(), self.overview.pane) {
            (View::Main, _) if self.host().snapshot.gpus.is_empty() => (&[], &[Scope::NoGpu]),
            (View::Main, Pane::Processes) => {
                (&[Scope::ProcessPane], &[Scope::Gpus, Scope::Processes])
            }
            (View::Main, _) => (&[], &[Scope::Gpus, Scope::Processes]),
            (View::Gpu, _) => (&[], &[Scope::Gpus]),
            (View::Process(_), _) => (&[Scope::ProcessDetails], &[]),
            (View::Fleet, _) => (&[Scope::Fleet], &[]),
            (View::Page(Page::Queue), _) => return vec![Scope::Queue, Scope::Everywhere],
            (View::Page(_), _) => return vec![Scope::Everywhere],
        };
        let replay: &[Scope] = if is_replay { &[Scope::Replay] } else { &[] };
        [own, replay, shared, &[Scope::Everywhere]].concat()
    }

    /// What is not on screen is not polled.
    pub fn demand(&self, host: HostIndex) -> Demand {
        let is_shown = host == self.shown_host && !self.is_about_fleet();
        let mut needs = match (self.options.is_recording, is_shown) {
            (true, _) => Demand::full_report(),
            (false, true) => Demand::overview(),
            (false, false) => Demand::overview().without(Fact::ProcessLoads),
        };
        if is_shown {
            needs = needs | self.column_needs();
        }
        if is_shown && self.overview.pane == Pane::Processes {
            needs = needs | Fact::PromptProcessLoads;
        }
        if is_shown && self.views.shows(Page::Topology) {
            needs = needs | Demand::topology();
        }
        if is_shown && self.views.shows(Page::Queue) {
            needs = needs | Fact::DetachedJobs;
        }
        let focus = self.focus_needs().filter(|_| is_shown).map(|needs| Focus {
            index: self.device().map_or(0, |device| device.gpu.index),
            needs,
        });
        Demand { interval: self.options.settings.interval.0, needs, focus, ..Demand::default() }
    }

    /// Whether a process's load on screen may be as old as `Process::LOAD_MAX_AGE`.
    pub fn has_seldom_process_loads(&self) -> bool {
        let host = self.host();
        let is_seldom = |demand: Demand| {
            !demand.needs.has(Fact::PromptProcessLoads)
                && 2 * demand.interval < Process::LOAD_MAX_AGE
        };
        let has_loads = |gpu: &Gpu| {
            gpu.runtime() == Some(Runtime::Cuda)
                && gpu.processes.iter().any(|process| process.utilization_percent.is_some())
        };
        host.demand.is_some_and(is_seldom) && host.gpus().any(has_loads)
    }

    fn column_needs(&self) -> Needs {
        let add = |needs: Needs, column: &GpuColumn| match *column {
            GpuColumn::Reading(rate @ (Metric::PcieSent | Metric::PcieReceived)) => {
                needs | rate | Fact::SlowLinkRates
            }
            GpuColumn::Reading(metric) => needs | metric,
            _ => needs,
        };
        self.options.settings.gpu_columns.iter().fold(Needs::default(), add)
    }

    /// What the view on top shows of the GPU under the cursor.
    fn focus_needs(&self) -> Option<Needs> {
        let needs = match self.view() {
            View::Main => Demand::detail(),
            View::Gpu => Demand::detail() | Fact::SlowLinkRates,
            _ => return None,
        };
        Some(if matches!(self.zoom, Zoom::Step { .. }) { needs | Fact::EverySample } else { needs })
    }

    fn renew_demand(&mut self, host: HostIndex) {
        let demand = self.demand(host);
        if self.mode == Mode::Live && self.hosts[host].demand != Some(demand) {
            self.hosts[host].demand = Some(demand);
            self.emit(Effect::Control(host, Control::Demand(demand)));
        }
    }

    fn emit(&mut self, effect: Effect) {
        self.outbox.effects.push(effect);
    }

    /// Sends a request to the host that is shown.
    fn request(&mut self, message: Request) -> RequestId {
        let id = self.outbox.last_request.next();
        self.outbox.last_request = id;
        self.emit(Effect::Control(self.shown_host, Control::Request(Numbered { id, message })));
        id
    }

    /// The same, for a request that quitting or pausing must wait for.
    fn request_and_await(&mut self, message: Request, sent: Sent) {
        let id = self.request(message);
        self.hosts[self.shown_host].in_flight.insert(id, sent);
    }

    fn gpu_rows(&self) -> Vec<GpuId> {
        self.host().devices().map(|device| device.id().clone()).collect()
    }

    fn refresh_processes(&mut self) {
        // Until it is used, the cursor stays at the top instead of following a process.
        if self.overview.pane != Pane::Processes && self.overview.processes.cursor.row() == 0 {
            self.overview.processes.cursor = Cursor::default();
        }
        self.overview.processes.refresh(&self.hosts[self.shown_host]);
    }

    /// Such as ` on node1`, where the host is not this machine.
    fn on_host(&self) -> String {
        self.host().alias.as_ref().map_or_default(|alias| format!(" on {alias}"))
    }

    fn tell(&mut self, text: impl Into<Text>) {
        let until = self.now + NOTICE_TIME;
        self.notice = Some(Notice { text: text.into(), is_error: false, until });
    }

    /// An error stays until the next key.
    fn complain(&mut self, text: impl Into<Text>) {
        self.notice = Some(Notice { text: text.into(), is_error: true, until: Duration::MAX });
    }
}
