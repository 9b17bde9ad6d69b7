//! Writes cells as escape sequences, and leaves out each move and change of style not needed.

use std::fmt::Write;

use anstyle::{Effects, Style};
use ratatui::layout::Position;
use ratatui::style::{Color, Modifier};
use unicode_width::UnicodeWidthStr;

use super::abilities::{Abilities, ascii_for};
use crate::dashboard::theme::Theme;
use crate::dashboard::ui::{Cell, Grid};

const EFFECTS: [(Modifier, Effects); 4] = [
    (Modifier::BOLD, Effects::BOLD),
    (Modifier::DIM, Effects::DIMMED),
    (Modifier::UNDERLINED, Effects::UNDERLINE),
    (Modifier::REVERSED, Effects::INVERT),
];

pub struct Pen {
    abilities: Abilities,
    theme: Theme,
    text: String,
    position: Option<Position>,
    style: Style,
    /// The last cell's colour and the terminal's nearest, since finding that is slow.
    last_color: Option<(Color, Style)>,
}

impl Pen {
    pub fn new(abilities: Abilities, theme: Theme) -> Self {
        let (text, style) = (String::new(), Style::new());
        Self { abilities, theme, text, position: None, style, last_color: None }
    }

    pub fn finish(mut self) -> String {
        self.change_style(Style::new());
        self.text
    }

    pub fn clear(&mut self) {
        self.text.push_str("\x1b[2J");
    }

    /// Pulls the rest of the line to the left.
    pub fn delete(&mut self, at: Position, count: u16) {
        self.go_to(at);
        self.repeat('P', count);
    }

    /// Pushes the rest of the line to the right, and says whether the new cells are surely blank.
    pub fn insert(&mut self, at: Position, count: u16) -> bool {
        self.go_to(at);
        self.repeat('@', count);
        self.theme.background == Color::Reset && is_blank_in(self.style)
    }

    /// Says whether the cell covers its neighbour too.
    pub fn put(&mut self, grid: &Grid, at: Position) -> bool {
        self.go_to(at);
        let (style, symbol) = (self.style_of(grid[at]), grid.symbol(at));
        let looks_the_same = symbol == " " && is_blank_in(style) && is_blank_in(self.style);
        if !looks_the_same {
            self.change_style(style);
        }
        let first = grid[at].glyph;
        let is_ordinary = symbol.is_ascii() || ascii_for(first) != '?';
        let is_wide = self.abilities.unicode && !is_ordinary && symbol.width() > 1;
        if is_wide {
            // A terminal that draws it narrow would leave the second cell as it was.
            self.repeat('X', 2);
        }
        match self.abilities.unicode {
            true => self.text.push_str(&symbol),
            false => self.text.push(if first.is_ascii() { first } else { ascii_for(first) }),
        }
        // Terminals disagree about the width of other characters, so the next move is absolute.
        self.position = is_ordinary.then_some(Position::new(at.x + 1, at.y));
        is_wide
    }

    fn style_of(&mut self, cell: Cell) -> Style {
        let color = if cell.color == Color::Reset { self.theme.text } else { cell.color };
        let style = match self.last_color {
            Some((last, style)) if last == color => style,
            _ => Style::new()
                .fg_color(self.abilities.color(color))
                .bg_color(self.abilities.color(self.theme.background)),
        };
        self.last_color = Some((color, style));
        let effects = EFFECTS.iter().filter(|(modifier, _)| cell.modifier.contains(*modifier));
        style.effects(effects.fold(Effects::new(), |all, (_, one)| all | *one))
    }

    fn go_to(&mut self, to: Position) {
        match self.position.replace(to) {
            Some(from) if from == to => {}
            Some(from) if from.y == to.y && from.x < to.x => self.repeat('C', to.x - from.x),
            _ => _ = write!(self.text, "\x1b[{};{}H", to.y + 1, to.x + 1),
        }
    }

    /// Writes a control sequence that takes a count, which is 1 if left out.
    fn repeat(&mut self, action: char, count: u16) {
        let _ = match count {
            1 => write!(self.text, "\x1b[{action}"),
            _ => write!(self.text, "\x1b[{count}{action}"),
        };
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

/// Whether a space in this style shows nothing.
fn is_blank_in(style: Style) -> bool {
    let effects = style.get_effects();
    style.get_bg_color().is_none()
        && !effects.contains(Effects::UNDERLINE)
        && !effects.contains(Effects::INVERT)
}
