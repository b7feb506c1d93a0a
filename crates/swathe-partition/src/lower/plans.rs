//! Lowers the ordinary nodes of a logical plan. Narrow ones, which work row by row, keep partitions and order. Sorts,
//! limits and unions have lowerings of their own, and the rest are planned as usual and materialised.

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::datasource::memory::{DataSourceExec, MemorySourceConfig};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{EmptyRelation, Expr, FetchType, Limit, LogicalPlan, SkipType, SortExpr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use futures::FutureExt;
use futures::future::BoxFuture;
use swathe_core::batches::bytes_of;
use swathe_core::{Plan, partitions, windows};

use super::Lowering;
use super::UPLOADED_BYTES;
use crate::divisions::Ties;
use crate::keys::SortKey;
use crate::node::{Persisted, StepNode, column_of, has_subquery, is_step, without_float_key};
use crate::partition_set::{PartitionSet, PartitionedBy};
use crate::run::{NarrowOp, PartitionOp, PartitionPlan, split_files};
use crate::subplan::Subplan;

/// The input of `plan`, if `plan` is narrow: it works row by row, within each partition.
fn narrow_input(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Projection(projection) if !projection.expr.iter().any(has_subquery) => Some(&projection.input),
        LogicalPlan::Filter(filter) if !has_subquery(&filter.predicate) => Some(&filter.input),
        LogicalPlan::SubqueryAlias(alias) => Some(&alias.input),
        LogicalPlan::Unnest(unnest) => Some(&unnest.input),
        _ => None,
    }
}

fn is_plain_scan(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => !is_step(plan) && !scan.filters.iter().any(has_subquery),
        LogicalPlan::Values(values) => !values.values.iter().flatten().any(has_subquery),
        _ => narrow_input(plan).is_some_and(is_plain_scan),
    }
}

/// The size of the table in memory that `plan` is a scan of, or else 0.
fn bytes_in_memory(plan: &Plan) -> usize {
    let source =
        plan.downcast_ref::<DataSourceExec>().and_then(|scan| scan.data_source().downcast_ref::<MemorySourceConfig>());
    source.map_or(0, |source| source.partitions().iter().flatten().map(bytes_of).sum())
}

fn bounds(limit: &Limit) -> Option<(usize, usize)> {
    match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
        (SkipType::Literal(skip), FetchType::Literal(fetch)) => Some((skip, fetch.unwrap_or(usize::MAX))),
        _ => None,
    }
}

/// The position of `expr` in `columns`, which start with those of `schema`. A computed expression is appended.
pub(super) fn place_of(expr: &Expr, schema: &DFSchema, columns: &mut Vec<Expr>) -> usize {
    column_of(expr, schema).unwrap_or_else(|| {
        columns.push(expr.clone());
        columns.len() - 1
    })
}

pub(super) fn placeholder(schema: &DFSchemaRef) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: Arc::clone(schema) })
}

/// Whether `plan` takes its row order from a partition step.
pub(super) fn is_partitioned(plan: &LogicalPlan) -> bool {
    match plan {
        _ if is_step(plan) => true,
        LogicalPlan::Sort(sort) => {
            sort.fetch.is_none() && !sort.expr.iter().any(|key| has_subquery(&key.expr)) && is_partitioned(&sort.input)
        }
        LogicalPlan::Limit(limit) => bounds(limit).is_some() && is_partitioned(&limit.input),
        LogicalPlan::Union(union) => union.inputs.iter().any(|input| is_partitioned(input)),
        _ => narrow_input(plan).is_some_and(is_partitioned),
    }
}

impl Lowering<'_> {
    pub(super) fn lower<'a>(&'a self, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<PartitionSet>> {
        async move { Ok(self.lower_step(plan).await?.renamed(plan.schema().inner())) }.boxed()
    }

    async fn lower_step(&self, plan: &LogicalPlan) -> Result<PartitionSet> {
        if is_plain_scan(plan) {
            return self.scan(plan).await;
        }
        if let Some(input) = narrow_input(plan) {
            return self.narrow(self.lower(input).await?, plan).await;
        }
        if let Some(step) = StepNode::of(plan) {
            return self.step(step).await;
        }
        match (plan, Persisted::of(plan)) {
            (LogicalPlan::TableScan(scan), Some(persisted)) => {
                let parts = self.persisted(persisted).await?;
                Ok(match &scan.projection {
                    Some(columns) => parts.select(columns, plan.schema().inner()),
                    None => parts,
                })
            }
            (LogicalPlan::Sort(sort), _)
                if sort.fetch.is_none() && !sort.expr.iter().any(|key| has_subquery(&key.expr)) =>
            {
                self.sorted(self.lower(&sort.input).await?, sort.input.schema(), &sort.expr, Ties::MaySplit).await
            }
            (LogicalPlan::Limit(limit), _) if is_partitioned(plan) || is_plain_scan(&limit.input) => {
                let Some((skip, fetch)) = bounds(limit) else { return self.ordinary(plan).await };
                let parts = self.in_order(self.lower(&limit.input).await?).await?;
                let source = PartitionPlan::new(
                    parts.schema(),
                    1,
                    PartitionOp::Limit { input: parts.source.clone(), skip, fetch },
                );
                Ok(PartitionSet { source, rows: Precision::Absent, ..parts }
                    .with_partitioning(PartitionedBy::Unknown)
                    .with_explain(format!("limit: skip={skip}, fetch={fetch}")))
            }
            (LogicalPlan::Union(union), _) => {
                let (mut sources, mut explain, mut leases) = (Vec::new(), Vec::new(), Vec::new());
                for input in &union.inputs {
                    let parts = self.in_order(self.lower(input).await?).await?;
                    sources.push(parts.source);
                    explain.splice(..0, parts.explain.into_iter().map(|line| format!("  {line}")));
                    leases.extend(parts.leases);
                }
                let count = sources.iter().map(|source| source.count).sum();
                Ok(PartitionSet {
                    leases,
                    ..PartitionSet::new(
                        PartitionPlan::new(plan.schema().inner(), count, PartitionOp::Concat(sources)),
                        explain,
                    )
                }
                .with_explain("union"))
            }
            _ => self.ordinary(plan).await,
        }
    }

    /// Plans `plan` with the ordinary planner, and materialises its result.
    pub(super) async fn ordinary(&self, plan: &LogicalPlan) -> Result<PartitionSet> {
        let operators = self.host.physical(self.with_boundaries(plan.clone()).await?).await?;
        self.materialise_plan(operators, plan.schema().inner(), true).await
    }

    async fn scan(&self, plan: &LogicalPlan) -> Result<PartitionSet> {
        let (mut state, schema) = (self.state.clone(), plan.schema().inner());
        state.config_mut().options_mut().execution.target_partitions = 1;
        let operators = state.query_planner().create_physical_plan(plan, &state).await?;
        let rows = StatisticsContext::new().compute(operators.as_ref(), &StatisticsArgs::new())?.num_rows.to_inexact();
        let explain = plan.display_indent().to_string().lines().rev().map(|line| line.trim().to_string()).collect();
        let source = match split_files(&operators)? {
            Some((pieces, count)) => PartitionPlan::new(schema, count, PartitionOp::Files(Subplan::new(pieces))),
            None if self.host.has_workers() && bytes_in_memory(&operators) > UPLOADED_BYTES => {
                let none = PartitionPlan::new(schema, 0, PartitionOp::Concat(Vec::new()));
                return self.uploaded(operators, PartitionSet::new(none, explain)).await;
            }
            None if self.host.has_workers() || partitions(&operators) == 0 => {
                return self.materialise_plan(operators, schema, false).await;
            }
            None => PartitionPlan::new(schema, partitions(&operators), PartitionOp::LocalPlan(Subplan::new(operators))),
        };
        Ok(PartitionSet { rows, ..PartitionSet::new(source, explain) })
    }

    async fn narrow(&self, parts: PartitionSet, plan: &LogicalPlan) -> Result<PartitionSet> {
        // The names of persisted tables mean nothing to a user.
        let shown = plan.clone().map_expressions(|expr| Ok(Transformed::yes(unnormalize_col(expr))));
        let (schema, line) =
            (plan.schema().inner(), shown.as_ref().map_or(plan, |shown| &shown.data).display().to_string());
        Ok(match plan {
            LogicalPlan::Projection(projection) => {
                let is_computed =
                    projection.expr.iter().any(|expr| column_of(expr, projection.input.schema()).is_none());
                let parts = self.project(parts, projection.input.schema(), &projection.expr)?;
                if is_computed { parts.with_explain(line) } else { parts }
            }
            LogicalPlan::Filter(filter) => {
                let parts = self.pruned(parts, filter.input.schema(), std::slice::from_ref(&filter.predicate));
                let predicate = self.state.create_physical_expr(filter.predicate.clone(), filter.input.schema())?;
                let filter = FilterExec::try_new(predicate, Arc::new(EmptyExec::new(Arc::clone(schema))))?;
                parts.then(schema, NarrowOp::Subplan(Subplan::new(Arc::new(filter)))).filtered().with_explain(line)
            }
            LogicalPlan::Unnest(_) => {
                let alone = plan.clone().map_children(|input| Ok(Transformed::yes(placeholder(input.schema()))))?.data;
                let step = NarrowOp::Subplan(Subplan::new(self.plan_without_rules(&alone).await?));
                self.in_order(parts)
                    .await?
                    .then(schema, step)
                    .filtered()
                    .with_partitioning(PartitionedBy::Unknown)
                    .with_explain(line)
            }
            _ => parts,
        })
    }

    /// Plans for one partition without adding sorts. The input must already be in the order that `plan` needs.
    pub(super) async fn plan_without_rules(&self, plan: &LogicalPlan) -> Result<Plan> {
        let bare = self.bare.get_or_init(|| {
            let mut state = self.state.clone();
            state.config_mut().options_mut().execution.target_partitions = 1;
            SessionStateBuilder::new_from_existing(state).with_physical_optimizer_rules(Vec::new()).build()
        });
        bare.query_planner().create_physical_plan(&windows::record_options(plan.clone())?, bare).await
    }

    /// Projects `parts`, whose schema is `input`. Callers identify the result's columns by position.
    pub(super) fn project(&self, parts: PartitionSet, input: &DFSchema, exprs: &[Expr]) -> Result<PartitionSet> {
        let sources: Vec<_> = exprs.iter().map(|expr| column_of(expr, input)).collect();
        if let Some(columns) = sources.iter().copied().collect::<Option<Vec<_>>>() {
            return Ok(parts.select(&columns, &Arc::new(input.inner().project(&columns)?)));
        }
        let physical =
            |expr: &Expr| Ok((self.state.create_physical_expr(expr.clone(), input)?, expr.qualified_name().1));
        let exprs = exprs.iter().map(physical).collect::<Result<Vec<_>>>()?;
        let plan: Plan = Arc::new(ProjectionExec::try_new(exprs, Arc::new(EmptyExec::new(Arc::clone(input.inner()))))?);
        Ok(parts.then(&plan.schema(), NarrowOp::Subplan(Subplan::new(plan))).with_columns_from(&sources))
    }

    pub(super) async fn sorted(
        &self,
        parts: PartitionSet,
        schema: &DFSchema,
        by: &[SortExpr],
        ties: Ties,
    ) -> Result<PartitionSet> {
        let mut columns: Vec<_> = schema.columns().into_iter().map(Expr::from).collect();
        let key = |key: &SortExpr| {
            let column = place_of(without_float_key(&key.expr), schema, &mut columns);
            SortKey { column, descending: !key.asc, nulls_first: key.nulls_first }
        };
        let keys = by.iter().map(key).collect();
        Ok(self.by_range(self.project(parts, schema, &columns)?, keys, None, ties).await?.renamed(schema.inner()))
    }
}
