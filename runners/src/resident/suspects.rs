//! The tools that may have crashed or hung a process, and which process each of their calls may use.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;
use toolfleet_protocol::Tenant;

use super::running::ToolName;

/// How long after its last crash a tool stays out of the shared process.
const APART: Duration = Duration::from_secs(24 * 3600);
/// How long after its last crash a tool's calls wait rather than run beside another tenant's.
const STRICT: Duration = Duration::from_secs(15 * 60);
const MOST_PER_TENANT: usize = 4;
/// Tools that may be innocent get a second process only while all suspects together have fewer than this.
const MOST_IN_DOUBT: usize = 8;

/// `P` stands for a process.
pub struct Suspects<P> {
    tools: HashMap<ToolName, Suspect<P>>,
    last_crash: u64,
}

struct Suspect<P> {
    crash: u64,
    at: Instant,
    evidence: Evidence,
    processes: Vec<(P, Vec<Tenant>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// Other tools were running too.
    AmongOthers,
    /// It was the only tool that the shared process was running.
    Alone,
    /// It happened again in a process of its own.
    Repeated,
}

impl<P> Default for Suspects<P> {
    fn default() -> Self {
        Self { tools: HashMap::new(), last_crash: 0 }
    }
}

impl<P: Clone + PartialEq> Suspects<P> {
    /// Notes that a process crashed or hung with these tools running.
    pub fn add(&mut self, tools: Vec<ToolName>, was_shared: bool) {
        self.last_crash += 1;
        let (crash, at) = (self.last_crash, Instant::now());
        let evidence = match (was_shared, tools.len()) {
            (false, _) => Evidence::Repeated,
            (true, 1) => Evidence::Alone,
            (true, _) => Evidence::AmongOthers,
        };
        for tool in tools {
            let earlier = self.tools.get(&tool).map(|suspect| suspect.crash).filter(|_| !was_shared);
            // That clears the tools which only happened to run beside it.
            self.tools
                .retain(|name, it| *name == tool || Some(it.crash) != earlier || it.evidence != Evidence::AmongOthers);
            let suspect = self.tools.entry(tool).or_insert(Suspect { crash, at, evidence, processes: Vec::new() });
            (suspect.crash, suspect.at, suspect.evidence) = (crash, at, suspect.evidence.max(evidence));
        }
    }

    pub fn evidence(&mut self, tool: &str) -> Option<Evidence> {
        if self.tools.get(tool)?.at.elapsed() > APART {
            self.tools.remove(tool);
        }
        Some(self.tools.get(tool)?.evidence)
    }

    /// The process for a call of a suspect, which may have `most` of them. `None` if the call has to wait.
    pub fn take(&mut self, tool: &str, tenant: &Tenant, most: usize, new: impl FnOnce() -> P) -> Option<P> {
        let all: usize = self.tools.values().map(|suspect| suspect.processes.len()).sum();
        let Suspect { at, evidence, processes, .. } = self.tools.get_mut(tool)?;
        let is_in_doubt = *evidence == Evidence::AmongOthers;
        let held = processes.iter().filter(|(_, tenants)| tenants.contains(tenant)).count();
        let may_take_another = held < MOST_PER_TENANT.min(most.div_ceil(2));
        let has_room = processes.is_empty() || processes.len() < most && (!is_in_doubt || all < MOST_IN_DOUBT);
        if may_take_another && has_room && processes.iter().all(|(_, tenants)| !tenants.is_empty()) {
            processes.push((new(), Vec::new()));
        }
        let may_mix = is_in_doubt || at.elapsed() > STRICT;
        let is_mixed = |tenants: &[Tenant]| tenants.iter().any(|other| other != tenant);
        let (process, tenants) = processes
            .iter_mut()
            .filter(|(_, tenants)| if tenants.is_empty() { may_take_another } else { may_mix || !is_mixed(tenants) })
            .min_by_key(|(_, tenants)| (is_mixed(tenants), tenants.len()))?;
        tenants.push(tenant.clone());
        Some(process.clone())
    }

    pub fn give_back(&mut self, tool: &str, tenant: &Tenant, process: &P) {
        let processes = self.tools.get_mut(tool).into_iter().flat_map(|suspect| &mut suspect.processes);
        for (_, tenants) in processes.filter(|(other, _)| other == process) {
            tenants.iter().position(|other| other == tenant).map(|at| tenants.swap_remove(at));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_second_crash_clears_the_bystanders_of_the_first() {
        let mut suspects = Suspects::<u8>::default();
        suspects.add(vec!["old".into(), "older".into()], true);
        suspects.add(vec!["parse".into(), "send".into()], true);
        assert_eq!(suspects.evidence("send"), Some(Evidence::AmongOthers));
        suspects.add(vec!["parse".into()], false);
        let evidence = ["parse", "send", "old"].map(|tool| suspects.evidence(tool));
        assert_eq!(evidence, [Some(Evidence::Repeated), None, Some(Evidence::AmongOthers)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_culprit_never_mixes_tenants_and_a_bystander_never_waits(
            steps in prop::collection::vec((0..6u8, any::<bool>(), prop::bool::weighted(0.3)), 0..120),
            most in 2..17usize,
        ) {
            let mut suspects = Suspects::default();
            suspects.add(vec!["culprit".into()], true);
            suspects.add(vec!["bystander".into(), "other".into()], true);
            let mut running = Vec::<(&str, Tenant, usize)>::new();
            for (step, (tenant, is_culprit, ends_one)) in steps.into_iter().enumerate() {
                if ends_one && !running.is_empty() {
                    let (tool, tenant, process) = running.remove(0);
                    suspects.give_back(tool, &tenant, &process);
                }
                let (tool, tenant) = (if is_culprit { "culprit" } else { "bystander" }, tenant.to_string().parse().unwrap());
                let Some(process) = suspects.take(tool, &tenant, most, || step) else {
                    prop_assert!(is_culprit && running.iter().all(|it| (it.0, &it.1) != (tool, &tenant)));
                    continue;
                };
                let mut beside = running.iter().filter(|it| it.2 == process);
                prop_assert!(beside.all(|it| it.0 == tool && (!is_culprit || it.1 == tenant)));
                prop_assert!(suspects.tools[tool].processes.len() <= most);
                running.push((tool, tenant, process));
            }
        }
    }
}
