//! Where the state of limits is stored, and under which keys. Workers define what its rows hold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolfleet_protocol::{Envelope, LimitScope, Slug, Tenant, Timestamp};

use crate::{
    Bus, Error, Result,
    nats::listing,
    streams::{StreamMonitor, TableStream},
    table::{Table, key_hash},
};

/// Stands for all tools, tenants or users in a key. It is in no name.
const ALL: &str = "=";

/// The part of a limit's state that names tenants. A row includes it with `#[serde(flatten)]`, and deleting a tenant
/// edits it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LastServed {
    /// When each tenant last got a permit.
    #[serde(default, rename = "last_turns")]
    pub tenants: BTreeMap<Tenant, Timestamp>,
}

/// A limit's state, with the worker's own fields left as they are.
#[derive(Serialize, Deserialize)]
struct OpaqueState {
    #[serde(flatten)]
    last_served: LastServed,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The tables of limits: one of states for each toolkit, and a copy on disk of what they have spent.
#[derive(Clone)]
pub struct LimitTables {
    streams: StreamMonitor,
}

impl LimitTables {
    pub fn new(bus: &Bus) -> Self {
        Self { streams: bus.streams().clone() }
    }

    pub fn table_name(toolkit: &str) -> String {
        key_hash(&[toolkit])
    }

    /// The key of the state that `call` counts towards. With no `tool`, all tools of the toolkit share it.
    pub fn key(tool: Option<&Slug>, per: LimitScope, call: &Envelope) -> String {
        let (tool, tenant) = (tool.map_or(ALL, |tool| tool), &call.tenant);
        match per {
            LimitScope::Everyone => format!("{tool}.{ALL}.{ALL}"),
            LimitScope::Tenant => format!("{tool}.{tenant}.{ALL}"),
            // A call with no user has an allowance of its own.
            LimitScope::User => format!("{tool}.{tenant}.{}", key_hash(&[call.user_id.as_deref().unwrap_or_default()])),
        }
    }

    pub fn is_for_one_tool(key: &str) -> bool {
        !key.starts_with(ALL)
    }

    /// The tenant comes first, as in all tables on disk, so that deleting it removes the row.
    pub fn spending_key(table_name: &str, key: &str) -> String {
        let (tool, tenant_and_user) = key.split_once('.').expect("a limit's key has three parts");
        format!("{tenant_and_user}.{table_name}.{tool}")
    }

    /// Keyed by [`LimitTables::key`], and written without waiting for the disk.
    pub fn states<T>(&self, table_name: &str) -> Table<T> {
        Table::new(&self.streams, TableStream::Limits, table_name)
    }

    /// Keyed by [`LimitTables::spending_key`].
    pub fn spending<T>(&self) -> Table<T> {
        Table::new(&self.streams, TableStream::Data, "spending")
    }

    /// Removes the tenant's name from the limits that all tenants share.
    pub(super) async fn forget_tenant(&self, tenant: &Tenant) -> Result<()> {
        let (stream, prefix) = (TableStream::Limits.stream(), TableStream::Limits.subject_prefix());
        let without_tenant = |state: Option<OpaqueState>| {
            Ok::<_, Error>(state.and_then(|mut state| state.last_served.tenants.remove(tenant).map(|_| state)))
        };
        for subject in listing::subjects(self.streams.nats(), stream, &format!("{prefix}.*.*.{ALL}.{ALL}")).await? {
            if let Some((table, key)) = subject[prefix.len() + 1..].split_once('.') {
                self.states(table).update(key, without_tenant).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn removing_a_tenant_leaves_the_rest_of_a_stored_state() {
        let at = "2026-01-01T00:00:00.000000Z";
        let stored = |tenants| json!({ "pace": u64::MAX, "spent": { "60000": { "7": 2 } }, "last_turns": tenants });
        let mut state: OpaqueState = serde_json::from_str(&stored(json!({ "a": at, "b": at })).to_string()).unwrap();
        state.last_served.tenants.remove("a");
        assert_eq!(serde_json::to_value(state).unwrap(), stored(json!({ "b": at })));
    }
}
