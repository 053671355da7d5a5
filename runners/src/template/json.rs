//! A template of a JSON value.

use serde_json::Value;
use toolfleet_protocol::{Failure, Json};

use super::{scope::TemplateScope, text::Template, value};

pub enum JsonTemplate {
    /// Returns JSON, or nothing if its value is absent.
    Json(Template),
    /// `{{ args.NAME }}`, which most values are, and which needs no template engine.
    Argument(String),
    Text(Template),
    List(Vec<JsonTemplate>),
    /// The names are JSON already.
    Object(Vec<(Json, JsonTemplate)>),
}

impl JsonTemplate {
    /// `None` if the whole value is absent. Absent parts are left out.
    pub fn render(&self, scope: &TemplateScope) -> Result<Option<Json>, Failure> {
        let mut text = String::with_capacity(128);
        let json = self.write(scope, &mut text)?.then(|| text.parse::<Json>()).transpose();
        json.map_err(|error| Failure::rejected(format!("the tool's template gives no usable JSON: {error}")))
    }

    /// Whether its value is present.
    fn write(&self, scope: &TemplateScope, text: &mut String) -> Result<bool, Failure> {
        let json = match self {
            Self::Json(template) => template.render(scope)?.filter(|json| !json.is_empty()),
            Self::Argument(name) => scope.argument(name).as_ref().map(value::to_json),
            Self::Text(template) => template.render(scope)?.map(|text| Value::from(text).to_string()),
            Self::List(items) => return write_parts(('[', ']'), items.iter().map(|item| (None, item)), scope, text),
            Self::Object(fields) => {
                return write_parts(('{', '}'), fields.iter().map(|(name, field)| (Some(name), field)), scope, text);
            }
        };
        Ok(json.map(|json| text.push_str(&json)).is_some())
    }
}

fn write_parts<'a>(
    (open, close): (char, char),
    parts: impl Iterator<Item = (Option<&'a Json>, &'a JsonTemplate)>,
    scope: &TemplateScope,
    text: &mut String,
) -> Result<bool, Failure> {
    text.push(open);
    let empty = text.len();
    for (name, part) in parts {
        let before = text.len();
        text.extend((before > empty).then_some(','));
        text.extend(name.into_iter().flat_map(|name| [name.as_str(), ":"]));
        if !part.write(scope, text)? {
            text.truncate(before);
        }
    }
    text.push(close);
    Ok(true)
}
