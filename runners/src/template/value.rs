//! JSON inside a template, with every digit of its numbers.

use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock},
};

use indexmap::IndexMap;
use minijinja::{
    Value,
    value::{Enumerator, Object, ObjectRepr, ValueKind},
};
use serde_json::value::RawValue;

use crate::payload;

pub fn from_json(json: &RawValue) -> Value {
    let text = json.get();
    let native = match text.as_bytes()[0] {
        b'{' | b'[' => None,
        b'"' => serde_json::from_str::<String>(text).ok().map(Value::from),
        b'n' => Some(Value::from(())),
        b't' | b'f' => Some(Value::from(text == "true")),
        _ => {
            let number = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<f64>().map(Value::from));
            number.ok().filter(|number| to_json(number) == text)
        }
    };
    native.unwrap_or_else(|| Value::from_object(Verbatim { json: json.to_owned(), parts: OnceLock::new() }))
}

/// Absent values are left out of lists and objects.
pub fn to_json(value: &Value) -> String {
    if let Some(verbatim) = value.downcast_object_ref::<Verbatim>() {
        return verbatim.json.get().to_owned();
    }
    let present = || value.try_iter().into_iter().flatten().filter(|item| !item.is_undefined());
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            format!("[{}]", present().map(|item| to_json(&item)).collect::<Vec<_>>().join(","))
        }
        ValueKind::Map => {
            let field = |key: Value| {
                let field = value.get_item(&key).ok().filter(|field| !field.is_undefined())?;
                Some(format!("{}:{}", serde_json::Value::from(to_text(&key)), to_json(&field)))
            };
            format!("{{{}}}", present().filter_map(field).collect::<Vec<_>>().join(","))
        }
        _ => serde_json::to_string(value).unwrap_or_else(|_| "null".into()),
    }
}

/// A string as it is, nothing for null or an absent value, and the rest as JSON.
pub fn to_text(value: &Value) -> Cow<'_, str> {
    match value.as_str() {
        Some(text) => text.into(),
        None if value.is_undefined() || value.is_none() => "".into(),
        None => to_json(value).into(),
    }
}

/// An object, a list, or a number that a float would change. It is taken apart only if a template looks inside.
#[derive(Debug)]
struct Verbatim {
    json: Box<RawValue>,
    parts: OnceLock<Parts>,
}

#[derive(Debug)]
struct Parts {
    fields: IndexMap<String, Value>,
    items: Vec<Value>,
}

impl Verbatim {
    fn parts(&self) -> &Parts {
        self.parts.get_or_init(|| Parts {
            fields: payload::fields(&self.json)
                .into_iter()
                .flatten()
                .map(|(name, field)| (name, from_json(field)))
                .collect(),
            items: payload::items(&self.json).into_iter().flatten().map(from_json).collect(),
        })
    }
}

impl Object for Verbatim {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        match self.json.get().as_bytes()[0] {
            b'{' => ObjectRepr::Map,
            b'[' => ObjectRepr::Seq,
            _ => ObjectRepr::Plain,
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str() {
            Some(name) => self.parts().fields.get(name).cloned(),
            None => self.parts().items.get(key.as_usize()?).cloned(),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.repr() {
            ObjectRepr::Map => {
                Enumerator::Values(self.parts().fields.keys().map(|name| name.as_str().into()).collect())
            }
            ObjectRepr::Seq => Enumerator::Seq(self.parts().items.len()),
            _ => Enumerator::NonEnumerable,
        }
    }

    fn render(self: &Arc<Self>, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.write_str(self.json.get())
    }
}
