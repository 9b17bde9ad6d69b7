//! The list of jobs: one row for each across all its GPUs, which opens to show its processes.

use itertools::Itertools;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::canvas::Canvas;
use super::table::{Column, Sizing, Table};
use crate::dashboard::app::processes::{ProcessList, Row};
use crate::dashboard::app::{Pane, SIDEWAYS_COLUMNS, Target};
use crate::model::device::ranges;
use crate::model::units::{or_dash, span};
use crate::model::{Process, Usage};
use crate::report::list::{caveats, percent};
use crate::settings::ProcessColumn;

pub fn draw(canvas: &mut Canvas<'_>, area: Rect) {
    let (app, list) = (canvas.app, &canvas.app.overview.processes);
    let frame = canvas.frame(area, "Jobs", app.overview.pane == Pane::Processes);
    canvas.clickable(area, Target::Pane(Pane::Processes));
    let table = draw_table(canvas, frame.inner);
    let extent = table.as_ref().map_or_default(Table::extent);
    let mut top = canvas.label_right(frame.top, canvas.muted(extent));
    if let Some(queue) = app.host().snapshot.queue.as_ref().filter(|queue| !queue.is_empty()) {
        let plural = if queue.len() == 1 { "" } else { "s" };
        let waiting =
            Span::styled(format!("{} job{plural} waiting", queue.len()), canvas.palette.strong);
        top = canvas.label_right(top, vec![waiting, canvas.muted(" · J queue")]);
    }
    let filter = &app.options.filter;
    let narrowing = [
        (!list.search.is_empty()).then(|| format!("/{}", list.search)),
        (!filter.user.is_empty()).then(|| format!("--user {}", filter.user.join(","))),
        filter.role.map(|_| "--role".into()),
        list.tree.then(|| "tree".into()),
        (!list.marked.is_empty()).then(|| format!("{} marked", list.marked.len())),
    ];
    canvas.label(top, narrowing.into_iter().flatten().join(" · "));

    let gpus = app.host().gpus();
    let notes = gpus.flat_map(|gpu| caveats(gpu, canvas.units).map(|note| (note, gpu.index)));
    let by_note =
        notes.into_group_map().into_iter().sorted_by(|a, b| (&a.1, &a.0).cmp(&(&b.1, &b.0)));
    let notes = by_note.map(|(note, gpus)| format!("GPU {}: {note}", ranges(&gpus))).join("; ");
    let bottom = canvas.label(frame.bottom, canvas.muted(notes));
    let mut columns = table.iter().flat_map(|table| &table.columns);
    if columns.any(|&(key, _)| key == ProcessColumn::Load) && app.has_seldom_process_loads() {
        let age = span(Process::LOAD_MAX_AGE.as_secs());
        canvas.label_right(bottom, canvas.muted(format!("LOAD up to {age} old · Tab renews")));
    }
}

/// `None` where there is no row to show.
pub fn draw_table(canvas: &mut Canvas<'_>, area: Rect) -> Option<Table<ProcessColumn>> {
    let (app, list, units) = (canvas.app, &canvas.app.overview.processes, canvas.units);
    if list.rows.is_empty() {
        let words =
            if list.search.is_empty() { "no process to show" } else { "no process matches" };
        canvas.write(area, canvas.muted(words));
        return None;
    }
    let keys = &app.options.settings.process_columns;
    let size = |bytes: Option<u64>| bytes.map(|bytes| units.memory(bytes));
    let cell = |canvas: &Canvas<'_>, usage: &Usage<'_>, row: usize, key| {
        let process = usage.process();
        Line::from(match key {
            ProcessColumn::Pid if list.is_marked(&list.rows[row]) => format!("*{}", process.pid),
            ProcessColumn::Pid => process.pid.to_string(),
            ProcessColumn::User => or_dash(process.user.as_ref()),
            ProcessColumn::Gpus => usage.roles(),
            ProcessColumn::Memory => or_dash(size(usage.memory_bytes())),
            ProcessColumn::Gtt => size(usage.gtt_bytes()).unwrap_or_default(),
            ProcessColumn::Load => percent(usage.utilization_percent()),
            ProcessColumn::Cpu => percent(usage.cpu_percent()),
            ProcessColumn::HostMemory => or_dash(size(usage.host_memory_bytes())),
            ProcessColumn::Time => or_dash(process.age_seconds.map(span)),
            ProcessColumn::Job => process.job.as_deref().unwrap_or_default().into(),
            ProcessColumn::Command => return command(canvas, usage, list, row),
        })
    };
    let cells = |canvas: &Canvas<'_>, row: usize| match Usage::of_several(
        &app.host().snapshot.gpus,
        list.processes_of(&list.rows[row]),
    ) {
        Some(usage) => keys.iter().map(|&key| cell(canvas, &usage, row, key)).collect(),
        None => vec![Line::default(); keys.len()],
    };
    let columns = keys.iter().map(|&key| column(canvas, key)).collect();
    let rows = (Pane::Processes, list.rows.len(), list.cursor.row());
    let table = Table::draw(canvas, area, rows, columns, cells);
    table.columns.iter().for_each(|&(key, title)| canvas.clickable(title, Target::Sort(key)));
    for &(row, place) in &table.rows {
        if list.is_marked(&list.rows[row]) {
            canvas.grid.add_style(place, canvas.palette.warning);
        }
    }
    if let Some(place) = table.row(list.cursor.row())
        && app.overview.pane == Pane::Processes
    {
        canvas.grid.add_style(place, canvas.palette.chosen);
        canvas.geometry.page = table.rows.len();
    }
    Some(table)
}

/// The job's short name and its arguments, until the list is scrolled to show commands whole.
fn command(
    canvas: &Canvas<'_>,
    usage: &Usage<'_>,
    list: &ProcessList,
    row: usize,
) -> Line<'static> {
    let process = usage.process();
    let branch = list.depths[row].checked_sub(1).map(|above| "  ".repeat(above.min(16)) + "└ ");
    let kind = match list.rows[row] {
        Row::Job(job) => {
            let arrow = if list.open_jobs.contains(&job) { '▾' } else { '▸' };
            let are_ranks = usage.processes().all(|process| process.rank.is_some());
            let noun = if are_ranks { "ranks" } else { "processes" };
            format!("{arrow} {} {noun}  ", usage.processes().count())
        }
        Row::Process(_) => process.rank.map_or_default(|rank| format!("rank {rank}  ")),
    };
    let lead = Span::styled(branch.unwrap_or_default() + &kind, canvas.palette.accent);
    let visible = |text: &str, hidden| -> String {
        text.chars().skip(hidden).take(canvas.grid.area().width.into()).collect()
    };
    match list.sideways.checked_sub(SIDEWAYS_COLUMNS) {
        None if process.command.is_some() => {
            let arguments =
                canvas.muted(format!(" {}", visible(process.arguments(), 0)).trim_end());
            Line::from(vec![lead, process.short_name().to_string().into(), arguments])
        }
        hidden => {
            Line::from(vec![lead, visible(process.command_line(), hidden.unwrap_or(0)).into()])
        }
    }
}

fn column(canvas: &Canvas<'_>, key: ProcessColumn) -> Column<ProcessColumn> {
    let (title, sizing, priority) = match key {
        ProcessColumn::Pid => ("PID", Sizing::Number(5), 10),
        ProcessColumn::User => ("USER", Sizing::Text(8), 6),
        ProcessColumn::Gpus => ("GPU:ROLE", Sizing::Text(11), 7),
        ProcessColumn::Memory => ("MEMORY", Sizing::Number(6), 9),
        ProcessColumn::Gtt => ("GTT", Sizing::Number(4), 2),
        ProcessColumn::Load => ("LOAD", Sizing::Number(4), 5),
        ProcessColumn::Cpu => ("CPU", Sizing::Number(4), 4),
        ProcessColumn::HostMemory => ("RAM", Sizing::Number(5), 0),
        ProcessColumn::Time => ("TIME", Sizing::Number(5), 3),
        ProcessColumn::Job => ("RUNS IN", Sizing::Text(12), 1),
        ProcessColumn::Command => ("COMMAND", Sizing::Fill(26, u16::MAX), 8),
    };
    let list = &canvas.app.overview.processes;
    if key != list.sort {
        return Column { key, title: canvas.muted(title).into(), sizing, priority };
    }
    let arrow = if list.is_descending() { '▼' } else { '▲' };
    let title = Span::styled(format!("{title}{arrow}"), canvas.palette.strong).into();
    Column { key, title, sizing, priority: priority.max(9) }
}
