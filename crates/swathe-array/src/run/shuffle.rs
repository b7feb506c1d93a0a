//! Both sides of a shuffle. Each block is cut into the pieces that it shares with the blocks of another placement, and each
//! of those is put together from its pieces when it is read.

use datafusion::arrow::buffer::MutableBuffer;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use itertools::Itertools;
use swathe_partition::Lease;

use super::{Evaluator, Pieces};
use crate::node::Shuffled;
use crate::placement::Placement;
use crate::region::{ravel, shape_of, unravel};
use crate::selection::{Selection, pick, put};
use crate::{DType, Dense};

/// Visits each block of `other` that shares elements with the block at `index` of `own`: its number, and their positions.
fn each_shared(
    own: &Placement,
    index: &[usize],
    other: &Placement,
    mut visit: impl FnMut(usize, &[&Selection]) -> Result<()>,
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
            true => {
                values.clone().slice(&runs.iter().filter_map(|axis| axis.as_range()).map_into().collect::<Vec<_>>())
            }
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
                &evaluator.load(slices, dtype, runs.iter().map(|axis| axis.count()).collect())?,
                &mut bytes,
                &shape,
                runs,
            );
            Ok(())
        })?;
        Ok(Dense::packed(dtype, shape, bytes))
    }
}
