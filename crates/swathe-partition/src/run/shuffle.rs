//! The write side of a shuffle: splits a partition's rows by target partition, and stores each part.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use swathe_core::batches::batch_of;
use swathe_core::buckets::buckets_of;

use super::TaskEnv;
use crate::batches::{Batches, coalesced, extended, take_rows};
use crate::divisions::Divisions;
use crate::keys::values_of;
use crate::map::SizedMap;
use crate::store::Slice;

/// Rows are buffered until there are this many bytes for each target, so that the stored parts are not tiny.
const SHARE_BYTES: usize = 64 << 10;
const LEAST_BYTES: usize = 4 << 20;

pub(crate) fn position_field() -> Field {
    Field::new("position", DataType::UInt64, false)
}

/// The positions, within the frame, of each input partition's rows.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Positions {
    From(Vec<u64>),
    Mapped(SizedMap),
}

impl Positions {
    fn of(&self, partition: usize) -> Box<dyn Iterator<Item = u64> + Send> {
        match self {
            Self::From(starts) => Box::new(starts[partition]..),
            Self::Mapped(mapped) => Box::new(mapped.blocks(partition).flatten()),
        }
    }
}

/// Decides which partition each row of a shuffle goes to.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Partitioner {
    Hash(Vec<usize>),
    /// By divisions. It has each input partition's first position, for divisions that split a run of equal keys.
    Range(Divisions, Vec<u64>),
    /// By row position. With `takes_positions` they become a last column, so that each target can restore the order.
    Map {
        from: Positions,
        to: SizedMap,
        takes_positions: bool,
    },
    /// Sends each row, with its position, to the ranks whose overlap includes it.
    Overlap(SizedMap),
}

impl Partitioner {
    /// Stores the rows of one input partition, and returns each slice with its target among `count` partitions.
    pub async fn scatter(
        &self,
        (rows, partition): (Batches, usize),
        (lease, count): (u64, usize),
        task: &TaskEnv,
    ) -> Result<Vec<(u32, Slice)>> {
        let mut positions = match self {
            Self::Map { from, .. } => from.of(partition),
            Self::Overlap(mapped) => Positions::Mapped(*mapped).of(partition),
            Self::Hash(_) | Self::Range(..) => Box::new(0..),
        };
        let bytes = (count * SHARE_BYTES).max(LEAST_BYTES).min(task.store.buffer_bytes);
        let (mut rows, mut done, mut stored) = (coalesced(rows, bytes), 0, Vec::new());
        while let Some(batch) = rows.try_next().await? {
            let length = batch.num_rows();
            let (batch, shares) = match self {
                Self::Hash(columns) => {
                    let keys: Vec<_> = columns.iter().map(|column| Arc::clone(batch.column(*column))).collect();
                    (batch, shares(buckets_of(&keys, count as u32)?.into_iter().zip(0..), length, count))
                }
                Self::Range(divisions, starts) => {
                    let start = starts.get(partition).unwrap_or(&0) + done;
                    let targets = divisions.place(&values_of(&divisions.keys, &batch), start)?;
                    (batch, shares(targets.into_iter().zip(0..), length, count))
                }
                Self::Map { to, takes_positions, .. } => {
                    let row_positions: Vec<_> = positions.by_ref().take(length).collect();
                    let shares = shares(row_positions.iter().map(|at| to.rank_of(*at) as u32).zip(0..), length, count);
                    (if *takes_positions { with_positions(&batch, row_positions)? } else { batch }, shares)
                }
                Self::Overlap(mapped) => {
                    let row_positions: Vec<_> = positions.by_ref().take(length).collect();
                    let pairs = row_positions
                        .iter()
                        .zip(0..)
                        .flat_map(|(at, row)| mapped.overlapping_ranks(*at).map(move |to| (to as u32, row)));
                    let shares = shares(pairs, length, count);
                    (with_positions(&batch, row_positions)?, shares)
                }
            };
            for (target, rows) in shares {
                let slices = task.store.keep(lease, &take_rows(&batch, rows)?, &task.spilled)?;
                stored.extend(slices.into_iter().map(|slice| (target, slice)));
            }
            done += length as u64;
        }
        Ok(stored)
    }
}

fn with_positions(batch: &RecordBatch, positions: Vec<u64>) -> Result<RecordBatch> {
    let positions: ArrayRef = Arc::new(UInt64Array::from(positions));
    batch_of(
        &extended(batch.schema_ref(), [position_field()]),
        [batch.columns(), &[positions]].concat(),
        batch.num_rows(),
    )
}

/// Groups (target, row) pairs into the row indices of each target that gets any.
fn shares(pairs: impl Iterator<Item = (u32, u32)>, rows: usize, count: usize) -> Vec<(u32, Vec<u32>)> {
    // With few rows, allocating a list for every target would be quadratic in the number of partitions.
    if rows < count {
        let mut pairs: Vec<_> = pairs.collect();
        pairs.sort_unstable();
        return pairs
            .chunk_by(|a, b| a.0 == b.0)
            .map(|run| (run[0].0, run.iter().map(|pair| pair.1).collect()))
            .collect();
    }
    let mut lists = vec![Vec::new(); count];
    pairs.for_each(|(target, row)| lists[target as usize].push(row));
    (0..).zip(lists).filter(|(_, rows)| !rows.is_empty()).collect()
}
