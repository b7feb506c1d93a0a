//! TABLESAMPLE and USING SAMPLE. Every method samples by rows.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions::math::random;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, TableSample, TableSampleQuantity, TableSampleUnit};
use swathe_core::buckets::can_hash;

use super::{Binder, refuse};
use crate::nodes::limit;

impl Binder<'_> {
    pub(super) fn table_sample(&mut self, plan: LogicalPlan, sample: &TableSample) -> Result<LogicalPlan> {
        let TableSample { modifier: _, name: method, quantity, seed, bucket, offset } = sample;
        refuse([(bucket.is_some() || offset.is_some(), "TABLESAMPLE with BUCKET or OFFSET")])?;
        let seed = seed.as_ref().map(|seed| ast::Expr::Value(seed.value.clone()));
        match quantity {
            Some(TableSampleQuantity { parenthesized: _, value, unit }) if unit.is_some() || method.is_some() => {
                self.sample(plan, value, *unit != Some(TableSampleUnit::Rows), seed.as_ref())
            }
            _ => plan_err!("TABLESAMPLE takes a size such as (10 PERCENT) or (100 ROWS)"),
        }
    }

    pub(super) fn sample(
        &mut self,
        plan: LogicalPlan,
        size: &ast::Expr,
        is_percent: bool,
        seed: Option<&ast::Expr>,
    ) -> Result<LogicalPlan> {
        let (plan, draw) = match seed {
            Some(seed) => self.seeded_draw(plan, seed)?,
            None => (plan, random().call(Vec::new())),
        };
        if !is_percent {
            let (rows, column) = (self.row_count(Some(size))?, self.columns.add_for("draw", &draw)?);
            let drawn = self.columns.extend(plan, [(column.clone(), draw)])?;
            return Ok(limit(self.columns.sort(drawn, vec![Expr::from(column).sort(true, false)])?, None, rows));
        }
        let percent = self.constant(size, "the size of a sample")?;
        match self.evaluate(percent)?.cast_to(&DataType::Float64)? {
            ScalarValue::Float64(Some(percent @ 0.0..=100.0)) => {
                self.columns.filter(plan, [draw.lt(lit(percent / 100.0))])
            }
            _ => plan_err!("a sample is from 0 to 100 percent, and not {size}"),
        }
    }

    /// A number from 0 up to 1 for each row, hashed from its values, so that it does not depend on the order of the rows.
    /// Rows that are alike are numbered, or they would all be drawn together.
    fn seeded_draw(&mut self, plan: LogicalPlan, seed: &ast::Expr) -> Result<(LogicalPlan, Expr)> {
        let mut values = Vec::new();
        for (column, field) in plan.schema().columns().into_iter().zip(plan.schema().fields()) {
            values.push(if can_hash(field.data_type()) {
                column.into()
            } else {
                self.function("json_of", vec![column.into()])?
            });
        }
        let (plan, copy) = self.columns.numbered(plan, values.clone(), Vec::new())?;
        values.extend([self.cast(copy, &DataType::Int64)?, self.constant(seed, "a seed")?]);
        Ok((plan, self.function("hash_draw", values)?))
    }
}
