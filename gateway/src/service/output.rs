//! A call's ending as a model should see it, for MCP and the providers' formats alike.

use std::borrow::Cow;

use rmcp::model::{ContentBlock, ResourceContents};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use toolfleet_protocol::{Call, CallError, CallId, Code, Json};

#[derive(Debug, Default)]
pub struct Output {
    pub id: Option<CallId>,
    /// Where there is an error, it is also worded in the first block.
    pub error: Option<CallError>,
    pub blocks: Vec<ContentBlock>,
    pub structured: Option<Json>,
}

/// A piece of an output, for a reader that takes only text and some types of media.
pub enum Part<'a> {
    Text(Cow<'a, str>),
    Media { media_type: &'a str, base64: &'a str },
}

/// The `data` of a tool that speaks MCP. Other objects with a `content` list have other fields too.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct McpResult {
    content: Vec<ContentBlock>,
    structured_content: Option<Json>,
    is_error: Option<bool>,
    #[serde(rename = "_meta")]
    _meta: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Binary {
    media_type: String,
    base64: String,
}

impl From<Call> for Output {
    fn from(Call { id, data, error, .. }: Call) -> Self {
        let mut output = Self { id, ..Self::default() };
        match data {
            Some(data) => output.take_in(data, error.is_none()),
            None if error.is_none() => output.take_in(Json::null(), true),
            None => {}
        }
        let error = error.or(output.error.take());
        if let Some(error) = &error {
            output.blocks.retain(|block| !block.as_text().is_some_and(|it| error.message.contains(&it.text)));
            output.blocks.insert(0, ContentBlock::text(format!("Error ({}): {}", error.code, error.message)));
        }
        Self { error, ..output }
    }
}

impl From<CallError> for Output {
    fn from(error: CallError) -> Self {
        Call::refused(None, error).into()
    }
}

impl Output {
    pub fn of_data(data: Json) -> Self {
        let mut output = Self::default();
        output.take_in(data, true);
        output
    }

    fn take_in(&mut self, data: Json, is_result: bool) {
        let text = data.as_str();
        let is_object = text.starts_with('{');
        if let Some(text) = text.starts_with('"').then(|| data.parse_as::<String>().ok()).flatten() {
            self.blocks.push(ContentBlock::text(text));
        } else if is_object
            && text.contains(r#""content":["#)
            && let Ok(result) = data.parse_as::<McpResult>()
        {
            (self.blocks, self.structured) = (result.content, result.structured_content);
            // Any kind of tool can give such a result, and only an MCP server's has failed its call.
            self.error = (result.is_error == Some(true))
                .then(|| CallError::new(Code::ToolFailed, "the tool's result says that it failed"));
            if let Some(structured) = self.structured.as_ref().filter(|_| self.blocks.is_empty()) {
                self.blocks.push(ContentBlock::text(structured.as_str()));
            }
        } else if is_object
            && text.contains(r#""base64":"#)
            && let Ok(binary) = data.parse_as::<Binary>()
        {
            self.blocks.push(binary.into_block(self.id));
        } else {
            self.blocks.push(ContentBlock::text(text));
            // What comes beside an error need not fit the tool's output schema.
            self.structured = (is_result && text != "null").then_some(data);
        }
    }

    /// For `data` that is surely shown as it is, judging by how it starts: a value that would be shown the same way.
    pub fn stand_in(start: &[u8], text: &str) -> Option<Json> {
        // Those of `McpResult` and `Binary`, which have no others.
        let fields = ["content", "structuredContent", "isError", "_meta", "media_type", "base64"];
        match start {
            [b'"', ..] => Some(Json::of(text)),
            [b'[', ..] => Some(Json::of(&[text])),
            [b'{', b'"', rest @ ..]
                if !fields.iter().any(|field| rest.starts_with(format!("{field}\"").as_bytes())) =>
            {
                Some(Json::of(&serde_json::json!({ text: null })))
            }
            _ => None,
        }
    }

    /// The structured result, if it is all that there is.
    pub fn only_json(&self) -> Option<&Json> {
        let [ContentBlock::Text(only)] = &self.blocks[..] else { return None };
        self.structured.as_ref().filter(|json| json.as_str() == only.text)
    }

    /// Media that is not of one of the `media_types` is named in its place.
    pub fn parts(&self, media_types: &[&str]) -> Vec<Part<'_>> {
        let part = |block| match Part::of(block) {
            Part::Media { media_type, base64 } if !media_types.contains(&media_type) => {
                let bytes = base64.trim_end_matches('=').len() * 3 / 4;
                Part::Text(format!("[{bytes} bytes of {media_type}, which cannot be shown here]").into())
            }
            part => part,
        };
        let structured = self.structured.as_ref().filter(|json| !self.blocks.iter().any(|block| mirrors(block, json)));
        self.blocks.iter().map(part).chain(structured.map(|json| Part::Text(json.as_str().into()))).collect()
    }

    /// All the text, for a reader that gets media of the `media_types` some other way.
    pub fn text(&self, media_types: &[&str]) -> String {
        joined(self.parts(media_types))
    }

    /// One string if there is only text, and else a list of what `convert` makes of each part.
    pub fn text_or_parts(&self, media_types: &[&str], convert: impl Fn(Part) -> Value) -> Value {
        let parts = self.parts(media_types);
        if parts.iter().all(|part| matches!(part, Part::Text(_))) {
            return joined(parts).into();
        }
        parts
            .into_iter()
            .filter(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()))
            .map(convert)
            .collect()
    }

    /// The bytes of its text and media.
    pub(super) fn size(&self) -> usize {
        let size = |block| match Part::of(block) {
            Part::Text(text) => text.len(),
            Part::Media { base64, .. } => base64.len(),
        };
        self.blocks.iter().map(size).sum()
    }

    /// The text alone, which is what an agent's budget counts.
    pub(super) fn prose(&self) -> String {
        let media = self.blocks.iter().filter_map(|block| Part::of(block).media_type());
        self.text(&media.collect::<Vec<_>>())
    }
}

impl<'a> Part<'a> {
    pub(super) fn of(block: &'a ContentBlock) -> Self {
        let media = |media_type: &'a str, base64| Self::Media {
            media_type: media_type.split(';').next().unwrap_or_default().trim(),
            base64,
        };
        let as_json = || Self::Text(Json::of(block).into_string().into());
        match block {
            ContentBlock::Text(text) => Self::Text(text.text.as_str().into()),
            ContentBlock::Image(image) => media(&image.mime_type, &image.data),
            ContentBlock::Audio(audio) => media(&audio.mime_type, &audio.data),
            ContentBlock::Resource(embedded) => match &embedded.resource {
                ResourceContents::TextResourceContents { text, .. } => Self::Text(text.into()),
                ResourceContents::BlobResourceContents { mime_type, blob, .. } => {
                    media(mime_type.as_deref().unwrap_or("application/octet-stream"), blob)
                }
                _ => as_json(),
            },
            _ => as_json(),
        }
    }

    pub(super) fn media_type(&self) -> Option<&'a str> {
        if let Self::Media { media_type, .. } = self { Some(media_type) } else { None }
    }
}

impl Binary {
    fn into_block(self, call: Option<CallId>) -> ContentBlock {
        let Self { media_type, base64 } = self;
        match media_type.split_once('/') {
            Some(("image", _)) => ContentBlock::image(base64, media_type),
            Some(("audio", _)) => ContentBlock::audio(base64, media_type),
            _ => {
                let uri = format!("toolfleet://calls/{}", call.as_ref().map_or("", CallId::as_str));
                ContentBlock::resource(ResourceContents::blob(base64, uri).with_mime_type(media_type))
            }
        }
    }
}

fn joined(parts: Vec<Part>) -> String {
    let texts = parts.into_iter().filter_map(|part| if let Part::Text(text) = part { Some(text) } else { None });
    texts.collect::<Vec<_>>().join("\n")
}

/// Whether a block already says what `structured` does: as JSON, or as the one field that MCP servers wrap text in.
fn mirrors(block: &ContentBlock, structured: &Json) -> bool {
    let Some(text) = block.as_text().map(|block| block.text.as_str()) else { return false };
    let is_same_json = || text.parse::<Json>().is_ok_and(|json| json.fingerprint() == structured.fingerprint());
    let is_wrapped = || {
        let fields = structured.parse_as::<std::collections::HashMap<String, Box<RawValue>>>().unwrap_or_default();
        let holds_it = |field: &RawValue| serde_json::from_str::<String>(field.get()).is_ok_and(|field| field == text);
        fields.len() == 1 && fields.values().any(|field| holds_it(field))
    };
    text.contains(structured.as_str()) || is_same_json() || is_wrapped()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_of(data: &str, error: Option<&str>) -> String {
        let error = error.map(|message| CallError::new(Code::ToolFailed, message));
        let call = Call::refused(None, CallError::new(Code::Timeout, ""));
        let output = Output::from(Call { data: data.parse().ok(), error: error.clone(), ..call });
        assert_eq!((&output.error, output.structured.is_some()), (&error, data.contains("structuredContent")));
        output.text(&[])
    }

    #[test]
    fn structure_survives_beside_an_error_and_nothing_is_said_twice() {
        let busy = r#"{"content":[],"structuredContent":{"code":"BUSY"}}"#;
        assert_eq!(text_of(busy, Some("no")), "Error (tool_failed): no\n{\"code\":\"BUSY\"}");
        assert_eq!(text_of(busy, Some(r#"{"code":"BUSY"}"#)), r#"Error (tool_failed): {"code":"BUSY"}"#);
        let texts = r#"{"content":[{"type":"text","text":"Full."},{"type":"text","text":"Try later."}]}"#;
        assert_eq!(text_of(texts, Some("Full.\nTry later.")), "Error (tool_failed): Full.\nTry later.");
        let wrapped = r#"{"content":[{"type":"text","text":"a"}],"structuredContent":{"result":"a"}}"#;
        assert_eq!(text_of(wrapped, None), "a");
    }
}
