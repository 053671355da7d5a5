//! Keeps the server's scratch copies of batches in memory.
//!
//! A lone server copies each atomic batch into a store of its own, with half a dozen fsyncs, so that it can finish the
//! batch after a crash. Our batches only share an fsync, and each write in one stands or falls alone, so that copy need
//! not last. The stream itself is still synced before anybody hears of a write.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;
use tempfile::TempDir;
use toolfleet_bus::Shard;

use super::store::{self, free_bytes};

/// Several times what the batches of all streams can take at once.
const LEAST_ROOM: u64 = 32 << 20;

pub struct Staging {
    folder: TempDir,
    /// Where the server stages each stream's batches.
    pub links: Vec<PathBuf>,
}

impl Staging {
    /// `None` on a system without shared memory, where batches stay on disk.
    pub fn new(data: &Path) -> Option<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("toolfleet-").permissions(private).tempdir_in("/dev/shm").ok()?;
        let streams = store::streams(&std::path::absolute(data).ok()?);
        let links = Shard::on_disk().map(|shard| streams.join(shard.stream()).join("batches")).collect();
        Some(Self { folder, links })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// To be repeated: a stream may not exist yet, the server removes the links as it starts, and a batch may be in the way.
    pub fn link(&self) {
        // Some systems clear a user's shared memory at logout, and anybody could then take the name.
        let is_ours = fs::symlink_metadata(self.folder()).is_ok_and(|folder| folder.uid() == geteuid().as_raw());
        let wanted = (is_ours && free_bytes(self.folder()) >= LEAST_ROOM).then(|| self.folder());
        for link in self.links.iter().filter(|link| fs::read_link(link).ok().as_deref() != wanted) {
            let _ = fs::remove_file(link).or_else(|_| fs::remove_dir(link));
            let _ = wanted.map(|folder| symlink(folder, link));
        }
    }
}
