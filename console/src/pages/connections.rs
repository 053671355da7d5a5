//! Stored credentials. A page only ever tells whose they are.

use std::collections::BTreeSet;

use minijinja::{context, value::Serde};
use toolfleet_gateway::service::{ConnectionQuery, NewConnection};

use crate::{
    paging,
    problem::Result,
    visit::{Fields, Visit, done},
};

pub async fn list(visit: Visit) -> Result {
    let (Visit { service, query, .. }, caller) = (&visit, visit.in_tenant(&visit.query)?);
    let filter = ConnectionQuery {
        user_id: query.owned("user_id"),
        toolkit: query.owned("toolkit"),
        cursor: query.parse("cursor")?,
    };
    let (found, tools) = (service.connections(&caller, filter).await?, service.tools(&caller).await?);
    let in_need = tools.iter().map(|tool| &tool.definition).filter(|tool| tool.connection.is_some());
    let content = context! {
        page => paging::page(&visit, &found.connections, |connection| Serde(connection).into()),
        next => found.next,
        tenant => &*caller.tenant,
        tenants => service.tenants(&caller).await?.iter().map(|tenant| tenant.name.to_string()).collect::<Vec<_>>(),
        toolkits => Serde(in_need.map(|tool| &tool.toolkit).collect::<BTreeSet<_>>()),
    };
    visit.page("connections.html", content)
}

pub async fn store(visit: Visit, fields: Fields) -> Result {
    let (caller, text) = (visit.in_tenant(&fields)?, |name| fields.owned(name).unwrap_or_default());
    let new = NewConnection { token: text("token"), refresh_token: None, expires_in: None };
    visit.service.put_connection(&caller, fields.user()?, text("toolkit"), new).await?;
    done(format!("connections?tenant={}", caller.tenant), "saved")
}

pub async fn delete(visit: Visit) -> Result {
    // As they are, since a user's id may start or end with a space, or be nothing else.
    let (caller, named) = (visit.in_tenant(&visit.query)?, |name| visit.query.0.get(name).cloned());
    visit.service.delete_connection(&caller, named("user_id"), named("toolkit").unwrap_or_default()).await?;
    done(format!("connections?tenant={}", caller.tenant), "deleted")
}
