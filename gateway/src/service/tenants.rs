//! Tenants. One exists from when something is first stored for it.

use toolfleet_bus::{TenantRow, TenantStatus};
use toolfleet_protocol::{CallError, Code, Tenant, Timestamp};

use super::{Service, caller::allow};

impl Service {
    pub(super) fn require_active(&self, tenant: &Tenant) -> Result<(), CallError> {
        match self.status_of(tenant) {
            TenantStatus::Deleting => Err(being_deleted(tenant)),
            status => allow(status == TenantStatus::Active, || format!("the tenant `{tenant}` is suspended")),
        }
    }

    fn status_of(&self, tenant: &Tenant) -> TenantStatus {
        self.tenants.get(&TenantRow::key(tenant)).map(|row| row.status).unwrap_or_default()
    }

    /// Notes that a tenant exists, before something is stored for it.
    pub(super) async fn enrol(&self, tenant: &Tenant) -> Result<(), CallError> {
        let enrol = |row: Option<TenantRow>| match row {
            Some(row) if row.status == TenantStatus::Deleting => Err(being_deleted(tenant)),
            Some(_) => Ok(None),
            None => {
                Ok(Some(TenantRow { name: tenant.clone(), created_at: Timestamp::now(), status: TenantStatus::Active }))
            }
        };
        self.bus.tenants().update(&TenantRow::key(tenant), enrol).await.map(drop)
    }
}

fn being_deleted(tenant: &Tenant) -> CallError {
    CallError::new(Code::Forbidden, format!("the tenant `{tenant}` is being deleted"))
}
