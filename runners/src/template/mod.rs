//! Templates, in which a value is escaped for where it lands.

mod derived;
mod scope;
mod shape;
mod value;

use std::{collections::BTreeMap, fmt::Write};

use minijinja::{Error, ErrorKind, Output, UndefinedBehavior, Value};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use toolfleet_protocol::Failure;

pub use scope::Scope;
pub use shape::Shape;
pub use value::from_json;

use crate::toolkit::{Environment, is_token};
use derived::Derivation;

/// All but what RFC 3986 calls unreserved.
pub const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Stands for an empty value in a rendered URL, so that an emptied path segment can be refused.
pub const EMPTY_IN_URL: char = '\0';

/// The names that a template of a request may use.
pub const REQUEST: &[&str] = &["args", "options", "call", "connection", "env"];
/// The names that a template of an answer may use.
pub const RESPONSE: &[&str] = &["response", "args", "options", "call", "env"];

/// Where a template's values land.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Text,
    /// Text that is left out altogether if one of its values is absent, such as a header.
    Optional,
    Url,
    Xml,
    /// One placeholder, which gives JSON, or nothing if it is absent.
    Json,
}

pub struct Template(Source);

enum Source {
    Literal(String),
    Compiled(Box<minijinja::Environment<'static>>, Option<Box<Derivation>>),
}

/// Compiles the templates of one tool, and notes what they use.
pub struct Compiler<'a> {
    env: &'a Environment,
    /// The names that the next templates may use.
    pub names: &'static [&'static str],
    pub uses_connection: bool,
    /// Whether a credential is made from the arguments, or from who calls.
    pub credential_varies: bool,
    /// Set while compiling a value that is a credential by its position, such as an `Authorization` header.
    pub is_credential: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(env: &'a Environment, names: &'static [&'static str]) -> Self {
        Self { env, names, uses_connection: false, credential_varies: false, is_credential: false }
    }

    pub fn compile(&mut self, source: &str, place: Place) -> Result<Template, String> {
        if !source.contains("{{") && !source.contains("{%") {
            // The credential is what follows a scheme such as `Bearer`.
            let credential = source.rsplit(' ').next().filter(|word| self.is_credential && is_token(word));
            credential.inspect(|credential| self.env.keep_secret(credential));
            return Ok(Template::literal(source));
        }
        let mut engine = engine(place);
        engine
            .add_template_owned("", source.to_owned())
            .map_err(|error| format!("bad template: {}", describe(&error)))?;
        let used = engine.get_template("").expect("just added").undeclared_variables(true);
        let mut variables = BTreeMap::new();
        for path in used.iter().collect::<std::collections::BTreeSet<_>>() {
            let mut parts = path.split('.');
            match (parts.next().unwrap_or_default(), parts.next()) {
                (name, _) if engine.globals().any(|(global, _)| global == name) => {}
                (name, _) if !self.names.contains(&name) => {
                    return Err(format!("`{name}` is not known here: use {}", self.names.join(", ")));
                }
                ("env", None) => return Err("name the variable, as in `env.API_KEY`".into()),
                ("env", Some(name)) => variables.extend(self.variable(name, source)?.map(|value| (name, value))),
                ("connection", Some("token") | None) => self.uses_connection = true,
                ("connection", _) => return Err(format!("`{path}` does not exist: use `connection.token`")),
                ("call", Some(field)) if !scope::CALL_FIELDS.contains(&field) => {
                    return Err(format!("`{path}` does not exist: a call has {}", scope::CALL_FIELDS.join(", ")));
                }
                _ => {}
            }
        }
        for (name, value) in variables.iter().filter(|_| self.is_credential) {
            self.env.note_credential(name, value, used.len() == 1);
        }
        engine.add_global("env", Value::from_pairs(variables.clone()));
        // What a template of an answer makes is meant for the caller.
        let derivation = Derivation::of(&engine, source, &variables, |value| self.env.is_secret(value));
        Ok(Template(Source::Compiled(Box::new(engine), derivation.filter(|_| self.names != RESPONSE).map(Box::new))))
    }

    /// A variable must be set, unless the template says what to do without it.
    fn variable(&self, name: &str, source: &str) -> Result<Option<String>, String> {
        let has_fallback = source.split(&format!("env.{name}")).skip(1).any(|after| {
            let after = after.trim_start_matches([' ', '|']);
            ["default", "or ", "is "].iter().any(|word| after.starts_with(word))
        });
        if has_fallback { self.env.get(name) } else { self.env.require(name).map(Some) }
    }
}

/// Fills in a setting that may use only `env`.
pub fn fill(source: &str, env: &Environment) -> Result<String, String> {
    let template = Compiler::new(env, &["env"]).compile(source, Place::Text)?;
    template.derived_secrets(&Scope::empty()).iter().for_each(|secret| env.keep_secret(secret));
    template.render(&Scope::empty()).map(Option::unwrap_or_default).map_err(|failure| failure.message)
}

impl Template {
    pub fn literal(text: &str) -> Self {
        Self(Source::Literal(text.into()))
    }

    pub fn as_literal(&self) -> Option<&str> {
        if let Source::Literal(text) = &self.0 { Some(text) } else { None }
    }

    fn derived_secrets(&self, scope: &Scope) -> Vec<String> {
        if let Source::Compiled(_, Some(derivation)) = &self.0 { derivation.values(scope) } else { Vec::new() }
    }

    /// `None` if the text is [`Place::Optional`] and one of its values is absent.
    pub fn render(&self, scope: &Scope) -> Result<Option<String>, Failure> {
        let engine = match &self.0 {
            Source::Literal(text) => return Ok(Some(text.clone())),
            Source::Compiled(engine, _) => engine,
        };
        self.derived_secrets(scope).iter().for_each(|secret| scope.keep_secret(secret));
        match engine.get_template("").and_then(|template| template.render(scope.value())) {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.detail() == Some(ABSENT) => Ok(None),
            Err(error) => Err(Failure::rejected(format!("cannot fill in the tool's template: {}", describe(&error)))),
        }
    }
}

const ABSENT: &str = "a value is absent";

/// Clones share their filters, which would otherwise be most of a small tool's memory.
fn engine(place: Place) -> minijinja::Environment<'static> {
    static ENGINES: Mutex<BTreeMap<Place, minijinja::Environment>> = Mutex::new(BTreeMap::new());
    ENGINES.lock().entry(place).or_insert_with(|| new_engine(place)).clone()
}

fn new_engine(place: Place) -> minijinja::Environment<'static> {
    let mut engine = minijinja::Environment::new();
    // Debug output would quote the values, secrets among them.
    engine.set_debug(false);
    engine.set_undefined_behavior(UndefinedBehavior::Chainable);
    engine.set_formatter(move |out, _, value| write(out, value, place));
    engine.add_filter("tojson", |value: &Value| value::to_json(value));
    engine.add_filter("base64", |value: &Value| {
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, &*value::to_text(value))
    });
    if place == Place::Url {
        // Escaping is automatic, and must not happen twice.
        engine.add_filter("urlencode", |value: Value| value);
        engine.add_filter("path", |value: &Value| Value::from_object(Segments(value::to_text(value).into())));
    }
    engine
}

/// Text whose slashes stay slashes in a URL.
#[derive(Debug)]
struct Segments(String);

impl minijinja::value::Object for Segments {}

fn write(out: &mut Output, value: &Value, place: Place) -> Result<(), Error> {
    match place {
        Place::Json if value.is_undefined() => Ok(()),
        Place::Json => out.write_str(&value::to_json(value)),
        Place::Optional if value.is_undefined() || value.is_none() => {
            return Err(Error::new(ErrorKind::UndefinedError, ABSENT));
        }
        Place::Text | Place::Optional => out.write_str(&value::to_text(value)),
        Place::Xml => write!(out, "{}", minijinja::HtmlEscape(&value::to_text(value))),
        Place::Url => match value.downcast_object_ref() {
            Some(Segments(path)) => write!(out, "{}", utf8_percent_encode(path, &const { URL_ESCAPED.remove(b'/') })),
            None => match &*value::to_text(value) {
                "" => out.write_char(EMPTY_IN_URL),
                text => write!(out, "{}", utf8_percent_encode(text, URL_ESCAPED)),
            },
        },
    }
    .map_err(Error::from)
}

fn describe(error: &Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
}
