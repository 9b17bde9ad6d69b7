//! Draws the dashboard's state into a grid: a file for each pane. No I/O and no clock.

mod canvas;
mod charts;
mod dialog;
mod fleet;
mod footer;
mod gpu_cells;
mod gpu_details;
mod gpus;
mod graph;
mod grid;
mod header;
mod help;
mod jobs;
mod limits;
mod overview;
mod page;
mod palette;
mod plot;
mod process_details;
mod processes;
mod queue;
mod reports;
mod results;
mod table;
mod verdict;

use ratatui::layout::Rect;

use self::canvas::{Canvas, take_bottom};
pub use self::grid::{Cell, Grid};
use crate::dashboard::app::keys::Page;
use crate::dashboard::app::{App, Geometry, View};

/// A part of the screen that moves left as time passes, which a terminal can do cheaply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strip {
    pub area: Rect,
    /// Rises by one for each column that it moves.
    pub position: i64,
}

pub fn draw(app: &App, grid: &mut Grid) -> (Geometry, Vec<Strip>) {
    let mut body = grid.area();
    let canvas = &mut Canvas::new(app, grid);
    footer::draw(canvas, take_bottom(&mut body, 1));
    header::draw(canvas, &mut body);
    match app.view() {
        View::Fleet => fleet::draw(canvas, body),
        View::Main if app.device().is_none() => reports::no_gpu(canvas, body),
        View::Main => overview::draw(canvas, body),
        View::Gpu => gpu_details::draw(canvas, body),
        View::Process(process) => process_details::draw(canvas, body, process),
        View::Page(Page::Why) => jobs::draw_page(canvas, body),
        View::Page(Page::Queue) => queue::draw(canvas, body),
        View::Page(Page::Topology) => reports::topology(canvas, body),
        View::Page(Page::Doctor) => reports::doctor(canvas, body),
        View::Page(Page::Events) => reports::events(canvas, body),
        View::Page(Page::Users) => reports::users(canvas, body),
        View::Page(Page::Results) => results::draw_page(canvas, body),
        View::Page(Page::Help) => help::draw(canvas, body),
    }
    dialog::draw(canvas, body);
    (std::mem::take(&mut canvas.geometry), std::mem::take(&mut canvas.strips))
}
