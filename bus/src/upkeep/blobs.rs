//! Removes large bodies whose call is gone, and when room is short, finished calls that have large bodies.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, Instant},
};

use toolfleet_protocol::{CallId, Class, Timestamp};

use crate::{
    Bus, Error, Result,
    nats::{BeingRead, blob_stream},
};

/// Arguments are stored before their call is, so young ones without a call are no orphans.
const ORPHAN_AGE: Duration = Duration::from_secs(30);
/// How often to look for orphans while there is room.
const INTERVAL: Duration = Duration::from_secs(10);
/// How many calls that must stay one sweep looks at.
const KEPT_PER_SWEEP: usize = 256;

#[derive(Default)]
pub struct BlobSweep {
    /// For each class: when it was last swept, and the age order at which to go on.
    progress: HashMap<Class, (Instant, Timestamp)>,
    being_read: Option<BeingRead>,
}

impl BlobSweep {
    /// Removes orphans, and about the oldest `share` of the rest.
    pub async fn sweep(&mut self, bus: &Bus, class: Class, share: f64) -> Result<()> {
        if self.being_read.is_none() {
            self.being_read = Some(BeingRead::listen(bus).await?);
        }
        let before = self.progress.get(&class).copied();
        if share == 0.0 && before.is_some_and(|(swept_at, _)| swept_at.elapsed() < INTERVAL) {
            return Ok(());
        }
        let (stream, prefix) = blob_stream(class);
        let first_parts = bus.subjects(stream, &format!("{prefix}.*.*.*.*.0")).await?;
        let oldest_first: BTreeMap<_, _> = first_parts.iter().filter_map(|subject| describe(subject)).collect();
        // Slow readers keep no room that is needed.
        let being_read = self.being_read.iter().filter(|_| share == 0.0).flat_map(BeingRead::blobs);
        let being_read: HashSet<_> = being_read.filter_map(|blob| Some(describe(&format!("{blob}.0"))?.1)).collect();
        let mut to_remove = (oldest_first.len() as f64 * share).ceil() as usize;
        let (from, mut kept) = (before.map(|(_, from)| from).unwrap_or_default(), 0);
        self.progress.insert(class, (Instant::now(), Timestamp::default()));
        for ((stored_at, parts), id) in oldest_first.range((from, String::new())..) {
            if to_remove == 0 && stored_at.elapsed() < ORPHAN_AGE {
                break;
            }
            let unneeded = match bus.entry(*id, None).await? {
                // An earlier call with the same idempotency key had this id too.
                Some(entry) if entry.envelope.accepted_at > *stored_at + ORPHAN_AGE => true,
                Some(entry) if to_remove > 0 && id.class() != Class::Keyed => match bus.head(&entry.envelope).await {
                    Ok(head) if head.ending().is_none() => false,
                    Ok(head) => bus.forget(&entry.envelope, head.ending().expect("just seen")).await.map(|()| true)?,
                    Err(Error::Gone) => true,
                    Err(error) => return Err(error),
                },
                Some(_) => false,
                None => parts.rsplit('.').nth(2) == Some("log") || stored_at.elapsed() > ORPHAN_AGE,
            };
            if unneeded && !being_read.contains(id) {
                // All that the call had stored by now goes with it.
                let all_of_call = parts.rsplitn(4, '.').last().map(|call| format!("{call}.>"));
                let filter = if id.class() == Class::Keyed { Some(parts) } else { all_of_call.as_ref() };
                bus.purge(stream, filter.map(String::as_str), None).await?;
                to_remove = to_remove.saturating_sub(1);
            } else if kept == KEPT_PER_SWEEP {
                self.progress.insert(class, (Instant::now(), *stored_at));
                break;
            } else {
                kept += 1;
            }
        }
        Ok(())
    }
}

/// Reads `tf.<blobs>.<tenant>.<id>.<call|log>.<time>-<nonce>.0` as when it was stored, a filter for its parts, and its call.
fn describe(subject: &str) -> Option<((Timestamp, String), CallId)> {
    let blob = subject.strip_suffix(".0")?;
    let mut tokens = blob.rsplit('.');
    let stored_at = Timestamp::from_micros(tokens.next()?.split('-').next()?.parse().ok()?);
    Some(((stored_at, format!("{blob}.*")), tokens.nth(1)?.parse().ok()?))
}
