//! Private folders for the files of running calls.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    time::Duration,
};

use tempfile::TempDir;

const PREFIX: &str = "toolfleet-file-";
/// A younger folder may not have been locked yet.
const YOUNG: Duration = Duration::from_secs(5);

/// One file in a folder of its own, which goes when this is dropped.
pub struct Scratch {
    pub path: PathBuf,
    _folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn write(name: &str, bytes: &[u8]) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir()?;
        let (lock, path) = (File::open(&folder)?, folder.path().join(name));
        lock.lock()?;
        fs::write(&path, bytes)?;
        Ok(Self { path, _folder: folder, _lock: lock })
    }
}

/// Removes the folders of workers that were killed, which are those that nobody has locked.
pub fn remove_abandoned() {
    let folders = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    for folder in folders.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        let is_old =
            |it: fs::Metadata| it.is_dir() && it.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age > YOUNG));
        if folder.metadata().is_ok_and(is_old) && File::open(folder.path()).is_ok_and(|it| it.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(folder.path());
        }
    }
}
