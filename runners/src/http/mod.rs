//! Tools that make one HTTP request, described by templates.

mod address;
mod answer;
mod client;
mod extras;
mod response;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::{
    Method,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml::Spanned;
use toolfleet_protocol::{ConnectionNeed, Definition, Failure, Json};
use toolfleet_worker::Run;

pub use address::{join, parse_url};
pub use answer::refusal;
pub use client::{Request, client, root_cause, unanswered};
pub use extras::Extras;

use crate::{
    manifest::{Mistake, interpret},
    payload,
    template::{self, Compiler, Place, Scope, Shape, Template},
    toolkit::{Runner, Toolkit},
};
use address::Address;
use answer::ErrorRule;

pub const FORM: &str = "application/x-www-form-urlencoded";

/// The `http` table of a tool.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    method: Option<Spanned<String>>,
    url: Option<Spanned<String>>,
    query: Option<Spanned<Value>>,
    headers: Option<Spanned<Map<String, Value>>>,
    json: Option<Spanned<Value>>,
    form: Option<Spanned<Value>>,
    body: Option<Spanned<String>>,
    /// Statuses besides 2xx that mean success.
    success: Option<Vec<u16>>,
    #[serde(default)]
    errors: Vec<Spanned<ErrorRule>>,
    /// A JSON Schema that a successful answer must fit.
    expect: Option<Spanned<Value>>,
    /// A template of the call's `data`.
    result: Option<Spanned<Value>>,
}

struct HttpTool {
    method: Method,
    address: Address,
    body: Option<Body>,
    extras: Extras,
}

enum Body {
    Json(Shape),
    Form(Shape),
    Text(Template),
}

pub fn load(
    toolkit: &Toolkit,
    name: &Spanned<String>,
    own: &Settings,
    definition: &mut Definition,
) -> Result<Arc<dyn Runner>, Mistake> {
    let shared = toolkit.manifest.head.defaults.http.clone().unwrap_or_default();
    let settings = own.clone().over(shared.clone());
    let mut compiler = Compiler::new(&toolkit.env, template::REQUEST);

    let url = settings.url.as_ref().ok_or_else(|| Mistake::at(name.span(), format!("`{name}` needs `http.url`")))?;
    let address = interpret(url, |url| Address::compile(url, &toolkit.env, &mut compiler))?;
    let body = match (&settings.json, &settings.form, &settings.body) {
        (None, None, None) => None,
        (Some(json), None, None) => Some(Body::Json(interpret(json, |json| compiler.shape(json, Place::Text))?)),
        (None, Some(form), None) => Some(Body::Form(interpret(form, |form| fields(form, &mut compiler))?)),
        (None, None, Some(text)) => {
            Some(Body::Text(interpret(text, |text| compiler.compile(text, settings.body_place()?))?))
        }
        _ => return Err(Mistake::at(name.span(), "keep one of `http.json`, `http.form` and `http.body`")),
    };
    let method = match &settings.method {
        Some(method) => interpret(method, |method| parse_method(method))?,
        None if body.is_some() => Method::POST,
        None => Method::GET,
    };
    let extras = Extras::compile(&shared, own, &mut compiler)?;
    definition.connection = compiler.uses_connection.then(ConnectionNeed::default);
    definition.upstream = Some(address.origin());
    definition.credential_varies = compiler.credential_varies;
    definition.implementation = toolkit.digest(Json::of(&(&shared, own)).as_str(), None::<&str>);
    Ok(Arc::new(HttpTool { method, address, body, extras }))
}

impl Settings {
    fn over(self, shared: Self) -> Self {
        let has_body = self.json.is_some() || self.form.is_some() || self.body.is_some();
        let (json, form, body) =
            if has_body { (self.json, self.form, self.body) } else { (shared.json, shared.form, shared.body) };
        Self {
            method: self.method.or(shared.method),
            url: self.url.or(shared.url),
            query: self.query.or(shared.query),
            headers: self.headers.or(shared.headers),
            json,
            form,
            body,
            success: self.success.or(shared.success),
            errors: [self.errors, shared.errors].concat(),
            expect: self.expect.or(shared.expect),
            result: self.result.or(shared.result),
        }
    }

    fn body_place(&self) -> Result<Place, String> {
        let mut headers = self.headers.iter().flat_map(Spanned::get_ref);
        let media_type = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        match media_type.map(|(_, value)| value.to_string().to_lowercase()).unwrap_or_default() {
            text if text.contains("json") || text.contains(FORM) => {
                Err("use `http.json` or `http.form`, which escape their values".into())
            }
            text if text.contains("xml") || text.contains("html") => Ok(Place::Xml),
            _ => Ok(Place::Text),
        }
    }
}

fn parse_method(text: &str) -> Result<Method, String> {
    let method = text.trim().to_uppercase();
    let parsed = method.parse().ok().filter(|method| method != Method::CONNECT);
    parsed.ok_or_else(|| format!("`{text}` is not an HTTP method"))
}

fn fields(source: &Value, compiler: &mut Compiler) -> Result<Shape, String> {
    match compiler.shape(source, Place::Optional)? {
        shape @ (Shape::Object(_) | Shape::Json(_) | Shape::Argument(_))
            if source.is_object() || source.is_string() =>
        {
            Ok(shape)
        }
        _ => Err("expected a table, or one placeholder such as \"{{ args }}\"".into()),
    }
}

pub fn encode_pairs(pairs: &[(String, String)]) -> String {
    let escape = |text| percent_encoding::utf8_percent_encode(text, template::URL_ESCAPED);
    pairs.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value))).collect::<Vec<_>>().join("&")
}

impl HttpTool {
    fn request(&self, scope: &Scope) -> Result<Request, Failure> {
        let mut request = Request::new(self.method.clone(), self.address.render(scope)?);
        let (media_type, body) = match &self.body {
            None => return Ok(request),
            Some(Body::Json(shape)) => ("application/json", shape.render(scope)?.map(|json| json.as_str().to_owned())),
            Some(Body::Form(shape)) => {
                let pairs = shape.render(scope)?.map(|form| payload::pairs(form.as_raw())).transpose()?;
                (FORM, pairs.as_deref().map(encode_pairs))
            }
            Some(Body::Text(template)) => ("text/plain; charset=utf-8", template.render(scope)?),
        };
        if let Some(body) = body {
            request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
            request.body = Some(body.into());
        }
        Ok(request)
    }
}

#[async_trait]
impl Runner for HttpTool {
    async fn run(&self, arguments: Json, run: Run) -> Result<Json, Failure> {
        let scope = Scope::new(&arguments, &run);
        self.extras.send(self.request(&scope)?, &scope, &run).await
    }
}
