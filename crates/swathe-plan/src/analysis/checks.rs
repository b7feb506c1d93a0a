//! Puts checked arithmetic, exact aggregates and opaque casts in place of DataFusion's, once all types are known.
//!
//! An operation stays as it is where the types and literals of its operands prove that it cannot overflow.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, WindowFunctionDefinition, cast, lit,
};
use datafusion::logical_expr_common::type_coercion::binary::BinaryTypeCoercer;
use datafusion::optimizer::AnalyzerRule;
use swathe_core::casts::{Convert, decimal_parts, is_transparent, widens};
use swathe_core::numbers::arithmetic::CHECKED;
use swathe_core::numbers::own_aggregate;

use crate::rules::guarded_by_filter;

/// Bounds are doubles, so a result is safe only well within its type.
const MARGIN: f64 = 0.99;

/// The rule. It runs after DataFusion's coercion, and so also sees the casts which that adds.
#[derive(Debug)]
pub(crate) struct CheckNumbersAndCasts;

impl AnalyzerRule for CheckNumbersAndCasts {
    fn name(&self) -> &str {
        "check_numbers_and_casts"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        super::rewrite_expressions(plan, check)
    }
}

fn check(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(Transformed::yes(match expr {
        Expr::BinaryExpr(binary) if CHECKED.iter().any(|function| function.symbol == Some(binary.op)) => {
            arithmetic(binary, schema)?
        }
        Expr::Negative(operand) => match operand.get_type(schema)? {
            kind if kind.is_integer() && !is_within(bound(&operand, schema), &kind) => arithmetic(
                BinaryExpr::new(Box::new(lit(ScalarValue::new_zero(&kind)?)), Operator::Minus, operand),
                schema,
            )?,
            _ => Expr::Negative(operand),
        },
        Expr::Cast(Cast { expr, field })
            if !is_folded(&expr, field.data_type()) && !is_transparent(&expr.get_type(schema)?, field.data_type()) =>
        {
            Convert::Strict.call(*expr, field.data_type())
        }
        Expr::TryCast(TryCast { expr, field })
            if !is_folded(&expr, field.data_type()) && !field.data_type().is_nested() =>
        {
            let (from, to) = (expr.get_type(schema)?, field.data_type());
            if to.is_integer() && widens(&from, to) { cast(*expr, to.clone()) } else { Convert::Try.call(*expr, to) }
        }
        Expr::AggregateFunction(mut call) => {
            call.func = own_aggregate(&call.func);
            Expr::AggregateFunction(guarded_by_filter(call))
        }
        Expr::WindowFunction(mut call) => {
            if let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun {
                *function = own_aggregate(function);
            }
            Expr::WindowFunction(call)
        }
        other => return Ok(Transformed::no(other)),
    }))
}

/// Whether the simplifier will fold a cast of `operand` before it assumes anything of it. [`Convert`] reads more kinds of
/// text as timestamps than a cast does.
fn is_folded(operand: &Expr, to: &DataType) -> bool {
    matches!(operand, Expr::Literal(..) | Expr::Placeholder(_)) && !matches!(to, DataType::Timestamp(..))
}

fn arithmetic(BinaryExpr { left, op, right }: BinaryExpr, schema: &DFSchema) -> Result<Expr> {
    let types = [left.get_type(schema)?, right.get_type(schema)?];
    let plain = Expr::BinaryExpr(BinaryExpr::new(left.clone(), op, right.clone()));
    if !types.iter().all(DataType::is_integer) && !types.iter().all(DataType::is_decimal) {
        return Ok(plain);
    }
    let result = BinaryTypeCoercer::new(&types[0], &op, &types[1]).get_result_type()?;
    let is_safe = match (op, &result) {
        (Operator::Divide, DataType::Decimal128(..) | DataType::Decimal256(..)) => false,
        (Operator::Minus, unsigned) if unsigned.is_unsigned_integer() => false,
        // Arrow checks the division of integers. A decimal that has not run out of digits has enough.
        (Operator::Divide, _) | (_, DataType::Decimal128(..DECIMAL128_MAX_PRECISION, _)) => true,
        (_, DataType::Decimal32(..) | DataType::Decimal64(..) | DataType::Decimal256(..)) => true,
        _ => is_within(bound(&plain, schema), &result),
    };
    let checked = CHECKED.iter().find(|function| function.symbol == Some(op) && !is_safe);
    Ok(checked.map_or(plain, |function| function.call([*left, *right])))
}

/// The least magnitude that `kind` cannot hold.
fn limit(kind: &DataType) -> f64 {
    match (decimal_parts(kind), kind.primitive_width().filter(|_| kind.is_integer())) {
        (Some((digits, scale)), _) => 10_f64.powi(i32::from(digits) - i32::from(scale)),
        (_, Some(bytes)) => 2_f64.powi(8 * bytes as i32 - i32::from(kind.is_signed_integer())),
        _ => f64::INFINITY,
    }
}

fn is_within(bound: f64, kind: &DataType) -> bool {
    bound < MARGIN * limit(kind)
}

/// No value of `expr` has a greater magnitude.
fn bound(expr: &Expr, schema: &DFSchema) -> f64 {
    match expr {
        Expr::Literal(value, _) => match value.cast_to(&DataType::Float64) {
            Ok(ScalarValue::Float64(number)) => number.map_or(0.0, f64::abs),
            _ => f64::INFINITY,
        },
        // A cast may round up.
        Expr::Cast(Cast { expr, field }) => (bound(expr, schema) + 1.0).min(limit(field.data_type())),
        Expr::Negative(operand) => bound(operand, schema),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
            bound(left, schema) + bound(right, schema)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }) => {
            bound(left, schema) * bound(right, schema)
        }
        Expr::BinaryExpr(BinaryExpr { left: _, op: Operator::Modulo, right }) => bound(right, schema),
        _ => expr.get_type(schema).map_or(f64::INFINITY, |kind| limit(&kind)),
    }
}
