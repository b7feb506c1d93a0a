//! How much of a statement would run on a GPU. It takes none to say, and reads no rows.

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
use swathe_partition::Root;
use swathe_plan::Device;
use swathe_table::Source;

use crate::engine::CATALOG;
use crate::host::Statement;
use crate::metrics::Tracker;
use crate::runner::{Runner, as_one_stream};
use crate::sql::{self, PATH_SCHEMA, Task};
use crate::{Result, Session};

/// Of the operators that compute. Those that read, write or move rows count for neither side.
#[derive(Debug, Default)]
pub struct GpuShare {
    /// How many would be on the GPU.
    pub on_gpu: usize,
    /// For each of the others, `operator: reason`.
    pub fallbacks: Vec<String>,
}

/// A statement that defines a table or view does so, for those that follow. What `CREATE TABLE AS` or COPY would
/// store is given a stand-in.
pub async fn gpu_share(session: &Session, sql: &str) -> Result<GpuShare> {
    let (runner, sql) = (Arc::clone(&session.runner), sql.to_string());
    let work = async move {
        let Some(rows) = query_of(&runner, sql::plan(&runner.context.state(), &sql).await?).await? else {
            return Ok(GpuShare::default());
        };
        let host = Statement { runner: &runner, tracker: &Tracker::default() };
        let lowering = host.lowering(&rows).await?.previewing().with_whole_windows();
        let plan = as_one_stream(&lowering.plan(&rows, Root::InOrder).await?);
        let (on_gpu, fallbacks) = runner.engine.placement.preview(&plan, Device::Gpu)?.planned();
        Ok(GpuShare { on_gpu, fallbacks })
    };
    Ok(session.threads().run(work).await?)
}

async fn query_of(runner: &Runner, mut task: Task) -> EngineResult<Option<LogicalPlan>> {
    while let Task::Explain { task: explained, .. } = task {
        task = *explained;
    }
    let (command, rows) = match task {
        Task::Query(rows) => return Ok(Some(rows)),
        Task::Copy { rows, target, .. } => {
            let catalog = runner.context.catalog(CATALOG);
            if let Some((others, catalog)) = catalog.and_then(|catalog| Some((catalog.schema(PATH_SCHEMA)?, catalog))) {
                let table = stand_in(&rows)?;
                catalog.register_schema(PATH_SCHEMA, Arc::new(Unwritten { target: target.into(), table, others }))?;
            }
            return Ok(Some(rows));
        }
        Task::Command(LogicalPlan::Dml(change)) => return Ok(Some(Arc::unwrap_or_clone(change.input))),
        Task::Command(LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table))) => {
            let scan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(stand_in(&table.input)?), None)?;
            let (name, input) = (table.name, Arc::new(scan.build()?));
            let view = CreateView { name, input, or_replace: true, definition: None, temporary: false };
            (LogicalPlan::Ddl(DdlStatement::CreateView(view)), Some(Arc::unwrap_or_clone(table.input)))
        }
        Task::Command(command @ LogicalPlan::Ddl(_)) => (command, None),
        _ => return Ok(None),
    };
    runner.run(Task::Command(command), &Tracker::default()).await.map(|_| rows)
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
}

#[async_trait]
impl SchemaProvider for Unwritten {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    async fn table(&self, path: &str) -> EngineResult<Option<Arc<dyn TableProvider>>> {
        if Path::new(&Source::from_name(path).location).starts_with(&self.target) {
            Ok(Some(Arc::clone(&self.table)))
        } else {
            self.others.table(path).await
        }
    }

    fn table_exist(&self, path: &str) -> bool {
        self.others.table_exist(path)
    }
}
