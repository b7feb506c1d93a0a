//! What a write replaces in a table, and whether it conflicts with the commits that were made since it began.

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;
use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::PhysicalExpr;
use rayon::prelude::*;
use swathe_core::ErrorKind::{Conflict, Storage};

use crate::snapshot::Snapshot;
use crate::store::{ListedFile, Place};
use crate::write::{StagedFile, WriteShape};
use crate::{WriteMode, hive};

/// Each failed attempt at a commit means that another writer has committed.
pub(super) const ATTEMPTS: usize = 200;

/// A change to a table in place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the statement of that name")]
pub enum Operation {
    Merge,
    Update,
    Delete,
    Optimize,
    AddColumn(FieldRef),
}

/// A write that replaces some of a table's files.
#[derive(Debug)]
pub(crate) struct Rewrite {
    pub operation: Operation,
    /// The table as the statement read it.
    pub base: Arc<Snapshot>,
    /// The positions in `base` of the files that go.
    pub replaced: Vec<usize>,
    /// For each scan that the statement made of the table, the filter on partition values, if it had one.
    pub reads: Vec<Option<Arc<dyn PhysicalExpr>>>,
}

impl Rewrite {
    /// The files that the statement would have read, had `table` been the table.
    fn files_read<'a>(&self, table: &'a Snapshot) -> Option<BTreeSet<(&'a str, u64, u64)>> {
        let mut read = BTreeSet::new();
        for filter in self.reads.iter().filter(|_| !table.files.is_empty()) {
            let passing = filter.as_ref().map(|filter| table.passing(&**filter)).transpose().ok()?;
            let is_read = |position: &usize| passing.as_ref().is_none_or(|passing| passing[*position]);
            read.extend((0..table.files.len()).filter(is_read).map(|position| table.files[position].0.identity()));
        }
        Some(read)
    }
}

fn has_same_columns(a: &Snapshot, b: &Snapshot) -> bool {
    let about = |field: &FieldRef| (field.name().clone(), field.data_type().clone());
    a.layout == b.layout && a.schema().fields().iter().map(about).eq(b.schema().fields().iter().map(about))
}

/// A write whose files are staged.
pub(crate) struct Commit<'a> {
    pub table: &'a Place,
    pub mode: WriteMode,
    pub shape: &'a WriteShape,
    /// The table's files when the statement was planned, and so all that it may have read.
    pub known: &'a [ListedFile],
    pub rewrite: Option<&'a Rewrite>,
    pub runtime: &'a RuntimeEnv,
}

impl Commit<'_> {
    /// For each file of `table`, as it is now, whether this write replaces it.
    pub fn replaced_in(&self, table: &Snapshot, files: &[StagedFile]) -> Result<Vec<bool>> {
        let replaced = match (self.rewrite, self.mode) {
            (Some(rewrite), _) => return self.rewritten_in(table, rewrite),
            (None, WriteMode::Error | WriteMode::Overwrite | WriteMode::OverwriteRows) => vec![true; table.files.len()],
            (None, WriteMode::Append | WriteMode::OverwritePartitions) => self.in_written_partitions(table, files)?,
        };
        self.check_known(
            table.files.iter().zip(&replaced).filter(|(_, is_replaced)| **is_replaced).map(|((file, _), _)| file),
        )?;
        Ok(replaced)
    }

    /// Fails if any of the files that are to go has been written since the statement began.
    pub fn check_known<'a>(&self, mut replaced: impl Iterator<Item = &'a ListedFile>) -> Result<()> {
        let known: HashSet<_> = self.known.iter().map(ListedFile::identity).collect();
        if replaced.any(|file| !known.contains(&file.identity())) {
            return Err(self.conflict("has written rows that this would remove"));
        }
        Ok(())
    }

    fn rewritten_in(&self, table: &Snapshot, rewrite: &Rewrite) -> Result<Vec<bool>> {
        let own: HashSet<_> = rewrite.replaced.iter().map(|file| rewrite.base.files[*file].0.identity()).collect();
        let replaced: Vec<_> = table.files.iter().map(|(file, _)| own.contains(&file.identity())).collect();
        let has_read_the_same =
            || rewrite.files_read(table).is_some_and(|now| Some(now) == rewrite.files_read(&rewrite.base));
        if !has_same_columns(table, &rewrite.base) {
            Err(self.conflict("has changed its columns or layout"))
        } else if replaced.iter().filter(|is_replaced| **is_replaced).count() < own.len() || !has_read_the_same() {
            Err(self.conflict("has changed rows that this has read"))
        } else {
            Ok(replaced)
        }
    }

    /// For each file of `table`, whether this write replaces it. Values are compared, as tools spell folders differently.
    fn in_written_partitions(&self, table: &Snapshot, files: &[StagedFile]) -> Result<Vec<bool>> {
        let listed = |file: &StagedFile| ListedFile { path: file.entry.path.clone(), ..ListedFile::default() };
        let written: Vec<_> = files.iter().filter(|file| file.entry.rows > 0).map(listed).collect();
        if self.mode != WriteMode::OverwritePartitions || written.is_empty() || table.files.is_empty() {
            return Ok(vec![false; table.files.len()]);
        }
        let levels = table.folders.schema_ref().fields();
        let written = hive::partition_values(self.table, &written.iter().collect::<Vec<_>>(), levels)?;
        let converter =
            RowConverter::new(levels.iter().map(|level| SortField::new(level.data_type().clone())).collect())?;
        let written = converter.convert_columns(written.columns())?;
        let written: HashSet<_> = written.iter().collect();
        Ok(converter.convert_columns(table.folders.columns())?.iter().map(|values| written.contains(&values)).collect())
    }

    /// Moves `files` to their paths in `folder`.
    pub fn move_in(&self, folder: &Place, files: &mut [StagedFile]) -> Result<()> {
        let missing =
            || self.table.cannot_write(Storage, "some of its files are missing; every worker must see the same disk");
        let failed = |error: std::io::Error| {
            if error.kind() == ErrorKind::NotFound { missing() } else { self.table.unwritable(error) }
        };
        let moves: Vec<_> = files.iter().map(|file| (file.place.clone(), file.entry.path.as_str())).collect();
        folder.move_in(&moves).map_err(failed)?;
        files.par_iter_mut().try_for_each(|file| {
            file.place = folder.join(&file.entry.path);
            let found = file.place.file().map_err(failed)?.filter(|found| found.size == file.entry.size);
            file.entry.stamp = found.ok_or_else(missing)?.stamp;
            Ok(())
        })
    }

    pub fn conflict(&self, what: &str) -> DataFusionError {
        self.table.cannot_write(
            Conflict,
            format!("since this statement began, another writer {what}; nothing was changed, so run it again"),
        )
    }

    pub fn unknown_outcome(&self, cause: std::io::Error) -> DataFusionError {
        self.table.cannot_write(
            Storage,
            format!("it is not known whether the commit was made; read the table to see: {cause}"),
        )
    }

    pub fn taken_for_dead(&self) -> DataFusionError {
        self.table.cannot_write(
            Conflict,
            "the table was removed, or another writer took this one for dead; run the statement again",
        )
    }

    pub fn outpaced(&self) -> DataFusionError {
        self.table.cannot_write(Conflict, "other writers keep committing first; run the statement again")
    }
}
