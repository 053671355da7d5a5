//! Telling a store that has lost streams from one that never had them. Making them again would run keyed writes twice.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use crate::{Bus, Error, Result};

/// An empty stream which says that a fleet was here, for processes that start once nothing else does.
pub(super) const LOST_STREAM: (&str, &str) = ("TF_LOST", "tf.lost");
/// The servers of a cluster tell each other what they store every 1.5 s.
const USAGE_DELAY: Duration = Duration::from_secs(2);
const REMEDY: &str = "see \"Lost streams\" in docs/operations.md";

impl Error {
    pub(super) fn stream_lost(stream: &str) -> Self {
        Self::Lost(format!(
            "the stream {stream} is missing, and is not made again, since calls and idempotency keys went with it; \
             {REMEDY}"
        ))
    }

    pub(super) fn fleet_lost() -> Self {
        Self::Lost(format!(
            "the fleet's streams are gone, and are not made again. If a `cluster` block was just added to a server \
             with data, stop that server now, before it deletes them; {REMEDY}"
        ))
    }

    pub(super) fn fleet_replaced() -> Self {
        Self::Lost(format!("NATS holds another fleet than the one that this process joined; {REMEDY}"))
    }
}

impl Bus {
    /// Whether a cluster stores messages although it has no streams. A lone server that joins one keeps its own streams
    /// on disk for about 30 s, and answers nothing for them.
    pub(super) async fn has_orphaned_streams(&self) -> Result<bool> {
        #[derive(Deserialize)]
        struct Account {
            storage: u64,
            streams: u64,
        }
        if !self.is_in_cluster() {
            return Ok(false);
        }
        tokio::time::sleep(USAGE_DELAY).await;
        let Account { storage, streams } = self.api("INFO".into(), &serde_json::Value::Null).await?;
        Ok(storage > 0 && streams == 0)
    }

    pub(super) async fn has_any_stream(&self) -> Result<bool> {
        #[derive(Deserialize)]
        struct Names {
            total: u64,
        }
        Ok(self.api::<Names>("STREAM.NAMES".into(), &json!({ "subject": "tf.>" })).await?.total > 0)
    }
}
