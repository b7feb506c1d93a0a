//! UPDATE, DELETE and TRUNCATE.
//!
//! Each is bound as a query for a table's rows as they are to be, so its condition means exactly what it would in a
//! SELECT. For a table in memory, a last column says whether the condition holds. For a table of files, another query
//! first finds the files in which it does.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, lit, when};
use datafusion::sql::sqlparser::ast::{
    Delete, FromTable, TableWithJoins, Truncate, TruncateTableTarget, Update, UpdateTableFromKind,
};
use swathe_table::{FileRole, Operation};

use super::deferred::Deferred;
use super::merge::{Action, MergePlan};
use super::scope::{Block, Clause, Scope};
use super::target::Target;
use super::{Binder, refuse};
use crate::nodes::passed_on;
use crate::repeatable::{is_repeatable, repeatable};
use crate::statement::{BoundStatement, ChangedTable, RowChange, TableChange};
use crate::unnest::RowTest;

impl Binder<'_> {
    pub fn update(&mut self, update: &Update) -> Result<BoundStatement> {
        let Update {
            update_token: _,
            optimizer_hints: _,
            table,
            assignments,
            from,
            selection,
            returning,
            output,
            or,
            order_by,
            limit,
        } = update;
        refuse([
            (returning.is_some() || output.is_some(), "RETURNING and OUTPUT"),
            (or.is_some(), "UPDATE OR"),
            (!order_by.is_empty() || limit.is_some(), "UPDATE with ORDER BY or LIMIT"),
        ])?;
        let target = self.lone_target(table, "UPDATE")?;
        let from = from
            .as_ref()
            .map(|(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from))| self.from(from));
        let (source, mut scope) = (from.transpose()?, target.scope.clone());
        scope.0.extend(source.iter().flat_map(|source| source.scope.0.clone()));
        let (condition, values) = self.within(Block::new(scope, Clause::Plain("UPDATE")), |binder| {
            Ok((binder.optional_condition(selection.as_ref())?, binder.updated(&target, assignments)?))
        })?;
        let Some(source) = source else { return self.change_where(target, condition, Some(values)) };
        let (on, matched) = (split_conjunction_owned(condition), vec![(lit(true), Action::Write(values))]);
        self.plan_merge(target, MergePlan { source: source.plan, on, matched, ..MergePlan::default() })
    }

    pub fn delete(&mut self, delete: &Delete) -> Result<BoundStatement> {
        let Delete {
            delete_token: _,
            optimizer_hints: _,
            tables,
            from,
            using,
            selection,
            returning,
            output,
            order_by,
            limit,
        } = delete;
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = from;
        refuse([
            (!tables.is_empty() || from.len() != 1, "DELETE from several tables"),
            (returning.is_some() || output.is_some(), "RETURNING and OUTPUT"),
            (!order_by.is_empty() || limit.is_some(), "DELETE with ORDER BY or LIMIT"),
        ])?;
        let target = self.lone_target(&from[0], "DELETE")?;
        let condition = self.within(Block::new(target.scope.clone(), Clause::Plain("DELETE")), |binder| {
            let bind = |binder: &mut Self| binder.optional_condition(selection.as_ref());
            let Some(others) = using else { return bind(binder) };
            let others = binder.from(others)?;
            let both = Scope([&target.scope.0[..], &others.scope.0].concat());
            let condition = binder.within(Block::new(both, Clause::Plain("DELETE")), bind)?;
            let plan = binder.filter(repeatable(others.plan), condition)?;
            Ok(binder.defer("EXISTS", DataType::Boolean, Deferred::Subquery { plan, test: Some(RowTest::Exists) }))
        })?;
        self.change_where(target, condition, None)
    }

    pub fn truncate(&mut self, truncate: &Truncate) -> Result<BoundStatement> {
        let Truncate { table_names, partitions, table: _, if_exists, identity, cascade, on_cluster } = truncate;
        let has_options =
            partitions.is_some() || *if_exists || identity.is_some() || cascade.is_some() || on_cluster.is_some();
        let ([TruncateTableTarget { name, only: _, has_asterisk: _ }], false) = (&table_names[..], has_options) else {
            return not_impl_err!("TRUNCATE with anything but one table's name");
        };
        let (name, provider) = self.provider(name)?;
        let target = self.target_of(name, provider, "TRUNCATE")?;
        self.change_where(target, lit(true), None)
    }

    fn lone_target(&mut self, TableWithJoins { relation, joins }: &TableWithJoins, statement: &str) -> Result<Target> {
        refuse([(!joins.is_empty(), "a join as the table that is changed")])?;
        self.target(relation, statement)
    }

    /// Gives the rows that meet `condition` the `new` values, or with none deletes them.
    fn change_where(&mut self, target: Target, condition: Expr, new: Option<Vec<Expr>>) -> Result<BoundStatement> {
        self.make_subqueries_repeatable();
        let (is_changed, mut values, is_update) =
            (self.computed_once(condition.clone().is_true())?, target.values(), new.is_some());
        for (old, new) in values.iter_mut().zip(new.into_iter().flatten()).filter(|(old, new)| **old != *new) {
            *old = when(is_changed.clone(), new).otherwise(std::mem::take(old))?;
        }
        let mut rows = self.target_rows(&target, FileRole::Rewritten)?;
        if let ChangedTable::Memory(table) = target.table {
            values.push(is_changed);
            let rows = self.compute(rows, values.iter_mut().collect())?;
            let change = if is_update { RowChange::Update } else { RowChange::Delete };
            return Ok(BoundStatement::ChangeRows { table, change, rows: self.columns.project_anew(rows, values)?.0 });
        }
        if !is_update {
            rows = self.filter(rows, self.is_not_true(condition.clone()))?;
        }
        let rows = self.stored(&target, rows, values)?;

        let found = self.filter(self.target_rows(&target, FileRole::Searched)?, condition)?;
        let changed = self.columns.add_typed("changed", DataType::Int64);
        let found =
            self.columns.aggregate(found, [passed_on(target.file.clone())], [(changed.clone(), count(lit(1_i64)))])?;
        let (operation, counts) = match is_update {
            true => (Operation::Update, [changed.into(), lit(0_i64)]),
            false => (Operation::Delete, [lit(0_i64), changed.into()]),
        };
        let search = self.columns.project_anew(found, [[target.file.into(), lit(0_i64)], counts].concat())?.0;
        let (table, is_repeatable) = (target.table, is_repeatable(&search));
        Ok(BoundStatement::ChangeTable(Box::new(TableChange {
            table,
            operation,
            search,
            rows,
            is_repeatable,
            matches_once: false,
        })))
    }

    /// An EXISTS is never NULL, and its negation is a join that only filters.
    fn is_not_true(&self, condition: Expr) -> Expr {
        match condition.try_as_col().and_then(|column| self.deferred.get(column)) {
            Some(Deferred::Subquery { test: Some(RowTest::Exists), .. }) => !condition,
            _ => condition.is_not_true(),
        }
    }
}
