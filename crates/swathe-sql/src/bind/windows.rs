//! Calls with OVER, and the WINDOW clause.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, cast};
use datafusion::sql::sqlparser::ast::{self, Ident, NamedWindowDefinition, NamedWindowExpr, WindowSpec, WindowType};
use swathe_core::fail;

use super::calls::Call;
use super::deferred::Deferred;
use super::scope::Clause;
use super::{Binder, normalised};
use crate::syntax::Exclusion;

/// The window functions that pick the value of some row, and so can pass over NULLs.
const PICKERS: [&str; 5] = ["lag", "lead", "first_value", "last_value", "nth_value"];

/// A type in which an integer key can be moved by the frame's offsets. In its own, DataFusion would stop an unsigned key at
/// 0, and would take a frame that overflows to reach the NULLs at the partition's end.
fn type_for_range(frame: &WindowFrame, key: &DataType) -> Option<DataType> {
    let offsets = [&frame.start_bound, &frame.end_bound].map(|bound| match bound {
        WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) if !offset.is_null() => {
            Some(offset.to_string().parse::<u64>().ok())
        }
        _ => None,
    });
    // An offset that is no whole number stays an error.
    let farthest = offsets.into_iter().flatten().collect::<Option<Vec<_>>>()?.into_iter().max()?;
    let fits_a_long = key.primitive_width() < Some(8) && farthest < 1 << 62;
    let wider = if fits_a_long { DataType::Int64 } else { DataType::Decimal128(38, 0) };
    (frame.units == WindowFrameUnits::Range && key.is_integer()).then_some(wider)
}

impl Binder<'_> {
    pub(super) fn name_windows(&mut self, definitions: &[NamedWindowDefinition]) -> Result<()> {
        for NamedWindowDefinition(name, window) in definitions {
            let window = match window {
                NamedWindowExpr::NamedWindow(other) => self.named_window(other)?,
                NamedWindowExpr::WindowSpec(window) => self.completed(window)?,
            };
            if self.block()?.named_windows.insert(normalised(name), window).is_some() {
                return plan_err!("two windows are called {name}");
            }
        }
        Ok(())
    }

    fn named_window(&mut self, name: &Ident) -> Result<WindowSpec> {
        let known = self.block()?.named_windows.get(&normalised(name)).cloned();
        known.map_or_else(|| fail!(NotFound, "there is no window {name}; define it in a WINDOW clause"), Ok)
    }

    /// `window` with the clauses of the window that it names.
    fn completed(&mut self, window: &WindowSpec) -> Result<WindowSpec> {
        let WindowSpec { window_name, partition_by, order_by, window_frame } = window;
        let Some(name) = window_name else { return Ok(window.clone()) };
        let base = self.named_window(name)?;
        if partition_by.iter().any(|key| Exclusion::of(key).is_none())
            || !order_by.is_empty() && !base.order_by.is_empty()
            || base.window_frame.is_some() && (window_frame.is_some() || !order_by.is_empty())
        {
            return plan_err!("a window that names {name} can add only an ORDER BY or a frame that {name} lacks");
        }
        Ok(WindowSpec {
            window_name: None,
            partition_by: [partition_by.clone(), base.partition_by].concat(),
            order_by: [base.order_by, order_by.clone()].concat(),
            window_frame: base.window_frame.or(window_frame.clone()),
        })
    }

    pub(super) fn window_call(&mut self, call: &Call, window: &WindowType) -> Result<Expr> {
        if let Clause::Plain(place) = self.block()?.clause {
            return plan_err!(
                "{} is a window function, and cannot be used in {place}; use QUALIFY or a subquery",
                call.name
            );
        }
        if self.block()?.clause == Clause::Having {
            return plan_err!("{} is a window function, and cannot be used in HAVING; use QUALIFY", call.name);
        }
        let mut window = match window {
            WindowType::NamedWindow(name) => self.named_window(name)?,
            WindowType::WindowSpec(window) => self.completed(window)?,
        };
        match window.partition_by.first().and_then(Exclusion::of) {
            Some(exclusion) => {
                window.partition_by.remove(0);
                self.with_exclusion(call, window, exclusion)
            }
            None => self.over(call, window),
        }
    }

    /// `window` names no other.
    pub(super) fn over(&mut self, call: &Call, window: WindowSpec) -> Result<Expr> {
        let WindowSpec { window_name: _, partition_by, order_by, window_frame } = window;
        // An aggregate of a whole partition can be given its rows in any order.
        if !call.order_by.is_empty()
            && order_by.is_empty()
            && window_frame.is_none()
            && self.state.aggregate_functions().contains_key(&call.name)
        {
            let (start_bound, end_bound) =
                (ast::WindowFrameBound::Preceding(None), Some(ast::WindowFrameBound::Following(None)));
            let window_frame = Some(ast::WindowFrame { units: ast::WindowFrameUnits::Rows, start_bound, end_bound });
            let ordered =
                WindowSpec { window_name: None, partition_by, order_by: call.order_by.to_vec(), window_frame };
            return self.over(&Call { order_by: &[], ..call.clone() }, ordered);
        }
        let (function, mut args) = self.window_function(call)?;
        if let ("lag" | "lead", [value, _, default]) = (function.name(), &mut args[..]) {
            // DataFusion would cast the default to the value's type, whatever that lost.
            let mut both = self.unified(vec![std::mem::take(value), std::mem::take(default)], &call.name)?.0;
            (*default, *value) = (both.remove(1), both.remove(0));
        }
        if let ("lag" | "lead" | "nth_value", [_, rows @ Expr::Placeholder(_), ..]) = (function.name(), &mut args[..]) {
            *rows = self.cast(std::mem::take(rows), &DataType::Int64)?;
        }
        let mut null_treatment = call.nulls.map(Into::into);
        match (function.name(), args.get(1).and_then(Expr::as_literal)) {
            ("lag" | "lead", Some(ScalarValue::Int64(Some(0)))) => null_treatment = None,
            ("nth_value", Some(ScalarValue::Int64(Some(..1)))) => return plan_err!("nth_value counts rows from 1"),
            _ => {}
        }
        let mut partition_by = partition_by.iter().map(|key| self.value(key)).collect::<Result<Vec<_>>>()?;
        partition_by.retain(|key| !matches!(key, Expr::Literal(..)));
        let mut order_by = self.sort_keys(&order_by, Self::value)?;
        let window_frame = match window_frame {
            Some(mut written) => {
                [&mut written.start_bound]
                    .into_iter()
                    .chain(&mut written.end_bound)
                    .try_for_each(|bound| self.as_literal(bound))?;
                let frame = WindowFrame::try_from(written)?;
                frame.regularize_order_bys(&mut order_by)?;
                if let [key] = &mut order_by[..]
                    && let Some(wider) = type_for_range(&frame, &self.columns.type_of(&key.expr)?)
                {
                    key.expr = cast(std::mem::take(&mut key.expr), wider);
                }
                frame
            }
            None => WindowFrame::new((!order_by.is_empty()).then_some(false)),
        };
        let filter = call.filter.map(|filter| self.condition(filter).map(Box::new)).transpose()?;
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct: call.is_distinct,
        };
        let is_aggregate = matches!(function, WindowFunctionDefinition::AggregateUDF(_));
        let value = Expr::from(WindowFunction { fun: function, params });
        if self
            .columns_behind([&value])
            .iter()
            .any(|column| matches!(self.deferred.get(column), Some(Deferred::Window(_))))
        {
            return plan_err!("a window function cannot be inside another; use a subquery");
        }
        let (mut name, kind) = (self.columns.default_name(&value)?, self.columns.type_of(&value)?);
        if call.counts_rows() {
            name = name.replacen("Int64(1)", "*", 1);
        }
        // Ranks are signed, so that they can be subtracted.
        let is_rank = kind == DataType::UInt64 && !is_aggregate && !PICKERS.contains(&call.name.as_str());
        let column = self.defer(&name, kind, Deferred::Window(value));
        Ok(if is_rank { cast(column, DataType::Int64) } else { column })
    }

    /// In a frame, DataFusion takes `2` and `INTERVAL '2' DAY`, but not `1 + 1`, a parameter or `INTERVAL 2 DAY`.
    fn as_literal(&mut self, bound: &mut ast::WindowFrameBound) -> Result<()> {
        let (ast::WindowFrameBound::Preceding(Some(offset)) | ast::WindowFrameBound::Following(Some(offset))) = bound
        else {
            return Ok(());
        };
        let (count, is_quoted) = match offset.as_mut() {
            ast::Expr::Interval(interval) => (interval.value.as_mut(), true),
            count => (count, false),
        };
        let value = self.constant(count, "the offset of a frame")?;
        if !matches!(value, Expr::Placeholder(_)) && self.columns.type_of(&value)?.is_integer() {
            let digits = self.evaluate(value)?.to_string();
            if digits.parse::<u64>().is_err() {
                return plan_err!("the offset of a frame must be 0 or more, and is {digits}");
            }
            let literal =
                if is_quoted { ast::Value::SingleQuotedString(digits) } else { ast::Value::Number(digits, false) };
            *count = ast::Expr::value(literal);
        }
        Ok(())
    }

    fn window_function(&mut self, call: &Call) -> Result<(WindowFunctionDefinition, Vec<Expr>)> {
        let state = self.state;
        if let Some(function) = state.window_functions().get(&call.name) {
            call.check_no_modifiers()?;
            call.check_nulls(PICKERS.contains(&function.name()))?;
            return Ok((Arc::clone(function).into(), self.arguments(call, Some(function.signature()))?));
        }
        let Some(function) = state.aggregate_functions().get(&call.name) else {
            if state.scalar_functions().contains_key(&call.name) {
                return plan_err!("{} is not an aggregate or a window function, so it does not take OVER", call.name);
            }
            return self.unknown_function(&call.name);
        };
        if !call.order_by.is_empty() || !call.within_group.is_empty() {
            return not_impl_err!(
                "WITHIN GROUP with OVER, or ORDER BY in an aggregate whose window has an order or a frame"
            );
        }
        let arguments = self.aggregate_arguments(call, function)?;
        self.check_arguments(&call.name, &arguments, function.as_ref())?;
        // `min` and `max` can slide with a frame.
        let function = match function.name() {
            "bool_and" => min_udaf(),
            "bool_or" => max_udaf(),
            _ => Arc::clone(function),
        };
        Ok((function.into(), arguments))
    }
}
