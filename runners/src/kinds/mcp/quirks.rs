//! Mends the handshakes and tool lists that rmcp would refuse whole for one mistake.

use std::collections::HashSet;

use indexmap::IndexMap;
use memchr::memmem;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        Implementation, InitializeResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities,
        ServerJsonRpcMessage, ServerResult, Tool, ToolAnnotations,
    },
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::calls::{McpCalls, Replacement};

/// A server's message as rmcp should get it. `None` for text that is not a message.
pub async fn read(calls: &McpCalls, text: &[u8]) -> Option<ServerJsonRpcMessage> {
    match calls.incoming(text).await {
        // rmcp reads a result by trying every kind in turn.
        Some(Replacement::EmptyResult(id)) => Some(ServerJsonRpcMessage::response(ServerResult::empty(()), id)),
        instead => serde_json::from_slice(mended(text, instead).as_ref().map_or(text, String::as_bytes)).ok(),
    }
}

/// The text that rmcp should get, if it differs.
pub async fn replacement(calls: &McpCalls, text: &[u8]) -> Option<String> {
    mended(text, calls.incoming(text).await)
}

fn mended(text: &[u8], instead: Option<Replacement>) -> Option<String> {
    match instead {
        None => mend(text),
        Some(Replacement::Text(text)) => mend(text.as_bytes()).or(Some(text)),
        Some(Replacement::EmptyResult(id)) => Some(json!({ "jsonrpc": "2.0", "id": id, "result": {} }).to_string()),
    }
}

/// Ends at a cursor that is empty or has been seen, as some servers always send one. A repeated tool counts once.
pub async fn list_tools(server: &Peer<RoleClient>, max_pages: usize) -> Result<Vec<Tool>, ServiceError> {
    let (mut tools, mut seen, mut cursor) = (IndexMap::new(), HashSet::new(), None);
    for _ in 0..max_pages {
        let page = server.list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor))).await?;
        tools.extend(page.tools.into_iter().map(|tool| (tool.name.clone(), tool)));
        cursor = page.next_cursor.filter(|next| !next.is_empty() && seen.insert(next.clone()));
        if cursor.is_none() {
            return Ok(tools.into_values().collect());
        }
    }
    Err(ServiceError::ListPaginationExceeded { max_pages })
}

fn mend(text: &[u8]) -> Option<String> {
    ["\"tools\"", "\"protocolVersion\""].into_iter().find(|key| memmem::find(text, key.as_bytes()).is_some())?;
    let mut message: Value = serde_json::from_slice(text).ok()?;
    let result = message.get_mut("result")?.as_object_mut()?;
    if result.contains_key("protocolVersion") {
        mend_handshake(result);
    } else {
        let tools = result.get_mut("tools")?;
        *tools = tools.as_array_mut().into_iter().flatten().filter_map(|tool| mend_tool(tool.take())).collect();
        if let Some(cursor) = result.get_mut("nextCursor").filter(|cursor| !cursor.is_string()) {
            *cursor = cursor.as_number().map(ToString::to_string).into();
        }
    }
    message["jsonrpc"] = "2.0".into();
    Some(message.to_string())
}

fn mend_handshake(result: &mut Map<String, Value>) {
    // Such as 2024-10-07, which came before the first revision.
    if !ProtocolVersion::KNOWN_VERSIONS.iter().any(|known| result["protocolVersion"] == known.as_str())
        && result["protocolVersion"].as_str() < Some(ProtocolVersion::LATEST.as_str())
    {
        result["protocolVersion"] = json!(ProtocolVersion::V_2024_11_05);
    }
    let mut offers = result.get("capabilities").cloned().unwrap_or_default();
    // As in `"tools": true`, or PHP's `"tools": []`.
    let loose = offers.as_object_mut().into_iter().flat_map(Map::values_mut).filter(|it| *it == true || it.is_array());
    loose.for_each(|offer| *offer = json!({}));
    let info = result.get("serverInfo").cloned().unwrap_or_default();
    let required = json!({
        "protocolVersion": result["protocolVersion"],
        "capabilities": readable_part::<ServerCapabilities>(offers, json!({})),
        "serverInfo": readable_part::<Implementation>(info, json!({ "name": "", "version": "" })),
    });
    result.retain(|name, _| required.get(name).is_none());
    *result = readable_part::<InitializeResult>(std::mem::take(result).into(), required);
}

fn mend_tool(mut tool: Value) -> Option<Value> {
    let Some(name) = tool["name"].as_str().filter(|name| !name.is_empty()).map(String::from) else {
        tracing::warn!("an MCP server lists a tool that has no name");
        return None;
    };
    let written = ["inputSchema", "input_schema", "parameters"].into_iter().find_map(|key| tool.get(key));
    let written = written.and_then(|it| it.as_str().map_or(Some(it.clone()), |text| text.parse().ok()));
    let mut schema = written.filter(Value::is_object).unwrap_or(json!({}));
    // Only its properties, without the object around them.
    let is_property = |(name, part): (&String, &Value)| part["type"].is_string() && !name.ends_with("roperties");
    if schema.as_object().is_some_and(|fields| !fields.is_empty() && fields.iter().all(is_property)) {
        schema = json!({ "properties": schema });
    }
    schema["type"] = "object".into();
    tool["inputSchema"] = schema;
    if let Some(hints) = tool.get_mut("annotations") {
        *hints = readable_part::<ToolAnnotations>(hints.take(), json!({})).into();
    }
    Some(readable_part::<Tool>(tool, json!({ "name": name, "inputSchema": {} })).into())
}

/// The fields of `least`, and over them each field of `given` with which a `T` can still be read.
fn readable_part<T: DeserializeOwned>(given: Value, least: Value) -> Map<String, Value> {
    let least = least.as_object().cloned().unwrap_or_default();
    let Value::Object(mut given) = given else { return least };
    given.retain(|name, value| {
        T::deserialize(least.clone().into_iter().chain([(name.clone(), value.clone())]).collect::<Map<_, _>>()).is_ok()
    });
    least.into_iter().chain(given).collect()
}
