//! One framed graph: lines over time, with a scale, a time axis and a legend.
//!
//! ratatui's `Chart` shows no gaps, and gives a sample no cell of its own, so that a terminal
//! could not move it along.

use itertools::Itertools;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Strip;
use super::canvas::{Canvas, take_left};
use super::graph::{GAP, TimeAxis};
use super::grid::Cell;
use crate::dashboard::app::Zoom;
use crate::dashboard::app::history::{Level, Series};
use crate::model::Unit;

const DOTS_PER_ROW: u16 = 4;
const BLANK_BRAILLE: u32 = 0x2800;
/// The bit of each dot of a Braille cell, from the bottom up.
const LEFT_DOTS: [u32; 4] = [0x40, 0x04, 0x02, 0x01];
const RIGHT_DOTS: [u32; 4] = [0x80, 0x20, 0x10, 0x08];
const SCALE_WIDTH: u16 = 5;

/// Lines differ in more than colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stroke {
    Solid,
    Dotted,
    Dashed,
}

pub struct Curve<'a> {
    pub name: &'static str,
    pub series: &'a Series,
    /// The value at the top of the graph.
    pub top: f64,
    pub stroke: Stroke,
    pub style: Style,
}

pub struct Plot<'a> {
    pub title: String,
    /// The scale is the first one's.
    pub curves: Vec<Curve<'a>>,
    pub unit: Unit,
    pub is_chosen: bool,
}

/// How many columns of time a plot of this width has.
pub fn columns(width: u16) -> u16 {
    width.saturating_sub(2 + SCALE_WIDTH)
}

impl Plot<'_> {
    pub fn draw(&self, canvas: &mut Canvas<'_>, area: Rect, axis: TimeAxis) {
        let frame = canvas.frame(area, self.title.as_str(), self.is_chosen);
        self.draw_legend(canvas, frame.top);
        let mut edge = canvas.label_right(frame.bottom, canvas.muted("now"));
        take_left(&mut edge, SCALE_WIDTH - 1);
        canvas.label(edge, canvas.muted(format!("-{}", length(axis))));

        let mut field = area.inner(Margin::new(1, 1));
        // Plots of one grid may differ by a column, and all end at now.
        let scale_width = field.width.saturating_sub(axis.columns as u16);
        let scale = take_left(&mut field, scale_width);
        let Some(first) = self.curves.first().filter(|_| !field.is_empty()) else { return };
        self.draw_scale(canvas, scale, first.top);
        // Where lines share a cell, the first has the colour.
        for (place, curve) in self.curves.iter().enumerate().rev() {
            // With the column before the first, so that a column keeps its look as it moves.
            let levels = curve.series.columns(axis.now, axis.step_ms, axis.columns + 1);
            if place == 0 {
                curve.draw_gaps_and_peaks(canvas, field, &levels[1..]);
            }
            curve.draw(canvas, field, &levels, axis.position());
        }
        canvas.strips.push(Strip { area: field, position: axis.position() });
    }

    fn draw_legend(&self, canvas: &mut Canvas<'_>, edge: Rect) {
        if self.curves.len() < 2 {
            return;
        }
        let legend = |gap: &str| {
            let key = |curve: &Curve<'_>| {
                Span::styled(format!("{}{gap}{}", curve.stroke.sample(), curve.name), curve.style)
            };
            let keys = self.curves.iter().map(key);
            Line::from_iter(itertools::intersperse(keys, Span::raw(format!(" {gap}"))))
        };
        let fits = |legend: &Line<'_>| legend.width() + 2 <= edge.width.into();
        if let Some(legend) = [" ", ""].map(legend).into_iter().find(fits) {
            canvas.label_right(edge, legend);
        }
    }

    fn draw_scale(&self, canvas: &mut Canvas<'_>, area: Rect, top: f64) {
        // Only an odd number of rows has one at the middle.
        let middle = (area.height % 2 == 1 && area.height > 3).then_some((area.height / 2, 0.5));
        for (row, share) in [(area.height - 1, 0.0), (0, 1.0)].into_iter().chain(middle) {
            let label = match self.unit {
                _ if share == 0.0 && self.unit != Unit::Celsius => "0".into(),
                Unit::Megahertz => format!("{:.0}", share * top),
                unit => canvas.units.show(unit, share * top),
            };
            let place = Rect { y: area.y + row, height: 1, ..area };
            canvas.write(place, canvas.muted(format!("{label:>4}")));
        }
    }
}

impl Curve<'_> {
    /// Counted from the bottom of the field.
    fn dot(&self, field: Rect, value: f32) -> u16 {
        let highest = f64::from(field.height * DOTS_PER_ROW - 1);
        ((f64::from(value) / self.top).min(1.0) * highest).round() as u16
    }

    fn draw(&self, canvas: &mut Canvas<'_>, field: Rect, levels: &[Option<Level>], position: i64) {
        let dots = levels.iter().map(|level| level.map(|level| self.dot(field, level.mean)));
        for (x, (previous, dot)) in (field.left()..field.right()).zip(dots.tuple_windows()) {
            let Some(dot) = dot else { continue };
            // Dashes move with their samples, and never hide a change.
            let is_between_dashes = (position + i64::from(x)) % 2 == 0 && previous == Some(dot);
            if self.stroke == Stroke::Dashed && is_between_dashes {
                continue;
            }
            let from = previous.unwrap_or(dot);
            let rise = (from.min(dot)..=from.max(dot)).filter(|&on| on != from || on == dot);
            let spacing = if self.stroke == Stroke::Dotted { 2 } else { 1 };
            for on in rise.filter(|on| on.abs_diff(dot) % spacing == 0) {
                add_dot(canvas, field, (x, on), LEFT_DOTS, self.style);
            }
            if self.stroke != Stroke::Dotted {
                add_dot(canvas, field, (x, dot), RIGHT_DOTS, self.style);
            }
        }
    }

    fn draw_gaps_and_peaks(&self, canvas: &mut Canvas<'_>, field: Rect, levels: &[Option<Level>]) {
        let shows_peaks = matches!(canvas.app.zoom, Zoom::Span { .. });
        for (x, level) in (field.left()..field.right()).zip(levels) {
            let floor = &mut canvas.grid[(x, field.bottom() - 1)];
            match level {
                None if floor.glyph == ' ' => *floor = Cell::styled(GAP, canvas.palette.border),
                Some(level) if shows_peaks => {
                    let dot = self.dot(field, level.peak);
                    add_dot(canvas, field, (x, dot), RIGHT_DOTS, self.style);
                }
                _ => {}
            }
        }
    }
}

impl Stroke {
    fn sample(self) -> &'static str {
        match self {
            Self::Solid => "⠒⠒",
            Self::Dotted => "⠂⠂",
            Self::Dashed => "⠒ ⠒",
        }
    }
}

fn add_dot(canvas: &mut Canvas<'_>, field: Rect, (x, dot): (u16, u16), bits: [u32; 4], ink: Style) {
    let cell = &mut canvas.grid[(x, field.bottom() - 1 - dot / DOTS_PER_ROW)];
    let drawn = u32::from(cell.glyph).max(BLANK_BRAILLE);
    let glyph = char::from_u32(drawn | bits[usize::from(dot % DOTS_PER_ROW)]);
    *cell = Cell::styled(glyph.unwrap_or(GAP), ink);
}

/// How much time the axis covers.
fn length(axis: TimeAxis) -> String {
    match axis.step_ms * axis.columns as i64 {
        ms @ ..10_000 => format!("{:.1}s", ms as f64 / 1000.0),
        ms @ ..600_000 => format!("{}s", ms / 1000),
        ms @ ..3_600_000 => format!("{}m", ms / 60_000),
        ms => format!("{}h", (ms + 1_800_000) / 3_600_000),
    }
}
