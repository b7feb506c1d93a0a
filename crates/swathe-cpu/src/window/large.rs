//! Computes one window function over a window partition that does not fit in memory.
//!
//! | Function | Method |
//! |---|---|
//! | `ntile`, `percent_rank`, `cume_dist` | From the number of rows, and a bit for each that says whether it starts a group of peers |
//! | A frame of the whole partition | One pass finds the one value |
//! | A frame with a bounded end | A streaming operator |
//! | A frame with a bounded start | The same, over the rows in reverse |
//!
//! Any other needs all rows at once, and fails if they do not fit.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanBufferBuilder, Float64Array, RecordBatch, UInt32Array, UInt64Array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, concat_batches, filter_record_batch, is_not_null, take, take_record_batch};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use swathe_core::Plan;
use swathe_core::buffer::Buffered;
use swathe_core::windows::{Function, WindowCall, aggregate_of};

use super::keys::{Starts, WindowKeys};
use super::running::RunningWindow;
use super::vectorised::{tile, whole_number};
use crate::Expr;
use crate::batches::{Batches, evaluate};
use crate::operator::{CpuExec, OperatorTask, yield_if_due};
use crate::sorted_values::SortedValues;
use crate::subplan::plan_of;

/// The memory for a copy of `pieces`, and for the results of `windows` as DataFusion computes them.
pub(super) fn evaluate_in_memory(pieces: &[Buffered], windows: usize) -> usize {
    let rows: usize = pieces.iter().map(Buffered::rows).sum();
    pieces.iter().map(Buffered::bytes).sum::<usize>() + rows * (size_of::<ScalarValue>() + 16 * windows)
}

/// A function's results, in the order of the rows.
pub(super) struct WindowResults {
    parts: BoxStream<'static, Result<ArrayRef>>,
    left: Option<ArrayRef>,
}

impl WindowResults {
    fn of(parts: impl Iterator<Item = Result<ArrayRef>> + Send + 'static) -> Self {
        Self { parts: stream::iter(parts).boxed(), left: None }
    }

    pub async fn next(&mut self, mut rows: usize) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        while rows > 0 {
            let part = match self.left.take() {
                Some(left) => left,
                None => self.parts.try_next().await?.ok_or_else(|| internal_datafusion_err!("a window lost rows"))?,
            };
            let taken = rows.min(part.len());
            self.left = (taken < part.len()).then(|| part.slice(taken, part.len() - taken));
            parts.push(part.slice(0, taken));
            rows -= taken;
        }
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}

pub(super) struct LargePartition<'a> {
    pub pieces: &'a [Buffered],
    pub rows: usize,
    pub task: &'a OperatorTask,
    pub memory: &'a MemoryReservation,
}

fn backwards(rows: usize) -> UInt32Array {
    UInt32Array::from_iter_values((0..rows as u32).rev())
}

impl LargePartition<'_> {
    pub async fn evaluate(&self, window: &Arc<dyn WindowExpr>) -> Result<WindowResults> {
        let (call, frame, arguments) =
            (WindowCall::physical(window.as_ref()), window.get_window_frame(), window.expressions());
        let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
        match call.map(|call| (call.function, call)) {
            Some((function @ (Function::PercentRank | Function::CumeDist), _)) => {
                return Ok(self.shares(function, self.peer_starts(window.as_ref()).await?));
            }
            Some((Function::Ntile, _)) if let Some(tiles @ 1..) = arguments.first().and_then(whole_number) => {
                return Ok(self.tiles(tiles as u64));
            }
            Some((Function::FirstValue | Function::LastValue | Function::NthValue, call)) if is_whole => {
                let from_end = arguments.get(1).and_then(whole_number).unwrap_or(1).unsigned_abs() as usize;
                let ends = self.ends(from_end.max(1), arguments.first().filter(|_| call.ignores_nulls)).await?;
                return Ok(self.constant(ScalarValue::try_from_array(&window.evaluate(&ends)?, 0)?));
            }
            Some((_, call))
                if let Some(function) = aggregate_of(window.as_ref()).filter(|_| is_whole && !call.is_filtered) =>
            {
                return Ok(self.constant(self.total(function).await?));
            }
            _ => {}
        }
        if window.uses_bounded_memory() {
            let rows = stream::iter(self.pieces.to_vec()).map(|piece| piece.read());
            let parts = self.streamed(window, rows.boxed())?.map_ok(|results| Arc::clone(results.column(0)));
            return Ok(WindowResults { parts: parts.boxed(), left: None });
        }
        if let Some(reversed) = window.get_reverse_expr().filter(|reversed| reversed.uses_bounded_memory()) {
            let turn = |piece: Buffered| Ok(take_record_batch(&piece.read()?, &backwards(piece.rows()))?);
            let pieces: Vec<_> = self.pieces.iter().rev().cloned().collect();
            let mut results = self.streamed(&reversed, stream::iter(pieces).map(turn).boxed())?;
            let mut kept = self.task.buffer("a window");
            while let Some(batch) = results.try_next().await? {
                kept.push(&batch)?;
                yield_if_due().await;
            }
            let turn_back = |piece: Buffered| Ok(take(piece.read()?.column(0), &backwards(piece.rows()), None)?);
            return Ok(WindowResults::of(kept.take().into_iter().rev().map(turn_back)));
        }
        self.memory.try_grow(evaluate_in_memory(self.pieces, 1))?;
        let rows = self.pieces.iter().map(Buffered::read).collect::<Result<Vec<_>>>()?;
        Ok(WindowResults::of([window.evaluate(&concat_batches(&self.task.inputs[0].schema(), &rows)?)].into_iter()))
    }

    /// Results that `compute` gives for a range of rows at a time.
    fn computed(
        &self,
        mut compute: impl FnMut(std::ops::Range<usize>) -> Result<ArrayRef> + Send + 'static,
    ) -> WindowResults {
        let (rows, step) = (self.rows, self.task.batch_rows());
        WindowResults::of((0..rows).step_by(step).map(move |first| compute(first..rows.min(first + step))))
    }

    fn constant(&self, value: ScalarValue) -> WindowResults {
        self.computed(move |rows| value.to_array_of_size(rows.len()))
    }

    fn tiles(&self, tiles: u64) -> WindowResults {
        let count = self.rows as u64;
        let tile = move |row: usize| tile(row as u64, count, tiles);
        self.computed(move |rows| Ok(Arc::new(UInt64Array::from_iter_values(rows.map(tile)))))
    }

    async fn peer_starts(&self, window: &dyn WindowExpr) -> Result<BooleanBuffer> {
        self.memory.grow(self.rows / 8);
        let (keys, mut before) = (WindowKeys { partition_by: Vec::new(), ..WindowKeys::of(window) }, None);
        let mut starts = BooleanBufferBuilder::new(self.rows);
        for piece in self.pieces {
            let rows = piece.read()?;
            let own = keys.starts(before.replace(rows.slice(piece.rows() - 1, 1)).as_ref(), &rows)?;
            own.into_iter().for_each(|row| starts.append(row != Starts::Nothing));
            yield_if_due().await;
        }
        Ok(starts.finish())
    }

    fn shares(&self, function: Function, starts: BooleanBuffer) -> WindowResults {
        let (count, mut peers) = (self.rows, 0..0);
        self.computed(move |rows| {
            let share = |row: usize| {
                if row == peers.end {
                    peers = row..(row + 1..count).find(|&next| starts.value(next)).unwrap_or(count);
                }
                match function {
                    Function::CumeDist => peers.end as f64 / count as f64,
                    _ => peers.start as f64 / (count - 1).max(1) as f64,
                }
            };
            Ok(Arc::new(Float64Array::from_iter_values(rows.map(share))))
        })
    }

    /// At least the first and the last `count` rows, of those in which `known` is not NULL. With none, any one row.
    async fn ends(&self, count: usize, known: Option<&Expr>) -> Result<RecordBatch> {
        let (mut head, mut tail, mut rows) = (Vec::new(), VecDeque::<RecordBatch>::new(), [0, 0]);
        for piece in self.pieces {
            let mut batch = piece.read()?;
            if let Some(known) = known {
                batch = filter_record_batch(&batch, &is_not_null(&known.evaluate(&batch)?.into_array(piece.rows())?)?)?;
            }
            if rows[0] < count {
                rows[0] += batch.num_rows();
                head.extend((batch.num_rows() > 0).then_some(batch));
            } else if batch.num_rows() > 0 {
                rows[1] += batch.num_rows();
                tail.push_back(batch);
                while let Some(oldest) = tail.pop_front_if(|oldest| rows[1] - oldest.num_rows() >= count) {
                    rows[1] -= oldest.num_rows();
                }
            }
            yield_if_due().await;
        }
        if head.is_empty() {
            head.push(self.pieces[0].read()?.slice(0, 1));
        }
        Ok(concat_batches(&self.task.inputs[0].schema(), head.iter().chain(&tail))?)
    }

    async fn total(&self, function: &AggregateFunctionExpr) -> Result<ScalarValue> {
        let (arguments, memory) = (function.expressions(), self.task.memory("a window"));
        let mut accumulator = function.create_accumulator()?;
        for piece in self.pieces {
            accumulator.update_batch(&evaluate(&arguments, &piece.read()?)?)?;
            if let Err(full) = memory.try_resize(2 * accumulator.size().saturating_sub(piece.bytes())) {
                let sorting = SortedValues::of(function, &self.task.inputs[0].schema()).ok_or(full)?;
                drop((accumulator, memory));
                let values = || {
                    let argument = Arc::clone(&arguments[0]);
                    let of_piece = move |piece: Buffered| {
                        let values = argument.evaluate(&piece.read()?)?.into_array(piece.rows())?;
                        Ok((UInt32Array::from_value(0, values.len()), values))
                    };
                    stream::iter(self.pieces.to_vec()).map(of_piece).boxed()
                };
                return ScalarValue::try_from_array(&sorting.evaluate(values, 1, self.task).await?, 0);
            }
            yield_if_due().await;
        }
        accumulator.evaluate()
    }

    /// Batches of one column, with the results for `rows`.
    fn streamed(&self, window: &Arc<dyn WindowExpr>, rows: Batches) -> Result<Batches> {
        let (schema, keys) = (self.task.inputs[0].schema(), window.partition_by().iter().cloned());
        let rows = plan_of(&schema, rows, LexOrdering::new(keys.map(PhysicalSortExpr::new_default)))?;
        let (windows, input) = (vec![Arc::clone(window)], Arc::clone(&rows));
        let mut operator: Plan =
            Arc::new(BoundedWindowAggExec::try_new(windows, input, InputOrderMode::Sorted, false)?);
        if let Some(running) = RunningWindow::of(&operator) {
            operator = CpuExec::replacing(&[&operator], running, vec![rows]);
        }
        let results = operator.execute(0, Arc::clone(&self.task.context))?;
        Ok(results.map(move |batch| Ok(batch?.project(&[schema.fields().len()])?)).boxed())
    }
}
