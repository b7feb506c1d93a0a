//! Filters rows that are in memory, by a predicate and by the runtime filters of joins.
//!
//! The most selective conditions come first. Once few rows are left, later conditions see only those.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{filter_record_batch, take, take_arrays};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_expr::HigherOrderFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use swathe_core::kept_column;

use crate::batches::{batch_of, compact_batch};
use crate::conditions::{Condition, PassRate, in_order};
use crate::keys::KeyFilter;
use crate::masks::{positions_of, selected};
use crate::operator::{Operator, OperatorTask, Output};

/// With at most one row in this many left, it is quicker to gather a condition's values than to test them all.
const SPARSE: usize = 3;
/// This often, a runtime filter that was set aside is tried again.
const BATCHES_PER_DECAY: usize = 32;

#[derive(Debug)]
pub(crate) struct Filter {
    conditions: Vec<Condition>,
    columns: Vec<usize>,
}

impl Filter {
    /// `keys` refer to the columns of `schema`.
    pub fn by_keys(keys: &[(usize, KeyFilter)], schema: &Schema) -> Self {
        let conditions = keys.iter().map(|(column, keys)| Condition::of_keys(*column, schema, Arc::clone(keys)));
        Self { conditions: conditions.collect(), columns: (0..schema.fields().len()).collect() }
    }

    /// `keys` refer to the filter's input.
    pub fn of(filter: &FilterExec, keys: &[(usize, KeyFilter)]) -> Result<Option<Self>> {
        let (predicate, schema) = (filter.predicate(), filter.input().schema());
        // A lambda has columns of its own.
        if filter.fetch().is_some() || predicate.exists(|part| Ok(part.is::<HigherOrderFunctionExpr>()))? {
            return Ok(None);
        }
        let mut conditions = Condition::of_predicate(predicate, &schema)?;
        conditions.extend(Self::by_keys(keys, &schema).conditions);
        let columns = (0..filter.schema().fields().len()).map(|column| kept_column(filter, column)).collect();
        Ok(Some(Self { conditions, columns }))
    }

    fn apply(&self, batch: &RecordBatch, pass_rates: &mut [PassRate]) -> Result<RecordBatch> {
        let (all, wanted) = (batch.num_rows(), batch.project(&self.columns)?);
        let (mut mask, mut count, mut listed) = (BooleanBuffer::new_set(all), all, None::<UInt32Array>);
        for position in in_order(&self.conditions, pass_rates) {
            let (condition, rate) = (&self.conditions[position], &mut pass_rates[position]);
            if listed.is_none() && (count * SPARSE <= all || condition.may_fail && count < all) {
                listed = Some(positions_of(&mask, 0).into());
            }
            let columns = condition.columns.iter().map(|&column| batch.column(column));
            rate.tried += count;
            if let Some(rows) = &mut listed {
                let values = columns.map(|column| take(column, rows, None)).collect::<Result<_, _>>()?;
                let passes = condition.evaluate(values, count)?;
                *rows = selected(rows.values(), &passes).into();
                count = rows.len();
            } else {
                mask = &mask & &condition.evaluate(columns.cloned().collect(), all)?;
                count = mask.count_set_bits();
            }
            rate.passed += count;
            if count == 0 {
                return Ok(RecordBatch::new_empty(wanted.schema()));
            }
        }
        compact_batch(&match listed {
            _ if count == all => wanted,
            Some(rows) => batch_of(wanted.schema_ref(), take_arrays(wanted.columns(), &rows, None)?, count)?,
            None => filter_record_batch(&wanted, &mask.into())?,
        })
    }
}

impl Operator for Filter {
    fn run<'a>(&'a self, task: &'a OperatorTask, output: &'a mut Output) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (mut input, mut pass_rates) =
                (task.read(0, task.partition)?, vec![PassRate::default(); self.conditions.len()]);
            let mut batches = 0_usize;
            while let Some(batch) = input.try_next().await? {
                batches += 1;
                if batches.is_multiple_of(BATCHES_PER_DECAY) {
                    pass_rates.iter_mut().for_each(PassRate::decay);
                }
                if batch.num_rows() > 0 {
                    output.push(self.apply(&batch, &mut pass_rates)?).await?;
                }
            }
            Ok(())
        })
    }
}
