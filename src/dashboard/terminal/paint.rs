//! Turns one frame into the next in few bytes, for a terminal at the end of an SSH link. Pure.
//!
//! ratatui's own comparison of two frames cannot move a graph, and so sends all of it again.

use ratatui::layout::{Position, Rect};
use ratatui::style::Color;
use unicode_width::UnicodeWidthStr;

use super::Abilities;
use super::pen::Pen;
use crate::dashboard::app::{App, Geometry};
use crate::dashboard::theme::Theme;
use crate::dashboard::ui::{self, Cell, Grid, Strip};

/// Moving a row costs about as much as writing this many of its cells.
const SHIFT_COST: usize = 3;

/// What the terminal shows where that is not known, and under the second half of a wide character.
/// No control character is ever drawn.
const UNKNOWN: Cell = Cell::plain('\0');
const COVERED: Cell = Cell::plain('\x01');

pub struct Painter {
    abilities: Abilities,
    grid: Grid,
    shown: Vec<Cell>,
    shown_strips: Vec<Strip>,
    /// `None` when what the terminal shows is not known.
    shown_theme: Option<Theme>,
}

impl Painter {
    pub fn new(abilities: Abilities) -> Self {
        Self {
            abilities,
            grid: Grid::default(),
            shown: Vec::new(),
            shown_strips: Vec::new(),
            shown_theme: None,
        }
    }

    pub fn forget(&mut self) {
        self.shown_theme = None;
    }

    /// What to send so that a terminal of this size shows `app`, which is nothing if it already
    /// does, and what is then where.
    pub fn paint(&mut self, app: &App, area: Rect) -> (String, Geometry) {
        let theme = *app.options.themes.current();
        let mut pen = Pen::new(self.abilities, theme);
        if self.shown_theme != Some(theme) || self.grid.area() != area {
            pen.clear();
            self.shown_theme = Some(theme);
            // Not every terminal clears to a colour.
            let has_own_background = theme.background != Color::Reset;
            let cleared = if has_own_background { UNKNOWN } else { Cell::BLANK };
            self.shown = vec![cleared; area.area() as usize];
            self.shown_strips.clear();
        }
        self.grid.reset(area.width, area.height);
        let (geometry, strips) = ui::draw(app, &mut self.grid);
        let mut shifts: Vec<_> = self.shown_strips.iter().zip(&strips).filter_map(shift).collect();
        shifts.sort_by_key(|shift| shift.area.x);
        self.shown_strips = strips;

        let width = usize::from(area.width).max(1);
        for (y, shown) in (0..).zip(self.shown.chunks_mut(width)) {
            if self.grid.row(y) != shown {
                let in_row = |shift: &&Shift| (shift.area.top()..shift.area.bottom()).contains(&y);
                let mut row = Row { y, grid: &self.grid, shown, next: 0 };
                for &shift in shifts.iter().filter(in_row) {
                    row.shift(&mut pen, shift);
                }
                row.write_until(&mut pen, area.width);
            }
        }
        (pen.finish(), geometry)
    }
}

/// A graph that has moved to the left.
#[derive(Clone, Copy)]
struct Shift {
    area: Rect,
    columns: u16,
}

fn shift((old, new): (&Strip, &Strip)) -> Option<Shift> {
    let columns = u16::try_from(new.position - old.position).ok()?;
    let has_moved = old.area == new.area && (1..new.area.width).contains(&columns);
    has_moved.then_some(Shift { area: new.area, columns })
}

/// One row, which is brought up to date from left to right so that the cursor never goes back.
struct Row<'a> {
    y: u16,
    grid: &'a Grid,
    shown: &'a mut [Cell],
    /// The first column that may still be out of date.
    next: u16,
}

impl Row<'_> {
    /// Has the terminal move this row of a graph, where that beats writing it again.
    fn shift(&mut self, pen: &mut Pen, Shift { area, columns }: Shift) {
        let place = usize::from(area.left())..usize::from(area.right());
        let wanted = &self.grid.row(self.y)[place.clone()];
        let same = |old: &[Cell]| old.iter().zip(wanted).filter(|(old, new)| old == new).count();
        let shown = &self.shown[place.clone()];
        let gain = same(&shown[columns.into()..]).saturating_sub(same(shown));
        if gain <= SHIFT_COST
            || area.left() < self.next
            || self.would_cut_a_character([area.left(), area.right() - columns])
        {
            return;
        }
        // Deleting pulls the whole line in, and inserting puts back what is right of the graph.
        let first_new = area.right() - columns;
        self.write_until(pen, area.left());
        pen.delete(Position::new(area.left(), self.y), columns);
        self.shown[place.clone()].rotate_left(columns.into());
        self.write_until(pen, first_new);
        let is_blank = pen.insert(Position::new(first_new, self.y), columns);
        let inserted = if is_blank { Cell::BLANK } else { UNKNOWN };
        self.shown[first_new.into()..place.end].fill(inserted);
    }

    /// Terminals disagree about what becomes of a wide character that is cut in two.
    fn would_cut_a_character(&self, cuts: [u16; 2]) -> bool {
        let follows_a_wide_one =
            |x: u16| x > 0 && self.grid.symbol(Position::new(x - 1, self.y)).width() > 1;
        self.shown.contains(&COVERED) || cuts.into_iter().any(follows_a_wide_one)
    }

    fn write_until(&mut self, pen: &mut Pen, end: u16) {
        let mut before = Neighbour::Untouched;
        for x in self.next..end {
            let (old, new) = (&mut self.shown[usize::from(x)], self.grid[(x, self.y)]);
            before = match before {
                Neighbour::WrittenWide => {
                    // Any wide character that began here is gone too.
                    *old = COVERED;
                    Neighbour::Written
                }
                // The wide character that covers this cell is still there.
                Neighbour::Untouched if *old == COVERED => Neighbour::Untouched,
                _ if *old == new => Neighbour::Untouched,
                _ => {
                    *old = new;
                    let is_wide = pen.put(self.grid, Position::new(x, self.y));
                    if is_wide { Neighbour::WrittenWide } else { Neighbour::Written }
                }
            };
        }
        self.next = end;
    }
}

/// What this frame did to the cell on the left.
#[derive(Clone, Copy)]
enum Neighbour {
    Untouched,
    Written,
    WrittenWide,
}
