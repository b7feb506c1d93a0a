//! Where partitions meet the operators of an ordinary plan.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScanBuilder, TableType};
use futures::FutureExt;
use futures::future::BoxFuture;
use swathe_plan::{Keyed, Plan};

use super::Lowering;
use super::parts::{Lie, Parts};
use crate::node::{Node, table_name};
use crate::run::{Dealing, Job, PartitionsExec};

/// What becomes of a plan's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Root {
    /// They are taken one after the other.
    InOrder,
    /// Each task keeps its own.
    Scattered,
}

impl Lowering<'_> {
    /// `plan` is not yet optimised.
    pub async fn plan(mut self, plan: &LogicalPlan, root: Root) -> Result<Plan> {
        let plan = self.host.optimize(&self.state, plan)?;
        // Its windows read rows that are not there until it runs.
        plan.apply_with_subqueries(|step| {
            self.splits_windows &= !matches!(step, LogicalPlan::RecursiveQuery(_));
            Ok(TreeNodeRecursion::Continue)
        })?;
        if root == Root::InOrder && self.is_partitioned(&plan) {
            let parts = self.in_order(self.lower(&plan).await?).await?;
            return Ok(Arc::new(self.operator(parts, Dealing::InOrder(self.lanes()))));
        }
        self.with_boundaries(plan).await
    }

    fn operator(&self, parts: Parts, dealing: Dealing) -> PartitionsExec {
        let story = parts.story.into_iter().rev().collect();
        PartitionsExec::new(Job { source: Some(parts.source), pass: None, story }, dealing, parts.leases)
            .known(parts.rows, None)
    }

    /// As little of `plan` as may be is lowered, since ordinary operators can use a GPU.
    pub(super) fn with_boundaries(&self, plan: LogicalPlan) -> BoxFuture<'_, Result<Plan>> {
        async move {
            let (mut found, mut is_limited) = (Vec::new(), false);
            let replace = |step: LogicalPlan| {
                let is_lowered = match &step {
                    LogicalPlan::Window(_) => !is_limited && self.is_partitioned(&step),
                    LogicalPlan::Limit(_) => self.is_partitioned(&step),
                    _ => Node::of(&step).is_some(),
                };
                is_limited = matches!(step, LogicalPlan::Limit(_));
                if !is_lowered {
                    return Ok(Transformed::no(step));
                }
                let table = Arc::new(Boundary { schema: Arc::clone(step.schema().inner()), operator: OnceLock::new() });
                // Its columns may come from several tables, and have the same names.
                let mut scan = TableScanBuilder::new(table_name(), provider_as_source(table.clone()))
                    .with_projection(Some(Vec::new()))
                    .build()?;
                (scan.projection, scan.projected_schema) = (None, Arc::clone(step.schema()));
                found.push((table, step));
                Ok(Transformed::new(LogicalPlan::TableScan(scan), true, TreeNodeRecursion::Jump))
            };
            let plan = plan.transform_down_with_subqueries(replace)?.data;
            for (table, step) in found {
                let parts = self.lower(&step).await?;
                let keyed = match &parts.lie {
                    Lie::Hash(columns) => Some(Keyed::Buckets(columns.clone(), parts.count() as u32)),
                    Lie::Range(own) if own.keeps_ties_together() => Some(Keyed::Ranges(
                        own.keys.iter().map(|key| key.column).collect(),
                        own.identity(parts.count())?,
                    )),
                    _ => None,
                };
                let (rows, dealing) =
                    (if self.previews { parts.rows.to_inexact() } else { parts.rows }, self.dealing(&parts));
                let _ = table.operator.set(Arc::new(self.operator(parts, dealing).known(rows, keyed)));
            }
            self.host.physical(&self.state, plan).await
        }
        .boxed()
    }
}

#[derive(Debug)]
struct Boundary {
    schema: SchemaRef,
    operator: OnceLock<Plan>,
}

#[async_trait]
impl TableProvider for Boundary {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(&self, _: &dyn Session, _: Option<&Vec<usize>>, _: &[Expr], _: Option<usize>) -> Result<Plan> {
        self.operator.get().cloned().ok_or_else(|| internal_datafusion_err!("partitions were never planned"))
    }
}
