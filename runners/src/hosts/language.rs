//! The host program of each language, and how to start it.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::TempDir;
use tokio::{process::Command, sync::Semaphore};
use toolfleet_worker::Secret;

use crate::{resident::Log, toolkit::Toolkit};

/// Moves the pipes to descriptors 3 and 4, so that nothing a tool reads or prints can touch them.
const REDIRECT: &str = r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#;
/// How many replaced hosts of one toolkit may still be finishing their calls.
const MOST_RETIRED: usize = 4;

macro_rules! program {
    ($dir:literal: $($file:literal),+) => {
        &[$(($file, include_str!(concat!("../../hosts/", $dir, "/", $file)))),+]
    };
}

/// The first file of a program is the one to run.
const NODE: &[(&str, &str)] = program!("node":
    "main.mjs", "adapters.mjs", "blame.mjs", "call.mjs", "composio.mjs", "composio-proxy.mjs", "demo.mjs",
    "discover.mjs", "factories.mjs", "failure.mjs", "gates.mjs", "hooks.mjs", "json.mjs",
    "loader.mjs", "marks.mjs", "paths.mjs", "results.mjs", "schema.mjs", "styles.mjs", "typescript.mjs",
    "uncaught.mjs", "wire.mjs", "zod3.mjs"
);
const PYTHON: &[(&str, &str)] = program!("python":
    "main.py", "toolfleet_host/__init__.py", "toolfleet_host/blame.py",
    "toolfleet_host/call.py", "toolfleet_host/demo.py",
    "toolfleet_host/discover.py", "toolfleet_host/functions.py", "toolfleet_host/gates.py", "toolfleet_host/glchat.py",
    "toolfleet_host/hints.py", "toolfleet_host/host.py", "toolfleet_host/loader.py", "toolfleet_host/results.py",
    "toolfleet_host/styles.py", "toolfleet_host/threads.py", "toolfleet_host/tool.py", "toolfleet_host/uncaught.py",
    "toolfleet_host/values.py", "toolfleet_host/wire.py"
);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Language {
    Node,
    Python,
}

impl Language {
    pub fn of(script: &Path) -> Option<Self> {
        match script.extension()?.to_str()? {
            "py" => Some(Self::Python),
            "js" | "mjs" | "cjs" | "ts" | "mts" | "tsx" => Some(Self::Node),
            _ => None,
        }
    }
}

/// Starts the hosts of one toolkit and language.
pub struct Launcher {
    language: Language,
    interpreter: PathBuf,
    toolkit: String,
    dir: PathBuf,
    env: BTreeMap<String, String>,
    secrets: Vec<Secret>,
    pub retirements: Arc<Semaphore>,
    /// How many bytes a host may grow by before it is replaced.
    pub most_growth: u64,
}

impl Launcher {
    pub fn find(toolkit: &Toolkit, language: Language, script: &Path, most_growth: u64) -> Result<Self, String> {
        let interpreter = match language {
            Language::Node => toolkit.program("node").map_err(|why| format!("{why}: install Node.js 20.19 or later")),
            Language::Python => match nearest_venv(toolkit, script) {
                Some(python) => Ok(python),
                None => toolkit.program("python3").map_err(|why| format!("{why}: install Python 3.11 or later")),
            },
        }?;
        Ok(Self {
            language,
            interpreter,
            toolkit: toolkit.name.clone(),
            dir: toolkit.dir.clone(),
            env: toolkit.env.process().clone(),
            secrets: toolkit.env.secrets(),
            retirements: Arc::new(Semaphore::new(MOST_RETIRED)),
            most_growth,
        })
    }

    pub fn log(&self) -> Log {
        Log::new(format!("the {:?} host of `{}`", self.language, self.toolkit), self.secrets.clone())
    }

    /// The command, and the folder with the program, which may go once the host has loaded.
    pub fn command(&self) -> io::Result<(Command, TempDir)> {
        let (files, flags): (_, &[&str]) = match self.language {
            Language::Node => (NODE, &["--no-warnings"]),
            Language::Python => (PYTHON, &["-u", "-X", "utf8"]),
        };
        let program = TempDir::with_prefix("toolfleet-host-")?;
        for (name, text) in files {
            let path = program.path().join(name);
            fs::create_dir_all(path.parent().expect("inside the folder"))?;
            fs::write(path, text)?;
        }
        let mut command = Command::new("/bin/sh");
        command.args(["-c", REDIRECT, "sh"]).arg(&self.interpreter).args(flags).arg(program.path().join(files[0].0));
        command.current_dir(&self.dir).env_clear().envs(&self.env);
        Ok((command, program))
    }
}

fn nearest_venv(toolkit: &Toolkit, script: &Path) -> Option<PathBuf> {
    let dirs = script.ancestors().skip(1).chain(toolkit.dir.ancestors());
    let nearest = dirs.map(|dir| dir.join(".venv/bin/python")).find(|python| python.is_file());
    // One that is made later, beside the toolkit or above it, takes over.
    let nearer = toolkit.dir.ancestors().take(3).map(|dir| dir.join(".venv/bin/python"));
    nearer.take_while(|python| !python.is_file()).for_each(|python| toolkit.sources.add(&python));
    nearest
}
