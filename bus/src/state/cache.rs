//! The shared result cache. One row per call holds either its result or the lease of the worker that is making it.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use toolfleet_protocol::{Slug, Tenant, Timestamp};

use super::{Store, table::changes_of};
use crate::{
    Body, Bus, Error, Result, Signal,
    nats::{BlobHome, Write, frame, unframe},
};

const STREAM: Store = Store::Cache;

/// The state of one cache key.
#[derive(Debug, Clone)]
pub enum CacheSlot {
    Empty { revision: u64 },
    BeingFilled { until: Timestamp },
    Filled { value: Bytes, until: Timestamp },
}

#[derive(Serialize, Deserialize)]
struct RowHead {
    filled: bool,
    until: Timestamp,
}

fn subject(key: &str) -> String {
    format!("{}.{key}", STREAM.subject_prefix())
}

/// Keys are `<slug>.<tenant>.<token>`.
impl Bus {
    pub async fn cache_slot(&self, key: &str) -> Result<CacheSlot> {
        let Some(stored) = self.last(STREAM.stream(), &subject(key)).await? else {
            return Ok(CacheSlot::Empty { revision: 0 });
        };
        let (RowHead { filled, until }, body) = unframe(&stored.payload)?;
        let empty = CacheSlot::Empty { revision: stored.sequence };
        if until <= Timestamp::now() {
            return Ok(empty);
        } else if !filled {
            return Ok(CacheSlot::BeingFilled { until });
        }
        match self.load(&body).await {
            Ok(value) => Ok(CacheSlot::Filled { value, until }),
            Err(Error::Gone) => Ok(empty),
            Err(error) => Err(error),
        }
    }

    /// Takes, renews or (with no `lease`) gives up the right to fill a slot that is at `revision`.
    pub async fn lease_cache_slot(&self, key: &str, revision: u64, lease: Duration) -> Result<u64> {
        let head = RowHead { filled: false, until: Timestamp::now() + lease };
        let write = Write::new(subject(key), frame(&head, &Body::inline(Bytes::new())));
        self.store(&Write { after: Some(revision), ttl: Some(lease), ..write }).await
    }

    /// Stores `value`, which must start as JSON does. With a `revision`, a purge since then wins.
    pub async fn fill_cache_slot(
        &self,
        key: &str,
        revision: Option<u64>,
        value: Bytes,
        until: Timestamp,
    ) -> Result<()> {
        let ttl = Some(until.remaining());
        let body = self.stow(value, || BlobHome { stream: STREAM.stream(), subject: subject(key), ttl }).await?;
        let write = Write::new(subject(key), frame(&RowHead { filled: true, until }, &body));
        self.store(&Write { after: revision, ttl, ..write }).await.map(drop)
    }

    /// Wakes when the slot is written.
    pub async fn cache_slot_changes(&self, key: &str) -> Result<impl Stream<Item = ()> + Unpin + use<>> {
        Ok(self.client.subscribe(changes_of(&subject(key))).await.map_err(Error::unavailable)?.map(drop))
    }

    pub async fn purge_cache(&self, tool: Option<&Slug>, tenant: Option<&Tenant>) -> Result<()> {
        let pattern = format!("{}.{}.>", tool.map_or("*", |tool| tool), tenant.map_or("*", |tenant| tenant));
        self.purge(STREAM.stream(), Some(&subject(&pattern)), None).await?;
        self.broadcast(&Signal::CachePurged).await;
        self.flush().await;
        Ok(())
    }
}
