//! ROLLUP, CUBE and GROUPING SETS, as one ordinary aggregation.
//!
//! Each row is joined with the numbers of the sets, and a key is NULL in the sets that lack it. Where the functions allow,
//! the rows are first grouped by all keys, and only those groups are joined.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit, when};
use swathe_core::TwoLevels;
use swathe_core::order::has_digits;

use super::Binder;
use crate::nodes::{Output, passed_on};

/// Each set is positions among the keys.
pub(super) type Sets = Vec<Vec<usize>>;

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
        let mut each = calls.iter().zip(&levels);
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
        let (groups, set) = self.aggregate_sets(finest, keys, merges, sets)?;
        Ok((self.columns.extend(groups, results)?, set))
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
