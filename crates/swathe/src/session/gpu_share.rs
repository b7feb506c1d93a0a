//! Estimates how much of a statement would run on a GPU. It needs no GPU, and reads no rows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as EngineResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{CreateView, DdlStatement, LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::physical_plan::streaming::PartitionStream;
use swathe_core::Device;
use swathe_plan::pipeline;
use swathe_table::DeclaredSources;

use crate::run::metrics::Tracker;
use crate::run::{Planning, Runner};
use crate::{Result, Session};
use swathe_sql::CATALOG;
use swathe_sql::{BoundStatement, PATH_SCHEMA};

/// Where a statement's operators would run. Those that only read, write or move rows are not counted.
#[derive(Debug, Default)]
pub struct GpuShare {
    /// How many would be on the GPU.
    pub on_gpu: usize,
    /// For each of the others, `operator: reason`.
    pub fallbacks: Vec<String>,
}

/// Plans `sql` as if for a GPU. Tables and views that it defines are registered for later statements, with an empty
/// placeholder for the rows that `CREATE TABLE AS` or COPY would store.
pub async fn gpu_share(session: &Session, sql: &str) -> Result<GpuShare> {
    let (runner, sql) = (Arc::clone(&session.runner), sql.to_string());
    let work = async move {
        let Some(rows) = query_of(&runner, swathe_sql::plan(&runner.binding_state(), &sql).await?).await? else {
            return Ok(GpuShare::default());
        };
        let tracker = Tracker::default();
        let planning = Planning::new(&runner, &tracker, &rows).await?.previewing_gpu();
        let plan = pipeline::as_one_stream(&pipeline::plan(&planning, &rows).await?);
        let (on_gpu, fallbacks) = runner.engine.placement.preview(&plan, Device::Gpu)?.planned();
        Ok(GpuShare { on_gpu, fallbacks })
    };
    Ok(session.threads().run(work).await?)
}

async fn query_of(runner: &Runner, mut statement: BoundStatement) -> EngineResult<Option<LogicalPlan>> {
    while let BoundStatement::Explain { statement: explained, .. } = statement {
        statement = *explained;
    }
    let (command, rows) = match statement {
        BoundStatement::Query(rows) => return Ok(Some(rows)),
        BoundStatement::Copy { rows, target, .. } => {
            let catalog = runner.context.catalog(CATALOG);
            if let Some((others, catalog)) = catalog.and_then(|catalog| Some((catalog.schema(PATH_SCHEMA)?, catalog))) {
                let (table, sources) =
                    (stand_in(&rows)?, runner.context.copied_config().get_extension().unwrap_or_default());
                catalog.register_schema(
                    PATH_SCHEMA,
                    Arc::new(Unwritten { target: target.into(), table, others, sources }),
                )?;
            }
            return Ok(Some(rows));
        }
        BoundStatement::ChangeRows { rows, .. } => return Ok(Some(rows)),
        BoundStatement::CreateTable(table) => match table.rows.clone() {
            Some(rows) => {
                let scan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(stand_in(&rows)?), None)?;
                let (name, input) = (table.name, Arc::new(scan.build()?));
                let view = CreateView { name, input, or_replace: true, definition: None, temporary: false };
                (BoundStatement::Command(LogicalPlan::Ddl(DdlStatement::CreateView(view))), Some(rows))
            }
            None => (BoundStatement::CreateTable(table), None),
        },
        command @ (BoundStatement::Command(_) | BoundStatement::ChangeSession(_)) => (command, None),
        _ => return Ok(None),
    };
    runner.run(command, &Tracker::default()).await.map(|_| rows)
}

/// A table with the columns of `rows`, of which nothing more is known. It is never read.
fn stand_in(rows: &LogicalPlan) -> EngineResult<Arc<dyn TableProvider>> {
    Ok(Arc::new(StreamingTable::try_new(
        Arc::clone(rows.schema().inner()),
        vec![Arc::new(NoRows(Arc::clone(rows.schema().inner())))],
    )?))
}

#[derive(Debug)]
struct NoRows(SchemaRef);

impl PartitionStream for NoRows {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(EmptyRecordBatchStream::new(Arc::clone(&self.0)))
    }
}

/// The tables at paths, with one that a COPY would have written.
#[derive(Debug)]
struct Unwritten {
    target: PathBuf,
    table: Arc<dyn TableProvider>,
    others: Arc<dyn SchemaProvider>,
    sources: Arc<DeclaredSources>,
}

#[async_trait]
impl SchemaProvider for Unwritten {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    async fn table(&self, path: &str) -> EngineResult<Option<Arc<dyn TableProvider>>> {
        if Path::new(&self.sources.resolve(path).location).starts_with(&self.target) {
            Ok(Some(Arc::clone(&self.table)))
        } else {
            self.others.table(path).await
        }
    }

    fn table_exist(&self, path: &str) -> bool {
        self.others.table_exist(path)
    }
}
