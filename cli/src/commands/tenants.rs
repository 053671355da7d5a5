//! `toolfleet tenants`

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use toolfleet_protocol::Tenant;

use crate::{client::ClientFlags, print};

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the tenants (the default)
    List,
    /// Refuse a tenant's agents, and all new calls in it
    Suspend { name: Tenant },
    /// End a suspension
    Resume { name: Tenant },
    /// Cancel a tenant's calls, and remove its agents and all that is stored for it. This cannot be undone
    Delete { name: Tenant },
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let (client, format) = (&self.client.client()?, self.client.format);
        let put =
            |name: &str, to: bool| client.request(Method::PUT, &["tenants", name]).json(&json!({"suspended": to}));
        let (request, done) = match self.action.unwrap_or(Action::List) {
            Action::List => {
                let columns = [
                    ("TENANT", "name"),
                    ("AGENTS", "agents"),
                    ("UNFINISHED", "unfinished_calls"),
                    ("SUSPENDED", "suspended"),
                ];
                let list = client.json(client.get(&["tenants"])).await?;
                return format.show(&list, |list: Value| print::records(columns, &list["tenants"]));
            }
            Action::Suspend { name } => (put(&name, true), "Suspended"),
            Action::Resume { name } => (put(&name, false), "Resumed"),
            Action::Delete { name } => (client.delete(&["tenants", &name]), "Deleted"),
        };
        client.send(request).await?;
        format.done(done)
    }
}
