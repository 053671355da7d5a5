//! Turns an MCP tool's result into a call's.

use serde::{Deserialize, Serialize};
use toolfleet_protocol::{Failure, Json};

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult {
    #[serde(default, deserialize_with = "null_as_empty")]
    content: Vec<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Json>,
    #[serde(skip_serializing)]
    is_error: Option<bool>,
    #[serde(skip_serializing)]
    result_type: Option<String>,
}

/// The data is `{"content", "structuredContent"}` as the server wrote them, of a failure too.
pub fn interpret(result: &str) -> Result<Json, Failure> {
    let result: ToolResult = serde_json::from_str(result)
        .map_err(|error| Failure::failed(format!("the MCP server's result is not valid: {error}")))?;
    if let Some(kind) = result.result_type.as_deref().filter(|kind| *kind != "complete") {
        return Err(Failure::failed(format!("the MCP server answered `{kind}`: only a complete result can be used")));
    }
    let data = Json::of(&result);
    if result.is_error == Some(true) { Err(Failure::failed(result.as_text()).with_data(data)) } else { Ok(data) }
}

impl ToolResult {
    fn as_text(&self) -> String {
        #[derive(Deserialize)]
        struct Text {
            text: String,
        }
        let texts: Vec<_> = self.content.iter().filter_map(|block| Some(block.parse_as::<Text>().ok()?.text)).collect();
        match (texts.join("\n"), &self.structured_content) {
            (text, _) if !text.trim().is_empty() => text,
            (_, Some(structure)) => structure.to_string(),
            _ => "the MCP tool failed without saying why".into(),
        }
    }
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<Json>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
