//! A page of text that scrolls.

use std::borrow::Cow;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use textwrap::{Options, WordSplitter};

use super::canvas::{Canvas, take_left};
use super::palette::Palette;

const FRAME_WIDTH: u16 = 4;
const GUTTER: usize = 3;
/// Narrower than this, words would wrap a few letters at a time.
const NARROWEST_WRAP: usize = 16;

pub fn wrap(words: &str, width: usize) -> Vec<Cow<'_, str>> {
    // A command that is broken at a hyphen cannot be copied.
    let options = Options::new(width.max(NARROWEST_WRAP));
    textwrap::wrap(words, options.word_splitter(WordSplitter::NoHyphenation))
}

pub struct Document {
    area: Rect,
    columns: u16,
    palette: Palette,
    lines: Vec<Line<'static>>,
}

impl Document {
    pub fn new(canvas: &Canvas<'_>, area: Rect) -> Self {
        Self { area, columns: 1, palette: canvas.palette, lines: Vec::new() }
    }

    /// Flows into as many columns of this width as there is room for.
    pub fn in_columns(self, width: u16) -> Self {
        Self { columns: (self.area.width.saturating_sub(FRAME_WIDTH) / width).max(1), ..self }
    }

    fn column_width(&self) -> u16 {
        self.area.width.saturating_sub(FRAME_WIDTH) / self.columns
    }

    pub fn heading(&mut self, title: &str) {
        if !self.lines.is_empty() {
            self.lines.push(Line::default());
        }
        self.lines.push(Line::styled(title.to_owned(), self.palette.strong));
    }

    /// A line that keeps its shape, and scrolls sideways.
    pub fn line(&mut self, line: impl Into<Line<'static>>) {
        self.lines.push(line.into());
    }

    /// `words` wrap, and their later lines start where the first did.
    pub fn hang(&mut self, lead: Vec<Span<'static>>, words: &str) {
        let mut line = Line::from(lead);
        let indent = line.width();
        let gutter = if self.columns > 1 { GUTTER } else { 0 };
        let room = usize::from(self.column_width()).saturating_sub(gutter + indent);
        for part in wrap(words, room) {
            line.push_span(part.into_owned());
            self.lines.push(std::mem::replace(&mut line, " ".repeat(indent).into()));
        }
    }

    pub fn fact(&mut self, label: &str, value: &str) {
        self.hang(vec![Span::styled(format!("{label:<17}"), self.palette.muted)], value);
    }

    pub fn paragraph(&mut self, words: &str) {
        self.hang(Vec::new(), words);
    }

    pub fn or_say(&mut self, words: &str) {
        if self.lines.is_empty() {
            self.paragraph(words);
        }
    }

    pub fn draw(self, canvas: &mut Canvas<'_>, title: &str) {
        let frame = canvas.frame(self.area, title, true);
        let (mut inner, height) = (frame.inner, usize::from(frame.inner.height));
        let rows = self.lines.len().div_ceil(self.columns.into()).max(height).max(1);
        let last_scroll = rows - height;
        let widest = self.lines.iter().map(Line::width).max().unwrap_or(0);
        let last_sideways = widest.saturating_sub(self.column_width().into());
        let scroll = canvas.app.views.scroll();
        let (top, left) = (scroll.lines.min(last_scroll), scroll.columns.min(last_sideways));
        for column in self.lines.chunks(rows) {
            let rows = take_left(&mut inner, self.column_width()).rows();
            for (row, line) in rows.zip(column.iter().skip(top)) {
                canvas.grid.write(row, line, left);
            }
        }
        canvas.geometry.page = height;
        canvas.geometry.last_scroll = last_scroll;
        canvas.geometry.last_sideways = last_sideways;
        let mut edge = frame.bottom;
        if last_scroll > 0 {
            let extent = format!("{}-{} of {rows}", top + 1, top + height);
            edge = canvas.label_right(edge, canvas.muted(extent));
        }
        if left < last_sideways {
            canvas.label_right(edge, canvas.muted("more to the right"));
        }
    }
}
