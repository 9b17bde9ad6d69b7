//! Gives each device's child its orders, under a deadline.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::future::join_all;
use itertools::Itertools;
use tokio::time::{Instant, timeout};

use super::Subject;
use super::assess::{Telemetry, are_comparable, assess, assess_copy};
use super::watch::Watch;
use crate::feed::{Channel, Connection};
use crate::helper;
use crate::model::{
    ClDevice, Finding, Gpu, Outcome, Progress, Snapshot, Test, TestNews, Text, Verdict,
};
use crate::prove::kernel::{Order, Report, TensorPath};
use crate::source::icd;

/// A sound child reports several times a second, except while it builds or allocates.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const LAST_LOOK: Duration = Duration::from_secs(2);

pub struct TestPlan {
    pub steps: Vec<Step>,
    /// Each with the tests that it is spared, and why.
    pub subjects: Vec<(Subject, Vec<(Test, Text)>)>,
    /// Tests go on beside a job that comes while they run.
    pub force: bool,
    pub inject_fault: bool,
    pub tensor_path: Option<TensorPath>,
    /// `p2p` also copies between two contexts of each GPU.
    pub loopback: bool,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub test: Test,
    /// In place of the test's own duration.
    pub seconds: Option<f64>,
}

impl Step {
    /// For a second opinion: long enough for the clocks to settle, and to be seen.
    fn lengthened(self) -> Self {
        const SECONDS: f64 = 2.0;
        match (self.test, self.seconds) {
            (Test::Burn, None) => self,
            (_, seconds) => Self { seconds: Some(seconds.unwrap_or(0.0).max(SECONDS)), ..self },
        }
    }
}

/// A test's outcome before its rate is judged.
struct Measurement {
    outcome: Outcome,
    seen: Telemetry,
}

impl Measurement {
    fn rate(&self) -> Option<f64> {
        self.outcome.finding.value.filter(|_| self.outcome.verdict == Verdict::Pass)
    }

    fn judge(self, gpu: Option<&Gpu>, twin_rate: Option<f64>) -> Outcome {
        let Self { mut outcome, seen } = self;
        if let (Verdict::Pass, Some(gpu)) = (outcome.verdict, gpu)
            && assess(&mut outcome.finding, outcome.test, gpu, &seen, twin_rate)
        {
            outcome.verdict = Verdict::Slow;
        }
        outcome
    }
}

struct Run<'a> {
    plan: &'a TestPlan,
    before: &'a Snapshot,
    watch: RefCell<Watch>,
    tell: &'a dyn Fn(TestNews),
}

struct Lane<'a> {
    subject: &'a Subject,
    spared: &'a [(Test, Text)],
    child: Option<Connection>,
}

impl Lane<'_> {
    /// Ends its child, and with it the context on its device.
    async fn rest(&mut self) {
        if let Some(child) = self.child.take() {
            child.close().await;
        }
    }
}

/// `collector` is the connection that gave `before`, and goes on giving snapshots.
pub async fn run(
    plan: &TestPlan,
    before: &Snapshot,
    collector: &mut Channel,
    tell: &dyn Fn(TestNews),
) {
    let run = Run { plan, before, watch: RefCell::default(), tell };
    let watch = async {
        while let Ok(snapshot) = collector.snapshot().await {
            run.observe(&snapshot);
        }
        std::future::pending().await
    };
    tokio::select! {
        () = run.all() => {}
        () = watch => {}
    }
    // What a heavy test brought out at its end has yet to be heard.
    if plan.steps.iter().any(|step| step.test.is_heavy())
        && let Ok(Ok(snapshot)) = timeout(LAST_LOOK, collector.snapshot()).await
    {
        run.observe(&snapshot);
    }
}

impl Run<'_> {
    fn observe(&self, snapshot: &Snapshot) {
        for (subject, _) in &self.plan.subjects {
            let at_start = subject.gpu.as_ref().filter(|_| subject.device.is_ok());
            let now =
                at_start.and_then(|at_start| snapshot.gpus.iter().find(|gpu| gpu.is(at_start)));
            let Some(gpu) = now else { continue };
            let faults = self.watch.borrow_mut().observe(subject, gpu);
            faults.into_iter().map(TestNews::Outcome).for_each(self.tell);
        }
    }

    async fn all(&self) {
        let mut lanes = (self.plan.subjects.iter())
            .map(|(subject, spared)| Lane { subject, spared, child: None })
            .collect_vec();
        for &step in &self.plan.steps {
            match step.test {
                Test::P2p => self.copies(&mut lanes, step).await,
                _ => self.step(&mut lanes, step).await,
            }
        }
        // Their memory is free again by the time that the command ends.
        join_all(lanes.iter_mut().map(Lane::rest)).await;
    }

    /// If one GPU is slow, all take part again, so that it has the same company and its twins the
    /// same task.
    async fn step(&self, lanes: &mut [Lane<'_>], step: Step) {
        let mut outcomes = self.round(lanes, step).await;
        if outcomes.iter().any(|outcome| outcome.verdict == Verdict::Slow) {
            let again = self.round(lanes, step.lengthened()).await;
            outcomes = outcomes.into_iter().zip(again).map(of_two_rounds).collect();
        }
        outcomes.into_iter().map(TestNews::Outcome).for_each(self.tell);
    }

    /// Side by side, apart from the lanes that would disturb each other.
    async fn round(&self, lanes: &mut [Lane<'_>], step: Step) -> Vec<Outcome> {
        let quiet = tokio::sync::Mutex::new(());
        let measure = async |lane: &mut Lane<'_>| {
            let takes_turns = step.test.needs_quiet() || lane.subject.uses_host();
            let _turn = if takes_turns { Some(quiet.lock().await) } else { None };
            self.measure(lane, step, None).await
        };
        let measured = join_all(lanes.iter_mut().map(&measure)).await;
        // An older chip's instructions say nothing of this one's speed.
        let gpus = lanes
            .iter()
            .map(|lane| lane.subject.gpu.as_ref().filter(|_| self.plan.tensor_path.is_none()));
        let rates =
            gpus.clone().zip(&measured).filter_map(|(gpu, measured)| gpu.zip(measured.rate()));
        let rates = rates.collect_vec();
        let judge = |(gpu, measured): (Option<&Gpu>, Measurement)| {
            let is_twin = |other| gpu.is_some_and(|gpu| are_comparable(step.test, gpu, other));
            let of_twins = rates.iter().filter(|(other, _)| is_twin(other));
            measured.judge(gpu, of_twins.map(|&(_, rate)| rate).reduce(f64::max))
        };
        gpus.zip(measured).map(judge).collect()
    }

    /// From each GPU to each other, one pair at a time. One child makes all the copies, since a
    /// context takes longer to make than a copy, and a GPU in exclusive mode takes only one.
    async fn copies(&self, lanes: &mut [Lane<'_>], step: Step) {
        join_all(lanes.iter_mut().map(Lane::rest)).await;
        let mut child = None;
        for &mut Lane { subject, spared, .. } in lanes {
            let mut lane = Lane { subject, spared, child };
            for peer in self.peers_of(&lane).into_iter().map(Some).pad_using(1, |_| None) {
                let mut outcome = self.copy(&mut lane, step, peer).await;
                if outcome.verdict == Verdict::Slow {
                    outcome = self.copy(&mut lane, step.lengthened(), peer).await;
                }
                (self.tell)(TestNews::Outcome(outcome));
            }
            child = lane.child;
        }
        if let Some(child) = child {
            child.close().await;
        }
    }

    fn peers_of(&self, lane: &Lane<'_>) -> Vec<&Subject> {
        let Ok(device) = usable(lane.subject, lane.spared, Test::P2p) else { return Vec::new() };
        let peers = self.plan.subjects.iter().filter(|(peer, spared)| {
            let is_other = peer.name != lane.subject.name || self.plan.loopback;
            is_other && usable(peer, spared, Test::P2p).is_ok_and(|its| its.icd == device.icd)
        });
        peers.map(|(peer, _)| peer).collect()
    }

    async fn copy(&self, lane: &mut Lane<'_>, step: Step, peer: Option<&Subject>) -> Outcome {
        let mut outcome = self.measure(lane, step, peer).await.outcome;
        let ends = lane.subject.gpu.as_ref().zip(peer.and_then(|peer| peer.gpu.as_ref()));
        if let (Verdict::Pass, Some((from, to))) = (outcome.verdict, ends)
            && assess_copy(&mut outcome.finding, from, to, self.before)
        {
            outcome.verdict = Verdict::Slow;
        }
        outcome
    }

    async fn measure(
        &self,
        lane: &mut Lane<'_>,
        step: Step,
        peer: Option<&Subject>,
    ) -> Measurement {
        let (subject, test) = (lane.subject, step.test);
        self.watch.borrow_mut().telemetry.remove(&subject.name);
        let device = usable(subject, lane.spared, test).map_err(Text::clone);
        let refusal = [subject].into_iter().chain(peer).find_map(|end| self.refusal(end));
        let (verdict, finding) = match refusal.map_or(device, Err) {
            Err(why) if subject.was_named => (Verdict::Error, Finding::saying(why)),
            Err(why) => (Verdict::Skipped, Finding::saying(why)),
            Ok(_) if test == Test::P2p && peer.is_none() => {
                let why = "needs two GPUs of one driver, as in --gpu 0,1";
                (Verdict::Skipped, Finding::saying(why))
            }
            Ok(device) => self.try_on(lane, step, device, peer).await,
        };
        let (gpu, peer) = (subject.name.clone(), peer.map(|peer| peer.name.clone()));
        let seen = self.watch.borrow_mut().telemetry.remove(&gpu).unwrap_or_default();
        Measurement { outcome: Outcome { test, gpu, peer, verdict, finding }, seen }
    }

    fn refusal(&self, subject: &Subject) -> Option<Text> {
        let watch = self.watch.borrow();
        let jobs = watch.newcomers(subject).filter(|_| !self.plan.force)?;
        Some(format!("not run: GPU {} is now used by {jobs}; --force runs it", subject.name).into())
    }

    async fn try_on(
        &self,
        lane: &mut Lane<'_>,
        Step { test, seconds }: Step,
        device: &ClDevice,
        peer: Option<&Subject>,
    ) -> (Verdict, Finding) {
        let (subject, host_available) = (lane.subject, self.before.machine.memory_available_bytes);
        let order = Order {
            test,
            device: device.clone(),
            peer: peer.and_then(|peer| peer.device.clone().ok()),
            budget_bytes: (peer.iter().map(|peer| peer.budget_bytes(host_available)))
                .fold(subject.budget_bytes(host_available), u64::min),
            seconds,
            inject_fault: self.plan.inject_fault,
            tensor_path: self.plan.tensor_path,
        };
        let (verdict, mut finding) = (self.carry_out(lane, &order).await)
            .unwrap_or_else(|error| (Verdict::Error, Finding::saying(error)));
        if verdict == Verdict::Fail && order.inject_fault {
            // Or it could pass for a broken card's.
            finding.detail = format!("with --inject-fault: {}", finding.detail).into();
        }
        if verdict != Verdict::Pass {
            return (verdict, finding);
        }
        if !finding.value.is_some_and(|value| value.is_finite() && value > 0.0) {
            return (Verdict::Error, Finding::saying("the device gave no usable timing"));
        }
        (verdict, finding)
    }

    /// A child that errs is not used again: its context may be broken.
    async fn carry_out(&self, lane: &mut Lane<'_>, order: &Order) -> Result<(Verdict, Finding)> {
        let mut child = match lane.child.take() {
            Some(child) => child,
            None => {
                let mut command = helper::command(&["kernel"]);
                icd::unmask(&mut command);
                let child = Connection::open(command)?;
                self.watch.borrow_mut().add_child(child.pid());
                child
            }
        };
        child.send(order).await;
        let started = Instant::now();
        self.tell_progress(lane.subject, order, 0.0, started, "starting".into());
        loop {
            let line = timeout(LONGEST_SILENCE, child.next()).await.map_err(|_| {
                anyhow!("the device did not answer for {} s", LONGEST_SILENCE.as_secs())
            })??;
            match line.map(serde_json::from_slice).transpose()? {
                Some(Report::Progress { done, note }) => {
                    self.tell_progress(lane.subject, order, done, started, note);
                }
                Some(Report::Done(verdict, finding)) => {
                    lane.child = (verdict != Verdict::Error).then_some(child);
                    return Ok((verdict, finding));
                }
                None => {
                    let (status, words) = child.end().await?;
                    bail!(
                        "the driver {} {}",
                        helper::describe_end(status),
                        words.unwrap_or_default()
                    )
                }
            }
        }
    }

    fn tell_progress(
        &self,
        subject: &Subject,
        &Order { test, seconds, .. }: &Order,
        done: f32,
        started: Instant,
        note: Text,
    ) {
        let whole = seconds.map_or(started.elapsed().as_secs_f32() / done, |all| all as f32);
        let seconds_left = (done > 0.0).then(|| (whole * (1.0 - done)).ceil() as u64);
        let watch = self.watch.borrow();
        let note = match watch.telemetry.get(&subject.name).zip(subject.gpu.as_ref()) {
            Some((seen, gpu)) if test == Test::Burn => {
                format!("{note}, {}", seen.summary(gpu)).into()
            }
            _ => note,
        };
        let gpu = subject.name.clone();
        (self.tell)(TestNews::Progress(Progress { running: test, gpu, done, seconds_left, note }));
    }
}

fn usable<'a>(
    subject: &'a Subject,
    spared: &'a [(Test, Text)],
    test: Test,
) -> Result<&'a ClDevice, &'a Text> {
    let device = subject.device.as_ref()?;
    spared.iter().find(|(other, _)| *other == test).map_or(Ok(device), |(_, why)| Err(why))
}

/// A GPU is slow only if it is so twice, and fails if it does so once. Every rate that is given is
/// the second round's, so that the shares of the best twin agree.
fn of_two_rounds((first, second): (Outcome, Outcome)) -> Outcome {
    match (first.verdict, second.verdict) {
        (Verdict::Pass, Verdict::Slow) => Outcome { verdict: Verdict::Pass, ..second },
        (_, Verdict::Fail) | (Verdict::Pass | Verdict::Slow, _) => second,
        _ => first,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slowness_needs_both_rounds_and_a_wrong_result_either() {
        use Verdict::*;
        for (verdicts, (verdict, round)) in [
            ([Slow, Slow], (Slow, "second")),
            ([Slow, Pass], (Pass, "second")),
            ([Pass, Slow], (Pass, "second")),
            ([Pass, Pass], (Pass, "second")),
            ([Pass, Fail], (Fail, "second")),
            ([Error, Fail], (Fail, "second")),
            ([Slow, Error], (Error, "second")),
            ([Fail, Pass], (Fail, "first")),
            ([Error, Pass], (Error, "first")),
        ] {
            let first = Outcome::of_all(Test::Fp32, verdicts[0], "first");
            let second = Outcome::of_all(Test::Fp32, verdicts[1], "second");
            let expected = Outcome::of_all(Test::Fp32, verdict, round);
            assert_eq!(of_two_rounds((first, second)), expected, "{verdicts:?}");
        }
    }
}
