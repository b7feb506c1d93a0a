//! Divides sorted runs into ranges of keys, with about as many rows in each range as in a run.
//!
//! The splitters are sampled from the runs at regular steps. Rows with equal keys are ordered by their run and position,
//! so a common key is divided like any other.

use std::cmp::Ordering;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::error::Result;
use swathe_core::order::sorted_rows;

type Keys = Vec<(ArrayRef, SortOptions)>;

/// Gives the pieces of each range in turn, and no range that is empty. A single run need not be sorted.
pub(super) fn ranges(
    runs: &[RecordBatch],
    keys_of: impl Fn(&RecordBatch) -> Result<Keys>,
) -> Result<impl Iterator<Item = Vec<RecordBatch>>> {
    let cuts = match runs {
        [] | [_] => runs.iter().map(|run| vec![0, run.num_rows()]).collect(),
        _ => cuts(runs, &keys_of)?,
    };
    let pieces = move |range: usize| {
        let rows = runs.iter().zip(&cuts).filter(|(_, cuts)| cuts[range] < cuts[range + 1]);
        rows.map(|(run, cuts)| run.slice(cuts[range], cuts[range + 1] - cuts[range])).collect::<Vec<_>>()
    };
    Ok((0..runs.len()).map(pieces).filter(|pieces| !pieces.is_empty()))
}

/// For each run, where each range starts in it, and then its length.
fn cuts(runs: &[RecordBatch], keys_of: &dyn Fn(&RecordBatch) -> Result<Keys>) -> Result<Vec<Vec<usize>>> {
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
        let pairs = keys_of(run)?.into_iter().zip(&sample);
        let orders = pairs.map(|((own, options), (sample, _))| make_comparator(&own, sample, options));
        let (orders, mut cuts) = (orders.collect::<Result<Vec<_>, _>>()?, vec![0]);
        for &splitter in &splitters {
            let (mut low, mut high) = (cuts[cuts.len() - 1], run.num_rows());
            while low < high {
                let middle = low.midpoint(high);
                let by_keys = orders.iter().map(|order| order(middle, splitter)).find(|order| order.is_ne());
                match by_keys.unwrap_or_else(|| (number, middle).cmp(&places[splitter])) {
                    Ordering::Less => low = middle + 1,
                    _ => high = middle,
                }
            }
            cuts.push(low);
        }
        cuts.push(run.num_rows());
        Ok(cuts)
    };
    runs.iter().enumerate().map(cut_run).collect()
}
