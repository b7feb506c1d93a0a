//! The methods of a session that give a dataframe, or take one.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, TableReference, plan_datafusion_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::TryStreamExt;
use swathe_sql::script::tokenize;
use swathe_sql::{BoundStatement, positional};
use swathe_table::{DeltaVersion, FileTable, Format, Source, at_one_moment};

use crate::session::{StatementSource, tokens_for};
use crate::{CsvRead, DataFrame, Execution, Result, Session};

/// Which version of a Delta table is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Version {
    /// The one that is current when a query is run.
    Latest,
    /// The first is 0.
    Number(u64),
    /// The one that was current at this time.
    At(std::time::SystemTime),
}

impl Session {
    /// Plans one statement. A query becomes a lazy dataframe. Any other statement runs now, and gives its result:
    /// the lines of an EXPLAIN, or else a dataframe with no rows.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        self.sql_with(sql, []).await
    }

    /// The same, with `values` for `?`, or for `$1`, `$2` and so on. They are never read as SQL.
    pub async fn sql_with(&self, sql: &str, values: impl IntoIterator<Item = ScalarValue>) -> Result<DataFrame> {
        let values = Vec::from_iter(values);
        let tokens = match values.is_empty() {
            true => tokenize(sql)?,
            false => positional::bind(&tokens_for(sql, std::slice::from_ref(&values))?, &values)?,
        };
        self.run_tokens(sql, tokens).await
    }

    /// The same, with a value for each `$name`.
    pub async fn sql_with_names(
        &self,
        sql: &str,
        values: impl IntoIterator<Item = (impl Into<String>, ScalarValue)>,
    ) -> Result<DataFrame> {
        let values: Vec<_> = values.into_iter().map(|(name, value)| (name.into(), value)).collect();
        self.run_tokens(sql, positional::bind_named(&tokenize(sql)?, &values)?).await
    }

    async fn run_tokens(&self, sql: &str, tokens: Vec<TokenWithSpan>) -> Result<DataFrame> {
        let state = self.runner.binding_state();
        let statement =
            match self.threads().run(async move { at_one_moment(swathe_sql::plan_named(&state, tokens)).await }).await?
            {
                BoundStatement::Query(plan) => return Ok(self.frame(plan)),
                statement => statement,
            };
        let mut execution = Execution::start(self, StatementSource::Bound(Box::new(statement), Some(sql.to_string())));
        let batches: Vec<_> = (&mut execution).try_collect().await?;
        match execution.schema() {
            Some(schema) => self.scan("result", Arc::new(MemTable::try_new(schema, vec![batches])?)),
            None => Ok(self.frame(LogicalPlanBuilder::empty(false).build()?)),
        }
    }

    /// The table in a Parquet file, folder or glob, on a disk or at a URL such as `s3://bucket/trips/`. Hive folders
    /// become columns.
    pub async fn read_parquet(&self, location: impl AsRef<Path>) -> Result<DataFrame> {
        self.read_as(location.as_ref(), Format::Parquet).await
    }

    /// Reads a CSV file, folder or glob, which may be compressed. Options go before the `await`.
    pub fn read_csv(&self, location: impl AsRef<Path>) -> CsvRead {
        CsvRead::new(self, location.as_ref())
    }

    /// Reads a JSON file, folder or glob, which may be compressed. A file is one array, or one object after another.
    pub async fn read_json(&self, location: impl AsRef<Path>) -> Result<DataFrame> {
        self.read_as(location.as_ref(), Format::Json).await
    }

    /// The same, but passes over bad rows, and stores them in the table at `rejects` whenever the frame is run.
    pub async fn read_json_with_rejects(
        &self,
        location: impl AsRef<Path>,
        rejects: impl AsRef<Path>,
    ) -> Result<DataFrame> {
        let source = Source::new(&location.as_ref().to_string_lossy(), Some(Format::Json));
        self.read(Source { rejects: Some(rejects.as_ref().to_string_lossy().into()), ..source }).await
    }

    /// Reads a version of a Delta table. [`Self::read_parquet`] reads the latest too.
    pub async fn read_delta(&self, location: impl AsRef<Path>, version: Version) -> Result<DataFrame> {
        let version = match version {
            Version::Latest => DeltaVersion::Latest,
            Version::Number(number) => DeltaVersion::Number(number),
            Version::At(time) => DeltaVersion::Time(chrono::DateTime::<chrono::Utc>::from(time).timestamp_millis()),
        };
        self.read(Source { delta: Some(version), ..Source::delta(&location.as_ref().to_string_lossy()) }).await
    }

    /// Reads Arrow IPC files or streams, from a file, folder or glob.
    pub async fn read_arrow(&self, location: impl AsRef<Path>) -> Result<DataFrame> {
        self.read_as(location.as_ref(), Format::Arrow).await
    }

    async fn read_as(&self, location: &Path, format: Format) -> Result<DataFrame> {
        self.read(Source::new(&location.to_string_lossy(), Some(format))).await
    }

    pub(crate) async fn read(&self, source: Source) -> Result<DataFrame> {
        let (name, runtime) = (swathe_sql::alias_for(&source.location), self.runner.context.runtime_env());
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
                return Err(swathe_sql::unknown_table(table.table()));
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

    /// Frees the cached table called `name`, as `UNCACHE TABLE` does.
    pub async fn uncache_table(&self, name: &str) -> Result<()> {
        self.table(name).await?.uncache().await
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
