//! What a second delivery means: the log says how far the last holder got.

use std::time::Duration;

use toolfleet_bus::{Error, Head, Topic};
use toolfleet_protocol::Status;

use super::{Exit, Job};
use crate::{held::Stop, roster::Served};

/// After NATS comes back, the time that other workers get to reconnect before their silence means that they are gone.
const RECONNECT_TIME: Duration = Duration::from_millis(1500);

impl Job<'_> {
    pub(super) async fn take_over(&mut self, served: Option<&Served>) -> Result<(), Exit> {
        let head = match self.core.bus.head(self.envelope).await {
            Ok(head) if head.ending().is_none() => head,
            Ok(_) | Err(Error::Gone) => return Err(Exit::AlreadyOver),
            Err(_) => return Err(Exit::Stopped(Stop::Fenced)),
        };
        self.journal.resume_from(&head);
        let policy = self.policy(served);
        match head {
            Head::Entry { .. } if policy.may_start_unannounced() => self.journal.state.attempts = 1,
            Head::Record(record) if record.state.status == Status::Running => {
                // A lease also runs out when NATS was away, and then its holder is alive and well.
                if self.is_still_held(record.state.worker.as_deref().unwrap_or_default()).await {
                    return Err(Exit::HeldElsewhere);
                }
                if let Some(error) = policy.after_lost_worker(record.state.attempts) {
                    return Err(Exit::Refused(error));
                }
                self.journal.state.status = Status::Queued;
                self.lost_a_worker = true;
            }
            _ => {}
        }
        Ok(())
    }

    async fn is_still_held(&self, worker: &str) -> bool {
        let bus = &self.core.bus;
        if worker == self.core.id {
            return false;
        }
        loop {
            let Some(connected_at) = bus.connected_since() else { return true };
            let others_are_back = connected_at.elapsed() >= RECONNECT_TIME;
            let held = bus.ask(Topic::HeldBy(worker), self.envelope.id).await;
            if held || (others_are_back && bus.connected_since() == Some(connected_at)) {
                return held;
            }
            tokio::time::sleep(RECONNECT_TIME / 5).await;
        }
    }
}
