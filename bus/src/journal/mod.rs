//! The journal from the outside: asking its owners, and reading its pages.

mod client;
mod pages;
mod partition;
pub(crate) mod wire;

pub use client::Journal;
pub(crate) use client::{Inboxes, LocalRequest, Reply};
pub use partition::PartitionId;
