//! The forms in which model providers take tools, ask for calls and take their results.

mod anthropic;
mod gemini;
mod openai;
mod schema;
mod stop;
mod turn;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolfleet_protocol::Json;

pub use self::turn::Turn;
use crate::service::{OfferedTool, Output};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Provider {
    /// Chat Completions, which many other providers and local servers also speak.
    Openai,
    OpenaiResponses,
    Anthropic,
    Gemini,
}

impl Provider {
    /// The value for the `tools` field of a request. With `strict`, each tool whose schema allows it is strict.
    pub fn tools(self, tools: &[OfferedTool], strict: bool) -> Vec<Value> {
        match self {
            Self::Openai => tools.iter().map(|tool| openai::chat_tool(tool, strict)).collect(),
            Self::OpenaiResponses => tools.iter().map(|tool| openai::responses_tool(tool, strict)).collect(),
            Self::Anthropic => anthropic::tools(tools, strict),
            Self::Gemini => gemini::tools(tools),
        }
    }
}

impl Turn {
    /// The messages that answer this turn, given an output for each of its calls.
    pub fn messages(&self, outputs: &[Output]) -> Vec<Json> {
        let answers = self.calls.iter().zip(outputs);
        match self.provider {
            _ if outputs.is_empty() => Vec::new(),
            Provider::Openai => answers.map(|(call, output)| openai::chat_result(call, output)).collect(),
            Provider::OpenaiResponses => answers.map(|(call, output)| openai::responses_result(call, output)).collect(),
            Provider::Anthropic => vec![anthropic::results(answers)],
            Provider::Gemini => vec![gemini::results(answers)],
        }
    }
}

/// Providers take only choices that are text, numbers, booleans or null.
fn is_simple_enum(keyword: &str, value: &Value) -> bool {
    keyword == "enum" && value.as_array().is_some_and(|all| all.iter().all(|it| !it.is_array() && !it.is_object()))
}

/// The formats that both OpenAI and Anthropic can hold a model to.
fn is_common_format(keyword: &str, value: &Value) -> bool {
    let formats = ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid"];
    keyword == "format" && formats.iter().any(|format| value == format)
}
