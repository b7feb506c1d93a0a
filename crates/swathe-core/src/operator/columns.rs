//! Which columns DataFusion's expressions read, and its filters and joins keep.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, build_join_schema};

use super::Plan;

/// The positions of the columns that `expr` reads, in order.
pub fn columns_of(expr: &Arc<dyn PhysicalExpr>) -> Vec<usize> {
    let mut columns: Vec<_> = collect_columns(expr).iter().map(Column::index).collect();
    columns.sort_unstable();
    columns
}

/// The input column that becomes output `column` of `filter`.
pub fn kept_column(filter: &FilterExec, column: usize) -> usize {
    filter.projection().as_ref().map_or(column, |kept| kept[column])
}

/// The side and position that each column of `join` comes from.
pub fn column_sources(join: &HashJoinExec) -> Vec<ColumnIndex> {
    joined_columns([join.left(), join.right()], *join.join_type(), join.projection.as_deref())
}

/// The same for any operator that joins two inputs.
pub fn joined_columns([left, right]: [&Plan; 2], kind: JoinType, projection: Option<&[usize]>) -> Vec<ColumnIndex> {
    let (_, all) = build_join_schema(&left.schema(), &right.schema(), &kind);
    projection.map_or(all.clone(), |kept| kept.iter().map(|&column| all[column].clone()).collect())
}

/// The position of the column that `expr` is, if it is nothing more.
pub fn as_column(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}
