//! Reads `mcp.json`, as desktop clients and editors write it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use toolfleet_protocol::Problem;
use toolfleet_worker::Secret;
use url::Url;

use crate::{
    http, text,
    toolkit::{Toolkit, names_a_secret},
};

pub const FILE: &str = "mcp.json";

#[derive(PartialEq)]
pub struct Config {
    pub name: String,
    pub transport: Transport,
    pub secrets: Vec<Secret>,
    /// A digest of the server's entry, and of the scripts that it names.
    pub implementation: String,
}

#[derive(PartialEq)]
pub enum Transport {
    Stdio { program: PathBuf, args: Vec<String>, dir: PathBuf, env: BTreeMap<String, String> },
    Http { url: Url, headers: reqwest::header::HeaderMap },
}

#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow, rename = "mcpServers", alias = "servers")]
    servers: IndexMap<String, &'a RawValue>,
}

/// Other keys are some client's own, and are left to it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    disabled: bool,
    command: Option<String>,
    args: Vec<Value>,
    env: BTreeMap<String, Value>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: BTreeMap<String, Value>,
}

/// Each enabled server, with the line of its entry.
pub fn read(toolkit: &Toolkit) -> Vec<Result<(Config, Option<usize>), Problem>> {
    let text = match toolkit.read(FILE) {
        Ok(Some(text)) => text,
        Ok(None) => return Vec::new(),
        Err(problem) => return vec![Err(problem)],
    };
    let servers = match serde_json::from_str::<File>(&text) {
        Ok(file) => file.servers,
        Err(error) => return vec![Err(toolkit.problem(FILE, Some(error.line()), error.to_string()))],
    };
    let read_entry = |(name, entry): (String, &RawValue)| {
        let line = Some(text::line_at(&text, entry.get().as_ptr().addr() - text.as_ptr().addr()));
        let config = config(toolkit, &name, entry).transpose()?;
        Some(config.map(|it| (it, line)).map_err(|why| toolkit.problem(FILE, line, format!("`{name}`: {why}"))))
    };
    servers.into_iter().filter_map(read_entry).collect()
}

fn config(toolkit: &Toolkit, name: &str, written: &RawValue) -> Result<Option<Config>, String> {
    let written: Value = serde_json::from_str(written.get()).map_err(|error| error.to_string())?;
    let entry = Entry::deserialize(&written).map_err(|error| error.to_string())?;
    let transport = match (&entry.command, &entry.url) {
        _ if entry.disabled => return Ok(None),
        _ if entry.kind.as_deref().is_some_and(|kind| kind.eq_ignore_ascii_case("sse")) => {
            return Err("the old HTTP+SSE transport is not supported: give the server's Streamable HTTP address".into());
        }
        (Some(command), None) => stdio(toolkit, command, &entry)?,
        (None, Some(url)) => remote(toolkit, url, &entry)?,
        _ => return Err("a server needs either `command` or `url`".into()),
    };
    let implementation = toolkit.digest(&written.to_string(), own_code(toolkit, &transport));
    Ok(Some(Config { name: name.into(), transport, secrets: toolkit.env.secrets(), implementation }))
}

fn stdio(toolkit: &Toolkit, command: &str, entry: &Entry) -> Result<Transport, String> {
    let mut env = toolkit.env.process().clone();
    for (name, value) in &entry.env {
        let value = expand(&plain(value), toolkit)?;
        toolkit.env.note(name, &value);
        env.insert(name.clone(), value);
    }
    let args: Vec<_> = entry.args.iter().map(|word| expand(&plain(word), toolkit)).collect::<Result<_, _>>()?;
    for (index, word) in args.iter().enumerate().filter(|(_, word)| word.starts_with("--")) {
        let (flag, value) = word.split_once('=').unwrap_or((word, args.get(index + 1).map_or("", String::as_str)));
        if names_a_secret(flag) {
            toolkit.env.note(flag, value);
        }
    }
    let dir = toolkit.dir.join(expand(entry.cwd.as_deref().unwrap_or_default(), toolkit)?);
    if !dir.is_dir() {
        return Err(format!("its `cwd`, {}, is not a folder", dir.display()));
    }
    Ok(Transport::Stdio { program: toolkit.program(&expand(command, toolkit)?)?, args, dir, env })
}

fn remote(toolkit: &Toolkit, url: &str, entry: &Entry) -> Result<Transport, String> {
    let url = http::parse_url(&expand(url, toolkit)?)?;
    url.query_pairs().for_each(|(name, value)| toolkit.env.note(&name, &value));
    let mut request = http::Request::new(reqwest::Method::POST, url);
    for (name, value) in &entry.headers {
        let value = expand(&plain(value), toolkit)?;
        // The credential is what follows a scheme such as `Bearer`.
        toolkit.env.note(name, value.rsplit(' ').next().unwrap_or_default());
        request.add_header(name, &value).map_err(|failure| failure.message)?;
    }
    Ok(Transport::Http { url: request.url, headers: request.headers })
}

/// The files whose edit restarts a server. Its other arguments may name data, which it changes itself.
fn own_code(toolkit: &Toolkit, transport: &Transport) -> Vec<PathBuf> {
    let Transport::Stdio { program, args, dir, .. } = transport else { return Vec::new() };
    let is_code = |word: &&String| {
        let extension = Path::new(word).extension().unwrap_or_default();
        ["js", "mjs", "cjs", "ts", "py", "rb", "sh"].iter().any(|code| extension == *code)
    };
    let program = Some(program.clone()).filter(|program| program.starts_with(&toolkit.dir));
    args.iter().filter(is_code).map(|word| dir.join(word)).chain(program).collect()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Fills in `${NAME}`, `${env:NAME}`, `${NAME:-default}` and `${workspaceFolder}`.
fn expand(text: &str, toolkit: &Toolkit) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((variable, after)) = after.split_once('}')
    {
        let variable = variable.strip_prefix("env:").unwrap_or(variable);
        let value = match variable.split_once(":-") {
            Some((name, default)) => toolkit.env.get(name)?.unwrap_or_else(|| default.into()),
            None if variable == "workspaceFolder" => toolkit.dir.display().to_string(),
            None => toolkit.env.require(variable)?,
        };
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
