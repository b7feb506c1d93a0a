//! Expressions over the columns of a dataframe. Their aggregates and windows are left in them.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, expr};
use datafusion::sql::sqlparser::ast;
use swathe_core::fail;

use super::Binder;
use super::deferred::Deferred;
use super::scope::{Block, Clause, NamedColumn, Scope};

/// A value that is read twice is written out twice, so a few nested calls could make any number of nodes.
const MAX_WRITTEN_NODES: usize = 500_000;

impl Binder<'_> {
    /// Binds values with `bind`. Each is given as it was bound, and in terms of the frame's own columns.
    fn in_frame(
        &mut self,
        schema: &DFSchema,
        bind: impl FnOnce(&mut Self) -> Result<Vec<Expr>>,
    ) -> Result<Vec<(Expr, Expr)>> {
        self.is_for_frame = true;
        let (mut scope, mut originals) = (Scope::default(), HashMap::new());
        for (original, field) in schema.columns().into_iter().zip(schema.fields()) {
            let column = self.columns.add(field.name(), field);
            self.columns.relabel(&column, original.clone());
            scope.0.push(NamedColumn::new(original.relation.clone(), field.name(), column.clone()));
            originals.insert(column, Expr::from(original));
        }
        let values = self.within(Block::new(scope, Clause::Select), |binder| {
            let values = bind(binder)?;
            originals.extend(std::mem::take(&mut binder.block()?.aggregates));
            Ok(values)
        })?;
        values.into_iter().map(|value| Ok((value.clone(), self.written_out(value, &originals, &mut 0)?))).collect()
    }

    /// One that is written in SQL.
    pub fn over_frame(&mut self, written: &ast::ExprWithAlias, schema: &DFSchema) -> Result<Expr> {
        let (bound, value) = self.in_frame(schema, |binder| Ok(vec![binder.value(&written.expr)?]))?.swap_remove(0);
        let name = if self.macros.count > 0 { written.expr.to_string() } else { self.columns.default_name(&bound)? };
        Ok(match &written.alias {
            Some(alias) => value.alias(&alias.value),
            None if value.try_as_col().is_some() || value.schema_name().to_string() == name => value,
            None => value.alias(name),
        })
    }

    /// Those that a program has built.
    pub fn given_over_frame(&mut self, values: Vec<Expr>, schema: &DFSchema) -> Result<Vec<Expr>> {
        let values = self.in_frame(schema, |binder| values.into_iter().map(|value| binder.given(value)).collect())?;
        Ok(values.into_iter().map(|(_, value)| value).collect())
    }

    fn written_out(&self, value: Expr, originals: &HashMap<Column, Expr>, nodes: &mut usize) -> Result<Expr> {
        let write_out = |part: Expr| {
            *nodes += 1;
            if *nodes > MAX_WRITTEN_NODES {
                return fail!(
                    LimitExceeded,
                    "an expression has over {MAX_WRITTEN_NODES} steps; make a column of a part of it first"
                );
            }
            let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
            let value = match (originals.get(column), self.deferred.get(column)) {
                (Some(original @ Expr::Column(_)), _) => return Ok(Transformed::yes(original.clone())),
                (Some(value), _) | (_, Some(Deferred::Window(value) | Deferred::Stored(value))) => value.clone(),
                (_, Some(Deferred::Unnest { list, keeps_empty })) => {
                    Expr::Unnest(expr::Unnest { expr: Box::new(list.clone()), outer: *keeps_empty })
                }
                _ => return not_impl_err!("a subquery or grouping() in a dataframe's expression"),
            };
            self.written_out(value, originals, nodes).map(Transformed::yes)
        };
        value.transform_up(write_out).data()
    }
}
