//! Tickets: signed stand-ins for an operator's key, for a browser to hold. Any gateway can check one, and none stores it.

use std::time::Duration;

use toolfleet_protocol::{CallError, Code, Timestamp};

use super::{Caller, Service, caller::Pass};

impl Service {
    /// A ticket that is good only for `purpose`, until `life` is over or the operator's key is.
    pub fn ticket(&self, caller: &Caller, purpose: &str, life: Duration) -> Result<String, CallError> {
        caller.require_operator()?;
        let holder = caller.pass.as_ref().map(|pass| format!("{}.{}.", pass.row, pass.hash)).unwrap_or_default();
        let claim = format!("{holder}{:x}", (Timestamp::now() + life).micros() / 1_000_000);
        Ok(format!("{claim}.{}", self.signature(purpose, &claim)))
    }

    /// The operator that a ticket stands for, with its rights of today.
    pub async fn redeem(&self, ticket: &str, purpose: &str) -> Result<Caller, CallError> {
        let read = || {
            let (claim, signature) = ticket.rsplit_once('.')?;
            // Hashes compare in constant time.
            (signature.parse::<blake3::Hash>().ok()? == self.signature(purpose, claim)).then_some(())?;
            let (pass, ends_at) = match claim.split('.').collect::<Vec<_>>()[..] {
                [ends_at] => (None, ends_at),
                [row, hash, ends_at] => (Some(Pass { row: row.into(), hash: hash.parse().ok()? }), ends_at),
                _ => return None,
            };
            (Timestamp::now().micros() / 1_000_000 < u64::from_str_radix(ends_at, 16).ok()?).then_some(pass)
        };
        match read().ok_or_else(|| CallError::new(Code::Unauthorized, "the ticket has expired, or is not valid"))? {
            Some(pass) => self.holder_of(pass).await,
            None => Ok(Caller::admin()),
        }
    }

    /// A new admin key thus ends every ticket.
    fn signature(&self, purpose: &str, claim: &str) -> blake3::Hash {
        blake3::keyed_hash(self.admin_key.as_bytes(), format!("ticket {purpose} {claim}").as_bytes())
    }
}
