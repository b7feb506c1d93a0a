//! Changes a table in place, by rewriting only the files that hold affected rows.
//!
//! The statement is two queries over [`TargetScan`]s, whose last column says which file a row is from. The first finds
//! those files. The second reads just them, and gives the rows that take their place. A [`TableEdit`] pins both to one
//! snapshot, and notes which partitions they read, so that the commit can tell whether another writer has touched those.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use parking_lot::Mutex;
use swathe_core::{Plan, any_node, fail};

use crate::formats::{self, Operation, Rewrite};
use crate::listing::{Listing, LocationKind};
use crate::scan::{self, ScanRequest};
use crate::snapshot::Snapshot;
use crate::table::blocking;
use crate::write::FILE_BYTES;
use crate::{FileTable, Write, WriteMode, WriteOptions, Written};

/// Some of a table's files by their numbers, each with the value that its rows have in a [`TargetScan`]'s last column.
pub type FileLabels = BTreeMap<usize, i64>;

type Reads = Arc<Mutex<Vec<Option<Arc<dyn PhysicalExpr>>>>>;

/// Which files a [`TargetScan`] is to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileRole {
    /// All of them.
    Searched,
    /// Those that are replaced.
    Rewritten,
    /// Those in which a MERGE found any match.
    Matched,
}

/// The table that a statement changes, with one more column for the number of each row's file.
#[derive(Clone, Debug)]
pub struct TargetScan {
    table: FileTable,
    role: FileRole,
    schema: SchemaRef,
    /// Set by [`TableEdit::reading`].
    files: Option<(Arc<Snapshot>, FileLabels, Reads)>,
}

impl TargetScan {
    /// It cannot be read until a [`TableEdit`] has chosen its files.
    pub fn new(table: &FileTable, role: FileRole) -> Self {
        let (own, mut name) = (table.schema(), "__file".to_string());
        while own.fields().iter().any(|field| field.name().eq_ignore_ascii_case(&name)) {
            name.push('_');
        }
        let label = Arc::new(Field::new(name, DataType::Int64, false));
        Self {
            table: table.clone(),
            role,
            schema: Arc::new(Schema::new([&own.fields()[..], &[label]].concat())),
            files: None,
        }
    }

    /// The size of the files that it reads.
    pub fn bytes(&self) -> u64 {
        self.files.iter().flat_map(|(table, labels, _)| labels.keys().map(|file| table.files[*file].0.size)).sum()
    }
}

#[async_trait]
impl TableProvider for TargetScan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let label = self.schema.field(self.schema.fields().len() - 1).name();
        let support =
            |(support, filter): (_, &&Expr)| match filter.column_refs().iter().any(|column| column.name == *label) {
                true => TableProviderFilterPushDown::Unsupported,
                false => support,
            };
        Ok(self.table.supports_filters_pushdown(filters)?.into_iter().zip(filters).map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let Some((table, labels, reads)) = &self.files else {
            return internal_err!("no files were chosen for a change");
        };
        if self.role == FileRole::Searched {
            reads.lock().push(scan::partition_filter(state, table, filters)?);
        }
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        ScanRequest { table, schema: &self.schema, projection, filters, limit, labels: Some(labels) }.plan(state).await
    }
}

/// One change to one snapshot of a table.
#[derive(Debug)]
pub struct TableEdit {
    location: String,
    base: Arc<Snapshot>,
    reads: Reads,
    runtime: Arc<RuntimeEnv>,
}

impl TableEdit {
    /// Takes the table as it is at this statement's moment.
    pub async fn open(table: &FileTable, runtime: Arc<RuntimeEnv>) -> Result<Self> {
        let (location, base) = (table.target()?.to_string(), table.now(&runtime).await?);
        // The rewritten files would lack a column that was added since.
        if base.schema().fields().len() != table.schema().fields().len() {
            return fail!(Conflict, "the columns of '{location}' have changed since it was opened; open it again");
        }
        Ok(Self { location, base, reads: Reads::default(), runtime })
    }

    /// Where the table is.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Every file, labelled with its number.
    pub fn all_files(&self) -> FileLabels {
        (0..self.base.files.len()).zip(0..).collect()
    }

    /// How many rows these files have.
    pub fn rows_in(&self, files: &FileLabels) -> u64 {
        files.keys().map(|file| self.base.files[*file].1.rows).sum()
    }

    /// Whether the table is a single file, which any change rewrites.
    pub fn is_one_file(&self) -> bool {
        self.base.kind == LocationKind::File
    }

    /// Notes whether `plan` reads the table other than as its target. It then depends on every file.
    pub fn note_reads(&self, plan: &LogicalPlan) {
        let is_own = |table: Arc<dyn TableProvider>| {
            table.downcast_ref::<FileTable>().is_some_and(|table| table.overlaps(&self.base))
        };
        if any_node(
            plan,
            |node| matches!(node, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(is_own)),
        ) {
            self.reads.lock().push(None);
        }
    }

    /// `plan`, in which each [`TargetScan`] reads the files for its role.
    pub fn reading(&self, plan: LogicalPlan, files: impl Fn(FileRole) -> FileLabels) -> Result<LogicalPlan> {
        let choose = |node: LogicalPlan| {
            let LogicalPlan::TableScan(mut scan) = node else { return Ok(Transformed::no(node)) };
            let Ok(provider) = source_as_provider(&scan.source) else {
                return Ok(Transformed::no(LogicalPlan::TableScan(scan)));
            };
            if let Some(target) = provider.downcast_ref::<TargetScan>() {
                let files = Some((Arc::clone(&self.base), files(target.role), Arc::clone(&self.reads)));
                scan.source = provider_as_source(Arc::new(TargetScan { files, ..target.clone() }));
            }
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        };
        plan.transform_up_with_subqueries(choose).data()
    }

    /// The files that OPTIMIZE rewrites. Those with one label are to become one file.
    pub fn files_to_compact(&self) -> Result<FileLabels> {
        let (table, mut slots) = (&*self.base, HashMap::<_, Vec<_>>::new());
        let has_deletions = |file: usize| {
            table.logged.as_ref().is_some_and(|log| log.deletions.deletes_from(&table.files[file].0.path))
        };
        for (position, (file, entry)) in table.files.iter().enumerate().filter(|_| !self.is_one_file()) {
            if file.size < FILE_BYTES / 2 || has_deletions(position) {
                let values = table.folders.columns().iter().map(|level| ScalarValue::try_from_array(level, position));
                let bucket = entry.bucket.filter(|_| table.layout.buckets > 0);
                slots.entry((values.collect::<Result<Vec<_>>>()?, bucket)).or_default().push(position);
            }
        }
        let mut bins: Vec<Vec<usize>> = Vec::new();
        for files in slots.into_values() {
            let mut room = 0;
            for file in files {
                let size = table.files[file].0.size;
                match bins.last_mut().filter(|_| size < room) {
                    Some(bin) => bin.push(file),
                    None => {
                        bins.push(vec![file]);
                        room = FILE_BYTES;
                    }
                }
                room = room.saturating_sub(size);
            }
        }
        // Other tools read a folder more easily if all of its files have every column.
        let is_outdated =
            |file: &usize| has_deletions(*file) || table.files[*file].1.columns.iter().any(|column| column.is_absent());
        bins.retain(|bin| bin.len() > 1 || bin.iter().any(is_outdated));
        bins.sort();
        Ok(bins.into_iter().zip(0..).flat_map(|(bin, label)| bin.into_iter().map(move |file| (file, label))).collect())
    }

    /// The write that puts `rows` in the place of these files. Call it once the files have been searched.
    pub async fn write(self, operation: Operation, replaced: &FileLabels, rows: &Schema) -> Result<Write> {
        let rows = rows.project(&Vec::from_iter(0..self.base.schema().fields().len()))?;
        let mode = if self.is_one_file() { WriteMode::OverwriteRows } else { WriteMode::Append };
        let Self { location, base, reads, runtime } = self;
        let reads = std::mem::take(&mut *reads.lock());
        let rewrite = Rewrite { operation, base, replaced: replaced.keys().copied().collect(), reads };
        blocking(move || {
            Write::checked(&location, &rows, WriteOptions { mode, ..WriteOptions::default() }, Some(rewrite), runtime)
        })
        .await
    }

    /// Removes the files that only versions older than `retention` need, and says what those were.
    pub async fn vacuum(self, retention: Option<Duration>) -> Result<Written> {
        blocking(move || {
            let listing = Listing::of(&self.location)?;
            formats::of(&listing)?.vacuum(listing, retention)
        })
        .await
    }
}
