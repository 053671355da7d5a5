//! One toolkit's ledgers as this worker last saw them. No I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use toolfleet_protocol::Timestamp;

use super::ledger::Ledger;

pub type Key = Arc<str>;

pub struct Copies {
    worker: String,
    known: HashMap<Key, Known>,
    /// The ledgers in which this worker holds something or stands in line.
    entered: HashSet<Key>,
}

/// A ledger as last seen. One that was never seen is taken to be empty, which the first write puts to the test.
pub struct Known {
    pub revision: u64,
    pub ledger: Ledger,
    pub seen_at: Timestamp,
}

impl Copies {
    pub fn new(worker: String) -> Self {
        Self { worker, known: HashMap::new(), entered: HashSet::new() }
    }

    pub fn worker(&self) -> &str {
        &self.worker
    }

    pub fn get(&self, key: &str) -> Option<&Known> {
        self.known.get(key)
    }

    pub fn entered(&self) -> impl Iterator<Item = &Key> {
        self.entered.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn keep(&mut self, key: Key, known: Known) {
        if known.ledger.holders.contains_key(&self.worker) || known.ledger.line.contains_key(&self.worker) {
            self.entered.insert(key.clone());
        } else {
            self.entered.remove(&key);
        }
        self.known.insert(key, known);
    }

    /// Forgets the copies in which this worker has no part, unless they are `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&Key, &Known) -> bool) {
        self.known.retain(|key, known| wanted(key, known) || self.entered.contains(key));
    }

    pub fn clear(&mut self) {
        self.known.clear();
    }
}
