//! Sets a rate against the card's peak, and names what held it down. Pure.

use std::time::Duration;

use itertools::Itertools;

use crate::judge::wear;
use crate::model::{
    Finding, Gpu, Metric, Outcome, Path, Process, Snapshot, Test, Throttle, describe_xid,
    pcie_capacity,
};

/// What the collector saw of one GPU while one test ran.
#[derive(Default)]
pub struct Telemetry {
    hottest: Option<f64>,
    watts: Vec<f64>,
    lowest_clock: Option<f64>,
    /// An idle link saves power by going down a few.
    highest_generation: Option<f64>,
    lanes: Option<f64>,
    throttles: Vec<Throttle>,
    /// Jobs that came after the tests began.
    company: Vec<Process>,
}

impl Telemetry {
    pub fn observe(&mut self, gpu: &Gpu, foreign_jobs: &[&Process]) {
        let reading = |metric| gpu.readings.get(metric);
        self.hottest =
            self.hottest.into_iter().chain(reading(Metric::Temperature)).reduce(f64::max);
        let generations =
            self.highest_generation.into_iter().chain(reading(Metric::PcieGeneration));
        self.highest_generation = generations.reduce(f64::max);
        self.lanes = reading(Metric::PcieWidth);
        // Readings from before the load arrived would hide what it does.
        if reading(Metric::Utilization).is_none_or(|percent| percent >= 50.0) {
            self.watts.extend(reading(Metric::Power));
            self.lowest_clock =
                self.lowest_clock.into_iter().chain(reading(Metric::CoreClock)).reduce(f64::min);
        }
        if self.company.is_empty() {
            self.company.extend(foreign_jobs.iter().copied().cloned());
        }
        self.throttles.extend(gpu.readings.throttle.iter().flatten());
        self.throttles = self.throttles.iter().copied().unique().collect();
    }

    fn typical_watts(&self) -> Option<f64> {
        self.watts.iter().copied().sorted_by(f64::total_cmp).nth(self.watts.len() / 2)
    }

    /// Such as `71°C, 698W of 700W, 1410 MHz, power cap`.
    pub fn summary(&self, gpu: &Gpu) -> String {
        let limit = gpu.readings.get(Metric::PowerLimit).map(|watts| format!(" of {watts:.0}W"));
        let parts = [
            self.hottest.map(|celsius| format!("{celsius:.0}°C")),
            self.typical_watts().map(|watts| format!("{watts:.0}W{}", limit.unwrap_or_default())),
            self.lowest_clock.map(|mhz| format!("{mhz:.0} MHz")),
        ];
        parts.into_iter().flatten().chain(self.throttles.iter().map(Throttle::to_string)).join(", ")
    }
}

/// Sound cards of one model differ by 5% or so.
const LEAST_PERCENT_OF_TWIN: f64 = 90.0;

/// Even a sound link loses a fifth or more to its protocol.
const LEAST_PERCENT_OF_LINK: f64 = 45.0;
/// Many sound hosts give a card half its lanes, or the generation before its own. A quarter of a
/// link cannot carry this much.
const LEAST_PERCENT_OVER_HALF_A_LINK: f64 = 25.0;
/// Some sound servers put several cards behind a quarter of one link, where no card can see it.
const LEAST_PERCENT_BEHIND_A_BRIDGE: f64 = 15.0;
/// A copy that is further behind its twin's than a far socket explains has the lesser link.
const LEAST_PERCENT_OF_TWINS_COPY: f64 = 60.0;

/// Whether the test's value is a rate that sound cards of one model have in common.
pub fn has_rate(test: Test) -> bool {
    use Test::*;
    matches!(test, Fp32 | Fp64 | Tensor | Bandwidth | Transfer | Memory | Burn)
}

/// Whether two sound GPUs would give the same rate.
pub fn are_comparable(test: Test, gpu: &Gpu, other: &Gpu) -> bool {
    let share = |metric| gpu.readings.get(metric) == other.readings.get(metric);
    let setting = Metric::PowerLimitDefault | Metric::Cores;
    has_rate(test) && gpu.is_twin_of(other) && setting.iter().all(share)
}

/// Whether the rate is one that a sound card does not give. `gpu` is as it stood before the tests
/// began, and `twin_rate` is the best among comparable GPUs.
pub fn assess(
    finding: &mut Finding,
    test: Test,
    gpu: &Gpu,
    seen: &Telemetry,
    twin_rate: Option<f64>,
) -> bool {
    if test == Test::Burn {
        let figures = [
            ("hottest_celsius", seen.hottest),
            ("power_watts", seen.typical_watts()),
            ("power_limit_watts", gpu.readings.get(Metric::PowerLimit)),
            ("lowest_clock_mhz", seen.lowest_clock),
        ];
        finding
            .figures
            .extend(figures.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
        let parts = [finding.detail.to_string(), seen.summary(gpu)];
        finding.detail = parts.iter().filter(|part| !part.is_empty()).join("; ").into();
    }
    let (of_peak, of_twin) = (percent(finding, peak(test, gpu)), percent(finding, twin_rate));
    let is_under = |percent: Option<f64>, bound| percent.is_some_and(|percent| percent < bound);
    let lesser_link = finding.value.and_then(|rate| lesser_link(gpu, seen, rate));
    let usual = if matches!(test, Test::Fp32 | Test::Fp64) { 80.0 } else { 70.0 };
    let least = match test {
        Test::Transfer => least_percent_of_host_link(lesser_link.is_some(), of_twin),
        _ if is_held_by_its_design(gpu, seen) => 30.0,
        _ => 60.0,
    };
    // A copy's rate also depends on which of the host's sockets its memory happens to be on.
    let lags_its_twin = test != Test::Transfer && is_under(of_twin, LEAST_PERCENT_OF_TWIN);
    let was_braked = seen.throttles.iter().any(|&cause| cause != Throttle::PowerCap);
    let is_slow = lags_its_twin || is_under(of_peak, least) || test == Test::Burn && was_braked;
    let is_low = is_slow || is_under(of_peak, usual);
    finding.cause = is_low.then(|| cause(test, gpu, seen, lesser_link).into());
    finding.percent_of_peak = of_peak;
    finding.percent_of_twin = of_twin;
    is_slow
}

/// What the host's own wiring can explain is no fault.
fn least_percent_of_host_link(is_link_lesser: bool, of_twin: Option<f64>) -> f64 {
    match of_twin {
        Some(percent) if percent < LEAST_PERCENT_OF_TWINS_COPY => LEAST_PERCENT_OF_LINK,
        _ if is_link_lesser => LEAST_PERCENT_OVER_HALF_A_LINK,
        Some(_) => LEAST_PERCENT_BEHIND_A_BRIDGE,
        None => LEAST_PERCENT_OF_LINK,
    }
}

/// The same for a copy between two GPUs. Sound hosts differ too much in what they pass from one PCIe
/// slot to another, so only NVLink can be slow.
pub fn assess_copy(finding: &mut Finding, from: &Gpu, to: &Gpu, before: &Snapshot) -> bool {
    let Some(path) = before.topology.route(from.index, to.index).0.filter(|_| !from.is(to)) else {
        return false;
    };
    let wiring = |gpu: &Gpu| before.nvlinks.iter().find(|wiring| wiring.gpu == gpu.index);
    let slot = |gpu: &Gpu| gpu.readings.pcie_capacity(Metric::PcieWidthMax);
    let capacity = || match path {
        Path::Nvlink => Some(wiring(from)?.capacity_to(wiring(to)?)? as f64),
        Path::Xgmi | Path::Other => None,
        _ => Some(slot(from)?.min(slot(to)?)),
    };
    finding.percent_of_peak = percent(finding, capacity().map(|bytes| bytes / 1e9));
    finding.detail = format!("{}; the path is {}", finding.detail, path.legend().1).into();
    let is_low = finding.percent_of_peak.is_some_and(|percent| percent < LEAST_PERCENT_OF_LINK);
    let is_slow = is_low && path == Path::Nvlink;
    finding.cause = is_slow.then(|| {
        let jobs = from.job_processes().chain(to.job_processes());
        match &jobs.unique_by(|job| job.pid).collect_vec()[..] {
            [] => "NVLink carries far less than it should; `gputop doctor` reads its errors".into(),
            jobs => format!("the GPUs are shared with {}", Process::describe_some(jobs)).into(),
        }
    });
    is_slow
}

/// For an Xid that a GPU raises while it is tested, unless a program can cause it on a sound card.
pub fn assess_xid(index: u32, code: u64) -> Option<Outcome> {
    let severity = wear::xid_severity(code, false, Duration::ZERO)?;
    let words = format!("GPU {index} had Xid {code} during the tests: {}", describe_xid(code));
    Some(Outcome::of_doctor(Some(index), severity, &words))
}

fn percent(finding: &Finding, whole: Option<f64>) -> Option<f64> {
    Some((1000.0 * finding.value? / whole?).round() / 10.0)
}

/// The peak assumes the highest clock, which a card of few watts cannot hold under load.
fn is_held_by_its_design(gpu: &Gpu, seen: &Telemetry) -> bool {
    let has_company = gpu.job_processes().chain(&seen.company).next().is_some();
    seen.throttles == [Throttle::PowerCap] && wear::lowered_limit(gpu).is_none() && !has_company
}

/// In the test's own unit, where the driver gives enough to derive it.
fn peak(test: Test, gpu: &Gpu) -> Option<f64> {
    let reading = |metric| gpu.readings.get(metric).filter(|&value| value > 0.0);
    let fp32 = || Some(2.0 * reading(Metric::Cores)? * reading(Metric::CoreClockMax)? / 1e6);
    match test {
        // These are sold with part of their arithmetic turned off.
        Test::Fp64 | Test::Tensor | Test::Burn if gpu.is_model("H20") => None,
        Test::Fp64 if gpu.is_model("H800") => None,
        Test::Fp32 => fp32(),
        Test::Fp64 => Some(
            fp32()?
                / match gpu.compute_capability? {
                    (6..=10, 0) => 2.0,
                    (5, _) | (6, 1) | (7, 5) => 32.0,
                    (8 | 12, _) => 64.0,
                    _ => return None,
                },
        ),
        // The tensor rate of other chips depends on the product that they are sold in.
        Test::Tensor | Test::Burn => {
            matches!(gpu.compute_capability, Some((8 | 9, 0))).then_some(16.0 * fp32()?)
        }
        Test::Bandwidth | Test::Memory => {
            Some(reading(Metric::MemoryBusWidth)? / 4.0 * reading(Metric::MemoryClockMax)? / 1e3)
        }
        Test::Transfer => Some(gpu.readings.pcie_capacity(Metric::PcieWidthMax)? / 1e9),
        Test::Latency | Test::Repeat | Test::Alloc | Test::P2p | Test::Accept | Test::Doctor => {
            None
        }
    }
}

/// In words, how the PCIe link that carried `rate` GB/s fell short of the card's best.
fn lesser_link(gpu: &Gpu, seen: &Telemetry, rate: f64) -> Option<String> {
    let reading = |metric| gpu.readings.get(metric);
    let lanes = seen.lanes.or(reading(Metric::PcieWidth))?;
    if let Some(best) = reading(Metric::PcieWidthMax).filter(|&best| lanes < best) {
        return Some(format!("the link has {lanes} of its {best} lanes"));
    }
    let (generation, best) = (seen.highest_generation?, reading(Metric::PcieGenerationMax)?);
    // A short test can end before any reading but the idle one.
    let could_carry_it = rate * 1e9 <= pcie_capacity(generation, lanes)?;
    (generation < best && could_carry_it)
        .then(|| format!("the link ran at generation {generation} of {best}"))
}

fn cause(test: Test, gpu: &Gpu, seen: &Telemetry, lesser_link: Option<String>) -> String {
    let jobs = gpu.job_processes().chain(&seen.company).unique_by(|job| job.pid).collect_vec();
    let slow = seen
        .lowest_clock
        .zip(gpu.readings.get(Metric::CoreClockMax))
        .filter(|(now, best)| *now < 0.9 * best);
    match (test, lesser_link, slow) {
        _ if !jobs.is_empty() => {
            format!("the GPU is shared with {}", Process::describe_some(&jobs))
        }
        (Test::Transfer, Some(link), _) => link,
        (Test::Transfer, ..) => {
            "the host limits it: a narrow bridge, busy memory or a far NUMA node".into()
        }
        _ if let Some(limit) = wear::lowered_limit(gpu)
            && seen.throttles == [Throttle::PowerCap] =>
        {
            format!("it {limit}")
        }
        _ if !seen.throttles.is_empty() => {
            format!("throttled ({})", seen.throttles.iter().join(", "))
        }
        (_, _, Some((now, best))) => format!("the clock ran at {now} of {best} MHz"),
        (Test::Burn, ..) => "no cause was seen".into(),
        _ => "no cause was seen; `gputop test burn` shows the clocks under load".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Role;
    use crate::model::fixtures::{gpu, process};

    fn h100() -> Gpu {
        let mut gpu = Gpu { compute_capability: Some((9, 0)), ..gpu(0, "nvidia") };
        for (metric, value) in [
            (Metric::Cores, 16_896),
            (Metric::CoreClockMax, 1980),
            (Metric::MemoryBusWidth, 5120),
            (Metric::MemoryClockMax, 2619),
            (Metric::PcieGenerationMax, 5),
            (Metric::PcieWidthMax, 16),
        ] {
            gpu.readings.set(metric, Ok(value.into()));
        }
        gpu
    }

    fn cause_of(test: Test, value: f64, change: impl Fn(&mut Gpu)) -> Option<String> {
        assessed(test, value, None, change).1
    }

    /// Whether it is slow, and the cause.
    fn assessed(
        test: Test,
        value: f64,
        twin: Option<f64>,
        change: impl Fn(&mut Gpu),
    ) -> (bool, Option<String>) {
        let (mut gpu, mut seen, mut finding) =
            (h100(), Telemetry::default(), Finding::measured(value, "", ""));
        change(&mut gpu);
        seen.observe(&gpu, &[]);
        (
            assess(&mut finding, test, &gpu, &seen, twin),
            finding.cause.map(|cause| cause.to_string()),
        )
    }

    #[test]
    fn half_the_usual_rate_is_slow_and_so_is_a_tenth_under_a_twin() {
        use Test::*;
        // As a sound H100 gives them.
        for (test, rate) in [(Fp32, 65.0), (Tensor, 899.0), (Bandwidth, 3049.0), (Transfer, 55.0)] {
            let is_slow = |rate, twin| assessed(test, rate, twin, |_| ()).0;
            assert!(!is_slow(rate, None) && is_slow(rate / 2.0, None), "{test}");
            assert!(!is_slow(0.93 * rate, Some(rate)), "{test}");
            assert_eq!(is_slow(0.88 * rate, Some(rate)), test != Transfer, "{test}");
        }
        assert!(!assessed(Fp64, 1.0, None, |gpu| gpu.name = "NVIDIA H20-3e".into()).0);
        assert!(assessed(Fp64, 1.0, None, |gpu| gpu.name = "NVIDIA H200".into()).0);
        assert!(
            assessed(Burn, 850.0, None, |gpu| gpu.readings.throttle = Ok(vec![Throttle::Slowdown]))
                .0
        );
        let no_peak = |gpu: &mut Gpu| gpu.compute_capability = Some((8, 9));
        assert_eq!(assessed(Tensor, 1.0, None, no_peak), (false, None));
    }

    #[test]
    fn a_card_at_the_power_limit_that_it_came_with_is_not_slow() {
        let capped_at = |watts| {
            move |gpu: &mut Gpu| {
                gpu.readings.throttle = Ok(vec![Throttle::PowerCap]);
                gpu.readings.set(Metric::PowerLimit, Ok(watts));
                gpu.readings.set(Metric::PowerLimitDefault, Ok(350.0));
            }
        };
        assert!(!assessed(Test::Burn, 500.0, None, capped_at(350.0)).0);
        assert!(assessed(Test::Burn, 200.0, None, capped_at(350.0)).0);
        assert!(assessed(Test::Burn, 500.0, Some(600.0), capped_at(350.0)).0);
        let (is_slow, cause) = assessed(Test::Burn, 500.0, None, capped_at(200.0));
        assert!(is_slow && cause.unwrap().contains("limited to 200 W"));
    }

    #[test]
    fn a_host_may_give_a_card_half_its_link_but_no_less_and_no_less_than_its_twin() {
        let over = |generation: u8, lanes: u8, rate, twin| {
            assessed(Test::Transfer, rate, twin, |gpu| {
                gpu.readings.set(Metric::PcieGeneration, Ok(generation.into()));
                gpu.readings.set(Metric::PcieWidth, Ok(lanes.into()));
            })
        };
        let because = |is_slow, cause: &str| (is_slow, Some(cause.to_owned()));
        let (narrow, old) = ("the link has 8 of its 16 lanes", "the link ran at generation 4 of 5");
        assert_eq!(over(5, 8, 27.0, None), because(false, narrow));
        assert_eq!(over(5, 8, 27.0, Some(27.5)), because(false, narrow));
        assert_eq!(over(4, 16, 26.0, None), because(false, old));
        assert_eq!(over(5, 8, 27.0, Some(55.0)), because(true, narrow));
        assert_eq!(over(5, 8, 12.0, None), because(true, narrow));
        assert!(over(5, 4, 14.0, None).0 && over(3, 16, 13.0, None).0);
        // Eight cards behind one narrow bridge.
        assert!(!over(5, 16, 14.2, Some(14.3)).0);
        assert!(over(5, 16, 14.2, Some(55.0)).0 && over(5, 16, 5.0, Some(5.0)).0);
        // An idle link's generation, which could not have carried this.
        let (is_slow, cause) = over(1, 16, 20.0, None);
        assert!(is_slow && cause.unwrap().contains("NUMA"));
    }

    #[test]
    fn peaks_match_the_data_sheet() {
        let tests = [Test::Fp32, Test::Fp64, Test::Bandwidth, Test::Transfer];
        assert_eq!(
            tests.map(|test| peak(test, &h100()).unwrap().round()),
            [67.0, 33.0, 3352.0, 63.0]
        );
        assert_eq!(peak(Test::Fp32, &gpu(0, "amdgpu")), None);
    }

    #[test]
    fn only_a_low_rate_gets_a_cause() {
        let hot = |gpu: &mut Gpu| gpu.readings.throttle = Ok(vec![Throttle::Thermal]);
        assert_eq!(cause_of(Test::Fp32, 65.0, hot), None);
        assert_eq!(cause_of(Test::Fp32, 30.0, hot).unwrap(), "throttled (thermal)");
        let narrow = |gpu: &mut Gpu| gpu.readings.set(Metric::PcieWidth, Ok(4.0));
        assert_eq!(
            cause_of(Test::Transfer, 13.0, narrow).unwrap(),
            "the link has 4 of its 16 lanes"
        );
        let shared = |gpu: &mut Gpu| gpu.processes.push(process(7, Role::Compute, 1));
        assert!(cause_of(Test::Bandwidth, 900.0, shared).unwrap().contains("pid 7"));
    }
}
