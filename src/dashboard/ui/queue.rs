//! The jobs that run and wait, and the user's detached ones that have ended.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use super::canvas::{Canvas, take_bottom};
use super::page::wrap;
use super::table::{Column, Sizing, Table};
use crate::dashboard::app::{Pane, SIDEWAYS_COLUMNS};
use crate::model::{Ending, JobRecord, JobState};
use crate::report::queue::{TITLES, cells, detail};

/// With their priorities, in the order of the titles.
const SIZINGS: [(Sizing, u8); 10] = [
    (Sizing::Number(5), 9),
    (Sizing::Word(9), 8),
    (Sizing::Text(6), 6),
    (Sizing::Text(3), 5),
    (Sizing::Word(7), 0),
    (Sizing::Number(5), 4),
    (Sizing::Number(5), 2),
    (Sizing::Word(10), 1),
    (Sizing::Text(COMMAND_WIDTH), 7),
    (Sizing::Text(24), 3),
];
const STATE: usize = 1;
const COMMAND: usize = 8;
const COMMAND_WIDTH: u16 = 24;
/// For the detail and the log of the job under the cursor.
const FOOT_ROWS: u16 = 4;

pub fn draw(canvas: &mut Canvas<'_>, area: Rect) {
    let (list, snapshot) = (&canvas.app.queue, &canvas.app.host().snapshot);
    let frame = canvas.frame(area, "Queue", true);
    let mut inner = frame.inner;
    let Some(chosen) = list.jobs.get(list.cursor.row()) else {
        let words = match snapshot.queue {
            Some(_) => "No job is running or waiting.",
            None => "No job is running; the queue is not known.",
        };
        canvas.write(inner, words);
        return;
    };
    let foot = take_bottom(&mut inner, if area.height > 3 * FOOT_ROWS { FOOT_ROWS } else { 0 });
    let lengths = list.jobs.iter().filter_map(|job| Some(job.command.as_ref()?.chars().count()));
    let longest = lengths.max().unwrap_or(0);
    canvas.geometry.last_sideways = longest.saturating_sub(SIDEWAYS_COLUMNS);
    let hidden = canvas.app.views.scroll().columns.min(canvas.geometry.last_sideways);
    let mut sizings = SIZINGS;
    if hidden > 0 {
        // It keeps the room of whole commands, so that the other columns stay where they are.
        let most = u16::try_from(longest).unwrap_or(u16::MAX);
        sizings[COMMAND].0 = Sizing::Fill(COMMAND_WIDTH.min(most), most);
    }
    let column = |(title, (sizing, priority)): (&str, _)| Column {
        key: (),
        title: canvas.muted(title).into(),
        sizing,
        priority,
    };
    let columns = TITLES.into_iter().zip(sizings).map(column).collect();
    let row_cells = |canvas: &Canvas<'_>, row: usize| {
        let mut cells = cells(&list.jobs[row], snapshot.time, &canvas.app.time_zone, canvas.units);
        cells[COMMAND] = cells[COMMAND].chars().skip(hidden).collect();
        let mut cells = cells.map(Line::from);
        cells[STATE].style = style(canvas, &list.jobs[row]);
        cells.into()
    };
    let table = Table::draw(
        canvas,
        inner,
        (Pane::Queue, list.jobs.len(), list.cursor.row()),
        columns,
        row_cells,
    );
    if let Some(place) = table.row(list.cursor.row()) {
        canvas.grid.add_style(place, canvas.palette.chosen);
    }
    canvas.geometry.page = table.rows.len();
    canvas.label_right(frame.top, canvas.muted(table.extent()));

    let (detail, log) = (detail(chosen), chosen.log.as_ref().map(|log| format!("log: {log}")));
    let lines = [Some(&detail), log.as_ref()].into_iter().flatten();
    for (line, row) in lines.flat_map(|words| wrap(words, foot.width.into())).zip(foot.rows()) {
        canvas.write(row, canvas.muted(line));
    }
}

fn style(canvas: &Canvas<'_>, job: &JobRecord) -> Style {
    match (job.state, job.ending) {
        (_, Some(Ending::Failed | Ending::Lost | Ending::NotStarted)) => canvas.palette.bad,
        (JobState::Running, _) => canvas.palette.good,
        (JobState::Waiting, _) => Style::new(),
        (JobState::Ended, _) => canvas.palette.muted,
    }
}
