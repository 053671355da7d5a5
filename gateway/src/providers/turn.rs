//! Reads a model's turn: a provider's whole response, or only the message in it.
//!
//! The providers' fields do not clash, so one set of types reads them all, in the spelling of the wire or of an SDK.

use serde::Deserialize;
use serde_json::value::RawValue;
use toolfleet_protocol::{CallError, Code, Json};

use super::Provider;
use crate::service::ModelCall;

pub struct Turn {
    pub provider: Provider,
    pub calls: Vec<ModelCall>,
    /// All besides its calls that tells this turn from another, and stays the same when it is sent again.
    pub marks: Vec<String>,
}

#[derive(Default, Deserialize)]
pub struct Body {
    #[serde(alias = "responseId", alias = "response_id")]
    id: Option<String>,
    #[serde(alias = "created_at", alias = "createTime", alias = "create_time")]
    created: Option<Json>,
    #[serde(alias = "usageMetadata", alias = "usage_metadata")]
    usage: Option<Usage>,
    role: Option<String>,
    stop_reason: Option<Json>,
    finish_reason: Option<Json>,
    choices: Option<Vec<Body>>,
    message: Option<Box<Body>>,
    tool_calls: Option<Vec<Item>>,
    output: Option<Vec<Item>>,
    candidates: Option<Vec<Body>>,
    parts: Option<Vec<Item>>,
    /// Text for OpenAI, blocks for Anthropic, and an object in Gemini's candidate.
    content: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Usage {
    #[serde(alias = "promptTokenCount", alias = "prompt_token_count")]
    prompt_tokens: Option<u64>,
    input_tokens: Option<u64>,
}

/// A tool call, a block, an output item or a part.
#[derive(Default, Deserialize)]
struct Item {
    #[serde(rename = "type")]
    kind: Option<String>,
    id: Option<String>,
    call_id: Option<String>,
    status: Option<String>,
    text: Option<String>,
    name: Option<String>,
    #[serde(alias = "input", alias = "args")]
    arguments: Option<Box<RawValue>>,
    #[serde(alias = "functionCall", alias = "function_call")]
    function: Option<Box<Item>>,
    custom: Option<Box<Item>>,
}

impl Turn {
    /// Without a `provider`, the turn's shape tells which it is.
    pub fn read(body: Body, provider: Option<Provider>) -> Result<Self, CallError> {
        let tokens = body.usage.as_ref().and_then(|usage| usage.prompt_tokens.or(usage.input_tokens));
        let mut marks = vec![Json::of(&(&body.id, &body.created, tokens)).into_string()];
        let was_cut_off = body.was_cut_off();
        let (shape, mut items) = body.items(false)?;
        if let Some(last) = items.last_mut().filter(|_| was_cut_off) {
            last.status = Some("incomplete".into());
        }
        marks.extend(items.iter_mut().filter_map(|item| item.text.take()));
        let is_call = |item: &Item| {
            item.function.is_some()
                || item.custom.is_some()
                || matches!(item.kind.as_deref(), Some("function_call" | "tool_use"))
        };
        let calls: Vec<_> = items.into_iter().filter(is_call).map(Item::into_call).collect();
        if provider.is_some_and(|named| named != shape) && !calls.is_empty() {
            return Err(invalid(format!("the turn is in the format {}, not the one named", Json::of(&shape))));
        }
        Ok(Self { provider: provider.unwrap_or(shape), calls, marks })
    }
}

impl Body {
    /// Whether a limit on tokens ended the output. Responses says so in each item, and Gemini gives only whole calls.
    fn was_cut_off(&self) -> bool {
        let of_choice = self.choices.iter().flatten().next().and_then(|first| first.finish_reason.as_ref());
        let reason = self.stop_reason.as_ref().or(of_choice);
        ["max_tokens", "model_context_window_exceeded", "length"].iter().any(|limit| reason == Some(&Json::of(limit)))
    }

    /// Of several choices or candidates, the first counts.
    ///
    /// `content` is kept as text, whose nesting no parser bounds. So it is not followed again `in_content`.
    fn items(self, in_content: bool) -> Result<(Provider, Vec<Item>), CallError> {
        let content = self.content.as_ref().map_or("null", |content| content.get());
        let unreadable = |error| invalid(format!("the turn's `content` is not valid: {error}"));
        Ok(match self {
            Self { choices: Some(all), .. } | Self { candidates: Some(all), .. } => {
                // A blocked answer has no content at all.
                let first = all.into_iter().next().filter(|it| it.message.is_some() || it.content.is_some());
                return first.map_or(Ok((Provider::Openai, Vec::new())), |first| first.items(in_content));
            }
            Self { message: Some(message), .. } => return message.items(in_content),
            Self { output: Some(items), .. } => (Provider::OpenaiResponses, items),
            Self { parts: Some(items), .. } => (Provider::Gemini, items),
            Self { tool_calls: Some(mut items), .. } => {
                items.insert(0, Item { text: serde_json::from_str(content).ok(), ..Item::default() });
                (Provider::Openai, items)
            }
            _ if content.starts_with('{') && !in_content => {
                return serde_json::from_str::<Self>(content).map_err(unreadable)?.items(true);
            }
            _ if content.starts_with('[') => (Provider::Anthropic, serde_json::from_str(content).map_err(unreadable)?),
            Self { role: Some(_), .. } => (Provider::Openai, Vec::new()),
            Self { usage: Some(_), .. } => (Provider::Gemini, Vec::new()),
            _ => {
                let fields = "`choices`, `tool_calls`, `output`, `content`, `candidates` or `parts`";
                return Err(invalid(format!("the body is not a model's response or message: it has no {fields}")));
            }
        })
    }
}

impl Item {
    fn into_call(mut self) -> ModelCall {
        let inner = self.function.take().or(self.custom.take()).unwrap_or_default();
        let arguments = match self.status.as_deref() {
            // What came before the cut may be valid, and yet half of an email.
            Some("incomplete") => Err("the model's output ended before this call did, so it was not run".to_owned()),
            _ => inner.arguments.or(self.arguments).map_or(Ok(None), arguments),
        };
        ModelCall {
            id: self.call_id.or(self.id).or(inner.id),
            name: inner.name.or(self.name).unwrap_or_default(),
            arguments: arguments.map_err(|why| CallError::new(Code::InvalidArguments, why)),
        }
    }
}

/// OpenAI gives arguments as text, which may be empty, or not JSON at all.
fn arguments(raw: Box<RawValue>) -> Result<Option<Json>, String> {
    let parsed = match serde_json::from_str::<String>(raw.get()) {
        Ok(text) if text.trim().is_empty() => return Ok(None),
        Ok(text) => text.parse(),
        Err(_) => Json::from_raw(raw),
    };
    parsed.map(Some).map_err(|error| format!("the arguments are not valid JSON: {error}"))
}

fn invalid(message: String) -> CallError {
    CallError::new(Code::InvalidRequest, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_the_call_that_a_token_limit_cut_is_refused() {
        let may_run = |body: Value| {
            let turn = Turn::read(serde_json::from_str(&body.to_string()).unwrap(), None).unwrap();
            turn.calls.iter().map(|call| call.arguments.is_ok()).collect::<Vec<_>>()
        };
        let call = json!({ "function": { "name": "purge", "arguments": "" } });
        let chat = |why| json!({ "choices": [{ "finish_reason": why, "message": { "tool_calls": [call, call] } }] });
        assert_eq!([may_run(chat("length")), may_run(chat("tool_calls"))], [[true, false], [true, true]]);
        let block = json!({ "type": "tool_use", "name": "purge", "input": {} });
        assert_eq!(may_run(json!({ "stop_reason": "model_context_window_exceeded", "content": [block] })), [false]);
    }

    #[test]
    fn content_within_content_is_refused_at_any_depth() {
        let read = |depth: usize| {
            let turn = format!(r#"{}{{"parts":[]}}{}"#, r#"{"content":"#.repeat(depth), "}".repeat(depth));
            Turn::read(serde_json::from_str(&turn).unwrap(), None).map(|turn| turn.provider).map_err(|error| error.code)
        };
        assert_eq!((read(1), read(50_000)), (Ok(Provider::Gemini), Err(Code::InvalidRequest)));
    }
}
