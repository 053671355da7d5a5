//! Calls that wait for an operator's decision.

use axum::extract::Path;
use minijinja::{Value, context, value::Serde};
use toolfleet_gateway::service::{CallDetails, CallQuery, Verdict};

use super::calls;
use crate::{
    excerpt,
    problem::Result,
    visit::{Fields, Visit, done},
};

/// Few, since each comes with its arguments.
const CALLS_SHOWN: usize = 10;

pub async fn list(visit: Visit) -> Result {
    let query = CallQuery { limit: Some(CALLS_SHOWN), ..calls::query(&visit.query)? };
    let page = visit.service.approvals(&visit.caller, query).await?;
    let card = |call: &CallDetails| {
        // Arguments are an object, so null means that they were too large for the page.
        let excerpt = (call.arguments.as_str() != "null").then(|| excerpt::of_json(&call.arguments));
        context! { excerpt, ..Value::from(Serde(&call.summary)) }
    };
    visit.page(
        "approvals.html",
        context! { calls => page.calls.iter().map(card).collect::<Vec<_>>(), next => page.next },
    )
}

pub async fn approve(visit: Visit, Path(id): Path<String>) -> Result {
    visit.service.decide(&visit.caller, &id, true, Verdict::default()).await?;
    done("approvals", "approved")
}

pub async fn deny(visit: Visit, Path(id): Path<String>, fields: Fields) -> Result {
    visit.service.decide(&visit.caller, &id, false, Verdict { reason: fields.owned("reason") }).await?;
    done("approvals", "denied")
}
