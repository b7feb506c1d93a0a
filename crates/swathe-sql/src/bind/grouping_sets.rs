//! ROLLUP, CUBE and GROUPING SETS, as one ordinary aggregation.
//!
//! Each row is joined with the numbers of the sets, and a key is NULL in the sets that lack it. Where the functions allow,
//! the rows are first grouped by all keys, and only those groups are joined. A long ROLLUP makes each of its first sets
//! from the one before.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, ExprSchema};
use datafusion::error::Result;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, LogicalPlan, lit, when};
use swathe_core::order::has_digits;
use swathe_core::{TwoLevels, node_count};

use super::Binder;
use crate::columns::{Columns, columns_in, replace_columns};
use crate::nodes::{Output, passed_on, stands_alone, union_all};
use crate::repeatable::repeatable;

/// A ROLLUP with no more sets than this joins them to its groups. That is quicker than to store the groups of each.
const MAX_JOINED_SETS: usize = 4;
/// Each set that is made from another holds a copy of that one's plan, and copies count towards a plan's limit of steps.
const MAX_COPIED_STEPS: usize = 500;

/// Each set is positions among the keys.
pub(super) type Sets = Vec<Vec<usize>>;

fn is_long_rollup(sets: &Sets, keys: usize) -> bool {
    (MAX_JOINED_SETS + 1..=keys + 1).contains(&sets.len())
        && sets.iter().enumerate().all(|(dropped, set)| set.iter().copied().eq(0..keys - dropped))
}

impl Binder<'_> {
    /// Whether `call` reads the distinct values of one expression, which can then be a key of the finest groups.
    fn reads_distinct_values(&self, call: &Expr) -> bool {
        let Expr::AggregateFunction(call) = call else { return false };
        let is_key =
            |value: &Expr| value.any_column_refs() && self.columns.type_of(value).is_ok_and(|of| has_digits(&of));
        let is_plain = call.params.filter.is_none() && call.params.order_by.is_empty();
        call.params.distinct && is_plain && matches!(&call.params.args[..], [value] if is_key(value))
    }

    /// As [`Self::aggregate_sets`], but from the finest groups if each call can be computed from those.
    pub(super) fn roll_up(
        &mut self,
        input: LogicalPlan,
        mut keys: Vec<Output>,
        calls: Vec<Output>,
        sets: &Sets,
    ) -> Result<(LogicalPlan, Expr)> {
        let levels = Vec::from_iter(calls.iter().map(|(_, call)| TwoLevels::of(call, &self.columns)));
        let (mut each, is_mergeable) = (calls.iter().zip(&levels), levels.iter().all(Option::is_some));
        if keys.is_empty() || each.any(|((_, call), levels)| levels.is_none() && !self.reads_distinct_values(call)) {
            return self.aggregate_sets(input, keys, calls, sets);
        }
        let (mut fine_keys, mut fine_calls, mut merges, mut results) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (column, key) in &mut keys {
            let fine = self.columns.copy(column)?;
            fine_keys.push((fine.clone(), std::mem::replace(key, fine.into())));
        }
        for ((column, mut call), levels) in calls.into_iter().zip(levels) {
            if let (Expr::AggregateFunction(distinct), None) = (&mut call, &levels) {
                let fine = self.columns.add_for("value", &distinct.params.args[0])?;
                fine_keys.push((fine.clone(), std::mem::replace(&mut distinct.params.args[0], fine.into())));
            }
            let Some(levels) = levels else {
                merges.push((column, call));
                continue;
            };
            let mut merged = Vec::new();
            for (part, merge) in &levels.parts {
                let fine = self.columns.add_for("partial", part)?;
                let merge = merge.call(vec![fine.clone().into()]);
                let coarse = self.columns.add_for("merged", &merge)?;
                merged.push(coarse.clone().into());
                fine_calls.push((fine, part.clone()));
                merges.push((coarse, merge));
            }
            results.push((column, levels.finish(merged, &self.columns)?));
        }
        let finest = self.columns.aggregate(input, fine_keys, fine_calls)?;
        let copied_steps = || (node_count(&finest) + sets.len()) * (sets.len() - MAX_JOINED_SETS);
        let chains = is_mergeable && is_long_rollup(sets, keys.len()) && copied_steps() <= MAX_COPIED_STEPS;
        let (groups, set) = match chains && stands_alone(&finest) {
            true => self.chain_sets(finest, keys, merges, sets)?,
            false => self.aggregate_sets(finest, keys, merges, sets)?,
        };
        Ok((self.columns.extend(groups, results)?, set))
    }

    /// As [`Self::aggregate_sets`], if each set is the one before it less its last key. `groups` are those of the first set,
    /// and each of `merges` reads one of their columns.
    fn chain_sets(
        &mut self,
        mut groups: LogicalPlan,
        mut keys: Vec<Output>,
        mut merges: Vec<Output>,
        sets: &Sets,
    ) -> Result<(LogicalPlan, Expr)> {
        let number = self.columns.add_typed("grouping_set", DataType::Int32);
        let results =
            Vec::from_iter(keys.iter().chain(&merges).map(|(column, _)| column.clone()).chain([number.clone()]));
        // Each merge of a sum adds digits to its type.
        let branch = |columns: &Columns, plan, values: Vec<Expr>| {
            let typed = |(column, value): (&Column, Expr)| {
                Ok((column.clone(), value.cast_to(columns.data_type(column)?, columns)?))
            };
            columns.project(plan, results.iter().zip(values).map(typed).collect::<Result<Vec<_>>>()?)
        };
        let (mut branches, mut dropped, chained) = (Vec::new(), Vec::new(), sets.len() - MAX_JOINED_SETS);
        for set in 0..chained {
            groups = repeatable(groups);
            let states = merges.iter().flat_map(|(_, merge)| columns_in([merge])).map(Expr::from);
            let values = keys.iter().map(|(_, key)| key.clone()).chain(dropped.clone()).chain(states);
            branches.push(branch(&self.columns, groups.clone(), values.chain([lit(set as i32)]).collect())?);

            let last = keys.pop().map(|(_, key)| self.columns.null_like(&key)).transpose()?;
            dropped.splice(..0, last);
            let (mut coarse_keys, mut coarse_calls) = (Vec::new(), Vec::new());
            for (column, key) in &mut keys {
                let coarse = self.columns.copy(column)?;
                coarse_keys.push((coarse.clone(), std::mem::replace(key, coarse.into())));
            }
            for (_, merge) in &mut merges {
                let coarse = self.columns.add_for("partial", merge)?;
                let next = replace_columns(merge.clone(), |_| Some(coarse.clone().into()))?;
                coarse_calls.push((coarse, std::mem::replace(merge, next)));
            }
            groups = self.columns.aggregate(groups, coarse_keys, coarse_calls)?;
        }
        for (column, merge) in &mut merges {
            *column = self.columns.add_for("merged", merge)?;
        }
        let columns = |outputs: &[Output]| Vec::from_iter(outputs.iter().map(|(column, _)| Expr::from(column.clone())));
        let values = [columns(&keys), dropped, columns(&merges)].concat();
        let (rest, set) = self.aggregate_sets(groups, keys, merges, &sets[chained..].to_vec())?;
        branches.push(branch(&self.columns, rest, [values, vec![set + lit(chained as i32)]].concat())?);
        Ok((union_all(branches)?, number.into()))
    }

    /// The aggregation, and the number of each row's set.
    fn aggregate_sets(
        &mut self,
        input: LogicalPlan,
        keys: Vec<Output>,
        calls: Vec<Output>,
        sets: &Sets,
    ) -> Result<(LogicalPlan, Expr)> {
        let numbers = |is_wanted: &dyn Fn(&Vec<usize>) -> bool| -> Vec<Expr> {
            (0_i32..).zip(sets).filter(|(_, set)| is_wanted(set)).map(|(number, _)| lit(number)).collect()
        };
        let numbered = |binder: &mut Self, numbers: Vec<Expr>| {
            let column = binder.columns.add_typed("grouping_set", DataType::Int32);
            let rows = numbers.into_iter().map(|number| vec![number]).collect();
            binder.columns.values(std::slice::from_ref(&column), rows).map(|plan| (plan, column))
        };
        let (all, set) = numbered(self, numbers(&|_| true))?;
        let mut masked = vec![passed_on(set.clone())];
        for (position, (column, key)) in keys.into_iter().enumerate() {
            let own = numbers(&|set| set.contains(&position));
            let is_in_all = own.len() == sets.len();
            masked.push((
                column,
                if is_in_all { key } else { when(Expr::from(set.clone()).in_list(own, false), key).end()? },
            ));
        }
        let rows = self.columns.join(all, input, JoinType::Inner, [])?;
        if !sets.iter().any(Vec::is_empty) {
            return Ok((self.columns.aggregate(rows, masked, calls)?, set.into()));
        }

        // A set with no keys has a row even if the input has none.
        let (totals, total) = numbered(self, numbers(&Vec::is_empty))?;
        let either = self.columns.copy(&set)?;
        let mut results: Vec<_> = masked[1..].iter().map(|(column, _)| passed_on(column.clone())).collect();
        results.push((either.clone(), coalesce().call(vec![set.clone().into(), total.clone().into()])));
        let mut renamed = Vec::new();
        for (column, call) in calls {
            let padded = self.columns.add_for(&call.schema_name().to_string(), &call)?;
            results.push((column, self.columns.or_of_no_rows(padded.clone().into(), &call)?));
            renamed.push((padded, call));
        }
        let groups = self.columns.aggregate(rows, masked, renamed)?;
        let joined = self.columns.join(totals, groups, JoinType::Full, [Expr::from(total).eq(set.into())])?;
        Ok((self.columns.project(joined, results)?, either.into()))
    }
}
