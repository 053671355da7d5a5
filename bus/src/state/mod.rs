//! State that the fleet shares, other than calls.

mod cache;
mod catalog;
mod mirror;
mod table;

pub use cache::CacheSlot;
pub use catalog::{Listed, Presence};
pub use mirror::Mirror;
pub use table::{Store, Table, Versioned, token};
