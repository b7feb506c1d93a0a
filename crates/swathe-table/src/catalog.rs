//! The ways in which a name in SQL becomes a [`FileTable`].

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, Session, TableProvider, TableProviderFactory};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{CreateExternalTable, TableType};

use crate::foreign::has_delta_log;
use crate::store::Place;
use crate::{DeclaredSources, FileTable, Format, Source, stem};

type Table = Arc<dyn TableProvider>;

async fn open(source: Source, runtime: &Arc<RuntimeEnv>) -> Result<Table> {
    Ok(Arc::new(FileTable::open(source, runtime).await?))
}

/// A schema in which each table's name is its location, or is among the [`DeclaredSources`].
#[derive(Debug)]
pub struct PathTables(pub Arc<RuntimeEnv>, pub Arc<DeclaredSources>);

#[async_trait]
impl SchemaProvider for PathTables {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    async fn table(&self, name: &str) -> Result<Option<Table>> {
        open(self.1.resolve(name), &self.0).await.map(Some)
    }

    fn table_exist(&self, _: &str) -> bool {
        false
    }
}

/// A schema in which each file or folder of a data folder is a table, beside those that statements create. Nothing
/// is opened until it is named, so that one broken table spoils no other.
#[derive(Debug)]
pub struct DataFolder {
    folder: Place,
    created: MemorySchemaProvider,
    runtime: Arc<RuntimeEnv>,
}

impl DataFolder {
    /// Fails unless `folder` can be listed.
    pub fn open(folder: &Path, runtime: Arc<RuntimeEnv>) -> Result<Self> {
        let folder = Place::parse(&folder.to_string_lossy())?;
        let listed = folder.local().map_or_else(|| folder.names().map(drop), |path| path.read_dir().map(drop));
        listed.map_err(|error| folder.unreadable(error))?;
        Ok(Self { folder, created: MemorySchemaProvider::new(), runtime })
    }

    /// Each entry of the folder, as its table's name and its own name.
    fn entries(&self) -> Vec<(String, String)> {
        let named = |entry: String| {
            let is_folder =
                Format::of_file(&entry).is_none() && self.folder.join(&entry).local().is_none_or(Path::is_dir);
            (if is_folder { entry.clone() } else { stem(&entry).to_string() }, entry)
        };
        self.folder.names().into_iter().flatten().filter(|entry| !entry.starts_with(['.', '_'])).map(named).collect()
    }

    /// The entries that `name` could mean. Parquet is preferred to other formats, and then an exact match of letter
    /// case.
    fn candidates(&self, name: &str) -> Vec<String> {
        let mut entries = self.entries();
        entries.retain(|(found, _)| found.to_lowercase() == name.to_lowercase());
        let rank =
            |(found, entry): &(String, String)| (entries.len() > 1).then(|| (self.is_parquet(entry), found == name));
        let ranks: Vec<_> = entries.iter().map(rank).collect();
        let best = ranks.iter().max();
        entries.into_iter().zip(&ranks).filter(|(_, rank)| Some(*rank) == best).map(|((_, entry), _)| entry).collect()
    }

    /// `None` if the entry is no table at all.
    fn is_parquet(&self, entry: &str) -> Option<bool> {
        if let Some(format) = Format::of_file(entry) {
            return Some(format == Format::Parquet);
        }
        // One Parquet file settles it, so no more is listed.
        let found = AtomicBool::new(false);
        let wanted = |path: &str| !found.fetch_or(Format::of_file(path) == Some(Format::Parquet), Ordering::Relaxed);
        let tree = self.folder.join(entry).tree(&wanted).ok()?;
        if has_delta_log(&tree) {
            return Some(true);
        }
        let files = tree.files;
        let kinds = files.iter().filter(|file| Format::of_file(file.name()).is_some() || !file.name().contains('.'));
        kinds.map(|file| Format::Parquet.may_hold(file.name())).max().max(found.into_inner().then_some(true))
    }
}

#[async_trait]
impl SchemaProvider for DataFolder {
    fn table_names(&self) -> Vec<String> {
        let mut names = self.created.table_names();
        names.extend(
            self.entries().into_iter().filter(|(_, entry)| self.is_parquet(entry).is_some()).map(|(name, _)| name),
        );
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
            [entry] => open(Source::new(&self.folder.join(entry).to_string(), None), &self.runtime).await.map(Some),
            [a, b, ..] => {
                let (a, b) = (self.folder.join(a), self.folder.join(b));
                plan_err!("table {name} could be '{a}' or '{b}'; give its path in quotes")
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
            return plan_err!("table {name} belongs to '{}', where Swathe removes nothing", self.folder);
        }
        self.created.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.created.table_exist(name) || self.candidates(name).iter().any(|entry| self.is_parquet(entry).is_some())
    }
}

/// Serves `CREATE EXTERNAL TABLE name STORED AS format LOCATION 'path'`, with the options of `read_csv`.
#[derive(Debug)]
pub struct ExternalTables;

#[async_trait]
impl TableProviderFactory for ExternalTables {
    async fn create(&self, state: &dyn Session, command: &CreateExternalTable) -> Result<Table> {
        let plain = command.schema.fields().is_empty() && command.order_exprs.is_empty();
        let is_delta = command.file_type.eq_ignore_ascii_case("delta");
        let format = Format::named(&command.file_type).or(is_delta.then_some(Format::Parquet));
        let ([location], Some(format), true) = (command.locations.as_slice(), format, plain) else {
            return plan_err!(
                "an external table is STORED AS PARQUET, DELTA, CSV, JSON or ARROW at one LOCATION, with no columns or order"
            );
        };
        let mut source = if is_delta { Source::delta(location) } else { Source::new(location, Some(format)) };
        for (name, value) in &command.options {
            if !matches!(format, Format::Csv | Format::Json) {
                return plan_err!(
                    "only an external table of CSV or JSON has options; credentials go in environment variables"
                );
            }
            source.set(name.trim_start_matches("format."), value)?;
        }
        Ok(Arc::new(FileTable::open(source, state.runtime_env()).await?.all_nullable()))
    }
}
