//! Searching calls, and all that is known of one.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    extract::{Path, State},
    http::header,
    response::{IntoResponse, Redirect},
};
use futures::StreamExt;
use minijinja::{Value, context, value::Serde};
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use toolfleet_gateway::service::{CallQuery, Loading, Timeline};
use toolfleet_protocol::{CallId, Json};

use crate::{
    Console, excerpt,
    problem::{Problem, Result},
    visit::{Fields, Visit, done},
};

/// A page shows what a search has found by then, and `search.js` goes on from there.
const SEARCH_TIME: Duration = Duration::from_millis(80);
/// Of a call with more steps, the page shows the first and the last ones.
const STEPS_SHOWN: usize = 100;

pub async fn list(visit: Visit) -> Result {
    let filters = &visit.query;
    if let Some(id) = filters.get("tool").and_then(|text| text.parse::<CallId>().ok()) {
        return Ok(Redirect::to(&format!("/console/calls/{id}")).into_response());
    }
    let found = match query(filters) {
        Ok(query) => visit.service.calls_within(&visit.caller, &query, SEARCH_TIME).await.map_err(Problem::from),
        Err(problem) => Err(problem),
    };
    let content = match found {
        Ok(page) => Serde(page).into(),
        Err(problem) => context! { problem => problem.message() },
    };
    visit.page("calls.html", content)
}

pub fn query(filters: &Fields) -> Result<CallQuery> {
    let mut query = CallQuery {
        tool: filters.parse("tool")?,
        tenant: Some(filters.get("tenant").unwrap_or("*").into()),
        agent: filters.owned("agent"),
        user_id: filters.owned("user_id"),
        session_id: filters.owned("session_id"),
        since: filters.duration("since")?,
        cursor: filters.owned("cursor"),
        ..CallQuery::default()
    };
    match filters.get("outcome") {
        None => {}
        Some("succeeded") => query.successful = Some(true),
        Some("failed") => query.successful = Some(false),
        Some(status @ ("queued" | "running")) => query.status = Some(named(status)?),
        Some(code) => query.error = Some(named(code)?),
    }
    Ok(query)
}

fn named<T: DeserializeOwned>(name: &str) -> Result<T> {
    T::deserialize(name.into_deserializer()).map_err(|why: value::Error| Problem::invalid(why))
}

pub async fn show(visit: Visit, State(console): State<Console>, Path(id): Path<String>) -> Result {
    let Timeline { mut summary, arguments, course } = visit.service.timeline(&visit.caller, &id).await?;
    let ends = course.steps.iter().skip(1).map(|next| Some(next.from)).chain([summary.finished_at]);
    let is_shown = |index: &usize| *index < STEPS_SHOWN / 2 || index + STEPS_SHOWN / 2 >= course.steps.len();
    let steps = course.steps.iter().zip(ends).enumerate().filter(|(index, _)| is_shown(index));
    let steps: Vec<_> =
        steps.map(|(_, (step, end))| context! { end => Serde(end), ..Value::from(Serde(step)) }).collect();
    let (is_abridged, output_is_cut) = (course.is_abridged || steps.len() < course.steps.len(), course.output_is_cut());
    let output: String = course.output.into_iter().map(excerpt::chunk_text).collect();
    let data = summary.call.data.take();
    // A command's result is its output again.
    let is_result = |data: &Json| !output_is_cut && *data == Json::of(&output);
    let has_output = !output.is_empty() && !data.as_ref().is_some_and(is_result);
    let content = context! {
        steps,
        is_abridged,
        arguments => excerpt::of_json(&arguments),
        output => has_output.then(|| excerpt::of_text(&output, output_is_cut)),
        result => data.as_ref().map(excerpt::of_json),
        trace_url => console.trace_url.zip(summary.trace_id.as_ref()).map(|(url, id)| url.of(id)),
        reruns => Serde(visit.service.reruns(&summary).await?),
        call => Serde(&summary),
    };
    visit.page("call.html", content)
}

/// All of a part of which the page shows only the start.
pub async fn download(visit: Visit, Path((id, part)): Path<(CallId, String)>) -> Result {
    let (Visit { service, caller, .. }, id) = (&visit, id.as_str());
    let counted = |json: Json| service.share(&caller.tenant).count(json.into_string().into()).into();
    let body = match part.as_str() {
        "arguments.json" => counted(service.details(caller, id).await?.arguments),
        "result.json" => counted(service.call(caller, id).await?.parse().await?.data.unwrap_or_else(Json::null)),
        "events.ndjson" => {
            let batches = service.watch(caller, id).await?.events(None, Loading::InParts).await?;
            Body::from_stream(batches.map(|batch| Ok::<_, Infallible>(batch.into_lines())))
        }
        _ => return Err(Problem::not_found("a call has no such part")),
    };
    let file = format!("attachment; filename=\"{id}-{part}\"");
    Ok(([(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &file)], body)
        .into_response())
}

pub async fn cancel(visit: Visit, Path(id): Path<CallId>) -> Result {
    visit.service.cancel(&visit.caller, id.as_str()).await?;
    done(format!("calls/{id}"), "ended")
}

pub async fn rerun(visit: Visit, Path(id): Path<String>, fields: Fields) -> Result {
    let watch = visit.service.rerun_after(&visit.caller, &id, fields.parse("reruns")?.unwrap_or(0)).await?;
    done(format!("calls/{}", watch.envelope().id), "rerun")
}
