//! Windows that need a whole window partition. DataFusion's operator holds all of its input, outside the memory limit.
//! This one holds one window partition, and spills that if it is large.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::error::Result;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use swathe_core::Plan;
use swathe_core::buffer::Buffered;
use swathe_core::windows::windows_of;

use super::frames::Partitions;
use super::keys::{Starts, WindowKeys};
use super::large::{LargePartition, evaluate_in_memory};
use super::vectorised::Vectorised;
use crate::batches::batch_of;
use crate::operator::{Operator, OperatorTask, Output, yield_if_due};

#[derive(Debug)]
pub(crate) struct WholeWindow {
    keys: WindowKeys,
    windows: Vec<(Arc<dyn WindowExpr>, Option<Vectorised>)>,
}

impl WholeWindow {
    /// It takes the place of a streaming window only if it can vectorise every function.
    pub fn of(plan: &Plan) -> Option<Self> {
        let (given, input) = (windows_of(plan), plan.children().first()?.schema());
        let windows =
            Vec::from_iter(given.iter().map(|window| (Arc::clone(window), Vectorised::of(window.as_ref(), &input))));
        let is_better = plan.downcast_ref::<BoundedWindowAggExec>().is_none_or(|streaming| {
            streaming.input_order_mode == InputOrderMode::Sorted && windows.iter().all(|(_, own)| own.is_some())
        });
        let first = given.first().filter(|first| {
            given.iter().all(|other| other.partition_by() == first.partition_by()) || plan.is::<WindowAggExec>()
        });
        let keys = WindowKeys { order_by: Vec::new(), ..WindowKeys::of(first?.as_ref()) };
        is_better.then_some(Self { keys, windows })
    }

    /// Emits `rows`, which are whole window partitions that start at `starts`.
    async fn emit(&self, rows: RecordBatch, starts: &[usize], output: &mut Output) -> Result<()> {
        let edges = Vec::from_iter(starts.iter().map(|start| start - starts[0]).chain([rows.num_rows()]));
        let ranges = edges.windows(2).map(|edges| edges[0] as u32..edges[1] as u32).collect();
        let (partitions, mut columns) = (Partitions { rows: &rows, ranges }, rows.columns().to_vec());
        for (window, own) in &self.windows {
            if let Some(results) = own.as_ref().map(|own| own.evaluate(&partitions)).transpose()?.flatten() {
                columns.push(results);
                continue;
            }
            let each = partitions.ranges.iter().map(|all| window.evaluate(&rows.slice(all.start as usize, all.len())));
            let results = each.collect::<Result<Vec<ArrayRef>>>()?;
            columns.push(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        output.push_large(batch_of(&output.schema, columns, rows.num_rows())?).await
    }

    /// Emits one window partition that has been waiting.
    async fn close(&self, pieces: Vec<Buffered>, task: &OperatorTask, output: &mut Output) -> Result<()> {
        let (schema, memory) = (task.inputs[0].schema(), task.memory("a window"));
        let rows: usize = pieces.iter().map(Buffered::rows).sum();
        let fits = rows < u32::MAX as usize
            && pieces.iter().all(|piece| piece.spilled_bytes() == 0)
            && memory.try_grow(evaluate_in_memory(&pieces, self.windows.len())).is_ok();
        if fits && rows > 0 {
            let all = concat_batches(&schema, &pieces.iter().map(Buffered::read).collect::<Result<Vec<_>>>()?)?;
            drop(pieces);
            self.emit(all, &[0], output).await?;
        } else if rows > 0 {
            let (partition, mut results) =
                (LargePartition { pieces: &pieces, rows, task, memory: &memory }, Vec::new());
            for (window, _) in &self.windows {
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
