//! What a page's handler starts from: a signed-in operator, and the fields of a query or form.

use std::{collections::BTreeMap, fmt::Display, str::FromStr, sync::Arc};

use axum::{
    Form,
    extract::{FromRequest, FromRequestParts, Request},
    http::{Method, Uri, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use minijinja::{Value, context};
use toolfleet_gateway::{Service, service::Caller};
use toolfleet_protocol::{CallError, Code};
use url::form_urlencoded;

use crate::{
    Console,
    problem::{Problem, Result},
    session, templates,
};

pub struct Visit {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub query: Fields,
    path: String,
}

#[derive(Debug, Default)]
pub struct Fields(pub BTreeMap<String, String>);

impl Visit {
    pub fn page(&self, template: &str, content: Value) -> Result {
        // `done` is for one page view, and must not get into links.
        let kept = self.query.0.keys().filter(|name| *name != "done");
        let frame = context! {
            operator => self.caller.operator_name(),
            may_change => !self.caller.is_read_only(),
            path => self.path.as_str(),
            query => Value::from_pairs(kept.filter_map(|name| Some((name.as_str(), self.query.get(name)?)))),
            done => self.query.get("done"),
        };
        Ok(templates::page(template, context! { ..content, ..frame }))
    }

    /// The operator, acting in the tenant that `fields` name.
    pub fn in_tenant(&self, fields: &Fields) -> Result<Caller> {
        let mut caller = self.caller.clone();
        caller.tenant = fields.parse("tenant")?.unwrap_or(caller.tenant);
        Ok(caller)
    }

    /// Whether each word of the search is in one of `texts`.
    pub fn search(&self) -> impl Fn(&[&str]) -> bool + use<> {
        let search = self.query.get("q").unwrap_or_default().to_lowercase();
        move |texts| search.split_whitespace().all(|word| texts.iter().any(|text| text.to_lowercase().contains(word)))
    }
}

/// Leads on to the page at `path`, which then confirms `what` was done. `layout.html` has the words.
pub fn done(path: impl Display, what: &str) -> Result {
    let path = path.to_string();
    let joint = if path.contains('?') { '&' } else { '?' };
    Ok(Redirect::to(&format!("/console/{path}{joint}done={what}")).into_response())
}

impl Fields {
    pub fn of_query(uri: &Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    /// A field without the space around it. A blank one counts as absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        let trimmed = self.0.get(name)?.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        Some(trimmed).filter(|text| !text.is_empty())
    }

    pub fn owned(&self, name: &str) -> Option<String> {
        self.get(name).map(Into::into)
    }

    /// No user means the whole tenant, or a key for anybody, so a blank one must not pass for none.
    pub fn user(&self) -> Result<Option<String>> {
        match self.owned("user_id") {
            None if self.0.get("user_id").is_some_and(|typed| !typed.is_empty()) => {
                Err(Problem::invalid("the user is only spaces: give one, or empty the field"))
            }
            user => Ok(user),
        }
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.parse_with(name, str::parse)
    }

    pub fn duration(&self, name: &str) -> Result<Option<std::time::Duration>> {
        self.parse_with(name, toolfleet_protocol::duration::parse)
    }

    fn parse_with<T, E: Display>(&self, name: &str, parse: fn(&str) -> std::result::Result<T, E>) -> Result<Option<T>> {
        let invalid = |why| Problem::invalid(format!("{}: {why}", name.replace('_', " ")));
        self.get(name).map(parse).transpose().map_err(invalid)
    }
}

impl FromRequestParts<Console> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> std::result::Result<Self, Response> {
        let (service, uri) = (console.service.clone(), &parts.uri);
        match session::operator(&service, &parts.headers).await {
            Ok(caller) => Ok(Self { service, caller, query: Fields::of_query(uri), path: uri.path().into() }),
            Err(error) if error.code != Code::Unauthorized => Err(Problem::from(error).into_response()),
            Err(_) if parts.method == Method::GET => {
                let here = uri.path_and_query().map_or("", |here| here.as_str());
                let next: String = form_urlencoded::byte_serialize(here.as_bytes()).collect();
                Err(Redirect::to(&format!("/console/sign-in?next={next}")).into_response())
            }
            Err(_) => {
                let message = "your session has ended: sign in from another tab, and send this again";
                Err(Problem::from(CallError::new(Code::Unauthorized, message)).into_response())
            }
        }
    }
}

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let form = Form::from_request(request, state).await;
        Ok(Self(form.map_err(|rejection| Problem::invalid(rejection.body_text()))?.0))
    }
}
