//! Tools that make one HTTP request, described by templates.

mod base_url;
mod client;
mod response_body;
mod response_headers;
mod response_rules;
mod sender;
mod settings;
mod status;
#[cfg(test)]
mod tests;
mod url_template;

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::{
    Method,
    header::{CONTENT_TYPE, HeaderValue},
};
use toml::Spanned;
use toolfleet_protocol::{ConnectionNeed, Definition, Failure, Json};
use toolfleet_worker::Run;

pub use base_url::{BaseUrl, parse_url};
pub use client::{FORM, HttpRequest, client, encode_pairs, root_cause, transport_failure};
pub use response_rules::error_response;
pub use sender::RequestSender;
pub use settings::HttpSettings;
pub use url_template::join;

use super::kind::ToolKind;
use crate::{
    data::payload,
    manifest::{ManifestError, ToolTable, interpret},
    template::{self, Escaping, JsonTemplate, Template, TemplateCompiler, TemplateScope},
    toolkit::{Runner, Toolkit},
};
use sender::fields;
use settings::KEY;
use url_template::UrlTemplate;

pub const KIND: ToolKind = ToolKind::Defined { key: KEY, load };

struct HttpTool {
    method: Method,
    address: UrlTemplate,
    body: Option<BodyTemplate>,
    sender: RequestSender,
}

enum BodyTemplate {
    Json(JsonTemplate),
    Form(JsonTemplate),
    Text(Template),
}

fn load(
    toolkit: &Toolkit,
    name: &Spanned<String>,
    table: &ToolTable,
    definition: &mut Definition,
) -> Result<Arc<dyn Runner>, ManifestError> {
    if table.env.is_some() || table.output.is_some() {
        return Err(ManifestError::at(
            name.span(),
            format!("`{name}` has `env` or `output`, which only a `command` takes"),
        ));
    }
    let own: &HttpSettings = table.get(KEY).expect("the table has this kind's key");
    let shared = HttpSettings::defaults(&toolkit.manifest);
    let settings = own.clone().over(shared.clone());
    let mut compiler = TemplateCompiler::new(&toolkit.env, template::REQUEST);

    let url =
        settings.url.as_ref().ok_or_else(|| ManifestError::at(name.span(), format!("`{name}` needs `http.url`")))?;
    let address = interpret(url, |url| UrlTemplate::compile(url, &toolkit.env, &mut compiler))?;
    let body = match (&settings.json, &settings.form, &settings.body) {
        (None, None, None) => None,
        (Some(json), None, None) => {
            Some(BodyTemplate::Json(interpret(json, |json| compiler.compile_json(json, Escaping::Text))?))
        }
        (None, Some(form), None) => Some(BodyTemplate::Form(interpret(form, |form| fields(form, &mut compiler))?)),
        (None, None, Some(text)) => {
            Some(BodyTemplate::Text(interpret(text, |text| compiler.compile(text, settings.body_escaping()?))?))
        }
        _ => return Err(ManifestError::at(name.span(), "keep one of `http.json`, `http.form` and `http.body`")),
    };
    let method = match &settings.method {
        Some(method) => interpret(method, |method| parse_method(method))?,
        None if body.is_some() => Method::POST,
        None => Method::GET,
    };
    let sender = RequestSender::compile(&shared, own, &mut compiler)?;
    definition.connection = compiler.uses_connection.then(ConnectionNeed::default);
    definition.upstream = Some(address.origin());
    definition.credential_varies = compiler.credential_varies;
    definition.implementation = toolkit.digest(Json::of(&(&shared, own)).as_str(), None::<&str>);
    Ok(Arc::new(HttpTool { method, address, body, sender }))
}

fn parse_method(text: &str) -> Result<Method, String> {
    let method = text.trim().to_uppercase();
    let parsed = method.parse().ok().filter(|method| method != Method::CONNECT);
    parsed.ok_or_else(|| format!("`{text}` is not an HTTP method"))
}

impl HttpTool {
    fn request(&self, scope: &TemplateScope) -> Result<HttpRequest, Failure> {
        let mut request = HttpRequest::new(self.method.clone(), self.address.render(scope)?);
        let (media_type, body) = match &self.body {
            None => return Ok(request),
            Some(BodyTemplate::Json(template)) => ("application/json", template.render(scope)?.map(Json::into_string)),
            Some(BodyTemplate::Form(template)) => {
                let pairs = template.render(scope)?.map(|form| payload::pairs(form.as_raw())).transpose()?;
                (FORM, pairs.as_deref().map(encode_pairs))
            }
            Some(BodyTemplate::Text(template)) => ("text/plain; charset=utf-8", template.render(scope)?),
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
        let scope = TemplateScope::new(&arguments, &run);
        self.sender.send(self.request(&scope)?, &[], &scope, &run).await
    }
}
