//! The tools of the MCP servers that a toolkit's `mcp.json` lists.

mod calls;
mod config;
mod http;
mod result;
mod server;
mod session;
mod stdio;

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream::FuturesUnordered};
use rmcp::model::Tool;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use toolfleet_protocol::{Effect, Failure, Json, Slug};
use toolfleet_worker::Run;

use crate::{
    resident::ToolName,
    slug,
    toolkit::{Draft, Found, Runner, Toolkit},
};
use config::{FILE, Transport};
use server::Server;

/// How long the servers that have answered wait for the others of their file, which join when they are ready.
const STRAGGLERS: Duration = Duration::from_secs(7);

pub async fn load(toolkit: &Toolkit) -> Found {
    let (mut found, mut servers) = (Found::new(), Vec::new());
    for config in config::read(toolkit) {
        match config {
            Ok((config, line)) => servers.push((Server::of(toolkit, config), line)),
            Err(problem) => found.push(Err(problem.into())),
        }
    }
    let patience = if toolkit.reload.is_heard { STRAGGLERS } else { Duration::MAX };
    wait_for(servers.iter().map(|(server, _)| &**server), patience).await;
    for (server, line) in servers {
        match server.listing() {
            Ok(tools) => {
                let names: Vec<_> = tools.iter().map(|tool| (&tool.name, &tool.name)).collect();
                let slugs = slug::derive_all(&server.config.name, &names);
                found.extend(tools.iter().zip(slugs).map(|(tool, slug)| Ok(draft(toolkit, &server, tool, slug, line))));
            }
            Err(message) => found.push(Err(toolkit.problem(FILE, line, message).into())),
        }
    }
    found
}

async fn wait_for(servers: impl Iterator<Item = &Server>, patience: Duration) {
    let start = Instant::now();
    let mut listings: FuturesUnordered<_> = servers.map(Server::has_listed).collect();
    while listings.next().await == Some(false) {}
    let _ = timeout(patience.saturating_sub(start.elapsed()), listings.count()).await;
}

fn draft(toolkit: &Toolkit, server: &Arc<Server>, tool: &Tool, slug: Slug, line: Option<usize>) -> Draft {
    let description = tool.description.as_deref().filter(|text| !text.trim().is_empty());
    let mut definition = toolkit.definition(slug, description.or(tool.title.as_deref()).unwrap_or(&tool.name));
    let mut input_schema = (*tool.input_schema).clone();
    input_schema.entry("type").or_insert("object".into());
    definition.input_schema = input_schema.into();
    definition.output_schema = tool.output_schema.as_deref().cloned().map(Value::Object);
    definition.implementation.clone_from(&server.config.implementation);
    if let Transport::Http { url, .. } = &server.config.transport {
        definition.upstream = Some(url.origin().ascii_serialization());
    }
    let trusted = tool.annotations.as_ref().filter(|_| toolkit.manifest.head.trust_annotations);
    let effect = trusted.and_then(|hints| match (hints.read_only_hint, hints.idempotent_hint) {
        (Some(true), _) => Some(Effect::Read),
        (_, Some(true)) => Some(Effect::Idempotent),
        (None, None) => None,
        _ => Some(Effect::Write),
    });
    definition.effect = effect.unwrap_or_default();
    let runner = Arc::new(Imported { server: server.clone(), name: (*tool.name).into() });
    Draft { definition, runner, place: (FILE.into(), line), effect_declared: effect.is_some() }
}

struct Imported {
    server: Arc<Server>,
    name: ToolName,
}

#[async_trait]
impl Runner for Imported {
    async fn run(&self, arguments: Json, run: Run) -> Result<Json, Failure> {
        let session = self.server.session_for(&self.name, run.context()).await?;
        let answer = session.call(&self.name, arguments, run).await;
        session.finish();
        result::interpret(&answer?)
    }
}
