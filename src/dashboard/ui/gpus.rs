//! The list of GPUs, with the line that says what programs will see.

use itertools::Itertools;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Modifier;
use ratatui::text::{Line, Span};

use super::canvas::{Canvas, take_bottom};
use super::gpu_cells::{self, Cells};
use super::graph::{self, TimeAxis};
use super::palette::Palette;
use super::table::{Column, Sizing, Table};
use crate::dashboard::app::history::Graphed;
use crate::dashboard::app::keys::Action;
use crate::dashboard::app::{Pane, Target, Zoom};
use crate::judge::outliers;
use crate::judge::strain::{self, Strain};
use crate::model::{Device, Metric, Snapshot, Standing};
use crate::select::plan::{self, Outlook};
use crate::settings::GpuColumn;

/// The index, which is always there, is `None`.
type Key = Option<GpuColumn>;

pub fn draw(canvas: &mut Canvas<'_>, area: Rect) {
    let frame = canvas.frame(area, "", canvas.app.overview.pane == Pane::Gpus);
    canvas.clickable(area, Target::Pane(Pane::Gpus));
    let mut inner = frame.inner;
    if let Some(line) = hook_advice(canvas, inner.width)
        && inner.height > 2
    {
        canvas.write(take_bottom(&mut inner, 1), line);
    }
    let (said, phrases): (Vec<_>, Vec<_>) = gpu_cells::shared(canvas).into_iter().unzip();
    let extent = draw_table(canvas, inner, &said);

    let snapshot = &canvas.app.host().snapshot;
    let mut top = canvas.label_right(frame.top, canvas.muted(extent));
    if !snapshot.choice.inherited.is_empty() {
        let inherited = format!("inherited {}", plan::inherited(snapshot));
        top = canvas.label_right(top, canvas.muted(inherited));
    }
    let kind = (!said.contains(&GpuColumn::Name)).then(|| "GPUs".to_owned());
    let title = kind.into_iter().chain(phrases).filter(|phrase| !phrase.is_empty()).join(" · ");
    top = canvas.label(top, Span::styled(title, canvas.palette.strong));
    canvas.label_right(top, canvas.muted(gpu_cells::legend(canvas, &outliers::of(snapshot))));

    let rest = canvas.label(frame.bottom, programs_see(canvas));
    let can_run = canvas.app.refusal(Action::Shell).is_none();
    canvas.label_right(rest, canvas.muted(if can_run { "y copy · ! shell" } else { "y copy" }));
}

pub fn programs_see(canvas: &Canvas<'_>) -> Span<'static> {
    let snapshot = &canvas.app.host().snapshot;
    if canvas.app.missing_hook().is_some() {
        let words = format!("{}, but not from this shell", snapshot.programs_see);
        return Span::styled(words, canvas.palette.warning);
    }
    let sees_none = Outlook::of(snapshot).is_no_gpu();
    Span::styled(
        snapshot.programs_see.to_string(),
        if sees_none { canvas.palette.bad } else { canvas.palette.strong },
    )
}

/// What would make the shell follow the selection, while it does not.
fn hook_advice(canvas: &Canvas<'_>, width: u16) -> Option<Line<'static>> {
    let hook = canvas.app.missing_hook()?;
    let can_add = canvas.app.refusal(Action::AddHook).is_none();
    let offer = match &hook.setup {
        Some(setup) if setup.is_in_rc_file => " (new shells have it)",
        Some(_) if can_add => " (i adds it to your rc file)",
        _ => "",
    };
    let remedy = Span::styled(hook.remedy().to_owned(), canvas.palette.strong);
    let whole = Line::from(vec!["this shell needs: ".into(), remedy, canvas.muted(offer)]);
    // Half a line is no use, and the key shows it whole.
    let short = || Line::from(vec!["this shell needs gputop's hook".into(), canvas.muted(offer)]);
    Some(if whole.width() > width.into() && !offer.is_empty() { short() } else { whole })
}

/// Leaves out the columns that are `said` elsewhere, and returns which rows are shown.
pub fn draw_table(canvas: &mut Canvas<'_>, area: Rect, said: &[GpuColumn]) -> String {
    let (app, palette) = (canvas.app, canvas.palette);
    let (host, cursor) = (app.host(), app.overview.gpu_cursor.row());
    let devices = host.devices().collect_vec();
    let chosen = &app.options.settings.gpu_columns;
    let keys = [None].into_iter().chain(chosen.iter().copied().map(Some)).collect_vec();
    let columns = keys.iter().map(|&key| column(canvas, key, chosen)).collect();
    let outliers = outliers::of(&host.snapshot);
    let cells = |canvas: &Canvas<'_>, row: usize| {
        let (device, cells) = (devices[row], Cells { canvas, outliers: &outliers, said });
        let index =
            || Line::from(vec![mark(&host.snapshot, device, palette), device.to_string().into()]);
        keys.iter().map(|key| key.map_or_else(index, |column| cells.cell(device, column))).collect()
    };
    let table = Table::draw(canvas, area, (Pane::Gpus, devices.len(), cursor), columns, cells);

    let trends = table.cells(Some(GpuColumn::Trend));
    let axis =
        TimeAxis::of_gpus(host, Zoom::Auto, trends.first().map_or(0, |(_, cell)| cell.width));
    for (row, place) in trends {
        let device = devices[row];
        if let Some(history) = host.history.get(&device.gpu.id)
            && device.part.is_none()
        {
            graph::trend(canvas, place, &history.0[Graphed::Load], axis, palette.load);
        }
    }
    for (row, place) in table.cells(Some(GpuColumn::Meter)) {
        let device = devices[row];
        let strain = strain::of(device.gpu, Metric::MemoryUsed).filter(|_| device.part.is_none());
        let style =
            strain.filter(|&strain| strain >= Strain::High).map(|strain| palette.strain(strain));
        graph::meter(canvas, place, memory_share(device), style.unwrap_or(palette.memory));
    }
    for &(row, place) in &table.rows {
        if matches!(devices[row].standing(), Standing::Masked | Standing::Outside) {
            mute(canvas, place);
        }
    }
    for (row, place) in [None, Some(GpuColumn::Name)].into_iter().flat_map(|key| table.cells(key)) {
        // With the gaps beside them, the two cells make one bar.
        let place = place.outer(Margin::new(1, 0)).intersection(area);
        if row == cursor {
            let has_focus = app.overview.pane == Pane::Gpus;
            let style = if has_focus { palette.chosen } else { palette.strong.underlined() };
            canvas.grid.add_style(place, style);
        }
    }
    if app.overview.pane == Pane::Gpus {
        canvas.geometry.page = table.rows.len();
    }
    table.extent()
}

/// Trouble, which is bold, still stands out.
fn mute(canvas: &mut Canvas<'_>, row: Rect) {
    for place in row.positions() {
        let cell = &mut canvas.grid[place];
        if cell.glyph != ' ' && !cell.modifier.contains(Modifier::BOLD) {
            cell.add_style(canvas.palette.muted);
        }
    }
}

fn column(canvas: &Canvas<'_>, key: Key, chosen: &[GpuColumn]) -> Column<Key> {
    use GpuColumn::*;
    // Room for the longest status, and for a mark, keeps the columns still.
    let status_width = match canvas.grid.area().width {
        100.. => 17,
        60.. => 11,
        _ => 0,
    };
    // A picture needs no title beside its number.
    let unless_beside = |metric, title| if chosen.contains(&Reading(metric)) { "" } else { title };
    let (title, sizing, priority) = match key {
        None => ("   #", Sizing::Word(4), 13),
        Some(Reading(Metric::Utilization)) => ("LOAD", Sizing::Number(4), 12),
        Some(Status) => ("STATUS", Sizing::Word(status_width), 11),
        Some(Reading(Metric::MemoryUsed)) => ("MEMORY", Sizing::Number(11), 10),
        Some(Name) => ("NAME", Sizing::Text(11), 9),
        Some(Reading(Metric::Temperature)) => ("TEMP", Sizing::Number(5), 8),
        Some(Reading(Metric::Power)) => ("POWER", Sizing::Number(5), 6),
        Some(Trend) => (unless_beside(Metric::Utilization, "LOAD"), Sizing::Fill(8, 90), 5),
        Some(User) => ("USER", Sizing::Text(6), 4),
        Some(Reading(Metric::CoreClock)) => ("CLOCK", Sizing::Number(8), 3),
        Some(Watchdog) => ("WATCHDOG", Sizing::Number(3), 2),
        Some(Link) => ("GROUP", Sizing::Text(10), 1),
        Some(Display) => ("DISPLAY", Sizing::Number(3), 1),
        Some(Meter) => (unless_beside(Metric::MemoryUsed, "MEMORY"), Sizing::Fill(6, 40), 0),
        Some(Reading(metric)) => (metric.label(), Sizing::Number(4), 7),
    };
    Column { key, title: canvas.muted(title.to_uppercase()).into(), sizing, priority }
}

/// A pin shows its place in the order.
fn mark(snapshot: &Snapshot, device: Device<'_>, palette: Palette) -> Span<'static> {
    let place = snapshot.choice.saved.pinned.iter().position(|entry| device.is_named_by(entry));
    match (device.standing(), place) {
        (Standing::Pinned, Some(place)) => {
            Span::styled(format!("P{} ", place + 1), palette.good.bold())
        }
        (Standing::Masked, _) => Span::styled("✕  ", palette.bad),
        (Standing::Outside, _) => Span::raw("⊘  "),
        _ => Span::raw("   "),
    }
}

fn memory_share(device: Device<'_>) -> Option<f64> {
    match device.part {
        Some(part) => Some(part.memory_used_bytes? as f64 / part.memory_total_bytes?.max(1) as f64),
        None => device.gpu.readings.share(Metric::MemoryUsed, Metric::MemoryTotal),
    }
}
