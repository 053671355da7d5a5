//! Finished calls. They stay in their pages, and are indexed, searched and dropped in segments, by when they finished.

use std::collections::BTreeSet;
use std::{cmp::Reverse, collections::VecDeque, mem};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use toolfleet_protocol::{Code, Timestamp};

use super::index::Index;
use crate::{
    Filter, Matches, Newest, Position, Record, Row, SegmentFiles, StoredRows, Summary, TenantId, Unreadable, decode,
    encode,
    search::{tenant_hash, text_hash},
};

/// A segment keeps the size of only those tenants that have this fraction of it or more.
const LARGE_TENANT_DIVISOR: u64 = 256;
/// The most stored segments that one search names.
const STORED_PER_SEARCH: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub struct FinishedCalls {
    /// Oldest first.
    pub segments: VecDeque<Segment>,
    /// Where calls go as they finish.
    pub open: Segment,
    /// Over all segments, the open one included.
    pub calls: u64,
    pub blob_bytes: u64,
    #[serde(skip)]
    pub index: Index,
    /// The sum of all segments' `large_tenants`.
    #[serde(skip)]
    pub tenant_bytes: FxHashMap<TenantId, u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Segment {
    /// The page at which it was cut. All its calls finished below that.
    pub end: u64,
    pub calls: u64,
    /// The lowest page that any of its calls needs.
    pub oldest_page: u64,
    pub first_finished_at: Timestamp,
    pub last_finished_at: Timestamp,
    pub oldest: Position,
    pub newest: Position,
    pub size: Size,
    pub large_tenants: FxHashMap<TenantId, Size>,
    /// Set once its rows are stored, and no longer in memory.
    pub files: Option<SegmentFiles>,
    /// A snapshot has only those of the open segment.
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// Stored with its keys.
    #[serde(skip)]
    contents: Contents,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Size {
    pub log_bytes: u64,
    pub blob_bytes: u64,
}

/// The values that occur in a segment's rows, sorted. A search skips the segments that lack what it wants.
#[derive(Default, Serialize, Deserialize)]
struct Contents {
    tenants: Vec<u32>,
    tools: Vec<u32>,
    outcomes: Vec<Option<Code>>,
}

/// A segment to store.
pub struct SegmentDraft {
    pub end: u64,
    pub keys: Vec<u8>,
    pub rows: Vec<u8>,
}

/// The hash and page of each call.
type Keys = Vec<(u64, u64)>;

impl Size {
    pub fn total(self) -> u64 {
        self.log_bytes + self.blob_bytes
    }

    fn add(&mut self, call: &Summary) {
        self.log_bytes += call.log_bytes;
        self.blob_bytes += call.blob_bytes;
    }
}

impl FinishedCalls {
    pub fn add(&mut self, call: &Summary, outcome: &Record, page: u64) {
        let (header, open) = (&call.header, &mut self.open);
        let (position, oldest_page) = (Position::of(header), call.page_list.oldest_page());
        if open.calls == 0 {
            (open.oldest_page, open.oldest, open.first_finished_at) = (oldest_page, position, outcome.at);
        }
        open.calls += 1;
        open.oldest_page = open.oldest_page.min(oldest_page);
        open.first_finished_at = open.first_finished_at.min(outcome.at);
        open.last_finished_at = open.last_finished_at.max(outcome.at);
        (open.oldest, open.newest) = (open.oldest.min(position), open.newest.max(position));
        open.size.add(call);
        open.large_tenants.entry(header.tenant).or_default().add(call);
        *self.tenant_bytes.entry(header.tenant).or_default() += call.log_bytes + call.blob_bytes;
        let (tenant, tool) = (tenant_hash(header.tenant), text_hash(&header.tool));
        open.rows.push(Row { position, page, tenant, tool, labels: header.labels, error: outcome.state.error });
        self.index.insert(position.1, page);
        self.calls += 1;
        self.blob_bytes += call.blob_bytes;
    }

    pub fn cut(&mut self, page: u64) {
        let mut segment = Segment { end: page, ..mem::take(&mut self.open) };
        let least = segment.size.total() / LARGE_TENANT_DIVISOR;
        for (tenant, size) in segment.large_tenants.extract_if(|_, size| size.total() < least) {
            self.uncount(tenant, size.total());
        }
        segment.large_tenants.shrink_to_fit();
        segment.rows.shrink_to_fit();
        segment.contents = Contents::of(&segment.rows);
        self.segments.extend((segment.calls > 0).then_some(segment));
    }

    pub fn drop_below(&mut self, horizon: u64) {
        while let Some(segment) = self.segments.pop_front_if(|segment| segment.end <= horizon) {
            self.calls -= segment.calls;
            self.blob_bytes -= segment.size.blob_bytes;
            segment.large_tenants.iter().for_each(|(tenant, size)| self.uncount(*tenant, size.total()));
            self.index.prune(horizon, segment.calls as usize / 4 + 1);
        }
    }

    /// A deleted tenant's large bodies are removed at once. Its part of the pages is not.
    pub fn erase(&mut self, tenant: TenantId) {
        let before = self.blob_bytes;
        for segment in self.segments.iter_mut().chain([&mut self.open]) {
            let freed = segment.large_tenants.get_mut(&tenant).map_or(0, |size| mem::take(&mut size.blob_bytes));
            segment.size.blob_bytes -= freed;
            self.blob_bytes -= freed;
        }
        self.uncount(tenant, before - self.blob_bytes);
    }

    /// After a snapshot has been loaded.
    pub fn count_tenants(&mut self) {
        for (tenant, size) in self.segments.iter().chain([&self.open]).flat_map(|segment| &segment.large_tenants) {
            *self.tenant_bytes.entry(*tenant).or_default() += size.total();
        }
    }

    fn uncount(&mut self, tenant: TenantId, bytes: u64) {
        match self.tenant_bytes.get_mut(&tenant) {
            Some(all) if *all > bytes => *all -= bytes,
            _ => drop(self.tenant_bytes.remove(&tenant)),
        }
    }

    /// The segments that have calls, oldest first.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        self.segments.iter().chain((self.open.calls > 0).then_some(&self.open))
    }

    pub fn search(&self, filter: &Filter, before: Position, count: usize, matches: &mut Matches) {
        let (mut newest, tools) = (Newest::new(count), filter.tool_hashes());
        for segment in self.all().rev().filter(|it| it.oldest < before && it.newest.0 >= filter.since) {
            let is_open = segment.end == 0;
            if !newest.wants(segment.newest) || !(is_open || segment.contents.may_match(filter, &tools)) {
                continue;
            }
            match &segment.files {
                Some(files) => matches.stored.push(StoredRows { newest: segment.newest, rows: files.rows.clone() }),
                None => {
                    let rows = filter.select(&segment.rows, before, &matches.erased);
                    rows.for_each(|row| newest.offer(row.position, *row));
                }
            }
        }
        matches.finished = newest.into_items().map(|(_, row)| row).collect();
        matches.stored.sort_by_key(|stored| Reverse(stored.newest));
        // Those that reach past `before` all have to be read for the search to get any further.
        let kept = matches.stored.partition_point(|stored| stored.newest >= before) + STORED_PER_SEARCH;
        matches.incomplete_from = matches.incomplete_from.max(matches.stored.get(kept).map(|stored| stored.newest));
        matches.stored.truncate(kept);
    }

    pub fn note_stored(&mut self, end: u64, files: &SegmentFiles) {
        if let Some(segment) = self.segments.iter_mut().rev().find(|segment| segment.end == end) {
            (segment.files, segment.rows) = (Some(files.clone()), Vec::new());
        }
    }

    /// Takes in the stored keys of a segment from a snapshot. Older segments go first.
    pub fn load_keys(&mut self, end: u64, stored: &[u8]) -> Result<(), Unreadable> {
        let (contents, keys): (Contents, Keys) = decode(stored)?;
        if let Some(segment) = self.segments.iter_mut().find(|segment| segment.end == end) {
            segment.contents = contents;
            keys.into_iter().for_each(|(hash, page)| self.index.insert(hash, page));
        }
        Ok(())
    }
}

impl Segment {
    pub fn draft(&self) -> SegmentDraft {
        let keys: Keys = self.rows.iter().map(|row| (row.position.1, row.page)).collect();
        SegmentDraft { end: self.end, keys: encode(&(&self.contents, keys)), rows: encode(&self.rows) }
    }

    pub fn has_only(&self, tenants: &[TenantId]) -> bool {
        let sizes = tenants.iter().filter_map(|tenant| self.large_tenants.get(tenant));
        sizes.map(|size| size.log_bytes).sum::<u64>() == self.size.log_bytes
    }
}

impl Contents {
    fn of(rows: &[Row]) -> Self {
        fn distinct<T: Ord>(rows: &[Row], field: fn(&Row) -> T) -> Vec<T> {
            let mut values: Vec<_> = rows.iter().map(field).collect();
            values.sort_unstable();
            values.dedup();
            values.shrink_to_fit();
            values
        }
        Self {
            tenants: distinct(rows, |row| row.tenant),
            tools: distinct(rows, |row| row.tool),
            outcomes: distinct(rows, |row| row.error),
        }
    }

    fn may_match(&self, filter: &Filter, tools: &BTreeSet<u32>) -> bool {
        filter.tenant.is_none_or(|tenant| self.tenants.binary_search(&tenant_hash(tenant)).is_ok())
            && (tools.is_empty() || tools.iter().any(|tool| self.tools.binary_search(tool).is_ok()))
            && self.outcomes.iter().any(|error| filter.allows_outcome(*error))
    }
}
