//! The connection to NATS, and the few JetStream operations that toolfleet needs. Nothing here knows what is stored.

mod being_read;
mod blob;
mod connection;
pub(crate) mod jetstream;
pub(crate) mod listing;
pub(crate) mod read;
mod recent_blobs;
mod retry;
mod sequenced;
mod settings;
mod version;

pub(crate) use being_read::BeingRead;
pub(crate) use blob::{BlobHome, frame, unframe};
pub use blob::{BlobReader, BlobStore, StoredBody};
pub(crate) use connection::{Nats, REQUEST_TIMEOUT};
pub(crate) use jetstream::{StoredMessage, Write};
pub(crate) use recent_blobs::RecentBlobs;
pub(crate) use retry::{BULK_TIMEOUT, CALLER_TIMEOUT, retry};
pub(crate) use sequenced::{store_all_at, store_at};
pub use settings::NatsSettings;
pub use version::{SERVER_VERSION, check_server_version};
