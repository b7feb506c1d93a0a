//! A table at one moment: its schema, its files, and their statistics and partition values.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::PhysicalExpr;
use rayon::prelude::*;
use swathe_core::{Error, ErrorKind};

use crate::listing::{Listing, LocationKind};
use crate::manifest::{FileEntry, Layout};
use crate::read::{self, Decoder, parquet};
use crate::statistics::ColumnStats;
use crate::store::{FileTree, ListedFile, Place};
use crate::{Format, Source, hive, members};

#[derive(Clone, Debug)]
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
    /// `None` unless the table has a log.
    pub logged: Option<Logged>,
    /// Why each of some `files` could not be inspected, by its position. A scan fails unless it prunes them.
    pub broken: BTreeMap<usize, Arc<DataFusionError>>,
}

/// What a log says of a table, and a folder of files cannot.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "delta"), allow(dead_code))]
pub(crate) struct Logged {
    /// The table's columns, with the partition columns in their places.
    pub schema: SchemaRef,
    /// The same columns as the files name them, if that differs.
    pub physical: Option<SchemaRef>,
    /// Reads the files of which some rows are deleted.
    pub deletions: Arc<Decoder>,
}

impl Snapshot {
    /// As [`Self::of`], but a partition folder that cannot be read fails only the queries that do not prune it.
    pub fn tolerant(mut listing: Listing, source: &Source, runtime: &RuntimeEnv) -> Result<Self> {
        let listed = (listing.tree.files.clone(), listing.log.latest());
        let pruned: HashSet<_> = source.pruned.iter().collect();
        listing.tree.files.retain(|file| !pruned.contains(&file.path));
        let error = match Self::of(listing.clone(), source, runtime) {
            Err(error) if Error::of(&error).kind() == ErrorKind::BadData => Arc::new(error),
            whole => return whole.map(|whole| Self { listed, ..whole }),
        };
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for file in std::mem::take(&mut listing.tree.files) {
            let folder: String = file.folders().filter(|folder| folder.contains('=')).collect();
            partitions.entry(folder).or_default().push(file);
        }
        // What lies outside the partition folders cannot be pruned.
        let loose = partitions.remove("").unwrap_or_default();
        let open = |partitions: &[Vec<ListedFile>]| {
            let tree = FileTree { files: [partitions.concat(), loose.clone()].concat(), ..FileTree::default() };
            Self::of(Listing { tree, ..listing.clone() }, source, runtime)
        };
        let (mut sound, mut broken) = (Vec::new(), Vec::new());
        let alone = |files: Vec<ListedFile>| (open(std::slice::from_ref(&files)).err(), files);
        for (failure, files) in partitions.into_par_iter().map(|(_, files)| alone(files)).collect::<Vec<_>>() {
            match failure {
                Some(failure) => broken.push((files, Arc::new(failure))),
                None => sound.push(files),
            }
        }
        // If folders disagree with each other, the last gives the columns.
        let snapshot = open(&sound).or_else(|clash| {
            let (clash, earlier) = (Arc::new(clash), sound.len().saturating_sub(1));
            broken.extend(sound.drain(..earlier).map(|files| (files, Arc::clone(&clash))));
            open(&sound)
        });
        let snapshot = snapshot.ok().filter(|snapshot| !snapshot.files.is_empty() && !broken.is_empty());
        let snapshot = snapshot.and_then(|snapshot| snapshot.with_broken(broken).ok());
        snapshot.map(|snapshot| Self { listed, ..snapshot }).ok_or(DataFusionError::Shared(error))
    }

    fn with_broken(mut self, broken: Vec<(Vec<ListedFile>, Arc<DataFusionError>)>) -> Result<Self> {
        for (files, error) in broken {
            for file in files {
                self.broken.insert(self.files.len(), Arc::clone(&error));
                self.files.push((file, FileEntry { rows: 1, ..FileEntry::default() }));
            }
        }
        let known = folders(&self.root, &self.files, self.folders.schema_ref().fields());
        self.folders = known.or_else(|_| folders(&self.root, &self.files, &Fields::empty()))?;
        Ok(self)
    }

    /// It blocks.
    pub fn of(listing: Listing, source: &Source, runtime: &RuntimeEnv) -> Result<Self> {
        let Listing { root, kind, tree, log, manifest, .. } = listing;
        let (listed, broken) = ((tree.files.clone(), log.latest()), BTreeMap::new());
        let (format, mut files) = match kind {
            LocationKind::File => (source.format.unwrap_or(Format::of_named_file(&source.location)), tree.files),
            _ => members::choose(source.format, &root, tree.files)?,
        };
        if format != Format::Parquet {
            files.retain(|file| file.size > 0);
            let read::Inspected { schema, rows, decoder } =
                read::inspect(format, &root, &files, &source.csv, source.rejects.is_some())?;
            let entry = |(file, rows)| Some((file, FileEntry { rows: rows?, ..FileEntry::default() }));
            let files: Vec<_> = files.into_iter().zip(rows).filter_map(entry).collect();
            let folders = folders(&root, &files, &Fields::empty())?;
            let (layout, decoder) = (Layout::default(), Some(Arc::new(decoder)));
            return Ok(Self {
                root,
                kind,
                listed,
                stored: schema,
                files,
                folders,
                layout,
                decoder,
                logged: None,
                broken,
            });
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
        Ok(Self { root, kind, listed, stored, files, folders, layout, decoder: None, logged: None, broken })
    }

    /// The positions in `folders` of the partition columns that are not also stored in the files.
    pub fn partition_columns(&self) -> Vec<usize> {
        let fields = self.folders.schema_ref().fields();
        (0..fields.len()).filter(|&level| self.stored.index_of(fields[level].name()).is_err()).collect()
    }

    /// For each file, whether its partition values pass `filter`, which reads the columns of `folders`.
    pub fn passing(&self, filter: &dyn PhysicalExpr) -> Result<Vec<bool>> {
        let passes = filter.evaluate(&self.folders)?.into_array(self.files.len())?;
        let passes = passes.as_boolean_opt().into_iter().flatten();
        Ok(passes.map(|passes| passes == Some(true)).collect())
    }

    /// The stored columns and then the partition columns, unless a log has another order.
    pub fn schema(&self) -> SchemaRef {
        if let Some(logged) = &self.logged {
            return Arc::clone(&logged.schema);
        }
        let folders = self.partition_columns().into_iter().map(|level| &self.folders.schema_ref().fields()[level]);
        Arc::new(Schema::new(self.stored.fields().iter().chain(folders).cloned().collect::<Fields>()))
    }
}

fn folders(root: &Place, files: &[(ListedFile, FileEntry)], known: &Fields) -> Result<RecordBatch> {
    hive::partition_values(root, &files.iter().map(|(file, _)| file).collect::<Vec<_>>(), known)
}
