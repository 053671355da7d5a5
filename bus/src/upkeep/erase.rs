//! Removes all that is stored for a tenant. Whatever stores something new under a tenant's name belongs here too.

use serde_json::Value;
use toolfleet_protocol::{Class, Tenant};

use crate::{Bus, Error, Result, Store, nats::blob_stream};

impl Bus {
    /// For a tenant whose calls have ended, and that takes no new ones. Its agents and its own row are left.
    pub async fn erase_tenant(&self, tenant: &Tenant) -> Result<()> {
        // First, since that erases the tenant's part of the journal, and tells workers to store no more for it.
        self.delete_key(tenant).await?;
        let blobs = [Class::Quick, Class::Durable].map(blob_stream).map(|(stream, prefix)| (stream, prefix.into()));
        // Tables have the tenant first in their keys, and limits second.
        let tables = [(Store::Data, "*"), (Store::Files, "*"), (Store::Limits, "*.*")];
        let tables = tables.map(|(store, table)| (store.stream(), format!("{}.{table}", store.subject_prefix())));
        for (stream, before_tenant) in blobs.into_iter().chain(tables) {
            self.purge(stream, Some(&format!("{before_tenant}.{tenant}.>")), None).await?;
        }
        self.purge_cache(None, Some(tenant)).await?;
        self.forget_turns(tenant).await
    }

    /// A limit that all tenants share remembers when each last had a turn.
    async fn forget_turns(&self, tenant: &Tenant) -> Result<()> {
        let (stream, prefix) = (Store::Limits.stream(), Store::Limits.subject_prefix());
        let without_tenant = |ledger: Option<Value>| {
            Ok::<_, Error>(ledger.and_then(|mut ledger| {
                ledger.get_mut("last_turns")?.as_object_mut()?.remove(&**tenant).map(|_| ledger)
            }))
        };
        for subject in self.subjects(stream, &format!("{prefix}.*.*.=.=")).await? {
            if let Some((table, key)) = subject[prefix.len() + 1..].split_once('.') {
                self.table(Store::Limits, table).update(key, without_tenant).await?;
            }
        }
        Ok(())
    }
}
