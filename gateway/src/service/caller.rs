//! Who is asking, and what they may see.

use toolfleet_protocol::{Agent, CallError, Code, Envelope, Tenant};

use super::Service;

#[derive(Debug, Clone)]
pub struct Caller {
    /// The tenant that it acts in.
    pub tenant: Tenant,
    pub agent: Agent,
    /// An operator that names no tenant can reach any tenant's call by its id.
    any_tenant: bool,
}

impl Service {
    /// `tenant` is the one that an operator wants to act in.
    pub fn authenticate(&self, key: Option<&str>, tenant: Option<&str>) -> Result<Caller, CallError> {
        let unauthorized = |why: &str| CallError::new(Code::Unauthorized, why);
        let key = key.ok_or_else(|| unauthorized("send a key in the header `Authorization: Bearer KEY`"))?;
        // Hashes compare in constant time.
        if blake3::hash(key.as_bytes()) != self.admin_key {
            return Err(unauthorized("the key is not valid"));
        }
        let named = tenant.map(str::parse::<Tenant>).transpose();
        let named = named.map_err(|error| CallError::new(Code::InvalidRequest, error.to_string()))?;
        let agent = Agent { name: "admin".into(), ..Agent::default() };
        Ok(Caller { any_tenant: named.is_none(), tenant: named.unwrap_or_default(), agent })
    }
}

impl Caller {
    /// The tenant to look for a call in, or `None` for all.
    pub(super) fn reach(&self) -> Option<&Tenant> {
        (!self.any_tenant).then_some(&self.tenant)
    }

    pub(super) fn may_see(&self, call: &Envelope) -> bool {
        self.reach().is_none_or(|tenant| *tenant == call.tenant)
    }
}
