//! The nodes that are computed one block at a time. A region is put together from the blocks that it touches.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::buffer::MutableBuffer;
use datafusion::common::internal_err;
use datafusion::error::Result;
use itertools::Itertools;
use swathe_partition::Slice;

use super::Evaluator;
use crate::Dense;
use crate::grid::{Edges, Grid};
use crate::kernels::matmul::add_product;
use crate::node::{Node, Op};
use crate::region::{Region, Span, flat_bounds, ravel, regions_of, relative, shape_of};

/// The parts of `slices` that hold `rows`, counted from the first slice's first.
pub(super) fn rows_of(slices: &[Slice], rows: Range<usize>) -> Vec<Slice> {
    let mut start = 0;
    let part = |slice: &Slice| {
        let [from, to] = [rows.start, rows.end].map(|edge| edge.saturating_sub(start).min(slice.rows));
        start += slice.rows;
        (from < to).then(|| slice.part(from, to - from))
    };
    slices.iter().filter_map(part).collect()
}

impl Evaluator<'_> {
    pub(super) fn by_blocks(&mut self, node: &Arc<Node>, region: &[Span]) -> Result<Dense> {
        let mut grid = match &node.op {
            Op::Stored(grid, ..) => grid.clone(),
            Op::Shuffled(shuffled) => shuffled.to.grid(),
            Op::Concat(..) => Grid::one(&node.shape),
            _ => node.grid.clone(),
        };
        if let Op::Concat(axis, inputs) = &node.op {
            grid.0[*axis] = inputs.clone();
        }
        let is_held = |(edges, span): (&Edges, &Span)| {
            edges.bounds().start <= span.start && span.bounds().end <= edges.bounds().end
        };
        if !grid.0.iter().zip(region).all(is_held) {
            return internal_err!("a part of an array is read that has not been computed");
        }
        let cuts: Vec<_> = grid.0.iter().zip(region).map(|(edges, span)| edges.cut(*span)).collect();
        let (is_one_block, shape) = (cuts.iter().all(|parts| parts.len() == 1), shape_of(region));
        let mut bytes = MutableBuffer::from_len_zeroed(if is_one_block { 0 } else { node.bytes_of(region) });
        for parts in cuts.into_iter().multi_cartesian_product() {
            let (index, part, start): (Vec<_>, Vec<_>, Vec<_>) = parts.into_iter().multiunzip();
            let values = self.part_of_block(node, &grid, &index, &part)?;
            if is_one_block {
                return Ok(values);
            }
            values.copy_to(&mut bytes, &shape, &start);
        }
        Ok(Dense::packed(node.dtype, shape, bytes))
    }

    fn part_of_block(&mut self, node: &Arc<Node>, grid: &Grid, index: &[usize], part: &[Span]) -> Result<Dense> {
        let block = grid.region(index);
        let (own, shape) = (relative(part, &block), shape_of(&block));
        match &node.op {
            Op::Concat(axis, _) => self.values(&node.inputs[index[*axis]], &own),
            Op::Stored(_, pieces, _) => {
                let (flat, words) = (flat_bounds(&own, &shape), Dense::words_per_element(node.dtype));
                let slices = rows_of(&pieces[ravel(index, &grid.counts())], flat.start * words..flat.end * words);
                Ok(self.load(&slices, node.dtype, vec![flat.len()])?.spread(&shape, &own))
            }
            Op::Npy(file) => Ok(file.read(node.dtype, flat_bounds(part, &node.shape))?.spread(&node.shape, part)),
            Op::Reshape => {
                let (input, flat) = (&node.inputs[0], flat_bounds(part, &node.shape));
                let runs = regions_of(flat, &input.shape).into_iter().map(|run| Ok(self.values(input, &run)?.bytes()));
                Ok(Dense::chained(node.dtype, runs.collect::<Result<_>>()?).spread(&node.shape, part))
            }
            Op::Fft(transform) => {
                let lines = node.reads(0, part);
                self.make_room(node.bytes_of(&lines))?;
                let values = transform.apply(self.values(&node.inputs[0], &lines)?, &lines);
                let mut wanted = crate::region::whole(&values.shape);
                wanted[transform.axis] = part[transform.axis];
                Ok(values.slice(&wanted))
            }
            Op::Matmul(ranges, inner) => self.product(node, part, inner.cut(ranges.block(index[0]).into())),
            // The others give only whole blocks.
            _ if node.is_shared || part != block => {
                Ok(self.remembered(node, &block, |this| this.whole_block(node, index, &block))?.slice(&own))
            }
            _ => self.whole_block(node, index, &block),
        }
    }

    fn whole_block(&mut self, node: &Arc<Node>, index: &[usize], block: &[Span]) -> Result<Dense> {
        self.make_room(node.bytes_of(block))?;
        match &node.op {
            Op::Zarr(source) => {
                self.make_room(source.chunk_bytes)?;
                source.read(node.dtype, index, block)
            }
            Op::Shuffled(shuffled) => shuffled.assemble(self, node.dtype, index),
            Op::Call(call) => call.on_block(self, node, block),
            _ => internal_err!("a step of an array has no blocks"),
        }
    }

    fn product(&mut self, node: &Node, part: &[Span], inner: Vec<(usize, Span, usize)>) -> Result<Dense> {
        let mut totals = MutableBuffer::from_len_zeroed(node.bytes_of(part));
        for (_, inner, _) in inner {
            self.make_room(0)?;
            let ([mut left, mut right], last): ([Region; 2], _) =
                ([part[1..].to_vec(), part[1..].to_vec()], part.len() - 2);
            (left[last], right[last - 1]) = (inner, inner);
            add_product(&self.values(&node.inputs[0], &left)?, &self.values(&node.inputs[1], &right)?, &mut totals);
        }
        Ok(Dense::packed(node.dtype, shape_of(part), totals))
    }
}
