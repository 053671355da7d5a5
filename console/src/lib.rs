//! The operators' web console: pages rendered from `templates/` on a gateway's [`Service`], which decides who may do what.
//!
//! Every page is plain HTML with forms. The scripts in `assets/` keep pages up to date and stream the playground.

mod assets;
mod charts;
mod excerpt;
mod guard;
mod pages;
mod paging;
mod problem;
mod schema_form;
mod session;
mod templates;
mod visit;
mod wording;

use std::{str::FromStr, sync::Arc};

use axum::{
    Router, middleware,
    response::Redirect,
    routing::{any, get, post},
};
use toolfleet_gateway::Service;

pub use session::{LINK_LIFE, sign_in_link};

use crate::{problem::Problem, visit::Visit};

const HOME: &str = "/console";

#[derive(Clone)]
struct Console {
    service: Arc<Service>,
    trace_url: Option<TraceUrl>,
}

/// The address of a trace in a trace viewer, with `{trace_id}` for its id.
#[derive(Debug, Clone)]
pub struct TraceUrl(Arc<str>);

/// All of the console, for a gateway to mount.
pub fn routes(service: Arc<Service>, trace_url: Option<TraceUrl>) -> Router {
    let home = get(async || Redirect::to(HOME));
    pages::routes()
        .route("/", home.clone())
        .route("/console/", home)
        .route("/console/sign-in", get(session::show).post(session::sign_in))
        .route("/console/sign-out", post(session::sign_out))
        .route("/console/assets/{name}", get(assets::serve))
        .route("/console/{*other}", any(async |_: Visit| Problem::not_found("there is no such page")))
        .route_layer(middleware::from_fn(guard::guard))
        .with_state(Console { service, trace_url })
}

impl TraceUrl {
    const PLACEHOLDER: &str = "{trace_id}";

    fn of(&self, trace_id: &str) -> String {
        self.0.replace(Self::PLACEHOLDER, trace_id)
    }
}

impl FromStr for TraceUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_web = url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        let advice = "give an http or https address with {trace_id} in it";
        (is_web && text.contains(Self::PLACEHOLDER)).then(|| Self(text.into())).ok_or(advice)
    }
}
