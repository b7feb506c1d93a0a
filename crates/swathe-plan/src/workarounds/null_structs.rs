//! DataFusion's `get_field` returns a field's values without looking at the NULLs of its struct. Those values are
//! arbitrary in Arrow tables, and in Parquet where the field is required.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use swathe_core::null_structs::MASK_FIELDS;

use crate::analysis::rewrite_expressions;

/// The rule, which makes a field of a NULL struct NULL.
#[derive(Debug)]
pub struct MaskNullStructs;

impl AnalyzerRule for MaskNullStructs {
    fn name(&self) -> &str {
        "mask_null_structs"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, mask)
    }
}

fn mask(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &mut expr
        && let ("get_field", [value, ..]) = (call.func.name(), &mut call.args[..])
        && matches!(value.get_type(schema)?, DataType::Struct(_))
    {
        *value = MASK_FIELDS.call([std::mem::take(value)]);
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
