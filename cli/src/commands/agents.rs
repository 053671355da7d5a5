//! `toolfleet agents`

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};
use toolfleet_protocol::{AccountName, CallError, Code};

use super::accounts::{self, Common};
use crate::{
    client::{Client, ClientFlags},
    print,
};

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the agents (the default)
    List,
    /// Make an agent in the tenant of --tenant, or change the settings that are named. An empty value unsets one
    #[command(visible_alias = "add")]
    Set(Settings),
    #[command(flatten)]
    Common(Common),
}

// Their variables have a prefix, since TOOLFLEET_TOOLS names a worker's folder.
#[derive(clap::Args)]
struct Settings {
    name: AccountName,
    /// The tools that it may call, repeated or with commas
    #[arg(long, env = "TOOLFLEET_AGENT_TOOLS", value_name = "GLOB", value_delimiter = ',')]
    tools: Option<Vec<String>>,
    /// A tool's options, such as 'search={"limit": 5}'. Repeat it for more tools
    #[arg(long, env = "TOOLFLEET_AGENT_OPTIONS", value_name = "SLUG=JSON", value_parser = parse_options)]
    options: Vec<(String, Option<Value>)>,
    /// The name that tools and people see
    #[arg(long, env = "TOOLFLEET_AGENT_DISPLAY_NAME", value_name = "TEXT")]
    display_name: Option<String>,
    /// The address of its picture
    #[arg(long, env = "TOOLFLEET_AGENT_AVATAR", value_name = "URL")]
    avatar: Option<String>,
    /// How many requests it may make, such as 100/min
    #[arg(long, env = "TOOLFLEET_AGENT_RATE")]
    rate: Option<String>,
    /// Whether it may store and delete its tenant's connections
    #[arg(long, env = "TOOLFLEET_AGENT_MANAGES_CONNECTIONS", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    manages_connections: Option<bool>,
    /// Whether its model sees only a tool that searches its tools and one that calls them
    #[arg(long, env = "TOOLFLEET_AGENT_SEARCH_ONLY", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    search_only: Option<bool>,
    /// How much text its model gets of one result
    #[arg(long, env = "TOOLFLEET_AGENT_RESULT_BUDGET", value_name = "BYTES", value_parser = parse_budget)]
    result_budget: Option<Value>,
}

fn parse_options(text: &str) -> Result<(String, Option<Value>)> {
    let (slug, options) = text.split_once('=').context("write a slug, `=` and a JSON object")?;
    Ok((slug.into(), Some(options).filter(|options| !options.is_empty()).map(str::parse).transpose()?))
}

fn parse_budget(text: &str) -> Result<Value> {
    Ok(if text.is_empty() { Value::Null } else { text.parse::<usize>()?.into() })
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let (client, format) = (&self.client.client()?, self.client.format);
        match self.action.unwrap_or(Action::List) {
            Action::List => format.show(&client.json(client.get(&["agents"])).await?, |list: Value| {
                let columns = [("AGENT", "name"), ("TENANT", "tenant"), ("RATE", "rate"), ("TOOLS", "tools")];
                print::records(columns, &list["agents"])
            }),
            Action::Set(settings) => {
                let request = client.request(Method::PUT, &["agents", &settings.name]);
                format.show(&client.json(request.json(&settings.over_stored(client).await?)).await?, accounts::show)
            }
            Action::Common(action) => action.run("agents", client, format).await,
        }
    }
}

impl Settings {
    async fn over_stored(self, client: &Client) -> Result<Value> {
        let mut agent: serde_json::Map<_, _> = match client.json(client.get(&["agents", &self.name])).await {
            Err(error) if error.downcast_ref::<CallError>().is_some_and(|it| it.code == Code::NotFound) => {
                Default::default()
            }
            stored => stored?.parse_as()?,
        };
        agent.retain(|field, _| !matches!(&**field, "name" | "created_at" | "keys"));
        let options = agent.entry("options").or_insert(json!({})).as_object_mut().context("`options` is no object")?;
        for (slug, value) in self.options {
            match value {
                Some(value) => options.insert(slug, value),
                None => options.remove(&slug),
            };
        }
        let text = |text: Option<String>| text.map(|text| if text.is_empty() { Value::Null } else { text.into() });
        let globs = |globs: Vec<String>| globs.iter().map(|glob| glob.trim()).filter(|glob| !glob.is_empty()).collect();
        let named = [
            ("tools", self.tools.map(globs)),
            ("display_name", text(self.display_name)),
            ("avatar", text(self.avatar)),
            ("rate", text(self.rate)),
            ("manages_connections", self.manages_connections.map(Value::from)),
            ("search_only", self.search_only.map(Value::from)),
            ("result_budget", self.result_budget),
        ];
        agent.extend(named.into_iter().filter_map(|(field, value)| Some((field.into(), value?))));
        Ok(agent.into())
    }
}
