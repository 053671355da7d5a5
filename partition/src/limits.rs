//! The fleet's bounds on storage, and what partitions tell each other so as to share them.

use std::{ops::AddAssign, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use toolfleet_protocol::{Class, TenantLimits};

use crate::TenantId;

#[derive(Debug, Clone)]
pub struct StorageLimits {
    /// Unfinished calls of one tenant.
    pub queued_per_tenant: u64,
    /// Unfinished calls of all tenants.
    pub calls: u64,
    /// Durable calls, and all large arguments and results. Running calls may take more, so that they can finish.
    pub disk_bytes: u64,
    /// Logs of quick calls.
    pub memory_bytes: u64,
    /// Finished durable calls without a key that stay readable. Unset, as many as the disk allows.
    pub keep_durable: Option<u64>,
    /// Finished quick calls that stay readable.
    pub keep_quick: u64,
    /// How long a finished durable call stays readable, and how long its idempotency key holds.
    pub keep_durable_for: Duration,
    /// How long a finished quick call stays readable.
    pub keep_quick_for: Duration,
}

impl Default for StorageLimits {
    fn default() -> Self {
        Self {
            queued_per_tenant: 1_250_000,
            calls: 5_000_000,
            disk_bytes: 10 << 30,
            memory_bytes: 512 << 20,
            keep_durable: None,
            keep_quick: 25_000,
            keep_durable_for: Duration::from_secs(24 * 3600),
            keep_quick_for: Duration::from_secs(3600),
        }
    }
}

/// The tenants whose limits are not the default ones, by [`TenantId::name_hash`].
pub type LimitsByTenant = Arc<FxHashMap<u64, TenantLimits>>;

/// What one tenant holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantUsage {
    pub unfinished: u64,
    /// Those of them that wait only for their time.
    pub scheduled: u64,
    /// Of its durable calls, finished or not.
    pub stored_bytes: u64,
}

/// What one partition holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub unfinished: u64,
    pub log_bytes: u64,
    pub blob_bytes: u64,
    /// The tenants that are anywhere near a limit of their own.
    pub busy_tenants: Vec<(TenantId, TenantUsage)>,
}

/// What all other partitions hold, as last heard.
#[derive(Debug, Clone, Default)]
pub struct FleetUsage {
    /// [`StorageLimits::disk_bytes`], or less if the store is too small for that.
    pub disk_limit: u64,
    /// Disk that no partition counts: files, checkpoints, and bodies that have yet to be removed.
    pub other_disk_bytes: u64,
    pub unfinished: u64,
    pub durable_bytes: u64,
    /// The part of those that calls without a key take.
    pub unkeyed_bytes: u64,
    pub quick_log_bytes: u64,
    pub quick_blob_bytes: u64,
    pub busy_tenants: FxHashMap<TenantId, TenantUsage>,
}

impl AddAssign for TenantUsage {
    fn add_assign(&mut self, more: Self) {
        self.unfinished += more.unfinished;
        self.scheduled += more.scheduled;
        self.stored_bytes += more.stored_bytes;
    }
}

impl FleetUsage {
    pub fn add(&mut self, class: Class, usage: &Usage) {
        self.unfinished += usage.unfinished;
        if class == Class::Quick {
            self.quick_log_bytes += usage.log_bytes;
            self.quick_blob_bytes += usage.blob_bytes;
        } else {
            let bytes = usage.log_bytes + usage.blob_bytes;
            self.durable_bytes += bytes;
            self.unkeyed_bytes += if class == Class::Keyed { 0 } else { bytes };
        }
        usage.busy_tenants.iter().for_each(|(tenant, more)| *self.busy_tenants.entry(*tenant).or_default() += *more);
    }
}
