//! Finds where window partitions, and groups of peers, start among sorted rows.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat, partition};
use datafusion::error::Result;
use datafusion::physical_expr::window::WindowExpr;

use crate::Expr;
use crate::batches::evaluate;

/// Whether a row starts a new window partition, a new group of peers, or neither.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Starts {
    Nothing,
    /// Peers are rows that tie in the window's ORDER BY.
    Peers,
    Partition,
}

#[derive(Debug)]
pub(super) struct WindowKeys {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<Expr>,
}

impl WindowKeys {
    pub fn of(window: &dyn WindowExpr) -> Self {
        let order_by = window.order_by().iter().map(|key| Arc::clone(&key.expr)).collect();
        Self { partition_by: window.partition_by().to_vec(), order_by }
    }

    /// Finds what each row of `batch` starts. `before` is the last row of the previous batch.
    pub fn starts(&self, before: Option<&RecordBatch>, batch: &RecordBatch) -> Result<Vec<Starts>> {
        let mut rows = vec![Starts::Nothing; batch.num_rows()];
        let first = batch.slice(0, 1);
        for (keys, starts) in [(&self.order_by, Starts::Peers), (&self.partition_by, Starts::Partition)] {
            let pairs = evaluate(keys, before.unwrap_or(&first))?.into_iter().zip(evaluate(keys, batch)?);
            let keys = pairs.map(|(before, own)| concat(&[&before, &own])).collect::<Result<Vec<_>, _>>()?;
            if !keys.is_empty() {
                partition(&keys)?.ranges().iter().skip(1).for_each(|range| rows[range.start - 1] = starts);
            }
        }
        if before.is_none() {
            rows[0] = Starts::Partition;
        }
        Ok(rows)
    }
}
