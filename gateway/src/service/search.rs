//! Listing calls by filters, and ending many at once.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, future, stream};
use serde::{Deserialize, Serialize};
use toolfleet_bus::{CallFilter, Error, Head};
use toolfleet_protocol::{
    Call, CallError, Class, Code, Envelope, Slug, Status, Tenant, Timestamp, lifecycle::Interruption,
};

use super::{Caller, Service, link_mask::LinkMask};

const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;
/// How many calls one page looks at. A page may thus be short, or empty, and still have a `next`.
const SCANNED_PER_PAGE: usize = 5000;
/// How many logs are read or ended at once.
const AT_ONCE: usize = 64;

#[derive(Debug, Clone, Default, Deserialize, utoipa::IntoParams, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CallQuery {
    pub tool: Option<Slug>,
    /// For operators: a tenant other than the one acted in, or `*` for all.
    pub tenant: Option<String>,
    pub agent: Option<String>,
    pub user_id: Option<String>,
    pub session_id: Option<String>,
    pub status: Option<Status>,
    pub successful: Option<bool>,
    /// Calls that ended with this code, such as `outcome_unknown`.
    pub error: Option<Code>,
    /// Only calls that wait for an operator's decision.
    #[serde(default)]
    pub awaiting_approval: bool,
    /// Calls accepted within this time, such as `2h`.
    #[serde(default, with = "toolfleet_protocol::duration")]
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<String>)]
    pub since: Option<Duration>,
    /// The most calls on a page: 50 unless set, and at most 1000.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct CallPage {
    /// Newest first, and without their `data`.
    pub calls: Vec<CallSummary>,
    pub next: Option<String>,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct CallSummary {
    #[serde(flatten)]
    pub call: Call,
    pub tenant: Tenant,
    pub agent: String,
    pub user_id: Option<String>,
    pub session_id: Option<String>,
    pub class: Class,
    pub accepted_at: Timestamp,
    pub deadline: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// Set if the call was sampled for tracing.
    pub trace_id: Option<String>,
}

impl CallSummary {
    pub(super) fn new(envelope: Envelope, head: &Head, call: Call) -> Self {
        let Envelope { id, tenant, agent, user_id, session_id, accepted_at, deadline, trace, .. } = envelope;
        let finished_at = head.ending().map(|ending| ending.at);
        Self {
            call,
            tenant,
            agent: agent.name,
            user_id,
            session_id,
            class: id.class(),
            accepted_at,
            deadline,
            finished_at,
            trace_id: trace.and_then(|trace| trace.sampled_id().map(Into::into)),
        }
    }
}

impl CallQuery {
    fn filter(&self, caller: &Caller) -> Result<CallFilter, CallError> {
        let tenant = match self.tenant.as_deref() {
            None => Some(caller.tenant.clone()),
            Some("*") => caller.reach().cloned(),
            Some(name) => Some(name.parse().map_err(|error| CallError::new(Code::InvalidRequest, format!("{error}")))?),
        };
        tenant.iter().try_for_each(|tenant| caller.require_tenant(tenant))?;
        Ok(CallFilter { tool: self.tool.clone(), tenant, only_held: self.awaiting_approval })
    }

    fn is_too_old(&self, call: &Envelope) -> bool {
        self.since.is_some_and(|since| call.accepted_at.elapsed() > since)
    }

    fn matches_envelope(&self, caller: &Caller, call: &Envelope) -> bool {
        let same = |wanted: &Option<String>, actual: Option<&String>| wanted.is_none() || wanted.as_ref() == actual;
        let labels = same(&self.user_id, call.user_id.as_ref()) && same(&self.session_id, call.session_id.as_ref());
        caller.may_see(call) && same(&self.agent, Some(&call.agent.name)) && labels && !self.is_too_old(call)
    }

    fn matches_state(&self, head: &Head) -> bool {
        let state = head.state();
        let outcome = head.ending().map(|_| state.error.is_none());
        self.status.is_none_or(|status| status == state.status)
            && self.error.is_none_or(|error| Some(error) == state.error)
            && self.successful.is_none_or(|successful| Some(successful) == outcome)
    }
}

impl Service {
    pub async fn calls(&self, caller: &Caller, query: &CallQuery) -> Result<CallPage, CallError> {
        self.calls_within(caller, query, Duration::MAX).await
    }

    /// Also stops scanning once `time` has passed, though never before it has made some headway.
    pub async fn calls_within(
        &self,
        caller: &Caller,
        query: &CallQuery,
        time: Duration,
    ) -> Result<CallPage, CallError> {
        let began_at = Instant::now();
        let may_scan = |scanned| scanned < SCANNED_PER_PAGE && (scanned < DEFAULT_PAGE || began_at.elapsed() < time);
        let invalid = |message: String| CallError::new(Code::InvalidRequest, message);
        let limit = Some(query.limit.unwrap_or(DEFAULT_PAGE)).filter(|limit| (1..=LARGEST_PAGE).contains(limit));
        let limit = limit.ok_or_else(|| invalid(format!("`limit` must be from 1 to {LARGEST_PAGE}")))?;
        let listing = self.bus.list(&query.filter(caller)?, query.cursor.as_deref()).await?;
        let mut listing = listing.ok_or_else(|| invalid("`cursor` is not the `next` of a page".into()))?;
        let (mut calls, mut scanned, mut exhausted) = (Vec::new(), 0, false);
        while calls.len() < limit && may_scan(scanned) && !exhausted {
            let mut candidates = Vec::new();
            while candidates.len() < limit - calls.len() && may_scan(scanned) && !exhausted {
                scanned += 1;
                match listing.next().await?.filter(|call| !query.is_too_old(call)) {
                    Some(call) => candidates.extend(query.matches_envelope(caller, &call).then_some(call)),
                    None => exhausted = true,
                }
            }
            let summaries = stream::iter(candidates).map(|call| self.summary(caller, query, call)).buffered(AT_ONCE);
            calls.extend(summaries.try_collect::<Vec<_>>().await?.into_iter().flatten());
        }
        Ok(CallPage { calls, next: listing.cursor().filter(|_| !exhausted) })
    }

    async fn summary(
        &self,
        caller: &Caller,
        query: &CallQuery,
        envelope: Envelope,
    ) -> Result<Option<CallSummary>, CallError> {
        let head = match self.bus.settled_head(&envelope).await {
            Ok(head) if query.matches_state(&head) => head,
            Ok(_) | Err(Error::Gone) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        if query.awaiting_approval && !self.bus.awaits_decision(&envelope).await? {
            return Ok(None);
        }
        let state = head.state();
        let call = match head.ending() {
            // A large result is not worth loading for a list.
            Some(ending) if state.error.is_none() && !ending.events.is_inline() => {
                Call::succeeded(&envelope, state.attempts, toolfleet_protocol::Json::null())
            }
            _ => LinkMask::of(caller).call(self.call_at(&envelope, &head).await?).await?.parse().await?,
        };
        Ok(Some(CallSummary::new(envelope, &head, Call { data: None, ..call })))
    }

    /// Cancels every unfinished call that matches, and tells how many that were.
    pub async fn cancel_all(&self, caller: &Caller, query: &CallQuery) -> Result<u64, CallError> {
        caller.require_writer()?;
        self.interrupt_all(
            query.filter(caller)?,
            Interruption::Cancelled,
            |call| query.matches_envelope(caller, call),
            |head| query.matches_state(head),
        )
        .await
    }

    pub(super) async fn interrupt_all(
        &self,
        filter: CallFilter,
        why: Interruption,
        matches_envelope: impl Fn(&Envelope) -> bool,
        matches_state: impl Fn(&Head) -> bool,
    ) -> Result<u64, CallError> {
        let (survey, matches_state) = (self.bus.fresh_survey().await?, &matches_state);
        let interrupt = |call: Envelope| async move {
            if filter.only_held && !self.bus.awaits_decision(&call).await? {
                return Ok(0);
            }
            match self.bus.head(&call).await {
                Ok(head) if head.ending().is_none() && matches_state(&head) => {
                    self.bus.interrupt(&call, why).await.map(|_| 1)
                }
                Ok(_) | Err(Error::Gone) => Ok(0),
                Err(error) => Err(error),
            }
        };
        let (began_at, mut ended) = (Timestamp::now(), 0);
        // An approved call is in two lanes. The second time that it is met, it has ended.
        for load in survey.all_lanes() {
            if load.unfinished() > 0 && filter.matches(&load.lane) {
                let calls = self.bus.open_entries(load).map_ok(|entry| entry.envelope);
                // Calls that keep coming must not keep this going.
                let calls = calls
                    .try_take_while(|call| future::ready(Ok(call.accepted_at <= began_at + Duration::from_secs(1))));
                let calls = calls.try_filter(|call| future::ready(matches_envelope(call)));
                ended += calls
                    .map_ok(interrupt)
                    .try_buffer_unordered(AT_ONCE)
                    .try_fold(0, |sum, one| future::ok(sum + one))
                    .await?;
            }
        }
        Ok(ended)
    }
}
