//! The cells of one frame.
//!
//! ratatui's `Buffer` takes four times the memory. A frame is drawn once a second, with cold caches,
//! so touching memory is most of its cost.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU16;
use std::ops::{Index, IndexMut};

use compact_str::{CompactString, ToCompactString};
use ratatui::buffer::CellWidth;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// The first character of what it shows.
    pub glyph: char,
    /// Where more characters join that one, as accents do: a hash of them all.
    cluster: Option<NonZeroU16>,
    pub color: Color,
    pub modifier: Modifier,
}

impl Cell {
    pub const BLANK: Self = Self::plain(' ');

    pub const fn plain(glyph: char) -> Self {
        Self { glyph, cluster: None, color: Color::Reset, modifier: Modifier::empty() }
    }

    pub fn styled(glyph: char, style: Style) -> Self {
        let mut cell = Self::plain(glyph);
        cell.add_style(style);
        cell
    }

    /// Only a theme sets the background, for the whole screen.
    pub fn add_style(&mut self, style: Style) {
        self.color = style.fg.unwrap_or(self.color);
        self.modifier = (self.modifier | style.add_modifier) - style.sub_modifier;
    }
}

#[derive(Default)]
pub struct Grid {
    area: Rect,
    cells: Vec<Cell>,
    /// All the characters of each cell that has several.
    clusters: HashMap<Position, CompactString>,
}

impl Grid {
    /// Makes it blank, at this size.
    pub fn reset(&mut self, columns: u16, rows: u16) {
        self.area = Rect::new(0, 0, columns, rows);
        self.cells.clear();
        self.cells.resize(self.area.area() as usize, Cell::BLANK);
        self.clusters.clear();
    }

    pub fn area(&self) -> Rect {
        self.area
    }

    pub fn row(&self, y: u16) -> &[Cell] {
        &self.cells[self.offset(Position::new(0, y))..][..self.area.width.into()]
    }

    pub fn symbol(&self, place: Position) -> CompactString {
        match self[place] {
            Cell { cluster: Some(_), .. } => self.clusters[&place].clone(),
            Cell { glyph, .. } => glyph.to_compact_string(),
        }
    }

    pub fn fill(&mut self, area: Rect, cell: Cell) {
        area.rows().for_each(|row| self.cells_of(row).fill(cell));
    }

    pub fn add_style(&mut self, area: Rect, style: Style) {
        for row in area.rows() {
            self.cells_of(row).iter_mut().for_each(|cell| cell.add_style(style));
        }
    }

    /// Writes what fits in the first row, less its first `hidden` columns. Returns where it ends.
    pub fn write(&mut self, area: Rect, line: &Line<'_>, mut hidden: usize) -> u16 {
        let mut place = area.as_position();
        for span in line {
            let blank = Cell::styled(' ', line.style.patch(span.style));
            if hidden == 0 && span.content.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                let room = Rect { x: place.x, width: area.right() - place.x, ..area };
                for (cell, byte) in self.cells_of(room).iter_mut().zip(span.content.bytes()) {
                    *cell = Cell { glyph: byte.into(), ..blank };
                    place.x += 1;
                }
                continue;
            }
            for symbol in span.styled_graphemes(Style::new()).map(|grapheme| grapheme.symbol) {
                let width = symbol.cell_width();
                if hidden > 0 {
                    hidden = hidden.saturating_sub(width.into());
                } else if width > area.right() - place.x {
                    return place.x;
                } else if width > 0 {
                    self.cells_of(Rect::new(place.x, place.y, width, 1)).fill(Cell::BLANK);
                    self.put(place, symbol, blank);
                    place.x += width;
                }
            }
        }
        place.x
    }

    fn put(&mut self, place: Position, symbol: &str, blank: Cell) {
        let mut characters = symbol.chars();
        let glyph = characters.next().unwrap_or(' ');
        let cluster = characters.next().map(|_| {
            self.clusters.insert(place, symbol.into());
            NonZeroU16::MIN | BuildHasherDefault::<DefaultHasher>::new().hash_one(symbol) as u16
        });
        self[place] = Cell { glyph, cluster, ..blank };
    }

    /// Those in the first row of `area`.
    fn cells_of(&mut self, area: Rect) -> &mut [Cell] {
        let area = area.intersection(self.area);
        if area.is_empty() {
            return &mut [];
        }
        let start = self.offset(area.as_position());
        &mut self.cells[start..][..area.width.into()]
    }

    fn offset(&self, Position { x, y }: Position) -> usize {
        usize::from(y) * usize::from(self.area.width) + usize::from(x)
    }
}

impl<P: Into<Position>> Index<P> for Grid {
    type Output = Cell;

    fn index(&self, place: P) -> &Cell {
        &self.cells[self.offset(place.into())]
    }
}

impl<P: Into<Position>> IndexMut<P> for Grid {
    fn index_mut(&mut self, place: P) -> &mut Cell {
        let offset = self.offset(place.into());
        &mut self.cells[offset]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ratatui::buffer::Buffer;

    use super::*;
    use crate::model::fixtures::seeded;

    fn written(text: &str, width: u16, hidden: usize) -> (Grid, u16) {
        let mut grid = Grid::default();
        grid.reset(width, 1);
        let end = grid.write(grid.area(), &text.into(), hidden);
        (grid, end)
    }

    #[test]
    fn a_changed_accent_is_a_changed_cell() {
        let cell = |text| written(text, 1, 0).0[(0, 0)];
        assert_eq!(cell("e\u{301}"), cell("e\u{301}"));
        assert!(cell("e\u{301}") != cell("e\u{300}") && cell("e\u{301}") != cell("e"));
    }

    #[test]
    fn hidden_columns_are_counted_by_width() {
        let (grid, end) = written("a訓練b", 9, 3);
        assert_eq!((grid[(0, 0)].glyph, grid[(2, 0)].glyph, end), ('練', 'b', 3));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn text_lands_where_ratatui_puts_it(
            text in "[ -~]{0,9}|[a-c°訓\u{301}\u{200d}\u{ff9e}👩\x1b]{0,9}",
            width in 1..12u16,
        ) {
            let (grid, end) = written(&text, width, 0);
            let mut buffer = Buffer::empty(grid.area());
            prop_assert_eq!(end, buffer.set_line(0, 0, &text.as_str().into(), width).0);
            for place in grid.area().positions() {
                prop_assert_eq!(grid.symbol(place), buffer[place].symbol());
            }
        }
    }
}
