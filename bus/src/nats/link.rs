//! Whether the connection may be used: it is open, and its server is new enough.

use std::time::{Duration, Instant};

use async_nats::{Event, ReconnectToServer, Server, ServerInfo};
use tokio::sync::{mpsc, watch};

use super::check_server_version;
use crate::{Bus, Error, Result};

/// How long a connection stays on a server that is too old, before another is tried.
const NEXT_SERVER_AFTER: Duration = Duration::from_millis(100);

/// Publishes in `link` since when the connection has been usable. Every new connection may be to another server.
pub async fn follow(bus: Bus, mut events: mpsc::UnboundedReceiver<Event>, link: watch::Sender<Option<Instant>>) {
    let (mut was_lost, mut reported) = (false, None);
    while let Some(event) = events.recv().await {
        match event {
            Event::Connected => {
                // The client reports a connection before it has stored the server's details.
                let _ = bus.client.flush().await;
                if let Some(why) = bus.server_too_old() {
                    if reported.as_ref() != Some(&why) {
                        tracing::error!("{why}");
                    }
                    reported = Some(why);
                    tokio::time::sleep(NEXT_SERVER_AFTER).await;
                    if events.is_empty() {
                        bus.change_server().await;
                    }
                    continue;
                }
                if was_lost {
                    tracing::info!("connected to NATS again");
                }
                reported = None;
                link.send_replace(Some(Instant::now()));
            }
            Event::Disconnected if link.borrow().is_some() => {
                was_lost = true;
                tracing::warn!("lost the connection to NATS");
                link.send_replace(None);
            }
            Event::ClientError(error) => tracing::debug!(%error, "cannot reach NATS"),
            Event::ServerError(error) => tracing::warn!(%error, "NATS reported an error"),
            _ => {}
        }
    }
}

/// After a server that is too old, picks any. The client would keep to the one that has failed least, which is that one.
pub fn next_server(servers: &[Server], last: &ServerInfo) -> Option<ReconnectToServer> {
    let was_too_old = !last.version.is_empty() && check_server_version(&last.version).is_err();
    let server = fastrand::choice(servers).filter(|_| was_too_old)?;
    Some(ReconnectToServer { addr: server.addr.clone(), delay: None })
}

impl Bus {
    /// Fails while nothing may be sent.
    pub(crate) fn require_connection(&self) -> Result<()> {
        let why = || Error::Unavailable(self.server_too_old().unwrap_or_else(|| "there is no connection".into()));
        self.connected_since().map(drop).ok_or_else(why)
    }

    /// As [`Bus::require_connection`], but a server that can never do is [`Error::Unsuitable`].
    pub(crate) fn check_server(&self) -> Result<()> {
        let server = self.client.server_info();
        // In a cluster another server may be new enough.
        if let Some(why) = self.server_too_old().filter(|_| server.cluster.is_none()) {
            return Err(Error::Unsuitable(why));
        }
        self.require_connection()?;
        if !server.jetstream && server.cluster.is_none() {
            return Err(Error::Unsuitable("JetStream is off on this NATS server: start it with `-js`".into()));
        }
        Ok(())
    }

    /// For a process that has had time to try the servers of its cluster.
    pub(super) fn refuse_old_cluster(&self) -> Result<()> {
        self.server_too_old().map_or(Ok(()), |why| Err(Error::Unsuitable(why)))
    }

    fn server_too_old(&self) -> Option<String> {
        let server = self.client.try_server_info()?;
        let why = check_server_version(&server.version).err()?;
        Some(format!("{why}; upgrade the server `{}`", server.server_name))
    }
}
