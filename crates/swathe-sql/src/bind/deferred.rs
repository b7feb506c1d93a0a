//! Values that need a node of their own. Each is bound to a column, and computed when a node is about to read it.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, NullHandling, UnnestOptions, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, Unnest};

use super::Binder;
use crate::columns::{columns_in, replace_columns};
use crate::nodes::{Output, outer_columns};
use crate::repeatable::repeatable;
use crate::unnest::{RowTest, Unnester, Wanted, correlated_columns};

#[derive(Clone)]
pub(super) enum Deferred {
    /// With no test, it stands for its one value.
    Subquery {
        plan: LogicalPlan,
        test: Option<RowTest>,
    },
    Window(Expr),
    Unnest {
        list: Expr,
        keeps_empty: bool,
    },
    /// A value that needs a column, such as `random()`, which must be the same wherever it is read.
    Stored(Expr),
}

impl Deferred {
    pub fn operands_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Subquery { test: Some(RowTest::Any(operands, _)), .. } => operands.iter_mut().collect(),
            Self::Subquery { .. } => Vec::new(),
            Self::Window(value) | Self::Unnest { list: value, .. } | Self::Stored(value) => vec![value],
        }
    }

    fn operands(&self) -> &[Expr] {
        match self {
            Self::Subquery { test: Some(RowTest::Any(operands, _)), .. } => operands,
            Self::Subquery { .. } => &[],
            Self::Window(value) | Self::Unnest { list: value, .. } | Self::Stored(value) => std::slice::from_ref(value),
        }
    }
}

fn window_keys(call: &Expr) -> Option<(&Vec<Expr>, &Vec<SortExpr>)> {
    if let Expr::WindowFunction(call) = call { Some((&call.params.partition_by, &call.params.order_by)) } else { None }
}

impl Binder<'_> {
    pub(super) fn defer(&mut self, name: &str, kind: DataType, value: Deferred) -> Expr {
        let column = self.columns.add_typed(name, kind);
        self.deferred.insert(column.clone(), value);
        column.into()
    }

    /// `value`, or if it is volatile a column that holds it.
    pub(super) fn computed_once(&mut self, value: Expr) -> Result<Expr> {
        if !value.is_volatile() {
            return Ok(value);
        }
        Ok(self.defer(&self.columns.default_name(&value)?, self.columns.type_of(&value)?, Deferred::Stored(value)))
    }

    /// For a statement that computes its subqueries in more than one place.
    pub(super) fn make_subqueries_repeatable(&mut self) {
        for deferred in self.deferred.values_mut() {
            if let Deferred::Subquery { plan, .. } = deferred {
                *plan = repeatable(std::mem::take(plan));
            }
        }
    }

    /// The columns that `values` read, and those that the deferred ones among them read.
    pub(super) fn columns_behind<'v>(&self, values: impl IntoIterator<Item = &'v Expr>) -> Vec<Column> {
        let mut found = columns_in(values);
        let (mut seen, mut next): (HashSet<_>, _) = (found.iter().cloned().collect(), 0);
        while let Some(column) = found.get(next) {
            next += 1;
            let Some(deferred) = self.deferred.get(column) else { continue };
            let outer = if let Deferred::Subquery { plan, .. } = deferred { outer_columns(plan) } else { Vec::new() };
            found.extend(
                columns_in(deferred.operands()).into_iter().chain(outer).filter(|column| seen.insert(column.clone())),
            );
        }
        found
    }

    /// Fails if `value` reads an aggregate or window of the current query, as it can through an alias.
    pub(super) fn check_plain(&self, value: &Expr, place: &str) -> Result<()> {
        let Some(block) = self.blocks.last() else { return Ok(()) };
        for column in self.columns_behind([value]) {
            let is_aggregate = block.aggregates.iter().any(|(own, _)| *own == column)
                || block.groupings.iter().any(|(own, _)| *own == column);
            if is_aggregate || matches!(self.deferred.get(&column), Some(Deferred::Window(_))) {
                return plan_err!("{} cannot be used in {place}", self.columns.label(&column));
            }
        }
        Ok(())
    }

    /// The deferred values behind `values` that `plan` lacks, each after those that it reads.
    fn missing(&self, plan: &LogicalPlan, values: &[&mut Expr]) -> Vec<(Column, Deferred)> {
        fn visit(binder: &Binder, plan: &LogicalPlan, column: Column, found: &mut Vec<(Column, Deferred)>) {
            let Some(deferred) = binder.deferred.get(&column) else { return };
            if !plan.schema().has_column(&column) && !found.iter().any(|(known, _)| *known == column) {
                columns_in(deferred.operands()).into_iter().for_each(|operand| visit(binder, plan, operand, found));
                found.push((column, deferred.clone()));
            }
        }
        let mut found = Vec::new();
        columns_in(values.iter().map(|value| &**value))
            .into_iter()
            .for_each(|column| visit(self, plan, column, &mut found));
        found
    }

    /// Whether `value` needs a node that `plan` lacks.
    pub(super) fn needs_nodes(&self, plan: &LogicalPlan, value: &Expr) -> bool {
        value.column_refs().iter().any(|column| self.deferred.contains_key(column) && !plan.schema().has_column(column))
    }

    /// `plan` with the windows that `values` read.
    pub(super) fn compute_windows(&mut self, plan: LogicalPlan, values: &[&mut Expr]) -> Result<LogicalPlan> {
        let window =
            |(column, deferred)| if let Deferred::Window(call) = deferred { Some((column, call)) } else { None };
        let mut calls: Vec<Output> = self.missing(&plan, values).into_iter().filter_map(window).collect();
        if calls.is_empty() {
            return Ok(plan);
        }
        let mut plan = self.compute(plan, calls.iter_mut().map(|(_, call)| call).collect())?;
        // The longest keys come first, since their order may serve the windows above as well.
        calls.sort_by_key(|(_, call)| {
            std::cmp::Reverse(window_keys(call).map(|(partition, order)| partition.len() + order.len()))
        });
        while let Some((_, first)) = calls.first().cloned() {
            let alike: Vec<_> = calls.extract_if(.., |(_, call)| window_keys(call) == window_keys(&first)).collect();
            plan = self.columns.window(plan, alike)?;
        }
        Ok(plan)
    }

    /// `plan` with all the nodes that `values` need. Each subquery in them is replaced by its value.
    pub(super) fn compute(&mut self, plan: LogicalPlan, values: Vec<&mut Expr>) -> Result<LogicalPlan> {
        let mut plan = self.compute_windows(plan, &values)?;
        plan = self.compute_unnests(plan, &values)?;
        for (column, deferred) in self.missing(&plan, &values) {
            match deferred {
                Deferred::Stored(value) => {
                    let value = self.with_subquery_values(value)?;
                    plan = self.columns.extend(plan, [(column, value)])?;
                }
                Deferred::Subquery { plan: subquery, test } => {
                    let is_there = |value: &Expr| value.column_refs().iter().all(|read| plan.schema().has_column(read));
                    if !self.joined.get(&column).is_some_and(is_there) {
                        plan = self.as_outer_rows(plan, [&subquery]);
                        let value;
                        (plan, value) = self.join_subquery(plan.clone(), &plan, &subquery, test, Wanted::Value)?;
                        self.joined.insert(column, value);
                    }
                }
                Deferred::Window(_) | Deferred::Unnest { .. } => {}
            }
        }
        for value in values {
            *value = self.with_subquery_values(std::mem::take(value))?;
        }
        Ok(plan)
    }

    fn with_subquery_values(&self, value: Expr) -> Result<Expr> {
        replace_columns(value, |column| self.joined.get(column).cloned())
    }

    /// Lists at one depth are unnested side by side, and the shorter ones padded with NULL.
    fn compute_unnests(&mut self, mut plan: LogicalPlan, values: &[&mut Expr]) -> Result<LogicalPlan> {
        loop {
            let is_unnest = |(_, deferred): &(Column, Deferred)| matches!(deferred, Deferred::Unnest { .. });
            let (mut lists, mut columns, mut handling) = (Vec::new(), Vec::new(), None);
            for (column, deferred) in self.missing(&plan, values) {
                let Deferred::Unnest { mut list, keeps_empty } = deferred else { continue };
                if self.missing(&plan, &[&mut list]).iter().any(is_unnest) {
                    continue;
                }
                if let DataType::Struct(_) = self.columns.type_of(&list)? {
                    return not_impl_err!("unnest of a struct within an expression");
                }
                if handling.replace(keeps_empty).is_some_and(|other| other != keeps_empty) {
                    return not_impl_err!("unnest and unnest_outer in one SELECT");
                }
                lists.push(list);
                columns.push(column);
            }
            let Some(keeps_empty) = handling else { return Ok(plan) };
            plan = self.compute(plan, lists.iter_mut().collect())?;
            plan = self.columns.extend(plan, columns.iter().cloned().zip(lists))?;
            let nulls = if keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
            plan = LogicalPlan::Unnest(Unnest::try_new(
                plan.into(),
                columns,
                UnnestOptions::new().with_null_handling(nulls),
            )?);
        }
    }

    /// `rows`, made repeatable if any of `subqueries` reads them, since it may compute them again for their values.
    pub(super) fn as_outer_rows<'p>(
        &self,
        rows: LogicalPlan,
        subqueries: impl IntoIterator<Item = &'p LogicalPlan>,
    ) -> LogicalPlan {
        if subqueries.into_iter().all(|subquery| correlated_columns(subquery, &rows).is_empty()) {
            rows
        } else {
            repeatable(rows)
        }
    }

    fn join_subquery(
        &mut self,
        rows: LogicalPlan,
        outer: &LogicalPlan,
        subquery: &LogicalPlan,
        mut test: Option<RowTest>,
        wanted: Wanted,
    ) -> Result<(LogicalPlan, Expr)> {
        if let Some(RowTest::Any(operands, _)) = &mut test {
            for operand in operands {
                *operand = self.with_subquery_values(std::mem::take(operand))?;
            }
        }
        let mut unnester = Unnester { columns: &mut self.columns, outer };
        match test {
            Some(test) => unnester.test(rows, subquery, &test, wanted),
            None => unnester.scalar(rows, subquery),
        }
    }

    /// The rows of `plan` for which `condition` is true. Its plain parts are tested first, and EXISTS, IN and their
    /// negations become joins that only filter.
    pub(super) fn filter(&mut self, plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        let (mut others, plain): (Vec<_>, Vec<_>) =
            split_conjunction_owned(condition).into_iter().partition(|part| self.needs_nodes(&plan, part));
        let plan = self.columns.filter(plan, plain)?;
        let missing = self.missing(&plan, &others.iter_mut().collect::<Vec<_>>());
        let subqueries = missing
            .iter()
            .filter_map(|(_, deferred)| if let Deferred::Subquery { plan, .. } = deferred { Some(plan) } else { None });
        let outer = self.as_outer_rows(plan, subqueries);
        let (mut plan, mut rest) = (outer.clone(), Vec::new());
        for part in others {
            let (tested, wanted) =
                if let Expr::Not(negated) = &part { (&**negated, Wanted::False) } else { (&part, Wanted::True) };
            match tested.try_as_col().and_then(|column| self.deferred.get(column)).cloned() {
                Some(mut deferred @ Deferred::Subquery { test: Some(_), .. }) => {
                    plan = self.compute(plan, deferred.operands_mut())?;
                    if let Deferred::Subquery { plan: subquery, test } = deferred {
                        plan = self.join_subquery(plan, &outer, &subquery, test, wanted)?.0;
                    }
                }
                _ => rest.push(part),
            }
        }
        let plan = self.compute(plan, rest.iter_mut().collect())?;
        self.columns.filter(plan, rest)
    }
}
