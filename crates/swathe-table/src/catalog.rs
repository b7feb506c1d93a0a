//! The ways in which a name in SQL becomes a [`ParquetTable`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, Session, TableProvider, TableProviderFactory};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{CreateExternalTable, TableType};

use crate::{ParquetTable, listing};

type Table = Arc<dyn TableProvider>;

async fn open(location: &str, runtime: &RuntimeEnv) -> Result<Table> {
    Ok(Arc::new(ParquetTable::open(location, runtime).await?))
}

/// A schema in which each table's name is its location.
#[derive(Debug)]
pub struct PathTables(pub Arc<RuntimeEnv>);

#[async_trait]
impl SchemaProvider for PathTables {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    async fn table(&self, location: &str) -> Result<Option<Table>> {
        open(location, &self.0).await.map(Some)
    }

    fn table_exist(&self, _: &str) -> bool {
        false
    }
}

/// A schema in which each file or folder of a data folder is a table, beside those that statements create. Nothing
/// is opened until it is named, so that one broken table spoils no other.
#[derive(Debug)]
pub struct DataFolder {
    folder: PathBuf,
    created: MemorySchemaProvider,
    runtime: Arc<RuntimeEnv>,
}

impl DataFolder {
    /// Fails unless `folder` can be listed.
    pub fn open(folder: &Path, runtime: Arc<RuntimeEnv>) -> Result<Self> {
        folder.read_dir().map_err(|error| listing::unreadable(folder, error))?;
        Ok(Self { folder: folder.to_path_buf(), created: MemorySchemaProvider::new(), runtime })
    }

    /// Each entry, under the name that it would have as a table.
    fn entries(&self) -> Vec<(String, PathBuf)> {
        let named = |path: PathBuf| {
            let name = if path.is_dir() && !listing::has_parquet_extension(&path) {
                path.file_name()
            } else {
                path.file_stem()
            };
            Some((name?.to_str().filter(|name| !listing::is_hidden(name))?.to_string(), path))
        };
        self.folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| named(entry.path())).collect()
    }

    /// The entries that `name` could mean: the best by exact spelling, then by being Parquet.
    fn candidates(&self, name: &str) -> Vec<PathBuf> {
        let entries = self.entries().into_iter().filter(|(found, _)| found.to_lowercase() == name.to_lowercase());
        let ranked: Vec<_> = entries.map(|(found, path)| ((is_table(&path), found == name), path)).collect();
        let best = ranked.iter().map(|(rank, _)| *rank).max();
        ranked.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, path)| path).collect()
    }
}

fn is_table(path: &Path) -> bool {
    if path.is_dir() { listing::holds_data(path) } else { listing::has_parquet_extension(path) }
}

#[async_trait]
impl SchemaProvider for DataFolder {
    fn table_names(&self) -> Vec<String> {
        let mut names = self.created.table_names();
        names.extend(self.entries().into_iter().filter(|(_, path)| is_table(path)).map(|(name, _)| name));
        names.sort();
        names.dedup();
        names
    }

    async fn table(&self, name: &str) -> Result<Option<Table>> {
        if let Some(table) = self.created.table(name).await? {
            return Ok(Some(table));
        }
        match self.candidates(name).as_slice() {
            [] => Ok(None),
            [path] => open(&path.to_string_lossy(), &self.runtime).await.map(Some),
            [a, b, ..] => {
                plan_err!("table {name} could be '{}' or '{}'; give its path in quotes", a.display(), b.display())
            }
        }
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self.created.table_type(name).await?.or(self.table_exist(name).then_some(TableType::Base)))
    }

    fn register_table(&self, name: String, table: Table) -> Result<Option<Table>> {
        self.created.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Table>> {
        if !self.created.table_exist(name) && self.table_exist(name) {
            return plan_err!("table {name} belongs to '{}', where Swathe removes nothing", self.folder.display());
        }
        self.created.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.created.table_exist(name) || self.candidates(name).iter().any(|path| is_table(path))
    }
}

/// Serves `CREATE EXTERNAL TABLE name STORED AS PARQUET LOCATION 'path'`.
#[derive(Debug)]
pub struct ExternalTables;

#[async_trait]
impl TableProviderFactory for ExternalTables {
    async fn create(&self, state: &dyn Session, command: &CreateExternalTable) -> Result<Table> {
        let plain = command.schema.fields().is_empty() && command.options.is_empty() && command.order_exprs.is_empty();
        match command.locations.as_slice() {
            [location] if plain && command.file_type.eq_ignore_ascii_case("parquet") => {
                open(location, state.runtime_env()).await
            }
            _ => plan_err!("an external table is STORED AS PARQUET at one LOCATION, with no columns, order or options"),
        }
    }
}
