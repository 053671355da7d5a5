//! Has the system report changes to the files that tools were loaded from, and to no others.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use notify::{Config, ErrorKind, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::entries::is_entry;
use crate::toolkit::is_script;

/// Where the kernel, too, gives up on a loop of links.
const MOST_LINKS: usize = 40;

/// Notifies `wake` when a source changes or an entry appears, until the watcher is dropped.
///
/// It watches folders rather than files, since editors replace a file, and none recursively, since `node_modules` is vast.
pub fn watch(root: &Path, sources: &[PathBuf], wake: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
    let mut decisive = HashSet::new();
    let root = resolve(root, &mut decisive, 0);
    sources.iter().for_each(|source| drop(resolve(source, &mut decisive, 0)));
    let folders: BTreeSet<_> =
        decisive.iter().filter_map(|path| path.parent()).chain([&*root]).map(Path::to_owned).collect();
    decisive.extend(folders.iter().cloned());

    let matters = move |path: &PathBuf| {
        decisive.contains(path) || is_script(path) || path.parent() == Some(&root) && is_entry(path)
    };
    let on_event = move |event: notify::Result<Event>| {
        if event.map_or(true, |event| event.need_rescan() || event.paths.iter().any(&matters)) {
            wake.notify_one();
        }
    };
    let mut watcher = RecommendedWatcher::new(on_event, Config::default().with_event_kinds(EventKindMask::CORE))?;
    for folder in folders {
        match watcher.watch(&folder, RecursiveMode::NonRecursive) {
            Err(error) if matches!(error.kind, ErrorKind::MaxFilesWatch) => return Err(error),
            // A folder that is gone or closed to us has nothing to load either.
            _ => {}
        }
    }
    Ok(watcher)
}

/// Follows `path` as far as it exists, and notes each name that decides where it leads: its links, and its end.
fn resolve(path: &Path, decisive: &mut HashSet<PathBuf>, links: usize) -> PathBuf {
    let mut real = PathBuf::new();
    let mut components = path.components();
    while let Some(component) = components.next() {
        if component == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(component);
        match fs::read_link(&real) {
            Ok(target) if links < MOST_LINKS => {
                let onward = real.with_file_name("").join(target).join(components.as_path());
                decisive.insert(real);
                return resolve(&onward, decisive, links + 1);
            }
            Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => {}
            _ => break,
        }
    }
    decisive.insert(real.clone());
    real
}
