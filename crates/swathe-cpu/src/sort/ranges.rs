//! Divides sorted runs into ranges of keys, with about as many rows in each range as in a run.
//!
//! The splitters are sampled from the runs at regular steps. Rows with equal keys are ordered by their run and position,
//! so a common key is divided like any other.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, DynComparator, RecordBatch, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::error::Result;
use swathe_core::order::sorted_rows;

pub(super) type Keys = Vec<(ArrayRef, SortOptions)>;
pub(super) type KeysOf<'a> = &'a (dyn Fn(&RecordBatch) -> Result<Keys> + Sync);

/// Compares sorted rows with some others.
pub(super) struct RowOrder(Vec<DynComparator>);

impl RowOrder {
    pub fn new(sorted: Keys, others: &Keys) -> Result<Self> {
        let pairs = sorted.into_iter().zip(others);
        let orders = pairs.map(|((own, options), (other, _))| make_comparator(&own, other, options));
        Ok(Self(orders.collect::<Result<_, _>>()?))
    }

    /// The first of `rows` that does not come before the row `other`. `wins_tie` decides for a row with equal keys.
    pub fn rows_before(&self, mut rows: Range<usize>, other: usize, wins_tie: impl Fn(usize) -> bool) -> usize {
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            let by_keys = self.0.iter().map(|order| order(middle, other)).find(|order| order.is_ne());
            let is_before = by_keys.map_or_else(|| wins_tie(middle), |order| order.is_lt());
            rows = if is_before { middle + 1..rows.end } else { rows.start..middle };
        }
        rows.start
    }
}

/// Gives the pieces of each range in turn, and no range that is empty. A single run need not be sorted.
pub(super) fn ranges<'a>(
    runs: &'a [RecordBatch],
    keys_of: KeysOf,
) -> Result<impl Iterator<Item = Result<Vec<RecordBatch>>> + use<'a>> {
    let cuts = match runs {
        [] | [_] => runs.iter().map(|run| vec![0, run.num_rows()]).collect(),
        _ => cuts(runs, keys_of)?,
    };
    let pieces = move |range: usize| {
        let rows = runs.iter().zip(&cuts).filter(|(_, cuts)| cuts[range] < cuts[range + 1]);
        rows.map(|(run, cuts)| run.slice(cuts[range], cuts[range + 1] - cuts[range])).collect::<Vec<_>>()
    };
    Ok((0..runs.len()).map(pieces).filter(|pieces| !pieces.is_empty()).map(Ok))
}

/// For each run, where each range starts in it, and then its length.
fn cuts(runs: &[RecordBatch], keys_of: KeysOf) -> Result<Vec<Vec<usize>>> {
    // A range's size is off by less than a step for each run, so it is at most twice the mean.
    let step = (runs.iter().map(RecordBatch::num_rows).sum::<usize>() / runs.len().pow(2)).max(1);
    let (mut places, mut sampled) = (Vec::new(), Vec::new());
    for (number, run) in runs.iter().enumerate() {
        let rows = UInt32Array::from_iter_values((0..run.num_rows() as u32).step_by(step));
        places.extend(rows.values().iter().map(|&row| (number, row as usize)));
        let sample = |(key, options): (ArrayRef, _)| Ok((take(&key, &rows, None)?, options));
        sampled.push(keys_of(run)?.into_iter().map(sample).collect::<Result<Keys>>()?);
    }
    let joined = |(key, (_, options)): (usize, &(_, SortOptions))| {
        Ok((concat(&Vec::from_iter(sampled.iter().map(|sample| sample[key].0.as_ref())))?, *options))
    };
    let sample = sampled[0].iter().enumerate().map(joined).collect::<Result<Keys>>()?;
    let order = sorted_rows(&sample)?;
    let splitters = Vec::from_iter((1..runs.len()).map(|range| order[range * order.len() / runs.len()] as usize));

    let cut_run = |(number, run): (usize, &RecordBatch)| {
        let (order, mut cuts) = (RowOrder::new(keys_of(run)?, &sample)?, vec![0]);
        for &splitter in &splitters {
            let rest = cuts[cuts.len() - 1]..run.num_rows();
            cuts.push(order.rows_before(rest, splitter, |row| (number, row) < places[splitter]));
        }
        cuts.push(run.num_rows());
        Ok(cuts)
    };
    runs.iter().enumerate().map(cut_run).collect()
}
