//! State that the fleet shares, other than calls.

mod accounts;
mod belongings;
mod cache;
mod catalog;
mod connections;
mod errands;
mod files;
mod mirror;
mod seal;
mod table;
mod upstreams;

pub use accounts::{Account, Key, Kind, Role, TenantRow, TenantStatus};
pub use belongings::owner_key;
pub use cache::{CacheSlot, Invalidation};
pub use catalog::{Listed, Presence};
pub use connections::{Holder, Invitation, StoredConnection, Tokens};
pub use errands::{Errand, ErrandReply, Grant, Resealed};
pub use files::{NewFile, StoredFile};
pub use mirror::Mirror;
pub use seal::{Keyring, Sealed};
pub use table::{Store, Table, Versioned, token};
