//! A function of one column of text, evaluated once for each distinct value in a batch. Rows that come from one entry of a
//! Parquet dictionary have the same view, so they are found without reading their text.

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, LikeExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{HigherOrderFunctionExpr, ScalarFunctionExpr};

use super::{Shortcut, over_own_column, with_shortcuts};
use crate::Expr;
use crate::batches::batch_of;
use crate::repeats::{RepeatFinder, Repeats};

#[derive(Debug)]
pub(super) struct PerValue {
    column: usize,
    /// Over `schema`, which has only that column.
    function: Expr,
    schema: SchemaRef,
    repeats: RepeatFinder,
}

fn is_costly(expr: &Expr) -> bool {
    use datafusion::logical_expr::Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let operator = expr.downcast_ref::<BinaryExpr>().map(BinaryExpr::op);
    expr.is::<ScalarFunctionExpr>()
        || expr.is::<LikeExpr>()
        || expr.is::<CaseExpr>()
        || matches!(operator, Some(RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch))
}

impl PerValue {
    pub fn of(expr: &Expr, schema: &Schema) -> Result<Option<Self>> {
        let columns = if is_costly(expr) { Vec::from_iter(collect_columns(expr)) } else { Vec::new() };
        let [column] = &columns[..] else { return Ok(None) };
        if expr.exists(|part| Ok(part.is_volatile_node() || part.is::<HigherOrderFunctionExpr>()))?
            || *schema.field(column.index()).data_type() != DataType::Utf8View
        {
            return Ok(None);
        }
        let (function, schema) = over_own_column(expr, column, schema)?;
        let function = with_shortcuts(&function, &schema, false)?;
        Ok(Some(Self { column: column.index(), function, schema, repeats: RepeatFinder::default() }))
    }
}

impl Shortcut for PerValue {
    fn evaluate(&self, batch: &RecordBatch) -> Result<Option<ColumnarValue>> {
        let columns = &batch.columns()[self.column..=self.column];
        let Some(Repeats { firsts, like }) = self.repeats.find(columns) else {
            return self.function.evaluate(&batch_of(&self.schema, columns.to_vec(), batch.num_rows())?).map(Some);
        };
        let (count, values) = (firsts.len(), take(&columns[0], &UInt32Array::from(firsts), None)?);
        let results = self.function.evaluate(&batch_of(&self.schema, vec![values], count)?)?.into_array(count)?;
        Ok(Some(ColumnarValue::Array(take(&results, &UInt32Array::from(like), None)?)))
    }
}
