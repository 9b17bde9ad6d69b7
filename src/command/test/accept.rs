//! `gputop test accept`: the doctor and every test, here or on other hosts, with one verdict.

use std::cell::RefCell;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use itertools::Itertools;
use rustix::fs::{Access, access};

use super::Args;
use super::printer::Printer;
use crate::command::{Place, doctor, exit_code, print_lines};
use crate::feed::{Origin, live};
use crate::model::{Gpu, Outcome, Test, TestNews, Text, Verdict};
use crate::prove::acceptance::{self, Trial};
use crate::{files, paths, prove, report};

pub async fn run(args: &Args, place: &Place) -> Result<ExitCode> {
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    if let Some(path) = &args.report {
        ensure_writable(path).with_context(|| cannot_write(path))?;
    }

    let printer = RefCell::new(Printer::new(args));
    let trials = match place.is_remote() {
        true => join_all(place.origins()?.iter().map(|host| there(args, host, &printer))).await,
        false => vec![here(args, place, &printer).await?],
    };
    if let Some(path) = &args.report {
        let markdown = report::acceptance::markdown(&trials);
        let file = files::private().write(true).create(true).truncate(true).open(path);
        file.and_then(|mut file| file.write_all(markdown.as_bytes()))
            .with_context(|| cannot_write(path))?;
    }
    let accepted = trials.iter().filter(|trial| trial.is_accepted()).count();
    if place.is_remote() && !args.json {
        let total = format!("hosts accepted: {accepted} of {}", trials.len());
        print_lines(
            [String::new()].into_iter().chain(report::acceptance::ranking(&trials)).chain([total]),
        )?;
    }
    Ok(exit_code(accepted == trials.len()))
}

/// Before the minute of tests, and with no trace, since they may never end in a report.
fn ensure_writable(path: &Path) -> io::Result<()> {
    match fs::File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(_) if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Ok(access(path, Access::WRITE_OK)?)
        }
        Err(error) => Err(error),
    }
}

async fn here(args: &Args, place: &Place, printer: &RefCell<Printer<'_>>) -> Result<Trial> {
    let trial = RefCell::new(Trial::on(paths::host_name().into()));
    let tell = |news: TestNews| {
        printer.borrow_mut().tell(None, &news);
        trial.borrow_mut().hear(news);
    };
    let tell_all =
        |outcomes: Vec<Outcome>| outcomes.into_iter().map(TestNews::Outcome).for_each(tell);
    let expectation = doctor::Args::expecting(args.expect);

    let (started, before) = (Instant::now(), doctor::examine(&expectation, place, &[]).await?);
    let session = super::prepare(args, acceptance::steps(args.seconds), place).await?;
    let subjects = session.iter().flat_map(|session| &session.plan.subjects);
    let named = subjects.map(|(subject, _)| &subject.name).collect_vec();
    tell(TestNews::Inventory(acceptance::inventory(&before.0, &before.1, &named)));
    tell_all(acceptance::before_the_tests(&before.1));
    if let Some(mut session) = session {
        // A GPU that cannot be tested is not accepted, unless it only came with the processor.
        let is_mixed = !session.snapshot.gpus.iter().map(|gpu| &gpu.name).all_equal();
        for (subject, _) in &mut session.plan.subjects {
            let is_aside = is_mixed && subject.gpu.as_ref().is_some_and(Gpu::is_integrated);
            subject.was_named |= !is_aside;
        }
        prove::run(&session.plan, &session.snapshot, &mut session.collector, &tell).await;
        // The collector is still open, since a driver that has no client forgets its error counts.
        let after = doctor::examine(&expectation, place, &before.0.gpus).await?;
        tell_all(acceptance::after_the_tests(&before, &after, started.elapsed()));
    }
    let conclusion = acceptance::conclude(&trial.borrow().outcomes);
    tell(TestNews::Outcome(conclusion));
    Ok(trial.into_inner())
}

async fn there(args: &Args, origin: &Origin, printer: &RefCell<Printer<'_>>) -> Trial {
    let mut trial = Trial::on(origin.host().unwrap_or_default().into());
    let mut tell = async |news: TestNews| {
        printer.borrow_mut().tell(origin.host(), &news);
        trial.hear(news);
    };
    let failure: Option<Text> =
        live::test(origin, &args.for_a_host(), &mut tell).await.err().map(Into::into);
    if trial.conclusion().is_none() {
        let why = failure.unwrap_or_else(|| "it ended without a verdict".into());
        let news = TestNews::Outcome(Outcome::of_all(Test::Accept, Verdict::Error, why));
        printer.borrow_mut().tell(origin.host(), &news);
        trial.hear(news);
    }
    trial
}
