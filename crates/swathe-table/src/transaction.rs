//! Writes a table atomically.
//!
//! 1. [`Write::new`] has the table's format check the target, and work out the files' schema and layout.
//! 2. [`Write::begin`] records an intent, a marker that hides the write's files from readers.
//! 3. Each task writes files to a hidden staging folder, and reports them as its output.
//! 4. [`Write::commit`] publishes exactly the reported files: by one rename for a single file or a new table on a disk,
//!    and else by the format's commit.
//!
//! So the files of a task's failed attempt are never published, and a job may overwrite the table that it reads.

use std::io::ErrorKind;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::{LexOrdering, Partitioning, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use swathe_core::ErrorKind::{Conflict, InputChanged, Internal};
use swathe_core::buckets::by_bucket;
use swathe_core::{Error, Plan};

use crate::formats::{self, Commit, Committer, Operation, Prepared, Request, Rewrite};
use crate::listing::Listing;
use crate::manifest::FileEntry;
use crate::store::{ListedFile, Place};
use crate::table::blocking;
use crate::write::intent::{Intent, StagingArea};
use crate::write::{Destination, FILE_BYTES, StagedFile, WriteExec, new_id, one_file, write_empty};
use crate::{SortKey, WriteMode, WriteOptions, Written};

/// A write that has been planned. Dropping it before it commits removes all that it wrote.
#[derive(Debug)]
pub struct Write {
    destination: Destination,
    mode: WriteMode,
    /// The files at the target when the write was planned.
    known: Vec<ListedFile>,
    /// Set if it replaces some files of the table, and keeps the rest.
    rewrite: Option<Rewrite>,
    committer: Box<dyn Committer>,
    area: StagingArea,
    /// The target is a folder that will appear by a rename.
    is_new: bool,
    intent: Option<Intent>,
    runtime: Arc<RuntimeEnv>,
}

impl Write {
    /// Checks a write of `rows` to `location`, and touches nothing yet. Call it before the rows are planned: what
    /// others commit to the target after this is not replaced.
    pub async fn new(location: &str, rows: SchemaRef, options: WriteOptions, runtime: Arc<RuntimeEnv>) -> Result<Self> {
        let location = location.to_string();
        blocking(move || Self::checked(&location, &rows, options, None, runtime)).await
    }

    /// It blocks.
    pub(crate) fn checked(
        location: &str,
        rows: &Schema,
        options: WriteOptions,
        rewrite: Option<Rewrite>,
        runtime: Arc<RuntimeEnv>,
    ) -> Result<Self> {
        let options = &options.for_target(location)?;
        let (target, mode) = (Place::parse(location)?, options.mode);
        let file = target.file().map_err(|error| target.unwritable(error))?;
        let listing = Listing::of_folder(&target)?;
        let format = formats::to_write(&listing, options.format)?;
        let on_disk = target.local().map(|path| path.symlink_metadata().is_ok());
        let exists = on_disk.unwrap_or(file.is_some() || formats::has_table(&listing));
        if exists && mode == WriteMode::Error {
            return formats::already_exists(&target);
        }
        let is_divided =
            !options.partition_by.is_empty() || !options.bucket_by.is_empty() || options.target_file_size.is_some();
        let is_one_file = options.names_a_file(location) && !is_divided && (file.is_some() || !exists);
        if file.is_some() && !(is_one_file && matches!(mode, WriteMode::Overwrite | WriteMode::OverwriteRows)) {
            return plan_err!(
                "'{target}' is one file, which can only be overwritten by one file of its format; to add rows or divide them, write to a folder"
            );
        }

        let request =
            Request { rows, options, operation: rewrite.as_ref().map(|rewrite| &rewrite.operation), runtime: &runtime };
        let Prepared { shape, known, committer } = format.prepare(listing, &request)?;
        // One file is replaced only if it is still the one that was read.
        let known =
            file.map_or(known, |file| rewrite.as_ref().map_or(vec![file], |rewrite| rewrite.base.listed.0.clone()));

        // A table that is begun by an append will be appended to again, which one file cannot be.
        let is_one_file = is_one_file && mode != WriteMode::Append;
        let is_new = on_disk == Some(false) && !is_one_file;
        let area = target
            .split()
            .filter(|_| is_new || is_one_file)
            .map_or_else(|| StagingArea::within(&target), |(folder, _)| StagingArea::beside(folder));
        let id = new_id();
        let file_bytes = (!is_one_file).then(|| options.target_file_size.unwrap_or(FILE_BYTES));
        let destination = Destination { staging: area.staging(&id), target, id, shape, file_bytes };
        Ok(Self { destination, mode, known, rewrite, committer, area, is_new, intent: None, runtime })
    }

    /// The plan that writes the rows of `input`, and yields one row for each file.
    pub fn plan(&self, mut input: Plan, partitions: usize) -> Result<Plan> {
        let (shape, rows) = (&self.destination.shape, input.schema());
        let column = |name: &String| {
            let (position, field) = shape.schema.fields().find(name)?;
            let source = rows.field(shape.sources[position]);
            let column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(source.name(), shape.sources[position]));
            let same = crate::schema::as_read(source.data_type()) == crate::schema::as_read(field.data_type());
            Some(if same { column } else { Arc::new(CastExpr::new(column, field.data_type().clone(), None)) })
        };
        let count = |plan: &Plan| plan.output_partitioning().partition_count();
        // Each bucket is then one task's, and so one file in each folder. The rows of one task stay in their order.
        if shape.layout.buckets > 0 && count(&input) > 1 {
            let keys: Vec<_> = shape.layout.bucket_by.iter().filter_map(column).collect();
            let by = by_bucket(&keys, &rows, shape.layout.buckets, partitions.min(shape.layout.buckets as usize))?;
            input = Arc::new(RepartitionExec::try_new(input, by)?);
        } else if self.rewrite.as_ref().is_some_and(|rewrite| rewrite.operation == Operation::Optimize)
            && count(&input) > 1
        {
            // The last column says which files are to become one.
            let last = rows.fields().len() - 1;
            let by = Partitioning::Hash(vec![Arc::new(Column::new(rows.field(last).name(), last))], partitions);
            input = Arc::new(RepartitionExec::try_new(input, by)?);
        }
        let key = |key: &SortKey| Some(PhysicalSortExpr::new(column(&key.column)?, key.options()));
        let order = LexOrdering::new(shape.layout.sort_by.iter().filter_map(key));
        if let Some(order) = &order {
            input = Arc::new(SortExec::new(order.clone(), input).with_preserve_partitioning(true));
        }
        if self.destination.file_bytes.is_none() && count(&input) > 1 {
            input = match order {
                Some(order) => Arc::new(SortPreservingMergeExec::new(order, input)),
                None => Arc::new(CoalescePartitionsExec::new(input)),
            };
        }
        Ok(Arc::new(WriteExec::new(Arc::new(self.destination.clone()), input)))
    }

    /// Whether all rows go to one file, in the order in which they come.
    pub fn is_one_file(&self) -> bool {
        self.destination.file_bytes.is_none()
    }

    /// Records the intent, and frees the room that killed writes still take up. It blocks.
    pub fn begin(&mut self) -> Result<()> {
        let recorded =
            self.area.record(&self.destination.id).map_err(|error| self.destination.target.unwritable(error))?;
        let is_beside = self.is_new || self.destination.file_bytes.is_none();
        for dead in self.intent.insert(recorded).abandoned().into_iter().flatten() {
            // Within a table, files may have been moved in already, and the intent stays until a commit removes those.
            let _ = if is_beside { dead.clear() } else { dead.staging().remove_folder() };
        }
        Ok(())
    }

    /// Publishes the files that the plan reported. It blocks, so that it is never cancelled halfway.
    ///
    /// Its error is never [`InputChanged`], so a statement that has reached its commit is not run again.
    pub fn commit(self, reports: &[RecordBatch]) -> Result<Written> {
        self.publish(reports).map_err(|error| match Error::of(&error) {
            cause if cause.kind() == InputChanged => cause.with_kind(Conflict).into(),
            _ => error,
        })
    }

    fn publish(mut self, reports: &[RecordBatch]) -> Result<Written> {
        let target = self.destination.target.clone();
        let reports = reports.iter().flat_map(|report| report.column(0).as_string::<i32>().iter().flatten());
        let mut files: Vec<StagedFile> = reports
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()
            .map_err(|error| target.cannot_write(Internal, error))?;
        if files.is_empty() {
            files.push(write_empty(&self.destination)?);
        }
        if self.destination.file_bytes.is_none() {
            let intent =
                self.intent.as_ref().ok_or_else(|| target.cannot_write(Internal, "the write has not begun"))?;
            one_file::publish(&files[0].place, &target, self.known.first(), intent).map_err(|error| {
                match error.kind() {
                ErrorKind::AlreadyExists => target.cannot_write(
                    Conflict,
                    "another writer is writing it, or has written it since this statement began; nothing was changed",
                ),
                _ => target.unwritable(error),
            }
            })?;
        } else if !self.is_new || !self.publish_new_table(&mut files)? {
            self.commit_to_table(&mut files)?;
        }
        // The placeholder file of an empty write is not added to a table that has rows.
        files.retain(|file| file.entry.rows > 0 || file.entry.stamp != 0 || self.destination.file_bytes.is_none());
        let sum = |part: fn(&FileEntry) -> u64| files.iter().map(|file| part(&file.entry)).sum();
        Ok(Written { rows: sum(|entry| entry.rows), files: files.len(), bytes: sum(|entry| entry.size) })
    }

    fn to_commit(&self) -> Commit<'_> {
        let Destination { target, shape, .. } = &self.destination;
        Commit {
            table: target,
            mode: self.mode,
            shape,
            known: &self.known,
            rewrite: self.rewrite.as_ref(),
            runtime: &self.runtime,
        }
    }

    /// False if another writer has made the table first.
    fn publish_new_table(&self, files: &mut [StagedFile]) -> Result<bool> {
        let Destination { target, staging, id, .. } = &self.destination;
        let built = staging.join("table");
        self.committer.build(&self.to_commit(), &built, id, files)?;
        match built.move_to_new(target) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            moved => moved.map(|()| true).map_err(|error| target.unwritable(error)),
        }
    }

    fn commit_to_table(&mut self, files: &mut [StagedFile]) -> Result<()> {
        let Destination { target, id, .. } = &self.destination;
        let own = if self.is_new { None } else { self.intent.take() };
        let intent =
            own.map_or_else(|| StagingArea::within(target).record(id), Ok).map_err(|error| target.unwritable(error))?;
        let (outcome, settled) = self.committer.commit(&self.to_commit(), &intent, files);
        let _ = if settled { intent.clear() } else { intent.staging().remove_folder() };
        outcome
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if let Some(intent) = self.intent.take() {
            let _ = intent.clear();
        }
    }
}
