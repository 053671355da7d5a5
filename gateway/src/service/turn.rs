//! Runs the tool calls of a model's turn, so that sending the turn again repeats no write.

use std::sync::Arc;

use futures::future;
use toolfleet_protocol::{Call, CallError, Code, Effect, Envelope, Json, lifecycle::State};

use super::{Caller, Output, Refusal, Resolved, Service, Submission, Watch, unanswered::Receipt};

const MOST_CALLS: usize = 128;
/// How much of large results one turn gives. No provider takes a larger request.
const RESULT_BYTES: usize = 32 << 20;
/// A turn that holds less than this takes one more result of any size.
const LITTLE: usize = 1 << 20;

/// A call as a model asked for it.
pub struct ModelCall {
    pub id: Option<String>,
    pub name: String,
    pub arguments: Result<Option<Json>, CallError>,
}

/// A call of the turn that has ended.
enum Ended {
    Small(Output, Option<Receipt>),
    /// Not loaded yet, and of this size.
    Large(Box<Watch>, usize, State),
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
        // Reading on in a result loads all of it, so the gateway's own tools take turns.
        let resolving = tokio::sync::Mutex::new(());
        let run = async |call: &ModelCall, key| -> Result<Ended, Refusal> {
            let submission = |arguments| Submission { arguments, retry_key: Some(key), ..shared.clone() };
            let resolved = {
                let _one_at_a_time = resolving.lock().await;
                self.resolve(caller, &call.name, call.arguments.clone()?).await
            };
            let mut watch = match resolved {
                Resolved::Answered(output) => return Ok(Ended::Small(output, None)),
                Resolved::Refused { name, arguments, .. } => self.submit(caller, &name, submission(arguments)).await?,
                Resolved::Call { tool, arguments } => {
                    self.submit_from_turn(caller, &tool.definition.slug, submission(arguments)).await?
                }
            };
            Ok(match watch.large_ending().await {
                Some((size, state)) => Ended::Large(Box::new(watch), size, state),
                None => {
                    let (output, receipt) = load(caller, watch).await;
                    Ended::Small(output, receipt)
                }
            })
        };
        let ended = future::join_all(calls.iter().zip(keys).map(|(call, key)| run(call, key))).await;
        // Such a write may have run when the turn was first sent, so the model must not hear that it did not.
        let mut refusals = ended.iter().filter_map(|ended| ended.as_ref().err().map(Refusal::error));
        if let Some(unavailable) = refusals.find(|error| error.code == Code::Unavailable) {
            return Err(unavailable.clone());
        }
        Ok(gather(caller, ended).await)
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

/// Loads the large results one by one, while they fit.
async fn gather(caller: &Caller, ended: Vec<Result<Ended, Refusal>>) -> Vec<Output> {
    let (mut outputs, mut receipts, mut held) = (Vec::new(), Vec::new(), 0);
    for ended in ended {
        let (output, receipt) = match ended {
            Err(refusal) => ((*refusal.0).into(), None),
            Ok(Ended::Small(output, receipt)) => (output, receipt),
            Ok(Ended::Large(watch, size, _)) if held < LITTLE || held + size <= RESULT_BYTES => {
                let (output, receipt) = load(caller, *watch).await;
                held += output.size();
                (output, receipt)
            }
            Ok(Ended::Large(mut watch, size, state)) => (left_out(watch.envelope(), size, &state), watch.left_unread()),
        };
        outputs.push(output);
        receipts.extend(receipt);
    }
    receipts.iter().for_each(Receipt::deliver);
    outputs
}

/// Also gives the receipt of a write, which is only delivered with the whole turn.
async fn load(caller: &Caller, mut watch: Watch) -> (Output, Option<Receipt>) {
    let receipt = watch.take_receipt();
    let ending = watch.ending().await;
    let receipt = receipt.filter(|_| ending.is_ok());
    (caller.output(ending), receipt)
}

/// Says how a call ended, in place of its result.
fn left_out(call: &Envelope, size: usize, state: &State) -> Output {
    let note = format!(
        "the {size} bytes of its output are left out, since the results of one turn are limited to {} MiB; \
         they can be read from call {}",
        RESULT_BYTES >> 20,
        call.id
    );
    let warning = if call.effect == Effect::Write { "; the write may have taken effect" } else { "" };
    Output::from(match state.error {
        None => Call::succeeded(call, state.attempts, Json::of(&format!("[The call succeeded, but {note}]"))),
        Some(code) => {
            Call::failed(call, state.attempts, CallError::new(code, format!("the call failed, and {note}{warning}")))
        }
    })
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
