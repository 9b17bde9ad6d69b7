//! The list of hosts.

use itertools::Itertools;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::canvas::Canvas;
use super::graph;
use super::palette::Palette;
use super::table::{Column, Sizing, Table};
use crate::dashboard::app::fleet::Search;
use crate::dashboard::app::host::Host;
use crate::dashboard::app::{App, Pane};
use crate::judge::Availability;
use crate::judge::availability::Obstacle;
use crate::model::device;
use crate::model::units::{or_dash, span};
use crate::model::{Device, Gpu, Metric, Snapshot, Text};
use crate::report::list::{memory, troubles};

const COLUMNS: [(&str, Sizing, u8); 8] = [
    ("HOST", Sizing::Text(12), 9),
    ("LOAD", Sizing::Text(8), 5),
    ("FREE GPUS", Sizing::Number(4), 8),
    ("WHICH", Sizing::Text(7), 4),
    ("FREE PER GPU", Sizing::Number(5), 6),
    ("MEMORY USED", Sizing::Number(9), 1),
    ("MODEL", Sizing::Text(11), 2),
    ("USERS, OR TROUBLE", Sizing::Fill(24, u16::MAX), 7),
];

pub fn draw(canvas: &mut Canvas<'_>, area: Rect) {
    let (app, palette, units) = (canvas.app, canvas.palette, canvas.units);
    let search = Search::parse(&app.fleet.search);
    let cells = |_: &Canvas<'_>, row: usize| {
        let host = &app.hosts[app.fleet.rows[row]];
        let mut cells = vec![Line::from(host.name().to_owned())];
        if host.down.is_none() && host.heard.is_some() {
            let (gpus, free) = (&host.snapshot.gpus, search.free(host));
            let total = |metric| gpus.iter().filter_map(|gpu| gpu.readings.whole(metric)).sum1();
            let least = free.iter().filter_map(|device| device.available_memory()).min();
            let style = if free.is_empty() { palette.muted } else { palette.good };
            cells.extend([
                gpus.iter().map(|gpu| load(gpu, palette)).collect(),
                Line::styled(format!("{}/{}", free.len(), device::all(gpus).count()), style),
                device::list(&free).into(),
                or_dash(least.map(|bytes| units.memory(bytes))).into(),
                memory(total(Metric::MemoryUsed), total(Metric::MemoryTotal), units).into(),
                gpus.iter().map(Gpu::short_name).unique().join(", ").into(),
            ]);
        }
        cells.resize(COLUMNS.len() - 1, Line::default());
        cells.push(remark(app, host, palette).into());
        cells
    };
    let frame = canvas.frame(area, "Hosts", true);
    let column = |(title, sizing, priority)| Column {
        key: (),
        title: canvas.muted(title).into(),
        sizing,
        priority,
    };
    let columns = COLUMNS.into_iter().map(column).collect();
    let rows = (Pane::Hosts, app.fleet.rows.len(), app.fleet.cursor.row());
    let table = Table::draw(canvas, frame.inner, rows, columns, cells);
    if let Some((row, (_, name))) = table.row(app.fleet.cursor.row()).zip(table.columns.first()) {
        canvas.grid.add_style(Rect { width: name.width, ..row }, palette.chosen);
    }
    canvas.geometry.page = table.rows.len();
    let top = canvas.label_right(frame.top, canvas.muted(table.extent()));
    if !app.fleet.search.is_empty() {
        canvas.label(top, format!("/{}: {} match", app.fleet.search, app.fleet.rows.len()));
    }
    // A reason is often longer than its cell.
    if let Some(host) = app.fleet.cursor.item().map(|&host| &app.hosts[host]) {
        canvas.label(
            frame.bottom,
            host.down
                .as_ref()
                .map(Text::to_string)
                .or_else(|| trouble(&host.snapshot))
                .unwrap_or_default(),
        );
    }
}

fn load(gpu: &Gpu, palette: Palette) -> Span<'static> {
    match (Availability::of(Device::whole(gpu)), gpu.readings.get(Metric::Utilization)) {
        (Availability::Unusable(_), _) => Span::styled("!", palette.bad),
        (Availability::Free, _) => Span::styled("·", palette.good),
        (_, Some(percent)) => Span::styled(graph::bar(percent / 100.0).to_string(), palette.load),
        (_, None) => Span::styled("-", palette.muted),
    }
}

fn remark(app: &App, host: &Host, palette: Palette) -> Span<'static> {
    match (&host.down, host.heard) {
        (Some(why), Some(heard)) => {
            let age = span(app.now.saturating_sub(heard).as_secs());
            Span::styled(format!("{age} ago: {why}"), palette.bad)
        }
        (Some(why), None) => Span::styled(why.to_string(), palette.bad),
        _ if host.snapshot.gpus.is_empty() && host.is_starting() => {
            Span::styled("connecting", palette.muted)
        }
        _ => match trouble(&host.snapshot) {
            Some(trouble) if host.snapshot.gpus.is_empty() => {
                Span::styled(format!("no GPU; {trouble}"), palette.warning)
            }
            Some(trouble) => Span::styled(trouble, palette.bad),
            None => {
                let processes = host.snapshot.gpus.iter().flat_map(Gpu::job_processes);
                processes.flat_map(|process| &process.user).sorted().dedup().join(" ").into()
            }
        },
    }
}

/// Such as `GPU 0,1 thermal; GPU 5 mem errors`, or else what is wrong with a driver.
fn trouble(snapshot: &Snapshot) -> Option<String> {
    let unusable = snapshot.gpus.iter().filter(|gpu| Obstacle::of(gpu).is_some());
    let by_status = unusable.sorted_by_key(|gpu| gpu.status as u8).chunk_by(|gpu| gpu.status);
    let kinds = by_status.into_iter().map(|(status, gpus)| {
        format!("GPU {} {status}", device::ranges(&gpus.map(|gpu| gpu.index).collect_vec()))
    });
    Some(kinds.collect_vec().join("; "))
        .filter(|words| !words.is_empty())
        .or_else(|| troubles(snapshot).next())
}
