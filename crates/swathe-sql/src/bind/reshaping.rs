//! PIVOT and UNPIVOT, both as statements and after a table.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{ScalarValue, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Case, Expr, JoinType, LogicalPlan, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, GroupByExpr, Ident, PivotValueSource};
use swathe_core::fail;

use super::expression::row_of;
use super::grouping::Groups;
use super::items::Item;
use super::scope::{Block, Clause};
use super::{Binder, Relation, normalised};
use crate::columns::replace_columns;
use crate::nodes::{limit, stands_alone};

/// The most columns that a PIVOT makes. Each is an aggregate over every row.
const MAX_PIVOTED: usize = 1000;

type Aliased<'a> = (&'a ast::Expr, Option<&'a Ident>);
/// The name of a column, and the condition that its rows meet.
type Heading = (String, Expr);

impl Binder<'_> {
    /// `table PIVOT (aggregates FOR keys IN (values))`.
    pub(super) fn pivot_table(
        &mut self,
        input: Relation,
        aggregates: &[ExprWithAlias],
        keys: &[ast::Expr],
        values: &PivotValueSource,
    ) -> Result<Relation> {
        let aggregates = Vec::from_iter(aggregates.iter().map(|one| (&one.expr, one.alias.as_ref())));
        self.within(Block::new(input.scope.clone(), Clause::Select), |binder| {
            let keys = keys.iter().map(|key| binder.value(key)).collect::<Result<Vec<_>>>()?;
            let headings = match values {
                PivotValueSource::List(values) => values
                    .iter()
                    .map(|value| binder.heading(&keys, (&value.expr, value.alias.as_ref())))
                    .collect::<Result<_>>()?,
                PivotValueSource::Any(order) if order.is_empty() => binder.found_headings(&input.plan, &keys)?,
                _ => return not_impl_err!("a subquery or ORDER BY for the values of a PIVOT; write IN (ANY)"),
            };
            binder.pivot(input, &keys, headings, &aggregates, &[])
        })
    }

    /// `PIVOT table ON keys USING aggregates GROUP BY groups`. Each combination of the keys' values gets a column.
    pub(super) fn pivot_statement(
        &mut self,
        input: Relation,
        on: &[&ast::Expr],
        aggregates: &[Aliased],
        groups: &GroupByExpr,
    ) -> Result<Relation> {
        self.within(Block::new(input.scope.clone(), Clause::Select), |binder| {
            let (mut keys, mut headings): (_, Option<Vec<Heading>>) = (Vec::new(), None);
            for written in on {
                let (key, values) = match written {
                    ast::Expr::InList { expr, list, negated: false } => ([binder.value(expr)?], Some(list)),
                    key => ([binder.value(key)?], None),
                };
                let own = match values {
                    Some(values) => {
                        values.iter().map(|value| binder.heading(&key, (value, None))).collect::<Result<_>>()?
                    }
                    None => binder.found_headings(&input.plan, &key)?,
                };
                let both = |(first, a): &Heading, (second, b): &Heading| {
                    (format!("{first}_{second}"), a.clone().and(b.clone()))
                };
                let pairs = |earlier: Vec<Heading>| {
                    earlier.iter().flat_map(|a| own.iter().map(|b| both(a, b))).take(MAX_PIVOTED + 1).collect()
                };
                headings = Some(headings.map(pairs).unwrap_or(own));
                keys.extend(key);
            }
            let groups = if let GroupByExpr::Expressions(groups, _) = groups { &groups[..] } else { &[] };
            binder.pivot(input, &keys, headings.unwrap_or_default(), aggregates, groups)
        })
    }

    /// A bare word among the values is text.
    fn heading(&mut self, keys: &[Expr], (written, alias): Aliased) -> Result<Heading> {
        let constant = |written: &ast::Expr| match written {
            ast::Expr::Identifier(word) => Ok(word.value.as_str().into()),
            _ => self.constant(written, "a value of a PIVOT").and_then(|value| self.evaluate(value)),
        };
        let values = row_of(written).into_iter().map(constant).collect::<Result<Vec<ScalarValue>>>()?;
        let (name, condition) = self.heading_for(keys, values)?;
        Ok((alias.map_or(name, normalised), condition))
    }

    fn heading_for(&self, keys: &[Expr], values: Vec<ScalarValue>) -> Result<Heading> {
        if keys.len() != values.len() {
            return plan_err!("a PIVOT on {} columns is given a row of {} values", keys.len(), values.len());
        }
        let shown = |value: &ScalarValue| {
            Ok(if value.is_null() { "NULL".into() } else { array_value_to_string(&value.to_array()?, 0)? })
        };
        let name = values.iter().map(shown).collect::<Result<Vec<_>>>()?.join("_");
        let has_it = |(key, value): (&Expr, ScalarValue)| match value.is_null() {
            true => Ok(key.clone().is_null()),
            false => self.compare([key.clone(), lit(value)], Operator::Eq),
        };
        let conditions = keys.iter().zip(values).map(has_it).collect::<Result<Vec<_>>>()?;
        Ok((name, conditions.into_iter().reduce(Expr::and).unwrap_or(lit(true))))
    }

    /// One for each value of `keys` that is not NULL, in order. It takes a query of its own to find them.
    fn found_headings(&mut self, rows: &LogicalPlan, keys: &[Expr]) -> Result<Vec<Heading>> {
        if let Some(found) = self.previews.pop_front() {
            let values = |row| {
                found.columns().iter().map(|column| ScalarValue::try_from_array(column, row)).collect::<Result<_>>()
            };
            return (0..found.num_rows()).map(|row| self.heading_for(keys, values(row)?)).collect();
        }
        let mut values = keys.to_vec();
        let rows = self.compute(rows.clone(), values.iter_mut().collect())?;
        let (rows, columns) = self.columns.project_anew(rows, values)?;
        let columns = || columns.iter().cloned().map(Expr::from);
        let distinct = self.columns.distinct(self.columns.filter(rows, columns().map(Expr::is_not_null))?)?;
        let sorted = self.columns.sort(distinct, columns().map(|key| key.sort(true, false)).collect())?;
        self.wanted_preview = Some(limit(sorted, None, Some(lit(MAX_PIVOTED as i64 + 1)))).filter(stands_alone);
        plan_err!("a PIVOT that reads the query around it needs its values, as in ON k IN (1, 2)")
    }

    /// With no `groups`, the rows are grouped by every column that is not otherwise used.
    fn pivot(
        &mut self,
        input: Relation,
        keys: &[Expr],
        headings: Vec<Heading>,
        aggregates: &[Aliased],
        groups: &[ast::Expr],
    ) -> Result<Relation> {
        if headings.len() * aggregates.len() > MAX_PIVOTED {
            return fail!(
                LimitExceeded,
                "the PIVOT makes more than {MAX_PIVOTED} columns, which is the limit; filter its values"
            );
        }
        let values = aggregates.iter().map(|(written, _)| self.value(written)).collect::<Result<Vec<_>>>()?;
        let calls = std::mem::take(&mut self.block()?.aggregates);
        let mut items = Vec::new();
        for group in groups {
            items.extend(self.item(group, None)?);
        }
        if groups.is_empty() {
            let used = self.columns_behind(keys.iter().chain(calls.iter().map(|(_, call)| call)));
            items.extend(
                input
                    .scope
                    .0
                    .into_iter()
                    .filter(|named| !named.is_hidden && !used.contains(&named.column))
                    .map(Item::from),
            );
        }
        let groups = Groups::by(items.iter().map(|item| item.value.clone()).collect());
        for (heading, condition) in headings {
            let mut own = HashMap::new();
            for (column, mut call) in calls.clone() {
                if let Expr::AggregateFunction(call) = &mut call {
                    call.params.filter =
                        Some(Box::new(call.params.filter.take().into_iter().fold(condition.clone(), |a, b| a.and(*b))));
                }
                let copy = self.columns.copy(&column)?;
                own.insert(column, Expr::from(copy.clone()));
                self.block()?.aggregates.push((copy, call));
            }
            for (value, (written, alias)) in values.iter().zip(aggregates) {
                let suffix = alias.map(normalised).or((aggregates.len() > 1).then(|| written.to_string()));
                let name = suffix.map_or(heading.clone(), |suffix| format!("{heading}_{suffix}"));
                items.push(Item {
                    table: None,
                    name,
                    value: replace_columns(value.clone(), |column| own.get(column).cloned())?,
                });
            }
        }
        if items.is_empty() || calls.is_empty() {
            return plan_err!("a PIVOT needs an aggregate, and some value or group to make a column of");
        }
        let plan = self.aggregate(input.plan, groups, items.iter_mut().map(|item| &mut item.value).collect())?;
        self.table_of(plan, items)
    }

    /// A row for each row and each of `folded`, which is a column or a row of as many as there are `values`.
    pub(super) fn unpivot(
        &mut self,
        input: Relation,
        folded: &[Aliased],
        (name, values): (&ast::Expr, &ast::Expr),
        keeps_nulls: bool,
    ) -> Result<Relation> {
        let named = |written: &ast::Expr| match written {
            ast::Expr::Identifier(name) => Ok(normalised(name)),
            other => plan_err!("{other} is no name for a column"),
        };
        let names = row_of(values).into_iter().map(named).collect::<Result<Vec<_>>>()?;
        self.within(Block::new(input.scope.clone(), Clause::Plain("UNPIVOT")), |binder| {
            let (mut labels, mut cells) = (Vec::new(), vec![Vec::new(); names.len()]);
            for (written, alias) in folded {
                let mut items = Vec::new();
                for part in row_of(written) {
                    items.extend(binder.item(part, None)?);
                }
                if names.len() > 1 && items.len() != names.len() {
                    return plan_err!("{written} is not a row of {} columns", names.len());
                }
                for row in items.chunks(names.len()) {
                    labels.push(alias.map_or_else(
                        || Vec::from_iter(row.iter().map(|item| item.name.as_str())).join("_"),
                        |alias| alias.value.clone(),
                    ));
                    cells.iter_mut().zip(row).for_each(|(cells, item)| cells.push(item.value.clone()));
                }
            }
            let used = binder.columns_behind(cells.iter().flatten());
            let mut items = Vec::from_iter(
                input
                    .scope
                    .0
                    .into_iter()
                    .filter(|named| !named.is_hidden && !used.contains(&named.column))
                    .map(Item::from),
            );
            let columns = [
                binder.columns.add_typed("position", DataType::Int32),
                binder.columns.add_typed("label", DataType::Utf8),
            ];
            let rows =
                labels.into_iter().zip(0_i32..).map(|(label, position)| vec![lit(position), lit(label)]).collect();
            let plan = binder.columns.join(binder.columns.values(&columns, rows)?, input.plan, JoinType::Inner, [])?;
            let [position, label] = columns.map(Expr::from);
            items.push(Item { table: None, name: named(name)?, value: label });
            for (name, cells) in names.iter().zip(cells) {
                let cases = (0_i32..)
                    .zip(binder.unified(cells, "UNPIVOT")?.0)
                    .map(|(at, cell)| (Box::new(lit(at)), Box::new(cell)));
                let value = Expr::Case(Case::new(Some(Box::new(position.clone())), cases.collect(), None));
                items.push(Item { table: None, name: name.clone(), value });
            }
            let Relation { plan, scope } = binder.table_of(plan, items)?;
            let has_value =
                scope.columns().into_iter().rev().take(names.len()).map(|column| Expr::from(column).is_not_null());
            Ok(Relation {
                plan: binder.columns.filter(plan, has_value.reduce(Expr::or).filter(|_| !keeps_nulls))?,
                scope,
            })
        })
    }
}
