//! Holds what one caller was told against the promises, and against what the tools really did.

use std::collections::HashMap;

use super::tools::CONCURRENCY;
use crate::harness::{Event, Value};

#[derive(Debug, Clone, Default)]
pub struct Story {
    /// Names the call in its arguments, its result and the ledger.
    pub token: String,
    pub tool: String,
    /// Its result, which names its token and tenant.
    pub expected: String,
    pub is_write: bool,
    /// An operator was told to approve it.
    pub is_approved: bool,
    /// A quick call may be lost with NATS's memory.
    pub is_quick: bool,
    /// The id in each answer to sending it.
    pub ids: Vec<String>,
    pub accepted: bool,
    pub refused: bool,
    /// A gateway said that there is no such call.
    pub vanished: bool,
    /// So many calls ended after it that the fleet need not keep it.
    pub may_be_removed: bool,
    pub shown_to_another_tenant: bool,
    pub hung: bool,
    /// Every ending that any gateway reported, at any time.
    pub endings: Vec<Value>,
    /// The events as they came, over any number of connections, and as they were read again later.
    pub streamed: Vec<Event>,
    pub replayed: Vec<Event>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    Lost,
    Hung,
    TwoCallsForOneKey,
    EndingChanged,
    WriteRanTwice,
    /// A `write` ran although it was refused, or its error does not own up to that, or invites a retry.
    WriteRanUnadmitted,
    RanUnapproved,
    WrongResult,
    ShownToAnotherTenant,
    QuotaExceeded,
    ConcurrencyExceeded,
    GapOrRepeat,
    MalformedLog,
}

impl Story {
    /// A word for a summary.
    pub fn outcome(&self) -> &str {
        match self.endings.first() {
            Some(ending) => ending["error"]["code"].as_str().unwrap_or("successful"),
            None if self.refused => "refused",
            None if self.accepted => "quick and lost with NATS",
            None => "never confirmed",
        }
    }
}

/// `runs` is how often the ledger has the call.
pub fn check(story: &Story, runs: usize) -> Vec<Violation> {
    use Violation::*;
    let ending = story.endings.first().unwrap_or(&Value::Null);
    let (error, is_known) = (&ending["error"], story.accepted || !ending.is_null());
    let may_have_run = error["message"].as_str().is_some_and(|message| message.contains("may have taken effect"));
    let admits_run = !story.refused && (error.is_null() || (may_have_run && error["retryable"] == false));
    let is_missing = is_known && !story.is_quick && !story.may_be_removed && (story.vanished || ending.is_null());
    let is_over_quota = story.tool == "metered" && error["message"].as_str().is_some_and(|it| it.contains("a limit"));
    let is_replayed = !story.vanished && !story.hung && !story.replayed.is_empty();
    let rules = [
        // No call is slow enough to meet its deadline, unless no worker ever gets it.
        (Lost, (error["code"] == "timeout" && !is_over_quota) || error["code"] == "expired" || is_missing),
        (Hung, story.hung),
        (TwoCallsForOneKey, story.ids.iter().any(|id| *id != story.ids[0])),
        (EndingChanged, story.endings.iter().any(|other| other != ending)),
        (WriteRanTwice, story.is_write && runs > 1),
        (WriteRanUnadmitted, story.is_write && runs > 0 && !admits_run),
        (RanUnapproved, story.tool == "guarded" && runs > 0 && !story.is_approved),
        (WrongResult, ending["successful"] == true && (runs == 0 || ending["data"] != story.expected)),
        (ShownToAnotherTenant, story.shown_to_another_tenant),
        (GapOrRepeat, is_replayed && !story.replayed.starts_with(&story.streamed)),
        (MalformedLog, is_replayed && !is_well_formed(&story.replayed)),
    ];
    broken(rules)
}

/// Holds each tenant's runs of `metered`, and the most runs of `narrow` at once, against their limits.
pub fn check_limits(quota: usize, metered_runs: &HashMap<String, usize>, most_at_once: usize) -> Vec<Violation> {
    // One worker at a time is frozen or cut off, and so loses its share although it may still use it.
    let rules = [
        (Violation::QuotaExceeded, metered_runs.values().any(|runs| *runs > quota)),
        (Violation::ConcurrencyExceeded, most_at_once > 2 * CONCURRENCY),
    ];
    broken(rules)
}

fn broken(rules: impl IntoIterator<Item = (Violation, bool)>) -> Vec<Violation> {
    rules.into_iter().filter(|(_, is_broken)| *is_broken).map(|(violation, _)| violation).collect()
}

/// One `accepted` first and one `finished` last, attempts in order, and the last attempt's chunks make up the result.
fn is_well_formed(events: &[Event]) -> bool {
    let places = |kind: &str| (0..events.len()).filter(|at| events[*at]["type"] == kind).collect::<Vec<_>>();
    let (starts, ending) = (places("started"), &events[events.len() - 1]);
    let last_attempt = &events[starts.last().copied().unwrap_or(0)..];
    let output: String = last_attempt.iter().filter_map(|event| event["text"].as_str()).collect();
    places("accepted") == [0]
        && places("finished") == [events.len() - 1]
        && starts.is_sorted_by(|one, next| events[*one]["attempt"].as_u64() < events[*next]["attempt"].as_u64())
        && (output.is_empty() || ending["successful"] == false || ending["data"] == output)
}

mod tests {
    use super::{Violation::*, *};
    use crate::harness::json;

    fn failure(code: &str, message: &str, retryable: bool) -> Vec<Value> {
        vec![json!({"successful": false, "error": {"code": code, "message": message, "retryable": retryable}})]
    }

    fn sound() -> Story {
        let ending = json!({"type": "finished", "successful": true, "data": "t1 ab"});
        let chunk = |text| json!({"type": "chunk", "text": text});
        let started = json!({"type": "started", "attempt": 1});
        let events = [json!({"type": "accepted"}), started, chunk("t1 a"), chunk("b"), ending.clone()];
        let events = Vec::from(events.map(|json| Event { json, ..Event::default() }));
        Story {
            token: "t1".into(),
            expected: "t1 ab".into(),
            is_write: true,
            ids: vec!["a".into(); 2],
            accepted: true,
            endings: vec![ending; 2],
            streamed: events.clone(),
            replayed: events,
            ..Story::default()
        }
    }

    fn after(runs: usize, change: impl FnOnce(&mut Story)) -> Vec<Violation> {
        let mut story = sound();
        change(&mut story);
        check(&story, runs)
    }

    #[test]
    fn what_the_promises_allow_passes() {
        assert_eq!(check(&sound(), 1), []);
        assert_eq!(after(3, |story| story.is_write = false), []);
        assert_eq!(after(1, |story| (story.is_quick, story.vanished) = (true, true)), []);
        assert_eq!(after(1, |story| (story.may_be_removed, story.vanished) = (true, true)), []);
        assert_eq!(after(1, |story| (story.tool, story.is_approved) = ("guarded".into(), true)), []);
        assert_eq!(after(1, |story| story.endings = failure("cancelled", "it may have taken effect", false)), []);
        assert_eq!(after(0, |story| story.endings = failure("cancelled", "cancelled", false)), []);
        assert_eq!(check(&Story { is_write: true, vanished: true, ..Story::default() }, 0), []);
    }

    #[test]
    fn a_lost_call_or_a_second_ending_is_caught() {
        assert_eq!(after(1, |story| story.vanished = true), [Lost]);
        assert_eq!(after(1, |story| story.endings.clear()), [Lost]);
        assert_eq!(after(0, |story| story.endings = failure("timeout", "", true)), [Lost]);
        assert_eq!(after(1, |story| story.hung = true), [Hung]);
        assert_eq!(after(1, |story| story.ids.push("b".into())), [TwoCallsForOneKey]);
        assert_eq!(after(1, |story| story.endings.extend(failure("outcome_unknown", "", false))), [EndingChanged]);
    }

    #[test]
    fn what_disagrees_with_the_ledger_is_caught() {
        assert_eq!(check(&sound(), 2), [WriteRanTwice]);
        assert_eq!(check(&sound(), 0), [WrongResult]);
        assert_eq!(after(1, |story| story.expected = "t2 ab".into()), [WrongResult]);
        assert_eq!(after(1, |story| story.refused = true), [WriteRanUnadmitted]);
        for endings in [failure("cancelled", "cancelled", false), failure("tool_failed", "may have taken effect", true)]
        {
            assert_eq!(after(1, |story| story.endings = endings), [WriteRanUnadmitted]);
        }
    }

    #[test]
    fn a_broken_limit_approval_or_tenant_boundary_is_caught() {
        assert_eq!(after(1, |story| story.tool = "guarded".into()), [RanUnapproved]);
        assert_eq!(after(1, |story| story.shown_to_another_tenant = true), [ShownToAnotherTenant]);
        let runs = HashMap::from([("acme".into(), 3), ("zenith".into(), 2)]);
        assert_eq!(check_limits(3, &runs, CONCURRENCY), []);
        assert_eq!(check_limits(2, &runs, 2 * CONCURRENCY + 1), [QuotaExceeded, ConcurrencyExceeded]);
    }

    #[test]
    fn a_broken_stream_is_caught() {
        assert_eq!(after(1, |story| drop(story.streamed.remove(2))), [GapOrRepeat]);
        assert_eq!(after(1, |story| story.streamed.insert(2, story.streamed[2].clone())), [GapOrRepeat]);
        for repeated in 0..5 {
            let repeat =
                |story: &mut Story| story.replayed.insert(repeated, story.streamed.split_off(0).remove(repeated));
            assert_eq!(after(1, repeat), [MalformedLog], "{repeated}");
        }
    }
}
