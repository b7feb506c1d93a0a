//! Expressions stay DataFusion's own.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CaseExpr, Column, Literal};

use crate::support::{Unsupported, ValueKind};

pub(crate) type Expr = Arc<dyn PhysicalExpr>;

pub(crate) fn kind_of(expr: &Expr, schema: &Schema) -> Result<ValueKind, Unsupported> {
    ValueKind::of(&expr.data_type(schema).map_err(|error| error.to_string())?)
}

pub(crate) fn column(position: usize) -> Expr {
    Arc::new(Column::new("", position))
}

/// Of a bare column.
pub(crate) fn position(expr: &Expr) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

pub(crate) fn literal(expr: &Expr) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

/// `value` where `test` holds, and otherwise NULL.
pub(crate) fn only_where(test: Expr, value: Expr) -> Result<Expr, Unsupported> {
    Ok(Arc::new(CaseExpr::try_new(None, vec![(test, value)], None).map_err(|error| error.to_string())?))
}
