//! Lowers a window operator.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use swathe_core::Plan;
use swathe_core::windows::{Function, WindowCall, aggregate_of, function_of, windows_of};

use super::trial::{ROWS, Rows};
use crate::codegen::{Origin, Target, generate_trial};
use crate::ir::{Bound, Expr, Frame, GroupingBuilder, Window, WindowFunction, literal};
use crate::support::{Unsupported, ValueKind};

/// No frame has this many rows, so a larger offset means the same.
const MAX_OFFSET: i64 = 1 << 32;

/// One window for each run of functions with the same keys, the lowest first.
pub(super) fn windows(plan: &Plan) -> Result<Vec<Window>, Unsupported> {
    let (input, schema) = (plan.children()[0], plan.schema());
    let known = input.output_ordering().map_or(&[][..], |order| &order[..]);
    let (mut windows, mut columns) = (Vec::new(), input.schema().fields().len());
    let are_alike = |a: &Arc<dyn WindowExpr>, b: &Arc<dyn WindowExpr>| {
        a.partition_by() == b.partition_by() && a.order_by() == b.order_by()
    };
    for calls in windows_of(plan).chunk_by(are_alike) {
        let (below, own) = schema.fields()[..columns + calls.len()].split_at(columns);
        let below = Schema::new(below);
        let mut builder = WindowBuilder::new(&below);
        for (call, field) in calls.iter().zip(own) {
            builder.add(call.as_ref(), field.data_type())?;
        }
        windows.push(builder.finish(calls[0].partition_by(), calls[0].order_by(), known)?);
        columns += calls.len();
    }
    Ok(windows)
}

pub(super) struct WindowBuilder<'a> {
    schema: &'a Schema,
    states: GroupingBuilder<'a>,
    result_kinds: Vec<ValueKind>,
    functions: Vec<(WindowFunction, ValueKind)>,
}

fn whole(value: &ScalarValue) -> Option<i128> {
    match value.data_type().is_integer().then(|| value.cast_to(&DataType::Decimal128(38, 0)))? {
        Ok(ScalarValue::Decimal128(number, ..)) => number,
        _ => None,
    }
}

fn offset(number: i128) -> i64 {
    number.clamp((-MAX_OFFSET).into(), MAX_OFFSET.into()) as i64
}

fn frame(frame: &WindowFrame) -> Result<Frame, Unsupported> {
    let bound = |bound: &WindowFrameBound| {
        let (distance, is_preceding) = match bound {
            _ if bound.is_unbounded() => return Ok(Bound::Unbounded),
            WindowFrameBound::CurrentRow if frame.units == WindowFrameUnits::Rows => return Ok(Bound::Rows(0)),
            WindowFrameBound::CurrentRow => return Ok(Bound::Groups(0)),
            WindowFrameBound::Preceding(distance) => (distance, true),
            WindowFrameBound::Following(distance) => (distance, false),
        };
        let count = whole(distance).map(|count| offset(if is_preceding { -count } else { count }));
        match frame.units {
            WindowFrameUnits::Rows => count.map(Bound::Rows),
            WindowFrameUnits::Groups => count.map(Bound::Groups),
            WindowFrameUnits::Range => Some(Bound::Range { distance: distance.clone(), is_preceding }),
        }
        .ok_or("a frame's offset is no whole number")
    };
    Ok(Frame { start: bound(&frame.start_bound)?, end: bound(&frame.end_bound)? })
}

impl<'a> WindowBuilder<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self {
            schema,
            states: GroupingBuilder::new(Vec::new(), schema),
            result_kinds: Vec::new(),
            functions: Vec::new(),
        }
    }

    pub fn add_quantile(&mut self, value: &Expr, fraction: Option<f64>, kind: ValueKind) {
        let counted = self.states.count_of(value);
        self.functions.push((WindowFunction::Quantile { value: Arc::clone(value), counted, fraction }, kind));
    }

    fn add(&mut self, window: &dyn WindowExpr, result: &DataType) -> Result<(), Unsupported> {
        let (call, kind) =
            (WindowCall::physical(window).ok_or("a window's options are not known")?, ValueKind::of(result)?);
        let function = match aggregate_of(window) {
            Some(_) if call.is_distinct => return Err("DISTINCT in a window has no GPU kernel".into()),
            Some(_) if call.is_filtered => return Err("this FILTER in a window has no GPU kernel".into()),
            Some(aggregate) => {
                self.states.add(aggregate, None)?;
                self.result_kinds.push(kind);
                WindowFunction::Aggregate(self.result_kinds.len() - 1, frame(window.get_window_frame())?)
            }
            None => {
                let unknown =
                    || format!("{} has no GPU kernel", function_of(window).map_or("", |own| own.fun().name()));
                self.function(window, call, result).ok_or_else(unknown)?
            }
        };
        self.functions.push((function, kind));
        Ok(())
    }

    fn function(&mut self, window: &dyn WindowExpr, call: WindowCall, result: &DataType) -> Option<WindowFunction> {
        let (arguments, sign) = (function_of(window)?.args(), if call.is_reversed { -1 } else { 1 });
        let number = |position: usize| whole(literal(arguments.get(position)?)?);
        let (mut default, mut ignores_nulls) = (ScalarValue::try_new_null(result).ok()?, call.ignores_nulls);
        let (n, frame) = match call.function {
            Function::RowNumber => return Some(WindowFunction::RowNumber),
            Function::Rank => return Some(WindowFunction::Rank),
            Function::DenseRank => return Some(WindowFunction::DenseRank),
            Function::PercentRank => return Some(WindowFunction::PercentRank),
            Function::CumeDist => return Some(WindowFunction::CumeDist),
            Function::Ntile => {
                return u64::try_from(number(0)?).ok().filter(|tiles| *tiles > 0).map(WindowFunction::Ntile);
            }
            Function::FirstValue => (1, frame(window.get_window_frame()).ok()?),
            Function::LastValue => (-1, frame(window.get_window_frame()).ok()?),
            Function::NthValue => {
                let n = number(1).filter(|n| (1..MAX_OFFSET.into()).contains(&n.abs()))?;
                (sign * offset(n), frame(window.get_window_frame()).ok()?)
            }
            // These keep their names when DataFusion reverses the order.
            Function::Lag | Function::Lead => {
                let rows = if arguments.len() > 1 { offset(number(1)?) } else { 1 };
                if let Some(given) = arguments.get(2) {
                    default = literal(given)?.cast_to(result).ok()?;
                }
                ignores_nulls &= rows != 0;
                match sign * if call.function == Function::Lag { -rows } else { rows } {
                    0 => (1, Frame { start: Bound::Rows(0), end: Bound::Rows(0) }),
                    n @ 1.. => (n, Frame { start: Bound::Rows(1), end: Bound::Unbounded }),
                    n => (n, Frame { start: Bound::Unbounded, end: Bound::Rows(-1) }),
                }
            }
            _ => return None,
        };
        let value = window.expressions().into_iter().next()?;
        let counted = ignores_nulls.then(|| self.states.count_of(&value));
        Some(WindowFunction::Nth { value, n, frame, default, counted })
    }

    /// `known` is the order of the input. It is kept as far as the window's own keys allow.
    pub fn finish(
        self,
        partition_by: &[Expr],
        order_by: &[PhysicalSortExpr],
        known: &[PhysicalSortExpr],
    ) -> Result<Window, Unsupported> {
        let mut keys: Vec<_> = known.iter().take_while(|key| partition_by.contains(&key.expr)).cloned().collect();
        let add_new = |keys: &mut Vec<PhysicalSortExpr>, key: PhysicalSortExpr| {
            keys.extend(keys.iter().all(|other| other.expr != Arc::clone(&key.expr)).then_some(key))
        };
        partition_by.iter().for_each(|key| add_new(&mut keys, PhysicalSortExpr::new_default(Arc::clone(key))));
        let partition_keys = keys.len();
        keys.extend_from_slice(order_by);
        known.iter().for_each(|key| add_new(&mut keys, key.clone()));
        if keys.is_empty() {
            keys.push(PhysicalSortExpr::new_default(lit(false)));
        }
        let sort = Rows { schema: self.schema, from: None }.sort(&keys)?;
        let (grouping, functions) = (self.states.finish(&self.result_kinds)?, self.functions);
        let window = Window { sort, partition_keys, order_keys: order_by.len(), grouping, functions };
        generate_trial(Origin::Sorted(&window.sort.columns), &[], Target::Leaves(&window.grouping))?;
        generate_trial(Origin::Window(&window), &[], ROWS)?;
        Ok(window)
    }
}
