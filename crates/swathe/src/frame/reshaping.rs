//! From long tables to wide ones, and back. Columns are given by their exact names.

use datafusion::common::NullHandling;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue, UnnestOptions, plan_datafusion_err};
use datafusion::dataframe::DataFrame as Inner;
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::expr_fn::binary_expr;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{ExprSchemable, LogicalPlanBuilder, Operator};

use crate::expr::{Expr, ExprExt, cast, lit};
use crate::{DataFrame, Result};

/// The most columns that `pivot` makes. Each is an aggregate over every row.
const MAX_PIVOTED: usize = 1_000;

impl DataFrame {
    /// Makes one row for each combination of `index`, and one column for each value of `on`, in order. A column is
    /// named for its value, or `NULL`, and holds `aggregate` over the rows with that value. The frame is read once to
    /// find the values, of which there may be 1,000.
    pub async fn pivot(
        self,
        index: impl IntoIterator<Item = impl AsRef<str>>,
        on: &str,
        aggregate: Expr,
    ) -> Result<Self> {
        let (index, key) = (self.named(index)?, Expr::from(self.column(on)?));
        let aggregate = self.resolve(aggregate)?.unalias();
        if find_aggregate_exprs([&aggregate]).is_empty() {
            return Err(plan_datafusion_err!("pivot takes an aggregate, such as sum(col(\"x\"))").into());
        }
        let values = self.clone().select([key.clone()])?.distinct()?.sort([key.clone().asc()])?;
        let mut columns = Vec::new();
        for batch in values.limit(MAX_PIVOTED + 1)?.collect().await? {
            for row in 0..batch.num_rows() {
                let value = ScalarValue::try_from_array(batch.column(0), row)?;
                let has_it = binary_expr(key.clone(), Operator::IsNotDistinctFrom, lit(value.clone()));
                let filtered = |part| {
                    let Expr::AggregateFunction(mut call) = part else { return Ok(Transformed::no(part)) };
                    call.params.filter =
                        Some(Box::new(call.params.filter.into_iter().fold(has_it.clone(), |a, b| a.and(*b))));
                    Ok(Transformed::yes(Expr::AggregateFunction(call)))
                };
                let name = datafusion::arrow::util::display::array_value_to_string(batch.column(0), row)?;
                columns.push(aggregate.clone().transform_up(filtered)?.data.alias(if value.is_null() {
                    "NULL"
                } else {
                    &name
                }));
            }
        }
        if columns.len() > MAX_PIVOTED {
            return Err(plan_datafusion_err!("{on} has over {MAX_PIVOTED} values; filter it, or use group_by").into());
        }
        self.group_by(index).agg(columns)
    }

    /// One row for each row and each of `columns`, which need a type in common. It has the other columns, then the
    /// column's name as `variable`, and its `value`, even where that is NULL.
    pub fn unpivot(self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let folded = columns.into_iter().map(|name| self.column(name.as_ref())).collect::<Result<Vec<_>>>()?;
        let mut kept = self.inner.schema().columns();
        kept.retain(|column| !folded.contains(column));
        if folded.is_empty() || kept.iter().any(|column| ["variable", "value"].contains(&column.name())) {
            let advice = "unpivot needs a column to fold, and none beside those that is called variable or value";
            return Err(plan_datafusion_err!("{advice}").into());
        }
        let names = make_array(folded.iter().map(|column| lit(column.name())).collect()).alias("variable");
        let values = make_array(folded.into_iter().map(Expr::from).collect());
        let kind = values.get_type(self.inner.schema())?;
        let lists = self.select(kept.into_iter().map(Expr::from).chain([names, cast(values, kind).alias("value")]))?;
        lists.unnested(["variable", "value"].map(Column::new_unqualified).into())
    }

    /// One row for each item of the list in `column`. An empty or NULL list gives one row, with NULL.
    pub fn explode(self, column: &str) -> Result<Self> {
        let column = self.column(column)?;
        if !Expr::from(column.clone()).get_type(self.inner.schema())?.is_list() {
            return Err(plan_datafusion_err!("explode takes a column of lists, and {} is none", column.name).into());
        }
        self.unnested(vec![column])
    }

    fn unnested(self, columns: Vec<Column>) -> Result<Self> {
        let options = UnnestOptions::new().with_null_handling(NullHandling::PreserveAndExpandEmpty);
        self.then(|inner| {
            let (state, plan) = inner.into_parts();
            Ok(Inner::new(
                state,
                LogicalPlanBuilder::from(plan).unnest_columns_with_options(columns, options)?.build()?,
            ))
        })
    }
}
