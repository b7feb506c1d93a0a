//! The SELECT list, with `*` written out.

use std::ops::ControlFlow;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::ilike;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{TableReference, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    self, ExceptSelectItem, ExcludeSelectItem, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, IdentWithAlias,
    IlikeSelectItem, RenameSelectItem, ReplaceSelectElement, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};
use swathe_core::fail;

use super::deferred::Deferred;
use super::scope::{NamedColumn, Scope, idents, named};
use super::{Binder, Relation, normalised, refuse};

/// One column of a SELECT's result.
pub(super) struct Item {
    /// The table of a column that is selected as it is.
    pub table: Option<TableReference>,
    pub name: String,
    pub value: Expr,
}

impl From<NamedColumn> for Item {
    fn from(named: NamedColumn) -> Self {
        Self { table: named.table, name: named.name, value: named.column.into() }
    }
}

fn renamed(items: Vec<Item>, aliases: &[Ident]) -> Result<Vec<Item>> {
    if items.len() != aliases.len() {
        return plan_err!("an item gives {} columns, and has {} aliases", items.len(), aliases.len());
    }
    Ok(items.into_iter().zip(aliases).map(|(item, alias)| Item { name: normalised(alias), ..item }).collect())
}

impl Binder<'_> {
    /// `items`, computed from `plan`, as a table.
    pub(super) fn table_of(&mut self, plan: LogicalPlan, mut items: Vec<Item>) -> Result<Relation> {
        let plan = self.compute(plan, items.iter_mut().map(|item| &mut item.value).collect())?;
        let (mut outputs, mut scope) = (Vec::new(), Scope::default());
        for Item { table, name, value } in items {
            let column = self.columns.add_for(&name, &value)?;
            scope.0.push(NamedColumn::new(table, name, column.clone()));
            outputs.push((column, value));
        }
        Ok(Relation { plan: self.columns.project(plan, outputs)?, scope })
    }

    pub(super) fn items(&mut self, written: &[SelectItem]) -> Result<Vec<Item>> {
        if written.is_empty() {
            return self.wildcard(&[], &WildcardAdditionalOptions::default());
        }
        let mut items = Vec::new();
        for item in written {
            match item {
                SelectItem::UnnamedExpr(value) => items.extend(self.item(value, None)?),
                SelectItem::ExprWithAlias { expr, alias } => items.extend(self.item(expr, Some(alias))?),
                SelectItem::Wildcard(options) => items.extend(self.wildcard(&[], options)?),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                    items.extend(self.wildcard(&idents(table)?, options)?);
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(written), options) => {
                    let value = self.value(written)?;
                    let Some(fields) = self.fields_of(&value)? else {
                        return plan_err!("{written} is no struct, and has no fields");
                    };
                    items.extend(self.chosen(fields, options)?);
                }
                SelectItem::ExprWithAliases { expr, aliases } => match self.generated_items(expr, true)? {
                    Some(own) => items.extend(renamed(own, aliases)?),
                    None => return not_impl_err!("several aliases for one item, unless it gives several columns"),
                },
            }
        }
        if items.is_empty() { plan_err!("no column is left to select") } else { Ok(items) }
    }

    pub(super) fn item(&mut self, written: &ast::Expr, alias: Option<&Ident>) -> Result<Vec<Item>> {
        if let Some(items) = self.for_each_column(written, alias)? {
            return Ok(items);
        }
        if let Some(items) = self.generated_items(written, false)? {
            return if let Some(alias) = alias { renamed(items, std::slice::from_ref(alias)) } else { Ok(items) };
        }
        let (expansions, mut value) = (self.macros.count, self.value(written)?);
        if let Some(fields) = self.unnested_fields(&value)? {
            return Ok(fields);
        }
        if let Some(alias) = alias {
            // Other clauses can read it by its alias, and must see the same value.
            value = self.computed_once(value)?;
            self.block()?.aliases.push((normalised(alias), value.clone()));
            return Ok(vec![Item { table: None, name: normalised(alias), value }]);
        }
        if self.macros.count > expansions && !matches!(written, ast::Expr::Subquery(_)) {
            return Ok(vec![Item { table: None, name: written.to_string(), value }]);
        }
        Ok(vec![match value.try_as_col().map(|column| self.columns.label(column)) {
            Some(label) => Item { table: label.relation, name: label.name, value },
            None => Item { table: None, name: self.columns.default_name(&value)?, value },
        }])
    }

    /// If `written` has `COLUMNS(…)` in it, its value for each of those columns, under that one's name.
    fn for_each_column(&mut self, written: &ast::Expr, alias: Option<&Ident>) -> Result<Option<Vec<Item>>> {
        let selector = |part: &ast::Expr| match part {
            ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) => {
                match &list.args[..] {
                    [FunctionArg::Unnamed(selector)] if name.to_string().eq_ignore_ascii_case("columns") => {
                        Some(selector.clone())
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        // One in a subquery is that query's own.
        let first = ast::visit_expressions(written, |part| match part {
            ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
                ControlFlow::Break(None)
            }
            part => selector(part).map_or(ControlFlow::Continue(()), |found| ControlFlow::Break(Some(found))),
        });
        let Some(first) = first.break_value().flatten() else { return Ok(None) };
        refuse([(alias.is_some(), "an alias for COLUMNS(...)")])?;
        let none = WildcardAdditionalOptions::default();
        let mut items = self
            .wildcard(&[], if let FunctionArgExpr::WildcardWithOptions(options) = &first { options } else { &none })?;
        if let FunctionArgExpr::Expr(ast::Expr::Array(names)) = &first {
            let mut wanted = Vec::new();
            for name in &names.elem {
                let Some(name) = crate::paths::literal(name) else { return plan_err!("COLUMNS takes names in quotes") };
                let scope = &self.block()?.scope;
                wanted.push(Expr::from(scope.0[scope.require(&[Ident::new(name)])?].column.clone()));
            }
            items.retain(|item| wanted.contains(&item.value));
        } else if let FunctionArgExpr::Expr(pattern) = &first {
            let pattern = crate::paths::literal(pattern).and_then(|pattern| regex::Regex::new(&pattern).ok());
            let Some(pattern) = pattern else {
                return plan_err!("COLUMNS takes *, a list of names, or a regular expression in quotes");
            };
            items.retain(|item| pattern.is_match(&item.name));
        }
        for item in &mut items {
            let (column, mut own) = (self.placeholder_for(std::mem::take(&mut item.value)), written.clone());
            let _ = ast::visit_expressions_mut(&mut own, |part| {
                if selector(part).is_some_and(|found| found == first) {
                    part.clone_from(&column);
                }
                ControlFlow::<()>::Continue(())
            });
            (item.table, item.value) = (None, self.value(&own)?);
        }
        Ok(Some(items))
    }

    /// The fields of a struct as columns. `None` if `value` is of another type.
    pub(super) fn fields_of(&mut self, value: &Expr) -> Result<Option<Scope>> {
        let DataType::Struct(fields) = self.columns.type_of(value)? else { return Ok(None) };
        let column = |field: &FieldRef| {
            let column = self.columns.add(field.name(), field);
            self.deferred.insert(column.clone(), Deferred::Stored(value.clone().field(field.name().as_str())));
            NamedColumn::new(None, field.name(), column)
        };
        Ok(Some(Scope(fields.iter().map(column).collect())))
    }

    /// The fields of a struct, if `value` is its `unnest`.
    pub(super) fn unnested_fields(&self, value: &Expr) -> Result<Option<Vec<Item>>> {
        let Some(Deferred::Unnest { list, .. }) = value.try_as_col().and_then(|column| self.deferred.get(column))
        else {
            return Ok(None);
        };
        let DataType::Struct(fields) = self.columns.type_of(list)? else { return Ok(None) };
        let prefix = self.columns.default_name(list)?;
        let item = |name: &str| Item { table: None, name: format!("{prefix}.{name}"), value: list.clone().field(name) };
        Ok(Some(fields.iter().map(|field| item(field.name())).collect()))
    }

    fn wildcard(&mut self, table: &[Ident], options: &WildcardAdditionalOptions) -> Result<Vec<Item>> {
        let of_table = |scope: &Scope| Scope(scope.0.iter().filter(|named| named.is_of(table)).cloned().collect());
        // A table's name can be that of an enclosing query's.
        let reach = if table.is_empty() { 1 } else { self.blocks.len() };
        let mut all =
            self.blocks.iter().rev().take(reach).map(|block| of_table(&block.scope)).find(|all| !all.0.is_empty());
        if let (None, Some(Ok(value))) = (&all, (all.is_none() && !table.is_empty()).then(|| self.column(table))) {
            all = self.fields_of(&value)?;
        }
        match (all, table.last()) {
            (Some(all), _) => self.chosen(all, options),
            (None, Some(name)) => fail!(NotFound, "there is no table {name} in FROM, nor a struct of that name"),
            (None, None) => plan_err!("SELECT * needs a FROM"),
        }
    }

    /// What `options` make of the columns of a `*`.
    fn chosen(&mut self, mut all: Scope, options: &WildcardAdditionalOptions) -> Result<Vec<Item>> {
        let WildcardAdditionalOptions {
            wildcard_token: _,
            opt_ilike,
            opt_exclude,
            opt_except,
            opt_replace,
            opt_rename,
            opt_alias,
        } = options;
        refuse([(opt_alias.is_some(), "an alias for *")])?;
        all.0.iter_mut().for_each(|named| named.is_hidden = false);

        let mut left_out = match opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => vec![idents(name)?],
            Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(idents).collect::<Result<_>>()?,
            None => Vec::new(),
        };
        if let Some(ExceptSelectItem { first_element, additional_elements }) = opt_except {
            left_out.extend([first_element].into_iter().chain(additional_elements).map(|name| vec![name.clone()]));
        }
        for path in left_out {
            let Some((name, table)) = path.split_last() else { continue };
            let candidates = all.0.iter().enumerate().filter(|(_, named)| named.is_of(table));
            let positions: Vec<_> =
                named(name, candidates, |(_, named)| &named.name).iter().map(|(at, _)| *at).collect();
            if positions.is_empty() {
                all.require(&path)?;
            }
            positions.into_iter().rev().for_each(|position| _ = all.0.remove(position));
        }
        if let Some(IlikeSelectItem { pattern }) = opt_ilike {
            let names = StringArray::from_iter_values(all.0.iter().map(|named| &named.name));
            let matches = ilike(&names, &StringArray::new_scalar(pattern))?;
            all.0 = all
                .0
                .into_iter()
                .zip(matches.values())
                .filter(|(_, matches)| *matches)
                .map(|(named, _)| named)
                .collect();
        }

        let mut items: Vec<Item> = all.0.iter().cloned().map(Item::from).collect();
        for element in opt_replace.iter().flat_map(|replace| &replace.items) {
            let ReplaceSelectElement { expr, column_name, as_keyword: _ } = element.as_ref();
            let item = &mut items[all.require(std::slice::from_ref(column_name))?];
            (item.table, item.value) = (None, self.value(expr)?);
        }
        let renames = match opt_rename {
            Some(RenameSelectItem::Single(rename)) => std::slice::from_ref(rename),
            Some(RenameSelectItem::Multiple(renames)) => renames,
            None => &[],
        };
        for IdentWithAlias { ident, alias } in renames {
            let item = &mut items[all.require(std::slice::from_ref(ident))?];
            (item.table, item.name) = (None, normalised(alias));
        }
        Ok(items)
    }
}
