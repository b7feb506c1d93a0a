//! Matches probe rows with a [`BuildTable`], and assembles the join's output rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef, UInt64Type};
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::Result;
use datafusion::physical_plan::joins::utils::ColumnIndex;

use super::JoinSpec;
use super::build::{BuildTable, MatchedRows};
use super::index::{Index, ProbeHits};
use super::ranges::Candidates;
use crate::batches::{BatchSize, batch_of, compact, evaluate, passing};
use crate::masks::{mask_of, positions_of, selected};
use crate::operator::{Output, yield_if_due};

pub(super) struct Prober<'a> {
    pub spec: &'a JoinSpec,
    pub table: &'a BuildTable,
    pub marks: Option<&'a MatchedRows>,
    /// Whether the table is only a part of a spilled build side. Any row numbers are then in its last column.
    pub is_part: bool,
    /// Whether this is the last table that these probe rows are matched with.
    pub is_last: bool,
    pub size: BatchSize,
}

/// Rows of the two sides whose keys are equal, in the probe side's order.
#[derive(Default)]
struct Pairs {
    build: Vec<u32>,
    probe: Vec<u32>,
}

/// Where the listing of pairs resumes: at which probe hit, and at which of that hit's build rows.
#[derive(Default)]
struct Cursor {
    found: usize,
    within: u32,
}

impl Cursor {
    /// Returns the next pairs, at most `most` of them. A probe row that is `settled` needs no more matches.
    fn next(&mut self, index: &Index, found: &ProbeHits, most: usize, settled: impl Fn(u32) -> bool) -> Pairs {
        if index.is_unique() {
            let range = self.found..found.rows.len().min(self.found + most);
            self.found = range.end;
            let build = found.slots[range.clone()].iter().map(|&slot| index.row(slot)).collect();
            return Pairs { build, probe: found.rows[range].to_vec() };
        }
        let mut pairs = Pairs { build: Vec::with_capacity(most), probe: Vec::with_capacity(most) };
        while self.found < found.rows.len() && pairs.build.len() < most {
            let (row, all) = (found.rows[self.found], index.positions(found.slots[self.found]));
            let start = if settled(row) { all.end } else { all.start + self.within };
            let end = all.end.min(start.saturating_add((most - pairs.build.len()) as u32));
            for position in start..end {
                pairs.build.push(index.row(position));
                pairs.probe.push(row);
            }
            (self.found, self.within) =
                if end == all.end { (self.found + 1, 0) } else { (self.found, end - all.start) };
        }
        pairs
    }

    /// The same, among the `candidates` of a range join.
    fn next_among(
        &mut self,
        (index, candidates): (&Index, &Candidates),
        found: &ProbeHits,
        most: usize,
        settled: impl Fn(u32) -> bool,
    ) -> Pairs {
        let mut pairs = Pairs::default();
        while self.found < found.rows.len() && pairs.build.len() < most {
            let (row, all) = (found.rows[self.found], &candidates.positions[self.found]);
            match candidates.first(self.found, all.start + self.within..all.end).filter(|_| !settled(row)) {
                Some(position) => {
                    pairs.build.push(index.row(position));
                    pairs.probe.push(row);
                    self.within = position + 1 - all.start;
                }
                None => (self.found, self.within) = (self.found + 1, 0),
            }
        }
        pairs
    }
}

/// The rows of one side that go into a batch.
#[derive(Clone, Copy)]
enum SideRows<'a> {
    Nulls,
    All(&'a RecordBatch),
    Some(&'a RecordBatch, &'a UInt32Array),
}

/// Builds a batch from the rows of both sides. For a mark join, `marks` supplies the mark column.
fn assemble(
    (schema, columns): (&SchemaRef, &[ColumnIndex]),
    [build, probe]: [SideRows; 2],
    marks: Option<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let column = |(source, field): (&ColumnIndex, &FieldRef)| -> Result<ArrayRef> {
        Ok(match (source.side, &marks, if source.side == JoinSide::Left { build } else { probe }) {
            (JoinSide::None, Some(marks), _) => Arc::clone(marks),
            (_, _, SideRows::Nulls) => new_null_array(field.data_type(), rows),
            (_, _, SideRows::All(batch)) => Arc::clone(batch.column(source.index)),
            (_, _, SideRows::Some(batch, picked)) => take(batch.column(source.index), picked, None)?,
        })
    };
    let columns = columns.iter().zip(schema.fields()).map(|source| column(source).map(compact));
    batch_of(schema, columns.collect::<Result<_>>()?, rows)
}

impl Prober<'_> {
    /// Joins one probe batch. If [`JoinSpec::marks_probe`], `matched` has a flag for each row, which earlier parts of
    /// the build side may already have set.
    pub async fn probe(&self, batch: &RecordBatch, matched: &mut [bool], output: &mut Output) -> Result<()> {
        let (spec, index) = (self.spec, &self.table.index);
        let found = index.find(&evaluate(&spec.probe_keys, batch)?)?;
        if !spec.emits_pairs() && spec.filter.is_none() {
            self.mark_all(&found, matched);
        } else {
            let (mut cursor, mut padded) = (Cursor::default(), 0);
            let most = self.size.rows_like(batch).min(self.size.rows_of_width(self.table.row_bytes));
            let ranges = self.table.ranges.as_ref().zip(spec.inequalities.as_ref());
            let candidates =
                ranges.and_then(|(ranges, conditions)| ranges.candidates(conditions, batch, index, &found));
            loop {
                let settled = |row| !spec.emits_pairs() && matched.get(row as usize) == Some(&true);
                let pairs = match &candidates {
                    Some(candidates) => cursor.next_among((index, candidates), &found, most, settled),
                    None => cursor.next(index, &found, most, settled),
                };
                let pairs = self.filter(pairs, batch)?;
                if let Some(marks) = self.marks {
                    let number = self.numbers();
                    pairs.build.iter().for_each(|&row| marks.set(number(row)));
                }
                if spec.marks_probe() {
                    pairs.probe.iter().for_each(|&row| matched[row as usize] = true);
                }
                if spec.emits_pairs() {
                    let complete = found.rows.get(cursor.found).map_or(batch.num_rows() as u32, |&row| row);
                    let unmatched = (padded..complete).filter(|&row| !matched[row as usize]);
                    let pads = spec.marks_probe() && self.is_last;
                    output
                        .push(self.joined(pairs, if pads { unmatched.collect() } else { Vec::new() }, batch)?)
                        .await?;
                    padded = complete;
                }
                if cursor.found == found.rows.len() {
                    break;
                }
                yield_if_due().await;
            }
        }
        if self.is_last && spec.marks_probe() && !spec.emits_pairs() {
            output.push(by_marks(spec, batch, matched)?).await?;
        }
        Ok(())
    }

    /// Returns a function from a row of this table to its number in the whole build side.
    fn numbers(&self) -> impl Fn(u32) -> usize {
        let numbers = self.table.rows.columns().last().filter(|_| self.is_part);
        let numbers = numbers.map(|numbers| &numbers.as_primitive::<UInt64Type>().values()[..]);
        move |row| numbers.map_or(row as usize, |numbers| numbers[row as usize] as usize)
    }

    /// With no filter, all the rows of a key match together, so no pairs need be listed.
    fn mark_all(&self, found: &ProbeHits, matched: &mut [bool]) {
        let Some(marks) = self.marks else {
            return found.rows.iter().for_each(|&row| matched[row as usize] = true);
        };
        let (index, number) = (&self.table.index, self.numbers());
        for positions in found.slots.iter().map(|&slot| index.positions(slot)) {
            if !marks.has(number(index.row(positions.end - 1))) {
                positions.for_each(|position| marks.set(number(index.row(position))));
            }
        }
    }

    fn filter(&self, pairs: Pairs, batch: &RecordBatch) -> Result<Pairs> {
        let Some(filter) = self.spec.filter.as_ref().filter(|_| !pairs.build.is_empty()) else { return Ok(pairs) };
        let (build, probe) = (UInt32Array::from(pairs.build), UInt32Array::from(pairs.probe));
        let sides = [SideRows::Some(&self.table.rows, &build), SideRows::Some(batch, &probe)];
        let candidates = assemble((filter.schema(), filter.column_indices()), sides, None, build.len())?;
        let passes = passing(filter.expression(), &candidates)?;
        Ok(Pairs { build: selected(build.values(), &passes), probe: selected(probe.values(), &passes) })
    }

    /// Builds the output for `pairs`. The `unmatched` probe rows are padded with NULLs and merged in, in probe order.
    fn joined(&self, pairs: Pairs, unmatched: Vec<u32>, batch: &RecordBatch) -> Result<RecordBatch> {
        let (build, probe) = if unmatched.is_empty() {
            (UInt32Array::from(pairs.build), UInt32Array::from(pairs.probe))
        } else {
            let matched = pairs.probe.into_iter().zip(pairs.build.into_iter().map(Some));
            let mut all: Vec<_> = matched.chain(unmatched.into_iter().map(|row| (row, None))).collect();
            all.sort_by_key(|(row, _)| *row);
            (all.iter().map(|(_, build)| *build).collect(), all.iter().map(|(row, _)| *row).collect::<Vec<_>>().into())
        };
        let is_whole = probe.len() == batch.num_rows() && probe.values().iter().copied().eq(0..probe.len() as u32);
        let sides = [
            if build.null_count() == build.len() && !build.is_empty() {
                SideRows::Nulls
            } else {
                SideRows::Some(&self.table.rows, &build)
            },
            if is_whole { SideRows::All(batch) } else { SideRows::Some(batch, &probe) },
        ];
        assemble((&self.spec.schema, &self.spec.columns), sides, None, probe.len())
    }
}

/// Builds the output that depends only on whether each row has `matched`, as in a semi, anti or mark join. `batch` is
/// from the build side if [`JoinSpec::marks_build`], and otherwise from the probe side.
pub(super) fn by_marks(spec: &JoinSpec, batch: &RecordBatch, matched: &[bool]) -> Result<RecordBatch> {
    let shape = (&spec.schema, &spec.columns[..]);
    let sides = |own| if spec.marks_build() { [own, SideRows::Nulls] } else { [SideRows::Nulls, own] };
    if matches!(spec.kind, JoinType::LeftMark | JoinType::RightMark) {
        let marks = Arc::new(BooleanArray::from(matched.to_vec()));
        return assemble(shape, sides(SideRows::All(batch)), Some(marks), batch.num_rows());
    }
    let wanted = matches!(spec.kind, JoinType::LeftSemi | JoinType::RightSemi);
    let rows = positions_of(&mask_of(matched, |matched| matched == wanted), 0);
    let count = rows.len();
    assemble(shape, sides(SideRows::Some(batch, &rows.into())), None, count)
}
