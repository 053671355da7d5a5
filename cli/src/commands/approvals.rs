//! `toolfleet approvals`

use anyhow::Result;
use serde_json::{Value, json};
use toolfleet_protocol::{CallId, Json};

use crate::{client::ClientFlags, print};

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Option<Action>,
    /// Why, for the call's events. The model reads the reason for a denial
    #[arg(long, env = "TOOLFLEET_APPROVAL_REASON", value_name = "TEXT", global = true)]
    reason: Option<String>,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the calls that wait, with their arguments (the default)
    List,
    /// Let a call run
    Approve { id: CallId },
    /// End a call as `denied`
    Deny { id: CallId },
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let (client, format) = (&self.client.client()?, self.client.format);
        let (id, verb, done) = match self.action.unwrap_or(Action::List) {
            Action::List => {
                let calls = client.pages(client.get(&["approvals"]), "calls").await?;
                let columns = [
                    ("CALL", "id"),
                    ("TOOL", "tool"),
                    ("TENANT", "tenant"),
                    ("AGENT", "agent"),
                    ("USER", "user_id"),
                    ("ARGUMENTS", "arguments"),
                ];
                return format
                    .show(&Json::of(&json!({"calls": calls})), |list: Value| print::records(columns, &list["calls"]));
            }
            Action::Approve { id } => (id, "approve", "Approved"),
            Action::Deny { id } => (id, "deny", "Denied"),
        };
        client.send(client.post(&["calls", id.as_str(), verb]).json(&json!({"reason": self.reason}))).await?;
        format.done(done)
    }
}
