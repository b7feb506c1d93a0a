//! Keeps a file that a query's filter prunes from failing it.
//!
//! A table's types come from all of its files, so one bad day could make text of a column that a query of another day sums.
//! If a SELECT of one table filters its partition columns, the table can be opened again with just the files that pass.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, TableFactor, TableWithJoins};
use swathe_table::FileTable;

use super::scope::{Block, Clause, NamedColumn, Scope};
use super::{Binder, Relation, normalised};
use crate::columns::replace_columns;

fn conjuncts(condition: &ast::Expr) -> Vec<&ast::Expr> {
    let (mut found, mut rest) = (Vec::new(), vec![condition]);
    while let Some(part) = rest.pop() {
        match part {
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => rest.extend([&**left, right]),
            ast::Expr::Nested(inner) => rest.push(inner),
            other => found.push(other),
        }
    }
    found
}

impl Binder<'_> {
    /// The tables of a SELECT that has `condition` as its WHERE.
    pub(super) fn filtered_from(&mut self, from: &[TableWithJoins], condition: Option<&ast::Expr>) -> Result<Relation> {
        let Some((name, narrowed)) = condition.and_then(|condition| self.narrowed(from, condition)) else {
            return self.from(from);
        };
        let whole = self.tables.insert(name.clone(), Ok(Arc::new(narrowed)));
        let relation = self.from(from);
        self.tables.extend(whole.map(|whole| (name, whole)));
        relation
    }

    fn narrowed(&mut self, from: &[TableWithJoins], condition: &ast::Expr) -> Option<(TableReference, FileTable)> {
        let [TableWithJoins { relation: TableFactor::Table { name, alias, args: None, .. }, joins }] = from else {
            return None;
        };
        let (name, provider) = self.provider(name).ok().filter(|_| joins.is_empty())?;
        let table = provider
            .downcast_ref::<FileTable>()
            .filter(|_| alias.as_ref().is_none_or(|alias| alias.columns.is_empty()))?;
        let levels = Some(table.inferred_partition_columns()).filter(|levels| !levels.is_empty())?;
        self.may_narrow = true;
        (self.narrows || table.has_broken_files()).then_some(())?;

        let own = alias.as_ref().map_or(name.clone(), |alias| TableReference::bare(normalised(&alias.name)));
        let scope = Scope(
            levels
                .iter()
                .map(|level| NamedColumn::new(Some(own.clone()), level.name(), self.columns.add(level.name(), level)))
                .collect(),
        );
        let varies = |part: &Expr| {
            Ok(matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
        };
        let mut filters = Vec::new();
        for part in conjuncts(condition) {
            let Ok(bound) =
                self.within(Block::new(scope.clone(), Clause::Plain("WHERE")), |binder| binder.condition(part))
            else {
                continue;
            };
            let level = |column: &Column| scope.0.iter().find(|named| named.column == *column);
            if bound.column_refs().into_iter().all(|column| level(column).is_some()) && !bound.exists(varies).ok()? {
                filters.push(
                    replace_columns(bound, |column| Some(Column::new_unqualified(&level(column)?.name).into())).ok()?,
                );
            }
        }
        Some((name, table.narrowed(self.state, conjunction(filters)?).ok()??))
    }
}
