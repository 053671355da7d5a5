//! State that the fleet shares, other than calls.

mod accounts;
mod belongings;
mod cache;
mod catalog;
mod mirror;
mod table;

pub use accounts::{Account, Key, Kind, Role, TenantRow, TenantStatus};
pub use belongings::owner_key;
pub use cache::CacheSlot;
pub use catalog::{Listed, Presence};
pub use mirror::Mirror;
pub use table::{Store, Table, Versioned, token};
