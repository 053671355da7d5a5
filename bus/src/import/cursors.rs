//! A cursor of format 1 names a record by its sequence in an old stream. An imported record has that as its nonce.

use toolfleet_partition::Interest;
use toolfleet_protocol::Envelope;

use crate::{
    Error, Journal, Result,
    calls::{CALLER_PATIENCE, persist},
};

impl Journal {
    /// The place in an imported call's log of what format 1 stored at `sequence`.
    pub async fn imported_place(&self, call: &Envelope, sequence: u64) -> Result<Option<u32>> {
        let find = async || {
            let trail = self.log(call.id, Interest::None).await?.ok_or(Error::Gone)?.trail;
            // Any other call is sent some time after it was accepted.
            if self.pages.accept(call.id, trail.start).await?.header.sent_at != call.accepted_at {
                return Ok(None);
            }
            let mut place = 0;
            while place < trail.last_place() {
                for record in self.pages.records(call.id, &trail, place + 1).await? {
                    if record.nonce == sequence {
                        return Ok(Some(record.place));
                    } else if record.nonce == 0 || record.nonce > sequence {
                        return Ok((place == 0).then_some(0));
                    }
                    place = record.place;
                }
            }
            Ok((place == 0).then_some(0))
        };
        persist(Some(CALLER_PATIENCE), find).await
    }
}
