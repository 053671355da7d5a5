//! The shared result cache. One row per call holds either its result or the lease of the worker that is making it.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use toolfleet_protocol::{Slug, Tenant, Timestamp};

use super::{Store, Table, table::changes_of, token};
use crate::{
    Body, Bus, Error, Result,
    nats::{BlobHome, Write, frame, unframe},
};

const STREAM: Store = Store::Cache;
/// Far longer than a worker trusts its copies without reading the invalidations.
const INVALIDATION_LIFE: Duration = Duration::from_secs(30);

/// The state of one cache key.
#[derive(Debug, Clone)]
pub enum CacheSlot {
    Empty { revision: u64 },
    BeingFilled { until: Timestamp },
    Filled { value: Bytes, until: Timestamp },
}

/// Tells workers to drop copies that they keep in memory.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Invalidation {
    Key(String),
    All,
}

#[derive(Serialize, Deserialize)]
struct RowHead {
    filled: bool,
    until: Timestamp,
}

fn subject(key: &str) -> String {
    format!("{}.{key}", STREAM.subject_prefix())
}

fn lease_of(key: &str, lease: Duration) -> Write {
    let head = RowHead { filled: false, until: Timestamp::now() + lease };
    Write { ttl: Some(lease), ..Write::new(subject(key), frame(&head, &Body::inline(Bytes::new()))) }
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
        self.store(&Write { after: Some(revision), ..lease_of(key, lease) }).await
    }

    /// Takes the right to fill a slot in place of its result, or from whoever has it. Without room, only empties it.
    pub async fn take_over_cache_slot(&self, key: &str, lease: Duration) -> Result<Option<u64>> {
        let revision = match self.store(&lease_of(key, lease)).await {
            Err(Error::Full(_)) => self.purge(STREAM.stream(), Some(&subject(key)), None).await.map(|()| None)?,
            stored => Some(stored?),
        };
        self.invalidate(token(&[key]), Invalidation::Key(key.into())).await?;
        Ok(revision)
    }

    /// Stores `value`, which must start as JSON does. A purge or a takeover since `revision` wins.
    pub async fn fill_cache_slot(&self, key: &str, revision: u64, value: Bytes, until: Timestamp) -> Result<()> {
        let ttl = Some(until.remaining());
        let body = self.stow(value, || BlobHome { stream: STREAM.stream(), subject: subject(key), ttl }).await?;
        let write = Write::new(subject(key), frame(&RowHead { filled: true, until }, &body));
        self.store(&Write { after: Some(revision), ttl, ..write }).await.map(drop)
    }

    /// Wakes when the slot is written.
    pub async fn cache_slot_changes(&self, key: &str) -> Result<impl Stream<Item = ()> + Unpin + use<>> {
        Ok(self.client.subscribe(changes_of(&subject(key))).await.map_err(Error::unavailable)?.map(drop))
    }

    pub async fn purge_cache(&self, tool: Option<&Slug>, tenant: Option<&Tenant>) -> Result<()> {
        let pattern = format!("{}.{}.>", tool.map_or("*", |tool| tool), tenant.map_or("*", |tenant| tenant));
        self.purge(STREAM.stream(), Some(&subject(&pattern)), None).await?;
        self.invalidate("all".into(), Invalidation::All).await
    }

    /// They are stored, so that a worker that misses one as it is written finds it soon after.
    pub fn cache_invalidations(&self) -> Table<Invalidation> {
        self.table(Store::Presence, "invalidations")
    }

    async fn invalidate(&self, row: String, what: Invalidation) -> Result<()> {
        self.cache_invalidations().put(&row, &what, Some(INVALIDATION_LIFE)).await.map(drop)
    }
}
