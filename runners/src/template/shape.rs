//! A template of a JSON value.

use serde_json::Value;
use toolfleet_protocol::{Failure, Json};

use super::{Compiler, Place, Scope, Template, value};
use crate::toolkit::names_a_secret;

pub enum Shape {
    /// Gives JSON, or nothing if its value is absent.
    Json(Template),
    /// `{{ args.NAME }}`, which most values are, and which needs no template engine.
    Argument(String),
    Text(Template),
    List(Vec<Shape>),
    /// The names are JSON already.
    Object(Vec<(Json, Shape)>),
}

impl Compiler<'_> {
    /// A string that is one placeholder keeps its value's type. Any other is text for `place`.
    pub fn shape(&mut self, source: &Value, place: Place) -> Result<Shape, String> {
        Ok(match source {
            Value::String(text) if is_one_placeholder(text) => {
                let template = self.compile(text, Place::Json)?;
                argument_name(text).map_or(Shape::Json(template), |name| Shape::Argument(name.into()))
            }
            Value::String(text) => Shape::Text(self.compile(text, place)?),
            Value::Array(items) => {
                Shape::List(items.iter().map(|item| self.shape(item, place)).collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => {
                let field = |(name, field): (&String, _)| {
                    self.is_credential = names_a_secret(name);
                    let shape = self.shape(field, place);
                    self.is_credential = false;
                    Ok((Json::of(name), shape?))
                };
                Shape::Object(fields.iter().map(field).collect::<Result<_, String>>()?)
            }
            literal => Shape::Json(Template::literal(&literal.to_string())),
        })
    }
}

fn is_one_placeholder(text: &str) -> bool {
    let inner = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
    inner.is_some_and(|inner| !inner.contains("{{") && !inner.contains("{%"))
}

fn argument_name(placeholder: &str) -> Option<&str> {
    let name = placeholder.strip_prefix("{{")?.strip_suffix("}}")?.trim().strip_prefix("args.")?;
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_word && !name.starts_with(|first: char| first.is_ascii_digit())).then_some(name)
}

impl Shape {
    /// `None` if the whole value is absent. Absent parts are left out.
    pub fn render(&self, scope: &Scope) -> Result<Option<Json>, Failure> {
        let json = self.text(scope)?.map(|text| text.parse::<Json>()).transpose();
        json.map_err(|error| Failure::rejected(format!("the tool's template gives no usable JSON: {error}")))
    }

    fn text(&self, scope: &Scope) -> Result<Option<String>, Failure> {
        let mut parts = Vec::new();
        Ok(match self {
            Self::Json(template) => template.render(scope)?.filter(|json| !json.is_empty()),
            Self::Argument(name) => scope.argument(name).as_ref().map(value::to_json),
            Self::Text(template) => template.render(scope)?.map(|text| Value::from(text).to_string()),
            Self::List(items) => {
                for item in items {
                    parts.extend(item.text(scope)?);
                }
                Some(format!("[{}]", parts.join(",")))
            }
            Self::Object(fields) => {
                for (name, field) in fields {
                    parts.extend(field.text(scope)?.map(|field| format!("{name}:{field}")));
                }
                Some(format!("{{{}}}", parts.join(",")))
            }
        })
    }
}
