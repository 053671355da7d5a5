//! A gateway's life: start, serve, drain.

use std::{io, sync::Arc, time::Duration};

use axum::{Router, serve::ListenerExt};
use tokio::{net::TcpListener, task::JoinSet};
use toolfleet_bus::{Bus, Error, Keyring, Room};

use crate::{Service, mcp, rest};

#[derive(Clone)]
pub struct Settings {
    /// The first operator's bearer key.
    pub admin_key: String,
    /// Seals credentials. With the default, none can be stored.
    pub keyring: Keyring,
    /// Where users' browsers reach the gateway, with no `/` at the end.
    pub public_url: String,
    pub room: Room,
    /// The names, besides those of loopback, that `/mcp` accepts in `Host` and `Origin`.
    pub mcp_hosts: Vec<String>,
    /// How long a stream may be silent. Keep it below the read timeout of any proxy in front.
    pub keep_alive: Duration,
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
            room: Room::default(),
            mcp_hosts: Vec::new(),
            keep_alive: Duration::from_secs(15),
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
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) -> io::Result<()> {
        let (service, settings) = (self.service.clone(), self.service.settings());
        let mcp = mcp::router(service.clone(), listener.local_addr()?.ip().is_loopback());
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let (close, closed) = tokio::sync::oneshot::channel::<()>();
        let server =
            axum::serve(listener, rest::router(service.clone()).merge(mcp).merge(self.mounted).into_make_service());
        let server = server.with_graceful_shutdown(async { drop(closed.await) });
        let drain = async {
            stop.await;
            service.draining().cancel();
            tokio::time::sleep(settings.drain_delay).await;
            drop(close);
            tokio::time::sleep(settings.grace.unwrap_or(Duration::MAX)).await;
        };
        tokio::select! {
            result = server => result,
            () = drain => Ok(()),
        }
    }
}
