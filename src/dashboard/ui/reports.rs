//! The pages that are reports: topology, doctor, events, users, and a machine with no GPU.

use itertools::Itertools;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::canvas::Canvas;
use super::page::Document;
use crate::dashboard::app::App;
use crate::dashboard::app::host::{Host, MOST_EVENTS};
use crate::dashboard::app::keys::Action;
use crate::model::Event;
use crate::report;

pub fn topology(canvas: &mut Canvas<'_>, area: Rect) {
    let mut document = Document::new(canvas, area);
    for (title, lines) in report::topology::render(&canvas.app.host().snapshot) {
        document.heading(title);
        for line in lines {
            document.line(line);
        }
    }
    document.or_say("There is no GPU.");
    document.draw(canvas, "Topology");
}

pub fn doctor(canvas: &mut Canvas<'_>, area: Rect) {
    let mut document = Document::new(canvas, area);
    match &canvas.app.host().diagnosis {
        None => document.paragraph("Following each GPU from the PCI bus to the mask variables…"),
        Some(Err(why)) => document.paragraph(&format!("The doctor failed: {why}")),
        Some(Ok(diagnosis)) => {
            let worst_first =
                diagnosis.checks.iter().sorted_by_key(|c| std::cmp::Reverse(c.severity));
            for check in worst_first {
                let style = canvas.palette.severity(check.severity);
                let severity = Span::styled(format!("{:<8}", check.severity), style);
                document.hang(vec![severity], &format!("{} [{}]", check.message, check.id));
                if let Some(remedy) = &check.remedy {
                    document.hang(vec![canvas.muted("        -> ")], remedy);
                }
            }
        }
    }
    document.draw(canvas, "Doctor");
}

fn hosts_in_view(app: &App) -> &[Host] {
    if app.is_about_fleet() { &app.hosts } else { std::slice::from_ref(app.host()) }
}

pub fn events(canvas: &mut Canvas<'_>, area: Rect) {
    let (app, mut document) = (canvas.app, Document::new(canvas, area));
    let newest_first = hosts_in_view(app)
        .iter()
        .map(|host| host.shown_events().rev().map(move |event| (host, event)))
        .kmerge_by(|(_, a): &(&Host, &Event), (_, b)| a.time > b.time);
    for (host, event) in newest_first.take(MOST_EVENTS) {
        let time = app.time_zone.to_datetime(event.time).strftime("%m-%d %H:%M:%S  ");
        let place = if app.is_about_fleet() { format!("{} ", host.name()) } else { String::new() };
        let style = if event.is_alarming() { canvas.palette.bad } else { canvas.palette.muted };
        let lead = vec![
            canvas.muted(time.to_string()),
            format!("{place}{:<7}", event.gpu.map_or_default(|index| format!("GPU {index}")))
                .into(),
            Span::styled(format!("{:<10}", event.kind), style),
        ];
        document.hang(lead, &event.text);
    }
    document
        .or_say("Nothing yet. Driver errors, throttling, and jobs that start or end show here.");
    document.draw(canvas, "Events, newest first");
}

pub fn users(canvas: &mut Canvas<'_>, area: Rect) {
    let mut document = Document::new(canvas, area);
    let kept = hosts_in_view(canvas.app).iter().map(Host::kept).collect_vec();
    let snapshots = kept.iter().map(AsRef::as_ref).collect_vec();
    let mut lines = report::users::render(&snapshots, canvas.units).into_iter();
    document.line(canvas.muted(lines.next().unwrap_or_default()));
    lines.for_each(|line| document.line(line));
    document.draw(canvas, "Users");
}

/// What was tried, why it failed, and what to do.
pub fn no_gpu(canvas: &mut Canvas<'_>, area: Rect) {
    let (host, mut document) = (canvas.app.host(), Document::new(canvas, area));
    if let Some(why) = &host.down {
        document.paragraph(why);
        document.paragraph("gputop keeps trying.");
        return document.draw(canvas, "No answer");
    }
    if host.is_starting() {
        document.line(canvas.muted("Asking the drivers…"));
        return document.draw(canvas, "GPUs");
    }
    if !host.snapshot.gpus.is_empty() {
        document.paragraph("No GPU that is answering matches --gpu.");
        return document.draw(canvas, "GPUs");
    }
    document.heading("What was tried");
    for source in &host.snapshot.sources {
        let detail = source.detail.as_ref().map(|detail| format!(": {detail}"));
        let name = Span::styled(format!("{:<8}", source.name), canvas.palette.strong);
        document.hang(vec![name], &format!("{}{}", source.state, detail.unwrap_or_default()));
        source
            .remedy
            .iter()
            .for_each(|remedy| document.hang(vec![canvas.muted("        -> ")], remedy));
    }
    for device in &host.snapshot.other_opencl {
        let words = format!("cl:{} is not a GPU: {}", device.number, device.name);
        document.hang(vec![" ".repeat(8).into()], &words);
    }
    document.heading("What to do");
    let key = |name| vec![Span::styled(format!("{name:<8}"), canvas.palette.strong)];
    if canvas.app.refusal(Action::Demo).is_none() {
        document.hang(key("Enter"), "try the demo, a made-up workstation (`gputop --demo`)");
    }
    document.hang(key("D"), "ask the doctor, which follows each GPU from the PCI bus");
    document.hang(key("q"), "quit; `gputop --host NAME` watches another machine");
    document.draw(canvas, "No GPU found");
}
