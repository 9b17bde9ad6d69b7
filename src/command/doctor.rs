//! `gputop doctor`: what is missing or wrong, and the remedy.

use std::process::ExitCode;

use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;

use super::{Place, exit_code, print_json, print_lines};
use crate::doctor::{self, Evidence};
use crate::feed::{Origin, live};
use crate::model::{Check, Diagnosis, Fact, Gpu, Severity, Snapshot};
use crate::protocol::Demand;

#[derive(Default, clap::Args)]
#[group(id = "doctor")]
#[command(after_help = "\
The exit status is 1 when a GPU cannot be reached or should be given no work.

Examples:
  gputop doctor --expect 8               For cron, or a scheduler's prolog
  gputop doctor --host 'node[01-32]'     A line for each problem, and a total")]
pub struct Args {
    /// Fail unless there are this many GPUs
    #[arg(long, value_name = "N")]
    expect: Option<usize>,
    /// Ask OpenCL and CUDA again, though nothing about them seems to have changed
    #[arg(long)]
    fresh: bool,
    /// Print the checks as JSON, one line for each host
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct HostDiagnosis<'a> {
    host: &'a str,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

pub async fn run(args: Args, place: &Place) -> Result<ExitCode> {
    let diagnosis = match &place.origins()?[..] {
        [Origin::Local { .. }] => examine(&args, place, &[]).await?.1,
        [remote] if !args.json => live::diagnose(remote, &args.for_a_host()).await?,
        many => return on_many_hosts(&args, many).await,
    };
    if args.json {
        print_json(&diagnosis)?;
    } else {
        print_lines(diagnosis.checks.iter().map(
            |Check { id, severity, message, remedy, .. }| {
                let remedy = remedy.as_ref().map(|remedy| format!("\n{:8}-> {remedy}", ""));
                format!("{severity:<7} {message} [{id}]{}", remedy.unwrap_or_default())
            },
        ))?;
    }
    Ok(exit_code(!diagnosis.has_error()))
}

/// This machine as the doctor saw it, and what it found. A GPU that no longer says who it is counts
/// as the one of `earlier` that had its index.
pub async fn examine(args: &Args, place: &Place, earlier: &[Gpu]) -> Result<(Snapshot, Diagnosis)> {
    let demand = Demand::complete(Demand::machine_report() | Fact::Inspection);
    let mut snapshot = place.snapshot(Demand { fresh_probes: args.fresh, ..demand }).await?;
    let listed: Vec<_> = snapshot.gpus.iter().map(Gpu::identity).collect();
    for gpu in &mut snapshot.gpus {
        gpu.recall_identity(earlier, &listed);
    }
    let evidence = Evidence::gather(&place.root(), snapshot);
    let diagnosis = doctor::diagnose(&evidence, args.expect);
    Ok((evidence.snapshot, diagnosis))
}

impl Args {
    pub fn expecting(gpus: Option<usize>) -> Self {
        Self { expect: gpus, ..Self::default() }
    }

    fn for_a_host(&self) -> Vec<String> {
        let expect = self.expect.map(|count| format!("--expect={count}"));
        expect.into_iter().chain(self.fresh.then(|| "--fresh".into())).collect()
    }
}

async fn on_many_hosts(args: &Args, origins: &[Origin]) -> Result<ExitCode> {
    let arguments = args.for_a_host();
    let diagnoses = join_all(origins.iter().map(|origin| live::diagnose(origin, &arguments))).await;
    let hosts = origins.iter().zip(diagnoses).map(|(origin, diagnosis)| HostDiagnosis {
        host: origin.host().unwrap_or_default(),
        diagnosis: diagnosis.unwrap_or_else(doctor::unreached),
    });
    let hosts: Vec<_> = hosts.collect();
    let at_worst =
        |severity| hosts.iter().filter(|host| host.diagnosis.worst() == severity).count();
    let (failed, warned) = (at_worst(Severity::Error), at_worst(Severity::Warning));
    if args.json {
        hosts.iter().try_for_each(print_json)?;
    } else {
        let width = hosts.iter().map(|host| host.host.len()).max().unwrap_or(0);
        let problems = hosts.iter().flat_map(|HostDiagnosis { host, diagnosis }| {
            diagnosis.problems().map(move |Check { id, severity, message, .. }| {
                format!("{host:<width$}  {severity:<7} {message} [{id}]")
            })
        });
        let (all, sound) = (hosts.len(), hosts.len() - failed - warned);
        let total =
            format!("{all} hosts: {sound} sound, {warned} with a warning, {failed} with an error");
        print_lines(problems.chain([total]))?;
    }
    Ok(exit_code(failed == 0))
}
