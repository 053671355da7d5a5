//! This worker's copies of one toolkit's ledgers, and keeping them in step with NATS.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, future::join_all};
use toolfleet_bus::{Error, Table, Versioned};
use toolfleet_protocol::Timestamp;

use super::ledger::Ledger;

/// How old a copy may get before it is read again or forgotten, and how long a ledger outlives its use.
const STALE: Duration = Duration::from_secs(2);

pub type Key = Arc<str>;

pub struct Books {
    table: Table<Ledger>,
    worker: String,
    copies: HashMap<Key, Known>,
    /// The ledgers in which this worker holds something or stands in line.
    entered: HashSet<Key>,
    tidied_at: Instant,
}

/// A ledger as last seen. One that was never seen is taken to be empty, which the first write puts to the test.
#[derive(Default)]
pub struct Known {
    revision: u64,
    pub ledger: Ledger,
    pub seen_at: Timestamp,
}

impl Books {
    pub fn new(table: Table<Ledger>, worker: String) -> Self {
        Self { table, worker, copies: HashMap::new(), entered: HashSet::new(), tidied_at: Instant::now() }
    }

    pub fn worker(&self) -> &str {
        &self.worker
    }

    pub fn get(&self, key: &str) -> Option<&Known> {
        self.copies.get(key)
    }

    pub fn entered(&self) -> impl Iterator<Item = &Key> {
        self.entered.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    pub async fn changes(&self) -> Result<impl Stream<Item = (String, Versioned<Ledger>)> + Unpin + use<>, Error> {
        self.table.changes(">").await
    }

    /// Tells whether the change is news about a ledger that matters here.
    pub fn note(&mut self, key: &str, change: Versioned<Ledger>) -> bool {
        let news = self.copies.get_key_value(key).filter(|(_, known)| known.revision < change.revision);
        news.map(|(key, _)| key.clone()).map(|key| self.keep(key, change)).is_some()
    }

    /// For a new connection, since revisions start again if the stream was lost.
    pub fn forget_all(&mut self) {
        self.copies.clear();
    }

    /// Writes tier by tier, and stops at a failure. Gives the ledgers that were not written, freshly read.
    pub async fn write(&mut self, tiers: impl Iterator<Item = Vec<(Key, Ledger)>>) -> HashMap<Key, Error> {
        let mut failed = HashMap::new();
        for tier in tiers {
            if !failed.is_empty() {
                failed.extend(tier.into_iter().map(|(key, _)| (key, Error::Conflict)));
                continue;
            }
            let swaps = tier.iter().map(|(key, ledger)| {
                let revision = self.get(key).map_or(0, |known| known.revision);
                self.table.swap(key, revision, Some(ledger), Some(ledger.matters_until().remaining() + STALE))
            });
            for (outcome, (key, ledger)) in join_all(swaps).await.into_iter().zip(tier) {
                match outcome {
                    Ok(revision) => self.keep(key, Versioned { revision, row: Some(ledger) }),
                    Err(error) => drop(failed.insert(key, error)),
                }
            }
        }
        self.read(failed.keys().cloned().collect()).await;
        failed
    }

    /// Now and then, forgets old copies and reads again those that are `awaited`, in case a change was missed.
    pub async fn tidy(&mut self, awaited: impl Iterator<Item = &Key>) {
        if self.tidied_at.elapsed() < STALE / 4 {
            return;
        }
        self.tidied_at = Instant::now();
        let (awaited, stale_before) = (awaited.collect::<HashSet<_>>(), Timestamp::now() - STALE);
        let is_stale = |known: &Known| known.seen_at < stale_before;
        self.copies.retain(|key, known| !is_stale(known) || awaited.contains(key) || self.entered.contains(key));
        let has_holders = |known: &Known| is_stale(known) && !known.ledger.holders.is_empty();
        self.read(awaited.into_iter().filter(|key| self.get(key).is_some_and(has_holders)).cloned().collect()).await;
    }

    async fn read(&mut self, keys: Vec<Key>) {
        let reads = join_all(keys.iter().map(|key| self.table.get(key))).await;
        for (key, read) in keys.into_iter().zip(reads) {
            read.into_iter().for_each(|ledger| self.keep(key.clone(), ledger));
        }
    }

    fn keep(&mut self, key: Key, Versioned { revision, row }: Versioned<Ledger>) {
        let ledger = row.unwrap_or_default();
        if ledger.holders.contains_key(&self.worker) || ledger.line.contains_key(&self.worker) {
            self.entered.insert(key.clone());
        } else {
            self.entered.remove(&key);
        }
        self.copies.insert(key, Known { revision, ledger, seen_at: Timestamp::now() });
    }
}
