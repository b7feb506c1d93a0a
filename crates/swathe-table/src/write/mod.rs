//! Writing a table. Tasks write files into a hidden folder beside the target, and the client then renames that
//! folder. A statement that fails leaves no target, and the files of a task that was run twice are not kept.

mod files;
mod operator;

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::{exec_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

pub use operator::WriteCodec;
use operator::WriteExec;

use crate::{hive, listing};

/// What a task needs to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Destination {
    target: PathBuf,
    staging: PathBuf,
    /// The positions of the partition columns.
    partition_by: Vec<usize>,
}

/// A write that has been planned. Dropping it before it commits removes all that it wrote.
#[derive(Debug)]
pub struct Write {
    destination: Destination,
    schema: SchemaRef,
    single_file: bool,
}

/// What a write made.
#[derive(Debug)]
pub struct Written {
    /// Rows in all files.
    pub rows: u64,
    /// Parquet files.
    pub files: usize,
}

impl Write {
    /// Checks a write of rows with `schema` to `location`, and touches nothing yet. A location that ends in
    /// `.parquet` becomes one file, unless it is partitioned.
    pub fn new(location: &str, schema: SchemaRef, partition_by: &[String]) -> Result<Self> {
        let given = listing::local_path(location)?;
        let target: PathBuf = std::path::absolute(given)?.components().collect();
        refuse_existing(&target)?;
        let single_file = partition_by.is_empty() && !location.ends_with('/') && listing::has_parquet_extension(given);
        let staging = target.with_file_name(format!(".swathe-{}", uuid::Uuid::new_v4().simple()));

        let mut names = HashSet::new();
        if let Some(twice) = schema.fields().iter().find(|field| !names.insert(field.name())) {
            return plan_err!("two columns are called \"{}\"; rename one with AS", twice.name());
        }
        let schema = files::as_stored(&schema);
        let mut positions = Vec::new();
        for name in partition_by {
            let (position, field) = schema.fields().find(name).ok_or_else(|| {
                let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
                plan_datafusion_err!("cannot partition by \"{name}\": the columns are {}", names.join(", "))
            })?;
            if !hive::can_partition_by(field.data_type()) {
                return plan_err!("cannot partition by \"{name}\", which is {}; cast it to text", field.data_type());
            }
            if positions.contains(&position) {
                return plan_err!("\"{name}\" is among the partition columns twice");
            }
            positions.push(position);
        }
        if positions.len() == schema.fields().len() {
            return plan_err!("the files would have no column; select one that is not a partition column");
        }
        Ok(Self { destination: Destination { target, staging, partition_by: positions }, schema, single_file })
    }

    /// The plan that writes the rows of `input`, and yields one row for each file.
    pub fn plan(&self, mut input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        if self.single_file && input.properties().partitioning.partition_count() > 1 {
            input = Arc::new(CoalescePartitionsExec::new(input));
        }
        Arc::new(WriteExec::new(self.destination.clone(), input))
    }

    /// Makes the folder that the tasks write into.
    pub fn begin(&self) -> Result<()> {
        fs::create_dir_all(&self.destination.staging).map_err(|error| self.destination.failed(error))
    }

    /// Publishes the files that the plan reported.
    pub fn commit(self, reports: &[RecordBatch]) -> Result<Written> {
        let Destination { target, staging, .. } = &self.destination;
        let rows = reports.iter().flat_map(|report| report.column(1).as_primitive::<UInt64Type>().values()).sum();
        let names = reports.iter().flat_map(|report| report.column(0).as_string::<i32>().iter().flatten());
        let mut files: HashSet<PathBuf> = names.map(|name| staging.join(name)).collect();
        if files.is_empty() {
            files.insert(files::write_empty(&self.destination, &self.schema)?);
        }

        let mut found = 0;
        for entry in WalkDir::new(staging) {
            let entry = entry.map_err(|error| self.destination.failed(error))?;
            if files.contains(entry.path()) {
                found += 1;
            } else if entry.file_type().is_file() {
                fs::remove_file(entry.path())?;
            }
        }
        if found != files.len() {
            return Err(self.destination.failed("some of its files are missing; every worker must see the same disk"));
        }

        refuse_existing(target)?;
        // Unlike a rename, a link does not replace a file that has appeared since. A rename replaces no folder
        // that has anything in it.
        match files.iter().next().filter(|_| self.single_file) {
            Some(file) => fs::hard_link(file, target).or_else(|error| match error.kind() {
                ErrorKind::AlreadyExists => Err(error),
                _ => fs::rename(file, target),
            }),
            None => fs::rename(staging, target),
        }
        .map_err(|error| self.destination.failed(error))?;
        Ok(Written { rows, files: files.len() })
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        // Tasks that are still stopping can add files to the folder, but only under its old name.
        let doomed = self.destination.staging.with_extension("removed");
        if fs::rename(&self.destination.staging, &doomed).is_ok() {
            let _ = fs::remove_dir_all(doomed);
        }
    }
}

impl Destination {
    fn failed(&self, cause: impl std::fmt::Display) -> DataFusionError {
        exec_datafusion_err!("cannot write '{}': {cause}", self.target.display())
    }
}

fn refuse_existing(target: &Path) -> Result<()> {
    match target.symlink_metadata() {
        Ok(_) => plan_err!("'{}' already exists; remove it, or write to another path", target.display()),
        Err(_) => Ok(()),
    }
}
