//! Calls. The first message of a call is both its queue entry and its `accepted` event; the rest is its log.

mod approval;
mod doorbell;
mod follow;
mod list;
mod live;
mod log;
mod queue;
mod signals;
mod subjects;

pub use doorbell::Doorbell;
pub use follow::Follower;
pub use list::{CallFilter, Listing};
pub use live::Live;
pub(crate) use log::{CALLER_PATIENCE, persist};
pub use log::{Entry, Head, Record};
pub use queue::{Delivery, LanePull};
pub use signals::{Signal, Topic};
pub(crate) use subjects::CallSubjects;
pub use subjects::{Lane, Shard};
