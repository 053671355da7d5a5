//! Watching what is stored, and keeping it within bounds.

mod blobs;
mod overdue;
mod retention;
mod room;
mod survey;

pub use retention::Sweeper;
pub use room::Room;
pub(crate) use survey::Surveyor;
pub use survey::{LaneLoad, Survey};
