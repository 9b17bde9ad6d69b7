//! `gputop test`: run test kernels, with the user's consent where a GPU is in use.

mod accept;
mod printer;

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::Itertools;

use self::printer::Printer;
use super::{BadUsage, Place, exit_code, list, say};
use crate::feed::Channel;
use crate::helper;
use crate::model::units::parse_duration;
use crate::model::{Snapshot, Test, TestNews, Text, Verdict};
use crate::protocol::Demand;
use crate::prove::kernel::TensorPath;
use crate::prove::{self, Step, Subject, TestPlan};
use crate::select::claim::{self, Taken};
use crate::select::locks::LockFile;

#[derive(clap::Args)]
#[group(id = "test")]
#[command(after_help = "\
Examples:
  gputop test                            The quick set, on the selection's free GPUs
  gputop test accept --report node.md    Can this machine be trusted?
  gputop test repeat memory --gpu 1      Is it the code or the card?
  gputop test burn --seconds 600         Ten minutes at full power")]
pub struct Args {
    /// Which tests; the default is fp32, fp64, bandwidth, transfer and latency
    #[arg(value_name = "NAME", value_delimiter = ',')]
    tests: Vec<Test>,
    /// Test these, even if they are masked; cl:N is any OpenCL device
    #[arg(long, value_name = "GPU,..")]
    gpu: Vec<String>,
    /// How long each test measures; burn's default is 60. In accept, burn's alone, and 30
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    seconds: Option<f64>,
    /// Write the results of accept here, as Markdown
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Accept only a machine with this many GPUs
    #[arg(long, value_name = "N")]
    expect: Option<usize>,
    /// Corrupt one bit of device data, so that each test must fail
    #[arg(long)]
    inject_fault: bool,
    /// Do not ask about a GPU that is in use or drives a display
    #[arg(long)]
    force: bool,
    /// Print one JSON object for each finished test
    #[arg(long)]
    json: bool,
    /// Also print progress as JSON, and end when standard input does
    #[arg(long, hide = true, requires = "json")]
    control: bool,
    /// Use an older chip's tensor instructions
    #[arg(long, hide = true)]
    tensor_path: Option<TensorPath>,
    /// Let p2p copy between two contexts of one GPU
    #[arg(long, hide = true)]
    loopback: bool,
}

fn parse_seconds(text: &str) -> Result<f64> {
    let seconds = parse_duration(text).map_err(anyhow::Error::msg)?.as_secs_f64();
    ensure!((0.01..=1e6).contains(&seconds), "must be from 0.01 to 1000000 seconds");
    Ok(seconds)
}

pub async fn run(args: Args, place: &Place) -> Result<ExitCode> {
    if args.control {
        helper::take_name();
        helper::exit_with_parent();
    }
    if args.tests.contains(&Test::Accept) {
        ensure!(
            args.tests.len() == 1,
            BadUsage::saying("accept runs every test, so name no other")
        );
        return accept::run(&args, place).await;
    }
    place.ensure_local()?;
    let advice = "--report and --expect go with `gputop test accept`";
    ensure!(args.report.is_none() && args.expect.is_none(), BadUsage::saying(advice));
    let tests = if args.tests.is_empty() { Test::QUICK } else { &args.tests };
    let steps = tests.iter().map(|&test| Step { test, seconds: args.seconds }).collect();
    let Some(mut session) = prepare(&args, steps, place).await? else {
        return Ok(ExitCode::FAILURE);
    };

    let (printer, verdicts) = (RefCell::new(Printer::new(&args)), RefCell::new(Vec::new()));
    let tell = |news| {
        printer.borrow_mut().tell(None, &news);
        if let TestNews::Outcome(outcome) = news {
            verdicts.borrow_mut().push(outcome.verdict);
        }
    };
    prove::run(&session.plan, &session.snapshot, &mut session.collector, &tell).await;
    let verdicts = verdicts.into_inner();
    let sound = !verdicts.iter().any(|verdict| verdict.is_bad());
    if sound && !verdicts.contains(&Verdict::Pass) {
        say("nothing was tested");
    }
    Ok(exit_code(sound && verdicts.contains(&Verdict::Pass)))
}

/// Tests that are ready to start.
struct Session {
    plan: TestPlan,
    snapshot: Snapshot,
    collector: Channel,
    /// Holds the GPUs' claims.
    _locks: LockFile,
}

/// Chooses the GPUs, claims them and asks for consent. Where there is no GPU, it says why.
async fn prepare(args: &Args, steps: Vec<Step>, place: &Place) -> Result<Option<Session>> {
    let demand =
        Demand { interval: Duration::from_millis(500), ..Demand::waking(Demand::full_report()) };
    let (mut snapshot, collector) = place.connect_when_sure(demand).await?;
    if snapshot.gpus.is_empty() && args.gpu.is_empty() {
        list::explain_absence(&snapshot);
        for device in &snapshot.other_opencl {
            say(format_args!("--gpu cl:{} tests {}", device.number, device.name));
        }
        return Ok(None);
    }
    let locks = LockFile::open()?;
    let subjects = locks.in_turn(|| {
        claim::refresh(&locks, &mut snapshot.gpus);
        let subjects = match &args.gpu[..] {
            [] => Subject::unnamed(&snapshot)?,
            names => Subject::named(&snapshot, names).map_err(BadUsage)?,
        };
        let usable = subjects.iter().filter(|subject| subject.device.is_ok());
        usable
            .filter_map(|subject| subject.gpu.as_ref())
            .try_for_each(|gpu| Taken::default().add(&locks, &gpu.id, None))?;
        anyhow::Ok(subjects)
    })?;
    let tests = steps.iter().map(|step| step.test).collect_vec();
    let with_consent = |subject: Subject| Ok((args.spared(&subject, &tests)?, subject));
    let subjects: Result<Vec<_>> = subjects.into_iter().map(with_consent).collect();
    let plan = TestPlan {
        subjects: subjects?.into_iter().map(|(spared, subject)| (subject, spared)).collect(),
        steps,
        force: args.force,
        inject_fault: args.inject_fault,
        tensor_path: args.tensor_path,
        loopback: args.loopback,
    };
    Ok(Some(Session { plan, snapshot, collector, _locks: locks }))
}

impl Args {
    fn for_a_host(&self) -> Vec<String> {
        let gpus = self.gpu.iter().map(|names| format!("--gpu={names}"));
        let options = [
            Some(Test::Accept.to_string()),
            self.seconds.map(|seconds| format!("--seconds={seconds}")),
            self.expect.map(|count| format!("--expect={count}")),
            self.inject_fault.then(|| "--inject-fault".into()),
            self.force.then(|| "--force".into()),
        ];
        options.into_iter().flatten().chain(gpus).collect()
    }

    /// The tests that need consent on this GPU and do not get it.
    fn spared(&self, subject: &Subject, tests: &[Test]) -> Result<Vec<(Test, Text)>> {
        let gpu = subject.gpu.as_ref().filter(|_| !self.force && subject.device.is_ok());
        let concerns = tests
            .iter()
            .filter_map(|&test| Some((test, prove::concern(test, gpu?)?)))
            .collect_vec();
        let Some((_, concern)) = concerns.first() else { return Ok(Vec::new()) };
        if io::stdin().is_terminal() && io::stderr().is_terminal() {
            let names = concerns.iter().map(|(test, _)| test).join(", ");
            eprint!("GPU {} {concern}. Run {names} on it anyway? [y/N] ", subject.name);
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            if ["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
                return Ok(Vec::new());
            }
        }
        let refusal =
            |(test, concern)| (test, format!("not run: it {concern}; --force runs it").into());
        Ok(concerns.into_iter().map(refusal).collect())
    }
}
