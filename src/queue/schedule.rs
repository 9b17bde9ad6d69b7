//! Whose turn it is. Pure.
//!
//! Waiters are taken in their order. Each starts if enough GPUs fit it that no earlier one keeps.
//! Otherwise it keeps as many as it needs from those behind it, so that a large job gathers GPUs
//! as they come free.
//!
//! It gathers only while the GPUs that it lacks may come free soon: while their jobs have held
//! them for less than [`LEAST_PATIENCE`], or than half its own wait. So a forgotten job idles no
//! other GPU for long, and since patience grows, no stream of jobs that end can starve a waiter.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use itertools::Itertools;

use super::line::Waiter;
use super::messages::GpuRequest;
use crate::judge::availability::{Doubt, Obstacle, unpromised_memory};
use crate::judge::{Availability, Fault, Holder};
use crate::model::device::{self, Device};
use crate::model::units::span;
use crate::model::{Claim, Claimant, GpuId, JobId, Process, Snapshot};
use crate::select::pick::{self, Need};

pub const LEAST_PATIENCE: Duration = Duration::from_mins(30);
/// A driver can be slow for a moment while a job ends.
const SILENCE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    Go(Vec<GpuId>),
    /// In line, it keeps GPUs from those behind it. Set aside, it keeps none.
    Wait {
        reason: String,
        is_in_line: bool,
    },
}

/// How long each GPU has been [unclear](is_unclear), as far as the caller has watched.
pub type Unclear = HashMap<GpuId, Duration>;

pub struct Schedule<'a> {
    /// With the claims of those who may go.
    snapshot: Snapshot,
    unclear: &'a Unclear,
    kept: HashSet<GpuId>,
    last_in_line_for: HashMap<GpuId, (usize, JobId)>,
    count: usize,
}

impl<'a> Schedule<'a> {
    pub fn new(snapshot: &Snapshot, unclear: &'a Unclear) -> Self {
        let (kept, last_in_line_for) = Default::default();
        Self { snapshot: snapshot.clone(), unclear, kept, last_in_line_for, count: 0 }
    }

    /// The turn of the next waiter in the order.
    pub fn add(&mut self, waiter: &Waiter) -> Turn {
        let aside = |reason: &str| Turn::Wait { reason: reason.into(), is_in_line: false };
        let submission = match &waiter.submission {
            _ if waiter.ticket.is_suspended => return aside("suspended, so others pass it"),
            Some(submission) if waiter.is_answering => submission,
            _ => return aside("not answering, so others pass it"),
        };
        let request = match &submission.request {
            Ok(request) => request,
            Err(why) => return aside(why),
        };
        let patience = Patience {
            limit: LEAST_PATIENCE.max(waiter.ticket.waited(self.uptime()) / 2),
            was_in_line: waiter.ticket.is_in_line,
        };
        match self.pick(request) {
            Ok(ids) => {
                self.promise(&ids, request.need);
                Turn::Go(ids)
            }
            Err(reason) => self.wait(submission.id, request, patience, reason),
        }
    }

    /// The GPUs for a job that comes after those added so far, or why it has to wait.
    pub fn pick(&self, request: &GpuRequest) -> Result<Vec<GpuId>, String> {
        let wanted = devices(&self.snapshot, &request.devices);
        let is_open = |device: &Device<'_>| !self.kept.contains(device.id());
        let open = wanted.iter().copied().filter(is_open).collect_vec();
        if let Some(set) = pick::best_set(&self.snapshot, &open, request.need) {
            return Ok(set.iter().map(|device| device.id().clone()).collect());
        }
        let ahead = request.devices.iter().filter_map(|id| self.last_in_line_for.get(id)).max();
        Err(match ahead {
            Some((_, job)) => format!("needs {}, and is behind job {job}", request.need),
            None => pick::shortage(&wanted, request.need),
        })
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.snapshot.uptime_ms.unwrap_or(0))
    }

    fn promise(&mut self, ids: &[GpuId], need: Need) {
        let holder = Claimant {
            since_uptime_seconds: Some(self.uptime().as_secs()),
            share_bytes: need.share_bytes(),
            ..Claimant::default()
        };
        add_claims(&mut self.snapshot, ids, &holder);
    }

    fn wait(
        &mut self,
        job: JobId,
        request: &GpuRequest,
        patience: Patience,
        mut reason: String,
    ) -> Turn {
        let (wanted, need) = (devices(&self.snapshot, &request.devices), request.need);
        let (mut hopeful, hindrances): (Vec<_>, Vec<_>) = wanted
            .iter()
            .filter(|&&device| need.could_fit(device))
            .map(|&device| {
                self.hindrance(device, need, patience).map_or(Ok(device), |why| Err((device, why)))
            })
            .partition_result();
        if hopeful.len() < need.count {
            // Where nothing fits it, passing it costs it nothing and needs no excuse.
            let loses_a_gpu = hopeful.iter().any(|&device| need.fits(device));
            if let Some((device, why)) = hindrances.first()
                && loses_a_gpu
            {
                reason += &format!("; others pass it, since GPU {device} {why}");
            }
            return Turn::Wait { reason, is_in_line: false };
        }
        self.count += 1;
        self.last_in_line_for
            .extend(hopeful.iter().map(|device| (device.id().clone(), (self.count, job))));
        hopeful.retain(|device| !self.kept.contains(device.id()));
        hopeful
            .sort_by_cached_key(|&device| Reverse((need.fits(device), unpromised_memory(device))));
        hopeful.truncate(need.count);
        self.kept.extend(hopeful.iter().map(|device| device.id().clone()));
        hopeful.retain(|&device| need.fits(device));
        if !hopeful.is_empty() {
            reason += &format!("; it keeps GPU {}", device::list(&hopeful));
        }
        Turn::Wait { reason, is_in_line: true }
    }

    /// Why the device is not worth waiting for, to follow its name.
    fn hindrance(&self, device: Device<'_>, need: Need, patience: Patience) -> Option<String> {
        if need.fits(device) {
            return None;
        }
        let unclear_for = self.unclear.get(device.id()).copied().unwrap_or_default();
        // Whoever set the waiter aside may have watched for longer.
        let exceeds = |limit| !patience.was_in_line || unclear_for > limit;
        let availability = Availability::of(device);
        match &availability {
            Availability::Unusable(Obstacle::Fault(Fault::NotAnswering))
            | Availability::Unknown(Doubt::UnreadFact(_)) => {
                exceeds(SILENCE_PATIENCE).then(|| availability.to_string())
            }
            Availability::Unusable(_) => Some(availability.to_string()),
            Availability::Free => Some("has too little memory".into()),
            _ if is_unclear(device) => {
                exceeds(LEAST_PATIENCE).then(|| "has long been in use by an unknown job".into())
            }
            _ => {
                let is_held = self.is_held_for_long(device, need, patience.limit);
                is_held
                    .then(|| format!("has been held for over {}", span(LEAST_PATIENCE.as_secs())))
            }
        }
    }

    /// Whether the jobs that have been on the device for longer than `limit` leave no room.
    fn is_held_for_long(&self, device: Device<'_>, need: Need, limit: Duration) -> bool {
        let holders = device.claim().map_or(&[][..], |claim| &claim.holders);
        let is_old = |seconds: u64| Duration::from_secs(seconds) > limit;
        let held_for = |since: u64| self.uptime().as_secs().saturating_sub(since);
        let old_claims = holders
            .iter()
            .filter(|holder| holder.since_uptime_seconds.map(held_for).is_some_and(is_old));
        // A claimed job's process is as old as its wait, so its claim speaks for it.
        let is_dated = |process: &Process| {
            let mut dated = holders.iter().filter(|holder| holder.since_uptime_seconds.is_some());
            dated.any(|holder| holder.started(process))
        };
        let old_processes = device
            .job_processes()
            .filter(|process| !is_dated(process) && process.age_seconds.is_some_and(is_old));
        let claimed = old_claims.map(|holder| holder.share_bytes.filter(|_| need.shares));
        let mut held = claimed.chain(old_processes.map(|process| process.memory_bytes)).peekable();
        if held.peek().is_none() {
            return false;
        }
        let room = || device.total_memory()?.checked_sub(held.sum::<Option<u64>>()?);
        need.memory.is_none() || room() < need.memory
    }
}

#[derive(Clone, Copy)]
struct Patience {
    limit: Duration,
    was_in_line: bool,
}

/// Whether a device is not free, and nothing says since when.
pub fn is_unclear(device: Device<'_>) -> bool {
    let has_dated_claim = || {
        let holders = device.claim().into_iter().flat_map(|claim| &claim.holders);
        holders.filter_map(|holder| holder.since_uptime_seconds).next().is_some()
    };
    let has_dated_process = || device.processes().any(|process| process.age_seconds.is_some());
    match Availability::of(device) {
        Availability::Free => false,
        Availability::Taken(Holder::Claim(_) | Holder::Processes(_)) => {
            !has_dated_claim() && !has_dated_process()
        }
        _ => true,
    }
}

/// Those that the snapshot has, in the order of `ids`.
pub fn devices<'a>(snapshot: &'a Snapshot, ids: &[GpuId]) -> Vec<Device<'a>> {
    let find = |id| snapshot.gpus.iter().flat_map(Device::family).find(|device| device.id() == id);
    ids.iter().filter_map(find).collect()
}

pub(super) fn add_claims(snapshot: &mut Snapshot, ids: &[GpuId], holder: &Claimant) {
    let add = |id: &GpuId, claim: &mut Option<Claim>| {
        if ids.contains(id) {
            let holders = claim.take().into_iter().flat_map(|claim| claim.holders);
            *claim = Claim::of(holders.chain([holder.clone()]).collect());
        }
    };
    for gpu in &mut snapshot.gpus {
        gpu.parts_mut().iter_mut().for_each(|part| add(&part.id, &mut part.claim));
        gpu.readings.claim.iter_mut().for_each(|claim| add(&gpu.id, claim));
    }
}
