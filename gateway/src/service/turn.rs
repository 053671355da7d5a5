//! Runs the tool calls of a model's turn, so that sending the turn again repeats no write.

use std::sync::Arc;

use futures::future;
use toolfleet_protocol::{CallError, Code, Json};

use super::{Caller, Output, Refusal, Resolved, Service, Submission, Watch, unanswered::Receipt};

const MOST_CALLS: usize = 128;

/// A call as a model asked for it.
pub struct ModelCall {
    pub id: Option<String>,
    pub name: String,
    pub arguments: Result<Option<Json>, CallError>,
}

impl Service {
    /// Runs the calls at once, and gives an output for each. `marks` tell the turn from others with the same calls.
    pub async fn run_turn(
        self: &Arc<Self>,
        caller: &Caller,
        calls: &[ModelCall],
        marks: &[String],
        mut shared: Submission,
    ) -> Result<Vec<Output>, CallError> {
        if calls.len() > MOST_CALLS {
            let message = format!("the turn has {} tool calls, and the limit is {MOST_CALLS}", calls.len());
            return Err(CallError::new(Code::TooLarge, message));
        }
        shared.check()?;
        shared.may_join = shared.idempotency_key.is_none();
        let keys = keys(calls, shared.idempotency_key.take(), &(marks, &shared.session_id));
        let run = async |call: &ModelCall, key| -> Result<(Output, Option<Receipt>), Refusal> {
            let submission = |arguments| Submission { arguments, retry_key: Some(key), ..shared.clone() };
            let mut watch = match self.resolve(caller, &call.name, call.arguments.clone()?).await {
                Resolved::Answered(output) => return Ok((output, None)),
                Resolved::Refused { name, arguments, .. } => self.submit(caller, &name, submission(arguments)).await?,
                Resolved::Call { tool, arguments } => {
                    self.submit_from_turn(caller, &tool.definition.slug, submission(arguments)).await?
                }
            };
            let receipt = watch.take_receipt();
            let ending = watch.ending().await;
            let receipt = receipt.filter(|_| ending.is_ok());
            Ok((caller.output(ending), receipt))
        };
        let outputs = future::join_all(calls.iter().zip(keys).map(|(call, key)| run(call, key))).await;
        // Such a write may have run when the turn was first sent, so the model must not hear that it did not.
        let mut refusals = outputs.iter().filter_map(|output| output.as_ref().err().map(Refusal::error));
        if let Some(unavailable) = refusals.find(|error| error.code == Code::Unavailable) {
            return Err(unavailable.clone());
        }
        let deliver = |(output, receipt): (Output, Option<Receipt>)| {
            receipt.iter().for_each(Receipt::deliver);
            output
        };
        Ok(outputs.into_iter().map(|output| output.map_or_else(|refusal| (*refusal.0).into(), deliver)).collect())
    }

    /// A changed schema may mend the same arguments in another way, which is no reason to refuse a turn's own key.
    async fn submit_from_turn(
        self: &Arc<Self>,
        caller: &Caller,
        tool: &str,
        submission: Submission,
    ) -> Result<Watch, Refusal> {
        match self.submit(caller, tool, submission.clone()).await {
            Err(refusal) if refusal.error().code == Code::IdempotencyConflict => {
                Box::pin(self.earlier_despite(caller, tool, submission, refusal.error().clone())).await
            }
            submitted => submitted,
        }
    }
}

/// An idempotency key for each call: from the caller's key for the turn, or else from what the provider said.
fn keys(calls: &[ModelCall], turn_key: Option<String>, marks: &impl serde::Serialize) -> Vec<String> {
    let digest = |of: Json| format!("turn-{}", of.fingerprint());
    if let Some(turn_key) = turn_key {
        return (0..calls.len()).map(|place| digest(Json::of(&(&turn_key, place)))).collect();
    }
    let turn = Json::of(marks).fingerprint();
    let identity = |call: &ModelCall| {
        // A random id names the call by itself, also if only the message is sent again, without its response.
        let turn = (!call.id.as_deref().is_some_and(is_random)).then_some(&turn);
        digest(Json::of(&(turn, &call.id, &call.name, call.arguments.as_ref().ok())))
    };
    let identities: Vec<_> = calls.iter().map(identity).collect();
    // A model that asks for the same thing twice in one turn means twice.
    let repeats = |place: usize| identities[..place].iter().filter(|earlier| **earlier == identities[place]).count();
    identities.iter().enumerate().map(|(place, identity)| format!("{identity}-{}", repeats(place))).collect()
}

/// As OpenAI's and Anthropic's ids are, unlike `call_0` or `functions.send:0`.
fn is_random(id: &str) -> bool {
    let rest = id.strip_prefix("call_").or(id.strip_prefix("toolu_")).unwrap_or_default();
    let has = |class: fn(&u8) -> bool| rest.as_bytes().iter().any(class);
    let is_one_word = rest.bytes().all(|byte| byte.is_ascii_alphanumeric());
    rest.len() >= 22 && is_one_word && has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase)
}
