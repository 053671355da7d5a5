//! One entry of the tools folder, and all that a kind of tool may ask of it while loading.

mod credentials;
mod draft;
mod env;
mod load;
mod secrets;
mod sources;

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use toolfleet_protocol::{Definition, Problem, Slug};

pub use draft::{Broken, Draft, Found, Ready, Runner};
pub use env::Environment;
pub use load::{Loaded, load};
pub use secrets::{is_token, names_a_secret};
pub use sources::{Reload, Sources, is_script};

use crate::{
    manifest::{self, Manifest, Mistake},
    text,
};

/// The files besides `toolkit.toml` that describe a folder's tools.
pub const DESCRIPTIONS: [&str; 5] = ["manifest.json", "mcp.json", "openapi.json", "openapi.yaml", "openapi.yml"];

/// Tells whether this worker serves a slug.
pub type Only = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Tells something of a tool from an earlier load.
pub type Check = Box<dyn Fn(&Draft) -> bool + Send + Sync>;

/// A folder, or a script that lies at the top of the tools folder.
pub struct Toolkit {
    pub name: String,
    /// Where its files are and its processes run.
    pub dir: PathBuf,
    /// Empty if there is no `toolkit.toml`.
    pub manifest: Manifest,
    pub env: Environment,
    /// The files whose change loads the toolkit again.
    pub sources: Sources,
    /// For a change that no file shows, such as a server's new list of tools.
    pub reload: Reload,
    root: PathBuf,
    /// Set if the entry is a lone script.
    script: Option<PathBuf>,
    manifest_text: String,
    only: Only,
    withdrawals: Mutex<Vec<Check>>,
    left_out: Mutex<BTreeSet<String>>,
}

impl Toolkit {
    /// The text of one of the toolkit's files, if it exists. The file becomes a source either way.
    pub fn read(&self, file: impl AsRef<Path>) -> Result<Option<String>, Problem> {
        let path = self.dir.join(file);
        self.sources.add(&path);
        text::read(&path).map_err(|error| self.problem(&path, None, error.to_string()))
    }

    /// A digest of `text` and of what `files` hold, for [`Definition::implementation`]. The files become sources.
    pub fn digest(&self, text: &str, files: impl IntoIterator<Item = impl AsRef<Path>>) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(text.as_bytes());
        for path in files.into_iter().map(|file| self.dir.join(file)) {
            self.sources.add(&path);
            // A file that cannot be read counts as empty; running it will say what is wrong.
            let _ = fs::File::open(path).and_then(|file| hasher.update(&[0]).update_reader(file).map(drop));
        }
        hasher.finalize().to_hex()[..16].to_owned()
    }

    /// The scripts to take tools from without an `[[import]]`: none where a manifest says what runs.
    pub fn scripts(&self) -> Vec<PathBuf> {
        if let Some(script) = &self.script {
            return vec![script.clone()];
        }
        let runs = |table: &Result<manifest::Table, _>| table.as_ref().map_or(true, manifest::Table::defines_a_tool);
        if !self.manifest.head.imports.is_empty()
            || self.manifest.tools.iter().any(|(_, table)| runs(table))
            || DESCRIPTIONS.iter().any(|file| self.dir.join(file).exists())
        {
            return Vec::new();
        }
        self.sources.scripts_in(&self.dir)
    }

    /// The full path of a program: in the toolkit's folder if `name` has a `/`, and else on the toolkit's `PATH`.
    pub fn program(&self, name: &str) -> Result<PathBuf, String> {
        let search = if name.contains('/') { "" } else { self.env.process().get("PATH").map_or("", String::as_str) };
        let places: Vec<_> = std::env::split_paths(search).map(|dir| self.dir.join(dir).join(name)).collect();
        if let Some(found) = places.iter().find(|path| is_executable(path)) {
            return Ok(found.components().collect());
        }
        places.iter().for_each(|path| self.sources.add(path));
        Err(match (name.contains('/'), self.dir.join(name).is_file()) {
            (true, true) => format!("`{name}` is not executable: run `chmod +x` on it"),
            (true, false) => format!("the program `{name}` does not exist"),
            (false, true) => {
                format!("the program `{name}` is not on PATH: write `./{name}` for the toolkit's own file")
            }
            (false, false) => format!("the program `{name}` is not on PATH"),
        })
    }

    /// Whether this worker serves the tool. A kind need not ask, but may to save work.
    pub fn wants(&self, slug: &str) -> bool {
        let table = self.table(slug).and_then(|(_, table)| table.as_ref().ok());
        (self.only)(slug)
            && table.and_then(|table| table.enabled).or(self.manifest.head.defaults.enabled) != Some(false)
    }

    /// Notes a tool that its source does not let run. No earlier version stays, and its settings are no mistake.
    pub fn leave_out(&self, slug: &str) {
        self.left_out.lock().insert(slug.into());
    }

    /// Names tools whose last good version must not stay in service, as it would escape a new restriction.
    pub fn withdraw(&self, applies: impl Fn(&Draft) -> bool + Send + Sync + 'static) {
        self.withdrawals.lock().push(Box::new(applies));
    }

    /// A definition with every default.
    pub fn definition(&self, slug: Slug, description: &str) -> Definition {
        Definition::new(slug, &self.name, description)
    }

    pub fn problem(&self, file: impl AsRef<Path>, line: Option<usize>, message: impl Into<String>) -> Problem {
        let path = self.dir.join(file);
        let source = path.strip_prefix(&self.root).unwrap_or(&path).display().to_string();
        Problem { source, line, message: message.into() }
    }

    /// The problem for a mistake in `toolkit.toml`.
    pub fn mistake(&self, mistake: Mistake) -> Problem {
        self.problem(manifest::FILE, Some(text::line_at(&self.manifest_text, mistake.offset)), mistake.message)
    }

    pub fn table(&self, slug: &str) -> Option<&(toml::Spanned<String>, Result<manifest::Table, Mistake>)> {
        self.manifest.tools.iter().find(|(name, _)| name.get_ref() == slug)
    }
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
