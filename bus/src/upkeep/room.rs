//! How much may be stored: finished calls go early when room is short, and new calls are refused when it is out.

use std::time::Duration;

use toolfleet_protocol::{Class, Tenant};

use super::{Holding, Survey};

/// The disk set aside for each unfinished call, so that it can be started and ended.
const RECORD_BYTES: u64 = 1024;
/// A tenant that holds less than this fraction of a bound may go as far past it.
const RESERVE_DIVISOR: u64 = 10;

/// A call that asks for room.
#[derive(Clone, Copy)]
pub struct Newcomer<'a> {
    pub class: Class,
    pub tenant: &'a Tenant,
    /// The tenant's calls that were admitted since the survey.
    pub calls: u64,
    /// Its arguments, and all that were admitted since the survey.
    pub bytes: u64,
    /// What the tenant holds, where that has been looked into.
    pub holding: Option<Holding>,
}

/// Bounds on what calls take in NATS. Each stored call also costs the server about 1 KB of memory.
#[derive(Debug, Clone)]
pub struct Room {
    /// Unfinished calls of one tenant.
    pub queued_per_tenant: u64,
    /// Unfinished calls and live idempotency keys, of all tenants.
    pub calls: u64,
    /// Logs of durable calls, and all large arguments and results. Running calls may take more, so that they can end.
    pub disk_bytes: u64,
    /// Logs of quick calls.
    pub memory_bytes: u64,
    /// Finished durable calls without a key that stay readable.
    pub keep_durable: u64,
    /// Finished quick calls that stay readable.
    pub keep_quick: u64,
    /// How long a finished durable call stays readable, and how long its idempotency key holds.
    pub keep_durable_for: Duration,
    /// How long a finished quick call stays readable.
    pub keep_quick_for: Duration,
}

impl Default for Room {
    fn default() -> Self {
        Self {
            queued_per_tenant: 1_250_000,
            calls: 5_000_000,
            disk_bytes: 10 << 30,
            memory_bytes: 512 << 20,
            keep_durable: 250_000,
            keep_quick: 25_000,
            keep_durable_for: Duration::from_secs(24 * 3600),
            keep_quick_for: Duration::from_secs(3600),
        }
    }
}

impl Room {
    pub fn kept_for(&self, class: Class) -> Duration {
        if class == Class::Quick { self.keep_quick_for } else { self.keep_durable_for }
    }

    /// The bound on disk, which is at most half of what NATS can store: once that is full, no call can end.
    pub fn disk_limit(&self, survey: &Survey) -> u64 {
        survey.capacity.map_or(self.disk_bytes, |capacity| self.disk_bytes.min(capacity / 2))
    }

    /// Names the bound that one more call would pass.
    pub fn shortage(&self, survey: &Survey, call: &Newcomer) -> Option<String> {
        let Newcomer { class, tenant, calls, bytes, holding } = *call;
        let (size, disk_limit) = (bytesize::ByteSize, self.disk_limit(survey));
        let unfinished = survey.unfinished_of(tenant) + calls;
        // Or a tenant that fills a bound would shut out all others, for as long as its backlog or its keys last.
        let is_past = |bound: u64, all: u64, own: &dyn Fn(Holding) -> u64| {
            let reserve = bound / RESERVE_DIVISOR;
            all >= bound.saturating_add(if holding.is_some_and(|holding| own(holding) < reserve) { reserve } else { 0 })
        };
        let disk = || durable_bytes(survey) + survey.blob_bytes(Class::Quick) + 2 * calls * RECORD_BYTES + bytes;
        let stored = || survey.unfinished() + survey.finished(Class::Keyed) + calls;
        let is_quick = class == Class::Quick;
        if unfinished >= self.queued_per_tenant {
            Some(format!("the tenant has reached its limit of {} unfinished calls", self.queued_per_tenant))
        } else if !is_quick && is_past(self.calls, stored(), &|own| own.keys + unfinished) {
            Some(format!("the fleet has reached its limit of {} unfinished calls and idempotency keys", self.calls))
        } else if is_quick && is_past(self.memory_bytes, survey.log_bytes(class) + bytes, &|own| own.memory_bytes) {
            Some(format!("quick calls have filled their limit of {} of memory", size(self.memory_bytes)))
        } else if (!is_quick || survey.blob_bytes(class) > disk_limit / 4)
            && is_past(disk_limit, disk(), &|own| own.disk_bytes + unfinished * RECORD_BYTES)
        {
            Some(format!("calls have filled their limit of {} of disk", size(disk_limit)))
        } else {
            None
        }
    }

    /// The share of a class's finished calls that should go early, from 0 to 1.
    pub(super) fn excess(&self, survey: &Survey, class: Class) -> f64 {
        match class {
            Class::Quick => {
                over(survey.finished(class), self.keep_quick).max(over(survey.log_bytes(class), self.memory_bytes / 8))
            }
            Class::Durable => {
                over(survey.finished(class), self.keep_durable).max(self.disk_excess(survey, survey.log_bytes(class)))
            }
            Class::Keyed => 0.0,
        }
    }

    /// Whether new calls of a class will soon be refused unless finished ones go.
    pub(super) fn is_nearly_out(&self, survey: &Survey, class: Class) -> bool {
        match class {
            Class::Quick => survey.log_bytes(class) > self.memory_bytes / 2,
            Class::Durable | Class::Keyed => durable_bytes(survey) > self.disk_limit(survey) / 4 * 3,
        }
    }

    /// The share of a class's large bodies that should go early, with their calls.
    pub(super) fn blob_excess(&self, survey: &Survey, class: Class) -> f64 {
        let bytes = survey.blob_bytes(class);
        if class == Class::Quick { over(bytes, self.disk_limit(survey) / 8) } else { self.disk_excess(survey, bytes) }
    }

    /// Half the disk is kept free for a backlog. What takes next to none of it is not worth removing.
    fn disk_excess(&self, survey: &Survey, own_bytes: u64) -> f64 {
        let all = durable_bytes(survey);
        if own_bytes < all / 16 { 0.0 } else { over(all, self.disk_limit(survey) / 2) }
    }
}

/// The disk that durable calls take or are sure to need. Quick calls are left out, so that they never evict one.
fn durable_bytes(survey: &Survey) -> u64 {
    survey.disk_bytes() - survey.blob_bytes(Class::Quick) + survey.unfinished_on_disk * RECORD_BYTES
}

/// The share to drop to get a tenth below `limit`, which spares a purge after every survey.
fn over(amount: u64, limit: u64) -> f64 {
    if amount <= limit { 0.0 } else { 1.0 - 0.9 * limit as f64 / amount as f64 }
}
