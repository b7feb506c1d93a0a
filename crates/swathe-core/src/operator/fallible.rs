//! Which expressions can fail for some row. The others may be computed for rows that the query would never give them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::casts::widens;
use crate::floats;
use crate::numbers::arithmetic::operation;

type Expr = Arc<dyn PhysicalExpr>;

/// Whether evaluating `expr` over rows of `schema` could raise an error.
pub fn may_fail(expr: &Expr, schema: &Schema) -> bool {
    expr.exists(|part| Ok(is_safe(part, schema) != Some(true))).unwrap_or(true)
}

fn is_safe(part: &Expr, schema: &Schema) -> Option<bool> {
    if let Some((operator, [_, right])) = operation(part.as_ref()) {
        use Operator::*;
        let (is_checked, result) = (!part.is::<BinaryExpr>(), part.data_type(schema).ok()?);
        return Some(match operator {
            And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => true,
            // The planner has checked each of these that could overflow.
            Plus | Minus | Multiply => {
                !is_checked && (result.is_integer() || result.is_floating() || has_spare_digits(&result))
            }
            Divide | Modulo => {
                let divisor = right.downcast_ref::<Literal>()?.value().cast_to(&DataType::Float64).ok()?;
                matches!(divisor, ScalarValue::Float64(Some(1.0..)))
                    && (!result.is_decimal() || has_spare_digits(&result))
            }
            _ => false,
        });
    }
    if let Some(cast) = part.downcast_ref::<CastExpr>() {
        let (from, to) = (cast.expr().data_type(schema).ok()?, cast.cast_type());
        return Some(from.is_numeric() && *to == DataType::Float64 || widens(&from, to));
    }
    Some(
        part.is::<Column>()
            || part.is::<Literal>()
            || part.is::<NotExpr>()
            || part.is::<InListExpr>()
            || part.is::<IsNullExpr>()
            || part.is::<IsNotNullExpr>()
            || part.is::<CaseExpr>()
            || part.downcast_ref::<LikeExpr>().is_some_and(|like| like.pattern().is::<Literal>())
            || part.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| call.name() == floats::KEY),
    )
}

/// A result's digits are cut off at the most that a decimal has. With fewer, it has all that it needs.
fn has_spare_digits(result: &DataType) -> bool {
    matches!(result, DataType::Decimal128(..DECIMAL128_MAX_PRECISION, _))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::Field;
    use datafusion::error::Result;
    use datafusion::physical_expr::expressions::{binary, cast, col, lit};

    use super::*;

    #[test]
    fn only_what_no_value_can_break_is_safe() -> Result<()> {
        let fields = [("n", DataType::Int32), ("price", DataType::Decimal128(10, 0))];
        let schema = Schema::new(fields.map(|(name, of)| Field::new(name, of, true)).to_vec());
        let (n, price) = (col("n", &schema)?, col("price", &schema)?);
        let divided = |by: Expr| binary(Arc::clone(&n), Operator::Divide, by, &schema);
        let converted = |value: &Expr, to| cast(Arc::clone(value), &schema, to);
        for safe in [divided(lit(2))?, converted(&n, DataType::Int64)?, converted(&n, DataType::Decimal128(12, 2))?] {
            assert!(!may_fail(&safe, &schema), "{safe}");
        }
        let narrowed = [converted(&n, DataType::Decimal128(11, 2))?, converted(&price, DataType::Int32)?];
        for fallible in [divided(lit(0))?, divided(lit(-1))?, divided(Arc::clone(&n))?].iter().chain(&narrowed) {
            assert!(may_fail(fallible, &schema), "{fallible}");
        }
        Ok(())
    }
}
