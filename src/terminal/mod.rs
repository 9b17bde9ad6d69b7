//! The dashboard's edge to the world: the terminal, and the loop that carries out effects.

mod abilities;
mod input;
mod modes;
mod paint;
mod pen;
mod screen;
mod session;
mod tasks;

pub use abilities::{Abilities, Colors};
pub use paint::Painter;
pub use screen::Screen;
pub use session::{Ending, Feed, run};
