//! Menus, confirmations and prompts.

use std::collections::HashSet;

use clap::ValueEnum;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use itertools::Itertools;
use strum::{EnumMessage, VariantArray};

use super::host::Sent;
use super::keys::{Action, Motion};
use super::{App, Effect, Mode, Pane, View};
use crate::feed::player::Playback;
use crate::model::{Moment, Process, Test, Text, Usage};
use crate::protocol::{Request, Signal};
use crate::prove;

pub enum Dialog {
    Menu { title: String, items: Vec<Item>, cursor: usize },
    Confirm(Confirmation, Operation),
    Prompt { question: Question, typed: String },
}

pub struct Item {
    pub label: String,
    pub help: &'static str,
    confirmation: Option<Confirmation>,
    operation: Operation,
}

/// What an item does on the host that is shown.
#[derive(Clone)]
pub enum Operation {
    /// With the arguments of `gputop test`.
    Test(Vec<String>),
    Request(Request),
}

pub struct Confirmation {
    pub question: String,
    pub facts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Question {
    #[strum(to_string = "Filter")]
    ProcessSearch,
    #[strum(to_string = "Find (2 40G, a model, a user)")]
    HostSearch,
    #[strum(to_string = "Run on the selection (nothing for a shell)")]
    Command,
    #[strum(to_string = "Go to (03:00, or 2027-01-02 03:00)")]
    Time,
}

impl App {
    pub(super) fn open_test_menu(&mut self) {
        if self.tests.is_running {
            return self.tell("a test is running; R shows it");
        }
        let Some(gpu) = self.device().map(|device| device.gpu) else { return };
        let title = format!("Test GPU {} {}{}", gpu.index, gpu.short_name(), self.on_host());
        let item = |label: String, help, tests: &[Test]| {
            let mut arguments = tests.iter().map(Test::to_string).collect_vec();
            let mut confirmation = None;
            // A copy needs two GPUs, so it takes the selection's free ones.
            if tests != [Test::P2p] {
                let name =
                    if gpu.is_identified() { gpu.id.to_string() } else { gpu.index.to_string() };
                arguments.extend(["--gpu".into(), name]);
                if let Some(concern) = tests.iter().find_map(|&test| prove::concern(test, gpu)) {
                    arguments.push("--force".into());
                    let question = format!("Run {label} on GPU {}{}?", gpu.index, self.on_host());
                    confirmation =
                        Some(Confirmation { question, facts: vec![format!("It {concern}.")] });
                }
            }
            Item { label, help, confirmation, operation: Operation::Test(arguments) }
        };
        let quick = item("quick set".into(), "Arithmetic, memory, copies and latency", Test::QUICK);
        let singles = Test::value_variants().iter().map(|&test| {
            item(test.to_string(), test.get_documentation().unwrap_or_default(), &[test])
        });
        let items = [quick].into_iter().chain(singles).collect();
        self.dialog = Some(Dialog::Menu { title, items, cursor: 0 });
    }

    /// From the GPU pane, the process meant is the first on the GPU under the cursor.
    fn choose_process_on_gpu(&mut self) -> Option<()> {
        let keys: HashSet<_> = self.device()?.processes().map(Process::key).collect();
        self.overview.processes.choose_first_of(&keys, &self.hosts[self.shown_host])?;
        self.focus(Pane::Processes);
        Some(())
    }

    pub(super) fn open_signal_menu(&mut self) {
        let is_about_gpu =
            self.overview.pane == Pane::Gpus && self.overview.processes.marked.is_empty();
        if is_about_gpu && self.choose_process_on_gpu().is_none() {
            return self.tell("no process is listed on this GPU");
        }
        let list = &self.overview.processes;
        let keys = match self.view() {
            View::Process(process) => vec![process.key],
            _ if list.marked.is_empty() => list.chosen().to_vec(),
            _ => list.marked.iter().copied().collect(),
        };
        let gpus = &self.host().snapshot.gpus;
        let targets: Vec<&Process> =
            keys.iter().filter_map(|&key| Some(Usage::of(gpus, key)?.process())).collect();
        if let Some(foreign) = targets.iter().find(|process| process.start_ticks.is_none()) {
            let pid = foreign.pid;
            return self
                .complain(format!("pid {pid} is not visible from here, so it gets no signal"));
        }
        let whom = match targets[..] {
            [] => return self.tell("there is no process to signal"),
            [one] => format!("{}{}", one.describe(), self.on_host()),
            _ => {
                let pids = targets.iter().map(|process| process.pid).join(", ");
                format!("{} processes{} (pids {pids})", targets.len(), self.on_host())
            }
        };
        let name =
            |process: &&Process| format!("{}: {}", process.describe(), process.command_line());
        let item = |&signal: &Signal| Item {
            label: signal.to_string(),
            help: signal.get_documentation().unwrap_or_default(),
            confirmation: Some(Confirmation {
                question: format!("Send {signal} to {whom}?"),
                facts: targets.iter().map(name).collect(),
            }),
            operation: Operation::Request(Request::Signal {
                signal,
                processes: targets.iter().map(|target| target.key()).collect(),
            }),
        };
        let items = Signal::VARIANTS.iter().map(item).collect();
        self.dialog = Some(Dialog::Menu { title: format!("Signal {whom}"), items, cursor: 0 });
    }

    pub(super) fn ask(&mut self, question: Question) {
        let typed = match question {
            Question::ProcessSearch => {
                self.focus(Pane::Processes);
                self.overview.processes.search.clone()
            }
            Question::HostSearch => self.fleet.search.clone(),
            Question::Command | Question::Time => String::new(),
        };
        self.dialog = Some(Dialog::Prompt { question, typed });
    }

    /// `action` is what the key would do with no dialog open.
    pub(super) fn on_dialog_key(&mut self, key: KeyEvent, action: Option<Action>) {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match (&self.dialog, key.code, action) {
            (Some(Dialog::Prompt { .. }), code, _) => match code {
                KeyCode::Char('u') if is_control => self.edit_prompt(String::clear),
                KeyCode::Char('h') if is_control => self.edit_prompt(|typed| _ = typed.pop()),
                KeyCode::Backspace => self.edit_prompt(|typed| _ = typed.pop()),
                KeyCode::Char(letter) if !is_control => {
                    self.edit_prompt(|typed| typed.push(letter))
                }
                KeyCode::Enter => self.submit_prompt(),
                KeyCode::Esc => {
                    self.edit_prompt(String::clear);
                    self.dialog = None;
                }
                _ => {}
            },
            (Some(Dialog::Menu { .. }), KeyCode::Enter, _) => self.choose_from_menu(None),
            (Some(Dialog::Menu { .. }), _, Some(Action::Move(motion))) => self.move_in_menu(motion),
            (Some(Dialog::Confirm(_, operation)), KeyCode::Char('y' | 'Y'), _) => {
                self.carry_out(operation.clone());
            }
            (_, _, Some(Action::Quit)) => self.act(Action::Quit),
            // Only `y` confirms, so that Enter pressed twice kills nothing.
            (Some(Dialog::Confirm(..)), KeyCode::Char('n' | 'N') | KeyCode::Enter, _)
            | (_, KeyCode::Esc, _) => self.dialog = None,
            _ => {}
        }
    }

    pub(super) fn move_in_menu(&mut self, motion: Motion) {
        if let Some(Dialog::Menu { items, cursor, .. }) = &mut self.dialog {
            *cursor = motion.apply(*cursor, items.len() - 1, items.len());
        }
    }

    /// The item given, or else the one under the cursor.
    pub(super) fn choose_from_menu(&mut self, item: Option<usize>) {
        let Some(Dialog::Menu { items, cursor, .. }) = self.dialog.take() else { return };
        let Some(item) = items.into_iter().nth(item.unwrap_or(cursor)) else { return };
        match item.confirmation {
            Some(confirmation) => self.dialog = Some(Dialog::Confirm(confirmation, item.operation)),
            None => self.carry_out(item.operation),
        }
    }

    fn carry_out(&mut self, operation: Operation) {
        self.dialog = None;
        match operation {
            Operation::Test(arguments) => {
                self.begin_tests(self.shown_host);
                self.overview.pane = Pane::Gpus;
                if matches!(self.view(), View::Gpu) {
                    self.views.close();
                }
                self.emit(Effect::StartTests(self.shown_host, arguments));
            }
            Operation::Request(request) => {
                self.overview.processes.marked.clear();
                self.request_and_await(request, Sent::Other);
            }
        }
    }

    /// Searches follow each letter.
    pub(super) fn edit_prompt(&mut self, edit: impl FnOnce(&mut String)) {
        let Some(Dialog::Prompt { question, typed }) = &mut self.dialog else { return };
        edit(typed);
        *typed = Text::new(&*typed).to_string();
        let typed = typed.clone();
        match question {
            Question::ProcessSearch => self.rearrange(|list| list.search = typed),
            Question::HostSearch => {
                self.fleet.search = typed;
                self.fleet.refresh(&self.hosts);
            }
            Question::Command | Question::Time => {}
        }
    }

    fn submit_prompt(&mut self) {
        let Some(Dialog::Prompt { question, typed }) = self.dialog.take() else { return };
        let typed = typed.trim();
        match (question, self.mode) {
            (Question::Command, _) => {
                let command = (!typed.is_empty()).then(|| typed.to_owned());
                self.outbox.waiting_command = Some(Effect::Run(self.shown_host, command));
                self.release_command();
            }
            (Question::Time, Mode::Replay { extent, .. }) => {
                let (first, last) = (extent.earliest, extent.latest);
                let moment = typed.parse::<Moment>().ok();
                match moment.map(|moment| moment.resolve_within(first, last, &self.time_zone)) {
                    Some(time) => {
                        if !(first..=last).contains(&time) {
                            self.tell(format!(
                                "{typed} is outside this recording; showing the nearest moment in it"
                            ));
                        }
                        self.control_playback(Playback::GoTo(time));
                    }
                    None => {
                        self.complain(format!("`{typed}` is not a time; type one such as 03:00"))
                    }
                }
            }
            _ => {}
        }
    }
}
