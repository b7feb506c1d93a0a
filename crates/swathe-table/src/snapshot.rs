//! A table at one moment: its schema, its files, and their statistics and partition values.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use swathe_core::fail;

use crate::listing::{Listing, LocationKind};
use crate::manifest::{FileEntry, Layout};
use crate::read::{self, Decoder, parquet};
use crate::statistics::ColumnStats;
use crate::store::{ListedFile, Place};
use crate::{Format, Source, hive, members};

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub root: Place,
    pub kind: LocationKind,
    /// The listed files and the manifest's number, by which a later listing shows whether the table has changed.
    pub listed: (Vec<ListedFile>, Option<u64>),
    /// The columns that are in the files.
    pub stored: SchemaRef,
    /// The files that have rows. Each entry has statistics for the columns of `stored`, or for none.
    pub files: Vec<(ListedFile, FileEntry)>,
    /// The partition values, with a row for each of `files`. Some writers also store such a column in the files.
    pub folders: RecordBatch,
    pub layout: Layout,
    /// `None` for Parquet.
    pub decoder: Option<Arc<Decoder>>,
}

impl Snapshot {
    /// Lists the table, and returns `known` if nothing has changed since. It blocks.
    pub fn open(source: &Source, known: Option<Arc<Self>>, runtime: &RuntimeEnv) -> Result<Arc<Self>> {
        let listing = Listing::of(&source.location)?;
        let unchanged = |known: &Arc<Self>| {
            known.root == listing.root && known.listed.0 == listing.tree.files && known.listed.1 == listing.log.latest()
        };
        if let Some(known) = known.filter(unchanged) {
            return Ok(known);
        }
        let snapshot = Self::of(listing, source, runtime)?;
        if snapshot.stored.fields().is_empty() {
            return match snapshot.kind {
                LocationKind::File => fail!(BadData, "'{}' is empty, or is a pipe or device", source.location),
                _ => {
                    fail!(
                        NotFound,
                        "'{}' holds no Parquet, CSV, JSON or Arrow files with anything in them",
                        source.location
                    )
                }
            };
        }
        Ok(Arc::new(snapshot))
    }

    pub fn of(listing: Listing, source: &Source, runtime: &RuntimeEnv) -> Result<Self> {
        let Listing { root, kind, tree, log, manifest, .. } = listing;
        let listed = (tree.files.clone(), log.latest());
        let (format, mut files) = match kind {
            LocationKind::File => (source.format.unwrap_or(Format::of_named_file(&source.location)), tree.files),
            _ => members::choose(source.format, &root, tree.files)?,
        };
        if format != Format::Parquet {
            files.retain(|file| file.size > 0);
            let read::Inspected { schema, rows, decoder } = read::inspect(format, &root, &files, &source.csv)?;
            let entry = |(file, rows)| Some((file, FileEntry { rows: rows?, ..FileEntry::default() }));
            let files: Vec<_> = files.into_iter().zip(rows).filter_map(entry).collect();
            let folders = folders(&root, &files, &Fields::empty())?;
            let (layout, decoder) = (Layout::default(), Some(Arc::new(decoder)));
            return Ok(Self { root, kind, listed, stored: schema, files, folders, layout, decoder });
        }

        let layout = manifest.as_ref().map(|manifest| manifest.layout.clone()).unwrap_or_default();
        let mut described = parquet::describe(&root, files, manifest, runtime)?;
        let merged = described.merge(&root)?;
        described.files.retain(|(_, entry, _)| entry.rows > 0);
        let (mut files, schemas): (Vec<_>, Vec<_>) =
            described.files.into_iter().map(|(f, entry, own)| ((f, entry), own)).unzip();
        let folders = match files.is_empty() && described.recorded.is_some() {
            true => RecordBatch::new_empty(Arc::new(Schema::new(described.partition_types))),
            false => folders(&root, &files, &described.partition_types)?,
        };
        // A partition column is read from the files only if they all have it.
        let in_files = |field: &&FieldRef| {
            let has = |own: &SchemaRef| own.fields().find(field.name()).is_some();
            folders.column_by_name(field.name()).is_none()
                || (schemas.iter().all(has) && (!schemas.is_empty() || described.recorded.as_ref().is_none_or(has)))
        };
        let stored = Arc::new(Schema::new(merged.fields().iter().filter(in_files).cloned().collect::<Fields>()));

        let recorded = described.recorded.as_ref();
        let as_recorded = |name: &String| {
            let data_type = |schema: &Schema| schema.field_with_name(name).ok().map(|field| field.data_type().clone());
            recorded.is_some_and(|recorded| data_type(recorded) == data_type(&stored))
        };
        let layout_holds = layout.bucket_by.iter().chain(layout.sort_by.iter().map(|key| &key.column)).all(as_recorded);
        let in_place = recorded.filter(|recorded| recorded.fields() == stored.fields());
        for ((_, entry), own) in files.iter_mut().zip(&schemas) {
            if !in_place.is_some_and(|recorded| Arc::ptr_eq(own, recorded)) {
                entry.columns = ColumnStats::rearrange(std::mem::take(&mut entry.columns), own, &stored);
            }
            entry.bucket = entry.bucket.filter(|_| layout_holds);
        }
        Ok(Self { root, kind, listed, stored, files, folders, layout, decoder: None })
    }

    /// The positions in `folders` of the partition columns that are not also stored in the files.
    pub fn partition_columns(&self) -> Vec<usize> {
        let fields = self.folders.schema_ref().fields();
        (0..fields.len()).filter(|&level| self.stored.index_of(fields[level].name()).is_err()).collect()
    }

    /// The stored columns, then the partition columns.
    pub fn schema(&self) -> SchemaRef {
        let folders = self.partition_columns().into_iter().map(|level| &self.folders.schema_ref().fields()[level]);
        Arc::new(Schema::new(self.stored.fields().iter().chain(folders).cloned().collect::<Fields>()))
    }
}

fn folders(root: &Place, files: &[(ListedFile, FileEntry)], known: &Fields) -> Result<RecordBatch> {
    hive::partition_values(root, &files.iter().map(|(file, _)| file).collect::<Vec<_>>(), known)
}
