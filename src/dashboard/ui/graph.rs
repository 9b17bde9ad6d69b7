//! What is drawn in one row of a table: a trend, or a meter.

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::Strip;
use super::canvas::Canvas;
use super::grid::Cell;
use crate::dashboard::app::Zoom;
use crate::dashboard::app::history::{Graphed, Series, column_of, filling_step};
use crate::dashboard::app::host::Host;

/// No full block, so that trends on neighbouring rows stay apart.
const BARS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
pub const GAP: char = '·';

/// The time that each column stands for. Graphs side by side share one.
#[derive(Clone, Copy)]
pub struct TimeAxis {
    pub now: i64,
    pub step_ms: i64,
    pub columns: usize,
}

impl TimeAxis {
    /// For graphs whose past reaches back `known_ms`.
    pub fn new(host: &Host, zoom: Zoom, columns: u16, known_ms: i64) -> Self {
        let columns = usize::from(columns).max(1);
        let step_ms = match zoom {
            Zoom::Step { ms } => ms,
            Zoom::Auto => filling_step(known_ms, columns, host.interval_ms()),
            Zoom::Span { seconds } => (seconds as usize * 1000).div_ceil(columns) as i64,
        };
        Self { now: host.snapshot.moment(), step_ms, columns }
    }

    pub fn of_gpus(host: &Host, zoom: Zoom, columns: u16) -> Self {
        let loads = host.history.values().map(|history| &history.0[Graphed::Load]);
        let known_ms = loads.map(|load| load.known_ms(host.snapshot.moment())).max();
        Self::new(host, zoom, columns, known_ms.unwrap_or(0))
    }

    pub fn position(self) -> i64 {
        column_of(self.now, self.step_ms)
    }
}

/// A bar for each column's peak, of a series in percent.
pub fn trend(canvas: &mut Canvas<'_>, area: Rect, series: &Series, axis: TimeAxis, style: Style) {
    let levels = series.columns(axis.now, axis.step_ms, axis.columns);
    for (place, level) in area.positions().zip(levels) {
        let (glyph, style) = match level {
            Some(level) => (bar(f64::from(level.peak) / 100.0), style),
            None => (GAP, canvas.palette.border),
        };
        canvas.grid[place] = Cell::styled(glyph, style);
    }
    canvas.strips.push(Strip { area, position: axis.position() });
}

/// One character for a share from 0 to 1.
pub fn bar(share: f64) -> char {
    BARS[((share * 6.0).round() as usize).min(6)]
}

/// An unknown share leaves the meter out, so that it cannot be read as empty.
pub fn meter(canvas: &mut Canvas<'_>, area: Rect, share: Option<f64>, style: Style) {
    let Some(share) = share else { return };
    let filled = (share * f64::from(area.width)).round() as usize;
    for (column, place) in area.positions().enumerate() {
        let (glyph, style) =
            if column < filled { ('■', style) } else { ('·', canvas.palette.border) };
        canvas.grid[place] = Cell::styled(glyph, style);
    }
}
