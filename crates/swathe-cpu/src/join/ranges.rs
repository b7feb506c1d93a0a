//! Narrows the build rows of a key by inequalities between the sides, as in `t BETWEEN starts AND ends`.
//!
//! The rows of each key are sorted by a value that the probe row bounds from above, so those that pass come first. A
//! running maximum of a value that it bounds from below shows where they can start. Values are compared by their
//! prefixes, so this gives candidates, and the join's filter still decides.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::JoinFilter;
use swathe_core::order::{has_digits, prefixes};

use super::index::{Index, ProbeHits};
use crate::Expr;

/// With fewer rows for each key, it is quicker to try them all.
const MIN_ROWS_PER_KEY: u64 = 8;
/// A maximum is kept for each block of this many rows, so that one long interval does not make all others candidates.
const BLOCK_ROWS: usize = 64;

/// A value of the build side and one of the probe side.
#[derive(Debug)]
struct Pair {
    build: Expr,
    probe: Expr,
}

/// The inequalities that a pair of rows must pass, with values that are compared in one direction.
#[derive(Debug)]
pub(super) struct Inequalities {
    /// The build side's value comes no later than the probe side's.
    start: Pair,
    /// The build side's value comes no earlier.
    end: Option<Pair>,
    descending: bool,
}

/// `expr` over the rows of the one side that it reads.
fn on_side(expr: &Expr, filter: &JoinFilter) -> Option<(JoinSide, Expr)> {
    let mut sides = Vec::new();
    let renumber = |part: Expr| {
        let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
        let source = filter.column_indices().get(column.index());
        sides.push(source.map(|source| source.side));
        Ok(Transformed::yes(Arc::new(Column::new(column.name(), source.map_or(0, |source| source.index))) as Expr))
    };
    let own = Arc::clone(expr).transform_up(renumber).ok()?.data;
    sides.dedup();
    if let [Some(side)] = sides[..] { Some((side, own)) } else { None }
}

/// The pair that `condition` compares, and whether the build side's value is the smaller.
fn inequality(condition: &Expr, filter: &JoinFilter) -> Option<(Pair, bool)> {
    let comparison = condition.downcast_ref::<BinaryExpr>().filter(|_| !is_volatile(condition))?;
    let is_less = match comparison.op() {
        Operator::Lt | Operator::LtEq => true,
        Operator::Gt | Operator::GtEq => false,
        _ => return None,
    };
    let [left, right] = [comparison.left(), comparison.right()];
    let compared = left.data_type(filter.schema()).ok().filter(has_digits)?;
    (right.data_type(filter.schema()).ok()? == compared).then_some(())?;
    match (on_side(left, filter)?, on_side(right, filter)?) {
        ((JoinSide::Left, build), (JoinSide::Right, probe)) => Some((Pair { build, probe }, is_less)),
        ((JoinSide::Right, probe), (JoinSide::Left, build)) => Some((Pair { build, probe }, !is_less)),
        _ => None,
    }
}

impl Inequalities {
    pub fn of(filter: &JoinFilter) -> Option<Self> {
        let mut all = split_conjunction(filter.expression()).into_iter().filter_map(|part| inequality(part, filter));
        let (start, is_less) = all.next()?;
        Some(Self { start, end: all.find(|(_, other)| *other != is_less).map(|(end, _)| end), descending: !is_less })
    }

    /// A NULL matches nothing, so it is put where it is least often a candidate. `None` if `value` fails for some row,
    /// which the rest of the filter may never let it see.
    fn prefixes(&self, value: &Expr, rows: &RecordBatch, is_lesser: bool) -> Option<Vec<u64>> {
        let values = value.evaluate(rows).and_then(|values| values.into_array(rows.num_rows())).ok()?;
        prefixes(&values, SortOptions::new(self.descending, !is_lesser)).ok()
    }
}

/// The prefixes of the build rows, by their positions in the [`Index`].
pub(super) struct RangeIndex {
    starts: Vec<u64>,
    /// These three are empty if there is only one inequality.
    ends: Vec<u64>,
    /// The greatest end so far, among the rows of the same key.
    reach: Vec<u64>,
    block_ends: Vec<u64>,
}

/// For each hit of a probe batch, the positions that may match, and the end that they must reach.
pub(super) struct Candidates<'a> {
    index: &'a RangeIndex,
    pub positions: Vec<Range<u32>>,
    ends: Vec<u64>,
}

impl RangeIndex {
    /// Sorts the rows of each key in `index`, unless that would not pay.
    pub fn new(conditions: &Inequalities, rows: &RecordBatch, index: &mut Index) -> Option<Self> {
        let pairs: u64 = index.keyed_positions().map(|all| (all.len() as u64).pow(2)).sum();
        (pairs >= MIN_ROWS_PER_KEY * rows.num_rows().max(1) as u64).then_some(())?;
        let starts = conditions.prefixes(&conditions.start.build, rows, true)?;
        let ends = match &conditions.end {
            Some(end) => conditions.prefixes(&end.build, rows, false)?,
            None => Vec::new(),
        };
        let order = index.sort_rows_by(&starts);
        let by_position =
            |values: Vec<u64>| Vec::from_iter(order.iter().filter_map(|&row| values.get(row as usize).copied()));
        let (starts, ends) = (by_position(starts), by_position(ends));
        let mut reach = ends.clone();
        for all in index.keyed_positions().filter(|_| !ends.is_empty()) {
            (all.start as usize + 1..all.end as usize).for_each(|at| reach[at] = reach[at].max(reach[at - 1]));
        }
        let block_ends =
            ends.chunks(BLOCK_ROWS).map(|block| block.iter().fold(0, |most, end| most.max(*end))).collect();
        Some(Self { starts, ends, reach, block_ends })
    }

    pub fn bytes(&self) -> usize {
        [&self.starts, &self.ends, &self.reach, &self.block_ends].iter().map(|all| size_of_val(&all[..])).sum()
    }

    pub fn candidates(
        &self,
        conditions: &Inequalities,
        batch: &RecordBatch,
        index: &Index,
        hits: &ProbeHits,
    ) -> Option<Candidates<'_>> {
        let starts = conditions.prefixes(&conditions.start.probe, batch, false)?;
        let ends = match &conditions.end {
            Some(end) => conditions.prefixes(&end.probe, batch, true)?,
            None => Vec::new(),
        };
        let narrow = |(&row, &slot): (&u32, &u32)| {
            let (row, all) = (row as usize, index.positions(slot));
            let first = all.start as usize;
            let count = self.starts[first..all.end as usize].partition_point(|start| *start <= starts[row]);
            let short =
                ends.get(row).map_or(0, |end| self.reach[first..][..count].partition_point(|reach| reach < end));
            all.start + short as u32..all.start + count as u32
        };
        let positions = hits.rows.iter().zip(&hits.slots).map(narrow).collect();
        let ends = hits.rows.iter().filter_map(|&row| ends.get(row as usize).copied()).collect();
        Some(Candidates { index: self, positions, ends })
    }
}

impl Candidates<'_> {
    /// The first of `positions` that reaches far enough for this `hit`.
    #[inline(always)]
    pub fn first(&self, hit: usize, positions: Range<u32>) -> Option<u32> {
        let (mut at, last) = (positions.start as usize, positions.end as usize);
        while let Some(&end) = self.ends.get(hit)
            && at < last
            && self.index.ends[at] < end
        {
            at = if self.index.block_ends[at / BLOCK_ROWS] < end { (at / BLOCK_ROWS + 1) * BLOCK_ROWS } else { at + 1 };
        }
        (at < last).then_some(at as u32)
    }
}
