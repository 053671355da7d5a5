//! Watching what is stored, and keeping it within bounds.

mod ageing;
mod blobs;
mod erase;
mod eviction;
mod floors;
mod holdings;
mod idle_lanes;
mod overdue;
mod room;
mod survey;
mod surveyor;
mod sweeper;

pub use holdings::Holding;
pub use room::{Newcomer, Room};
pub use survey::{LaneLoad, Survey};
pub(crate) use surveyor::Surveyor;
pub use sweeper::Sweeper;
