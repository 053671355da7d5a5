//! The pauses of upstreams. They are on disk, since one can outlast a restart of NATS.

use std::collections::BTreeMap;

use toolfleet_protocol::UpstreamPause;

use super::{Store, Table};
use crate::{Bus, Result};

impl Bus {
    /// Keyed by the tenant, or `=` for all, and the pause's id. Rows time out.
    pub fn upstream_pauses(&self) -> Table<UpstreamPause> {
        self.table(Store::Data, "upstreams")
    }

    /// The pauses that are in force.
    pub async fn paused_upstreams(&self) -> Result<Vec<UpstreamPause>> {
        Ok(self.upstream_rows().await?.into_values().collect())
    }

    /// Ends the pauses that `chosen` picks, and tells how many they were.
    pub async fn lift_upstream_pauses(&self, chosen: impl Fn(&UpstreamPause) -> bool) -> Result<usize> {
        let (table, rows) = (self.upstream_pauses(), self.upstream_rows().await?);
        let keys: Vec<_> = rows.into_iter().filter(|(_, pause)| chosen(pause)).map(|(key, _)| key).collect();
        for some in keys.chunks(64) {
            futures::future::try_join_all(some.iter().map(|key| table.delete(key))).await?;
        }
        Ok(keys.len())
    }

    async fn upstream_rows(&self) -> Result<BTreeMap<String, UpstreamPause>> {
        let (table, mut rows, mut revision) = (self.upstream_pauses(), BTreeMap::new(), 0);
        while let page = table.page(">", revision, 1000).await?
            && let Some((_, last)) = page.last()
        {
            revision = last.revision;
            rows.extend(page.into_iter().filter_map(|(key, pause)| Some((key, pause.row?))));
        }
        rows.retain(|_, pause| pause.is_in_force());
        Ok(rows)
    }
}
