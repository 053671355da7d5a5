//! Agents: their settings, their keys, and each tool's options.

use axum::extract::Path;
use minijinja::{Value, context, value::Serde};
use toolfleet_gateway::service::{AccountInfo, KeyRequest, Kind};
use toolfleet_protocol::{AccountName, AgentSettings, CallError, Code, Definition, Slug};

use super::tools;
use crate::{
    paging,
    problem::{Problem, Result},
    schema_form::SchemaForm,
    visit::{Fields, Visit, done},
};

pub async fn list(visit: Visit) -> Result {
    let (agents, matches) = (visit.service.accounts(&visit.caller, Kind::Agent).await?, visit.search());
    let is_found = |account: &&AccountInfo| {
        let Some(AgentSettings { tenant, display_name, .. }) = &account.agent else { return false };
        matches(&[&account.name, tenant.as_deref().unwrap_or_default(), display_name.as_deref().unwrap_or_default()])
    };
    let page = paging::page(&visit, agents.iter().filter(is_found), |agent| Serde(agent).into());
    visit.page("agents.html", context! { page })
}

pub async fn create(visit: Visit, fields: Fields) -> Result {
    visit.caller.require_full_operator()?;
    let name: AccountName = fields.parse("name")?.ok_or_else(|| Problem::invalid("an agent needs a name"))?;
    match visit.service.account(&visit.caller, Kind::Agent, &name).await {
        Ok(_) => return Err(CallError::new(Code::Conflict, format!("there is already an agent `{name}`")).into()),
        Err(error) if error.code != Code::NotFound => return Err(error.into()),
        Err(_) => {}
    }
    let settings = AgentSettings { tenant: fields.parse("tenant")?, ..edited(AgentSettings::default(), &fields)? };
    visit.service.put_agent(&visit.caller, &name, settings).await?;
    done(format!("agents/{name}"), "created")
}

pub async fn show(visit: Visit, Path(name): Path<AccountName>) -> Result {
    let account = visit.service.account(&visit.caller, Kind::Agent, &name).await?;
    let (settings, listed) = (account.agent.clone().unwrap_or_default(), visit.service.tools(&visit.caller).await?);
    let allowed = listed.iter().map(|listed| &listed.definition).filter(|tool| settings.tools.matches(&tool.slug));
    let row = |tool: &Definition| {
        let options = settings.options.get(&tool.slug).map(|options| options.as_str());
        context! { options, takes_options => tool.options_schema.is_some(), ..tools::summary(tool) }
    };
    let page = paging::page(&visit, tools::matching(&visit, allowed), row);
    visit.page("agent.html", context! { agent => Serde(&account), page })
}

pub async fn save(visit: Visit, Path(name): Path<AccountName>, fields: Fields) -> Result {
    let settings = edited(settings(&visit, &name).await?, &fields)?;
    visit.service.put_agent(&visit.caller, &name, settings).await?;
    done(format!("agents/{name}"), "saved")
}

pub async fn delete(visit: Visit, Path(name): Path<AccountName>) -> Result {
    visit.service.delete_account(&visit.caller, Kind::Agent, &name).await?;
    done("agents", "deleted")
}

pub async fn create_key(visit: Visit, Path(name): Path<AccountName>, fields: Fields) -> Result {
    let request = KeyRequest { user_id: fields.owned("user_id"), expires_in: fields.duration("expires_in")? };
    let key = visit.service.create_key(&visit.caller, Kind::Agent, &name, request).await?;
    visit.page("new_key.html", context! { name => &*name, key => Serde(key) })
}

pub async fn revoke_key(visit: Visit, Path((name, id)): Path<(AccountName, String)>) -> Result {
    visit.service.revoke_key(&visit.caller, Kind::Agent, &name, &id).await?;
    done(format!("agents/{name}"), "revoked")
}

pub async fn options(visit: Visit, Path((name, slug)): Path<(AccountName, Slug)>) -> Result {
    let form = Value::from(Serde(options_form(&visit, &settings(&visit, &name).await?, &slug).await?));
    visit.page("options.html", context! { name => &*name, slug => &*slug, form })
}

pub async fn save_options(visit: Visit, Path((name, slug)): Path<(AccountName, Slug)>, fields: Fields) -> Result {
    let mut settings = settings(&visit, &name).await?;
    let options = options_form(&visit, &settings, &slug).await?.read(&fields).map_err(Problem::invalid)?;
    match options.as_str() {
        "{}" => settings.options.remove(&slug),
        _ => settings.options.insert(slug, options),
    };
    visit.service.put_agent(&visit.caller, &name, settings).await?;
    done(format!("agents/{name}"), "saved")
}

async fn settings(visit: &Visit, name: &AccountName) -> Result<AgentSettings> {
    Ok(visit.service.account(&visit.caller, Kind::Agent, name).await?.agent.unwrap_or_default())
}

async fn options_form(visit: &Visit, agent: &AgentSettings, slug: &Slug) -> Result<SchemaForm> {
    let mut schema =
        visit.service.tool(&visit.caller, slug).await?.definition.options_schema.clone().unwrap_or_default();
    // The tool has defaults, so an operator need not set anything.
    schema.as_object_mut().map(|schema| schema.remove("required"));
    Ok(SchemaForm::new(&schema, agent.options.get(slug)))
}

/// The settings with what the form has of them.
fn edited(before: AgentSettings, fields: &Fields) -> Result<AgentSettings> {
    // A comma within a word is part of a glob, as in `{a,b}`.
    let globs = fields.get("tools").unwrap_or_default().split_whitespace().map(|glob| glob.trim_matches(','));
    Ok(AgentSettings {
        tools: globs.filter(|glob| !glob.is_empty()).map(String::from).collect::<Vec<_>>().into(),
        display_name: fields.owned("display_name"),
        avatar: fields.owned("avatar"),
        rate: fields.parse("rate")?,
        manages_connections: fields.get("manages_connections").is_some(),
        ..before
    })
}
