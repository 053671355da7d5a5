//! The connection, and JetStream in the few shapes that toolfleet needs.

mod api;
mod being_read;
mod blob;
mod connection;
mod link;
mod lost_streams;
mod read;
mod retry;
mod streams;
mod version;

pub(crate) use api::{Stored, Write};
pub(crate) use being_read::BeingRead;
pub(crate) use blob::{BlobHome, frame, unframe};
pub use blob::{Body, Parts};
pub use connection::{Bus, Settings};
pub(crate) use retry::persist;
pub(crate) use streams::{INDEX_STREAM, ROWS_STREAM, StreamConfig, blob_stream};
pub use version::{SERVER_VERSION, check_server_version};
