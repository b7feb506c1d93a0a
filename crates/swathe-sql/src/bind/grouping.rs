//! GROUP BY, and what may be computed above it.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Case, Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};
use swathe_core::fail;

use super::Binder;
use super::deferred::Deferred;
use super::grouping_sets::Sets;
use super::items::Item;
use super::order::item_at;
use super::scope::Clause;
use crate::nodes::{Output, outer_columns, with_outer_columns};

/// The most grouping sets in one GROUP BY, as in PostgreSQL.
const MAX_SETS: usize = 4096;

pub(super) struct Groups {
    keys: Vec<Expr>,
    sets: Sets,
}

impl Default for Groups {
    fn default() -> Self {
        Self { keys: Vec::new(), sets: vec![Vec::new()] }
    }
}

impl Groups {
    pub fn by(keys: Vec<Expr>) -> Self {
        Self { sets: vec![(0..keys.len()).collect()], keys }
    }

    fn position(&mut self, key: Expr) -> usize {
        self.keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}

fn product(left: &Sets, right: &Sets) -> Result<Sets> {
    if left.len() * right.len() > MAX_SETS {
        return fail!(LimitExceeded, "GROUP BY has more than {MAX_SETS} grouping sets, which is the limit");
    }
    Ok(left.iter().flat_map(|first| right.iter().map(move |second| [&first[..], second].concat())).collect())
}

fn rollup(parts: &Sets) -> Sets {
    (0..=parts.len()).rev().map(|kept| parts[..kept].concat()).collect()
}

fn cube(parts: &Sets) -> Result<Sets> {
    parts.iter().try_fold(vec![Vec::new()], |sets, part| product(&sets, &vec![part.clone(), Vec::new()]))
}

impl Binder<'_> {
    /// `None` if there is no GROUP BY.
    pub(super) fn group_by(&mut self, group_by: Option<&GroupByExpr>, items: &[Item]) -> Result<Option<Groups>> {
        self.block()?.clause = Clause::GroupBy;
        let mut groups = Groups::default();
        let modifiers = match group_by {
            None => return Ok(None),
            Some(GroupByExpr::Expressions(keys, modifiers)) if keys.is_empty() && modifiers.is_empty() => {
                return Ok(None);
            }
            Some(GroupByExpr::Expressions(keys, modifiers)) => {
                for key in keys {
                    let own = self.sets_of(key, items, &mut groups)?;
                    groups.sets = product(&groups.sets, &own)?;
                }
                modifiers
            }
            Some(GroupByExpr::All(modifiers)) => {
                for Item { value, .. } in items.iter().filter(|item| item.value.any_column_refs()) {
                    if self.check_plain(value, "").is_ok() {
                        let position = groups.position(value.clone());
                        groups.sets[0].push(position);
                    }
                }
                modifiers
            }
        };
        for modifier in modifiers {
            let [plain] = &groups.sets[..] else {
                return not_impl_err!("{modifier} together with other grouping sets");
            };
            let parts = plain.iter().map(|key| vec![*key]).collect();
            groups.sets = match modifier {
                GroupByWithModifier::Rollup => rollup(&parts),
                GroupByWithModifier::Cube => cube(&parts)?,
                GroupByWithModifier::GroupingSets(sets) => self.sets_of(sets, items, &mut groups)?,
                GroupByWithModifier::Totals => return not_impl_err!("WITH TOTALS; use ROLLUP"),
            };
        }
        groups.keys.iter().try_for_each(|key| self.check_plain(key, "GROUP BY"))?;
        self.block()?.group_keys = groups.keys.clone();
        Ok(Some(groups))
    }

    fn sets_of(&mut self, element: &ast::Expr, items: &[Item], groups: &mut Groups) -> Result<Sets> {
        let mut all_of = |binder: &mut Self, elements: &[ast::Expr]| {
            elements.iter().try_fold(vec![Vec::new()], |sets, one| product(&sets, &binder.sets_of(one, items, groups)?))
        };
        let mut each_of = |binder: &mut Self, lists: &[Vec<ast::Expr>]| {
            lists.iter().map(|list| all_of(binder, list)).collect::<Result<Vec<_>>>().map(|sets| sets.concat())
        };
        match element {
            ast::Expr::GroupingSets(lists) => each_of(self, lists),
            ast::Expr::Rollup(lists) => Ok(rollup(&each_of(self, lists)?)),
            ast::Expr::Cube(lists) => cube(&each_of(self, lists)?),
            ast::Expr::Tuple(keys) => each_of(self, std::slice::from_ref(keys)),
            key => {
                let key = match item_at(key, items)? {
                    Some(item) => item.value.clone(),
                    None => self.value(key)?,
                };
                Ok(vec![vec![groups.position(key)]])
            }
        }
    }

    /// Groups `plan`, and makes the expressions `above` read the groups.
    pub(super) fn aggregate(
        &mut self,
        plan: LogicalPlan,
        mut groups: Groups,
        above: Vec<&mut Expr>,
    ) -> Result<LogicalPlan> {
        self.add_dependent_keys(&mut groups, &above);
        let (mut keys, mut calls) = (groups.keys.clone(), std::mem::take(&mut self.block()?.aggregates));
        let input = self.compute(plan, keys.iter_mut().chain(calls.iter_mut().map(|(_, call)| call)).collect())?;
        if calls.is_empty() && groups.sets.iter().any(Vec::is_empty) {
            calls.push((self.columns.add_typed("rows", DataType::Int64), count(lit(1_i64))));
        }
        let mut outputs = Vec::new();
        for key in keys {
            let column = match key.try_as_col() {
                Some(own) if groups.sets.len() == 1 && input.schema().has_column(own) => own.clone(),
                Some(own) => self.columns.copy(own)?,
                None => self.columns.add_for(&self.columns.default_name(&key)?, &key)?,
            };
            outputs.push((column, key));
        }
        let grouped: Vec<Output> = outputs.iter().map(|(column, _)| column.clone()).zip(groups.keys.clone()).collect();
        let (plan, set) = match groups.sets.len() {
            1 => (self.columns.aggregate(input, outputs, calls)?, lit(0_i32)),
            _ => self.roll_up(input, outputs, calls, &groups.sets)?,
        };
        let groupings = std::mem::take(&mut self.block()?.groupings);
        let groupings = groupings.into_iter().map(|(column, of)| Ok((column, grouping(&of, &groups, &set)?)));
        let plan = self.columns.extend(plan, groupings.collect::<Result<Vec<_>>>()?)?;
        for value in above {
            self.read_groups(value, &grouped)?;
        }
        Ok(plan)
    }

    /// A table's other columns can be selected where its primary key is among the keys.
    fn add_dependent_keys(&self, groups: &mut Groups, above: &[&mut Expr]) {
        let read = self.columns_behind(above.iter().map(|value| &**value));
        for (key, columns) in &self.primary_keys {
            if groups.sets.len() == 1 && key.iter().all(|column| groups.keys.contains(&column.clone().into())) {
                for column in columns.iter().filter(|column| read.contains(column)) {
                    let position = groups.position(column.clone().into());
                    groups.sets[0].push(position);
                }
            }
        }
    }

    /// Replaces each key in `value` by its column, and fails if a column of the ungrouped rows is left.
    fn read_groups(&mut self, value: &mut Expr, keys: &[Output]) -> Result<()> {
        // A constant is a key only as a whole. Within an expression it may be a function's setting.
        let whole = keys.iter().find(|(_, key)| key == value).map(|(column, _)| Expr::from(column.clone()));
        let replace = |part: Expr| {
            if let Some((column, _)) = keys.iter().find(|(_, key)| *key == part && key.any_column_refs()) {
                return Ok(Transformed::new(column.clone().into(), true, TreeNodeRecursion::Jump));
            }
            if let Expr::Column(column) = &part {
                self.check_grouped(column)?;
                if let Some(mut deferred) = self.deferred.get(column).cloned() {
                    self.deferred_reads_groups(&mut deferred, keys)?;
                    self.deferred.insert(column.clone(), deferred);
                }
            }
            Ok(Transformed::no(part))
        };
        *value = whole.map_or_else(|| std::mem::take(value).transform_down(replace).data(), Ok)?;
        Ok(())
    }

    fn deferred_reads_groups(&mut self, deferred: &mut Deferred, keys: &[Output]) -> Result<()> {
        deferred.operands_mut().into_iter().try_for_each(|operand| self.read_groups(operand, keys))?;
        if let Deferred::Subquery { plan, .. } = deferred {
            let mut others = HashMap::new();
            for column in outer_columns(plan) {
                match keys.iter().find(|(_, key)| key.try_as_col() == Some(&column)) {
                    Some((key, _)) => _ = others.insert(column, key.clone()),
                    None => self.check_grouped(&column)?,
                }
            }
            *plan = with_outer_columns(std::mem::take(plan), &others)?;
        }
        Ok(())
    }

    fn check_grouped(&mut self, column: &Column) -> Result<()> {
        if self.block()?.scope.0.iter().any(|named| named.column == *column) {
            return plan_err!("{} must be in GROUP BY, or inside an aggregate", self.columns.label(column));
        }
        Ok(())
    }
}

/// The value of `grouping(arguments)`: a bit for each argument, which is set where the row's set lacks that key.
fn grouping(arguments: &[Expr], groups: &Groups, set: &Expr) -> Result<Expr> {
    let position = |argument| groups.keys.iter().position(|key| key == argument);
    let Some(positions) =
        arguments.iter().map(position).collect::<Option<Vec<_>>>().filter(|all| (1..32).contains(&all.len()))
    else {
        return plan_err!("grouping() takes from 1 to 31 keys of the GROUP BY");
    };
    let bits =
        |own: &Vec<usize>| lit(positions.iter().fold(0_i32, |bits, key| bits << 1 | i32::from(!own.contains(key))));
    let cases = (0_i32..).zip(&groups.sets).map(|(number, own)| (Box::new(lit(number)), Box::new(bits(own))));
    Ok(Expr::Case(Case::new(Some(Box::new(set.clone())), cases.collect(), None)))
}
