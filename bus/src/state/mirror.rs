//! A table kept in memory, so that looking a row up costs no request.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{Mutex, watch},
    task::JoinHandle,
};

use super::{
    Store, Table,
    table::{TOMBSTONE_TIME, changes_of},
};
use crate::Result;

/// Changes are announced; this bounds the delay if an announcement is lost.
const POLL_INTERVAL: Duration = Duration::from_millis(700);
/// Rows that time out leave no mark, so their tables are read whole this often.
const EXPIRY_CHECK: Duration = Duration::from_secs(30);

pub type Rows<T> = BTreeMap<String, Arc<T>>;

pub struct Mirror<T> {
    shared: Arc<Shared<T>>,
    follower: JoinHandle<()>,
}

struct Shared<T> {
    table: Table<T>,
    rows: watch::Sender<Rows<T>>,
    loaded: watch::Sender<bool>,
    progress: Mutex<Option<Progress>>,
}

#[derive(Clone, Copy)]
struct Progress {
    revision: u64,
    link: Option<Instant>,
    read_whole_at: Instant,
    began_at: Instant,
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Table<T> {
    pub fn mirror(self) -> Mirror<T> {
        let (rows, loaded) = (watch::Sender::default(), watch::Sender::default());
        let shared = Arc::new(Shared { table: self, rows, loaded, progress: Mutex::default() });
        Mirror { follower: tokio::spawn(shared.clone().follow()), shared }
    }
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Mirror<T> {
    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.rows().get(key).cloned()
    }

    /// All rows, by key. Do not hold this across an await.
    pub fn rows(&self) -> watch::Ref<'_, Rows<T>> {
        self.shared.rows.borrow()
    }

    /// Wakes whenever rows change.
    pub fn watch(&self) -> watch::Receiver<Rows<T>> {
        self.shared.rows.subscribe()
    }

    pub fn is_loaded(&self) -> bool {
        *self.shared.loaded.borrow()
    }

    pub async fn loaded(&self) {
        let _ = self.shared.loaded.subscribe().wait_for(|loaded| *loaded).await;
    }

    /// Takes in what was written before this call. Callers that come together share one read.
    pub async fn refresh(&self) -> Result<()> {
        self.shared.refresh().await
    }
}

impl<T: Serialize + DeserializeOwned> Shared<T> {
    async fn follow(self: Arc<Self>) {
        let bus = &self.table.bus;
        let Ok(mut announcements) = bus.client.subscribe(changes_of(&self.table.subject(">"))).await else { return };
        let _ = bus.ready().await;
        loop {
            if let Err(error) = self.refresh().await {
                tracing::debug!(%error, "cannot refresh a mirror");
            }
            let _ = tokio::time::timeout(POLL_INTERVAL, announcements.next()).await;
            while announcements.next().now_or_never().flatten().is_some() {}
        }
    }

    async fn refresh(&self) -> Result<()> {
        let asked_at = Instant::now();
        let mut progress = self.progress.lock().await;
        if progress.is_some_and(|progress| progress.began_at >= asked_at) {
            return Ok(());
        }
        let (began_at, link) = (Instant::now(), self.table.bus.connected_since());
        let in_memory = self.table.store == Store::Presence;
        let go_on_from = progress.filter(|progress| {
            let missed_nothing = progress.began_at.elapsed() < TOMBSTONE_TIME / 2 && progress.link == link;
            missed_nothing && !(in_memory && progress.read_whole_at.elapsed() > EXPIRY_CHECK)
        });
        let (mut revision, mut changes) = (go_on_from.map_or(0, |progress| progress.revision), Vec::new());
        loop {
            let page = self.table.page(">", revision, 1000).await?;
            let Some((_, last)) = page.last() else { break };
            revision = last.revision;
            changes.extend(page);
        }
        self.rows.send_if_modified(|rows| {
            let changed = go_on_from.is_none() || !changes.is_empty();
            if go_on_from.is_none() {
                rows.clear();
            }
            for (key, change) in changes {
                match change.row {
                    Some(row) => rows.insert(key, Arc::new(row)),
                    None => rows.remove(&key),
                };
            }
            changed
        });
        let read_whole_at = go_on_from.map_or(began_at, |progress| progress.read_whole_at);
        *progress = Some(Progress { revision, link, read_whole_at, began_at });
        self.loaded.send_replace(true);
        Ok(())
    }
}

impl<T> Drop for Mirror<T> {
    fn drop(&mut self) {
        self.follower.abort();
    }
}
