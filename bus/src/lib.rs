//! All that knows NATS: the queue, each call's log, the catalog and shared state.
//!
//! The log decides and the queue only delivers: every append is conditional on the one before it.

mod calls;
mod error;
mod nats;
mod state;
mod upkeep;

pub use calls::{
    CallFilter, Delivery, Doorbell, Entry, Follower, Head, Lane, LanePull, Listing, Live, Record, Shard, Signal, Topic,
};
pub use error::{Error, Result};
pub use nats::{Body, Bus, Parts, SERVER_VERSION, Settings, check_server_version};
pub use state::{
    Account, CacheSlot, Errand, ErrandReply, Grant, Holder, Invalidation, Invitation, Key, Keyring, Kind, Listed,
    Mirror, NewFile, Presence, Resealed, Role, Sealed, Store, StoredConnection, StoredFile, Table, TenantRow,
    TenantStatus, Tokens, Versioned, owner_key, token,
};
pub use upkeep::{Holding, LaneLoad, Newcomer, Room, Survey, Sweeper};
