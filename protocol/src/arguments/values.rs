//! JSON values with their scalars kept as text, each stored once, so that comparing two is comparing their ids.

use std::{borrow::Cow, rc::Rc};

use indexmap::{IndexMap, IndexSet};
use jsonschema::JsonType;

use crate::{Json, json::closing_quote};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id(u32);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Node {
    Scalar(Rc<str>),
    List(Rc<[Id]>),
    Object(Rc<[(Id, Id)]>),
}

#[derive(Default)]
pub struct Values(IndexSet<Node>);

impl Values {
    pub fn add(&mut self, node: Node) -> Id {
        Id(self.0.insert_full(node).0 as u32)
    }

    pub fn get(&self, id: Id) -> &Node {
        &self.0[id.0 as usize]
    }

    pub fn read(&mut self, json: &Json) -> Id {
        self.read_next(&mut json.as_str())
    }

    /// Relies on what [`Json`] guarantees: valid, compact and of bounded depth.
    fn read_next(&mut self, rest: &mut &str) -> Id {
        let node = if skip(rest, '[') {
            let mut items = Vec::new();
            while !skip(rest, ']') {
                items.push(self.read_next(rest));
                skip(rest, ',');
            }
            Node::List(items.into())
        } else if skip(rest, '{') {
            // Of a repeated key the last counts, as it does for the validator.
            let mut fields = IndexMap::new();
            while !skip(rest, '}') {
                let key = self.read_next(rest);
                skip(rest, ':');
                fields.insert(key, self.read_next(rest));
                skip(rest, ',');
            }
            Node::Object(fields.into_iter().collect())
        } else {
            let end = match rest.starts_with('"') {
                true => closing_quote(rest.as_bytes(), 1) + 1,
                false => rest.find([',', ']', '}']).unwrap_or(rest.len()),
            };
            let (scalar, after) = rest.split_at(end);
            *rest = after;
            Node::Scalar(scalar.into())
        };
        self.add(node)
    }

    /// Appends the value's text, and gives the depth of its nesting.
    pub fn write(&self, id: Id, to: &mut String) -> usize {
        let mut depth = 0;
        let mut member = |index: usize, key: Option<Id>, value: Id, to: &mut String| {
            to.push_str(if index == 0 { "" } else { "," });
            if let Some(key) = key {
                self.write(key, to);
                to.push(':');
            }
            depth = depth.max(1 + self.write(value, to));
        };
        match self.get(id) {
            Node::Scalar(text) => to.push_str(text),
            Node::List(items) => {
                to.push('[');
                items.iter().enumerate().for_each(|(index, &item)| member(index, None, item, to));
                to.push(']');
            }
            Node::Object(fields) => {
                to.push('{');
                fields.iter().enumerate().for_each(|(index, &(key, value))| member(index, Some(key), value, to));
                to.push('}');
            }
        }
        depth
    }

    /// The content of a string.
    pub fn string(&self, id: Id) -> Option<Cow<'_, str>> {
        let Node::Scalar(text) = self.get(id) else { return None };
        let content = text.strip_prefix('"')?.strip_suffix('"')?;
        if content.contains('\\') { serde_json::from_str(text).ok() } else { Some(content.into()) }
    }

    /// The narrowest type of the value.
    pub fn type_of(&self, id: Id) -> JsonType {
        match self.get(id) {
            Node::List(_) => JsonType::Array,
            Node::Object(_) => JsonType::Object,
            Node::Scalar(text) => match text.as_bytes()[0] {
                b'"' => JsonType::String,
                b'n' => JsonType::Null,
                b't' | b'f' => JsonType::Boolean,
                _ if text.parse::<f64>().is_ok_and(|number| number.fract() == 0.0) => JsonType::Integer,
                _ => JsonType::Number,
            },
        }
    }
}

fn skip(rest: &mut &str, mark: char) -> bool {
    rest.strip_prefix(mark).map(|after| *rest = after).is_some()
}
