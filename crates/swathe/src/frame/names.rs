//! Finds the columns that a program's expressions name.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, TableReference};
use swathe_sql::Unbound;
use swathe_table::find_name;

use crate::expr::Expr;
use crate::{Result, Session};

impl Session {
    /// `exprs` over the columns of `schema`, with their SQL bound.
    pub(crate) fn resolved(&self, exprs: impl IntoIterator<Item = Expr>, schema: &DFSchema) -> Result<Vec<Expr>> {
        // A copy of the session's state takes longer than all the rest.
        let mut state = None;
        let mut resolve = |expr: Expr| {
            if let Some((Unbound::Column(name), _)) = Unbound::of(&expr)
                && let Ok(column) = schema.qualified_field_with_unqualified_name(name)
            {
                return Ok(Expr::Column(column.into()));
            }
            match Unbound::is_in(&expr) {
                true => Ok(swathe_sql::bind(state.get_or_insert_with(|| self.runner.context.state()), expr, schema)?),
                false => in_any_case(expr, schema),
            }
        };
        let with_alias = |expr| match expr {
            Expr::Alias(mut alias) => {
                *alias.expr = resolve(*alias.expr)?;
                Ok(Expr::Alias(alias))
            }
            other => resolve(other),
        };
        exprs.into_iter().map(with_alias).collect()
    }
}

/// Matches the lower-case column names in `expr` to the columns of `schema` in any case, as SQL does for an unquoted
/// name. `col("Fare")` is such a name.
fn in_any_case(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let one = |expr| match expr {
        Expr::Column(mut column)
            if !schema.has_column(&column) && !column.name.contains(|c: char| c.is_ascii_uppercase()) =>
        {
            let is_meant = |table: Option<&TableReference>| {
                column.relation.as_ref().is_none_or(|meant| table.is_some_and(|table| meant.resolved_eq(table)))
            };
            let names = schema.iter().filter(|(table, _)| is_meant(*table)).map(|(_, field)| field.name().as_str());
            column.name = find_name(names, &column.name).unwrap_or(&column.name).to_string();
            Ok(Transformed::yes(column.into()))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(expr.transform(one)?.data)
}
