//! A `[tools.NAME]` table, and how its settings change a tool's definition.

use std::{num::NonZeroU32, time::Duration};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;
use toolfleet_protocol::{
    Approval, CachePolicy, ConnectionNeed, Definition, Effect, Limit, Rate, Rule, Scope, SharedBy, arguments::Schema,
};

use super::{Mistake, OneOrMore, Word, interpret};
use crate::http;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub description: Option<String>,
    input: Option<Spanned<Value>>,
    output_schema: Option<Spanned<Value>>,
    pub options: Option<Spanned<Value>>,
    pub effect: Option<Word<Effect>>,
    durable: Option<bool>,
    #[serde(default, with = "toolfleet_protocol::duration")]
    timeout: Option<Duration>,
    attempts: Option<NonZeroU32>,
    rate: Option<Spanned<OneOrMore<Rate>>>,
    burst: Option<Spanned<NonZeroU32>>,
    rate_per: Option<Spanned<Word<Scope>>>,
    concurrency: Option<NonZeroU32>,
    concurrency_per: Option<Spanned<Word<Scope>>>,
    #[serde(default, with = "toolfleet_protocol::duration")]
    pub cache: Option<Duration>,
    cache_across_users: Option<Spanned<bool>>,
    approval: Option<Spanned<Value>>,
    connection: Option<Spanned<Value>>,
    /// `false` leaves the tool out.
    pub enabled: Option<bool>,

    pub http: Option<http::Settings>,
    pub builtin: Option<Spanned<String>>,

    pub command: Option<Spanned<Vec<String>>>,
    /// More variables for the command, as templates.
    pub env: Option<Spanned<IndexMap<String, String>>>,
    pub output: Option<Spanned<Word<Output>>>,
}

/// How a command's stdout becomes the call's `data`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    #[default]
    Text,
    Json,
}

impl Table {
    /// False if it only has settings for an imported tool.
    pub fn defines_a_tool(&self) -> bool {
        self.http.is_some() || self.command.is_some() || self.builtin.is_some()
    }

    /// Changes what this table sets, and leaves the rest.
    pub fn apply(&self, to: &mut Definition) -> Result<(), Mistake> {
        if let Some(description) = &self.description {
            to.description.clone_from(description);
        }
        if let Some(input) = &self.input {
            to.input_schema = interpret(input, object_schema)?;
        }
        if let Some(output) = &self.output_schema {
            to.output_schema = Some(interpret(output, schema)?);
        }
        if let Some(options) = &self.options {
            to.options_schema = Some(interpret(options, object_schema)?);
        }
        to.effect = self.effect.map_or(to.effect, |effect| effect.0);
        to.durable = self.durable.unwrap_or(to.durable);
        to.timeout = self.timeout.unwrap_or(to.timeout);
        to.attempts = self.attempts.unwrap_or(to.attempts);

        let Self { rate, burst, rate_per, concurrency, concurrency_per, .. } = self;
        for limit in (Limits { rate, burst, rate_per, concurrency, concurrency_per }).build(SharedBy::Tool)? {
            to.limits.retain(|old| std::mem::discriminant(&old.rule) != std::mem::discriminant(&limit.rule));
            to.limits.push(limit);
        }
        if let Some(ttl) = self.cache {
            let across_users = to.cache.is_some_and(|cache| cache.across_users);
            to.cache = (!ttl.is_zero()).then_some(CachePolicy { ttl, across_users });
        }
        if let Some(across_users) = &self.cache_across_users {
            let without = || Mistake::at(across_users.span(), "`cache_across_users` needs `cache`");
            to.cache.as_mut().ok_or_else(without)?.across_users = *across_users.get_ref();
        }
        if let Some(setting) = &self.approval {
            to.approval = interpret(setting, approval)?;
        }
        if let Some(setting) = &self.connection {
            to.connection = interpret(setting, connection)?;
        }
        Ok(())
    }
}

fn schema(schema: &Value) -> Result<Value, String> {
    Schema::compile(schema).map(|_| schema.clone()).map_err(|error| format!("not a valid JSON Schema: {error}"))
}

/// Model providers and MCP take only a schema that says it is of an object.
fn object_schema(given: &Value) -> Result<Value, String> {
    let mut given = given.as_object().cloned().ok_or("expected a JSON Schema, as a table")?;
    if given.entry("type").or_insert("object".into()) != "object" {
        return Err("the schema's `type` must be \"object\"".into());
    }
    schema(&given.into())
}

fn approval(setting: &Value) -> Result<Approval, String> {
    if let Some(always) = setting.as_bool() {
        return Ok(if always { Approval::Always } else { Approval::Never });
    }
    let agents = Vec::<String>::deserialize(setting).map_err(|_| "`approval` is true, false or a list of agents")?;
    agents.iter().try_for_each(|agent| globset::Glob::new(agent).map(drop)).map_err(|error| error.to_string())?;
    Ok(Approval::Agents(agents))
}

fn connection(setting: &Value) -> Result<Option<ConnectionNeed>, String> {
    match setting {
        Value::Bool(needed) => Ok(needed.then(ConnectionNeed::default)),
        optional if optional == "optional" => Ok(Some(ConnectionNeed { optional: true, oauth: None })),
        _ => Err("a tool's `connection` is true, false or \"optional\"".into()),
    }
}

/// The limit settings, which a tool and a toolkit write alike.
pub struct Limits<'a> {
    pub rate: &'a Option<Spanned<OneOrMore<Rate>>>,
    pub burst: &'a Option<Spanned<NonZeroU32>>,
    pub rate_per: &'a Option<Spanned<Word<Scope>>>,
    pub concurrency: &'a Option<NonZeroU32>,
    pub concurrency_per: &'a Option<Spanned<Word<Scope>>>,
}

impl Limits<'_> {
    pub fn build(&self, shared_by: SharedBy) -> Result<Vec<Limit>, Mistake> {
        let scope = |per: &Option<Spanned<Word<Scope>>>| per.as_ref().map_or(Scope::Everyone, |per| per.get_ref().0);
        let mut limits = Vec::new();
        if let Some(rate) = self.rate {
            let mut windows = rate.get_ref().0.clone();
            windows.sort_by_key(|window| (window.period, window.count));
            let burst = self.burst.as_ref().map_or(NonZeroU32::MIN, |burst| *burst.get_ref());
            limits.push(Limit { shared_by, per: scope(self.rate_per), rule: Rule::Rate { windows, burst } });
        } else if let Some(span) = self.burst.as_ref().map(Spanned::span).or(self.rate_per.as_ref().map(Spanned::span))
        {
            return Err(Mistake::at(span, "`burst` and `rate_per` need `rate` beside them"));
        }
        if let Some(most) = *self.concurrency {
            limits.push(Limit { shared_by, per: scope(self.concurrency_per), rule: Rule::Concurrency(most) });
        } else if let Some(per) = self.concurrency_per {
            return Err(Mistake::at(per.span(), "`concurrency_per` needs `concurrency` beside it"));
        }
        Ok(limits)
    }
}
