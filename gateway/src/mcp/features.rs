//! Requests about resources, prompts and logging, which MCP servers behind the fleet answer.

use std::ops::ControlFlow;

use axum::{http::HeaderMap, response::Response};
use indexmap::IndexMap;
use rmcp::{ErrorData, model::ErrorCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolfleet_protocol::{Call, Json};

use super::{
    cancellation::cancellation,
    errors::protocol_error,
    follow::{Stop, next_stop},
    input::Rounds,
    links, list_items,
    message::Responses,
    reply::McpReply,
    request::{LIST_TTL_MS, McpRequest},
    session,
};
use crate::{
    http::headers::lenient_text,
    service::{
        calls::CallJson,
        mcp_servers::{self, Directory, FeatureKind, ListKind, McpClient, Target, Unanswered},
        refusal::Refusal,
    },
};

/// The `params` of all these requests. rmcp has checked that each has its own.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FeatureParams {
    cursor: Option<String>,
    uri: String,
    name: String,
    pub arguments: Option<Json>,
    #[serde(rename = "ref")]
    reference: Value,
    argument: Value,
    context: Value,
    level: String,
    request_state: Option<String>,
    input_responses: Option<Responses>,
    pub notifications: Value,
}

impl FeatureParams {
    pub fn of(message: &[u8]) -> Result<Self, ErrorData> {
        #[derive(Deserialize)]
        struct Message {
            params: Option<FeatureParams>,
        }
        let message = serde_json::from_slice::<Message>(message);
        Ok(message.map_err(|error| ErrorData::invalid_params(error.to_string(), None))?.params.unwrap_or_default())
    }
}

struct FeatureRequest {
    request: McpRequest,
    client: McpClient,
    params: FeatureParams,
    session: Option<String>,
}

pub async fn answer(
    request: McpRequest,
    client: McpClient,
    (method, params): (String, FeatureParams),
    headers: &HeaderMap,
) -> Response {
    let (responder, cancelled) = (request.responder(), cancellation(&request, headers));
    let session = lenient_text(headers, session::HEADER).map(String::from);
    let feature = FeatureRequest { request, client, params, session };
    let reply = async move {
        let reply = tokio::select! {
            reply = feature.reply(&method) => reply,
            _ = cancelled => return None,
        };
        Some(reply.unwrap_or_else(|error| McpReply::Whole(feature.request.error_reply(error).into())))
    };
    responder.respond(Box::pin(reply)).await
}

impl FeatureRequest {
    async fn reply(&self, method: &str) -> Result<McpReply, ErrorData> {
        let result = match method {
            "resources/list" => self.list(ListKind::Resources).await?,
            "resources/templates/list" => self.list(ListKind::Templates).await?,
            "prompts/list" => self.list(ListKind::Prompts).await?,
            "resources/read" => return self.read_resource().await,
            "prompts/get" => return self.get_prompt().await,
            "completion/complete" => return self.complete().await,
            _ => self.change_session(method).await.map(|()| json!({}))?,
        };
        let budget = self.request.api.transport.memory.for_tenant(&self.client.caller.tenant);
        Ok(McpReply::Whole(budget.track(self.request.reply(result))))
    }

    async fn list(&self, kind: ListKind) -> Result<Value, ErrorData> {
        let cursor = self.params.cursor.as_deref();
        let page = mcp_servers::list(&self.request.api.servers.requests, &self.client, kind, cursor).await;
        let page = page.map_err(protocol_error)?;
        let items = page.items.into_iter().filter_map(|item| list_items::repaired(kind, item));
        let mut result = Map::from_iter([(kind.names().1.into(), items.collect())]);
        result.extend(page.next_cursor.map(|cursor| ("nextCursor".into(), cursor.into())));
        if !page.errors.is_empty() {
            result.insert("_meta".into(), json!({ "toolfleet/errors": page.errors }));
        }
        let ttl = if page.errors.is_empty() { LIST_TTL_MS } else { 0 };
        result.extend(self.request.revision_fields(Some(ttl)).map(|(name, value)| (name.into(), value)));
        Ok(result.into())
    }

    async fn read_resource(&self) -> Result<McpReply, ErrorData> {
        let uri = self.params.uri.clone();
        let targets = self.directory(FeatureKind::Resources).await?.resource_targets(&uri);
        let rename = move |Target { source, name, .. }: &Target, result: &mut IndexMap<String, Json>| {
            if *name != uri {
                links::rename_contents(result, |own| Some(source.qualified_uri(own)));
            }
        };
        self.relay(targets, "resources/read", |target| json!({ "uri": target.name }), rename).await
    }

    async fn get_prompt(&self) -> Result<McpReply, ErrorData> {
        let targets = self.directory(FeatureKind::Prompts).await?.prompt_targets(&self.params.name);
        let arguments = self.params.arguments.as_ref();
        let params = |target: &Target| without_nulls(json!({ "name": target.name, "arguments": arguments }));
        let resources = self.directory(FeatureKind::Resources).await?;
        let rename = move |target: &Target, result: &mut IndexMap<String, Json>| {
            links::rename_in_prompt(result, |uri| resources.renamed(target.source.server(), uri));
        };
        self.relay(targets, "prompts/get", params, rename).await
    }

    async fn complete(&self) -> Result<McpReply, ErrorData> {
        let FeatureParams { reference, argument, context, .. } = &self.params;
        let field = if reference["type"] == "ref/prompt" { "name" } else { "uri" };
        let name = reference[field].as_str().unwrap_or_default();
        let mut targets = match field {
            "name" => self.directory(FeatureKind::Prompts).await?.prompt_targets(name),
            _ => self.directory(FeatureKind::Resources).await?.resource_targets(name),
        };
        if targets.is_empty() {
            return Err(ErrorData::invalid_params(format!("there is no prompt or template `{name:.200}`"), None));
        }
        targets.retain(|target| target.source.listing().can_complete);
        if targets.is_empty() {
            let mut nothing = Map::from_iter([("completion".into(), json!({ "values": [] }))]);
            nothing.extend(self.request.revision_fields(None).map(|(name, value)| (name.into(), value)));
            return Ok(McpReply::Whole(self.request.reply(nothing).into()));
        }
        let params = |target: &Target| {
            let reference = json!({ "type": reference["type"], field: target.name });
            without_nulls(json!({ "ref": reference, "argument": argument, "context": context }))
        };
        self.relay(targets, "completion/complete", params, |_, _| {}).await
    }

    /// Answers with the result of the one server that has one, after `edit`.
    async fn relay(
        &self,
        targets: Vec<Target>,
        method: &'static str,
        params: impl Fn(&Target) -> Value,
        edit: impl FnOnce(&Target, &mut IndexMap<String, Json>) + Send + 'static,
    ) -> Result<McpReply, ErrorData> {
        let requests = &self.request.api.servers.requests;
        let mut targets = requests.plausible(&self.client, targets).await;
        let may_ask = self.request.is_modern && !self.client.features.is_empty() && method != "completion/complete";
        let (target, call) = if may_ask && targets.len() == 1 {
            let target = targets.remove(0);
            match self.next_round(&target, method, params(&target)).await? {
                ControlFlow::Break(input_required) => return Ok(input_required),
                ControlFlow::Continue(call) => (target, call),
            }
        } else {
            requests.ask_one_of(&self.client, targets, method, params).await.map_err(|why| self.error(why))?
        };
        let request = self.request.clone();
        let render = move |call: Call| {
            let Some(mut result) = call.data.and_then(|data| data.parse_as::<IndexMap<String, Json>>().ok()) else {
                let invalid = || ErrorData::internal_error("the MCP server's result is not an object", None);
                return request.error_reply(call.error.map_or_else(invalid, protocol_error));
            };
            edit(&target, &mut result);
            let ttl = result.shift_remove("ttlMs").and_then(|ttl| ttl.parse_as().ok()).unwrap_or(0);
            result.retain(|name, _| name != "resultType" && name != "cacheScope");
            let fields = request.revision_fields((method == "resources/read").then_some(ttl));
            result.extend(fields.map(|(name, value)| (name.into(), Json::of(&value))));
            request.reply(result)
        };
        Ok(McpReply::Whole(call.render(render).await))
    }

    /// Gives the call once it has succeeded, or breaks with the reply that asks the client for input.
    async fn next_round(
        &self,
        target: &Target,
        method: &str,
        params: Value,
    ) -> Result<ControlFlow<McpReply, CallJson>, ErrorData> {
        let (Self { request, client, .. }, rounds) = (self, Rounds::new(method, Some(&Json::of(&params))));
        let failed = |refusal: Refusal| self.error(Unanswered::Failed(refusal.0));
        let mut watch = match &self.params.request_state {
            Some(state) => rounds.resume(request, client.user(), state, self.params.input_responses.clone()).await?,
            None => request.api.servers.requests.start(client, &target.source, method, params).await.map_err(failed)?,
        };
        Ok(match next_stop(request, &mut watch, client.features).await {
            Stop::Outcome(outcome) => {
                ControlFlow::Continue(outcome.map_err(failed)?.into_success().await.map_err(failed)?)
            }
            Stop::Input(requests) => {
                watch.set_cancels_on_drop(false);
                ControlFlow::Break(McpReply::Whole(rounds.ask(request, watch.envelope(), &requests).into()))
            }
        })
    }

    /// Subscribes, unsubscribes or sets the log level, in a revision before 2026-07-28.
    async fn change_session(&self, method: &str) -> Result<(), ErrorData> {
        let (servers, FeatureParams { uri, level, .. }) = (&self.request.api.servers, &self.params);
        let no_session =
            || ErrorData::invalid_request("this needs the `Mcp-Session-Id` that `initialize` returned", None);
        let session = self.session.as_deref().ok_or_else(no_session)?;
        let mut added = Vec::new();
        if method == "resources/subscribe" {
            let directory = self.directory(FeatureKind::Resources).await?;
            let subscribed = mcp_servers::subscribe(&servers.requests, &self.client, &directory, uri).await;
            added = subscribed.map_err(|why| self.error(why))?;
        }
        let changed = servers.sessions.change(&self.client, session, |settings| {
            if method == "logging/setLevel" {
                settings.log_level = Some(level.clone());
            } else {
                settings.subscriptions.retain(|subscription| subscription.uri != *uri);
                settings.subscriptions.extend_from_slice(&added);
            }
        });
        changed.await.map_err(protocol_error)
    }

    async fn directory(&self, kind: FeatureKind) -> Result<Directory, ErrorData> {
        self.request.api.servers.requests.directory(&self.client.caller, kind).await.map_err(protocol_error)
    }

    fn error(&self, why: Unanswered) -> ErrorData {
        let FeatureParams { uri, name, .. } = &self.params;
        let mut error = match why {
            // The same whether or not a server that the agent may not use has it.
            Unanswered::NoServer if name.is_empty() => {
                ErrorData::resource_not_found(format!("this agent has no resource `{uri:.200}`"), None)
            }
            Unanswered::NoServer => ErrorData::invalid_params(format!("this agent has no prompt `{name:.200}`"), None),
            Unanswered::Failed(call) => {
                let Call { data, error, .. } = *call;
                let answered = data.and_then(|data| data.parse_as::<Value>().ok());
                let answered = answered.and_then(|data| ErrorData::deserialize(&data["error"]).ok());
                answered.unwrap_or_else(|| protocol_error(error.expect("a failed call has an error")))
            }
            Unanswered::Ambiguous(targets) => {
                let choice = |Target { source, name: own, .. }: &Target| match name.is_empty() {
                    true => format!("`{}`", source.qualified_uri(own)),
                    false => format!("`{}`", source.prompt_name(own)),
                };
                let choices = targets.iter().map(choice).collect::<Vec<_>>().join(" or ");
                ErrorData::invalid_params(format!("several servers have this: ask for {choices}"), None)
            }
        };
        let is_not_found = [ErrorCode::RESOURCE_NOT_FOUND, ErrorCode::INVALID_PARAMS].contains(&error.code);
        if is_not_found && !uri.is_empty() {
            error.data.get_or_insert(json!({})).as_object_mut().map(|data| data.insert("uri".into(), uri[..].into()));
        }
        if is_not_found && self.request.is_modern {
            error.code = ErrorCode::INVALID_PARAMS;
        }
        error
    }
}

fn without_nulls(mut params: Value) -> Value {
    params.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    params
}
