//! Drops the rows that cannot be among the first of their window partition, before they are shuffled and sorted.
//!
//! Each window partition has a bound: a prefix of the order's first key that enough rows have reached. Rows within their
//! bound are held. Now and then the bounds are tightened from the held rows, and those are filtered again. Any number of
//! rows may be let through, since the window still ranks them. So it never spills: it starts afresh instead.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{SortOptions, filter_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use swathe_core::RankLimit;
use swathe_core::floats::comparable;
use swathe_core::order::prefixes;

use crate::batches::{bytes_of, compact_batch};
use crate::groups::Groups;
use crate::operator::{Operator, OperatorTask, Output};

/// Once it has seen this many batches, it stops if it has had to keep more than this share of their rows.
const TRIAL_BATCHES: usize = 64;
const MAX_KEPT_SHARE: f64 = 0.8;
/// A held row's window partition and prefix, and a copy of the prefix while bounds are tightened.
const ENTRY_BYTES: usize = 20;

#[derive(Debug)]
pub(crate) struct FirstRanks(pub RankLimit);

/// Rows, with the window partition and the prefix of each.
struct Held {
    rows: RecordBatch,
    groups: Vec<u32>,
    prefixes: Vec<u64>,
}

impl Held {
    fn within(self, bounds: &[u64]) -> Result<Self> {
        let Self { rows, groups, prefixes } = &self;
        let passes = BooleanBuffer::collect_bool(groups.len(), |row| prefixes[row] <= bounds[groups[row] as usize]);
        if passes.count_set_bits() == groups.len() {
            return Ok(self);
        }
        let (groups, prefixes) = passes.set_indices().map(|row| (groups[row], prefixes[row])).unzip();
        Ok(Self { rows: compact_batch(&filter_record_batch(rows, &BooleanArray::from(passes))?)?, groups, prefixes })
    }

    fn bytes(&self) -> usize {
        bytes_of(&self.rows) + ENTRY_BYTES * self.groups.len()
    }
}

struct Candidates<'a> {
    limit: &'a RankLimit,
    groups: Groups,
    bounds: Vec<u64>,
    held: Vec<Held>,
    rows: usize,
    bytes: usize,
}

impl<'a> Candidates<'a> {
    fn new(limit: &'a RankLimit, schema: &SchemaRef) -> Result<Self> {
        let groups = Groups::new(&Arc::new(schema.project(&limit.partition_by)?))?;
        Ok(Self { limit, groups, bounds: Vec::new(), held: Vec::new(), rows: 0, bytes: 0 })
    }

    fn add(&mut self, rows: RecordBatch) -> Result<()> {
        let (limit, mut groups) = (self.limit, Vec::new());
        self.groups.number(rows.project(&limit.partition_by)?.columns(), rows.num_rows(), &mut groups)?;
        self.bounds.resize(self.groups.len(), u64::MAX);
        let options = SortOptions::new(limit.descending, limit.nulls_first);
        let prefixes = prefixes(&comparable(rows.column(limit.order_by)), options)?;
        if limit.rank == 1 {
            groups.iter().zip(&prefixes).for_each(|(&group, &own)| self.bounds[group] = self.bounds[group].min(own));
        }
        self.hold(Held { rows, groups: groups.into_iter().map(|group| group as u32).collect(), prefixes })
    }

    fn hold(&mut self, rows: Held) -> Result<()> {
        let held = rows.within(&self.bounds)?;
        (self.rows, self.bytes) = (self.rows + held.groups.len(), self.bytes + held.bytes());
        self.held.extend((!held.groups.is_empty()).then_some(held));
        Ok(())
    }

    fn tighten(&mut self) -> Result<()> {
        if self.limit.rank > 1 {
            self.find_bounds();
        }
        (self.rows, self.bytes) = (0, 0);
        std::mem::take(&mut self.held).into_iter().try_for_each(|held| self.hold(held))
    }

    /// Gathers the held prefixes by window partition, and selects the last that is wanted of each.
    fn find_bounds(&mut self) {
        let (rank, mut ends, mut all) = (self.limit.rank, vec![0_usize; self.bounds.len()], vec![0; self.rows]);
        self.held.iter().flat_map(|held| &held.groups).for_each(|&group| ends[group as usize] += 1);
        ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for (&group, &prefix) in self.held.iter().flat_map(|held| held.groups.iter().zip(&held.prefixes)) {
            all[ends[group as usize]] = prefix;
            ends[group as usize] += 1;
        }
        let mut start = 0;
        for (end, bound) in ends.into_iter().zip(&mut self.bounds) {
            let own = &mut all[std::mem::replace(&mut start, end)..end];
            if own.len() >= rank && self.limit.is_dense {
                own.sort_unstable();
                *bound = own.chunk_by(|a, b| a == b).nth(rank - 1).map_or(*bound, |equal| equal[0]);
            } else if own.len() >= rank {
                *bound = *own.select_nth_unstable(rank - 1).1;
            }
        }
    }

    async fn emit(&mut self, output: &mut Output) -> Result<()> {
        self.tighten()?;
        for held in std::mem::replace(self, Self::new(self.limit, &output.schema)?).held {
            output.push(held.rows).await?;
        }
        Ok(())
    }
}

impl Operator for FirstRanks {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (mut input, memory) = (task.read(0, task.partition)?.fuse(), task.memory("a window"));
            let (mut candidates, mut seen, mut kept) = (Candidates::new(&self.0, &output.schema)?, 0, 0);
            while let Some(batch) = input.try_next().await? {
                seen += batch.num_rows();
                candidates.add(batch)?;
                let bytes = candidates.bytes + 2 * (candidates.groups.bytes() + size_of_val(&candidates.bounds[..]));
                if memory.try_resize(bytes).is_err() {
                    candidates.emit(output).await?;
                    memory.free();
                    kept = 0;
                } else if candidates.rows > 2 * kept + task.batch_rows() {
                    candidates.tighten()?;
                    kept = candidates.rows;
                    if seen > TRIAL_BATCHES * task.batch_rows() && kept as f64 > MAX_KEPT_SHARE * seen as f64 {
                        break;
                    }
                }
            }
            candidates.emit(output).await?;
            drop(memory);
            while let Some(batch) = input.try_next().await? {
                output.push(batch).await?;
            }
            Ok(())
        })
    }
}
