//! Turns a recipe into a plan. Each lookup table that is needed becomes a left join, and other steps become
//! expressions.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, ident, lit,
};
use datafusion::sql::sqlparser::ast::{self, Ident};
use swathe_core::fail;
use swathe_table::find_name;

use crate::Stored;
use crate::hashes::{HashKind, function};
use crate::host::{ExpressionBinder, quoted, scan};
use crate::recipe::{DRAW, Recipe, Step, constant_value, parse_sql, steps_in};

/// A plan of the input rows, joined with every lookup table that some expressions need.
pub(crate) struct AppliedRecipe<'a> {
    state: &'a SessionState,
    pub plan: LogicalPlan,
    values: HashMap<String, Expr>,
    /// The name and type of each entry of `values`.
    fields: Vec<Field>,
}

impl<'a> AppliedRecipe<'a> {
    pub async fn new(
        state: &'a SessionState,
        recipe: &Recipe,
        files: &str,
        rows: LogicalPlan,
        training: bool,
        needs: &[&str],
    ) -> Result<Self> {
        let (mut order, mut seen) = (Vec::new(), HashSet::new());
        // A fold is drawn before any join can add or reorder columns.
        needs.iter().for_each(|sql| in_order(recipe, sql, training, &mut seen, &mut order));
        order.sort_by_key(|(name, _)| *name != DRAW);
        let mut applied = Self { state, plan: rows, values: HashMap::new(), fields: Vec::new() };
        for (name, step) in order {
            let value = match step {
                Step::Value(sql) => applied.expr(sql)?,
                Step::Either(fitted, other) => applied.expr(if training { fitted } else { other })?,
                Step::Constant(data_type, text) => lit(constant_value(data_type, text)?),
                Step::Draw { .. } if applied.plan.schema().has_column_with_unqualified_name(DRAW) => continue,
                Step::Draw { columns, numbered } => applied.draw(columns, *numbered)?,
                Step::Lookup(keys) => {
                    applied.join(name, keys, scan(state, &format!("{files}/{}", table_name(name)), name).await?)?;
                    continue;
                }
            };
            applied.fields.push(Field::new(name, value.get_type(applied.plan.schema())?, true));
            applied.values.insert(name.to_string(), value);
        }
        Ok(applied)
    }

    /// Returns a plan that computes `columns` from `rows`. Each column is given as its name and its SQL.
    pub async fn select(
        state: &'a SessionState,
        recipe: &Recipe,
        files: &str,
        rows: LogicalPlan,
        training: bool,
        columns: &[(String, String)],
    ) -> Result<LogicalPlan> {
        let needs: Vec<_> = columns.iter().map(|(_, sql)| sql.as_str()).collect();
        let applied = Self::new(state, recipe, files, rows, training, &needs).await?;
        let columns =
            columns.iter().map(|(name, sql)| Ok(applied.expr(sql)?.alias(name))).collect::<Result<Vec<_>>>()?;
        LogicalPlanBuilder::new(applied.plan).project(columns)?.build()
    }

    pub fn expr(&self, sql: &str) -> Result<Expr> {
        let steps = DFSchema::from_unqualified_fields(Fields::from(self.fields.clone()), HashMap::new())?;
        let schema = self.plan.schema().join(&steps)?;
        let mut parsed = parse_sql(sql);
        // A column's name may differ in case from its name in the training rows.
        let rename = |expr: &mut ast::Expr| {
            if let ast::Expr::Identifier(name) = expr
                && !schema.has_column_with_unqualified_name(&name.value)
            {
                let found =
                    find_name(self.plan.schema().fields().iter().map(|field| field.name().as_str()), &name.value);
                *name = found.map_or(name.clone(), |found| Ident::with_quote('"', found));
            }
            std::ops::ControlFlow::<()>::Continue(())
        };
        let _ = parsed.as_mut().map(|parsed| ast::visit_expressions_mut(parsed, rename));
        // A stored recipe means what DataFusion makes of it, which no change to Swathe's SQL alters. Only what DataFusion
        // does not know goes to the binder.
        let plain = parsed.and_then(|expr| {
            self.state.create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr, alias: None }, &schema)
        });
        // DataFusion parses operators that it cannot run, and does not look below a cast for a type.
        let lacks_type =
            |part: &Expr| Ok(matches!(part, Expr::BinaryExpr(_)) && part.get_type(&schema).map(|_| false)?);
        let plain = plain.and_then(|expr| expr.get_type(&schema).and(expr.exists(lacks_type)).map(|_| expr));
        let expr = match (plain, self.state.config().get_extension::<ExpressionBinder>()) {
            (Err(error), Some(binder)) => binder.0(self.state, sql, &schema)
                .map_err(|own| if matches!(error.find_root(), DataFusionError::SchemaError(..)) { error } else { own })?
                .unalias(),
            (plain, _) => plain?,
        };
        let resolve = |expr| match expr {
            Expr::Column(column) if self.values.contains_key(&column.name) => {
                Ok(Transformed::yes(self.values[&column.name].clone()))
            }
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_) => {
                plan_err!(
                    "a feature is made from its own row alone, and {sql} is not; put it in the query, or use group_mean and the like"
                )
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(expr.transform_up(resolve)?.data)
    }

    fn join(&mut self, name: &str, keys: &[String], table: LogicalPlan) -> Result<()> {
        let own = |column: &str| format!("{name}.{column}");
        let columns: Vec<_> = table
            .schema()
            .columns()
            .into_iter()
            .map(|column| Expr::from(column.clone()).alias(own(&column.name)))
            .collect();
        let table = LogicalPlanBuilder::new(table).project(columns)?.build()?;
        let same = |(position, key): (usize, &String)| {
            Ok(binary_expr(self.expr(key)?, Operator::IsNotDistinctFrom, ident(own(&format!("k{position}")))))
        };
        let on = keys.iter().enumerate().map(same).collect::<Result<Vec<_>>>()?;
        self.plan = LogicalPlanBuilder::new(self.plan.clone()).join_on(table, JoinType::Left, on)?.build()?;
        Ok(())
    }

    /// Returns the hash that decides a row's fold. Identical rows are interchangeable, so numbering them does not make
    /// the result depend on the order of the rows.
    fn draw(&mut self, columns: &[String], numbered: bool) -> Result<Expr> {
        let mut values = columns.iter().map(|name| self.expr(&quoted(name))).collect::<Result<Vec<_>>>()?;
        if numbered {
            let number = row_number().partition_by(values.clone()).build()?;
            values.push(Column::from_name(number.schema_name().to_string()).into());
            self.plan = LogicalPlanBuilder::new(self.plan.clone()).window([number])?.build()?;
        }
        // A split is unlikely to use this seed. If it did, its rows would all fall in a few folds.
        Ok(function(HashKind::Draw).call(values.into_iter().chain([lit(0x9E37_79B9_i64)]).collect()))
    }
}

impl Stored {
    /// Computes the features of `rows`. Set `training` if they are the training rows, to get out-of-fold encodings.
    /// The columns of `rows` that `keep` names come first.
    pub async fn transform(
        &self,
        state: &SessionState,
        rows: LogicalPlan,
        training: bool,
        keep: &[String],
    ) -> Result<LogicalPlan> {
        let (features, mut columns) = (&self.description.features, Vec::new());
        for name in kept_columns(&rows, keep)?.into_iter().map(|column| column.name) {
            match features.outputs.iter().find(|output| output.name == name) {
                None => columns.push((name.clone(), quoted(&name))),
                Some(output)
                    if [name.clone(), quoted(&name)].iter().any(|plain| plain.eq_ignore_ascii_case(&output.sql)) => {}
                Some(_) => {
                    return plan_err!(
                        "keep names \"{name}\", and so does a feature; keep a copy of it under another name"
                    );
                }
            }
        }
        columns.extend(features.outputs.iter().map(|output| (output.name.clone(), output.sql.clone())));
        AppliedRecipe::select(state, features, &self.files, rows, training, &columns).await
    }
}

/// The columns of `rows` with these names, in any letter case.
pub(crate) fn kept_columns(rows: &LogicalPlan, names: &[String]) -> Result<Vec<Column>> {
    let column = |name: &String| match find_name(rows.schema().fields().iter().map(|field| field.name().as_str()), name)
    {
        Some(found) => Ok(rows.schema().qualified_field_with_unqualified_name(found)?.into()),
        None => fail!(NotFound, "there is no column \"{name}\""),
    };
    names.iter().map(column).collect()
}

/// Returns the folder name of a lookup step. Scans ignore folders whose names start with `_`.
pub(super) fn table_name(step: &str) -> &str {
    step.trim_start_matches('_')
}

/// Adds the steps that `sql` needs, each after those that it needs itself.
fn in_order<'a>(
    recipe: &'a Recipe,
    sql: &str,
    training: bool,
    seen: &mut HashSet<&'a str>,
    order: &mut Vec<(&'a str, &'a Step)>,
) {
    for (name, step) in steps_in(sql).filter_map(|name| recipe.steps.get_key_value(name)) {
        if seen.insert(name) {
            let needs = match step {
                Step::Value(sql) => std::slice::from_ref(sql),
                Step::Either(fitted, other) => std::slice::from_ref(if training { fitted } else { other }),
                Step::Lookup(keys) => keys,
                Step::Constant(..) | Step::Draw { .. } => &[],
            };
            needs.iter().for_each(|sql| in_order(recipe, sql, training, seen, order));
            order.push((name, step));
        }
    }
}
