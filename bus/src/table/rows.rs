//! Rows of JSON under keys, with compare-and-set.

use std::{marker::PhantomData, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, Result,
    nats::{Nats, StoredMessage, Write, jetstream, listing, read},
    streams::{StreamMonitor, TableStream, changes_of},
};

/// How long a deleted row leaves a tombstone, from which table views learn of the deletion.
pub(super) const TOMBSTONE_TIME: Duration = Duration::from_secs(10);

/// Stands for any texts in a key, where users' text must not be taken for dots or wildcards.
pub fn key_hash(texts: &[&str]) -> String {
    blake3::hash(&serde_json::to_vec(texts).expect("texts are JSON")).to_hex()[..32].to_owned()
}

/// A row as it was read. An absent row has a revision too, for creating it.
#[derive(Debug, Clone, PartialEq)]
pub struct Versioned<T> {
    pub revision: u64,
    pub row: Option<T>,
}

/// Keys are names and [`key_hash`]s joined by dots; patterns may also hold `*` and end in `>`.
pub struct Table<T> {
    pub(super) streams: StreamMonitor,
    pub(super) store: TableStream,
    prefix: String,
    rows: PhantomData<fn() -> T>,
}

impl<T> Table<T> {
    pub(crate) fn new(streams: &StreamMonitor, store: TableStream, name: &str) -> Self {
        Self {
            streams: streams.clone(),
            store,
            prefix: format!("{}.{name}.", store.subject_prefix()),
            rows: PhantomData,
        }
    }

    pub(super) fn nats(&self) -> &Nats {
        self.streams.nats()
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self { streams: self.streams.clone(), store: self.store, prefix: self.prefix.clone(), rows: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Table<T> {
    /// Reads from the leader, so it sees every confirmed write.
    pub async fn get(&self, key: &str) -> Result<Versioned<T>> {
        match read::last(self.nats(), self.store.stream(), &self.subject(key)).await? {
            Some(stored) => Ok(self.read(&stored)?.1),
            None => Ok(Versioned { revision: 0, row: None }),
        }
    }

    /// As [`Table::get`], but a row that is absent surely is, even if the leader has just been replaced.
    pub(crate) async fn get_confirmed(&self, key: &str) -> Result<Versioned<T>> {
        let stored = read::last_since(self.nats(), self.store.stream(), &self.subject(key), 0).await?;
        stored.map_or(Ok(Versioned { revision: 0, row: None }), |stored| Ok(self.read(&stored)?.1))
    }

    pub async fn put(&self, key: &str, row: &T, ttl: Option<Duration>) -> Result<u64> {
        self.write(key, None, Some(row), ttl).await
    }

    /// Writes, or deletes, only if the row is still at `revision`, and else gives [`Error::Conflict`].
    ///
    /// The `ttl` of a deletion is how long the absent row keeps its revision.
    pub async fn swap(&self, key: &str, revision: u64, row: Option<&T>, ttl: Option<Duration>) -> Result<u64> {
        self.write(key, Some(revision), row, ttl).await
    }

    /// Replaces a row by what `change` makes of it, again if another write came between. Gives what was written.
    ///
    /// `change` gives `Ok(None)` to leave the row as it is.
    pub async fn update<E: From<Error>>(
        &self,
        key: &str,
        mut change: impl FnMut(Option<T>) -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        loop {
            let Versioned { revision, row } = self.get(key).await?;
            let Some(changed) = change(row)? else { return Ok(None) };
            match self.swap(key, revision, Some(&changed), None).await {
                Ok(_) => return Ok(Some(changed)),
                Err(Error::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.write(key, None, None, None).await.map(drop)
    }

    /// Removes rows without a trace, and so without telling table views.
    pub(crate) async fn purge(&self, pattern: &str) -> Result<()> {
        jetstream::purge(self.nats(), self.store.stream(), Some(&self.subject(pattern)), None).await
    }

    /// How many rows match, those deleted a moment ago included.
    pub(crate) async fn count(&self, pattern: &str) -> Result<usize> {
        Ok(self.keys(pattern).await?.len())
    }

    /// The keys that match, those deleted a moment ago included.
    pub(crate) async fn keys(&self, pattern: &str) -> Result<Vec<String>> {
        let subjects = listing::subjects(self.nats(), self.store.stream(), &self.subject(pattern)).await?;
        Ok(subjects.iter().filter_map(|subject| subject.strip_prefix(&self.prefix)).map(Into::into).collect())
    }

    /// Up to `count` rows written after `revision`, oldest first, deleted ones included. A replica may answer.
    pub async fn page(&self, revision: u64, count: usize) -> Result<Vec<(String, Versioned<T>)>> {
        self.page_matching(">", revision, count).await
    }

    pub(crate) async fn page_matching(
        &self,
        pattern: &str,
        revision: u64,
        count: usize,
    ) -> Result<Vec<(String, Versioned<T>)>> {
        let page = read::page(self.nats(), self.store.stream(), &self.subject(pattern), revision + 1, count).await?;
        page.iter().map(|stored| self.read(stored)).collect()
    }

    /// Rows as they are written. Some may be missed, above all when the connection state changes.
    pub async fn changes(&self) -> Result<impl Stream<Item = (String, Versioned<T>)> + Unpin + use<T>> {
        let messages = self.nats().subscribe(changes_of(&self.subject(">"))).await?;
        let table = self.clone();
        let read = move |message| StoredMessage::relayed(message).and_then(|stored| table.read(&stored)).ok();
        Ok(messages.filter_map(move |message| std::future::ready(read(message))))
    }

    pub(crate) fn subject(&self, key: &str) -> String {
        [&self.prefix, key].concat()
    }

    async fn write(&self, key: &str, after: Option<u64>, row: Option<&T>, ttl: Option<Duration>) -> Result<u64> {
        let (payload, ttl) = match row {
            Some(row) => (serde_json::to_vec(row)?.into(), ttl),
            None => (Bytes::new(), ttl.or(Some(TOMBSTONE_TIME))),
        };
        jetstream::store(self.nats(), &Write { after, ttl, ..Write::new(self.subject(key), payload) }).await
    }

    fn read(&self, stored: &StoredMessage) -> Result<(String, Versioned<T>)> {
        let row = Some(&stored.payload).filter(|json| !json.is_empty()).map(|json| serde_json::from_slice(json));
        let key = stored.subject.strip_prefix(&self.prefix).unwrap_or_default().to_owned();
        Ok((key, Versioned { revision: stored.sequence, row: row.transpose()? }))
    }
}
