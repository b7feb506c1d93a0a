//! The interface through which this crate runs queries in a session.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider,
};
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use swathe_core::gang::Sites;
use swathe_table::{FileTable, Format, Source, WriteOptions, Written};

/// Runs queries and ranks, in this process or on a cluster.
#[async_trait]
pub trait Host: Sites {
    /// The session's functions and settings.
    fn state(&self) -> SessionState;

    /// Runs `plan`, and returns all its rows.
    async fn collect(&self, plan: LogicalPlan) -> Result<RecordBatch>;

    /// Runs `plan`, and writes its rows as a table at `target`.
    async fn write(&self, plan: LogicalPlan, target: &str, options: WriteOptions) -> Result<Written>;

    /// The address of each worker that was started with `--insecure`.
    async fn insecure_workers(&self) -> Result<Vec<String>>;

    /// Reports the statement's progress, from 0 to 1, and what it is doing.
    fn progress(&self, share: f64, status: String);

    /// Reports that work meant for a GPU will run on the CPU. It fails if the session forbids fallbacks.
    fn fall_back(&self, reason: String) -> Result<()>;
}

/// Binds an expression of Swathe's SQL over some columns. It is an extension of a session's settings.
pub struct ExpressionBinder(pub fn(&SessionState, &str, &DFSchema) -> Result<Expr>);

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Plans `sql`, in which `input` is the only table.
pub(crate) async fn query(state: &SessionState, sql: &str, input: LogicalPlan) -> Result<LogicalPlan> {
    let (catalogs, catalog, schema) =
        (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new(), MemorySchemaProvider::new());
    let names = &state.config_options().catalog;
    schema.register_table("input".into(), Arc::new(ViewTable::new(input, None)))?;
    catalog.register_schema(&names.default_schema, Arc::new(schema))?;
    catalogs.register_catalog(names.default_catalog.clone(), Arc::new(catalog));
    let mut state = state.clone();
    state.register_catalog_list(Arc::new(catalogs));
    state.create_logical_plan(sql).await
}

pub(crate) async fn scan(state: &SessionState, location: &str, name: &str) -> Result<LogicalPlan> {
    let table =
        FileTable::open(Source::new(&format!("{location}/"), Some(Format::Parquet)), state.runtime_env()).await?;
    LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(Arc::new(table)), None)?.build()
}

pub(crate) fn doubles(column: &ArrayRef) -> Result<Vec<Option<f64>>> {
    Ok(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().iter().collect())
}

/// Runs a query that gives one row, and returns that row's values as doubles.
pub(crate) async fn numbers(host: &dyn Host, sql: &str, input: LogicalPlan) -> Result<Vec<Option<f64>>> {
    let row = host.collect(query(&host.state(), sql, input).await?).await?;
    row.columns().iter().map(|column| Ok(doubles(column)?.into_iter().next().flatten())).collect()
}
