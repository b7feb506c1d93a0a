//! Windows that need a whole window partition. DataFusion's operator holds all of its input, outside the memory limit.
//! This one holds one window partition, and spills that if it is large.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::error::Result;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use swathe_core::Plan;
use swathe_core::buffer::Buffered;

use super::keys::{Starts, WindowKeys};
use super::large::{LargePartition, evaluate_in_memory};
use crate::batches::batch_of;
use crate::operator::{Operator, OperatorTask, Output, yield_if_due};

#[derive(Debug)]
pub(crate) struct WholeWindow {
    keys: WindowKeys,
    windows: Vec<Arc<dyn WindowExpr>>,
}

impl WholeWindow {
    pub fn of(plan: &Plan) -> Option<Self> {
        let windows = plan.downcast_ref::<WindowAggExec>()?.window_expr().to_vec();
        let keys = WindowKeys { order_by: Vec::new(), ..WindowKeys::of(windows.first()?.as_ref()) };
        Some(Self { keys, windows })
    }

    /// Emits `rows`, which are whole window partitions that start at `starts`.
    async fn emit(&self, rows: RecordBatch, starts: &[usize], output: &mut Output) -> Result<()> {
        let ends = starts.iter().copied().skip(1).chain([starts[0] + rows.num_rows()]);
        let parts: Vec<_> =
            starts.iter().zip(ends).map(|(start, end)| rows.slice(start - starts[0], end - start)).collect();
        let mut columns = rows.columns().to_vec();
        for window in &self.windows {
            let results = parts.iter().map(|part| window.evaluate(part)).collect::<Result<Vec<ArrayRef>>>()?;
            columns.push(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        output.push(batch_of(&output.schema, columns, rows.num_rows())?).await
    }

    /// Emits one window partition that has been waiting.
    async fn close(&self, pieces: Vec<Buffered>, task: &OperatorTask, output: &mut Output) -> Result<()> {
        let (schema, memory) = (task.inputs[0].schema(), task.memory("a window"));
        let rows: usize = pieces.iter().map(Buffered::rows).sum();
        let fits = pieces.iter().all(|piece| piece.spilled_bytes() == 0)
            && memory.try_grow(evaluate_in_memory(&pieces, self.windows.len())).is_ok();
        if fits && rows > 0 {
            let all = concat_batches(&schema, &pieces.iter().map(Buffered::read).collect::<Result<Vec<_>>>()?)?;
            drop(pieces);
            let results = self.windows.iter().map(|window| window.evaluate(&all));
            let columns = all.columns().iter().cloned().map(Ok).chain(results).collect::<Result<_>>()?;
            output.push_large(batch_of(&output.schema, columns, rows)?).await?;
        } else if rows > 0 {
            let (partition, mut results) =
                (LargePartition { pieces: &pieces, rows, task, memory: &memory }, Vec::new());
            for window in &self.windows {
                results.push(partition.evaluate(window).await?);
            }
            for piece in &pieces {
                let mut columns = piece.read()?.columns().to_vec();
                for result in &mut results {
                    columns.push(result.next(piece.rows()).await?);
                }
                output.push(batch_of(&output.schema, columns, piece.rows())?).await?;
                yield_if_due().await;
            }
        }
        Ok(())
    }
}

impl Operator for WholeWindow {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (mut input, mut before, mut open) = (task.read(0, task.partition)?, None, task.buffer("a window"));
            while let Some(batch) = input.try_next().await? {
                let count = batch.num_rows();
                if count == 0 {
                    continue;
                }
                let starts = self.keys.starts(before.replace(batch.slice(count - 1, 1)).as_ref(), &batch)?;
                let mut starts: Vec<_> = (0..count).filter(|&row| starts[row] == Starts::Partition).collect();
                let Some(last) = starts.pop() else {
                    open.push(&batch)?;
                    continue;
                };
                let first = starts.first().copied().unwrap_or(last);
                open.push(&batch.slice(0, first))?;
                self.close(open.take(), task, output).await?;
                if first < last {
                    self.emit(batch.slice(first, last - first), &starts, output).await?;
                }
                open.push(&batch.slice(last, count - last))?;
            }
            drop(input);
            self.close(open.take(), task, output).await
        })
    }
}
