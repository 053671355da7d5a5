//! Stored credentials. Only workers open and refresh them.

mod errands;
mod oauth;
mod refresh;

use toolfleet_bus::{Bus, Holder, Keyring, Result, StoredConnection, Tokens};
use toolfleet_protocol::Envelope;

pub use errands::run_errands;
pub use refresh::refreshed;

pub struct Connections {
    bus: Bus,
    keyring: Keyring,
}

impl Connections {
    pub fn new(bus: Bus, keyring: Keyring) -> Self {
        Self { bus, keyring }
    }

    /// The connection of the call's user, or else of its tenant. Read from the leader, so a deleted one is never used.
    pub async fn find(&self, call: &Envelope, toolkit: &str) -> Result<Option<StoredConnection>> {
        for user_id in call.user_id.iter().cloned().map(Some).chain([None]) {
            let holder = Holder { tenant: call.tenant.clone(), user_id, toolkit: toolkit.into() };
            if let Some(connection) = self.bus.connections().get(&holder.key()).await?.row {
                // The seal is checked against whom we looked for, and not against what the row says.
                return Ok(Some(StoredConnection { holder, ..connection }));
            }
        }
        Ok(None)
    }

    pub fn open(&self, connection: &StoredConnection) -> Result<Tokens> {
        self.keyring.open(&connection.holder, &connection.tokens)
    }
}
