//! The syntax of `toolkit.toml`.

mod settings;
mod words;

use std::{collections::BTreeMap, num::NonZeroU32, ops::Range};

use serde::{Deserialize, de::IntoDeserializer};
use serde_json::Value;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};
use toolfleet_protocol::{Limit, Rate, Scope, SharedBy};

pub use settings::{Output, Table};
pub use words::{OneOrMore, Word};

use settings::Limits;

pub const FILE: &str = "toolkit.toml";

/// A mistake in the manifest, and the byte at which it starts.
#[derive(Debug, Clone)]
pub struct Mistake {
    pub offset: usize,
    pub message: String,
}

#[derive(Default)]
pub struct Manifest {
    pub head: Head,
    /// Each is read on its own, so that a mistake in one leaves the others.
    pub tools: Vec<(Spanned<String>, Result<Table, Mistake>)>,
    /// The limits that the toolkit's tools share.
    pub limits: Vec<Limit>,
}

/// All but the `[tools]` tables.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Head {
    /// What the toolkit is for.
    pub description: Option<String>,
    /// Variables to take from the worker: `NAME`, or `NAME=default` for one that may be unset.
    pub env: Vec<Spanned<String>>,
    /// Overrules the guess of which variables are secret.
    pub secrets: BTreeMap<String, bool>,
    #[serde(rename = "import")]
    pub imports: Vec<Spanned<Import>>,
    pub connection: Option<Spanned<Connection>>,
    pub openapi: crate::openapi::Settings,
    /// Takes the word of its MCP servers for which tools only read, or are idempotent.
    pub trust_annotations: bool,
    /// The MCP servers that are told whom each call is for.
    pub share_context: Vec<Spanned<String>>,
    /// How much a Node or Python host may grow before it is replaced, such as "2GiB".
    pub host_growth: Option<Spanned<String>>,
    /// Settings for every tool of the toolkit, under those of its own table.
    pub defaults: Table,
    rate: Option<Spanned<OneOrMore<Rate>>>,
    burst: Option<Spanned<NonZeroU32>>,
    rate_per: Option<Spanned<Word<Scope>>>,
    concurrency: Option<NonZeroU32>,
    concurrency_per: Option<Spanned<Word<Scope>>>,
    /// Here only to be named among the valid keys.
    #[serde(rename = "tools")]
    _tools: (),
}

/// A Python or JavaScript file to take tools from.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub module: String,
    pub export: Option<String>,
    /// What to pass to the class or factory. Its strings may use `env`.
    pub construct: Option<Value>,
    pub slug: Option<toolfleet_protocol::Slug>,
}

/// How users connect by OAuth 2. Its strings may use `env`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    pub authorize_url: String,
    pub token_url: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    #[serde(default)]
    pub secret_in_body: bool,
    #[serde(default)]
    pub scopes: Vec<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let mut document = DeTable::parse(text)?;
        let tables = match document.get_mut().remove("tools").map(|tools| (tools.span(), tools.into_inner())) {
            Some((_, DeValue::Table(tables))) => tables,
            Some((span, _)) => return Err(Mistake::at(span, "write each tool as a table: [tools.NAME]")),
            None => DeTable::default(),
        };
        let head = Head::deserialize(document.into_deserializer())?;
        if let Some(command) = &head.defaults.command {
            return Err(Mistake::at(command.span(), "`command` belongs in each tool's own table"));
        }
        let Head { rate, burst, rate_per, concurrency, concurrency_per, .. } = &head;
        let limits = Limits { rate, burst, rate_per, concurrency, concurrency_per }.build(SharedBy::Toolkit)?;
        let tools = tables.into_iter().map(|(name, table)| {
            let table = Table::deserialize(table.into_deserializer()).map_err(Mistake::from);
            (Spanned::new(name.span(), name.into_inner().into_owned()), table)
        });
        Ok(Self { head, tools: tools.collect(), limits })
    }
}

impl Mistake {
    pub fn at(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { offset: span.start, message: message.into() }
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self::at(error.span().unwrap_or_default(), error.message())
    }
}

/// Reads a setting further, and places an error at the setting.
pub fn interpret<T, U>(setting: &Spanned<T>, read: impl FnOnce(&T) -> Result<U, String>) -> Result<U, Mistake> {
    read(setting.get_ref()).map_err(|message| Mistake::at(setting.span(), message))
}
