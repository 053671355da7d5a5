//! Where calls are stored: `tf.<shard>.<slug>.<tenant>.<route>.<serial>.<held|call|log>`.

use serde_json::{Value, json};
use toolfleet_protocol::{CallId, Class, Envelope, Route, Slug, Tenant};

/// Streams per class. A tool's shard is part of the stored format.
const SHARDS: u8 = 4;

/// One stream of calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shard {
    pub class: Class,
    pub index: u8,
}

impl Shard {
    pub fn for_tool(class: Class, tool: &Slug) -> Self {
        Self { class, index: blake3::hash(tool.as_bytes()).as_bytes()[0] % SHARDS }
    }

    pub(crate) fn of(id: CallId) -> Self {
        Self { class: id.class(), index: id.shard() }
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Class::ALL.into_iter().flat_map(|class| (0..SHARDS).map(move |index| Self { class, index }))
    }

    pub fn on_disk() -> impl Iterator<Item = Self> {
        Self::all().filter(|shard| shard.class != Class::Quick)
    }

    pub(crate) fn exists(self) -> bool {
        self.index < SHARDS
    }

    pub fn stream(self) -> String {
        let class = match self.class {
            Class::Quick => "QUICK",
            Class::Durable => "DURABLE",
            Class::Keyed => "KEYED",
        };
        format!("TF_{class}_{}", self.index)
    }

    pub(crate) fn subject_prefix(self) -> String {
        format!("tf.{}", CallId::prefix(self.class, self.index))
    }

    /// Matches the queue entries of one tool and tenant, or of all.
    pub(crate) fn entries(self, tool: Option<&str>, tenant: Option<&str>, held: bool) -> String {
        let (tool, tenant) = (tool.unwrap_or("*"), tenant.unwrap_or("*"));
        format!("{}.{tool}.{tenant}.*.*.{}", self.subject_prefix(), if held { "held" } else { "call" })
    }

    /// Matches the records of all calls.
    pub(crate) fn logs(self) -> String {
        format!("{}.*.*.*.*.log", self.subject_prefix())
    }

    /// Makes NATS pass each stored record on to whoever listens for its call.
    pub(crate) fn republish(self) -> Value {
        let shard = CallId::prefix(self.class, self.index);
        json!({ "src": self.logs(), "dest": format!("tf.live.$3.{shard}.$4") })
    }
}

/// The queue of one tool, tenant and class. Workers serve lanes in turn, which is what keeps tenants apart.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lane {
    pub tool: Slug,
    pub tenant: Tenant,
    pub class: Class,
    /// A lane of calls that began by waiting for approval. Workers do not serve it.
    pub held: bool,
}

impl Lane {
    pub fn of(envelope: &Envelope) -> Self {
        Self {
            tool: envelope.tool.clone(),
            tenant: envelope.tenant.clone(),
            class: envelope.id.class(),
            held: envelope.is_held(),
        }
    }

    pub(crate) fn shard(&self) -> Shard {
        Shard::for_tool(self.class, &self.tool)
    }

    pub(crate) fn entries(&self) -> String {
        self.shard().entries(Some(&self.tool), Some(&self.tenant), self.held)
    }

    pub(crate) fn from_entries(filter: &str) -> Option<Self> {
        let held = filter.ends_with(".held");
        let mut tokens = filter.strip_suffix(if held { ".held" } else { ".call" })?.split('.').skip(1);
        let class = Class::from_letter(tokens.next()?.chars().next()?)?;
        Some(Self { class, tool: tokens.next()?.parse().ok()?, tenant: tokens.next()?.parse().ok()?, held })
    }

    /// Matches all that is stored of the lane's calls.
    pub(crate) fn everything(&self) -> String {
        format!("{}.{}.{}.>", self.shard().subject_prefix(), self.tool, self.tenant)
    }

    /// Short, since it is part of every acknowledgement.
    pub(crate) fn consumer(&self) -> String {
        crate::token(&[&self.tool, &self.tenant])[..16].to_owned() + if self.held { "-held" } else { "" }
    }
}

/// The subjects of one call.
pub struct CallSubjects<'a> {
    id: CallId,
    tool: &'a str,
    tenant: &'a str,
}

impl<'a> CallSubjects<'a> {
    pub fn of(envelope: &'a Envelope) -> Self {
        Self { id: envelope.id, tool: &envelope.tool, tenant: &envelope.tenant }
    }

    /// For finding a call whose tool is not known.
    pub fn matching(id: CallId, tenant: Option<&'a str>) -> Self {
        Self { id, tool: "*", tenant: tenant.unwrap_or("*") }
    }

    pub fn stream(&self) -> String {
        Shard::of(self.id).stream()
    }

    pub fn entry(&self) -> String {
        self.ending_in("call")
    }

    pub fn held(&self) -> String {
        self.ending_in("held")
    }

    pub fn log(&self) -> String {
        self.ending_in("log")
    }

    pub fn everything(&self) -> String {
        self.ending_in("*")
    }

    fn ending_in(&self, last: &str) -> String {
        let [shard, route, serial] = self.id.parts();
        ["tf", shard, self.tool, self.tenant, route, serial, last].join(".")
    }
}

pub fn live_route(route: Route) -> String {
    format!("tf.live.{}.>", route.as_str())
}

pub fn live_call(id: CallId) -> String {
    let [shard, route, serial] = id.parts();
    format!("tf.live.{route}.{shard}.{serial}")
}

pub fn call_of_live(subject: &str) -> Option<CallId> {
    let mut tokens = subject.strip_prefix("tf.live.")?.split('.');
    let (route, shard, serial) = (tokens.next()?, tokens.next()?, tokens.next()?);
    CallId::from_parts([shard, route, serial])
}
