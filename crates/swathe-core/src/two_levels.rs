//! Computes an aggregate of coarse groups from aggregates of finer ones, as a count is a sum of counts.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ExprSchema;
use datafusion::error::Result;
use datafusion::functions::core::coalesce;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, cast, lit};

/// With more digits, a sum could overflow where the mean would not.
const MAX_MEAN_DIGITS: u8 = 28;

/// An aggregate call, in two levels. Its expressions have not had their types coerced.
#[derive(Debug)]
pub struct TwoLevels {
    /// Each call for the fine groups, with the function that merges its results.
    pub parts: Vec<(Expr, Arc<AggregateUDF>)>,
    is_count: bool,
    result: DataType,
}

impl TwoLevels {
    /// `None` if `call` needs all values of a group, as a median does.
    pub fn of(call: &Expr, input: &dyn ExprSchema) -> Option<Self> {
        let Expr::AggregateFunction(given) = call else { return None };
        (!given.params.distinct && given.params.order_by.is_empty()).then_some(())?;
        let result = call.get_type(input).ok()?;
        let mean = |value: Expr| {
            let part = |func| {
                let mut params = given.params.clone();
                params.args = vec![value.clone()];
                (Expr::AggregateFunction(AggregateFunction { func, params }), sum_udaf())
            };
            vec![part(sum_udaf()), part(count_udaf())]
        };
        let parts = match (given.func.name(), &given.params.args[..], &result) {
            ("count" | "sum", ..) => vec![(call.clone(), sum_udaf())],
            ("min" | "max" | "bool_and" | "bool_or" | "bit_and" | "bit_or" | "bit_xor", ..) => {
                vec![(call.clone(), Arc::clone(&given.func))]
            }
            ("avg", [value], DataType::Float64) => mean(value.clone().cast_to(&result, input).ok()?),
            ("avg", [value], DataType::Decimal128(..=MAX_MEAN_DIGITS, 4..)) => mean(value.clone()),
            _ => return None,
        };
        Some(Self { parts, is_count: given.func.name() == "count", result })
    }

    /// The call's value, from the `merged` result of each part.
    pub fn finish(&self, merged: Vec<Expr>, schema: &dyn ExprSchema) -> Result<Expr> {
        let value = match (&merged[..], &self.result) {
            ([sum, count], DataType::Float64) => sum.clone() / cast(count.clone(), DataType::Float64),
            ([sum, count], _) => sum.clone() / cast(count.clone(), DataType::Decimal128(20, 0)),
            _ if self.is_count => coalesce().call([merged, vec![lit(0_i64)]].concat()),
            _ => merged[0].clone(),
        };
        value.cast_to(&self.result, schema)
    }
}
