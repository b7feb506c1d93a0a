//! Partition-level steps of a logical plan.
//!
//! Each is the scan of a table that hides its input. So the optimiser tells it which columns and rows are wanted, and
//! can neither drop a sort below it nor move a filter there, where that would change which row follows which.

mod build;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytesize::ByteSize;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::datasource::{DefaultTableSource, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType};
use swathe_plan::Plan;

pub use build::{Each, as_they_are, call, repartition, row_index, sample};

use crate::divisions::Divisions;
use crate::keys::Key;
use crate::run::chunks::Reach;
use crate::{Function, Map, Ordered, Persisted};

/// Steps are counted only as far as is needed to refuse a plan.
const MOST_COUNTED: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Node {
    pub step: Step,
    /// No two of its names are the same.
    pub schema: SchemaRef,
    /// Of the plan that it hides.
    steps: usize,
}

#[derive(Debug)]
pub(crate) enum Step {
    Over(Box<LogicalPlan>, Operation),
    Persisted(Persisted),
}

/// Columns are the input's, by position.
#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Repartition(Target),
    /// Each adds a column.
    Ordered(Vec<(Ordered, Vec<usize>)>),
    Sample(f64, u64),
    /// Makes the partitions and order of its input the frame's own.
    AsTheyAre,
    Call(Function, Calling),
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Count(usize),
    Size(ByteSize),
    Hash(Vec<usize>, usize),
    Range(Vec<Key>, usize),
    Divided(Divisions),
    Map(Map),
}

#[derive(Clone, Debug)]
pub(crate) enum Calling {
    Partitions,
    Overlap(Reach),
    Groups(Vec<usize>),
    Reduce(Function),
    Ranks,
}

impl Node {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    pub fn input(&self) -> Option<&LogicalPlan> {
        if let Step::Over(input, _) = &self.step { Some(input) } else { None }
    }

    pub fn functions(&self) -> Vec<&Function> {
        match &self.step {
            Step::Over(_, Operation::Call(first, Calling::Reduce(second))) => vec![first, second],
            Step::Over(_, Operation::Call(function, _)) => vec![function],
            _ => Vec::new(),
        }
    }

    /// A plan with the columns of `schema`.
    pub fn plan(step: Step, schema: &DFSchema) -> Result<LogicalPlan> {
        let (mut names, mut fields) = (HashSet::new(), Vec::new());
        for field in schema.fields() {
            let mut name = field.name().clone();
            while !names.insert(name.clone()) {
                name += "'";
            }
            fields.push(field.as_ref().clone().with_name(name));
        }
        let mut steps = 0;
        if let Step::Over(input, _) = &step {
            input.apply_with_subqueries(|plan| {
                steps += 1 + hidden_steps(plan);
                if steps > MOST_COUNTED { Ok(TreeNodeRecursion::Stop) } else { Ok(TreeNodeRecursion::Continue) }
            })?;
        }
        let own = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let scan = LogicalPlanBuilder::scan(
            table_name(),
            provider_as_source(Arc::new(Self { step, schema: own, steps })),
            None,
        )?;
        let restored = scan.schema().columns().into_iter().zip(schema.iter());
        let restored =
            restored.map(|(own, (table, field))| Expr::from(own).alias_qualified(table.cloned(), field.name()));
        scan.project(restored.collect::<Vec<_>>())?.build()
    }
}

/// DataFusion takes two scans of one name for the same.
pub(crate) fn table_name() -> String {
    format!("partitions_{:x}", crate::new_id())
}

/// The position of the column that `expr` is, if it is one.
pub(crate) fn column_of(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => column_of(&alias.expr, schema),
        Expr::Column(column) => schema.maybe_index_of_column(column),
        _ => None,
    }
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    use Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
    let is_one = |expr: &Expr| {
        matches!(expr, Exists(_) | InSubquery(_) | OuterReferenceColumn(..) | ScalarSubquery(_) | SetComparison(_))
    };
    expr.exists(|part| Ok(is_one(part))).unwrap_or(true)
}

#[async_trait]
impl TableProvider for Node {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|filter| if has_subquery(filter) { Unsupported } else { Inexact }).collect())
    }

    async fn scan(&self, _: &dyn Session, _: Option<&Vec<usize>>, _: &[Expr], _: Option<usize>) -> Result<Plan> {
        not_impl_err!("a partition-level step cannot be planned here")
    }
}

/// How many steps lie behind `plan`, if it is a node.
pub fn hidden_steps(plan: &LogicalPlan) -> usize {
    Node::of(plan).map_or(0, |node| node.steps)
}

/// Whether any step of `plan` is a node.
pub fn has_nodes(plan: &LogicalPlan) -> bool {
    any_node(plan, &|_| true)
}

pub(crate) fn any_node(plan: &LogicalPlan, test: &dyn Fn(&Node) -> bool) -> bool {
    let mut found = false;
    let _ = plan.apply_with_subqueries(|plan| {
        found =
            Node::of(plan).is_some_and(|node| test(node) || node.input().is_some_and(|input| any_node(input, test)));
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found
}

/// Types are not settled until they have been coerced.
pub(crate) fn settled(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})
}
