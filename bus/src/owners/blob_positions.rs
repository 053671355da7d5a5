//! Where large bodies lie in their stream, as far as listings tell.
//!
//! A listing has subjects and no sequences. But a body that it lacks lies behind the listing's last sequence.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use crate::nats::listing::Listing;

#[derive(Default)]
pub(super) struct BlobPositions {
    /// That of the last listing.
    origin: (String, Option<Instant>),
    last_sequence: u64,
    /// For each body that was listed, a sequence that all its parts are behind.
    after: HashMap<String, u64>,
}

impl BlobPositions {
    /// Gives the listed bodies.
    pub fn note<'a>(&mut self, listing: &'a Listing) -> HashSet<&'a str> {
        let blobs: HashSet<_> = blobs_in(listing).collect();
        if listing.origin != self.origin || listing.last_sequence < self.last_sequence || !listing.is_whole {
            *self = Self { origin: listing.origin.clone(), ..Self::default() };
        }
        if listing.is_whole {
            let position = |blob: &str| (blob.into(), self.after.get(blob).copied().unwrap_or(self.last_sequence));
            self.after = blobs.iter().copied().map(position).collect();
            self.last_sequence = listing.last_sequence;
        }
        blobs
    }

    /// The stream has only parts of `unneeded` bodies up to this sequence.
    pub fn unneeded_through(&self, unneeded: &HashSet<&str>) -> u64 {
        let needed = self.after.iter().filter(|(blob, _)| !unneeded.contains(blob.as_str()));
        needed.map(|(_, after)| *after).min().unwrap_or(self.last_sequence)
    }

    /// Whether a body is wholly behind this sequence, or of unknown position.
    pub fn is_behind(&self, blob: &str, sequence: u64) -> bool {
        self.after.get(blob).is_none_or(|after| *after >= sequence)
    }
}

/// The subject of each part, without its number. The probes of readers are no bodies.
fn blobs_in(listing: &Listing) -> impl Iterator<Item = &str> {
    let parts = listing.subjects.iter().filter_map(|subject| subject.rsplit_once('.'));
    parts.filter(|(_, number)| *number != "probe").map(|(blob, _)| blob)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each part's body, by sequence.
    type Stream = Vec<(u64, String)>;

    fn listing(stream: &[(u64, String)], created: u32, last_sequence: u64, most: usize) -> Listing {
        let subjects = stream.iter().take(most).map(|(sequence, blob)| format!("{blob}.{sequence}")).collect();
        Listing { origin: (created.to_string(), None), last_sequence, is_whole: stream.len() <= most, subjects }
    }

    #[test]
    fn no_part_of_a_needed_body_is_ever_purged_and_others_are() {
        let mut purged = 0;
        for seed in 0..300 {
            let (mut random, mut positions) = (fastrand::Rng::with_seed(seed), BlobPositions::default());
            let (mut stream, mut created, mut last) = (Stream::new(), 0, 0);
            for round in 0..40 {
                if random.u8(..20) == 0 {
                    (stream, created, last) = (Stream::new(), created + 1, 0);
                }
                // A body gets its parts over up to three rounds, some of them after the listing's last sequence.
                let listed_through = last + random.u64(..6);
                let stored_through = listed_through + random.u64(..3);
                stream.extend((last + 1..=stored_through).map(|it| (it, format!("b{}", round + random.u32(..3)))));
                last = stored_through;
                let most = if random.u8(..10) == 0 { 3 } else { usize::MAX };
                positions.note(&listing(&stream, created, listed_through, most));

                let unneeded: Vec<_> = (0..round).filter(|_| random.u8(..8) > 0).map(|it| format!("b{it}")).collect();
                let through = positions.unneeded_through(&unneeded.iter().map(String::as_str).collect());
                for (_, blob) in stream.extract_if(.., |(sequence, _)| *sequence <= through) {
                    assert!(unneeded.contains(&blob), "seed {seed}");
                    purged += 1;
                }
            }
        }
        assert!(purged > 10_000, "{purged}");
    }
}
