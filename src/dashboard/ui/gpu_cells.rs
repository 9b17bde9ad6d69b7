//! What each column of the GPU list says of a GPU.

use itertools::Itertools;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::canvas::Canvas;
use super::palette::Palette;
use crate::judge::outliers::{Outliers, Side};
use crate::judge::strain::{self, Strain};
use crate::judge::{display, status};
use crate::model::units::or_dash;
use crate::model::{Device, Gpu, Job, Metric, NoteKind, Snapshot, Standing, Status};
use crate::report::list::{gpu_memory, groups, memory, reading, watchdog};
use crate::settings::GpuColumn;

/// The columns that the title can say for all GPUs at once.
const SHAREABLE: [GpuColumn; 4] =
    [GpuColumn::Name, GpuColumn::Link, GpuColumn::Watchdog, GpuColumn::Display];

/// The facts that all the GPUs on screen have in common, each as a title would say it.
pub fn shared(canvas: &Canvas<'_>) -> Vec<(GpuColumn, String)> {
    let host = canvas.app.host();
    let count = host.gpus().count();
    let phrase = |column| {
        let fact =
            host.gpus().map(|gpu| fact(&host.snapshot, gpu, column)).all_equal_value().ok()?;
        let words = match (column, fact.as_str()) {
            (_, "" | "-") => String::new(),
            (GpuColumn::Name, name) if count > 1 => format!("{count} × {name}"),
            (GpuColumn::Watchdog, state) => format!("watchdog {state}"),
            (GpuColumn::Display, "yes") => "display active".into(),
            (GpuColumn::Display, _) => "no display".into(),
            _ => fact,
        };
        Some((column, words))
    };
    SHAREABLE.into_iter().filter_map(phrase).collect()
}

fn fact(snapshot: &Snapshot, gpu: &Gpu, column: GpuColumn) -> String {
    match column {
        GpuColumn::Name => gpu.short_name().into(),
        GpuColumn::Link => groups(snapshot, gpu.index),
        GpuColumn::Watchdog => watchdog(gpu),
        GpuColumn::Display => {
            or_dash(display::drives_display(gpu).ok().map(|does| if does { "yes" } else { "no" }))
        }
        _ => String::new(),
    }
}

pub struct Cells<'a> {
    pub canvas: &'a Canvas<'a>,
    pub outliers: &'a Outliers,
    /// The columns that the title has said.
    pub said: &'a [GpuColumn],
}

impl Cells<'_> {
    pub fn cell(&self, device: Device<'_>, column: GpuColumn) -> Line<'static> {
        let (canvas, gpu) = (self.canvas, device.gpu);
        let snapshot = &canvas.app.host().snapshot;
        match (column, device.part) {
            (GpuColumn::Status, None) if canvas.grid.area().width < 60 => {
                plain_status(device, canvas.palette).into()
            }
            (GpuColumn::Status, _) => status(snapshot, device, canvas.palette).into(),
            (GpuColumn::User, _) => users(device).into(),
            (GpuColumn::Name, Some(part)) => {
                format!("└ {} {}", gpu.part_kind(), part.profile).into()
            }
            (GpuColumn::Reading(Metric::MemoryUsed), Some(part)) => {
                memory(part.memory_used_bytes, part.memory_total_bytes, canvas.units).into()
            }
            (_, Some(_)) => Line::default(),
            (GpuColumn::Reading(metric), None) => self.reading(gpu, metric).into(),
            _ if self.said.contains(&column) => Line::default(),
            _ => fact(snapshot, gpu, column).into(),
        }
    }

    /// A mark goes with each colour that means trouble.
    fn reading(&self, gpu: &Gpu, metric: Metric) -> Span<'static> {
        let (palette, units) = (self.canvas.palette, self.canvas.units);
        let value = match metric {
            Metric::MemoryUsed if gpu.is_integrated() => {
                format!("{} shared", reading(gpu, metric, units))
            }
            Metric::MemoryUsed => gpu_memory(gpu, units),
            Metric::CoreClock => reading(gpu, metric, units).replace(' ', ""),
            _ => reading(gpu, metric, units),
        };
        let strain = strain::of(gpu, metric);
        let (mark, style) = match (strain, self.outliers.get(&(gpu.index, metric))) {
            (Some(strain @ (Strain::High | Strain::Critical)), _) => ("!", palette.strain(strain)),
            (_, Some(Side::Above)) => ("▲", palette.warning),
            (_, Some(Side::Below)) => ("▼", palette.warning),
            (Some(strain), None) => ("", palette.strain(strain)),
            (None, None) => ("", Style::new()),
        };
        Span::styled(format!("{mark}{value}"), style)
    }
}

/// What the marks on screen mean.
pub fn legend(canvas: &Canvas<'_>, outliers: &Outliers) -> String {
    let is_strained = |gpu: &Gpu| {
        let limited = Metric::Temperature | Metric::MemoryUsed | Metric::Power;
        limited.iter().any(|metric| strain::of(gpu, metric) >= Some(Strain::High))
    };
    let strained = canvas.app.host().gpus().any(is_strained).then_some("! near its limit");
    let unlike = (!outliers.is_empty()).then_some("▲▼ unlike its job's other GPUs");
    strained.into_iter().chain(unlike).join(" · ")
}

pub fn is_slow_rank(snapshot: &Snapshot, gpu: &Gpu) -> bool {
    let lags = |job: &Job| job.has_note(NoteKind::Straggler, gpu.index);
    gpu.status == Status::Busy && snapshot.jobs_on(gpu.index).any(lags)
}

/// With what limits the GPU's job.
pub fn status(snapshot: &Snapshot, device: Device<'_>, palette: Palette) -> Span<'static> {
    let gpu = device.gpu;
    match gpu.status {
        _ if device.part.is_some() => plain_status(device, palette),
        Status::Free | Status::Display => plain_status(device, palette),
        _ if is_slow_rank(snapshot, gpu) => Span::styled("busy: slow rank", palette.warning),
        status => palette.status(status).content(gpu.status_words()),
    }
}

/// A GPU that programs cannot see is not free for them.
fn plain_status(device: Device<'_>, palette: Palette) -> Span<'static> {
    match (status::of(device), device.standing()) {
        (Status::Free | Status::Display, Standing::Masked) => Span::styled("masked", palette.muted),
        (Status::Free | Status::Display, Standing::Outside) => {
            Span::styled("not granted", palette.muted)
        }
        (status, _) => palette.status(status),
    }
}

/// Those who compute on it or have claimed it, such as `ml` or `ml +2`.
fn users(device: Device<'_>) -> String {
    let working = device.job_processes().filter_map(|process| process.user.as_ref());
    let claiming = device.claim().and_then(|claim| claim.user.as_ref());
    let mut users = working.chain(claiming).unique();
    match (users.next(), users.count()) {
        (None, _) => String::new(),
        (Some(user), 0) => user.to_string(),
        (Some(user), others) => format!("{user} +{others}"),
    }
}
