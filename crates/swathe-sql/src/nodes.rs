//! Makes the nodes of a logical plan from expressions over [`Columns`], and reads them back.
//!
//! A column that a node's inputs do not have must be of an enclosing query. It becomes an outer reference here, and a
//! plain column again in [`outputs`] and [`plain`], so no other code tells the two apart.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ExprSchema, NullEquality, ScalarValue};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    EmptyRelation, Expr, ExprSchemable, Filter, Join, JoinConstraint, JoinType, Limit, LogicalPlan, Sort, SortExpr,
    Union, Values, Window, WindowFrame, WindowUDF, lit,
};
use swathe_core::wide;

use crate::columns::{Columns, replace_columns};

/// A column, and the value that a node gives it.
pub(crate) type Output = (Column, Expr);

/// The names of the columns of `plan`.
pub(crate) fn names_of(plan: &LogicalPlan) -> HashSet<&str> {
    plan.schema().fields().iter().map(|field| field.name().as_str()).collect()
}

pub(crate) fn passed_on(column: Column) -> Output {
    (column.clone(), column.into())
}

/// One row of no columns.
pub(crate) fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

pub(crate) fn limit(input: LogicalPlan, skip: Option<Expr>, fetch: Option<Expr>) -> LogicalPlan {
    match (skip, fetch) {
        (None, None) => input,
        (skip, fetch) => {
            LogicalPlan::Limit(Limit { skip: skip.map(Box::new), fetch: fetch.map(Box::new), input: Arc::new(input) })
        }
    }
}

/// All rows of `branches`, which have the same columns.
pub(crate) fn union_all(mut branches: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if branches.len() == 1 {
        return Ok(branches.remove(0));
    }
    Union::try_new_with_loose_types(branches.into_iter().map(Arc::new).collect()).map(LogicalPlan::Union)
}

/// `value` from a node, with no alias and no outer reference.
pub(crate) fn plain(value: &Expr) -> Result<Expr> {
    let strip = |part| match part {
        Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(column.into())),
        other => Ok(Transformed::no(other)),
    };
    value.clone().unalias().transform_up(strip).data()
}

/// `values`, each with its column. Those start at `first` among the columns of `node`.
pub(crate) fn outputs(node: &LogicalPlan, first: usize, values: &[Expr]) -> Result<Vec<Output>> {
    let columns = node.schema().iter().skip(first).map(Column::from);
    columns.zip(values).map(|(column, value)| Ok((column, plain(value)?))).collect()
}

/// The columns of enclosing queries that `plan` reads.
pub(crate) fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let mut found = Vec::new();
    let mut note = |part: &Expr| {
        match part {
            Expr::OuterReferenceColumn(_, column) if !found.contains(column) => found.push(column.clone()),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    };
    let _ = plan.apply(|node| node.apply_expressions(|value| value.apply(&mut note)));
    found
}

/// Whether `plan` can be run before the rest of its statement: it reads no enclosing query, nor the rows that a
/// recursive query around it has so far.
pub(crate) fn stands_alone(plan: &LogicalPlan) -> bool {
    let walk = plan.apply(|node| {
        Ok(match node {
            LogicalPlan::RecursiveQuery(_) => TreeNodeRecursion::Jump,
            LogicalPlan::TableScan(scan) if source_as_provider(&scan.source)?.is::<CteWorkTable>() => {
                TreeNodeRecursion::Stop
            }
            _ => TreeNodeRecursion::Continue,
        })
    });
    matches!(walk, Ok(TreeNodeRecursion::Continue | TreeNodeRecursion::Jump)) && outer_columns(plan).is_empty()
}

/// `plan`, reading other columns of an enclosing query.
pub(crate) fn with_outer_columns(plan: LogicalPlan, others: &HashMap<Column, Column>) -> Result<LogicalPlan> {
    let rename = |part| match part {
        Expr::OuterReferenceColumn(field, column) if others.contains_key(&column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field, others[&column].clone())))
        }
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up(|node| node.map_expressions(|value| value.transform_up(rename))).data()
}

/// A call of a ranking function, such as `rank`.
pub(crate) fn ranking(function: Arc<WindowUDF>, partition_by: Vec<Expr>, order_by: Vec<SortExpr>) -> Expr {
    let mut call = WindowFunction::new(function, Vec::new());
    call.params.window_frame = WindowFrame::new((!order_by.is_empty()).then_some(false));
    (call.params.partition_by, call.params.order_by) = (partition_by, order_by);
    call.into()
}

impl Columns {
    fn within(&self, value: Expr, inputs: &HashSet<&str>) -> Result<Expr> {
        replace_columns(value, |column| {
            let field = self.field_from_column(column).ok().filter(|_| !inputs.contains(column.name.as_str()))?;
            Some(Expr::OuterReferenceColumn(Arc::clone(field), column.clone()))
        })
    }

    fn named(&self, outputs: impl IntoIterator<Item = Output>, input: &LogicalPlan) -> Result<Vec<Expr>> {
        let inputs = names_of(input);
        let name = |(column, value): Output| {
            let value = self.within(value, &inputs)?;
            // DataFusion splits a DISTINCT aggregate in two only if it has no alias.
            let has_name = match &value {
                Expr::Column(own) => *own == column,
                Expr::AggregateFunction(_) => !value.contains_outer() && value.schema_name().to_string() == column.name,
                _ => false,
            };
            Ok(if has_name { value } else { value.alias_qualified(column.relation, column.name) })
        };
        outputs.into_iter().map(name).collect()
    }

    pub fn project(&self, input: LogicalPlan, outputs: impl IntoIterator<Item = Output>) -> Result<LogicalPlan> {
        let values = self.named(outputs, &input)?;
        let own = input.schema().columns();
        if values.iter().map(Expr::try_as_col).eq(own.iter().map(Some)) {
            return Ok(input);
        }
        wide::projection(values, Arc::new(input))
    }

    /// `input` with more columns.
    pub fn extend(&self, input: LogicalPlan, more: impl IntoIterator<Item = Output>) -> Result<LogicalPlan> {
        let kept = input.schema().columns();
        self.project(input, kept.into_iter().map(passed_on).chain(more))
    }

    /// `values` as new columns, and nothing else.
    pub fn project_anew(&mut self, input: LogicalPlan, values: Vec<Expr>) -> Result<(LogicalPlan, Vec<Column>)> {
        let mut columns = Vec::new();
        for value in &values {
            let name = value.try_as_col().map_or("value".into(), |column| self.label(column).name);
            columns.push(self.add_for(&name, value)?);
        }
        Ok((self.project(input, columns.iter().cloned().zip(values))?, columns))
    }

    pub fn filter(&self, input: LogicalPlan, conditions: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
        let Some(condition) = conjunction(conditions) else { return Ok(input) };
        let condition = self.within(condition, &names_of(&input))?;
        Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter)
    }

    pub fn join(
        &self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        conditions: impl IntoIterator<Item = Expr>,
    ) -> Result<LogicalPlan> {
        let inputs = names_of(&left).into_iter().chain(names_of(&right)).collect();
        // DataFusion takes a join with no condition for a cross join, whatever its kind.
        let condition = conjunction(conditions).or((kind != JoinType::Inner).then(|| lit(true)));
        let condition = condition.map(|condition| self.within(condition, &inputs)).transpose()?;
        let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNothing);
        Join::try_new(left, right, Vec::new(), condition, kind, JoinConstraint::On, nulls, false).map(LogicalPlan::Join)
    }

    pub fn aggregate(
        &self,
        input: LogicalPlan,
        keys: impl IntoIterator<Item = Output>,
        calls: impl IntoIterator<Item = Output>,
    ) -> Result<LogicalPlan> {
        let (keys, calls) = (self.named(keys, &input)?, self.named(calls, &input)?);
        wide::aggregate(Arc::new(input), keys, calls)
    }

    pub fn distinct(&self, input: LogicalPlan) -> Result<LogicalPlan> {
        let keys = input.schema().columns();
        self.aggregate(input, keys.into_iter().map(passed_on), [])
    }

    /// `input` with the columns of `calls`, which share their PARTITION BY and ORDER BY.
    pub fn window(&self, input: LogicalPlan, calls: impl IntoIterator<Item = Output>) -> Result<LogicalPlan> {
        Window::try_new(self.named(calls, &input)?, Arc::new(input)).map(LogicalPlan::Window)
    }

    /// `input` with a column that numbers the rows of each partition from 1.
    pub fn numbered(
        &mut self,
        input: LogicalPlan,
        partition_by: Vec<Expr>,
        order_by: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let call = ranking(row_number_udwf(), partition_by, order_by);
        let number = self.add_for("row_number", &call)?;
        Ok((self.window(input, [(number.clone(), call)])?, number.into()))
    }

    pub fn sort(&self, input: LogicalPlan, mut keys: Vec<SortExpr>) -> Result<LogicalPlan> {
        if keys.is_empty() {
            return Ok(input);
        }
        let inputs = names_of(&input);
        for key in &mut keys {
            key.expr = self.within(std::mem::take(&mut key.expr), &inputs)?;
        }
        Ok(LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(input), fetch: None }))
    }

    /// Rows of values that read no column, and have the types of `columns` already.
    pub fn values(&self, columns: &[Column], rows: Vec<Vec<Expr>>) -> Result<LogicalPlan> {
        let field = |(position, column): (usize, &Column)| {
            let is_nullable = rows.iter().any(|row| row[position].nullable(self).unwrap_or(true));
            Ok(self.field_from_column(column)?.as_ref().clone().with_nullable(is_nullable))
        };
        let fields = columns.iter().enumerate().map(field).collect::<Result<Vec<Field>>>()?;
        let schema = Arc::new(DFSchema::from_unqualified_fields(fields.into(), HashMap::new())?);
        Ok(LogicalPlan::Values(Values { schema, values: rows }))
    }

    /// A NULL of the type of `value`.
    pub fn null_like(&self, value: &Expr) -> Result<Expr> {
        ScalarValue::try_new_null(&self.type_of(value)?).map(lit)
    }

    /// `result`, which an outer join has made NULL where `call` had no rows, with the value that `call` has then.
    pub fn or_of_no_rows(&self, result: Expr, call: &Expr) -> Result<Expr> {
        let Expr::AggregateFunction(call) = call else { return Ok(result) };
        let of_none = call.func.default_value(&self.type_of(&result)?)?;
        Ok(if of_none.is_null() {
            result
        } else {
            datafusion::functions::core::coalesce().call(vec![result, lit(of_none)])
        })
    }
}
