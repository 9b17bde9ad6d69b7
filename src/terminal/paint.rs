//! Turns one frame into the next in few bytes, for a terminal at the end of an SSH link. Pure.

use std::fmt::Write;

use anstyle::{Effects, Style};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Modifier};
use unicode_width::UnicodeWidthStr;

use super::abilities::{Abilities, ascii_for};
use crate::app::App;
use crate::ui::{self, Strip};

/// Moving a row costs about as much as writing this many of its cells.
const SHIFT_COST: usize = 7;
const EFFECTS: [(Modifier, Effects); 4] = [
    (Modifier::BOLD, Effects::BOLD),
    (Modifier::DIM, Effects::DIMMED),
    (Modifier::UNDERLINED, Effects::UNDERLINE),
    (Modifier::REVERSED, Effects::INVERT),
];

pub struct Painter {
    abilities: Abilities,
    /// What the terminal shows; empty when that is not known.
    shown: Buffer,
    shown_strips: Vec<Strip>,
    next: Buffer,
}

impl Painter {
    pub fn new(abilities: Abilities) -> Self {
        Self {
            abilities,
            shown: Buffer::default(),
            shown_strips: Vec::new(),
            next: Buffer::default(),
        }
    }

    pub fn forget(&mut self) {
        self.shown = Buffer::default();
    }

    /// What to send so that a terminal of this size shows `app`. Nothing, if it already does.
    pub fn paint(&mut self, app: &mut App, area: Rect) -> String {
        self.next.resize(area);
        self.next.reset();
        let strips;
        (app.geometry, strips) = ui::draw(app, &mut self.next);
        if !self.abilities.unicode {
            for cell in self.next.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
                cell.set_char(cell.symbol().chars().next().map_or('?', ascii_for));
            }
        }

        let mut pen = Pen::new(self.abilities);
        if self.shown.area != area {
            self.shown = Buffer::empty(area);
            pen.text.push_str("\x1b[2J");
        }
        for (old, new) in std::mem::take(&mut self.shown_strips).iter().zip(&strips) {
            let moved = u16::try_from(new.position - old.position).ok();
            if let Some(by) =
                moved.filter(|&by| old.area == new.area && (1..new.area.width).contains(&by))
            {
                new.area.rows().for_each(|row| self.shift(row, by, &mut pen));
            }
        }
        for (x, y, cell) in self.shown.diff(&self.next) {
            pen.put(Position::new(x, y), cell);
        }
        pen.change_style(Style::new());
        std::mem::swap(&mut self.shown, &mut self.next);
        self.shown_strips = strips;
        pen.text
    }

    /// Has the terminal move a row of a graph left, where that beats writing it again.
    fn shift(&mut self, row: Rect, by: u16, pen: &mut Pen) {
        let start = self.shown.index_of(row.x, row.y);
        let cells = start..start + usize::from(row.width);
        let (shown, next) = (&mut self.shown.content[cells.clone()], &self.next.content[cells]);
        let same = |old: &[Cell]| old.iter().zip(next).filter(|(old, new)| old == new).count();
        let is_narrow = |cell: &Cell| cell.symbol().width() == 1;
        if same(&shown[by.into()..]) > same(shown) + SHIFT_COST && shown.iter().all(is_narrow) {
            // Deleting at the left pulls the whole line in; inserting puts the rest back.
            pen.go_to(row.as_position());
            let _ = write!(pen.text, "\x1b[{by}P");
            pen.go_to(Position::new(row.right() - by, row.y));
            let _ = write!(pen.text, "\x1b[{by}@");
            shown.rotate_left(by.into());
            shown[usize::from(row.width - by)..].fill(Cell::EMPTY);
        }
    }
}

/// Writes cells, and leaves out each move and change of style that is not needed.
struct Pen {
    abilities: Abilities,
    text: String,
    position: Option<Position>,
    style: Style,
    /// The colours behind `style`, since finding the nearest ones is slow.
    colors: (Color, Color),
}

impl Pen {
    fn new(abilities: Abilities) -> Self {
        let colors = (Color::Reset, Color::Reset);
        Self { abilities, text: String::new(), position: None, style: Style::new(), colors }
    }

    fn go_to(&mut self, to: Position) {
        let _ = match self.position.replace(to) {
            Some(from) if from == to => Ok(()),
            Some(from) if from.y == to.y && from.x < to.x => {
                write!(self.text, "\x1b[{}C", to.x - from.x)
            }
            _ => write!(self.text, "\x1b[{};{}H", to.y + 1, to.x + 1),
        };
    }

    fn put(&mut self, at: Position, cell: &Cell) {
        self.go_to(at);
        let mut style = self.style;
        if self.colors != (cell.fg, cell.bg) {
            self.colors = (cell.fg, cell.bg);
            style = style
                .fg_color(self.abilities.color(cell.fg))
                .bg_color(self.abilities.color(cell.bg));
        }
        let effects = EFFECTS.iter().filter(|(modifier, _)| cell.modifier.contains(*modifier));
        self.change_style(style.effects(effects.fold(Effects::new(), |all, (_, one)| all | *one)));
        self.text.push_str(cell.symbol());
        // Terminals disagree about the width of unusual characters, so the next move is absolute.
        let is_plain =
            cell.symbol().chars().all(|glyph| glyph.is_ascii() || ascii_for(glyph) != '?');
        self.position = is_plain.then_some(Position::new(at.x + 1, at.y));
    }

    fn change_style(&mut self, to: Style) {
        let from = std::mem::replace(&mut self.style, to);
        let _ = match to.get_fg_color() {
            _ if from == to => Ok(()),
            Some(color) if from.fg_color(Some(color)) == to => {
                write!(self.text, "{}", color.render_fg())
            }
            _ if from.is_plain() => write!(self.text, "{to}"),
            _ => write!(self.text, "\x1b[m{to}"),
        };
    }
}
