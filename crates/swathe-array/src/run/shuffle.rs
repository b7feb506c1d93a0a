//! Both sides of a shuffle. Each block is cut into the pieces that it shares with the blocks of another placement, and each
//! of those is put together from its pieces when it is read.

use datafusion::arrow::buffer::MutableBuffer;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use itertools::Itertools;
use swathe_partition::Lease;

use super::{Evaluator, Pieces};
use crate::node::Shuffled;
use crate::placement::{Placement, Runs, length_of};
use crate::region::{ravel, shape_of, strides_of, unravel};
use crate::{DType, Dense};

/// Visits, in C order, the range of bytes of each run of the elements that `runs` select along the axes of `shape`.
fn each_run(shape: &[usize], size: usize, runs: &[&Runs], mut visit: impl FnMut(std::ops::Range<usize>)) {
    let Some((last, outer)) = runs.split_last() else { return visit(0..size) };
    let offsets = outer
        .iter()
        .zip(strides_of(shape))
        .map(|(runs, stride)| runs.iter().cloned().flatten().map(move |at| at * stride));
    for line in offsets.multi_cartesian_product().map(|offsets| offsets.iter().sum::<usize>()) {
        last.iter().for_each(|run| visit((line + run.start) * size..(line + run.end) * size));
    }
}

/// The elements that `runs` select from an array of `shape` in C order.
pub(crate) fn pick(dtype: DType, bytes: &[u8], shape: &[usize], runs: &[&Runs]) -> Dense {
    let own: Vec<_> = runs.iter().copied().map(length_of).collect();
    let mut picked = MutableBuffer::new(own.iter().product::<usize>() * dtype.size());
    each_run(shape, dtype.size(), runs, |run| picked.extend_from_slice(&bytes[run]));
    Dense::packed(dtype, own, picked)
}

/// The reverse.
pub(crate) fn put(piece: &Dense, bytes: &mut [u8], shape: &[usize], runs: &[&Runs]) {
    if runs.iter().all(|runs| runs.len() == 1) {
        return piece.copy_to(bytes, shape, &runs.iter().map(|runs| runs[0].start).collect::<Vec<_>>());
    }
    let (values, mut done) = (piece.bytes(), 0);
    each_run(shape, piece.dtype.size(), runs, |run| {
        done += run.len();
        bytes[run.clone()].copy_from_slice(&values[done - run.len()..done]);
    });
}

/// Visits each block of `other` that shares elements with the block at `index` of `own`: its number, and their positions.
fn each_shared(
    own: &Placement,
    index: &[usize],
    other: &Placement,
    mut visit: impl FnMut(usize, &[&Runs]) -> Result<()>,
) -> Result<()> {
    let axes = own.0.iter().zip(index).zip(&other.0).map(|((own, block), other)| own.shared_with(*block, other));
    let (axes, counts) = (axes.collect::<Vec<_>>(), other.grid().counts());
    axes.iter().map(|shared| shared.iter().map(|(block, runs)| (*block, runs))).multi_cartesian_product().try_for_each(
        |shared| {
            let (index, runs): (Vec<_>, Vec<_>) = shared.into_iter().unzip();
            visit(ravel(&index, &counts), &runs)
        },
    )
}

/// Stores the pieces of `values`, which are block number `block` of `from`, each under the number of its block of `to`.
pub(super) fn scatter(
    evaluator: &Evaluator,
    values: Dense,
    block: usize,
    [from, to]: [&Placement; 2],
    lease: &Lease,
) -> Result<Pieces> {
    let (mut pieces, is_plain) = (Pieces::new(), from.is_in_order() && to.is_in_order());
    let values = if is_plain { values } else { values.to_packed() };
    each_shared(from, &unravel(block, &from.grid().counts()), to, |target, runs| {
        let piece = match is_plain {
            true => values.clone().slice(&runs.iter().map(|runs| runs[0].clone().into()).collect::<Vec<_>>()),
            false => pick(values.dtype, &values.buffer, &values.shape, runs),
        };
        pieces.push((target, evaluator.keep(lease, &piece)?));
        Ok(())
    })?;
    Ok(pieces)
}

impl Shuffled {
    pub(super) fn assemble(&self, evaluator: &Evaluator, dtype: DType, index: &[usize]) -> Result<Dense> {
        let grid = self.to.grid();
        let (shape, target) = (shape_of(&grid.region(index)), ravel(index, &grid.counts()));
        let mut bytes = MutableBuffer::from_len_zeroed(shape.iter().product::<usize>() * dtype.size());
        each_shared(&self.to, index, &self.from, |source, runs| {
            let slices = self
                .pieces
                .get(&(source, target))
                .ok_or_else(|| internal_datafusion_err!("a shuffle has lost a piece"))?;
            put(
                &evaluator.load(slices, dtype, runs.iter().copied().map(length_of).collect())?,
                &mut bytes,
                &shape,
                runs,
            );
            Ok(())
        })?;
        Ok(Dense::packed(dtype, shape, bytes))
    }
}
