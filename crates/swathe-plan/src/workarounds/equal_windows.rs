//! Computes equal window calls once. DataFusion 55 would take the call for a common subexpression, and move it into a
//! projection, which cannot compute it. Calls that were written differently may become equal when they are simplified.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Projection, Window};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// The rule. It runs just before common subexpressions are looked for.
#[derive(Debug)]
pub struct ShareEqualWindows;

impl OptimizerRule for ShareEqualWindows {
    fn name(&self) -> &str {
        "share_equal_windows"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
        let (mut known, mut below) = (Vec::new(), window.input.as_ref());
        while let LogicalPlan::Window(lower) = below {
            known.extend(calls(lower)?);
            below = &lower.input;
        }
        let mut outputs: Vec<Expr> = window.input.schema().columns().into_iter().map(Expr::from).collect();
        let mut kept = Vec::new();
        for ((column, call), written) in calls(window)?.into_iter().zip(&window.window_expr) {
            match known.iter().find(|(_, other)| !call.is_volatile() && call == *other) {
                Some((first, _)) => {
                    outputs.push(Expr::from(first.clone()).alias_qualified(column.relation, column.name))
                }
                None => {
                    outputs.push(column.clone().into());
                    kept.push(written.clone());
                    known.push((column, call));
                }
            }
        }
        if kept.len() == window.window_expr.len() {
            return Ok(Transformed::no(plan));
        }
        let mut input = Arc::clone(&window.input);
        if !kept.is_empty() {
            input = Arc::new(LogicalPlan::Window(Window::try_new(kept, input)?));
        }
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(outputs, input)?)))
    }
}

/// Each call of `window`, with the column that holds its result.
fn calls(window: &Window) -> Result<Vec<(Column, Expr)>> {
    let columns = window.schema.columns().into_iter().skip(window.input.schema().fields().len());
    let call = |(column, call): (_, &Expr)| Ok((column, call.clone().unalias().transform_up(sort_operands).data()?));
    columns.zip(&window.window_expr).map(call).collect()
}

/// DataFusion takes `a + b` and `b + a` for one expression. Its own test for that, `normalize_eq`, cannot be used alone:
/// it compares two lists only as far as the shorter goes.
fn sort_operands(mut expr: Expr) -> Result<Transformed<Expr>> {
    use Operator::{BitwiseAnd, BitwiseOr, BitwiseXor, Eq, Multiply, NotEq, Plus};
    if let Expr::BinaryExpr(binary) = &mut expr
        && matches!(binary.op, Plus | Multiply | BitwiseAnd | BitwiseOr | BitwiseXor | Eq | NotEq)
        && binary.left > binary.right
    {
        std::mem::swap(&mut binary.left, &mut binary.right);
    }
    Ok(Transformed::yes(expr))
}
