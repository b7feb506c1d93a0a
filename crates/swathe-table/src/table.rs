//! A table of files as DataFusion's `TableProvider`.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use swathe_core::fail;

use crate::listing::LocationKind;
use crate::manifest::FileEntry;
use crate::rejects::Rejects;
use crate::scan::{self, ScanRequest};
use crate::snapshot::Snapshot;
use crate::statistics::ColumnStats;
use crate::{DeltaVersion, Source, formats};

tokio::task_local! {
    /// The snapshots that the current statement has taken. It is task-local, since DataFusion does not tell a catalog
    /// or a scan which statement it serves.
    static SNAPSHOTS: RefCell<HashMap<Source, Arc<Snapshot>>>;
}

/// Within `work`, each table is listed once. So a statement that names one twice sees the same rows twice.
pub async fn at_one_moment<T>(work: impl Future<Output = T>) -> T {
    SNAPSHOTS.scope(RefCell::default(), work).await
}

/// Runs `work`, which blocks, off the threads that compute.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

async fn snapshot(source: &Source, known: Option<&Arc<Snapshot>>, runtime: &Arc<RuntimeEnv>) -> Result<Arc<Snapshot>> {
    if let Ok(Some(seen)) = SNAPSHOTS.try_with(|seen| seen.borrow().get(source).cloned()) {
        return Ok(seen);
    }
    let (own, known, runtime) = (source.clone(), known.cloned(), Arc::clone(runtime));
    let found = blocking(move || formats::open(&own, known, &runtime)).await?;
    // Two scans of one plan can be listing at once. The first to finish counts.
    let keep = |seen: &RefCell<HashMap<_, _>>| {
        Arc::clone(seen.borrow_mut().entry(source.clone()).or_insert(Arc::clone(&found)))
    };
    Ok(SNAPSHOTS.try_with(keep).unwrap_or(found))
}

/// The files of a file, folder or glob, as one table. Its columns are fixed when it is opened, and each statement
/// reads the files that are there at the time.
#[derive(Clone, Debug)]
pub struct FileTable {
    source: Source,
    schema: SchemaRef,
    opened: Arc<Snapshot>,
}

/// Two are equal if they are of the same files, unchanged, and read in the same way.
pub struct TableVersion {
    source: Source,
    schema: SchemaRef,
    snapshot: Arc<Snapshot>,
}

impl PartialEq for TableVersion {
    fn eq(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.snapshot, &other.snapshot);
        (&self.source, &self.schema, &own.root, &own.listed)
            == (&other.source, &other.schema, &theirs.root, &theirs.listed)
    }
}

impl FileTable {
    /// Lists its files and finds their columns.
    pub async fn open(source: Source, runtime: &Arc<RuntimeEnv>) -> Result<Self> {
        let opened = snapshot(&source, None, runtime).await?;
        Ok(Self { source, schema: opened.schema(), opened })
    }

    /// Makes every column nullable, for a table that stays open while rows with NULLs may be appended.
    pub(crate) fn all_nullable(self) -> Self {
        let fields: Fields =
            self.schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        Self { schema: Arc::new(Schema::new(fields)), ..self }
    }

    /// A key that is equal for tables opened at the same location with the same options, however the location was
    /// written.
    pub fn identity(&self) -> String {
        let pattern = if self.opened.kind == LocationKind::Glob { self.source.location.as_str() } else { "" };
        let Source { csv, rejects, pruned, .. } = &self.source;
        format!("{} {pattern} {csv:?} {:?} {rejects:?} {pruned:?}", self.opened.root.absolute(), self.old_version())
    }

    fn old_version(&self) -> Option<DeltaVersion> {
        self.source.delta.filter(|version| *version != DeltaVersion::Latest)
    }

    /// The same table, with the columns that it has now.
    pub async fn reopened(&self, runtime: &Arc<RuntimeEnv>) -> Result<Self> {
        Ok(at_one_moment(Self::open(self.source.clone(), runtime)).await?.all_nullable())
    }

    /// The table at this statement's moment. It fails unless plans for this table's columns can read that.
    pub(crate) async fn now(&self, runtime: &Arc<RuntimeEnv>) -> Result<Arc<Snapshot>> {
        let now = snapshot(&self.source, Some(&self.opened), runtime).await?;
        if !Arc::ptr_eq(&now, &self.opened) && !self.can_read(&now) {
            return fail!(
                Conflict,
                "the columns of '{}' have changed since it was opened; open it again",
                self.source.location
            );
        }
        Ok(now)
    }

    /// The bad rows that a scan of it would now pass over, if it was told to.
    pub async fn rejects(&self, runtime: &Arc<RuntimeEnv>) -> Result<Option<Rejects>> {
        let Some(target) = &self.source.rejects else { return Ok(None) };
        Rejects::of(&*self.now(runtime).await?, target).map(Some)
    }

    /// Whether it may share files with `other`.
    pub(crate) fn overlaps(&self, other: &Snapshot) -> bool {
        let [own, theirs] = [&self.opened.root, &other.root].map(|root| PathBuf::from(root.absolute()));
        own.starts_with(&theirs) || theirs.starts_with(&own)
    }

    /// Whether some of its partition folders cannot be read, or disagree with the others.
    pub fn has_broken_files(&self) -> bool {
        !self.opened.broken.is_empty()
    }

    /// The columns that come from folders' names, unless a log or a manifest fixes the types of all columns.
    pub fn inferred_partition_columns(&self) -> Vec<FieldRef> {
        let table = &self.opened;
        let levels =
            table.partition_columns().into_iter().filter(|_| table.listed.1.is_none() || table.decoder.is_some());
        levels.map(|level| Arc::clone(&table.folders.schema_ref().fields()[level])).collect()
    }

    /// The table of just the files whose partition values pass `filter`, with the types that those files give. `None` if
    /// that is all of them or none. It blocks.
    pub fn narrowed(&self, state: &dyn Session, filter: Expr) -> Result<Option<Self>> {
        let Some(filter) = scan::partition_filter(state, &self.opened, &[filter])? else { return Ok(None) };
        let files = self.opened.files.iter().zip(self.opened.passing(&*filter)?);
        let pruned: Vec<_> = files.filter(|(_, passes)| !passes).map(|((file, _), _)| file.path.clone()).collect();
        if pruned.is_empty() || pruned.len() == self.opened.files.len() {
            return Ok(None);
        }
        let source = Source { pruned, ..self.source.clone() };
        let opened = tokio::task::block_in_place(|| formats::open(&source, None, state.runtime_env()))?;
        // Fewer folders could make a number of a partition column of text, and so change what the filter means.
        let has_same_folders = opened.folders.schema() == self.opened.folders.schema();
        Ok(has_same_folders.then(|| Self { source, schema: opened.schema(), opened }))
    }

    /// What a scan of it would read now.
    pub async fn version(&self, runtime: &Arc<RuntimeEnv>) -> Result<TableVersion> {
        let snapshot = snapshot(&self.source, Some(&self.opened), runtime).await?;
        Ok(TableVersion { source: self.source.clone(), schema: Arc::clone(&self.schema), snapshot })
    }

    /// The size of its files when it was opened.
    pub fn bytes(&self) -> u64 {
        self.opened.files.iter().map(|(file, _)| file.size).sum()
    }

    /// Whether it is Parquet, so that some columns can be read without the others.
    pub fn is_parquet(&self) -> bool {
        self.opened.decoder.is_none()
    }

    /// For each column of CSV or JSON that `is_used`, and that may be text by mistake, why it is. It reads the files.
    pub fn text_causes(&self, is_used: &dyn Fn(&str) -> bool) -> impl Iterator<Item = String> {
        self.opened.decoder.iter().flat_map(|decoder| decoder.text_causes(is_used))
    }

    /// Where a statement that changes it writes.
    pub fn target(&self) -> Result<&str> {
        let location = &self.source.location;
        if self.opened.decoder.is_some() || self.opened.kind == LocationKind::Glob {
            return plan_err!("cannot change '{location}', which is not a folder of Parquet; COPY it to one first");
        }
        if self.old_version().is_some() {
            return plan_err!("cannot change an old version of '{location}'");
        }
        Ok(location)
    }

    /// Whether plans that were made for this table's columns can read `now`, which may have more.
    fn can_read(&self, now: &Snapshot) -> bool {
        let stored: HashMap<_, _> = now.stored.fields().iter().zip(0..).map(|(field, at)| (field.name(), at)).collect();
        let was_stored: HashSet<_> = self.opened.stored.fields().iter().map(|field| field.name()).collect();
        let fits = |planned: &FieldRef| match stored.get(planned.name()) {
            Some(&column) => {
                let found = now.stored.field(column);
                let has_no_nulls = |entry: &FileEntry| entry.columns.get(column).is_some_and(ColumnStats::has_no_nulls);
                was_stored.contains(planned.name())
                    && planned.data_type() == found.data_type()
                    && (planned.is_nullable()
                        || !found.is_nullable()
                        || now.files.iter().all(|(_, entry)| has_no_nulls(entry)))
            }
            None => {
                !was_stored.contains(planned.name())
                    && now
                        .folders
                        .column_by_name(planned.name())
                        .is_some_and(|found| found.data_type() == planned.data_type())
            }
        };
        self.schema.fields().iter().all(fits)
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match scan::is_on_partition_columns(filter, &self.opened) {
            _ if filter.is_volatile() => TableProviderFilterPushDown::Unsupported,
            true => TableProviderFilterPushDown::Exact,
            false if scan::may_prune(filter) && self.opened.decoder.is_none() => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let table = &*self.now(state.runtime_env()).await?;
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        ScanRequest { table, schema: &self.schema, projection, filters, limit, labels: None }.plan(state).await
    }
}
