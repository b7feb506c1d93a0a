//! What a function is given.

use std::ops::Range;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::error::Result;

use crate::Map;
use crate::map::Mapped;

/// Rows for a function, and where they lie in their frame.
#[derive(Debug)]
pub struct Partition {
    pub(crate) rows: RecordBatch,
    pub(crate) index: usize,
    pub(crate) count: usize,
    pub(crate) argument: Option<RecordBatch>,
    pub(crate) overlap: (usize, usize),
    pub(crate) mapped: Option<Mapped>,
    /// The rows around its blocks, in order. Where a rank may have several blocks, with their positions.
    pub(crate) ghosts: Option<(RecordBatch, Option<Vec<u64>>)>,
}

/// Rows that follow one another in a frame that has a [`Map`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Block {
    /// The position of the first in the frame, from 0.
    pub start: u64,
    /// The map's overlap before them. It is shorter at the start of the frame.
    pub before: RecordBatch,
    /// The rows.
    pub rows: RecordBatch,
    /// The overlap after them.
    pub after: RecordBatch,
}

impl Partition {
    /// All of its rows. In `map_overlap` they include the overlap, and in `map_groups` they are one group.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// Its number, from 0.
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
        let blocks = self.mapped.into_iter().flat_map(|mapped| mapped.blocks(self.index).map(move |own| (mapped, own)));
        blocks.scan(0, move |offset, (mapped, own)| {
            let [before, after] = mapped.around(&own);
            let beside = |range: &Range<u64>, otherwise: usize| match &self.ghosts {
                Some((ghosts, Some(positions))) => {
                    ghosts.slice(positions.partition_point(|position| *position < range.start), length(range))
                }
                Some((ghosts, None)) => ghosts.slice(otherwise, length(range)),
                None => self.rows.slice(0, 0),
            };
            let rows = self.rows.slice(*offset, length(&own));
            *offset += length(&own);
            Some(Block { start: own.start, before: beside(&before, 0), rows, after: beside(&after, length(&before)) })
        })
    }

    /// `ghosts` may have one column more, with their positions.
    pub(crate) fn set_ghosts(&mut self, ghosts: &RecordBatch) -> Result<()> {
        let width = self.rows.num_columns();
        let positions = ghosts.columns().get(width).map(|all| all.as_primitive::<UInt64Type>().values().to_vec());
        self.ghosts = Some((ghosts.project(&(0..width).collect::<Vec<_>>())?, positions));
        Ok(())
    }
}
