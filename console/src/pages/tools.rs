//! The catalog, and one tool.

use std::collections::HashMap;

use axum::{
    extract::Path,
    response::{IntoResponse, Redirect},
};
use minijinja::{context, value::Serde};
use toolfleet_protocol::{Definition, Json, Slug};

use super::fleet;
use crate::{
    charts, excerpt, paging,
    problem::{Problem, Result},
    schema_form::SchemaForm,
    visit::{Fields, Visit, done},
    wording::clip,
};

/// The largest arguments of an earlier call that the playground starts with.
const PREFILLED_BYTES: usize = 64 * 1024;

pub async fn list(visit: Visit) -> Result {
    let (status, listed) = (visit.service.status(&visit.caller).await?, visit.service.tools(&visit.caller).await?);
    let loads: HashMap<_, _> = status.tools.iter().map(|load| (&load.slug, load)).collect();
    let effect = visit.query.get("effect");
    let found = matching(&visit, listed.iter().map(|listed| &listed.definition))
        .filter(|tool| effect.is_none_or(|effect| effect == tool.effect.to_string()));
    let row = |tool: &Definition| context! { load => loads.get(&tool.slug).map(|it| fleet::load(it)), ..summary(tool) };
    visit
        .page("tools.html", context! { page => paging::page(&visit, found, row), problems => fleet::problems(&status) })
}

pub async fn show(visit: Visit, Path(slug): Path<String>) -> Result {
    let Visit { service, caller, .. } = &visit;
    let listed = service.tool(caller, &slug).await?;
    let (tool, demand) = (&listed.definition, service.demand(caller, &[&slug]).await?);
    let pauses = service.upstream_pauses(caller, Some(tool)).await?;
    let earlier = match visit.query.get("like") {
        Some(id) => Some(service.details(caller, id).await?),
        None => None,
    };
    let arguments = earlier.as_ref().map(|call| &call.arguments);
    if arguments.is_some_and(|arguments| arguments.as_str().len() > PREFILLED_BYTES) {
        return Err(Problem::invalid(format!("a form starts with at most {PREFILLED_BYTES} bytes of arguments")));
    }
    let content = context! {
        tool => Serde(tool),
        version => Serde(&listed.version),
        load => demand.tools.first().map(fleet::load),
        pauses => Serde(pauses),
        charts => charts::of(&service.history(caller)?, Some(&slug)),
        form => Serde(SchemaForm::new(&tool.input_schema, arguments)),
        earlier => earlier.as_ref().map(|call| {
            context! { tenant => &*call.summary.tenant, user_id => call.summary.user_id.as_deref() }
        }),
        schema => excerpt::of_json(&Json::of(&tool.input_schema)),
    };
    visit.page("tool.html", content)
}

pub async fn pause(visit: Visit, Path(slug): Path<Slug>, fields: Fields) -> Result {
    visit.service.pause(&visit.caller, &slug, fields.owned("reason")).await?;
    done(format!("tools/{slug}"), "paused")
}

pub async fn resume(visit: Visit, Path(slug): Path<Slug>, fields: Fields) -> Result {
    visit.caller.require_full_operator()?;
    let (shown, demand) = (fields.parse("since")?, visit.service.demand(&visit.caller, &[&slug]).await?);
    if demand.tools.iter().flat_map(|tool| &tool.paused).any(|pause| Some(pause.since) != shown) {
        return Err(Problem::invalid("the tool has been paused anew since this page was loaded. Load it again"));
    }
    visit.service.resume(&visit.caller, &slug).await?;
    done(format!("tools/{slug}"), "resumed")
}

pub async fn lift(visit: Visit, Path(id): Path<String>, fields: Fields) -> Result {
    let back_to = fields.parse::<Slug>("tool")?.map(|slug| format!("tools/{slug}"));
    visit.service.lift_upstream_pause(&visit.caller, &id).await?;
    back_to.map_or_else(|| Ok(Redirect::to("/console?done=lifted").into_response()), |page| done(page, "lifted"))
}

/// The tools that the visit searches for.
pub fn matching<'a, Tools: Iterator<Item = &'a Definition>>(
    visit: &Visit,
    tools: Tools,
) -> impl Iterator<Item = &'a Definition> + use<'a, Tools> {
    let matches = visit.search();
    tools.filter(move |tool| matches(&[&tool.slug, &tool.toolkit, &tool.description]))
}

/// What a list shows of a tool.
pub fn summary(tool: &Definition) -> minijinja::Value {
    context! {
        slug => &*tool.slug,
        toolkit => tool.toolkit.as_str(),
        description => clip(&tool.description, 160),
        effect => Serde(tool.effect),
    }
}
