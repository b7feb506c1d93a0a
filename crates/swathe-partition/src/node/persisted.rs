//! A persisted frame, as a table that plans can scan.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::datasource::{DefaultTableSource, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use swathe_core::Plan;
use tokio::sync::Mutex;

use crate::Store;
use crate::partition_set::PartitionSet;

/// A frame that is made from a longer chain of persisted frames keeps no lineage, so that a loop does not build one for
/// ever.
const MAX_DEPTH: usize = 100;

/// A materialised frame. Its rows are kept as long as any plan reads them.
#[derive(Clone, Debug)]
pub(crate) struct Persisted {
    /// Keeps the rows. The copy of this frame in another's lineage has none, and may have to make them again.
    _held: Option<Arc<Mutex<PartitionSet>>>,
    /// The rows, as long as anything keeps them.
    pub parts: Arc<parking_lot::Mutex<Weak<Mutex<PartitionSet>>>>,
    pub store: Arc<Store>,
    /// The plan that recomputes the rows if a worker is lost.
    pub lineage: Option<Arc<LogicalPlan>>,
    /// The length of the longest chain of persisted frames in `lineage`.
    depth: usize,
    /// The frame's schema, with duplicate names made unique.
    schema: SchemaRef,
}

impl Persisted {
    /// A plan that reads `parts`, as the columns of `schema`.
    pub fn plan(
        parts: PartitionSet,
        store: Arc<Store>,
        lineage: Option<LogicalPlan>,
        schema: &DFSchema,
    ) -> Result<LogicalPlan> {
        let (mut names, mut fields) = (HashSet::new(), Vec::new());
        for field in schema.fields() {
            let mut name = field.name().clone();
            while !names.insert(name.clone()) {
                name += "'";
            }
            fields.push(field.as_ref().clone().with_name(name));
        }
        let distinct = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let (held, mut depth) = (Arc::new(Mutex::new(parts)), 0);
        let release = |mut node: LogicalPlan| {
            let Some(earlier) = Self::of(&node) else { return Ok(Transformed::no(node)) };
            let released = Self { _held: None, ..earlier.clone() };
            depth = depth.max(released.depth + 1);
            if let LogicalPlan::TableScan(scan) = &mut node {
                scan.source = provider_as_source(Arc::new(released));
            }
            Ok(Transformed::yes(node))
        };
        let lineage = lineage.map(|plan| plan.transform_up_with_subqueries(release).data()).transpose()?;
        let (lineage, depth) = if depth > MAX_DEPTH { (None, 0) } else { (lineage.map(Arc::new), depth) };
        let parts = Arc::new(parking_lot::Mutex::new(Arc::downgrade(&held)));
        let table =
            provider_as_source(Arc::new(Self { _held: Some(held), parts, store, lineage, depth, schema: distinct }));
        // The name is unique, since DataFusion treats two scans of one name as equal.
        let scan = LogicalPlanBuilder::scan(format!("persisted_{:x}", crate::new_id()), table, None)?;
        let restored = scan.schema().columns().into_iter().zip(schema.iter());
        let restored =
            restored.map(|(column, (table, field))| Expr::from(column).alias_qualified(table.cloned(), field.name()));
        scan.project(restored.collect::<Vec<_>>())?.build()
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }
}

#[async_trait]
impl TableProvider for Persisted {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(&self, _: &dyn Session, _: Option<&Vec<usize>>, _: &[Expr], _: Option<usize>) -> Result<Plan> {
        not_impl_err!("a persisted frame cannot be read here")
    }
}
