//! Builds the join operators of a graph, in the order that the search chose.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use super::graph::{InputSet, JoinGraph, renumbered};
use super::search::JoinTree;
use super::{Expr, JoinPlanner};
use swathe_core::{Plan, columns_of};

pub(super) struct Assembler<'a> {
    pub graph: &'a JoinGraph,
    pub needed_by: &'a [InputSet],
    pub planner: &'a JoinPlanner<'a>,
}

/// Operators, with the graph's number for each of their columns.
struct PartialJoin {
    plan: Plan,
    columns: Vec<usize>,
}

impl PartialJoin {
    fn position(&self, column: usize) -> Option<usize> {
        self.columns.iter().position(|own| *own == column)
    }

    fn column(&self, column: usize) -> Column {
        self.column_at(self.position(column))
    }

    fn column_at(&self, position: Option<usize>) -> Column {
        // A column that is missing makes the join fail its own check.
        let position = position.unwrap_or(usize::MAX);
        Column::new(self.plan.schema().fields().get(position).map_or("", |field| field.name()), position)
    }
}

impl Assembler<'_> {
    /// Builds the whole `tree`, with the output `schema` of the join that the graph came from.
    pub fn all(&self, tree: &JoinTree, schema: &SchemaRef) -> Result<Plan> {
        let whole = self.part(tree)?;
        if whole.columns == self.graph.results && whole.plan.schema() == *schema {
            return Ok(whole.plan);
        }
        let positions: HashMap<_, _> = whole.columns.iter().copied().zip(0..).collect();
        let result = |(column, field): (&usize, &FieldRef)| {
            ProjectionExpr::new(Arc::new(whole.column_at(positions.get(column).copied())), field.name())
        };
        let results = self.graph.results.iter().zip(schema.fields()).map(result);
        Ok(Arc::new(ProjectionExec::try_new(results.collect::<Vec<_>>(), whole.plan)?))
    }

    fn part(&self, tree: &JoinTree) -> Result<PartialJoin> {
        let input = |tree: &JoinTree| &self.graph.inputs[tree.set.trailing_zeros() as usize];
        let Some((a, b)) = &tree.halves else {
            let (plan, first) = (Arc::clone(&input(tree).plan), input(tree).first_column);
            return Ok(PartialJoin { columns: (first..first + plan.schema().fields().len()).collect(), plan });
        };
        let (left, right) = (self.part(a)?, self.part(b)?);
        let (kind, on, filter) = match input(b).semi_join.as_ref().filter(|_| b.halves.is_none()) {
            Some(semi_join) => (semi_join.kind, semi_join.on.clone(), semi_join.filter.clone()),
            None => {
                let is_new = |set: &InputSet| set & !tree.set == 0 && set & !a.set != 0 && set & !b.set != 0;
                let filters = self.graph.filters.iter().filter(|(_, set)| is_new(set));
                (
                    JoinType::Inner,
                    self.keys(a.set, b.set),
                    conjunction_opt(filters.map(|(filter, _)| Arc::clone(filter))),
                )
            }
        };
        let key = |(a, b): &(Expr, Expr)| Ok((renumbered(a, |c| left.column(c))?, renumbered(b, |c| right.column(c))?));
        let on: Vec<_> = on.iter().map(key).collect::<Result<_>>()?;
        let filter = filter.map(|filter| self.filter(&filter, &left, &right)).transpose()?;
        if on.is_empty() {
            let product: Plan = match filter {
                Some(_) => Arc::new(NestedLoopJoinExec::try_new(left.plan, right.plan, filter, &kind, None)?),
                None => Arc::new(CrossJoinExec::new(left.plan, right.plan)),
            };
            let plan = self.planner.with_sides_chosen(product)?;
            self.planner.estimator.correct(&plan, tree.rows);
            return Ok(PartialJoin { plan, columns: [left.columns, right.columns].concat() });
        }

        let given = left.columns.iter().chain(right.columns.iter().filter(|_| kind == JoinType::Inner));
        let (kept, columns) =
            given.copied().enumerate().filter(|(_, column)| self.needed_by[*column] & !tree.set != 0).unzip();
        let (mode, nulls) = (PartitionMode::Auto, NullEquality::NullEqualsNothing);
        let join = HashJoinExec::try_new(left.plan, right.plan, on, filter, &kind, Some(kept), mode, nulls, false)?;
        let plan = self.planner.choose_sides(&join)?;
        self.planner.estimator.correct(&plan, tree.rows);
        Ok(PartialJoin { plan, columns })
    }

    fn keys(&self, a: InputSet, b: InputSet) -> Vec<(Expr, Expr)> {
        let mut keys = Vec::new();
        for class in &self.graph.classes {
            // Earlier joins have made members of different inputs equal, so one will do. Those of a single input are
            // all needed.
            let within = |set: InputSet| {
                let members: Vec<_> = class.iter().filter(|(_, input)| set >> input & 1 == 1).collect();
                let count = if members.iter().all(|(_, input)| *input == members[0].1) { members.len() } else { 1 };
                members.into_iter().take(count).map(|(member, _)| Arc::clone(member)).collect::<Vec<_>>()
            };
            if let ([first_a, rest_a @ ..], all_b @ [first_b, ..]) = (&within(a)[..], &within(b)[..]) {
                keys.extend(all_b.iter().map(|b| (Arc::clone(first_a), Arc::clone(b))));
                keys.extend(rest_a.iter().map(|a| (Arc::clone(a), Arc::clone(first_b))));
            }
        }
        keys
    }

    fn filter(&self, filter: &Expr, left: &PartialJoin, right: &PartialJoin) -> Result<JoinFilter> {
        let mut columns = columns_of(filter);
        columns.sort_by_key(|&column| left.position(column).is_none());
        let source = |&column: &usize| match left.position(column) {
            Some(index) => ColumnIndex { index, side: JoinSide::Left },
            None => ColumnIndex { index: right.column(column).index(), side: JoinSide::Right },
        };
        let field = |column: usize| &self.graph.columns[column].0;
        let position = |column| columns.iter().take_while(|other| **other != column).count();
        Ok(JoinFilter::new(
            renumbered(filter, |column| Column::new(field(column).name(), position(column)))?,
            columns.iter().map(source).collect(),
            Arc::new(Schema::new(columns.iter().map(|&column| Arc::clone(field(column))).collect::<Fields>())),
        ))
    }
}
