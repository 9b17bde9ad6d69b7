//! What every pane draws on. Nothing is ever written outside the area given.

use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use super::Strip;
use super::grid::{Cell, Grid};
use super::palette::Palette;
use crate::dashboard::app::{App, Geometry, Target};
use crate::model::units::Units;

pub struct Canvas<'a> {
    pub app: &'a App,
    pub palette: Palette,
    pub units: Units,
    pub grid: &'a mut Grid,
    pub geometry: Geometry,
    pub strips: Vec<Strip>,
}

/// A box, with room for words on its top and bottom edges.
#[derive(Clone, Copy)]
pub struct Panel {
    pub inner: Rect,
    pub top: Rect,
    pub bottom: Rect,
}

impl<'a> Canvas<'a> {
    pub fn new(app: &'a App, grid: &'a mut Grid) -> Self {
        let palette = Palette::of(app.options.themes.current());
        let units = app.options.settings.units();
        Self { app, palette, units, grid, geometry: Geometry::default(), strips: Vec::new() }
    }

    /// Writes at the left of the first row, and returns the room that is left.
    pub fn write<'t>(&mut self, area: Rect, text: impl Into<Line<'t>>) -> Rect {
        if area.is_empty() {
            return area;
        }
        let line = text.into();
        let is_cut = line.width() > area.width.into();
        let room = Rect { width: area.width - u16::from(is_cut), ..area };
        let mut end = self.grid.write(room, &line, 0);
        if is_cut {
            self.grid[(end, area.y)] = Cell::plain('…');
            end = area.right();
        }
        Rect { x: end, width: area.right() - end, ..area }
    }

    /// Writes at the right if all of it fits, and returns the room that is left.
    pub fn write_right<'t>(&mut self, mut area: Rect, text: impl Into<Line<'t>>) -> Rect {
        let line = text.into();
        if let Some(width) = u16::try_from(line.width()).ok().filter(|&width| width <= area.width) {
            self.write(take_right(&mut area, width), line);
        }
        area
    }

    /// A label at the left of a row, and its value at the right.
    pub fn fact(&mut self, row: Rect, label: &str, value: String) {
        let rest = self.write(row, self.muted(format!("{label} ")));
        let width = rest.width.into();
        self.write(rest, format!("{value:>width$}"));
    }

    pub fn frame<'t>(&mut self, area: Rect, title: impl Into<Line<'t>>, focused: bool) -> Panel {
        let style = if focused { self.palette.accent } else { self.palette.border };
        let mut sides = area;
        let (top, bottom) = (take_top(&mut sides, 1), take_bottom(&mut sides, 1));
        for (mut part, [left, between, right]) in
            [(top, ['╭', '─', '╮']), (sides, ['│', ' ', '│']), (bottom, ['╰', '─', '╯'])]
        {
            self.grid.fill(take_right(&mut part, 1), Cell::styled(right, style));
            self.grid.fill(take_left(&mut part, 1), Cell::styled(left, style));
            if between != ' ' {
                self.grid.fill(part, Cell::styled(between, style));
            }
        }
        let mut edges = area.inner(Margin::new(1, 0));
        let (top, bottom) = (take_top(&mut edges, 1), take_bottom(&mut edges, 1));
        let top = self.label(top, title.into().style(self.palette.strong));
        Panel { inner: area.inner(Margin::new(2, 1)), top, bottom }
    }

    /// Words at the left of a frame's edge.
    pub fn label<'t>(&mut self, edge: Rect, text: impl Into<Line<'t>>) -> Rect {
        self.write(edge, self.padded(text.into()))
    }

    /// Words at the right of a frame's edge, if they fit.
    pub fn label_right<'t>(&mut self, edge: Rect, text: impl Into<Line<'t>>) -> Rect {
        self.write_right(edge, self.padded(text.into()))
    }

    fn padded<'t>(&self, mut line: Line<'t>) -> Line<'t> {
        if line.width() > 0 {
            line.spans.insert(0, Span::raw(" "));
            line.spans.push(Span::raw(" "));
        }
        line
    }

    pub fn muted(&self, text: impl Into<String>) -> Span<'static> {
        Span::styled(text.into(), self.palette.muted)
    }

    pub fn clickable(&mut self, area: Rect, target: Target) {
        self.geometry.targets.push((area, target));
    }
}

pub fn take_top(area: &mut Rect, rows: u16) -> Rect {
    let taken = Rect { height: rows.min(area.height), ..*area };
    area.y = taken.bottom();
    area.height -= taken.height;
    taken
}

pub fn take_bottom(area: &mut Rect, rows: u16) -> Rect {
    let rest = take_top(area, area.height.saturating_sub(rows));
    std::mem::replace(area, rest)
}

pub fn take_left(area: &mut Rect, columns: u16) -> Rect {
    let taken = Rect { width: columns.min(area.width), ..*area };
    area.x = taken.right();
    area.width -= taken.width;
    taken
}

pub fn take_right(area: &mut Rect, columns: u16) -> Rect {
    let rest = take_left(area, area.width.saturating_sub(columns));
    std::mem::replace(area, rest)
}
