//! Finding the call that a request already made, when a new one would be refused because its tool is gone or changed.

use std::sync::Arc;

use toolfleet_protocol::{CallError, CallId, Code, Effect, Envelope, Json, Slug};

use super::{Caller, Refusal, Service, Submission, Watch, unanswered::KeylessWrite};

impl Service {
    /// The call that `submission` repeats, and else the `refusal`. A refusal alone would say that nothing has run.
    pub async fn earlier_despite(
        self: &Arc<Self>,
        caller: &Caller,
        tool: &str,
        mut submission: Submission,
        refusal: CallError,
    ) -> Result<Watch, Refusal> {
        let (Code::Forbidden | Code::UnknownTool | Code::IdempotencyConflict, Ok(tool)) =
            (refusal.code, tool.parse::<Slug>())
        else {
            return Err(refusal.into());
        };
        if self.require_standing(caller).and(submission.check()).is_err() {
            return Err(refusal.into());
        }
        submission.user_id = caller.user(submission.user_id.take())?;
        // With no schema to mend them by, the arguments count as they were sent.
        let arguments = submission.arguments.take().unwrap_or_else(Json::empty_object);
        let fingerprint =
            self.share(&caller.tenant).process(arguments.as_str().len(), move || arguments.fingerprint()).await;
        let key = submission.idempotency_key.as_ref().or(submission.retry_key.as_ref());
        let own_id = key.map(|key| keyed_id(caller, &tool, submission.user_id.as_deref(), key));
        if submission.may_join
            && let write = KeylessWrite::new(caller, &tool, &submission, &fingerprint)
            && let Some(watch) = self.join_unanswered(&write, own_id).await?
        {
            return Ok(watch.kept_by(caller, Default::default()));
        }
        let Some(id) = own_id else { return Err(refusal.into()) };
        match self.journal.find(id).await?.map(|found| found.entry) {
            // A key that the gateway made is made of the arguments, however they were mended then.
            Some(entry) if submission.may_join || entry.envelope.fingerprint == Some(fingerprint) => {
                Ok(self.watch_entry(entry).await?.kept_by(caller, Default::default()))
            }
            Some(entry) => Err(key_conflict(&entry.envelope).into()),
            None => Err(refusal.into()),
        }
    }
}

/// The one id for an idempotency key.
pub(super) fn keyed_id(caller: &Caller, tool: &Slug, user: Option<&str>, key: &str) -> CallId {
    let agent = caller.agent.id.as_ref().unwrap_or(&caller.agent.name);
    CallId::keyed(&caller.tenant, agent, user.unwrap_or_default(), tool, key)
}

pub(super) fn key_conflict(earlier: &Envelope) -> CallError {
    let warning = if earlier.effect == Effect::Write { " and may have taken effect" } else { "" };
    let message = format!("this idempotency key belongs to call {}, which has other arguments{warning}", earlier.id);
    CallError::new(Code::IdempotencyConflict, message)
}
