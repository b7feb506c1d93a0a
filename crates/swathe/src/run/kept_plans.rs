//! The physical plans of recent queries over cached tables. Such a query may take less time to run than to plan.
//!
//! A plan is used again only for an equal query over the same files. No kept plan is ever run: each run gets a copy.

use std::collections::VecDeque;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use parking_lot::Mutex;
use swathe_core::{ComputeOnce, OperatorKind, Plan};
use swathe_partition::Root;
use swathe_table::{FileTable, TableVersion};

use super::Runner;
use super::metrics::Tracker;

const MAX_PLANS: usize = 64;

/// All that a plan depends on, besides the session's settings.
#[derive(PartialEq)]
struct Key {
    query: LogicalPlan,
    /// Two literals can be equal and have different time zones.
    literal_types: Vec<DataType>,
    /// For each scan, the id of its table in the cache, and the table's files.
    tables: Vec<(String, TableVersion)>,
}

/// The most recently used is last.
#[derive(Default)]
pub(crate) struct KeptPlans(Mutex<VecDeque<(Key, Plan)>>);

impl KeptPlans {
    pub fn clear(&self) {
        self.0.lock().clear();
    }

    fn take(&self, key: &Key) -> Option<Plan> {
        let mut plans = self.0.lock();
        let position = plans.iter().position(|(known, _)| known == key)?;
        plans.remove(position).map(|(_, plan)| plan)
    }

    fn keep(&self, key: Key, plan: Plan) {
        let mut plans = self.0.lock();
        if plans.len() == MAX_PLANS {
            plans.pop_front();
        }
        plans.push_back((key, plan));
    }
}

impl Runner {
    /// The plan of a query whose rows go to the user.
    pub(super) async fn query_plan(&self, query: &LogicalPlan, tracker: &Tracker) -> Result<Plan> {
        let key = self.key(query).await?;
        let plan = match key.as_ref().and_then(|key| self.kept_plans.take(key)) {
            Some(plan) => plan,
            None => self.physical_plan(query, Root::InOrder, Some(tracker)).await?,
        };
        let Some(key) = key.filter(|_| can_be_copied(&plan)) else { return Ok(plan) };
        self.kept_plans.keep(key, plan.clone());
        reset_plan_states(plan)
    }

    /// `None` unless `query` reads only cached tables, and planning it neither runs anything nor reads the clock.
    async fn key(&self, query: &LogicalPlan) -> Result<Option<Key>> {
        if self.cluster.is_some() || self.cached.is_empty() {
            return Ok(None);
        }
        swathe_sql::limits::check_plan(query)?;
        // Each binding gives its marks new ids. A plan that does share a subplan is not kept.
        let query = ComputeOnce::remove_marks(query.clone())?;
        let (mut providers, mut literal_types) = (Vec::new(), Vec::new());
        let walked = query.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::Extension(_) => return Ok(TreeNodeRecursion::Stop),
                LogicalPlan::TableScan(scan) => providers.push(source_as_provider(&scan.source).ok()),
                _ => {}
            }
            node.apply_expressions(|expr| {
                expr.apply(|part| {
                    literal_types.extend(part.as_literal().map(|literal| literal.data_type()));
                    let varies = matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable);
                    Ok(if varies { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
                })
            })
        })?;
        if walked == TreeNodeRecursion::Stop {
            return Ok(None);
        }
        let mut tables = Vec::new();
        for provider in &providers {
            let Some(table) = provider.as_ref().and_then(|provider| provider.downcast_ref::<FileTable>()) else {
                return Ok(None);
            };
            let Some(id) = self.cached.0.lock().get(&table.identity()).map(|entry| entry.id.clone()) else {
                return Ok(None);
            };
            tables.push((id, table.version(&self.context.runtime_env()).await?));
        }
        Ok(Some(Key { query, literal_types, tables }))
    }
}

/// Whether a copy shares nothing with `plan` that a run changes. A scan of files shares its filters with the joins above
/// it, and a scalar subquery its result.
fn can_be_copied(plan: &Plan) -> bool {
    use OperatorKind as Kind;
    let is_own = match OperatorKind::of(plan) {
        Kind::CachedScan => return true,
        Kind::Filter | Kind::Projection | Kind::PassThrough | Kind::PartialAggregate | Kind::Aggregate => true,
        Kind::HashJoin | Kind::NestedLoopJoin | Kind::Window | Kind::StreamingWindow | Kind::Union => true,
        Kind::Sort | Kind::TopK | Kind::LocalLimit | Kind::GlobalLimit => true,
        Kind::Repartition | Kind::Coalesce | Kind::SortedMerge => true,
        _ => false,
    };
    is_own && plan.children().into_iter().all(can_be_copied)
}
