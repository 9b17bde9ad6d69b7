//! What `accept` makes of the doctor's findings and the tests' outcomes. Pure.

use std::time::Duration;

use itertools::Itertools;
use strum::VariantArray;

use super::Step;
use super::assess::has_rate;
use crate::judge::wear::Counter;
use crate::model::{
    Card, Check, Diagnosis, Gpu, Inventory, Outcome, Severity, Snapshot, Test, TestNews, Text,
    Verdict,
};

const BURN_SECONDS: f64 = 30.0;

/// What became of `accept` on one host.
pub struct Trial {
    pub host: Text,
    pub inventory: Option<Inventory>,
    /// The verdict on the whole is the last.
    pub outcomes: Vec<Outcome>,
}

/// A GPU's place among all cards of its model.
pub struct Rank<'a> {
    pub host: &'a str,
    pub card: &'a Card,
    pub verdict: Verdict,
    /// The test in which it is furthest behind the best, and its percentage of that.
    pub weakest: Option<(Test, f64)>,
}

pub fn steps(burn_seconds: Option<f64>) -> Vec<Step> {
    let seconds = |test| (test == Test::Burn).then(|| burn_seconds.unwrap_or(BURN_SECONDS));
    Test::ACCEPTANCE.iter().map(|&test| Step { test, seconds: seconds(test) }).collect()
}

pub fn inventory(snapshot: &Snapshot, diagnosis: &Diagnosis, named: &[&Text]) -> Inventory {
    let card = |gpu: &Gpu| Card {
        gpu: gpu.index.to_string().into(),
        name: gpu.name.clone(),
        id: gpu.id.clone(),
        pci: gpu.pci,
        serial: gpu.inspection.as_ref().and_then(|card| card.serial.clone().ok()),
        vbios: gpu.inspection.as_ref().and_then(|card| card.vbios.clone().ok()),
        is_named: named.contains(&&gpu.index.to_string().into()),
    };

    Inventory {
        time: snapshot.time,
        version: env!("CARGO_PKG_VERSION").into(),
        driver: snapshot.machine.nvidia_driver.clone(),
        cards: snapshot.gpus.iter().map(card).collect(),
        unread: unread(diagnosis).map(|check| check.message.clone()).collect(),
    }
}

fn unread(diagnosis: &Diagnosis) -> impl Iterator<Item = &Check> {
    diagnosis.checks.iter().filter(|check| ["not-read", "gpu-not-granted"].contains(&&*check.id))
}

pub fn before_the_tests(diagnosis: &Diagnosis) -> Vec<Outcome> {
    let all_clear = match unread(diagnosis).next() {
        None => "no problem was found",
        Some(_) => "no problem was found in what could be read; `gputop doctor` names the rest",
    };
    let outcomes = diagnosis.problems().map(of_check);
    outcomes.pad_using(1, |_| Outcome::of_all(Test::Doctor, Verdict::Pass, all_clear)).collect()
}

/// The errors that the tests brought out, and the counts that rose.
pub fn after_the_tests(
    (before, known): &(Snapshot, Diagnosis),
    (after, found): &(Snapshot, Diagnosis),
    took: Duration,
) -> Vec<Outcome> {
    let errors = found.problems().filter(|check| check.severity == Severity::Error);
    let mut outcomes =
        errors.filter(|check| !known.checks.contains(check)).map(of_check).collect_vec();
    let mut has_counts = false;
    for (earlier, &counter) in before.gpus.iter().cartesian_product(Counter::VARIANTS) {
        let now = after.gpus.iter().find(|gpu| gpu.is(earlier)).and_then(|gpu| counter.read(gpu));
        let rise = now.zip(counter.read(earlier)).and_then(|(now, then)| now.checked_sub(then));
        has_counts |= rise.is_some();
        let Some(rise) = rise.filter(|&rise| rise > 0) else { continue };
        let severity = if counter.is_flood(rise, took) { Severity::Error } else { Severity::Note };
        let words = format!("GPU {}: {counter} rose by {rise} during the tests", earlier.index);
        outcomes.push(Outcome::of_doctor(Some(earlier.index), severity, &words));
    }
    if after.gpus.len() < before.gpus.len() {
        outcomes.push(Outcome::of_all(
            Test::Doctor,
            Verdict::Fail,
            "a GPU went missing during the tests",
        ));
    }
    if outcomes.is_empty() {
        let (verdict, words) = match has_counts {
            true => (Verdict::Pass, "no error count rose during the tests"),
            false => (Verdict::Skipped, "no error count could be read"),
        };
        outcomes.push(Outcome::of_all(Test::Doctor, verdict, words));
    }
    outcomes
}

fn of_check(check: &Check) -> Outcome {
    Outcome::of_doctor(check.gpu, check.severity, &check.message)
}

/// The worst verdict, with its first reason.
pub fn conclude(outcomes: &[Outcome]) -> Outcome {
    let faults = outcomes.iter().filter(|outcome| outcome.verdict.is_bad());
    // One cause can keep every test from running.
    let faults =
        faults.unique_by(|outcome| (outcome.place(), &outcome.finding.detail)).collect_vec();
    let Some(worst) = faults.iter().min_by_key(|outcome| soundness(outcome.verdict)) else {
        let of_kernels = outcomes.iter().filter(|outcome| outcome.test != Test::Doctor);
        let passed = of_kernels.filter(|outcome| outcome.verdict == Verdict::Pass);
        let gpus = passed.map(|outcome| &outcome.gpu).unique().join(",");
        if gpus.is_empty() {
            return Outcome::of_all(Test::Accept, Verdict::Error, "no GPU was tested");
        }
        return Outcome::of_all(
            Test::Accept,
            Verdict::Pass,
            format!("every test that applies passed on GPU {gpus}"),
        );
    };
    let why = worst.finding.cause.as_ref().unwrap_or(&worst.finding.detail);
    let reason = match worst.test {
        Test::Doctor => why.to_string(),
        test => format!("GPU {} in {test}: {why}", worst.place()),
    };
    let others = match faults.len() - 1 {
        0 => String::new(),
        more => format!(" (and {more} more)"),
    };
    Outcome::of_all(Test::Accept, worst.verdict, reason + &others)
}

/// Orders verdicts from the worst.
fn soundness(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Fail => 0,
        Verdict::Slow => 1,
        Verdict::Error => 2,
        Verdict::Pass => 3,
        Verdict::Skipped => 4,
    }
}

impl Trial {
    pub fn on(host: Text) -> Self {
        Self { host, inventory: None, outcomes: Vec::new() }
    }

    pub fn hear(&mut self, news: TestNews) {
        match news {
            TestNews::Progress(_) => {}
            TestNews::Outcome(outcome) => self.outcomes.push(outcome),
            TestNews::Inventory(inventory) => self.inventory = Some(inventory),
        }
    }

    pub fn conclusion(&self) -> Option<&Outcome> {
        self.outcomes.last().filter(|outcome| outcome.test == Test::Accept)
    }

    pub fn is_accepted(&self) -> bool {
        self.conclusion().is_some_and(|outcome| outcome.verdict == Verdict::Pass)
    }

    pub fn cards(&self) -> impl Iterator<Item = &Card> + Clone {
        self.inventory.iter().flat_map(|inventory| &inventory.cards)
    }

    pub fn outcomes_of<'a>(&'a self, card: &'a Card) -> impl Iterator<Item = &'a Outcome> {
        self.outcomes.iter().filter(|outcome| outcome.gpu == card.gpu)
    }

    /// The tests that were due on it when the host stopped answering.
    pub fn unfinished(&self, card: &Card) -> Vec<Test> {
        let is_done = |test: &Test| self.outcomes_of(card).any(|outcome| outcome.test == *test);
        Test::ACCEPTANCE.iter().copied().filter(|test| card.is_named && !is_done(test)).collect()
    }

    fn verdict_on(&self, card: &Card) -> Verdict {
        // The doctor's warnings do not make a GPU that was not tested pass.
        let counts = |outcome: &&Outcome| outcome.test != Test::Doctor || outcome.verdict.is_bad();
        let verdicts = self.outcomes_of(card).filter(counts).map(|outcome| outcome.verdict);
        let unfinished = self.unfinished(card).into_iter().map(|_| Verdict::Error);
        verdicts
            .chain(unfinished)
            .min_by_key(|&verdict| soundness(verdict))
            .unwrap_or(Verdict::Skipped)
    }
}

/// The best first.
pub fn rank(trials: &[Trial]) -> Vec<Rank<'_>> {
    let cards = trials.iter().flat_map(|trial| trial.cards().map(move |card| (trial, card)));
    let rate = |outcome: &Outcome| {
        Some((outcome.test, outcome.finding.value.filter(|_| has_rate(outcome.test))?))
    };
    let rates = cards.clone().flat_map(|(trial, card)| {
        trial.outcomes_of(card).filter_map(rate).map(|(test, value)| ((&card.name, test), value))
    });
    let best = rates.into_grouping_map().max_by(|_, a, b| a.total_cmp(b));
    let ranks = cards.map(|(trial, card)| {
        let rates = trial.outcomes_of(card).filter_map(rate);
        let shares = rates.map(|(test, value)| (test, 100.0 * value / best[&(&card.name, test)]));
        Rank {
            host: &trial.host,
            card,
            verdict: trial.verdict_on(card),
            weakest: shares.min_by(|a, b| a.1.total_cmp(&b.1)),
        }
    });
    let has_passed = |rank: &Rank<'_>| rank.verdict == Verdict::Pass;
    let share = |rank: &Rank<'_>| rank.weakest.map_or(0.0, |(_, share)| share);
    let best_first = |a: &Rank<'_>, b: &Rank<'_>| {
        has_passed(b).cmp(&has_passed(a)).then(share(b).total_cmp(&share(a)))
    };
    ranks.sorted_by(best_first).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_is_the_worst_and_counts_each_cause_once_on_each_gpu() {
        let outcome = |gpu: &str, test, verdict, why| Outcome {
            gpu: gpu.into(),
            ..Outcome::of_all(test, verdict, why)
        };
        let verdict = conclude(&[
            outcome("0", Test::Fp32, Verdict::Error, "it is in use"),
            outcome("0", Test::Burn, Verdict::Error, "it is in use"),
            outcome("1", Test::Fp32, Verdict::Error, "it is in use"),
            outcome("2", Test::Fp32, Verdict::Pass, ""),
            outcome("2", Test::Burn, Verdict::Fail, "wrong data"),
        ]);
        let reason = "GPU 2 in burn: wrong data (and 2 more)";
        assert_eq!(verdict, Outcome::of_all(Test::Accept, Verdict::Fail, reason));
    }
}
