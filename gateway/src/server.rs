//! A gateway's life: start, serve, drain.

use std::{io, sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use toolfleet_bus::{Bus, Error, Keyring, StorageLimits};

use crate::{Service, connection, mcp, rest};

#[derive(Clone)]
pub struct Settings {
    /// The first operator's bearer key.
    pub admin_key: String,
    /// Seals credentials. With the default, none can be stored.
    pub keyring: Keyring,
    /// Where users' browsers reach the gateway, with no `/` at the end.
    pub public_url: String,
    pub storage: StorageLimits,
    /// The names, besides those of loopback, that `/mcp` accepts in `Host` and `Origin`.
    pub mcp_hosts: Vec<String>,
    /// How long a stream may be silent. Keep it below the read timeout of any proxy in front.
    pub keep_alive: Duration,
    /// How long a client may take over a request's head, or pause in sending a body or in reading a response.
    pub stall_timeout: Duration,
    /// The memory for large requests and responses, in bytes.
    pub in_flight_bytes: usize,
    /// How long a streamed quick call may have no reader before it is cancelled.
    pub abandon_after: Duration,
    /// How long a stopping gateway goes on taking requests while `/readyz` fails, for a load balancer to notice.
    pub drain_delay: Duration,
    /// How long a drain waits for open requests. Unset, until their calls end.
    pub grace: Option<Duration>,
}

impl Settings {
    pub fn new(admin_key: String) -> Self {
        Self {
            admin_key,
            keyring: Keyring::default(),
            public_url: "http://127.0.0.1:7700".into(),
            storage: StorageLimits::default(),
            mcp_hosts: Vec::new(),
            keep_alive: Duration::from_secs(15),
            stall_timeout: Duration::from_secs(30),
            in_flight_bytes: 512 << 20,
            abandon_after: Duration::from_secs(60),
            drain_delay: Duration::from_millis(250),
            grace: None,
        }
    }
}

pub struct Gateway {
    service: Arc<Service>,
    mounted: Router,
    _background: JoinSet<()>,
}

impl Gateway {
    /// Does not wait for NATS: until that is there, `/readyz` fails and calls are refused.
    pub async fn start(bus: Bus, settings: Settings) -> Result<Self, Error> {
        let (service, _background) = Service::start(bus, settings).await?;
        Ok(Self { service, mounted: Router::new(), _background })
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    /// Also serves the routes of another front on [`Gateway::service`].
    pub fn mount(self, routes: Router) -> Self {
        Self { mounted: self.mounted.merge(routes), ..self }
    }

    /// Serves until `stop` resolves, and then until the open requests are answered.
    pub async fn serve(self, mut listener: TcpListener, stop: impl Future<Output = ()>) -> io::Result<()> {
        let (service, settings) = (self.service.clone(), self.service.settings());
        let mcp = mcp::router(service.clone(), listener.local_addr()?.ip().is_loopback());
        // Giving the state builds the routes once, and not for each request.
        let router: Router = rest::router(service.clone()).merge(mcp).merge(self.mounted).with_state(());
        let (connections, closing) = (TaskTracker::new(), CancellationToken::new());
        let accept = async {
            loop {
                let (stream, _) = Listener::accept(&mut listener).await;
                // A token of its own, so that connections share no lock.
                let closing = closing.child_token();
                connections.spawn(connection::serve(stream, router.clone(), settings.stall_timeout, closing));
            }
        };
        let drain = async {
            stop.await;
            service.begin_drain();
            tokio::time::sleep(settings.drain_delay).await;
        };
        tokio::select! {
            () = accept => {}
            () = drain => drop(listener),
        }
        closing.cancel();
        connections.close();
        let _ = tokio::time::timeout(settings.grace.unwrap_or(Duration::MAX), connections.wait()).await;
        service.close().await;
        Ok(())
    }
}
