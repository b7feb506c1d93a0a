//! Where one range ends and the next begins.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::plan_err;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::batches::{nameless, taken};
use crate::keys::{Key, as_rows, as_words, order, ties};
use crate::wire::{Rows, pack};

/// Whether rows with equal keys may be in different partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ties {
    Together,
    /// If they would more than fill one.
    MayPart,
}

/// A row is in the partition whose number is that of the divisions at or before its key and position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Divisions {
    pub keys: Vec<Key>,
    /// The first key of each partition but the first. Partitions past these are empty.
    pub values: Rows,
    /// For each, the position of the first row with that key which lies beyond it.
    positions: Vec<u64>,
}

impl Divisions {
    pub fn given(keys: Vec<Key>, values: Vec<ArrayRef>) -> Result<Self> {
        let (count, rows) = (values[0].len(), as_rows(&keys, &values)?);
        if !rows.iter().is_sorted_by(|a, b| a < b) {
            return plan_err!("divisions must be in the order of the keys, with none twice");
        }
        Ok(Self { keys, values: Rows(nameless(values, count)?), positions: vec![0; count] })
    }

    /// `sample` has the keys and then the position of rows, in the order of those positions.
    pub fn sampled(keys: Vec<Key>, sample: &RecordBatch, count: usize, equal: Ties) -> Result<Self> {
        let sample = taken(sample, order(&keys, &sample.columns()[..keys.len()])?)?;
        let (runs, rows) = (ties(&sample.columns()[..keys.len()])?, sample.num_rows());
        let known = sample.column(keys.len()).as_primitive::<UInt64Type>();
        let (mut cuts, mut positions, mut start) = (Vec::new(), Vec::new(), 0);
        // What is left is shared anew each time, so that the rows after a frequent key are balanced too.
        for left in (2..=count).rev() {
            let ideal = start + ((rows - start) / left).max(1);
            let Some(run) = runs.get(runs.partition_point(|run| run.end <= ideal)) else { break };
            start = match () {
                () if equal == Ties::MayPart && run.len() > rows.div_ceil(count) => ideal,
                () if run.start > start && (run.end == rows || ideal - run.start <= run.end - ideal) => run.start,
                () if run.end < rows => run.end,
                () => break,
            };
            cuts.push(start as u32);
            positions.push(if start == run.start || start == run.end { 0 } else { known.value(start) });
        }
        let values = taken(&sample, cuts)?.project(&(0..keys.len()).collect::<Vec<_>>())?;
        Ok(Self { keys, values: Rows(values), positions })
    }

    pub fn keeps_ties_together(&self) -> bool {
        self.positions.iter().all(|position| *position == 0)
    }

    /// The same for divisions that put equal keys in the same of `count` partitions.
    pub fn identity(&self, count: usize) -> Result<u64> {
        let options: Vec<_> = self.keys.iter().map(Key::options).collect();
        Ok(BuildHasherDefault::<DefaultHasher>::default().hash_one((options, count, pack(&self.values)?)))
    }

    /// The partition of each row. The first is at position `start`.
    pub fn place(&self, values: &[ArrayRef], start: u64) -> Result<Vec<u32>> {
        fn search<K: Ord>(cuts: impl Iterator<Item = (K, u64)>, rows: impl Iterator<Item = (K, u64)>) -> Vec<u32> {
            let cuts: Vec<_> = cuts.collect();
            rows.map(|row| cuts.partition_point(|cut| *cut <= row) as u32).collect()
        }
        let (own, positions) = (self.values.columns(), self.positions.iter().copied());
        Ok(match as_words(&self.keys, own)?.zip(as_words(&self.keys, values)?) {
            Some((cuts, rows)) if self.keeps_ties_together() => {
                rows.into_iter().map(|row| cuts.partition_point(|cut| *cut <= row) as u32).collect()
            }
            Some((cuts, rows)) => search(cuts.into_iter().zip(positions), rows.into_iter().zip(start..)),
            None => search(
                as_rows(&self.keys, own)?.iter().zip(positions),
                as_rows(&self.keys, values)?.iter().zip(start..),
            ),
        })
    }
}
