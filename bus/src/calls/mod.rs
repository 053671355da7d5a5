//! What gateways and workers do with calls, each as a request to the call's owner.

pub(crate) mod codec;
mod delivery;
mod find;
mod follow;
mod keys;
mod load;
mod mailbox;
mod search;
mod signals;
mod submit;

use std::time::Duration;

pub use delivery::LogWriter;
pub use find::{Entry, Head, Record, StoredCall};
pub use follow::Follower;
pub(crate) use keys::{TenantKey, TenantKeys};
pub use load::FleetLoad;
pub(crate) use mailbox::Mailboxes;
pub use search::{CallFilter, ListCursor, Match};
pub use signals::Signal;

pub(crate) use crate::nats::persist;

/// How long a caller waits out a restart or an election of NATS, or a change of owner.
pub(crate) const CALLER_PATIENCE: Duration = Duration::from_secs(12);
