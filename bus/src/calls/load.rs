//! The owners' counts, added up.

use std::collections::HashMap;

use futures::future::try_join_all;
use toolfleet_partition::{Answer, FleetUsage, Request, TenantId, ToolLoad};
use toolfleet_protocol::{Slug, Tenant};

use super::CALLER_PATIENCE;
use crate::{Error, Journal, Result};

#[derive(Debug, Default)]
pub struct FleetLoad {
    pub tools: HashMap<Slug, ToolLoad>,
    /// The unfinished calls of each tenant that has any.
    pub tenants: HashMap<TenantId, u64>,
    pub finished: u64,
    pub usage: FleetUsage,
}

impl Journal {
    pub async fn load(&self) -> Result<FleetLoad> {
        let ask =
            async |partition| match self.ask_partition(partition, Request::Load, Some(CALLER_PATIENCE)).await?.answer {
                Answer::Load(load) => Ok((partition, load)),
                answer => Err(Error::unexpected(&answer)),
            };
        let mut fleet = FleetLoad::default();
        for (partition, load) in try_join_all(self.all_partitions().await?.into_iter().map(ask)).await? {
            load.tools.into_iter().for_each(|(tool, more)| fleet.tools.entry(tool).or_default().add(&more));
            load.tenants.into_iter().for_each(|(tenant, calls)| *fleet.tenants.entry(tenant).or_default() += calls);
            fleet.finished += load.finished;
            fleet.usage.add(partition.class, &load.usage);
        }
        Ok(fleet)
    }

    /// Gives `None` for a tenant that has been deleted.
    pub async fn tenant_name(&self, id: TenantId) -> Result<Option<Tenant>> {
        Ok(self.keys.by_id(id).await?.map(|key| key.name.clone()))
    }

    /// Has every owner refuse the tenant's new calls from now on, and hide its finished ones.
    pub async fn close_tenant(&self, tenant: &Tenant) -> Result<()> {
        let Some(key) = self.keys.by_name(tenant).await? else { return Ok(()) };
        let ask = |partition| self.ask_partition(partition, Request::Erase(key.id), Some(CALLER_PATIENCE));
        try_join_all(self.all_partitions().await?.into_iter().map(ask)).await.map(drop)
    }
}
