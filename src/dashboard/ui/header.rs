//! The top line, and a second one for trouble with the data's source.

use itertools::Itertools;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use super::canvas::{Canvas, take_top};
use super::page::wrap;
use crate::dashboard::app::fleet::Search;
use crate::dashboard::app::{App, Mode};
use crate::feed::LACKS_GPUTOP;
use crate::model::device;
use crate::model::units::span;
use crate::report::list::{memory, percent, troubles};

/// Takes its lines off the top of `body`.
pub fn draw(canvas: &mut Canvas<'_>, body: &mut Rect) {
    let (app, palette) = (canvas.app, canvas.palette);
    let mut row = take_top(body, 1).inner(Margin::new(1, 0));
    row = canvas.write(row, Span::styled("gputop ", palette.accent.bold()));
    for badge in badges(app) {
        row = canvas.write(
            row,
            Line::from(vec![Span::styled(format!(" {badge} "), palette.chosen.bold()), " ".into()]),
        );
    }
    if app.is_about_fleet() {
        let all: usize =
            app.hosts.iter().map(|host| device::all(&host.snapshot.gpus).count()).sum();
        let free: usize = app.hosts.iter().map(|host| Search::default().free(host).len()).sum();
        let reasons = app.hosts.iter().filter_map(|host| host.down.as_ref());
        let (lacking, silent): (Vec<_>, Vec<_>) =
            reasons.partition(|why| why.starts_with(LACKS_GPUTOP));
        row = canvas.write(row, format!(" {} hosts  {all} GPUs  {free} free", app.hosts.len()));
        for (count, state) in [(silent.len(), "not answering"), (lacking.len(), "without gputop")] {
            if count > 0 {
                row = canvas.write(row, Span::styled(format!("  {count} {state}"), palette.bad));
            }
        }
        return;
    }

    let (host, machine) = (app.host(), &app.host().snapshot.machine);
    row = canvas.write(row, Span::styled(format!(" {}", host.name()), palette.strong));
    let time = app.time_zone.to_datetime(host.snapshot.time);
    if let Mode::Replay { extent, elapsed, .. } = app.mode {
        row = canvas.write(row, time.strftime("  %Y-%m-%d %H:%M:%S").to_string());
        row = canvas.write_right(
            row,
            format!("  {} of {}", span(elapsed.as_secs()), span(extent.length.as_secs())),
        );
    } else if host.heard.is_some() {
        row = canvas.write_right(row, time.strftime("  %H:%M:%S").to_string());
    }
    let is_replay = matches!(app.mode, Mode::Replay { .. });
    if let Some(total) = machine.memory_total_bytes
        && !is_replay
    {
        let used = machine.memory_available_bytes.map(|available| total.saturating_sub(available));
        let cpu = percent(machine.cpu_percent);
        let ram = memory(used, Some(total), canvas.units);
        let line = vec![
            canvas.muted("  cpu"),
            format!("{cpu:>4}").into(),
            canvas.muted("  ram "),
            ram.into(),
        ];
        row = canvas.write_right(row, line);
    }
    for (label, version) in [("driver", &machine.nvidia_driver), ("CUDA", &machine.cuda_version)] {
        let words = version.as_ref().map(|version| format!("  {label} {version}"));
        if let Some(words) = words.filter(|words| words.len() <= row.width.into()) {
            row = canvas.write(row, canvas.muted(words));
        }
    }

    let trouble = match (&host.down, host.heard) {
        (Some(why), Some(heard)) => {
            format!("no data for {}: {why}", span(app.now.saturating_sub(heard).as_secs()))
        }
        _ => troubles(&host.snapshot).join("; "),
    };
    if !trouble.is_empty() && app.device().is_some() {
        let lines = wrap(&trouble, body.width.saturating_sub(2).into());
        for line in lines.into_iter().take(usize::from(body.height / 6).max(1)) {
            canvas
                .write(take_top(body, 1).inner(Margin::new(1, 0)), Span::styled(line, palette.bad));
        }
    }
}

fn badges(app: &App) -> impl Iterator<Item = String> {
    let mode = match app.mode {
        Mode::Live => None,
        Mode::Demo => Some("DEMO".into()),
        Mode::Replay { speed, .. } => Some(format!("REPLAY {speed}x")),
    };
    let flags = [
        (app.is_paused, "PAUSED"),
        (app.options.is_recording, "RECORDING"),
        (app.options.read_only, "READ-ONLY"),
        (app.tests.is_running, "TESTING"),
    ];
    mode.into_iter().chain(flags.into_iter().filter(|(on, _)| *on).map(|(_, word)| word.into()))
}
