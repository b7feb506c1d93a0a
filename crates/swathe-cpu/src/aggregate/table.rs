//! An aggregation's hash table: its groups and their accumulators.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::GroupsAccumulatorAdapter;

use super::text_extremes::TextExtremes;
use super::{Aggregate, InputExprs};
use crate::batches::{batch_of, evaluate, passing};
use crate::groups::Groups;

pub(super) struct GroupTable<'a> {
    aggregate: &'a Aggregate,
    pub groups: Groups,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// How many rows it has taken in.
    pub rows: usize,
    /// The group number of each row of the latest batch.
    pub latest: Vec<usize>,
    /// How many groups there were before that batch.
    pub earlier_groups: usize,
}

fn accumulator(function: &Arc<AggregateFunctionExpr>, has_keys: bool) -> Result<Box<dyn GroupsAccumulator>> {
    if let Some(extremes) = TextExtremes::of(function) {
        return Ok(Box::new(extremes));
    }
    // One group's distinct values need no group number beside each.
    if function.groups_accumulator_supported() && (has_keys || !function.is_distinct()) {
        return function.create_groups_accumulator();
    }
    let function = Arc::clone(function);
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
}

impl InputExprs {
    /// The arguments of one function, and the rows that its FILTER keeps.
    fn values(&self, function: usize, batch: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let filter = self.filters[function].as_ref().filter(|_| !self.is_states);
        let kept = filter.map(|filter| passing(filter, batch)).transpose()?;
        Ok((evaluate(&self.arguments[function], batch)?, kept.map(BooleanArray::from)))
    }
}

impl<'a> GroupTable<'a> {
    pub fn new(aggregate: &'a Aggregate) -> Result<Self> {
        let groups = Groups::new(&aggregate.key_schema)?;
        let accumulators = aggregate.functions.iter().map(|function| accumulator(function, groups.has_keys()));
        let accumulators = accumulators.collect::<Result<_>>()?;
        Ok(Self { aggregate, accumulators, groups, rows: 0, latest: Vec::new(), earlier_groups: 0 })
    }

    pub fn add(&mut self, batch: &RecordBatch, exprs: &InputExprs) -> Result<()> {
        self.add_to(batch, exprs, |_| true)
    }

    /// Numbers the groups of `batch`, and gives its rows only to the functions at the `wanted` positions.
    pub fn add_to(&mut self, batch: &RecordBatch, exprs: &InputExprs, wanted: impl Fn(usize) -> bool) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.earlier_groups = self.groups.len();
        self.groups.number(&evaluate(&exprs.keys, batch)?, batch.num_rows(), &mut self.latest)?;
        self.rows += batch.num_rows();
        for (function, accumulator) in
            self.accumulators.iter_mut().enumerate().filter(|(function, _)| wanted(*function))
        {
            let (values, filter) = exprs.values(function, batch)?;
            match exprs.is_states {
                true => accumulator.merge_batch(&values, &self.latest, self.groups.len())?,
                false => accumulator.update_batch(&values, &self.latest, filter.as_ref(), self.groups.len())?,
            }
        }
        Ok(())
    }

    /// The share of the latest batch's rows that started a group.
    pub fn new_share(&self) -> f64 {
        (self.groups.len() - self.earlier_groups) as f64 / self.latest.len().max(1) as f64
    }

    /// Converts each row to a partial state of its own, without grouping.
    pub fn as_states(&self, batch: &RecordBatch, exprs: &InputExprs) -> Result<RecordBatch> {
        let mut columns = evaluate(&exprs.keys, batch)?;
        for (function, accumulator) in self.accumulators.iter().enumerate() {
            let (values, filter) = exprs.values(function, batch)?;
            columns.extend(if exprs.is_states {
                values
            } else {
                accumulator.convert_to_state(&values, filter.as_ref())?
            });
        }
        batch_of(&self.aggregate.state_schema, columns, batch.num_rows())
    }

    pub fn bytes(&self) -> usize {
        self.groups.bytes() + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }

    /// Empties the table, and returns its groups as partial states or as final results.
    pub fn take(&mut self, as_states: bool) -> Result<RecordBatch> {
        self.take_with(as_states, Vec::new())
    }

    /// `known` has the results of the functions that have been computed elsewhere.
    pub fn take_with(&mut self, as_states: bool, known: Vec<Option<ArrayRef>>) -> Result<RecordBatch> {
        let Self { aggregate, groups, accumulators, .. } = std::mem::replace(self, Self::new(self.aggregate)?);
        let (schema, rows) = (if as_states { &aggregate.state_schema } else { &aggregate.schema }, groups.len());
        if rows == 0 && (as_states || groups.has_keys()) {
            return Ok(RecordBatch::new_empty(Arc::clone(schema)));
        } else if rows == 0 {
            let of_nothing =
                |function: &Arc<AggregateFunctionExpr>| function.create_accumulator()?.evaluate()?.to_array();
            return batch_of(schema, aggregate.functions.iter().map(of_nothing).collect::<Result<_>>()?, 1);
        }
        let (mut columns, mut known): (Vec<ArrayRef>, _) = (groups.into_keys()?, known.into_iter());
        for mut accumulator in accumulators {
            match (known.next().flatten(), as_states) {
                (Some(results), _) => columns.push(results),
                (None, true) => columns.extend(accumulator.state(EmitTo::All)?),
                (None, false) => columns.push(accumulator.evaluate(EmitTo::All)?),
            }
        }
        batch_of(schema, columns, rows)
    }
}
