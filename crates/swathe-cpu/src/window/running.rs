//! Computes ranks and running totals over sorted rows, in one pass. DataFusion's operator keeps a state and allocates
//! several arrays for each window partition, which is slow when there are many short ones.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, PrimitiveArray, RecordBatch, UInt32Array};
use datafusion::arrow::array::{ArrowNativeTypeOp, ArrowPrimitiveType, Int64Array, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use swathe_core::Plan;
use swathe_core::numbers::arithmetic::{overflow, within_precision};
use swathe_core::windows::{Frame, Function, WindowCall, aggregate_of};

use super::keys::{Starts, WindowKeys};
use crate::Expr;
use crate::batches::{batch_of, evaluate};
use crate::operator::{Operator, OperatorTask, Output, WaitingRows};

/// Computes a window function for each row of a batch, from its arguments. It keeps its state between batches.
type RunningFunction = Box<dyn FnMut(&[ArrayRef], &[Starts]) -> Result<ArrayRef> + Send>;

#[derive(Debug)]
enum Method {
    /// It is given the type of the result.
    Own(fn(DataType) -> RunningFunction),
    Accumulator(Arc<AggregateFunctionExpr>),
}

#[derive(Debug)]
struct WindowColumn {
    method: Method,
    arguments: Vec<Expr>,
    /// Whether all peers get the value of the last peer, as in a RANGE frame.
    by_peers: bool,
}

#[derive(Debug)]
pub(crate) struct RunningWindow {
    keys: WindowKeys,
    columns: Vec<WindowColumn>,
}

/// Makes a ranking function. `step` is given what the row starts, its row number, and the previous row's rank.
fn numbering(step: fn(Starts, u64, u64) -> u64) -> RunningFunction {
    let (mut number, mut value) = (0, 0);
    Box::new(move |_, rows| {
        Ok(Arc::new(UInt64Array::from_iter_values(rows.iter().map(|&starts| {
            (number, value) =
                if starts == Starts::Partition { (1, 1) } else { (number + 1, step(starts, number + 1, value)) };
            value
        }))))
    })
}

fn count(_: DataType) -> RunningFunction {
    let mut count = 0;
    Box::new(move |values, rows| {
        let nulls = values.first().and_then(|values| values.logical_nulls());
        Ok(Arc::new(Int64Array::from_iter_values(rows.iter().enumerate().map(|(row, &starts)| {
            let own = i64::from(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            count = if starts == Starts::Partition { own } else { count + own };
            count
        }))))
    })
}

/// Returns the running total at each row, and the count of values in it.
fn totals<'a, T: ArrowPrimitiveType, Total: Copy + Default>(
    (total, count): &'a mut (Total, u64),
    values: &'a [ArrayRef],
    rows: &'a [Starts],
    mut add: impl FnMut(Total, T::Native) -> Total + 'a,
) -> impl Iterator<Item = Option<(Total, u64)>> + 'a {
    values.iter().flat_map(|values| values.as_primitive::<T>()).zip(rows).map(move |(value, &starts)| {
        if starts == Starts::Partition {
            (*total, *count) = Default::default();
        }
        if let Some(value) = value {
            (*total, *count) = (add(*total, value), *count + 1);
        }
        (*count > 0).then_some((*total, *count))
    })
}

fn sum<T: ArrowPrimitiveType>(result: DataType) -> RunningFunction {
    let mut so_far = Default::default();
    Box::new(move |values, rows| {
        let mut overflowed = false;
        let add = |total: T::Native, value| {
            total.add_checked(value).unwrap_or_else(|_| {
                overflowed = true;
                total
            })
        };
        let sums: PrimitiveArray<T> = totals::<T, _>(&mut so_far, values, rows, add).map(|all| Some(all?.0)).collect();
        if overflowed {
            Err(overflow("a sum", &result))
        } else {
            within_precision(Arc::new(sums.with_data_type(result.clone())))
        }
    })
}

fn mean(_: DataType) -> RunningFunction {
    let mut so_far = Default::default();
    Box::new(move |values, rows| {
        let totals = totals::<Float64Type, f64>(&mut so_far, values, rows, |total, value| total + value);
        Ok(Arc::new(totals.map(|all| all.map(|(total, count)| total / count as f64)).collect::<Float64Array>()))
    })
}

/// Any aggregate over a frame that ends with the row's last peer. All peers in a batch get the value after the last of
/// them.
fn accumulating(function: Arc<AggregateFunctionExpr>) -> RunningFunction {
    let mut so_far = None;
    Box::new(move |values, rows| {
        let (mut results, mut picks) = (Vec::new(), Vec::new());
        for peers in rows.chunk_by(|_, next| *next == Starts::Nothing) {
            let accumulator = match &mut so_far {
                Some(accumulator) if peers[0] != Starts::Partition => accumulator,
                _ => so_far.insert(function.create_accumulator()?),
            };
            accumulator
                .update_batch(&Vec::from_iter(values.iter().map(|values| values.slice(picks.len(), peers.len()))))?;
            picks.resize(picks.len() + peers.len(), results.len() as u32);
            results.push(accumulator.evaluate()?);
        }
        Ok(take(&ScalarValue::iter_to_array(results)?, &UInt32Array::from(picks), None)?)
    })
}

impl WindowColumn {
    fn start(&self, result: &DataType) -> RunningFunction {
        match &self.method {
            Method::Own(start) => start(result.clone()),
            Method::Accumulator(function) => accumulating(Arc::clone(function)),
        }
    }

    fn of(window: &dyn WindowExpr, input: &Plan) -> Option<Self> {
        let call = WindowCall::physical(window)?;
        let ranking = |start: fn(DataType) -> RunningFunction| {
            Some(Self { method: Method::Own(start), arguments: Vec::new(), by_peers: false })
        };
        match call.function {
            Function::RowNumber => return ranking(|_| numbering(|_, number, _| number)),
            Function::Rank => {
                return ranking(|_| {
                    numbering(|starts, number, last| if starts == Starts::Peers { number } else { last })
                });
            }
            Function::DenseRank => {
                return ranking(|_| numbering(|starts, _, last| last + u64::from(starts == Starts::Peers)));
            }
            _ if call.frame != Frame::Running || call.is_filtered => return None,
            _ => {}
        }
        let arguments = window.expressions();
        let only = arguments.first().filter(|_| arguments.len() == 1 && !call.is_distinct);
        let method = match (call.function, only.and_then(|only| only.data_type(&input.schema()).ok())) {
            (Function::Count, Some(_)) => Method::Own(count),
            (Function::Sum, Some(DataType::Int64)) => Method::Own(sum::<Int64Type>),
            (Function::Sum, Some(DataType::UInt64)) => Method::Own(sum::<UInt64Type>),
            (Function::Sum, Some(DataType::Float64)) => Method::Own(sum::<Float64Type>),
            (Function::Sum, Some(DataType::Decimal128(..))) => Method::Own(sum::<Decimal128Type>),
            (Function::Avg, Some(DataType::Float64)) => Method::Own(mean),
            // DataFusion's operator would keep all of a row's peers in memory.
            _ if call.by_peers => Method::Accumulator(Arc::new(aggregate_of(window)?.clone())),
            _ => return None,
        };
        Some(Self { method, arguments, by_peers: call.by_peers })
    }
}

impl RunningWindow {
    /// Returns `None` unless all of the window's functions are supported and share one PARTITION BY and ORDER BY.
    pub fn of(plan: &Plan) -> Option<Self> {
        let original = plan.downcast_ref::<BoundedWindowAggExec>()?;
        let (windows, first) = (original.window_expr(), original.window_expr().first()?);
        let are_alike = windows
            .iter()
            .all(|other| (other.partition_by(), other.order_by()) == (first.partition_by(), first.order_by()));
        (are_alike && original.input_order_mode == InputOrderMode::Sorted).then_some(())?;
        Some(Self {
            keys: WindowKeys::of(first.as_ref()),
            columns: windows
                .iter()
                .map(|window| WindowColumn::of(window.as_ref(), original.input()))
                .collect::<Option<_>>()?,
        })
    }

    /// Whether it would make a scalar for each group of peers.
    pub fn is_slow(&self) -> bool {
        self.columns.iter().any(|column| matches!(column.method, Method::Accumulator(_)))
    }

    /// Gives each row the results of its last peer. `lasts` has the position of that peer in `values`.
    fn with_peer_values(&self, rows: &RecordBatch, values: &RecordBatch, lasts: UInt32Array) -> Result<RecordBatch> {
        let mut columns = rows.columns().to_vec();
        let first = columns.len() - self.columns.len();
        for (position, _) in (first..).zip(&self.columns).filter(|(_, column)| column.by_peers) {
            columns[position] = take(values.column(position), &lasts, None)?;
        }
        batch_of(rows.schema_ref(), columns, rows.num_rows())
    }

    /// Emits the buffered peers in `open`, whose last peer is the row `last` of `values`.
    async fn close(
        &self,
        open: &mut WaitingRows,
        values: &RecordBatch,
        last: usize,
        output: &mut Output,
    ) -> Result<()> {
        for rows in open.take() {
            let rows = rows.read()?;
            output
                .push(self.with_peer_values(&rows, values, UInt32Array::from_value(last as u32, rows.num_rows()))?)
                .await?;
        }
        Ok(())
    }
}

impl Operator for RunningWindow {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let results = &output.schema.fields()[output.schema.fields().len() - self.columns.len()..];
            let mut running: Vec<_> =
                self.columns.iter().zip(results).map(|(column, field)| column.start(field.data_type())).collect();
            let (mut input, mut before, mut open) = (task.read(0, task.partition)?, None, task.buffer("a window"));
            while let Some(batch) = input.try_next().await? {
                let count = batch.num_rows();
                if count == 0 {
                    continue;
                }
                let (starts, mut columns) = (self.keys.starts(before.as_ref(), &batch)?, batch.columns().to_vec());
                for (column, running) in self.columns.iter().zip(&mut running) {
                    columns.push(running(&evaluate(&column.arguments, &batch)?, &starts)?);
                }
                let rows = batch_of(&output.schema, columns, count)?;
                let previous = before.replace(rows.slice(count - 1, 1));
                if !self.columns.iter().any(|column| column.by_peers) {
                    output.push(rows).await?;
                    continue;
                }
                // Find each row's last peer. The final group of peers is left out, as it may continue in the next
                // batch.
                let mut lasts = Vec::with_capacity(count);
                for row in (1..count).filter(|&row| starts[row] != Starts::Nothing) {
                    lasts.resize(row, row as u32 - 1);
                }
                match (&previous, lasts.first()) {
                    (Some(previous), _) if starts[0] != Starts::Nothing => {
                        self.close(&mut open, previous, 0, output).await?
                    }
                    (_, Some(&last)) => self.close(&mut open, &rows, last as usize, output).await?,
                    _ => {}
                }
                open.push(&rows.slice(lasts.len(), count - lasts.len()))?;
                output.push(self.with_peer_values(&rows.slice(0, lasts.len()), &rows, lasts.into())?).await?;
            }
            match before {
                Some(last) => self.close(&mut open, &last, 0, output).await,
                None => Ok(()),
            }
        })
    }
}
