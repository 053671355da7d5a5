//! Rewrites a tool's JSON Schema into what a provider accepts.
//!
//! The result only guides the model. Calls are checked against the original, so it may allow more than that does.

mod flatten;
mod narrow;
#[cfg(test)]
mod tests;
mod tidy;

use serde_json::{Map, Value, json};

pub use self::narrow::{Dialect, Narrowed};
use self::{flatten::Flattener, tidy::DEFS};

type Object = Map<String, Value>;

/// A 2020-12 schema with a plain object at its root, whose references all point into its own `$defs`.
pub struct Parameters {
    root: Object,
    defs: Object,
    /// False if the root had to leave out more than constraints.
    is_exact: bool,
}

impl Parameters {
    pub fn of(schema: &Value) -> Self {
        let (root, defs) = tidy::tidy(schema);
        let mut flattener = Flattener::new(&defs);
        let mut root = flattener.flatten(root);
        // Every provider refuses these at the root.
        flattener.absorb_unions(&mut root);
        root.retain(|keyword, _| !matches!(keyword.as_str(), "not" | "enum" | "const"));
        root.insert("type".into(), "object".into());
        root.entry("properties").or_insert(json!({}));
        Self { is_exact: flattener.is_exact, root, defs }
    }

    /// Moves the parameters with names that a provider refuses into the description, where the model still sees them.
    pub fn describe_instead(mut self, is_refused: impl Fn(&str) -> bool) -> Self {
        let names = self.root["properties"].as_object().into_iter().flat_map(Map::keys);
        for name in names.filter(|name| is_refused(name)).cloned().collect::<Vec<_>>() {
            let schema = self.root["properties"].as_object_mut().and_then(|properties| properties.shift_remove(&name));
            let required = self.root.get_mut("required").and_then(Value::as_array_mut);
            let was_required = required.is_some_and(|names| names.extract_if(.., |other| *other == name).count() > 0);
            let verb = if was_required { "Also requires" } else { "Also takes" };
            let schema = Flattener::new(&self.defs).flatten(object(schema.unwrap_or_default()));
            annotate(&mut self.root, &format!("{verb} the property {}: {}.", json!(name), Value::from(schema)));
            self.root.insert("additionalProperties".into(), true.into());
            self.is_exact = false;
        }
        self
    }

    /// With every keyword, for providers that pass over those they do not know.
    pub fn whole(&self) -> Value {
        with_defs(self.root.clone(), &self.defs, Value::clone)
    }
}

/// Adds the definitions that `root` leads to, each as `convert` makes it.
fn with_defs(mut root: Object, defs: &Object, mut convert: impl FnMut(&Value) -> Value) -> Value {
    let (mut used, mut wanted) = (Object::new(), root.values().flat_map(references).collect::<Vec<_>>());
    while let Some(name) = wanted.pop() {
        if let Some(def) = defs.get(&name).filter(|_| !used.contains_key(&name)) {
            let def = convert(def);
            wanted.extend(references(&def));
            used.insert(name, def);
        }
    }
    if !used.is_empty() {
        root.insert("$defs".into(), used.into());
    }
    root.into()
}

/// The names of the definitions that `schema` refers to directly.
fn references(schema: &Value) -> Vec<String> {
    match schema {
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(keywords) => {
            let own = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix(DEFS));
            own.map(String::from).into_iter().chain(keywords.values().flat_map(references)).collect()
        }
        _ => Vec::new(),
    }
}

fn annotate(schema: &mut Object, note: &str) {
    let before = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{before} {note}").trim_start().to_owned();
    schema.insert("description".into(), description.into());
}

fn object(value: Value) -> Object {
    if let Value::Object(object) = value { object } else { Object::new() }
}

fn list(value: Option<Value>) -> Vec<Value> {
    if let Some(Value::Array(items)) = value { items } else { Vec::new() }
}
