//! What tools store for an agent, and removing all that belongs to an agent or a tenant.

use toolfleet_protocol::{Agent, Json, Tenant};

use super::{Kind, Store, Table, token};
use crate::{Bus, Result};

impl Bus {
    /// Keyed by [`owner_key`], a token for the toolkit, and a token for the tool's own key.
    pub fn tool_data(&self) -> Table<Json> {
        self.table(Store::Data, "tools")
    }

    /// Whether the tenant or agent of a call has been deleted, perhaps while the call stored something.
    ///
    /// Deleting ends the calls and removes the owner, and only then what it owns. So whoever stores first and asks
    /// afterwards leaves nothing behind.
    pub async fn is_disowned(&self, tenant: &Tenant, agent: &Agent) -> Result<bool> {
        match &agent.id {
            Some(id) => {
                let account = self.accounts().get(&Kind::Agent.row(&agent.name)).await?.row;
                Ok(account.is_none_or(|account| account.id != *id))
            }
            None => Ok(!self.has_key(tenant).await?),
        }
    }

    pub async fn remove_belongings(&self, tenant: &Tenant, agent: &Agent) -> Result<()> {
        let owner = owner_key(tenant, agent);
        self.tool_data().purge(&format!("{owner}.>")).await?;
        self.delete_files_of(&owner).await
    }
}

/// The start of the keys of what is stored for an agent, or for an operator in one tenant.
pub fn owner_key(tenant: &Tenant, agent: &Agent) -> String {
    format!("{tenant}.{}", agent.id.clone().unwrap_or_else(|| token(&[&agent.name])))
}
