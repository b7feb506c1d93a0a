//! Distinct aggregates and percentiles of groups whose values do not fit in memory. The values are sorted on disk.
//! Repeats are then neighbours, and a percentile is at a known position.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{
    CastOptions, SortOptions, cast_with_options, concat, filter, is_not_null, partition, take, take_record_batch,
};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, UInt32Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal, lit};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use crate::batches::batch_of;
use crate::operator::{OperatorTask, yield_if_due};

/// Values, with the number of each one's group. A value whose group is NULL is left out.
pub(crate) type GroupedValues = BoxStream<'static, Result<(UInt32Array, ArrayRef)>>;

/// An aggregate that can be computed from its sorted values.
#[derive(Debug)]
pub(crate) struct SortedValues {
    function: Arc<AggregateFunctionExpr>,
    input: Schema,
    arguments: Vec<FieldRef>,
    /// Set for a percentile.
    fraction: Option<f64>,
}

/// Whether the state of `function` grows with its group.
pub(crate) fn is_holistic(function: &AggregateFunctionExpr) -> bool {
    function
        .state_fields()
        .is_ok_and(|fields| fields.iter().any(|field| matches!(field.data_type(), DataType::List(_))))
}

impl SortedValues {
    /// `input` is the schema of the rows that the function's arguments read. Its state must be a list of its values.
    pub fn of(function: &AggregateFunctionExpr, input: &Schema) -> Option<Self> {
        let arguments = function.expressions();
        let fraction = match (function.fun().name(), &arguments[..]) {
            ("median", _) => Some(0.5),
            ("percentile_cont", [_, fraction]) => match fraction.downcast_ref::<Literal>()?.value() {
                ScalarValue::Float64(Some(fraction)) => Some(*fraction),
                _ => return None,
            },
            ("array_agg", _) => return None,
            (_, [_]) if function.is_distinct() => None,
            _ => return None,
        };
        (is_holistic(function) && function.state_fields().ok()?.len() == 1).then_some(())?;
        let arguments = arguments.iter().map(|argument| argument.return_field(input).ok()).collect::<Option<_>>()?;
        Some(Self { function: Arc::new(function.clone()), input: input.clone(), arguments, fraction })
    }

    /// The result for each of `groups`. `values` may be called twice.
    pub async fn evaluate(
        &self,
        values: impl Fn() -> GroupedValues,
        groups: usize,
        task: &OperatorTask,
    ) -> Result<ArrayRef> {
        let counts = Arc::new(Mutex::new(vec![0; groups]));
        let Some(fraction) = self.fraction else {
            let mut totals = (0..groups).map(|_| self.accumulator(None)).collect::<Result<Vec<_>>>()?;
            self.visit(values(), &counts, task, |group, values| {
                totals[group].update_batch(&[self.as_argument(&values)?])
            })
            .await?;
            return ScalarValue::iter_to_array(
                totals.iter_mut().map(|total| total.evaluate()).collect::<Result<Vec<_>>>()?,
            );
        };
        let mut distinct = self.function.is_distinct().then(|| vec![0; groups]);
        if let Some(distinct) = &mut distinct {
            let count = |group: usize, values: ArrayRef| {
                distinct[group] += values.len();
                Ok(())
            };
            self.visit(values(), &counts, task, count).await?;
        }
        // The sort has counted every value before it gives the first.
        let position = |group: usize| {
            fraction
                * distinct.as_ref().map_or_else(|| counts.lock()[group], |distinct| distinct[group]).saturating_sub(1)
                    as f64
        };
        let (mut seen, mut nearest) = (vec![0; groups], vec![Vec::new(); groups]);
        let pick = |group: usize, values: ArrayRef| {
            let first = seen[group];
            seen[group] += values.len();
            let wanted = position(group).floor() as usize..=position(group).ceil() as usize;
            let rows = wanted.filter(|row| (first..seen[group]).contains(row)).map(|row| (row - first) as u32);
            let rows = UInt32Array::from_iter_values(rows);
            if !rows.is_empty() {
                nearest[group].push(self.as_argument(&take(&values, &rows, None)?)?);
            }
            Ok(())
        };
        self.visit(values(), &counts, task, pick).await?;
        let interpolate = |(group, nearest): (usize, Vec<ArrayRef>)| {
            let mut between = self.accumulator(Some(position(group).fract()))?;
            nearest.into_iter().try_for_each(|values| between.update_batch(&[values]))?;
            between.evaluate()
        };
        ScalarValue::iter_to_array(nearest.into_iter().enumerate().map(interpolate).collect::<Result<Vec<_>>>()?)
    }

    /// A state may keep its values in another type.
    fn as_argument(&self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(cast_with_options(
            values,
            self.arguments[0].data_type(),
            &CastOptions { safe: false, ..CastOptions::default() },
        )?)
    }

    /// One for the function without DISTINCT, and with another `fraction` if it takes one.
    fn accumulator(&self, fraction: Option<f64>) -> Result<Box<dyn Accumulator>> {
        let mut exprs = self.function.expressions();
        if let (Some(given), Some(fraction)) = (exprs.get_mut(1), fraction) {
            *given = lit(fraction);
        }
        self.function.fun().accumulator(AccumulatorArgs {
            return_field: self.function.field(),
            schema: &self.input,
            ignore_nulls: self.function.ignore_nulls(),
            order_bys: self.function.order_bys(),
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &exprs,
            expr_fields: &self.arguments,
        })
    }

    /// Gives `visit` each group's values in order, without NULLs, and without repeats under DISTINCT. `counts` gets the
    /// number of each group's values, with their repeats.
    async fn visit(
        &self,
        values: GroupedValues,
        counts: &Arc<Mutex<Vec<usize>>>,
        task: &OperatorTask,
        mut visit: impl FnMut(usize, ArrayRef) -> Result<()>,
    ) -> Result<()> {
        let mut values = Box::pin(values.peekable());
        let Some(first) = values.as_mut().peek().await else { return Ok(()) };
        let data_type = first.as_ref().map_or(DataType::Null, |(_, values)| values.data_type().clone());
        let schema =
            Schema::new(vec![Field::new("group", DataType::UInt32, true), Field::new("value", data_type, true)]);
        let (schema, counted, size) = (Arc::new(schema), Arc::clone(counts), task.batch_size());
        let rows_schema = Arc::clone(&schema);
        // Each batch is a copy, since the sort would count all of the array that it is a slice of.
        let slices = values.map_ok(move |(groups, values)| {
            let all = batch_of(&rows_schema, vec![Arc::new(groups), Arc::clone(&values)], values.len());
            all.map(|all| futures::stream::iter(size.slices(all).map(Ok)))
        });
        let rows = slices.map(Result::flatten).try_flatten().map(move |rows: Result<RecordBatch>| {
            let rows = rows?;
            let known = is_not_null(rows.column(0))?.values() & is_not_null(rows.column(1))?.values();
            let known = UInt32Array::from_iter_values(known.set_indices_u32());
            let rows = take_record_batch(&rows, &known)?;
            let mut counts = counted.lock();
            rows.column(0).as_primitive::<UInt32Type>().values().iter().for_each(|&group| counts[group as usize] += 1);
            Ok(rows)
        });

        let descending = self.function.order_bys().first().is_some_and(|key| key.options.descending);
        let by_value =
            PhysicalSortExpr::new(Arc::new(Column::new("value", 1)), SortOptions { descending, nulls_first: false });
        let order = match counts.lock().len() {
            1 => [by_value].into(),
            _ => [PhysicalSortExpr::new_default(Arc::new(Column::new("group", 0))), by_value].into(),
        };
        let (mut sorted, mut before) = (task.sorted(&schema, rows.boxed(), order)?, None::<RecordBatch>);
        while let Some(batch) = sorted.try_next().await? {
            let Some(last) = batch.num_rows().checked_sub(1) else { continue };
            let mut columns = batch.columns().to_vec();
            if self.function.is_distinct() {
                let firsts = firsts(before.replace(batch.slice(last, 1)).as_ref(), &batch)?;
                columns = columns.iter().map(|column| filter(column, &firsts)).collect::<Result<_, _>>()?;
            }
            let mut start = 0;
            for run in columns[0].as_primitive::<UInt32Type>().values().chunk_by(|a, b| a == b) {
                visit(run[0] as usize, columns[1].slice(start, run.len()))?;
                start += run.len();
            }
            yield_if_due().await;
        }
        Ok(())
    }
}

/// Which rows of `batch` differ from the one before.
fn firsts(before: Option<&RecordBatch>, batch: &RecordBatch) -> Result<BooleanArray> {
    let joined = |column: usize| {
        let parts: Vec<_> = before.into_iter().chain([batch]).map(|rows| rows.column(column).as_ref()).collect();
        concat(&parts)
    };
    let (mut firsts, skipped) = (vec![false; batch.num_rows()], usize::from(before.is_some()));
    partition(&[joined(0)?, joined(1)?])?
        .ranges()
        .iter()
        .skip(skipped)
        .for_each(|run| firsts[run.start - skipped] = true);
    Ok(firsts.into())
}
