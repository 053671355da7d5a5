//! Storing checkpoints, and removing the pages and files that are no longer needed.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use toolfleet_partition::{Answer, Checkpoint, CheckpointDraft, Request, SegmentFiles};

use super::Context;
use crate::{
    Body, Result,
    calls::{CALLER_PATIENCE, persist},
    nats::{BlobHome, INDEX_STREAM, ROWS_STREAM},
};

/// After a checkpoint has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// A kind of file. Those that a takeover reads lie apart from the rows, since NATS loads whole blocks.
#[derive(Clone, Copy)]
enum File {
    Snapshot,
    Keys,
    Rows,
}

/// Purges off the write loop, to the latest floor that it has been given.
pub(super) struct Purger {
    floor: watch::Sender<(u64, Option<SegmentFiles>)>,
    _task: AbortOnDropHandle<()>,
}

impl Context {
    pub(super) async fn checkpoint(self, draft: CheckpointDraft) {
        if let Err(error) = self.store_checkpoint(draft).await {
            tracing::debug!(partition = %self.partition, %error, "cannot store a checkpoint");
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn store_checkpoint(&self, draft: CheckpointDraft) -> Result<()> {
        let mut segments = Vec::new();
        for segment in draft.segments {
            let (keys, rows) = (self.store_file(File::Keys, segment.keys), self.store_file(File::Rows, segment.rows));
            segments.push((segment.end, SegmentFiles { keys: keys.await?, rows: rows.await? }));
        }
        let snapshot = self.store_file(File::Snapshot, draft.snapshot).await?;
        let request = Request::Checkpoint(Checkpoint { page: draft.page, snapshot: snapshot.clone(), segments });
        match self.journal.ask_partition(self.partition, request, Some(CALLER_PATIENCE)).await?.answer {
            Answer::Done => self.purge_before(File::Snapshot, snapshot).await,
            _ => Ok(()),
        }
    }

    fn home(&self, file: File) -> BlobHome {
        let ((stream, prefix), name) = match file {
            File::Snapshot => (INDEX_STREAM, "snapshot"),
            File::Keys => (INDEX_STREAM, "keys"),
            File::Rows => (ROWS_STREAM, "rows"),
        };
        BlobHome { stream, subject: format!("{prefix}.{}.{name}", self.partition), ttl: None }
    }

    async fn store_file(&self, file: File, bytes: Vec<u8>) -> Result<Bytes> {
        Ok(self.journal.bus.store_blob(bytes.into(), self.home(file)).await?.as_stored().clone())
    }

    async fn purge_before(&self, file: File, oldest: Bytes) -> Result<()> {
        let (home, Some(below)) = (self.home(file), Body::inline(oldest).first_sequence()) else { return Ok(()) };
        self.bus.purge(home.stream, Some(&format!("{}.>", home.subject)), Some(below)).await
    }
}

impl Purger {
    pub fn start(context: Context) -> Self {
        let (floor, mut floors) = watch::channel((0, None::<SegmentFiles>));
        let task = tokio::spawn(async move {
            let (stream, mut purged_files) = (context.partition.stream(), None);
            while floors.changed().await.is_ok() {
                let (floor, files) = floors.borrow_and_update().clone();
                let _ = persist(None, || context.bus.purge(&stream, None, Some(floor))).await;
                if let Some(files) = files.filter(|files| Some(files) != purged_files.as_ref()) {
                    let _ = context.purge_before(File::Keys, files.keys.clone()).await;
                    let _ = context.purge_before(File::Rows, files.rows.clone()).await;
                    purged_files = Some(files);
                }
            }
        });
        Self { floor, _task: AbortOnDropHandle::new(task) }
    }

    pub fn purge(&self, floor: u64, oldest_files: Option<SegmentFiles>) {
        self.floor.send_replace((floor, oldest_files));
    }
}
