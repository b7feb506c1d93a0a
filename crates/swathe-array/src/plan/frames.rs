//! A frame as a source of an array, and an array as a source of a frame.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use swathe_partition::{Lease, Lowering, PartitionSource, Slice, rows_of};

use super::Planner;
use super::passes::{only_pieces, tasks_of};
use crate::Array;
use crate::grid::{BLOCK_BYTES, Edges};
use crate::node::{Columns, Node, Op};
use crate::region::{shown, whole};
use crate::run::Work;

/// A matrix whose blocks are whole rows.
struct Rows(Array);

/// A lazy frame with a column for each of a matrix's, or with a vector as its one column.
pub fn frame_of(array: &Array, names: &[String]) -> Result<LogicalPlan> {
    let Some(data_type) = array.dtype().column() else {
        return plan_err!("a column cannot hold complex numbers; stack their real and imaginary parts");
    };
    let matrix = match *array.shape() {
        [rows] if names.len() == 1 => array.reshape(&[rows, 1])?,
        [_, columns] if names.len() == columns && columns > 0 => array.clone(),
        _ => {
            return plan_err!(
                "a frame is made of a vector or matrix with a name for each column, and not of {} names and the shape {}",
                names.len(),
                shown(array.shape())
            );
        }
    };
    if let Some(twice) = names.iter().duplicates().next() {
        return plan_err!("two columns are called {twice}");
    }
    let mut grid = matrix.node.grid.clone();
    grid.0[1] = Edges::one(names.len());
    let grid = grid.bounded(matrix.node.grid.largest().max(BLOCK_BYTES / array.dtype().size()), &[1])?;
    let schema = Schema::new(names.iter().map(|name| Field::new(name, data_type.clone(), false)).collect::<Vec<_>>());
    rows_of(Rows(matrix.in_blocks(grid)), schema)
}

#[async_trait]
impl PartitionSource for Rows {
    async fn partitions<'a>(&self, lowering: &'a Lowering<'a>) -> Result<(Vec<Vec<Slice>>, Lease)> {
        let (planner, lease) = (Planner::new(lowering), lowering.new_lease().await?);
        let node = planner.lower(&self.0.node).await?;
        if node.size() == 0 {
            return Ok((vec![Vec::new()], lease));
        }
        let grid = tasks_of(&node, &node.grid, &whole(&node.shape));
        let reports = planner.pass(&[node], Work::Rows(grid.clone(), lease.clone()), grid.count()).await?;
        planner.check_sources().map(|()| (only_pieces(reports), lease))
    }
}

impl Planner<'_> {
    pub(super) async fn columns(&self, node: &Node, frame: &LogicalPlan) -> Result<Arc<Node>> {
        let (slices, stored, lease) = self.lowering.stored_rows(frame).await?;
        if slices.iter().map(|slice| slice.rows).sum::<usize>() != node.shape[0] {
            return exec_err!(
                "a worker was lost, and the frame that an array is made of now has other rows; make the array again"
            );
        }
        let columns = frame.schema().fields().iter().map(|field| field.name().clone()).zip(stored).collect();
        Ok(node.like(Op::Columns(Arc::new(Columns { slices, columns, lease })), Vec::new()))
    }
}
