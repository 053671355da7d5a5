//! All that knows NATS: the journal of calls, its owners, the catalog and shared state.

mod calls;
mod error;
mod import;
mod journal;
mod nats;
mod owners;
mod state;
mod upkeep;

pub use calls::{
    CallFilter, Entry, FleetLoad, Follower, Head, ListCursor, LogWriter, Match, Record, Signal, StoredCall,
};
pub use error::{Error, Result};
pub use journal::{Journal, PartitionId};
pub use nats::{Body, Bus, Parts, SERVER_VERSION, Settings, check_server_version};
pub use owners::Owners;
pub use state::{
    Account, CacheSlot, Errand, ErrandReply, Grant, Holder, Invalidation, Invitation, Key, Keyring, Kind, Listed,
    Mirror, NewFile, Presence, Resealed, Role, Sealed, Store, StoredConnection, StoredFile, Table, TenantRow,
    TenantStatus, Tokens, Versioned, owner_key, token,
};
pub use toolfleet_partition::{
    Dispatch, Heartbeat, HeartbeatId, Interest, Notice, Pool, StorageLimits, ToolLoad as ToolCounts,
};
pub use upkeep::Survey;
