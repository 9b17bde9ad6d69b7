//! Menus and confirmations, over the view.

use ratatui::layout::{Constraint, Rect};
use ratatui::text::{Line, Span};

use super::canvas::{Canvas, Panel, take_bottom};
use super::grid::Cell;
use super::table::page_of;
use crate::dashboard::app::Target;
use crate::dashboard::app::dialog::{Confirmation, Dialog, Item};

const CONFIRM_KEYS: &str = "y yes · n no";
const WIDEST: u16 = 76;

pub fn draw(canvas: &mut Canvas<'_>, body: Rect) {
    match &canvas.app.dialog {
        Some(Dialog::Menu { title, items, cursor }) => menu(canvas, body, title, items, *cursor),
        Some(Dialog::Confirm(confirmation, _)) => confirm(canvas, body, confirmation),
        Some(Dialog::Prompt { .. }) | None => {}
    }
}

fn open(canvas: &mut Canvas<'_>, body: Rect, size: (u16, usize), title: &str, keys: &str) -> Panel {
    let height = size.1.saturating_add(2).min(body.height.into()) as u16;
    let area = body.centered(Constraint::Length(size.0), Constraint::Length(height));
    canvas.grid.fill(area, Cell::BLANK);
    let frame = canvas.frame(area, title, true);
    canvas.label(frame.bottom, keys);
    frame
}

fn menu(canvas: &mut Canvas<'_>, body: Rect, title: &str, items: &[Item], cursor: usize) {
    let frame = open(canvas, body, (58, items.len()), title, "Enter chooses · Esc closes");
    let shown = page_of(cursor, items.len(), frame.inner.height.into());
    for (index, row) in shown.zip(frame.inner.rows()) {
        let label = Span::styled(format!("{:<11}", items[index].label), canvas.palette.strong);
        canvas.write(row, Line::from(vec![label, items[index].help.into()]));
        canvas.clickable(row, Target::MenuItem(index));
        if index == cursor {
            canvas.grid.add_style(row, canvas.palette.chosen);
        }
    }
}

fn confirm(canvas: &mut Canvas<'_>, body: Rect, Confirmation { question, facts }: &Confirmation) {
    let width = usize::from(WIDEST.min(body.width).saturating_sub(4)).max(1);
    let asked = textwrap::wrap(question, width).into_iter();
    let mut lines: Vec<_> = asked.map(|line| Line::styled(line, canvas.palette.strong)).collect();
    if lines.len() + 2 > body.height.into() {
        return confirm_on_whole_screen(canvas, question);
    }
    match &facts[..] {
        [only] => lines.extend(textwrap::wrap(only, width).into_iter().take(4).map(Line::raw)),
        many => lines.extend(many.iter().map(Line::raw)),
    }
    let frame = open(canvas, body, (WIDEST, lines.len()), "Confirm", CONFIRM_KEYS);
    let height = usize::from(frame.inner.height);
    if height > 1 && lines.len() > height {
        lines[height - 1] = format!("and {} more", lines.len() - height + 1).into();
    }
    lines.into_iter().zip(frame.inner.rows()).for_each(|(line, row)| _ = canvas.write(row, line));
}

/// The question must be readable, whatever else is.
fn confirm_on_whole_screen(canvas: &mut Canvas<'_>, question: &str) {
    let mut area = canvas.grid.area();
    canvas.grid.fill(area, Cell::BLANK);
    canvas.write(take_bottom(&mut area, 1), CONFIRM_KEYS);
    for (line, row) in
        textwrap::wrap(question, usize::from(area.width).max(1)).into_iter().zip(area.rows())
    {
        canvas.write(row, Line::styled(line, canvas.palette.strong));
    }
}
