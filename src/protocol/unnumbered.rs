//! The lines of gputop 0.1, whose requests have no ids, so that it works with later releases at
//! either end.
//!
//! A reader cannot tell which kind of collector it has started. So it sends each request in both
//! forms until a numbered reply arrives. An old collector passes over what it cannot parse, and a
//! new one answers only the form that it heard first.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Crash, Demand, Focus, Numbered, ProcessInspection, Reply, Request, RequestId, Signal};
use crate::judge::jobs::Jobs;
use crate::judge::status::Statuses;
use crate::model::{Change, Fact, GpuState, Metric, Missing, Needs, ProcessKey, Snapshot, Text};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OldRequest {
    Demand(OldDemand),
    Select(Change),
    Signal(Signal, Vec<ProcessKey>),
    Inspect { process: ProcessKey, whole_environment: bool },
}

#[derive(Serialize, Deserialize)]
pub struct OldDemand {
    purpose: OldPurpose,
    interval: Duration,
    focus: OldFocus,
    inspect: bool,
    fine: bool,
    topology: bool,
    nvml_hold: Option<(Duration, Text)>,
}

/// Only these two were ever sent to another host.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldPurpose {
    Dashboard,
    #[serde(other)]
    Report,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldFocus {
    None,
    One(u32),
    All,
}

#[derive(Serialize, Deserialize)]
pub struct OldReplyLine {
    reply: OldReply,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldReply {
    Selected(Result<Option<Text>, Text>),
    Signalled(Result<Text, Text>),
    Inspected(ProcessKey, Result<ProcessInspection, Text>),
}

impl From<OldRequest> for Request {
    fn from(request: OldRequest) -> Self {
        match request {
            OldRequest::Demand(old) => Self::Demand {
                demand: old.to_demand(),
                crash: old.nvml_hold.map(|(hold, how)| Crash { how, hold, gpus: Vec::new() }),
            },
            OldRequest::Select(change) => Self::Select { change },
            OldRequest::Signal(signal, processes) => Self::Signal { signal, processes },
            OldRequest::Inspect { process, whole_environment } => {
                Self::Inspect { process, whole_environment }
            }
        }
    }
}

impl OldRequest {
    fn new(request: Request) -> Option<Self> {
        Some(match request {
            Request::AddHook | Request::Cancel { .. } | Request::Past { .. } => return None,
            Request::Demand { demand, crash } => Self::Demand(OldDemand::new(demand, crash)),
            Request::Select { change } => Self::Select(change),
            Request::Signal { signal, processes } => Self::Signal(signal, processes),
            Request::Inspect { process, whole_environment } => {
                Self::Inspect { process, whole_environment }
            }
        })
    }
}

impl OldDemand {
    fn new(demand: Demand, crash: Option<Crash>) -> Self {
        let widest = demand.widest_needs();
        // It reads activity only with all else that is in focus, which a dashboard can do without.
        let is_for_verdicts = demand.deadline.is_some() && demand.needs.has(Fact::JobActivity);
        let wants_all_activity = is_for_verdicts || demand.needs.has(Demand::detail());
        Self {
            purpose: demand.deadline.map_or(OldPurpose::Dashboard, |_| OldPurpose::Report),
            interval: demand.interval,
            focus: match demand.focus {
                _ if wants_all_activity => OldFocus::All,
                Some(focus) => OldFocus::One(focus.index),
                None => OldFocus::None,
            },
            inspect: widest.has(Fact::SlowLinkRates),
            fine: widest.has(Fact::EverySample),
            topology: widest.has(Fact::Routes),
            nvml_hold: crash.map(|crash| (crash.hold, crash.how)),
        }
    }

    fn to_demand(&self) -> Demand {
        let when = |is_wanted, needs: Needs| if is_wanted { needs } else { Needs::default() };
        let detail = Demand::detail()
            | when(self.inspect, Fact::SlowLinkRates.into())
            | when(self.fine, Fact::EverySample.into());
        let needs = Demand::overview()
            | when(self.topology, Demand::topology())
            | when(matches!(self.focus, OldFocus::All), detail);
        let demand = match self.purpose {
            OldPurpose::Dashboard => Demand { needs, ..Demand::default() },
            OldPurpose::Report => Demand::complete(needs),
        };
        let focus = match self.focus {
            OldFocus::One(index) => Some(Focus { index, needs: detail }),
            OldFocus::None | OldFocus::All => None,
        };
        Demand { interval: self.interval, focus, ..demand }
    }
}

impl OldReplyLine {
    /// What an old reader expects for `request`. It expects nothing for a demand.
    pub fn new(request: &Request, reply: Reply) -> Option<Self> {
        let (note, inspection) = match reply {
            Reply::Done { note } => (Ok(note), Ok(ProcessInspection::default())),
            Reply::Inspected(inspection) => (Ok(None), Ok(inspection)),
            Reply::Failed { why } => (Err(why.clone()), Err(why)),
            Reply::Past(_) => return None,
        };
        let reply = match request {
            Request::Demand { .. }
            | Request::AddHook
            | Request::Cancel { .. }
            | Request::Past { .. } => return None,
            Request::Select { .. } => OldReply::Selected(note),
            Request::Signal { .. } => OldReply::Signalled(note.map(Option::unwrap_or_default)),
            Request::Inspect { process, .. } => OldReply::Inspected(*process, inspection),
        };
        Some(Self { reply })
    }
}

/// A reader's view of a collector that may be an old one.
#[derive(Default)]
pub struct OldCollector {
    /// It answers changes and signals in order.
    awaited: VecDeque<RequestId>,
    /// It may drop an inspection, so only the latest is awaited.
    inspection: Option<(ProcessKey, RequestId)>,
    jobs: Jobs,
    statuses: Statuses,
}

impl OldCollector {
    /// `None` for a request that it lacks, and that its snapshots give no cause to send.
    pub fn translate(&mut self, request: Numbered<Request>) -> Option<OldRequest> {
        match request.message {
            Request::Demand { .. }
            | Request::AddHook
            | Request::Cancel { .. }
            | Request::Past { .. } => {}
            Request::Inspect { process, .. } => self.inspection = Some((process, request.id)),
            Request::Select { .. } | Request::Signal { .. } => self.awaited.push_back(request.id),
        }
        OldRequest::new(request.message)
    }

    pub fn is_reply(line: &[u8]) -> bool {
        line.starts_with(br#"{"reply":"#)
    }

    /// `None` for a reply that nobody awaits any more.
    pub fn number(&mut self, line: OldReplyLine) -> Option<Numbered<Reply>> {
        let (id, reply) = match line.reply {
            OldReply::Selected(note) => {
                (self.awaited.pop_front()?, note.map(|note| Reply::Done { note }))
            }
            OldReply::Signalled(note) => {
                (self.awaited.pop_front()?, note.map(|note| Reply::Done { note: Some(note) }))
            }
            OldReply::Inspected(process, found) => {
                let (_, id) = self.inspection.filter(|(awaited, _)| *awaited == process)?;
                (id, found.map(Reply::Inspected))
            }
        };
        Some(Numbered { id, message: reply.unwrap_or_else(Reply::failed) })
    }

    /// Its facts are good, but it calls GPUs free that are not.
    pub fn judge_again(&mut self, snapshot: &mut Snapshot) {
        for gpu in &mut snapshot.gpus {
            if gpu.readings[Metric::Utilization] == Err(Missing::Asleep) {
                gpu.state = GpuState::Asleep;
            }
        }
        self.jobs.annotate(snapshot);
        self.statuses.annotate(snapshot);
    }
}
