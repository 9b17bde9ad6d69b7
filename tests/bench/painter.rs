//! The bytes of gputop's painter beside those of ratatui's own `Terminal`, on the same frames.

use std::cell::Cell;
use std::io::{self, Write};

use gputop::dashboard::ui::{self, Grid};
use gputop::feed::demo;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::{Terminal, TerminalOptions, Viewport};

use crate::measure::median;
use crate::support::Stage;

struct Counter<'a>(&'a Cell<usize>);

impl Write for Counter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(|count| count + bytes.len());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn compare() {
    for size @ (columns, rows) in [(80, 24), (120, 35), (200, 55)] {
        let (mut stage, mut recording) = (Stage::new(&[]), demo::recording().unwrap());
        let written = Cell::new(0);
        let options = TerminalOptions { viewport: Viewport::Fixed(Rect::new(0, 0, columns, rows)) };
        let backend = CrosstermBackend::new(Counter(&written));
        let mut terminal = Terminal::with_options(backend, options).unwrap();
        let mut frames = Vec::new();
        while let Some((_, snapshot)) = recording.next_frame().unwrap() {
            stage.show(0, snapshot);
            let own_bytes = stage.paint(size).len();
            terminal.draw(|frame| copy(&stage, frame.buffer_mut())).unwrap();
            frames.push([own_bytes as f64, written.take() as f64]);
        }
        let [own, theirs] = [0, 1].map(|place| median(frames.iter().map(|frame| frame[place])));
        println!("{columns}x{rows}: {own} bytes a frame against {theirs} ({:.2})", own / theirs);
    }
}

fn copy(stage: &Stage, buffer: &mut Buffer) {
    let mut grid = Grid::default();
    grid.reset(buffer.area.width, buffer.area.height);
    ui::draw(&stage.app, &mut grid);
    for place in grid.area().positions() {
        buffer[place].set_symbol(&grid.symbol(place)).set_fg(grid[place].color);
        buffer[place].modifier = grid[place].modifier;
    }
}
