//! A gateway's flags.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use humantime::parse_duration;
use tokio::net::{TcpListener, TcpSocket};
use toolfleet_bus::Bus;
use toolfleet_console::TraceUrl;
use toolfleet_gateway::{Gateway, GatewaySettings, StorageLimits};
use toolfleet_protocol::Slug;

use super::{oidc::OidcFlags, shared::SharedFlags};

/// Connections that may wait to be accepted. The usual 128 drops a burst of callers.
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
#[command(next_help_heading = "Gateway")]
pub struct GatewayFlags {
    /// Where to take HTTP requests. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7700")]
    listen: String,
    /// The first operator's bearer key. Prefer the variable, since other users can read a command line [default: the
    /// one that `up` makes in the data folder]
    #[arg(long, value_name = "KEY")]
    pub admin_key: Option<String>,
    /// Where users' browsers reach the gateway, for OAuth's links and callback [default: the address of --listen]
    #[arg(long, value_name = "URL")]
    public_url: Option<reqwest::Url>,
    /// How long a stream may be silent. Keep it below the read timeout of any proxy in front [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    keep_alive: Option<Duration>,
    /// How long a client may take over a request's headers, or pause in sending a body or in reading a response
    /// [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    stall_timeout: Option<Duration>,
    /// Memory for large requests and responses. Past a tenant's share, they wait [default: 512 MiB]
    #[arg(long, value_name = "SIZE")]
    max_in_flight: Option<ByteSize>,
    /// How long a streamed quick call may have no reader before it is cancelled. Below 20s, it also applies
    /// to MCP writes without a key [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    abandon_after: Option<Duration>,
    /// How long a stopping gateway still takes requests while /readyz fails, for a load balancer to notice [default:
    /// 250ms; none in `up`]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub drain_delay: Option<Duration>,
    /// Where the console links to for a call's trace, such as https://jaeger.example.com/trace/{trace_id}
    #[arg(long, value_name = "URL")]
    trace_url: Option<TraceUrl>,
    /// Host names, besides localhost, that /mcp accepts in `Host` and `Origin`. Unset, a gateway that does not listen on
    /// loopback accepts any `Host`
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_host)]
    mcp_hosts: Vec<String>,
    /// A tool that turns texts into vectors, so that tools are also searched by meaning. `toolfleet tools add embeddings`
    /// gives one, `embed`
    #[arg(long, value_name = "SLUG")]
    embed_with: Option<Slug>,
    #[command(flatten)]
    oidc: OidcFlags,
    #[command(flatten)]
    storage: StorageFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Storage bounds (give every gateway the same)")]
struct StorageFlags {
    /// Unfinished calls of one tenant
    #[arg(long, value_name = "N", default_value_t = StorageLimits::default().queued_per_tenant)]
    max_queued_per_tenant: u64,
    /// Unfinished calls of all tenants. Each takes about 400 bytes of a gateway's memory
    #[arg(long, value_name = "N", default_value_t = StorageLimits::default().calls)]
    max_calls: u64,
    /// Disk for durable calls, and for large arguments and results. At most half of what NATS can store is used
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(StorageLimits::default().disk_bytes))]
    max_disk: ByteSize,
    /// NATS's memory for quick calls
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(StorageLimits::default().memory_bytes))]
    max_memory: ByteSize,
    /// Finished durable calls without an idempotency key that stay readable [default: as many as --max-disk allows]
    #[arg(long, value_name = "N")]
    keep_durable: Option<u64>,
    /// Finished quick calls that stay readable
    #[arg(long, value_name = "N", default_value_t = StorageLimits::default().keep_quick)]
    keep_quick: u64,
    /// How long a finished durable call stays readable, and how long its idempotency key is valid
    #[arg(long, value_name = "DURATION", default_value_t = StorageLimits::default().keep_durable_for.into())]
    keep_durable_for: humantime::Duration,
    /// How long a finished quick call stays readable
    #[arg(long, value_name = "DURATION", default_value_t = StorageLimits::default().keep_quick_for.into())]
    keep_quick_for: humantime::Duration,
}

/// Takes the name out of what people give for one, such as `https://tools.example:8443/mcp`.
fn parse_host(text: &str) -> Result<String> {
    Ok(crate::client::parse_url(text.trim())?.host_str().unwrap_or_default().into())
}

impl GatewayFlags {
    /// Also gives the URL at which this machine reaches the listener.
    pub async fn listen(&mut self) -> Result<(TcpListener, String)> {
        let bind = async {
            let address = tokio::net::lookup_host(&self.listen).await?.next().ok_or(ErrorKind::NotFound)?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let listener = bind.await.map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => {
                anyhow!("{} is taken: stop what listens there, or choose another address with --listen", self.listen)
            }
            _ => anyhow!("cannot listen on {} ({error}): --listen takes an address like 127.0.0.1:7700", self.listen),
        })?;
        let mut address = listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        let url = format!("http://{address}");
        self.public_url = self.public_url.take().or_else(|| url.parse().ok());
        Ok((listener, url))
    }

    pub async fn start(&self, bus: Bus, shared: &SharedFlags) -> Result<Gateway> {
        let key = self.admin_key.as_deref().unwrap_or_default().trim();
        ensure!(!key.is_empty(), "a gateway needs a key: set TOOLFLEET_ADMIN_KEY, to the same for every gateway");
        ensure!(key.bytes().all(|byte| byte.is_ascii_graphic()), "the admin key goes in a header: use visible ASCII");
        ensure!(self.keep_alive != Some(Duration::ZERO), "--keep-alive must be above zero");
        ensure!(self.stall_timeout != Some(Duration::ZERO), "--stall-timeout must be above zero");
        ensure!(
            self.max_in_flight.is_none_or(|size| size >= ByteSize::mib(16)),
            "--max-in-flight must be at least 16 MiB"
        );
        let (mut settings, storage) = (GatewaySettings::new(key.into()), &self.storage);
        settings.keep_alive = self.keep_alive.unwrap_or(settings.keep_alive);
        settings.stall_timeout = self.stall_timeout.unwrap_or(settings.stall_timeout);
        settings.in_flight_bytes = self.max_in_flight.map_or(settings.in_flight_bytes, |size| size.as_u64() as usize);
        settings.abandon_after = self.abandon_after.unwrap_or(settings.abandon_after);
        settings.drain_delay = self.drain_delay.unwrap_or(settings.drain_delay);
        if let Some(url) = &self.public_url {
            let is_plain = matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none();
            ensure!(is_plain, "--public-url takes an address like https://tools.example.com");
            settings.public_url = url.as_str().trim_end_matches('/').into();
        }
        settings.keyring = shared.secrets.keyring()?;
        settings.oidc = self.oidc.settings()?;
        settings.mcp_hosts = self.mcp_hosts.clone();
        settings.embed_with = self.embed_with.clone();
        settings.grace = shared.grace;
        settings.storage = StorageLimits {
            queued_per_tenant: storage.max_queued_per_tenant,
            calls: storage.max_calls,
            disk_bytes: storage.max_disk.as_u64(),
            memory_bytes: storage.max_memory.as_u64(),
            keep_durable: storage.keep_durable,
            keep_quick: storage.keep_quick,
            keep_durable_for: storage.keep_durable_for.into(),
            keep_quick_for: storage.keep_quick_for.into(),
        };
        let gateway = Gateway::start(bus, settings).await?;
        let console = toolfleet_console::routes(gateway.state().clone(), self.trace_url.clone());
        Ok(gateway.mount(console))
    }
}
