//! The credential that a call acts with, and what its caller is told when there is none.

use std::time::{Duration, Instant};

use serde_json::json;
use toolfleet_bus::{Holder, Invitation, StoredConnection};
use toolfleet_protocol::{Failure, FailureKind, Json, Timestamp};

use super::{Exit, Job, TRY_ELSEWHERE};
use crate::{
    Connection, Secret,
    connections::{Found, refreshed},
    roster::Served,
};

/// A connection that was read longer ago than this is read again before it is used.
const FRESH_FOR: Duration = Duration::from_millis(100);

pub struct Credential {
    pub stored: Option<StoredConnection>,
    own_revision: u64,
    read_at: Instant,
    /// When the token that the upstream turned down was issued.
    rejected: Option<Timestamp>,
}

impl Job<'_> {
    pub(super) fn connection_id(&self) -> Option<&str> {
        Some(&self.credential.as_ref()?.stored.as_ref()?.id)
    }

    /// Looks the connection up, for a tool that uses one. Tells why the call cannot run, if it is missing.
    pub(super) async fn find_connection(&mut self, served: &Served) -> Result<Option<Failure>, Exit> {
        let found = self.core.connections.find(self.envelope, &served.definition().toolkit).await;
        self.take_connection(found.map_err(|_| Exit::Postponed(TRY_ELSEWHERE))?);
        Ok(self.open_connection(served, true).err())
    }

    /// The connection for an attempt that is about to start, refreshed if need be.
    pub(super) async fn connect(&mut self, served: &Served) -> Result<Result<Option<Connection>, Failure>, Exit> {
        if self.credential.as_ref().is_some_and(|credential| credential.read_at.elapsed() > FRESH_FOR) {
            self.find_connection(served).await?;
        }
        if let Some(Credential { stored: Some(stored), rejected, own_revision, .. }) = self.credential.as_deref()
            && stored.can_refresh
            && let is_unusable = (stored.has_expired() || *rejected == Some(stored.issued_at))
            && (is_unusable || stored.expires_soon())
        {
            let own_revision = *own_revision;
            match self.until_stopped(refreshed(self.core, &served.tool, stored.clone())).await? {
                Ok(stored @ Some(_)) => self.take_connection(Found { stored, own_revision }),
                Ok(None) => drop(self.find_connection(served).await?),
                Err(failure) if is_unusable => return Ok(Err(failure)),
                Err(_) => {}
            }
        }
        Ok(self.open_connection(served, false))
    }

    /// When the upstream turns a token down, a new one gets one try. After that, the user has to connect again.
    pub(super) fn after_rejection(&mut self, served: &Served, failure: Failure, may_retry: bool) -> Failure {
        if let Some(Credential { stored: Some(stored), rejected: rejected @ None, .. }) = self.credential.as_deref_mut()
            && stored.can_refresh
            && may_retry
        {
            *rejected = Some(stored.issued_at);
            return Failure { kind: FailureKind::Unreachable, ..failure };
        }
        self.not_connected(served, &failure.message)
    }

    fn take_connection(&mut self, Found { stored, own_revision }: Found) {
        let is_another = self.credential.is_some() && self.connection_id() != stored.as_ref().map(|stored| &*stored.id);
        self.may_cache &= !is_another;
        let rejected = self.credential.as_ref().and_then(|credential| credential.rejected);
        self.credential = Some(Box::new(Credential { stored, own_revision, read_at: Instant::now(), rejected }));
    }

    /// With `only_check`, a token that a refresh may yet replace passes, and nothing is opened.
    fn open_connection(&self, served: &Served, only_check: bool) -> Result<Option<Connection>, Failure> {
        let (toolkit, need) = (&served.definition().toolkit, &served.definition().connection);
        match self.credential.as_ref().and_then(|credential| credential.stored.as_ref()) {
            None if need.as_ref().is_none_or(|need| need.optional) => Ok(None),
            None => Err(self.not_connected(served, &format!("there is no connection to `{toolkit}`"))),
            Some(stored) if stored.has_expired() && !(only_check && stored.can_refresh) => {
                Err(self.not_connected(served, &format!("the connection to `{toolkit}` has expired")))
            }
            Some(_) if only_check => Ok(None),
            Some(stored) => match self.core.connections.open(stored) {
                Ok(tokens) => Ok(Some(Connection { token: Secret::new(&tokens.access) })),
                Err(error) => {
                    Err(Failure::rejected(format!("the connection to `{toolkit}` cannot be opened: {error}")))
                }
            },
        }
    }

    fn not_connected(&self, served: &Served, why: &str) -> Failure {
        let failure = |advice: String| Failure::new(FailureKind::NotConnected, format!("{why}: {advice}"));
        if let Some(link) = self.link(served) {
            let advice = format!("ask the user to open {link} and then call again");
            return failure(advice).with_data(Json::of(&json!({ "connect_url": link })));
        }
        let (url, toolkit) = (self.envelope.gateway_url.as_deref().unwrap_or_default(), &served.definition().toolkit);
        let user = if self.envelope.user_id.is_some() { "{user_id}/" } else { "" };
        failure(format!("an operator can store a token with `PUT {url}/v1/connections/{user}{toolkit}`"))
    }

    /// Only ever for the call's own user: a link for the whole tenant would let any agent choose everybody's account.
    fn link(&self, served: &Served) -> Option<String> {
        let (call, tool) = (self.envelope, served.definition());
        tool.connection.as_ref()?.oauth.as_ref()?;
        let user_id = Some(call.user_id.clone()?);
        let holder = Holder { tenant: call.tenant.clone(), user_id, toolkit: tool.toolkit.clone() };
        let Credential { stored, own_revision, .. } = self.credential.as_deref()?;
        let replaces = stored.as_ref().filter(|stored| stored.holder == holder).map(|own| own.id.clone());
        let invitation =
            Invitation { holder, replaces, revision: *own_revision, issued_at: Timestamp::now(), asked_by: None };
        invitation.link(&self.core.settings.keyring, call.gateway_url.as_ref()?).ok()
    }
}
