use std::fmt;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, plan_datafusion_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableType};
use futures::TryStreamExt;
use swathe_cluster::PrivateCluster;
use swathe_plan::ThreadPool;
use swathe_table::{FileTable, Format, at_one_moment};

use crate::engine::{CATALOG, SCHEMA};
use crate::execution::Source;
use crate::runner::Runner;
use crate::sql::{self, Task};
use crate::{CsvRead, DataFrame, Execution, Result, SessionBuilder};

/// Tables, settings, and the threads or workers that run queries. Clones share all of them. Workers stop when the
/// last clone is dropped, along with the dataframes and executions that came from it.
#[derive(Clone)]
pub struct Session {
    pub(crate) runner: Arc<Runner>,
    owned: Arc<Owned>,
}

/// What running tasks do not keep alive.
struct Owned {
    threads: ThreadPool,
    private: Option<PrivateCluster>,
    runner: Arc<Runner>,
}

impl Drop for Owned {
    /// A task that is still stopping holds the spill folder, and the process may not wait for it.
    fn drop(&mut self) {
        for folder in self.runner.engine.state.runtime_env().disk_manager.temp_dir_paths() {
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

impl Session {
    /// The default settings: this process, all its cores, and a GPU if there is one.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    pub(crate) fn new(runner: Runner, threads: ThreadPool, private: Option<PrivateCluster>) -> Self {
        let runner = Arc::new(runner);
        Self { owned: Arc::new(Owned { threads, private, runner: Arc::clone(&runner) }), runner }
    }

    pub(crate) fn threads(&self) -> &ThreadPool {
        &self.owned.threads
    }

    pub(crate) fn private_cluster(&self) -> Option<&PrivateCluster> {
        self.owned.private.as_ref()
    }

    /// Plans one statement. A query becomes a lazy dataframe. Any other statement runs now, and gives its result:
    /// the lines of an EXPLAIN, or else a dataframe with no rows.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        let (state, text) = (self.runner.context.state(), sql.to_string());
        let task = match self.threads().run(async move { at_one_moment(sql::plan(&state, &text)).await }).await? {
            Task::Query(plan) => return Ok(self.frame(plan)),
            task => task,
        };
        let mut execution = Execution::start(self, Source::Task(Box::new(task), Some(sql.to_string())));
        let batches: Vec<_> = (&mut execution).try_collect().await?;
        match execution.schema() {
            Some(schema) => self.scan("result", Arc::new(MemTable::try_new(schema, vec![batches])?)),
            None => Ok(self.frame(LogicalPlanBuilder::empty(false).build()?)),
        }
    }

    /// Starts one statement of any kind, with progress and metrics. Errors come from the stream.
    pub fn execute(&self, sql: &str) -> Execution {
        Execution::start(self, Source::Sql(sql.to_string()))
    }

    /// The table in a Parquet file, folder or glob, on a disk or at a URL such as `s3://bucket/trips/`. Hive folders
    /// become columns.
    pub async fn read_parquet(&self, location: impl AsRef<Path>) -> Result<DataFrame> {
        self.read_as(location.as_ref(), Format::Parquet).await
    }

    /// The same for CSV, which may be compressed. Options go before the `await`.
    pub fn read_csv(&self, location: impl AsRef<Path>) -> CsvRead {
        CsvRead::new(self, location.as_ref())
    }

    /// The same for JSON Lines, which may be compressed.
    pub async fn read_json(&self, location: impl AsRef<Path>) -> Result<DataFrame> {
        self.read_as(location.as_ref(), Format::Json).await
    }

    /// The same for Arrow's IPC files and streams.
    pub async fn read_arrow(&self, location: impl AsRef<Path>) -> Result<DataFrame> {
        self.read_as(location.as_ref(), Format::Arrow).await
    }

    async fn read_as(&self, location: &Path, format: Format) -> Result<DataFrame> {
        self.read(swathe_table::Source::new(&location.to_string_lossy(), Some(format))).await
    }

    pub(crate) async fn read(&self, source: swathe_table::Source) -> Result<DataFrame> {
        let (name, runtime) = (sql::alias_for(&source.location), self.runner.context.runtime_env());
        let table = self.threads().run(async move { FileTable::open(source, &runtime).await }).await?;
        self.scan(&name, Arc::new(table))
    }

    /// A table of batches that have one schema. There must be at least one, which may be empty.
    pub fn read_batches(&self, batches: impl IntoIterator<Item = RecordBatch>) -> Result<DataFrame> {
        let batches: Vec<_> = batches.into_iter().collect();
        let first =
            batches.first().ok_or_else(|| plan_datafusion_err!("there is no batch; an empty one gives the schema"))?;
        self.scan("batches", Arc::new(MemTable::try_new(first.schema(), vec![batches])?))
    }

    /// The table or view called `name`, which is read as in SQL.
    pub async fn table(&self, name: &str) -> Result<DataFrame> {
        let (runner, table) = (Arc::clone(&self.runner), TableReference::from(name));
        let open = async move {
            if !runner.context.table_exist(table.clone())? {
                return Err(sql::unknown_table(table.table()));
            }
            runner.context.table(table).await
        };
        Ok(self.frame(self.threads().run(open).await?.into_unoptimized_plan()))
    }

    /// Gives `frame` a name in SQL, as a view. Another view or table that the session created under it is replaced.
    pub fn register(&self, name: &str, frame: &DataFrame) -> Result<()> {
        let context = &self.runner.context;
        // A table of the data folder cannot be removed, and is hidden instead.
        let _ = context.deregister_table(name);
        context.register_table(name, frame.inner.clone().into_view())?;
        Ok(())
    }

    /// Keeps the table called `name` in memory, as `CACHE TABLE` does. See [`DataFrame::cache`].
    pub async fn cache_table(&self, name: &str) -> Result<()> {
        self.table(name).await?.cache().await
    }

    /// Frees it again, as `UNCACHE TABLE` does.
    pub async fn uncache_table(&self, name: &str) -> Result<()> {
        self.table(name).await?.uncache().await
    }

    /// The names of the tables and views, in order.
    pub fn table_names(&self) -> Vec<String> {
        let schema = self.runner.context.catalog(CATALOG).and_then(|catalog| catalog.schema(SCHEMA));
        let mut names = schema.map(|schema| schema.table_names()).unwrap_or_default();
        names.sort();
        names
    }

    pub(crate) fn scan(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<DataFrame> {
        Ok(self.frame(LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)?.build()?))
    }

    pub(crate) fn frame(&self, plan: LogicalPlan) -> DataFrame {
        DataFrame {
            session: self.clone(),
            inner: datafusion::dataframe::DataFrame::new(self.runner.context.state(), plan),
        }
    }
}

/// The name of each table, and whether it is a view.
pub async fn table_kinds(session: &Session) -> Result<Vec<(String, bool)>> {
    let schema = session.runner.context.state().schema_for_ref(TableReference::bare(""))?;
    let mut kinds = Vec::new();
    for name in tokio::task::block_in_place(|| session.table_names()) {
        let is_view = schema.table_type(&name).await? == Some(TableType::View);
        kinds.push((name, is_view));
    }
    Ok(kinds)
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("device", &self.runner.demand.device).finish_non_exhaustive()
    }
}
