//! Stands for a shared subplan while its readers are optimised, and learns which columns and rows they need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, internal_datafusion_err, internal_err};
use datafusion::datasource::{DefaultTableSource, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{
    Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, TableProviderFilterPushDown, TableScan, TableType, lit,
};
use parking_lot::Mutex;
use swathe_core::{Plan, wide};

use crate::rules::is_comparison;

#[derive(Debug)]
pub(crate) struct SharedTable {
    name: String,
    schema: SchemaRef,
    needs: Mutex<Needs>,
    /// A plan that reads the materialised rows. It has only the needed columns.
    pub rows: OnceLock<LogicalPlan>,
}

#[derive(Debug, Default)]
struct Needs {
    columns: BTreeSet<usize>,
    /// For each reader, its conditions on single columns.
    readers: Vec<BTreeMap<usize, Vec<Expr>>>,
}

/// The one column that `condition` compares with constants. Such a condition cannot fail.
pub(super) fn tested_column(condition: &Expr) -> Option<&Column> {
    let is_other = |part: &Expr| {
        Ok(match part {
            Expr::BinaryExpr(binary) => !is_comparison(binary.op) && !matches!(binary.op, Operator::And | Operator::Or),
            Expr::Column(_) | Expr::Literal(..) | Expr::InList(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => false,
            _ => true,
        })
    };
    let columns = condition.column_refs();
    (columns.len() == 1 && !condition.exists(is_other).ok()?).then(|| columns.into_iter().next())?
}

fn renamed(values: impl IntoIterator<Item = Column>, names: &DFSchema) -> Vec<Expr> {
    let pairs = values.into_iter().zip(names.iter());
    pairs.map(|(value, (table, field))| Expr::from(value).alias_qualified(table.cloned(), field.name())).collect()
}

impl SharedTable {
    pub fn new(number: usize, schema: &DFSchema) -> Self {
        let field = |(position, field): (usize, &Arc<Field>)| {
            field.as_ref().clone().with_name(format!("{}#{number}.{position}", field.name()))
        };
        let fields: Vec<_> = schema.fields().iter().enumerate().map(field).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        Self { name: format!("shared_{number}"), schema, needs: Mutex::default(), rows: OnceLock::new() }
    }

    fn of(plan: &LogicalPlan) -> Option<(&Self, &TableScan)> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        Some((scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()?, scan))
    }

    fn columns_of(&self, scan: &TableScan) -> Vec<usize> {
        scan.projection.clone().unwrap_or_else(|| (0..self.schema.fields().len()).collect())
    }

    /// A plan that gives the table's columns under the names of `schema`.
    pub fn reader(self: &Arc<Self>, schema: &DFSchema) -> Result<LogicalPlan> {
        let scan = LogicalPlanBuilder::scan(&self.name, provider_as_source(Arc::clone(self) as _), None)?.build()?;
        wide::projection(renamed(scan.schema().columns(), schema), Arc::new(scan))
    }

    /// Whether every reader picks single values of a column that some other reader does not filter. Each then does far
    /// less work on its own than the shared subplan would.
    pub fn has_only_narrow_readers(&self) -> bool {
        let readers = &self.needs.lock().readers;
        let picks_values = |condition: &Expr| match condition {
            Expr::BinaryExpr(binary) => matches!(binary.op, Operator::Eq | Operator::Or),
            other => matches!(other, Expr::InList(list) if !list.negated),
        };
        let is_lost = |(column, conditions): (&usize, &Vec<Expr>)| {
            conditions.iter().any(picks_values) && readers.iter().any(|other| !other.contains_key(column))
        };
        !readers.is_empty() && readers.iter().all(|reader| reader.iter().any(is_lost))
    }

    /// The columns and rows of `subplan` that some reader needs. `None` if the optimiser has left no reader.
    pub fn needed_part(&self, subplan: Arc<LogicalPlan>) -> Result<Option<LogicalPlan>> {
        let (needs, columns) = (self.needs.lock(), subplan.schema().columns());
        let Some(first) = needs.readers.first() else { return Ok(None) };
        let mut conditions = Vec::new();
        for position in first.keys() {
            let each = needs.readers.iter().map(|reader| conjunction(reader.get(position)?.iter().cloned()));
            let on_subplan = |part| match part {
                Expr::Column(_) => Ok(Transformed::yes(columns[*position].clone().into())),
                other => Ok(Transformed::no(other)),
            };
            if let Some(any) = each.collect::<Option<Vec<_>>>().and_then(disjunction) {
                conditions.push(any.transform_up(on_subplan)?.data);
            }
        }
        let rows = match conjunction(conditions) {
            Some(condition) => Arc::new(LogicalPlan::Filter(Filter::try_new(condition, subplan)?)),
            None => subplan,
        };
        let mut values = Vec::from_iter(needs.columns.iter().map(|&position| Expr::from(columns[position].clone())));
        // Rows with no column cannot be stored.
        values.extend(values.is_empty().then(|| lit(true)));
        wide::projection(values, rows).map(Some)
    }
}

/// Tells each shared table what its scans in the optimised `plan` ask for.
pub(super) fn record_needs(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        if let Some((table, scan)) = SharedTable::of(node) {
            let (mut needs, mut conditions) = (table.needs.lock(), BTreeMap::<_, Vec<_>>::new());
            for (filter, column) in scan.filters.iter().filter_map(|filter| Some((filter, tested_column(filter)?))) {
                conditions.entry(table.schema.index_of(&column.name)?).or_default().push(filter.clone());
            }
            needs.columns.extend(table.columns_of(scan));
            needs.readers.push(conditions);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// Replaces each scan of a shared table in the optimised `plan` with a plan that reads its rows.
pub(crate) fn read_materialised(plan: LogicalPlan) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| {
        let Some((table, scan)) = SharedTable::of(&node) else { return Ok(Transformed::no(node)) };
        let missing = || internal_datafusion_err!("a shared subplan lacks what a reader needs");
        let (rows, stored) =
            (table.rows.get().ok_or_else(missing)?, Vec::from_iter(table.needs.lock().columns.clone()));
        let columns = rows.schema().columns();
        let column = |wanted| stored.binary_search(&wanted).map(|at| columns[at].clone()).map_err(|_| missing());
        let read = table.columns_of(scan).into_iter().map(column).collect::<Result<Vec<_>>>()?;
        let reader = wide::projection(renamed(read, node.schema()), Arc::new(rows.clone()))?;
        Ok(Transformed::new(reader, true, TreeNodeRecursion::Jump))
    };
    plan.transform_down_with_subqueries(replace).data()
}

#[async_trait]
impl TableProvider for SharedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// The reader keeps its filters, since the table also has the rows that other readers need.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|filter| tested_column(filter).map_or(Unsupported, |_| Inexact)).collect())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(&self, _: &dyn Session, _: Option<&Vec<usize>>, _: &[Expr], _: Option<usize>) -> Result<Plan> {
        internal_err!("a shared subplan has not been materialised")
    }
}
