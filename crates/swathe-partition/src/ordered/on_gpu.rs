//! Cumulative and rolling operations on a GPU. Each chunk becomes a SQL window over its values, which are ordered by a key.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, RecordBatch, UInt64Array,
};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{concat_batches, is_not_null, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::catalog::memory::MemorySourceConfig;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::functions_aggregate::{average, count, min_max, stddev, sum};
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};
use datafusion::logical_expr::WindowFrameBound::{CurrentRow, Following, Preceding};
use datafusion::logical_expr::{WindowFrame, WindowFrameUnits, WindowFunctionDefinition};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_plan::collect;
use datafusion::physical_plan::windows::{WindowAggExec, create_window_expr};
use parking_lot::Mutex;
use swathe_core::floats::comparable;
use swathe_core::numbers::own_aggregate;
use swathe_core::windows::restore_window;
use swathe_core::{Demand, Placement, Plan, Usage};

use super::{OrderedCall, Running, Statistic, as_type};
use crate::batches::concat_arrays;
use crate::chunk::LoadedChunk;
use crate::reach::{Reach, ticks};

/// A span of time ends at the row itself, and not at the last with the same time. So its key is the time shifted by this
/// many bits, plus the row's position, which takes one bit fewer.
const POSITION_BITS: u32 = 33;

pub(crate) struct OnGpu<'a> {
    pub placement: &'a dyn Placement,
    pub demand: Demand,
    pub context: &'a Arc<TaskContext>,
    pub usage: &'a Mutex<Usage>,
}

fn positions(rows: usize) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(0..rows as u64))
}

impl OnGpu<'_> {
    /// `None` if the operation only moves rows, or there is no GPU that takes its type.
    pub async fn evaluate(&self, call: &OrderedCall, loaded: &LoadedChunk<'_>) -> Result<Option<ArrayRef>> {
        let around = loaded.within(call.reach())?;
        match *call {
            OrderedCall::RowIndex | OrderedCall::Shift { .. } => Ok(None),
            OrderedCall::Running(running, column, ref carry) => {
                self.running(running, running.carried_into(carry, loaded.chunk)?, &loaded.column(column, around)?).await
            }
            OrderedCall::Rolling { column, reach, statistic, least } => {
                let values = loaded.column(column, around)?;
                let (key, frame) = match reach {
                    Reach::Rows(back, on) => {
                        let [back, on] = [back, on].map(|rows| ScalarValue::from(rows.min(values.len() as u64)));
                        (
                            positions(values.len()),
                            WindowFrame::new_bounds(WindowFrameUnits::Rows, Preceding(back), Following(on)),
                        )
                    }
                    Reach::Span(times, back, _) => {
                        let times = ticks(&loaded.column(times, around)?)?;
                        let keys = times
                            .values()
                            .iter()
                            .zip(0..)
                            .map(|(&time, row)| (i128::from(time) << POSITION_BITS) + row);
                        let back = (i128::from(back) << POSITION_BITS) + (1 << (POSITION_BITS - 1));
                        let start = Preceding(ScalarValue::Decimal128(Some(back), 38, 0));
                        let keys = Decimal128Array::from_iter_values(keys).with_precision_and_scale(38, 0)?;
                        (
                            Arc::new(keys) as ArrayRef,
                            WindowFrame::new_bounds(WindowFrameUnits::Range, start, CurrentRow),
                        )
                    }
                };
                let results =
                    self.rolling(statistic, statistic.fewest_values().max(least), [values, key], frame).await?;
                Ok(results.map(|results| results.slice(around.0, loaded.rows())))
            }
        }
    }

    async fn running(&self, running: Running, carry: ArrayRef, values: &ArrayRef) -> Result<Option<ArrayRef>> {
        let (values, unbounded) = (running.prepared(values)?, ScalarValue::UInt64(None));
        let ignoring_nulls = |function| restore_window(function, &[0, 1]).into();
        let function = match running {
            Running::Sum => own_aggregate(&sum::sum_udaf()).into(),
            Running::Min => min_max::min_udaf().into(),
            Running::Max => min_max::max_udaf().into(),
            Running::Latest => ignoring_nulls(last_value_udwf()),
            Running::Next => ignoring_nulls(first_value_udwf()),
        };
        let (parts, first, start, end) = match running {
            Running::Next => ([Arc::clone(&values), carry], 0, CurrentRow, Following(unbounded)),
            _ => ([carry, Arc::clone(&values)], 1, Preceding(unbounded), CurrentRow),
        };
        let (columns, frame) = (
            [concat_arrays(&parts)?, positions(values.len() + 1)],
            WindowFrame::new_bounds(WindowFrameUnits::Rows, start, end),
        );
        let Some([results]) = self.window([function], columns, frame).await? else { return Ok(None) };
        let results = as_type(&results.slice(first, values.len()), values.data_type())?;
        Ok(Some(if matches!(running, Running::Latest | Running::Next) {
            results
        } else {
            nullif(&results, &is_null(&values)?)?
        }))
    }

    async fn rolling(
        &self,
        statistic: Statistic,
        least: u64,
        [values, key]: [ArrayRef; 2],
        frame: WindowFrame,
    ) -> Result<Option<ArrayRef>> {
        let values = match statistic {
            Statistic::Count => nullif(&is_not_null(&values)?, &is_null(&values)?)?,
            Statistic::Min | Statistic::Max => comparable(&as_type(&values, &DataType::Float64)?),
            _ => as_type(&values, &DataType::Float64)?,
        };
        let function = match statistic {
            Statistic::Count => count::count_udaf(),
            Statistic::Sum => sum::sum_udaf(),
            Statistic::Mean => average::avg_udaf(),
            Statistic::Min => min_max::min_udaf(),
            Statistic::Max => min_max::max_udaf(),
            Statistic::Std => stddev::stddev_udaf(),
        };
        let functions = [own_aggregate(&function).into(), count::count_udaf().into()];
        let Some([mut results, counts]) = self.window(functions, [values, key], frame).await? else { return Ok(None) };
        if statistic == Statistic::Sum {
            results = zip(&is_null(&results)?, &Float64Array::new_scalar(0.0), &results)?;
        }
        let too_few =
            BooleanArray::from_unary(counts.as_primitive::<Int64Type>(), |count| count.unsigned_abs() < least);
        Ok(Some(nullif(&results, &too_few)?))
    }

    /// Each function of the first column, over `frame` in the order of the second.
    async fn window<const N: usize>(
        &self,
        functions: [WindowFunctionDefinition; N],
        [values, key]: [ArrayRef; 2],
        frame: WindowFrame,
    ) -> Result<Option<[ArrayRef; N]>> {
        let rows = RecordBatch::try_from_iter_with_nullable([("value", values, true), ("key", key, false)])?;
        let (schema, frame) = (rows.schema(), Arc::new(frame));
        let (arguments, order) = ([col("value", &schema)?], [PhysicalSortExpr::new_default(col("key", &schema)?)]);
        let call = |(function, position): (&WindowFunctionDefinition, usize)| {
            let (name, frame, schema) = (format!("result {position}"), Arc::clone(&frame), Arc::clone(&schema));
            create_window_expr(function, name, &arguments, &[], &order, frame, schema, false, false, None)
        };
        let calls = functions.iter().zip(0..).map(call).collect::<Result<_>>()?;
        let source = MemorySourceConfig::try_new_exec(&[vec![rows]], schema, None)?;
        let plan: Plan = Arc::new(WindowAggExec::try_new(calls, source, false)?);
        let Some(placed) = self.placement.place(&plan, self.demand)? else { return Ok(None) };
        let batches = match placed.planned().0 {
            0 => None,
            _ => Some(collect(Arc::clone(placed.plan()), Arc::clone(self.context)).await?),
        };
        self.usage.lock().add_task(Usage::of(placed.plan(), Some(placed.as_ref())));
        let results = batches.map(|batches| concat_batches(&plan.schema(), &batches)).transpose()?;
        Ok(results.map(|results| std::array::from_fn(|position| Arc::clone(results.column(2 + position)))))
    }
}
