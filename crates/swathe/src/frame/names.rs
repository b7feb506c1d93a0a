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
        let (mut exprs, mut unbound) = (Vec::from_iter(exprs), Vec::new());
        for expr in &mut exprs {
            let value = match expr {
                Expr::Alias(alias) => &mut *alias.expr,
                other => other,
            };
            if let Some((Unbound::Column(name), _)) = Unbound::of(value)
                && let Ok(column) = schema.qualified_field_with_unqualified_name(name)
            {
                *value = Expr::Column(column.into());
            } else if Unbound::is_in(value) {
                unbound.push(value);
            } else {
                *value = in_any_case(std::mem::take(value), schema)?;
            }
        }
        // All at once, since the binder starts by taking in every column.
        if !unbound.is_empty() {
            let values = unbound.iter_mut().map(|value| std::mem::take(*value)).collect();
            let bound = swathe_sql::bind(&self.runner.context.state(), values, schema)?;
            unbound.into_iter().zip(bound).for_each(|(place, value)| *place = value);
        }
        Ok(exprs)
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
