//! The partition that a user's function is given.

use std::ops::Range;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::error::Result;

use crate::Map;
use crate::map::SizedMap;

/// The rows that a function is given, and their place in the frame.
#[derive(Debug)]
pub struct Partition {
    pub(crate) rows: RecordBatch,
    pub(crate) index: usize,
    pub(crate) count: usize,
    pub(crate) argument: Option<RecordBatch>,
    pub(crate) overlap: (usize, usize),
    /// The lengths of the groups in `rows`, where a Python function is given several at once.
    pub(crate) group_rows: Vec<usize>,
    pub(crate) mapped: Option<SizedMap>,
    /// The rows before and after its blocks, in order. If a rank may have several blocks, their positions are included.
    pub(crate) overlap_rows: Option<(RecordBatch, Option<Vec<u64>>)>,
}

/// Consecutive rows of a frame that has a [`Map`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Block {
    /// The position of the block's first row in the frame, from 0.
    pub start: u64,
    /// The overlap before the block. It is shorter at the start of the frame.
    pub before: RecordBatch,
    /// The rows.
    pub rows: RecordBatch,
    /// The overlap after the block.
    pub after: RecordBatch,
}

impl Partition {
    /// All of its rows. In `map_overlap` they include the overlap, and in `map_groups` they are one group.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// The partition's number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many partitions the frame has.
    pub fn count(&self) -> usize {
        self.count
    }

    /// What [`Function::with_argument`](crate::Function::with_argument) was given.
    pub fn argument(&self) -> Option<&RecordBatch> {
        self.argument.as_ref()
    }

    /// In `map_overlap`, how many of the first and of the last rows belong to other partitions.
    pub fn overlap(&self) -> (usize, usize) {
        self.overlap
    }

    /// The frame's map and its number of rows, if it has a map.
    pub fn map(&self) -> Option<(Map, u64)> {
        self.mapped.map(|mapped| (mapped.map, mapped.rows))
    }

    /// Its rows block by block, each with its overlap. Without a map there are none.
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        let length = |range: &Range<u64>| (range.end - range.start) as usize;
        let blocks =
            self.mapped.into_iter().flat_map(|mapped| mapped.blocks(self.index).map(move |block| (mapped, block)));
        blocks.scan(0, move |offset, (mapped, block)| {
            let [before, after] = mapped.around(&block);
            let beside = |range: &Range<u64>, otherwise: usize| match &self.overlap_rows {
                Some((overlap_rows, Some(positions))) => {
                    overlap_rows.slice(positions.partition_point(|position| *position < range.start), length(range))
                }
                Some((overlap_rows, None)) => overlap_rows.slice(otherwise, length(range)),
                None => self.rows.slice(0, 0),
            };
            let rows = self.rows.slice(*offset, length(&block));
            *offset += length(&block);
            Some(Block { start: block.start, before: beside(&before, 0), rows, after: beside(&after, length(&before)) })
        })
    }

    /// Sets the rows around the blocks. They may have one extra column, of their positions.
    pub(crate) fn set_overlap_rows(&mut self, overlap_rows: &RecordBatch) -> Result<()> {
        let width = self.rows.num_columns();
        let positions = overlap_rows.columns().get(width).map(|all| all.as_primitive::<UInt64Type>().values().to_vec());
        self.overlap_rows = Some((overlap_rows.project(&(0..width).collect::<Vec<_>>())?, positions));
        Ok(())
    }
}
