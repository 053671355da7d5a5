//! Connecting to NATS, and staying connected.

use std::{
    fmt,
    ops::Deref,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use async_nats::{ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use nix::sys::statvfs::statvfs;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use toolfleet_protocol::CallId;

use super::api::PATIENCE;
use crate::{Error, PartitionId, Result, calls::CALLER_PATIENCE, journal::Inboxes, upkeep::Surveyor};

/// For the indexes that NATS keeps beside its messages, and the block that it writes anew in a purge.
const SPARE_DISK: u64 = 4 << 20;

/// How many parts of large bodies may be on their way in each direction. Small messages queue behind them, and NATS
/// cuts off a client that has 64 MB waiting.
const PARTS_IN_TRANSIT: usize = 8;
/// The same for single messages, whose bodies may have 128 KiB.
const MESSAGES_IN_TRANSIT: usize = 96;

/// How to reach NATS.
#[derive(Clone, Default)]
pub struct Settings {
    /// Any servers of one cluster. A URL may hold `user:password@` or `token@`.
    pub urls: Vec<String>,
    pub credentials_file: Option<PathBuf>,
    pub token: Option<String>,
    /// A PEM file of the authorities to trust. Setting it requires TLS.
    pub tls_ca: Option<PathBuf>,
    /// PEM files of a client certificate and its key.
    pub tls_identity: Option<(PathBuf, PathBuf)>,
    /// Copies of each stream that this process creates. Unset: 3 in a cluster, and else 1.
    pub replicas: Option<usize>,
    /// Partitions for each class of call, if this process makes the fleet. Unset, 2.
    pub partitions: Option<u8>,
    /// Where the server keeps its store, if that is on this machine. Calls are then refused before that disk is full.
    pub store_folder: Option<PathBuf>,
}

/// A handle on the fleet's NATS. Clones share one connection.
#[derive(Clone)]
pub struct Bus {
    shared: Arc<Shared>,
    /// Ends the connection's own tasks with the last handle. Those tasks hold handles without it.
    _owner: Option<Arc<DropGuard>>,
}

pub struct Shared {
    pub(crate) client: async_nats::Client,
    pub(super) settings: Settings,
    /// How many each class has, once all streams are known to exist.
    pub(crate) partitions: watch::Sender<Option<u8>>,
    pub(crate) inboxes: Inboxes,
    pub(crate) surveyor: Surveyor,
    pub(super) large_reads: Arc<Semaphore>,
    pub(super) large_writes: Semaphore,
    pub(super) leader_reads: Semaphore,
    link: watch::Receiver<Option<Instant>>,
    closed: CancellationToken,
}

impl Bus {
    /// Connects and creates what toolfleet needs. If NATS is not up yet, that goes on in the background.
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let (bus, reached) = Self::open(settings).await?;
        bus.spawn(Surveyor::run);
        if reached {
            match tokio::time::timeout(PATIENCE, bus.ready()).await {
                Ok(ready) => ready?,
                Err(_) => bus.refuse_old_cluster()?,
            }
        }
        Ok(bus)
    }

    /// Another connection to the same NATS. It takes no surveys, but changes servers when this one finds its own unwell.
    pub(crate) async fn second_connection(&self) -> Result<Self> {
        let ((second, _), mut changes) = (Self::open(&self.settings).await?, self.surveyor.server_changes());
        second.spawn(|second| async move {
            while changes.changed().await.is_ok() {
                second.change_server().await;
            }
        });
        Ok(second)
    }

    /// Also tells whether a server was reached.
    async fn open(settings: &Settings) -> Result<(Self, bool)> {
        let servers = settings.urls.iter().map(|url| url.trim().parse()).collect::<Result<Vec<ServerAddr>, _>>();
        let servers = servers.map_err(|error| Error::Unsuitable(format!("a NATS URL is not valid: {error}")))?;
        let (link_sender, link) = watch::channel(None);
        let (event_sender, events) = mpsc::unbounded_channel();
        let refused = |error| Error::Unsuitable(format!("cannot connect to NATS: {error}"));
        let (client, reached) = match options(settings, &servers, event_sender.clone()).await?.connect(&servers).await {
            Ok(client) => (client, true),
            Err(error)
                if matches!(
                    error.kind(),
                    ConnectErrorKind::Io | ConnectErrorKind::TimedOut | ConnectErrorKind::Dns
                ) =>
            {
                tracing::warn!(%error, "waiting for NATS");
                let options = options(settings, &servers, event_sender).await?.retry_on_initial_connect();
                (options.connect(&servers).await.map_err(refused)?, false)
            }
            Err(error) => return Err(refused(error)),
        };
        let closed = CancellationToken::new();
        let shared = Shared {
            client,
            settings: settings.clone(),
            partitions: watch::Sender::new(None),
            inboxes: Inboxes::default(),
            surveyor: Surveyor::default(),
            large_reads: Semaphore::new(PARTS_IN_TRANSIT).into(),
            leader_reads: Semaphore::new(MESSAGES_IN_TRANSIT),
            large_writes: Semaphore::new(PARTS_IN_TRANSIT),
            link,
            closed: closed.clone(),
        };
        let bus = Self { shared: Arc::new(shared), _owner: Some(Arc::new(closed.drop_guard())) };
        bus.spawn(|bus| super::link::follow(bus, events, link_sender));
        Ok((bus, reached))
    }

    /// How many partitions each class has.
    pub(crate) async fn partitions(&self) -> Result<u8> {
        if let Some(count) = *self.partitions.borrow() {
            return Ok(count);
        }
        let mut count = self.partitions.subscribe();
        let known = Box::pin(tokio::time::timeout(CALLER_PATIENCE, count.wait_for(Option::is_some))).await;
        let why = || self.survey().err().unwrap_or(Error::unavailable("the streams are not ready"));
        known.ok().and_then(|count| *count.ok()?).ok_or_else(why)
    }

    pub(crate) fn partition_of(&self, id: CallId) -> Option<PartitionId> {
        self.partitions.borrow().map(|count| PartitionId::of(id, count))
    }

    /// Runs a task for as long as anybody holds this bus.
    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce(Bus) -> F) {
        let task = task(Self { shared: self.shared.clone(), _owner: None });
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// When the present connection was made; `None` while there is none. A change means that messages may be missed.
    pub fn link(&self) -> watch::Receiver<Option<Instant>> {
        let mut link = self.link.clone();
        link.mark_unchanged();
        link
    }

    pub fn connected_since(&self) -> Option<Instant> {
        *self.link.borrow()
    }

    /// What the server may still write to its disk, if we can see that.
    pub(crate) fn free_disk(&self) -> Option<u64> {
        let disk = statvfs(self.settings.store_folder.as_ref()?).ok()?;
        Some((disk.blocks_available() * disk.fragment_size()).saturating_sub(SPARE_DISK))
    }

    pub(crate) fn is_in_cluster(&self) -> bool {
        self.client.server_info().cluster.is_some()
    }

    /// Tries another server of the cluster, for ours may be well but cut off from the rest.
    pub(crate) async fn change_server(&self) {
        self.surveyor.note_server_change();
        if self.is_in_cluster() {
            let _ = self.client.force_reconnect().await;
        }
    }

    /// Waits until the server has all that was sent, so that the process may exit.
    pub async fn flush(&self) {
        let _ = self.request("$JS.API.INFO".into(), None, Default::default()).await;
    }
}

impl Deref for Bus {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.write_str("Bus")
    }
}

async fn options(
    settings: &Settings,
    servers: &[ServerAddr],
    events: mpsc::UnboundedSender<Event>,
) -> Result<ConnectOptions> {
    let mut options = ConnectOptions::new()
        .name("toolfleet")
        .custom_inbox_prefix("_TF")
        // Subjects are only ever built from checked names.
        .skip_subject_validation(true)
        // A silent link is noticed after about three of these.
        .ping_interval(Duration::from_secs(2))
        .connection_timeout(Duration::from_secs(2))
        .reconnect_delay_callback(|attempt| Duration::from_millis(25 * attempt.saturating_sub(1).min(20) as u64))
        .reconnect_to_server_callback(|servers, last| std::future::ready(super::link::next_server(&servers, &last)))
        .event_callback(move |event| {
            let _ = events.send(event);
            std::future::ready(())
        });
    if let Some((user, password)) = servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match password {
            Some(password) => options.user_and_password(decoded(user), decoded(password)),
            None => options.token(decoded(user)),
        };
    }
    if let Some(token) = &settings.token {
        options = options.token(token.clone());
    }
    if let Some(path) = &settings.credentials_file {
        let unreadable =
            |error| Error::Unsuitable(format!("cannot use the NATS credentials {}: {error}", path.display()));
        options = options.credentials_file(path).await.map_err(unreadable)?;
    }
    if let Some(path) = &settings.tls_ca {
        options = options.add_root_certificates(path.clone()).require_tls(true);
    }
    if let Some((certificate, key)) = settings.tls_identity.clone() {
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    Ok(options)
}
