//! A tool's handle on the attempt that it is running.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use toolfleet_protocol::{Agent, CallId, Effect, Event, EventLine, Failure, Json, Progress, Tenant, Timestamp, Trace};

use super::{KnownSecrets, Secret, Storage, Store, Tool, output::Output, scrub::Scrubber};

/// Whom a call is for.
#[derive(Debug, Clone)]
pub struct Context {
    pub call_id: CallId,
    /// The same for every attempt of a call: pass it to an upstream that takes one.
    pub idempotency_key: String,
    pub attempt: u32,
    pub tenant: Tenant,
    pub agent: Agent,
    pub user_id: Option<String>,
    pub session_id: Option<String>,
    /// An object: the tool's default options under those that the operator set for this agent.
    pub options: Json,
    pub connection: Option<Connection>,
    /// The parent for spans that the tool or its upstream makes.
    pub trace: Option<Trace>,
    /// When this attempt will be stopped.
    pub deadline: Timestamp,
    /// What is behind [`Run::store`].
    pub storage: Storage,
}

impl Default for Context {
    /// A made-up call, for trying a tool without a fleet.
    fn default() -> Self {
        let call_id = CallId::keyed("", "", "", "", "");
        Self {
            call_id,
            idempotency_key: call_id.to_string(),
            attempt: 1,
            tenant: Tenant::default(),
            agent: Agent::default(),
            user_id: None,
            session_id: None,
            options: Json::empty_object(),
            connection: None,
            trace: None,
            deadline: Timestamp::now() + Duration::from_secs(60),
            storage: Storage::default(),
        }
    }
}

/// The credential that the call's user, or else its tenant, stored for the toolkit.
#[derive(Debug, Clone)]
pub struct Connection {
    pub token: Secret,
}

/// Streams output, reports progress and learns of cancellation. Clones share one attempt.
///
/// The sending methods wait while too much output is unsent, and fail once the output is past its limit.
#[derive(Clone)]
pub struct Run(Arc<Shared>);

struct Shared {
    context: Context,
    toolkit: String,
    effect: Effect,
    /// Whether the result may hold what is one agent's, and so must not be cached for others.
    is_personal: AtomicBool,
    output: Output,
    stop: CancellationToken,
    pause: Mutex<Option<Duration>>,
}

impl Run {
    pub(crate) fn new(tool: &dyn Tool, context: Context, known: Arc<KnownSecrets>) -> Self {
        let token = context.connection.as_ref().map(|connection| &connection.token);
        let output = Output::new(
            Scrubber::new(tool.secrets().iter().chain(tool.oauth_client_secret()).chain(token)).knowing(known),
        );
        let (toolkit, is_personal) = (tool.definition().toolkit.clone(), false.into());
        Self(Arc::new(Shared {
            context,
            toolkit,
            effect: tool.definition().effect,
            is_personal,
            output,
            stop: CancellationToken::new(),
            pause: Mutex::default(),
        }))
    }

    /// Runs `tool` once without a fleet, as a unit test would, and gives its result and the events that it sent.
    pub async fn locally(tool: &dyn Tool, arguments: Json, context: Context) -> (Result<Json, Failure>, Vec<Event>) {
        let run = Self::new(tool, context, Arc::default());
        let _stop = run.stop_on_drop();
        let mut lines = Vec::new();
        let mut work = tool.run(arguments, run.clone());
        let result = loop {
            tokio::select! {
                result = &mut work => break run.output().close(result),
                () = run.output().ready() => lines.extend(EventLine::split(run.output().take().into())),
            }
        };
        lines.extend(EventLine::split(run.output().take().into()));
        (result, lines.iter().filter_map(|line| Event::parse(&line.0).expect("just written")).collect())
    }

    pub fn effect(&self) -> Effect {
        self.0.effect
    }

    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// What this toolkit keeps for the call's agent. The result of a call that uses it is not cached.
    pub fn store(&self) -> Store<'_> {
        self.mark_personal();
        Store::new(&self.0.context, &self.0.toolkit)
    }

    /// Has one more secret removed from all that this attempt says from now on, such as a token that it has made.
    pub fn keep_secret(&self, secret: &str) {
        self.0.output.keep_secret(&Secret::new(secret));
    }

    /// Sends text as one chunk.
    pub async fn text(&self, text: &str) -> Result<(), Failure> {
        self.write(text.as_bytes()).await
    }

    /// Sends bytes: as text where they are UTF-8, a character split over two writes included, and else as base64.
    pub async fn write(&self, bytes: &[u8]) -> Result<(), Failure> {
        self.0.output.write(bytes).await
    }

    /// Sends a JSON value as one chunk.
    pub async fn data(&self, data: Json) -> Result<(), Failure> {
        self.0.output.data(data).await
    }

    pub async fn progress(&self, progress: Progress) -> Result<(), Failure> {
        self.0.output.progress(progress).await
    }

    /// Holds back every call that uses this credential, fleet-wide: for an answer that says the quota is spent.
    pub fn pause_upstream(&self, wait: Duration) {
        *self.0.pause.lock() = Some(wait);
    }

    /// Resolves when the attempt is over, for work that runs outside the tool's future.
    pub async fn cancelled(&self) {
        self.0.stop.cancelled().await;
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    pub(crate) fn output(&self) -> &Output {
        &self.0.output
    }

    pub(crate) fn mark_personal(&self) {
        self.0.is_personal.store(true, Relaxed);
    }

    pub(crate) fn is_personal(&self) -> bool {
        self.0.is_personal.load(Relaxed)
    }

    pub(crate) fn requested_pause(&self) -> Option<Duration> {
        *self.0.pause.lock()
    }

    pub(crate) fn stop_on_drop(&self) -> impl Drop + use<> {
        self.0.stop.clone().drop_guard()
    }
}
