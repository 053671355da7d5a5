//! Loads a toolkit: asks every kind for its tools, then applies the manifest's settings to them.

use std::{path::PathBuf, sync::Arc};

use toml::Spanned;
use toolfleet_protocol::{Approval, Definition, Effect, OAuthClient, Problem, Slug, arguments::Schema};
use toolfleet_worker::Secret;

use super::{Broken, Check, Draft, Environment, Found, Only, Ready, Reload, Sources, Toolkit};
use crate::{
    brainsoup, command, hosts, http,
    manifest::{self, Manifest, Mistake, Table, interpret},
    mcp, openapi, ready, template, text,
};

pub struct Loaded {
    pub tools: Vec<Ready>,
    pub broken: Vec<Broken>,
    pub sources: Sources,
    /// Whether a tool that is now broken may keep this earlier version.
    pub may_stay: Check,
}

/// The tools that are defined outside `toolkit.toml`. Each kind has a line here.
async fn imported(toolkit: &Toolkit) -> Found {
    let mut found = hosts::load(toolkit).await;
    // A lone script's folder is the tools folder, whose other files are not its own.
    if toolkit.script.is_none() {
        found.extend(brainsoup::load(toolkit));
        found.extend(openapi::load(toolkit).await);
        found.extend(mcp::load(toolkit).await);
    }
    found
}

/// Loads `root/entry`.
pub async fn load(root: PathBuf, entry: String, only: Only, reload: Reload) -> Loaded {
    let path = root.join(&entry);
    let (name, dir, script) = match entry.rsplit_once('.') {
        Some((stem, _)) if !path.is_dir() => (stem.to_owned(), root.clone(), Some(path)),
        _ => (entry, path, None),
    };
    let (manifest, env, sources, manifest_text, withdrawals, left_out) = Default::default();
    let mut toolkit =
        Toolkit { name, dir, manifest, env, sources, reload, root, script, manifest_text, only, withdrawals, left_out };
    let outcome = match toolkit.open() {
        Ok(oauth) => Ok((toolkit.find().await, oauth)),
        Err(problem) => Err(problem),
    };
    let (mut tools, mut broken) = (Vec::new(), Vec::new());
    match outcome {
        Ok((found, (oauth, oauth_client_secret))) => {
            let (secrets, edited_at) = (Arc::<[_]>::from(toolkit.env.secrets()), toolkit.sources.edited_at());
            let environment_digest = toolkit.env.digest();
            for draft in found {
                // An import may bring a thousand schemas to compile, on a thread that also runs calls.
                tokio::task::yield_now().await;
                match draft.and_then(|draft| toolkit.settle(draft, oauth.as_ref())) {
                    Ok(draft) => {
                        let source = toolkit.problem(&draft.place.0, None, "").source;
                        let (secrets, oauth_client_secret) = (secrets.clone(), oauth_client_secret.clone());
                        let environment_digest = environment_digest.clone();
                        tools.push(Ready {
                            draft,
                            source,
                            secrets,
                            environment_digest,
                            oauth_client_secret,
                            edited_at,
                        });
                    }
                    Err(fault) => broken.push(fault),
                }
            }
        }
        // Another pool of workers has the secrets of a toolkit that this one does not serve.
        Err(_) if toolkit.is_for_other_workers() => {}
        Err(problem) => broken.push(problem.into()),
    }
    for Broken { problem, .. } in &mut broken {
        problem.message = toolkit.env.mask(&problem.message);
    }
    let sources = std::mem::take(&mut toolkit.sources);
    Loaded { tools, broken, sources, may_stay: Box::new(move |old| toolkit.may_stay(old)) }
}

impl Toolkit {
    /// Reads the manifest and the variables, and gives the OAuth client and its secret.
    fn open(&mut self) -> Result<(Option<OAuthClient>, Option<Secret>), Problem> {
        match &self.script {
            Some(script) => self.sources.add(script),
            None => self.manifest_text = self.read(manifest::FILE)?.unwrap_or_default(),
        }
        self.manifest = Manifest::parse(&self.manifest_text).map_err(|mistake| self.mistake(mistake))?;
        let env_file = self.dir.join(".env");
        self.sources.add(&env_file);
        let env = Environment::read(&self.manifest.head, &env_file);
        self.env = env.map_err(|error| self.problem(".env", error.line, error.message))?;
        self.env.inherit(&self.manifest.head).map_err(|mistake| self.mistake(mistake))?;
        let Some(connection) = &self.manifest.head.connection else { return Ok((None, None)) };
        interpret(connection, |connection| oauth(connection, &self.env)).map_err(|mistake| self.mistake(mistake))
    }

    fn is_for_other_workers(&self) -> bool {
        let Manifest { head, tools, .. } = &self.manifest;
        let defines_tools = tools.iter().any(|(_, table)| table.as_ref().is_ok_and(Table::defines_a_tool));
        defines_tools && head.imports.is_empty() && !tools.iter().any(|(name, _)| (self.only)(name.get_ref()))
    }

    async fn find(&self) -> Found {
        let mut found = imported(self).await;
        // Settings for a tool that failed to import are no mistake of their own.
        let imports_failed = found.iter().any(Result::is_err);
        let slugs: Vec<_> = found.iter().flatten().map(|draft| draft.definition.slug.clone()).collect();
        for (name, table) in self.manifest.tools.iter().filter(|(name, _)| self.wants(name.get_ref())) {
            let is_imported = slugs.iter().any(|slug| **slug == **name.get_ref());
            let draft = match table {
                Ok(table) if table.defines_a_tool() => self.define(name, table),
                Err(mistake) if !is_imported => Err(mistake.clone()),
                _ if is_imported || imports_failed || self.left_out.lock().contains(name.get_ref()) => continue,
                _ => Err(Mistake::at(
                    name.span(),
                    format!("`{name}` needs `http` or `command`, or to be an imported tool: see `[[import]]`"),
                )),
            };
            found.push(
                draft.map_err(|mistake| Broken { slug: name.get_ref().parse().ok(), problem: self.mistake(mistake) }),
            );
        }
        found.retain(|found| match found {
            Ok(draft) => self.wants(&draft.definition.slug),
            Err(broken) => broken.slug.as_ref().is_none_or(|slug| self.wants(slug)),
        });
        found
    }

    /// A tool that its table defines.
    fn define(&self, name: &Spanned<String>, table: &Table) -> Result<Draft, Mistake> {
        let mistake = |message: &str| Err(Mistake::at(name.span(), format!("`{name}` {message}")));
        let slug = interpret(name, |name| name.parse::<Slug>().map_err(|error| error.to_string()))?;
        let Some(description) = table.description.as_deref().filter(|text| !text.trim().is_empty()) else {
            return mistake("needs a `description`, which tells a model when to use it");
        };
        let mut definition = self.definition(slug, description);
        let runner = match (&table.http, &table.command, &table.builtin) {
            (None, None, Some(name)) => interpret(name, |name| ready::builtin(name, &mut definition))?,
            (None, Some(words), None) => command::load(self, words, table, &mut definition)?,
            (Some(_), None, None) if table.env.is_some() || table.output.is_some() => {
                return mistake("has `env` or `output`, which only a `command` takes");
            }
            (Some(settings), None, None) => http::load(self, name, settings, &mut definition)?,
            _ => return mistake("has more than one of `http`, `command` and `builtin`"),
        };
        let place = (manifest::FILE.into(), Some(text::line_at(&self.manifest_text, name.span().start)));
        Ok(Draft { definition, runner, place, effect_declared: true })
    }

    fn may_stay(&self, old: &Draft) -> bool {
        let mut now = old.definition.clone();
        // Whatever is wrong with the settings has been reported.
        let _ = self.apply(&mut now);
        self.wants(&now.slug)
            && [&Approval::Never, &old.definition.approval].contains(&&now.approval)
            && !self.left_out.lock().contains(&*now.slug)
            && !self.withdrawals.lock().iter().any(|applies| applies(old))
    }

    /// Applies `[defaults]` and then the tool's own table. Tells whether either declares its effect.
    fn apply(&self, definition: &mut Definition) -> Result<bool, Mistake> {
        let (defaults, is_gated) = (&self.manifest.head.defaults, definition.approval == Approval::Always);
        defaults.apply(definition)?;
        // Only the tool's own table can lift a gate that its source states.
        if is_gated {
            definition.approval = Approval::Always;
        }
        let own = self.table(&definition.slug).map(|(_, table)| table.as_ref().map_err(Mistake::clone)).transpose()?;
        own.map(|own| own.apply(definition)).transpose()?;
        Ok(own.into_iter().chain([defaults]).any(|table| table.effect.is_some()))
    }

    /// Applies the manifest's settings, and checks the result.
    fn settle(&self, mut draft: Draft, oauth: Option<&OAuthClient>) -> Result<Draft, Broken> {
        let slug = draft.definition.slug.clone();
        let broken = |problem| Broken { slug: Some(slug.clone()), problem };
        let own = self.table(&slug);
        draft.effect_declared |= self.apply(&mut draft.definition).map_err(|mistake| broken(self.mistake(mistake)))?;
        let definition = &mut draft.definition;
        let has_own_cache = own.is_some_and(|(_, table)| table.as_ref().is_ok_and(|table| table.cache.is_some()));
        if definition.effect != Effect::Read && !has_own_cache {
            definition.cache = None;
        }
        definition.limits.extend(self.manifest.limits.iter().cloned());
        if let Some(need) = &mut definition.connection {
            need.oauth = oauth.cloned().or(need.oauth.take());
        }
        let schema =
            Schema::compile(&definition.input_schema).map_err(|error| format!("its schema is not valid: {error}"));
        let Err(message) = schema.and(definition.check()) else { return Ok(draft) };
        let message = format!("`{slug}`: {message}");
        Err(broken(match own {
            Some((name, _)) => self.mistake(Mistake::at(name.span(), message)),
            None => self.problem(&draft.place.0, draft.place.1, message),
        }))
    }
}

fn oauth(settings: &manifest::Connection, env: &Environment) -> Result<(Option<OAuthClient>, Option<Secret>), String> {
    let fill = |text: &String| template::fill(text, env);
    let address = |text| fill(text).and_then(|url| http::parse_url(&url)).map(String::from);
    let client = OAuthClient {
        authorize_url: address(&settings.authorize_url)?,
        token_url: address(&settings.token_url)?,
        client_id: fill(&settings.client_id)?,
        secret_in_body: settings.secret_in_body,
        scopes: settings.scopes.clone(),
        params: settings
            .params
            .iter()
            .map(|(name, value)| Ok((name.clone(), fill(value)?)))
            .collect::<Result<_, String>>()?,
    };
    let secret = settings.client_secret.as_ref().map(fill).transpose()?;
    // The id is public, and stands in the link that a user is sent.
    env.make_public(&client.client_id);
    Ok((Some(client), secret.as_deref().map(Secret::new)))
}
