//! Where snapshots come from: a collector here, a collector over SSH, or a recording.

mod connection;
pub mod demo;
pub mod hosts;
pub mod live;
mod origin;
pub mod player;
pub mod recorder;
pub mod recording;

pub use connection::Connection;
pub use origin::Origin;
