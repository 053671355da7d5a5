//! The connection, and JetStream in the few shapes that toolfleet needs.

mod api;
mod being_read;
mod blob;
mod connection;
mod group_commit;
mod link;
mod read;
mod streams;
mod version;

pub(crate) use api::{Stored, Write};
pub(crate) use being_read::BeingRead;
pub(crate) use blob::{BlobHome, frame, unframe};
pub use blob::{Body, Parts};
pub use connection::{Bus, Settings};
pub(crate) use streams::{StreamConfig, blob_stream};
pub use version::{SERVER_VERSION, check_server_version};
