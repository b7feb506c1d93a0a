//! How an array is cut into blocks.

use std::ops::Range;
use std::sync::Arc;

use datafusion::error::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swathe_core::fail;

use crate::region::{Region, Span, unravel};

/// The size of a block that Swathe chooses.
pub(crate) const BLOCK_BYTES: usize = 4 << 20;
const MAX_BLOCKS_ALONG_AXIS: usize = 1 << 24;

/// Where the blocks along one axis start, and then where the last ends. No block is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Edges(Arc<[usize]>);

/// From edges that do not decrease.
impl FromIterator<usize> for Edges {
    fn from_iter<I: IntoIterator<Item = usize>>(edges: I) -> Self {
        Self(edges.into_iter().dedup().collect())
    }
}

impl Edges {
    pub fn one(len: usize) -> Self {
        [0, len].into_iter().collect()
    }

    /// Blocks of `block` indices, of which the last may be shorter.
    pub fn regular(len: usize, block: usize) -> Result<Self> {
        if len.div_ceil(block) > MAX_BLOCKS_ALONG_AXIS {
            return fail!(
                LimitExceeded,
                "an axis has at most {MAX_BLOCKS_ALONG_AXIS} blocks; use longer chunks than {block}"
            );
        }
        Ok((0..len).step_by(block).chain([len]).collect())
    }

    pub fn all(&self) -> &[usize] {
        &self.0
    }

    pub fn count(&self) -> usize {
        self.0.len() - 1
    }

    pub fn bounds(&self) -> Range<usize> {
        self.0[0]..self.0[self.count()]
    }

    pub fn block(&self, block: usize) -> Range<usize> {
        self.0[block]..self.0[block + 1]
    }

    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.windows(2).map(|pair| pair[0]..pair[1])
    }

    pub fn block_of(&self, index: usize) -> usize {
        self.0.partition_point(|edge| *edge <= index) - 1
    }

    /// The length of the longest block, and at least 1.
    pub fn longest(&self) -> usize {
        self.blocks().map(|block| block.len()).max().unwrap_or(1)
    }

    /// The blocks that a non-empty `range` touches.
    pub fn touched(&self, range: Range<usize>) -> Range<usize> {
        self.block_of(range.start)..self.block_of(range.end - 1) + 1
    }

    /// Each block that has any of `span`: its number, its part of the span, and that part's position in the span.
    pub fn cut(&self, span: Span) -> Vec<(usize, Span, usize)> {
        let (mut parts, mut position) = (Vec::new(), 0);
        while position < span.len {
            let block = self.block_of(span.at(position));
            let (_, part) = span.within(self.block(block));
            parts.push((block, part, position));
            position += part.len;
        }
        parts
    }

    /// Merges neighbours as long as they stay within `most` indices.
    pub fn merged(&self, most: usize) -> Self {
        let merge =
            |a: Range<usize>, b: Range<usize>| if b.end - a.start <= most { Ok(a.start..b.end) } else { Err((a, b)) };
        self.blocks().coalesce(merge).map(|block| block.start).chain([self.bounds().end]).collect()
    }

    /// Cuts each block that has more than `most` indices into equal parts.
    fn split(&self, most: usize) -> Result<Self> {
        Self::regular(self.bounds().len(), most)?;
        let parts = |block: Range<usize>| block.clone().step_by(block.len().div_ceil(block.len().div_ceil(most)));
        Ok(self.blocks().flat_map(parts).chain([self.bounds().end]).collect())
    }

    /// How many times over these blocks are read, if each of `wanted` reads all that it touches.
    fn reads_for(&self, wanted: &Self) -> f64 {
        let read =
            wanted.blocks().map(|block| self.touched(block)).map(|touched| self.0[touched.end] - self.0[touched.start]);
        read.map(|len| len as f64).sum::<f64>() / self.bounds().len().max(1) as f64
    }
}

/// The edges of each axis. Blocks are numbered in C order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Grid(pub Vec<Edges>);

impl Grid {
    pub fn one(shape: &[usize]) -> Self {
        Self(shape.iter().copied().map(Edges::one).collect())
    }

    pub fn regular(shape: &[usize], block: &[usize]) -> Result<Self> {
        shape.iter().zip(block).map(|(len, block)| Edges::regular(*len, *block)).collect::<Result<_>>().map(Self)
    }

    /// Blocks of at most `most` elements, each of which is one run in C order.
    pub fn slabs(shape: &[usize], most: usize) -> Result<Self> {
        let block = (0..shape.len()).map(|axis| (most / shape[axis + 1..].iter().product::<usize>().max(1)).max(1));
        Self::regular(shape, &block.collect::<Vec<_>>())
    }

    pub fn counts(&self) -> Vec<usize> {
        self.0.iter().map(Edges::count).collect()
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Edges::count).product()
    }

    pub fn longest(&self) -> Vec<usize> {
        self.0.iter().map(Edges::longest).collect()
    }

    /// The number of elements in the largest block.
    pub fn largest(&self) -> usize {
        self.longest().iter().product()
    }

    pub fn region(&self, index: &[usize]) -> Region {
        self.0.iter().zip(index).map(|(edges, block)| edges.block(*block).into()).collect()
    }

    pub fn block(&self, block: usize) -> Region {
        self.region(&unravel(block, &self.counts()))
    }

    /// The parts of its blocks that are within the bounds of a non-empty `region`.
    pub fn clipped(&self, region: &[Span]) -> Self {
        let clip = |(edges, span): (&Edges, &Span)| {
            let (bounds, touched) = (span.bounds(), edges.touched(span.bounds()));
            edges.0[touched.start..=touched.end].iter().map(|edge| (*edge).clamp(bounds.start, bounds.end)).collect()
        };
        Self(self.0.iter().zip(region).map(clip).collect())
    }

    /// A non-empty `region`, widened to whole blocks.
    pub fn covering(&self, region: &[Span]) -> Region {
        let cover = |(edges, span): (&Edges, &Span)| {
            let touched = edges.touched(span.bounds());
            (edges.0[touched.start]..edges.0[touched.end]).into()
        };
        self.0.iter().zip(region).map(cover).collect()
    }

    /// Halves the blocks along their longest axis until they have at most `most` elements. Axes in `kept` are not cut.
    pub fn bounded(&self, most: usize, kept: &[usize]) -> Result<Self> {
        let mut block = self.longest();
        while block.iter().product::<usize>() > most {
            let axes = (0..block.len()).rev().filter(|axis| block[*axis] > 1 && !kept.contains(axis));
            let Some(axis) = axes.max_by_key(|axis| block[*axis]) else { break };
            block[axis] = block[axis].div_ceil(2);
        }
        self.0.iter().zip(block).map(|(edges, most)| edges.split(most)).collect::<Result<_>>().map(Self)
    }

    /// Merges blocks, along the last axes first, until there are at most `count` or they would exceed `most` elements.
    pub fn coarsened(&self, count: usize, most: usize) -> Self {
        let mut grid = self.clone();
        for axis in (0..grid.0.len()).rev() {
            let factor = grid.count().div_ceil(count).min(most / grid.largest());
            if factor > 1 {
                grid.0[axis] = grid.0[axis].merged(grid.0[axis].longest() * factor);
            }
        }
        grid
    }

    /// How many times over its blocks are read, if each block of `wanted` reads all that it touches.
    pub fn reads_for(&self, wanted: &Self) -> f64 {
        self.0.iter().zip(&wanted.0).map(|(own, wanted)| own.reads_for(wanted)).product()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_read_once_for_each_block_of_columns() -> Result<()> {
        let (rows, columns) = (Grid::regular(&[10, 10], &[1, 10])?, Grid::regular(&[10, 10], &[10, 2])?);
        assert_eq!(rows.reads_for(&columns), 5.0);
        assert_eq!(rows.reads_for(&Grid::one(&[10, 10])), 1.0);
        Ok(())
    }

    #[test]
    fn a_strided_span_skips_blocks() -> Result<()> {
        let blocks = Edges::regular(20, 2)?.cut(Span { start: 1, len: 4, step: 5 });
        assert_eq!(blocks.iter().map(|(block, ..)| *block).collect::<Vec<_>>(), [0, 3, 5, 8]);
        Ok(())
    }
}
