//! What an owner says may be removed, so that nothing is left behind and nothing goes too soon.

use std::time::Duration;

use toolfleet_partition::*;
use toolfleet_protocol::{CallId, Class, Effect, ProcessId, Status, Timestamp, lifecycle::CallState};

const HOUR: Duration = Duration::from_secs(3600);
const MB: u64 = 1_000_000;

fn start() -> Timestamp {
    Timestamp::from_micros(1 << 50)
}

fn files() -> SegmentFiles {
    SegmentFiles { keys: "keys".into(), rows: "rows".into() }
}

/// A journal from page 10 on, with one call that finished at the start, in a segment that is stored.
fn replay() -> Replay {
    let (id, at) = (CallId::keyed("acme", "bot", "", "send", "key"), start());
    let (tenant, tool, labels) = (TenantId::default(), "send".parse().unwrap(), [0; 4]);
    let (effect, max_attempts, needs_approval) = (Effect::Write, 1, false);
    let header = CallHeader {
        id,
        tenant,
        tool,
        effect,
        max_attempts,
        sent_at: at,
        deadline: at,
        run_at: None,
        priority: Default::default(),
        needs_approval,
        has_webhook: false,
        labels,
        parent: None,
    };
    let (state, events) = (CallState { status: Status::Finished, ..CallState::default() }, Payload::Plain("".into()));
    let entries = [
        PageEntry::Accept(Accept { header, ahead: 0, payload: "".into(), blob_bytes: 10 * MB }),
        PageEntry::Record(Record {
            id,
            place: 1,
            at,
            state,
            nonce: 0,
            lease_seconds: 0,
            events,
            blob_bytes: 0,
            page_list: None,
        }),
        PageEntry::Cut,
        PageEntry::Checkpoint(Checkpoint { page: 13, snapshot: "snapshot".into(), segments: vec![(12, files())] }),
    ];
    let (mut replay, header) =
        (Replay::from_low_watermark(10), PageHeader { low_watermark: 10, ..PageHeader::default() });
    for (page, entry) in (10..).zip(entries) {
        replay.apply(page, &Page::encode(&header, &encode(&entry))).unwrap();
    }
    replay
}

fn take_over(replay: Replay) -> Owner {
    take_over_one_of(1, Class::Keyed, replay)
}

fn take_over_one_of(partitions: u64, class: Class, replay: Replay) -> Owner {
    let limits = StorageLimits::default();
    let settings = OwnerSettings { class, partitions, limits, largest_message: 1 << 20, checkpoint_bytes: 1 << 20 };
    let takeover = replay.next_page();
    replay.take_over(takeover, settings, start()).unwrap()
}

/// The one output of a step, which has to wait for that step's page.
fn output(owner: &mut Owner, now: Timestamp) -> OwnerOutput {
    assert!(owner.step(now).is_some() && owner.take_outputs().is_empty());
    owner.page_stored();
    let [output] = owner.take_outputs().try_into().unwrap();
    output
}

fn purge(owner: &mut Owner, now: Timestamp) -> (u64, Option<UnneededFiles>) {
    match output(owner, now) {
        OwnerOutput::Purge { low_watermark, files } => (low_watermark, files),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_new_owner_purges_once_what_the_last_one_may_have_left() {
    let mut owner = take_over(replay());
    assert_eq!(purge(&mut owner, start()), (10, Some(UnneededFiles::Before(files()))));
    assert!(owner.step(start() + Duration::from_secs(1)).is_none() && owner.take_outputs().is_empty());
}

#[test]
fn the_files_of_the_last_stored_segment_go_with_it() {
    let mut owner = take_over(replay());
    purge(&mut owner, start());
    assert_eq!(purge(&mut owner, start() + 25 * HOUR).1, Some(UnneededFiles::UpTo(files())));
}

#[test]
fn an_owner_says_since_when_it_knows_of_reserved_room() {
    for (replay, expected) in [(replay(), Some(start())), (Replay::from_low_watermark(1), None)] {
        let mut owner = take_over(replay);
        purge(&mut owner, start());
        let unknown = CallId::keyed("acme", "bot", "", "send", "another");
        owner.receive(ProcessId::random(), 0, OwnerRequest::Missing(vec![unknown]));
        match output(&mut owner, start()) {
            OwnerOutput::Notice(_, Notice::Answer { answer: Answer::Missing { took_over_at, .. }, .. }) => {
                assert_eq!(took_over_at, expected);
            }
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_sweep_that_finds_every_call_kept_costs_no_page() {
    let mut owner = take_over(replay());
    purge(&mut owner, start());
    let kept = CallId::keyed("acme", "bot", "", "send", "key");
    owner.receive(ProcessId::random(), 0, OwnerRequest::Missing(vec![kept]));
    assert!(owner.step(start()).is_none());
    match &owner.take_outputs()[..] {
        [OwnerOutput::Notice(_, Notice::Answer { answer: Answer::Missing { ids, .. }, .. })] => assert!(ids.is_empty()),
        other => panic!("{other:?}"),
    }
}

#[test]
fn when_room_is_short_the_partition_that_holds_less_waits_for_its_turn() {
    for (others, files, is_dropped) in [(5, 0, false), (5, 10, true), (10, 5, true), (15, 0, false), (25, 0, true)] {
        let mut owner = take_over_one_of(2, Class::Durable, replay());
        let mut fleet = FleetUsage { disk_limit: 40 * MB, other_disk_bytes: files * MB, ..FleetUsage::default() };
        fleet.add(Class::Durable, &Usage { blob_bytes: others * MB, ..Usage::default() });
        owner.set_fleet_usage(fleet);
        owner.step(start() + HOUR);
        assert_eq!(owner.usage().blob_bytes == 0, is_dropped, "{others} MB elsewhere, {files} MB of files");
    }
}
