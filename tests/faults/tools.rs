//! The tools of a fault run. Each notes every run of its own in a ledger, and answers with the token that it was given.

use std::{collections::HashMap, time::Duration};

use crate::harness::*;

pub struct Ledger(Upstream);

impl Ledger {
    /// Writes the tools `read`, `idempotent` and `write`, and for each one that streams, such as `read_stream`.
    pub async fn with_tools(fleet: &Fleet) -> Self {
        let upstream = Upstream::start(async |request: Received| {
            let (token, millis) = request.uri.path()[1..].split_once('/').unwrap();
            tokio::time::sleep(Duration::from_millis(millis.parse().unwrap())).await;
            token.to_owned()
        })
        .await;
        let url = format!("{}/{{{{ args.token }}}}/{{{{ args.millis }}}}", upstream.url);
        let script =
            "echo $ARGS_TOKEN >> ../../ledger; for n in 1 2 3; do echo $ARGS_TOKEN $n; sleep ${ARGS_MILLIS}e-3; done";
        for effect in ["read", "idempotent", "write"] {
            fleet.tool(effect, &format!("effect = '{effect}'\nhttp.method = 'POST'\nhttp.url = '{url}'"));
            fleet.script(&format!("{effect}_stream"), &format!("effect = '{effect}'"), script);
        }
        Self(upstream)
    }

    /// How often a tool ran for each token.
    pub fn runs(&self, fleet: &Fleet) -> HashMap<String, u64> {
        let (requests, lines, mut runs) = (self.0.requests(), fleet.read("ledger"), HashMap::new());
        for token in requests.iter().filter_map(|request| request.uri.path().split('/').nth(1)).chain(lines.lines()) {
            *runs.entry(token.to_owned()).or_default() += 1;
        }
        runs
    }
}
