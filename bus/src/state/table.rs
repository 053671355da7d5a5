//! Rows of JSON under keys, with compare-and-set.

use std::{marker::PhantomData, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Bus, Error, Result,
    nats::{Stored, Write},
};

/// How long a deleted row leaves a mark, from which mirrors learn of the deletion.
pub(super) const TOMBSTONE_TIME: Duration = Duration::from_secs(10);

/// A stream of tables, picked by what its rows must survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Store {
    /// On disk, and small enough for every process to mirror.
    Registry,
    /// On disk, and read row by row.
    Data,
    /// In memory, for what is renewed all the time.
    Presence,
    /// Written without waiting for the disk.
    Limits,
    /// As `Limits`, and the oldest rows go when it is full.
    Cache,
    /// As `Data`, for files.
    Files,
}

impl Store {
    pub(crate) const ALL: [Self; 6] =
        [Self::Registry, Self::Data, Self::Presence, Self::Limits, Self::Cache, Self::Files];

    pub(crate) fn stream(self) -> &'static str {
        self.names().0
    }

    pub(crate) fn subject_prefix(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Registry => ("TF_REGISTRY", "tf.registry"),
            Self::Data => ("TF_DATA", "tf.data"),
            Self::Presence => ("TF_PRESENCE", "tf.presence"),
            Self::Limits => ("TF_LIMITS", "tf.limits"),
            Self::Cache => ("TF_CACHE", "tf.cache"),
            Self::Files => ("TF_FILES", "tf.files"),
        }
    }

    pub(crate) fn republish(self) -> Value {
        let all = format!("{}.>", self.subject_prefix());
        json!({ "dest": changes_of(&all), "src": all })
    }
}

pub(super) fn changes_of(subjects: &str) -> String {
    format!("tf.changed.{subjects}")
}

/// Stands for any texts in a key, where users' text must not be taken for dots or wildcards.
pub fn token(texts: &[&str]) -> String {
    blake3::hash(&serde_json::to_vec(texts).expect("texts are JSON")).to_hex()[..32].to_owned()
}

/// A row as it was read. An absent row has a revision too, for creating it.
#[derive(Debug, Clone, PartialEq)]
pub struct Versioned<T> {
    pub revision: u64,
    pub row: Option<T>,
}

/// Keys are names and [`token`]s joined by dots; patterns may also hold `*` and end in `>`.
pub struct Table<T> {
    pub(super) bus: Bus,
    pub(super) store: Store,
    prefix: String,
    rows: PhantomData<fn() -> T>,
}

impl Bus {
    pub fn table<T>(&self, store: Store, name: &str) -> Table<T> {
        Table { bus: self.clone(), store, prefix: format!("{}.{name}.", store.subject_prefix()), rows: PhantomData }
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self { bus: self.bus.clone(), store: self.store, prefix: self.prefix.clone(), rows: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Table<T> {
    /// Reads from the leader, so it sees every confirmed write.
    pub async fn get(&self, key: &str) -> Result<Versioned<T>> {
        match self.bus.last(self.store.stream(), &self.subject(key)).await? {
            Some(stored) => Ok(self.read(&stored)?.1),
            None => Ok(Versioned { revision: 0, row: None }),
        }
    }

    /// As [`Table::get`], but a row that is absent surely is, even if the leader has just been replaced.
    pub(crate) async fn get_confirmed(&self, key: &str) -> Result<Versioned<T>> {
        let stored = self.bus.last_since(self.store.stream(), &self.subject(key), 0).await?;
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

    /// Removes rows without a trace, and so without telling mirrors.
    pub async fn purge(&self, pattern: &str) -> Result<()> {
        self.bus.purge(self.store.stream(), Some(&self.subject(pattern)), None).await
    }

    /// How many rows match, those deleted a moment ago included.
    pub async fn count(&self, pattern: &str) -> Result<usize> {
        Ok(self.bus.subjects(self.store.stream(), &self.subject(pattern)).await?.len())
    }

    /// Up to `count` rows written after `revision`, oldest first, deleted ones included. A replica may answer.
    pub async fn page(&self, pattern: &str, revision: u64, count: usize) -> Result<Vec<(String, Versioned<T>)>> {
        let page = self.bus.page(self.store.stream(), &self.subject(pattern), revision + 1, count).await?;
        page.iter().map(|stored| self.read(stored)).collect()
    }

    /// Rows as they are written. Some may be missed, above all when [`Bus::link`] changes.
    pub async fn changes(&self, pattern: &str) -> Result<impl Stream<Item = (String, Versioned<T>)> + Unpin + use<T>> {
        let messages =
            self.bus.client.subscribe(changes_of(&self.subject(pattern))).await.map_err(Error::unavailable)?;
        let table = self.clone();
        let read = move |message| Stored::relayed(message).and_then(|stored| table.read(&stored)).ok();
        Ok(messages.filter_map(move |message| std::future::ready(read(message))))
    }

    pub(super) fn subject(&self, key: &str) -> String {
        [&self.prefix, key].concat()
    }

    async fn write(&self, key: &str, after: Option<u64>, row: Option<&T>, ttl: Option<Duration>) -> Result<u64> {
        let (payload, ttl) = match row {
            Some(row) => (serde_json::to_vec(row)?.into(), ttl),
            None => (Bytes::new(), ttl.or(Some(TOMBSTONE_TIME))),
        };
        self.bus.store(&Write { after, ttl, ..Write::new(self.subject(key), payload) }).await
    }

    fn read(&self, stored: &Stored) -> Result<(String, Versioned<T>)> {
        let row = Some(&stored.payload).filter(|json| !json.is_empty()).map(|json| serde_json::from_slice(json));
        let key = stored.subject.strip_prefix(&self.prefix).unwrap_or_default().to_owned();
        Ok((key, Versioned { revision: stored.sequence, row: row.transpose()? }))
    }
}
