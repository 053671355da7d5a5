//! A tool for each operation of an OpenAPI 3.0 or 3.1 description.

mod auth;
mod body;
mod document;
mod marks;
mod operation;
mod parameter;
mod schema;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use globset::{Glob, GlobSet};
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;
use toolfleet_protocol::{Approval, ConnectionNeed, Failure, Json, Problem, Slug};
use toolfleet_worker::Run;
use url::{Position, Url};

use crate::{
    http::{self, Extras},
    manifest::{Mistake, interpret},
    slug,
    template::{self, Compiler, Scope},
    toolkit::{Broken, Draft, Found, Runner, Toolkit},
};
use auth::{Credential, Schemes};
use document::Document;
use operation::{Operation, Recipe};

const NO_SERVER: &str = "it names no server by a full URL: set `base_url` under [openapi] in toolkit.toml";

/// The `[openapi]` table of `toolkit.toml`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Replaces the description's servers.
    base_url: Option<Spanned<String>>,
    /// A template of the credential, for each security scheme.
    auth: BTreeMap<String, Spanned<String>>,
    /// Globs, of which an operation's id or one of its tags must match one.
    include: Option<Spanned<Vec<String>>>,
    /// Origins besides the main server's that may be sent the credentials.
    other_origins: Vec<String>,
}

pub async fn load(toolkit: &Toolkit) -> Found {
    let import = async {
        let Some(document) = Document::read(toolkit).await? else { return Ok(Vec::new()) };
        let importer = Importer::new(toolkit, &document).map_err(|mistake| toolkit.mistake(mistake))?;
        importer.tools().await
    };
    import.await.unwrap_or_else(|problem: Problem| vec![Err(problem.into())])
}

/// What the operations of one description share.
struct Importer<'a> {
    toolkit: &'a Toolkit,
    document: &'a Document,
    base_url: Option<Url>,
    include: Option<GlobSet>,
    schemes: Schemes<'a>,
    shared: http::Settings,
    extras: Arc<Extras>,
    extras_use_connection: bool,
    credential_varies: bool,
}

impl<'a> Importer<'a> {
    fn new(toolkit: &'a Toolkit, document: &'a Document) -> Result<Self, Mistake> {
        let (settings, env) = (&toolkit.manifest.head.openapi, &toolkit.env);
        let base_url =
            settings.base_url.as_ref().map(|url| interpret(url, |url| http::parse_url(&template::fill(url, env)?)));
        let globs = |globs: &Vec<String>| {
            let globs = globs.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>();
            globs.and_then(GlobSet::new).map_err(|error| error.to_string())
        };
        let shared = toolkit.manifest.head.defaults.http.clone().unwrap_or_default();
        let mut compiler = Compiler::new(env, template::REQUEST);
        Ok(Self {
            toolkit,
            document,
            base_url: base_url.transpose()?,
            include: settings.include.as_ref().map(|include| interpret(include, globs)).transpose()?,
            schemes: Schemes::new(document, &settings.auth, env)?,
            extras: Arc::new(Extras::compile(&shared, &http::Settings::default(), &mut compiler)?),
            extras_use_connection: compiler.uses_connection,
            credential_varies: compiler.credential_varies,
            shared,
        })
    }

    async fn tools(&self) -> Result<Found, Problem> {
        let problem = |message: String| self.toolkit.problem(&self.document.file, None, message);
        let operations = Operation::all(self.document).map_err(problem)?;
        if operations.iter().all(|operation| self.server(operation).is_none()) {
            return Err(problem(NO_SERVER.into()));
        }
        let names: Vec<_> = operations.iter().map(|operation| (operation.name(), operation.to_string())).collect();
        let (mut found, mut gated) = (Vec::new(), BTreeSet::new());
        for (operation, slug) in operations.iter().zip(slug::derive_all(&self.toolkit.name, &names)) {
            let is_included =
                |globs: &GlobSet| operation.tags().chain([&*operation.name()]).any(|name| globs.is_match(name));
            let mut named = self.toolkit.manifest.head.openapi.include.iter().flat_map(Spanned::get_ref);
            let is_hidden = operation.marks().is_hidden() && !named.any(|id| *id == operation.name());
            if is_hidden || !self.include.as_ref().is_none_or(is_included) {
                self.toolkit.leave_out(&slug);
            } else if self.toolkit.wants(&slug) {
                gated.extend(operation.marks().needs_approval().then(|| slug.clone()));
                let skipped = |why| Broken {
                    problem: problem(format!("`{slug}` ({operation}) is skipped: {why}")),
                    slug: Some(slug.clone()),
                };
                found.push(self.draft(operation, slug.clone()).map_err(skipped));
                tokio::task::yield_now().await;
            }
        }
        self.toolkit
            .withdraw(move |old| gated.contains(&old.definition.slug) && old.definition.approval != Approval::Always);
        Ok(found)
    }

    fn main_server(&self) -> Option<Url> {
        self.base_url.clone().or_else(|| server_url(&self.document.root["servers"], None))
    }

    fn server(&self, operation: &Operation) -> Option<Url> {
        self.base_url.clone().or_else(|| server_url(operation.servers(), self.main_server()))
    }

    fn draft(&self, operation: &Operation, slug: Slug) -> Result<Draft, String> {
        let server = self.server(operation).ok_or(NO_SERVER)?;
        let (credentials, mut connection) =
            self.schemes.choose(operation.security(), |is_header, name| self.shared.sets(is_header, name))?;
        if self.extras_use_connection {
            connection = Some(ConnectionNeed::default());
        }
        let origin = server.origin().ascii_serialization();
        let main = self.main_server();
        let allowed =
            self.toolkit.manifest.head.openapi.other_origins.iter().any(|other| other.trim_end_matches('/') == origin);
        if connection.is_some() && main.is_some_and(|main| main.origin() != server.origin()) && !allowed {
            return Err(format!("it would send users' tokens to {origin}: allow that in `openapi.other_origins`"));
        }
        let is_fixed =
            |is_header, name: &str| self.shared.sets(is_header, name) || credentials.iter().any(|own| own.sets(name));
        let (recipe, input_schema) = operation.recipe(is_fixed)?;

        let mut definition = self.toolkit.definition(slug, &operation.description());
        definition.input_schema = input_schema;
        definition.effect = operation.effect();
        definition.approval = if operation.marks().needs_approval() { Approval::Always } else { Approval::Never };
        definition.connection = connection;
        definition.upstream = Some(origin);
        definition.credential_varies = self.credential_varies;
        let base = &server[Position::BeforePath..];
        let described = Json::of(&(base, &recipe, &self.shared, &self.toolkit.manifest.head.openapi.auth));
        definition.implementation = self.toolkit.digest(described.as_str(), None::<&str>);
        let runner = Arc::new(OpenApiTool { server, recipe, credentials, extras: self.extras.clone() });
        Ok(Draft { definition, runner, place: (self.document.file.clone(), None), effect_declared: true })
    }
}

/// The first of a list of servers, with its variables at their defaults. It may be relative to `main`.
fn server_url(servers: &Value, main: Option<Url>) -> Option<Url> {
    let mut url = servers[0]["url"].as_str().unwrap_or_default().to_owned();
    for (name, variable) in servers[0]["variables"].as_object().into_iter().flatten() {
        let default = &variable["default"];
        url = url.replace(&format!("{{{name}}}"), &default.as_str().map_or_else(|| default.to_string(), String::from));
    }
    let url = main.and_then(|main| main.join(&url).ok()).map_or(url, String::from);
    http::parse_url(&url).ok().filter(|_| !url.contains('{'))
}

struct OpenApiTool {
    server: Url,
    recipe: Recipe,
    credentials: Vec<Credential>,
    extras: Arc<Extras>,
}

#[async_trait]
impl Runner for OpenApiTool {
    async fn run(&self, arguments: Json, run: Run) -> Result<Json, Failure> {
        let scope = Scope::new(&arguments, &run);
        let mut request = self.recipe.request(&self.server, &arguments, run.context())?;
        self.credentials.iter().try_for_each(|credential| credential.add_to(&mut request, &scope))?;
        self.extras.send(request, &scope, &run).await
    }
}
