//! Faster forms of some expressions. Each gives the values and errors of the expression that it stands for.

mod decimal;
mod like;
mod per_period;
mod per_value;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{CaseExpr, Column};
use datafusion::physical_expr::{HigherOrderFunctionExpr, PhysicalExpr};

use crate::Expr;

trait Shortcut: fmt::Debug + Send + Sync {
    /// Returns `None` if the shortcut does not apply to this batch. The original expression is then evaluated.
    fn evaluate(&self, batch: &RecordBatch) -> Result<Option<ColumnarValue>>;
}

/// Returns `expr` with faster forms swapped in. The result hides its children, so it can be evaluated but not
/// rewritten.
pub(crate) fn faster(expr: &Expr, schema: &Schema) -> Result<Expr> {
    with_shortcuts(expr, schema, true)
}

fn boxed(shortcut: Option<impl Shortcut + 'static>) -> Option<Box<dyn Shortcut>> {
    shortcut.map(|shortcut| Box::new(shortcut) as _)
}

/// Unless `values_repeat`, no work is spent on looking for repeats.
fn with_shortcuts(expr: &Expr, schema: &Schema, values_repeat: bool) -> Result<Expr> {
    let swap = |expr: Expr| {
        // A lambda has columns of its own.
        if expr.is::<HigherOrderFunctionExpr>() {
            return Ok(Transformed::new(expr, false, TreeNodeRecursion::Jump));
        }
        let shortcut = match if values_repeat { per_value::PerValue::of(&expr, schema)? } else { None } {
            None => boxed(decimal::Arithmetic::of(&expr, schema)?)
                .or(boxed(decimal::Widening::of(&expr, schema)?))
                .or(boxed(like::Like::of(&expr, schema)?))
                .or(boxed(per_period::PerPeriod::of(&expr, schema)?)),
            found => boxed(found),
        };
        Ok(match shortcut {
            Some(shortcut) => Transformed::yes(Arc::new(Faster { original: expr, shortcut }) as Expr),
            // CASE evaluates its branches over a batch of just their columns, which it finds by walking them.
            None if expr.is::<CaseExpr>() => Transformed::new(expr, false, TreeNodeRecursion::Jump),
            None => Transformed::no(expr),
        })
    };
    Arc::clone(expr).transform_down(swap).data()
}

/// `expr`, for rows that have only `columns`, which are in ascending order.
pub(crate) fn among(columns: &[usize], expr: &Expr) -> Result<Expr> {
    let renumber = |part: Expr| {
        let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
        let position = columns.partition_point(|other| *other < column.index());
        Ok(Transformed::yes(Arc::new(Column::new(column.name(), position)) as Expr))
    };
    Arc::clone(expr).transform_up(renumber).data()
}

/// `expr`, which reads one column, for batches that have only that column. Also gives their schema.
fn over_own_column(expr: &Expr, column: &Column, schema: &Schema) -> Result<(Expr, SchemaRef)> {
    Ok((among(&[column.index()], expr)?, Arc::new(schema.project(&[column.index()])?)))
}

#[derive(Debug)]
struct Faster {
    original: Expr,
    shortcut: Box<dyn Shortcut>,
}

impl PartialEq for Faster {
    fn eq(&self, other: &Self) -> bool {
        self.original.eq(&other.original)
    }
}

impl Eq for Faster {}

impl Hash for Faster {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.original.hash(state);
    }
}

impl fmt::Display for Faster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.original, f)
    }
}

impl PhysicalExpr for Faster {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.original.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.shortcut.evaluate(batch)?.map_or_else(|| self.original.evaluate(batch), Ok)
    }

    fn children(&self) -> Vec<&Expr> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Expr>) -> Result<Expr> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.original.fmt_sql(f)
    }
}
