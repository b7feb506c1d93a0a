//! Reads a table's log, and makes a snapshot of the files that it lists.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::{KernelError, KernelResult, SnapshotRef};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use swathe_core::ErrorKind::{BadData, NotFound, Unsupported};
use swathe_core::json::json_lines;

use super::definition::Definition;
use super::statistics::FileStatistics;
use super::{features, types};
use crate::DeltaVersion;
use crate::foreign::{DELTA_LOG, has_delta_log};
use crate::listing::{Listing, LocationKind};
use crate::manifest::FileEntry;
use crate::read::deletions::DeletionVector;
use crate::read::{Decoder, parquet};
use crate::snapshot::{Logged, Snapshot};
use crate::store::kernel::Kernel;
use crate::store::{ListedFile, Place, wait};

/// The tag in which a file that has the table's layout records its bucket.
pub(super) const BUCKET_TAG: &str = "swathe.bucket";

/// One version of a table.
pub(super) struct Log {
    pub kernel: Kernel,
    pub state: SnapshotRef,
    pub definition: Definition,
}

/// A file's `add` action, as the kernel gives it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LoggedFile {
    /// A URL, which may be relative to the table.
    pub path: String,
    pub size: u64,
    stats: Option<String>,
    pub deletion_vector: Option<Value>,
    #[serde(rename = "fileConstantValues")]
    pub constants: FileConstants,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FileConstants {
    /// By the columns' physical names.
    pub partition_values: Option<BTreeMap<String, Option<String>>>,
    tags: Option<BTreeMap<String, Option<String>>>,
}

/// The number of the commit that a file of the log is, if it is one.
pub(super) fn commit_number(name: &str) -> Option<u64> {
    name.strip_suffix(".json")?.parse().ok()
}

impl Log {
    pub fn read(root: &Place, version: DeltaVersion) -> Result<Self> {
        // A link must not lead out of the folders that a server may use.
        Place::parse(&root.join(DELTA_LOG).absolute())?;
        let kernel = Kernel::new(root)?;
        let builder = || delta_kernel::Snapshot::builder_for(&kernel.url);
        let latest = || builder().build(&kernel).map_err(|error| kernel.unreadable(error));
        let missing = |which: String, cause: KernelError| {
            root.cannot_read(NotFound, format!("it has no version {which} ({cause})"))
        };
        let numbered = |number: u64| {
            builder().at_version(number).build(&kernel).map_err(|error| missing(number.to_string(), error))
        };
        let state = match version {
            DeltaVersion::Latest => latest()?,
            DeltaVersion::Number(number) => numbered(number)?,
            DeltaVersion::Time(time) => {
                let commit = latest_version_as_of(&*latest()?, &kernel, time, HistoryCommitType::Recreatable);
                numbered(commit.map_err(|error| missing("of that time".into(), error))?.version)?
            }
        };
        let table = state.table_configuration();
        let definition = Definition { metadata: json!(table.metadata()), protocol: json!(table.protocol()) };
        features::check_read(root, &definition)?;
        Ok(Self { kernel, state, definition })
    }

    /// For a writer. `None` if there is no table yet.
    pub fn latest(listing: &Listing) -> Result<Option<Self>> {
        let root = &listing.root;
        if has_delta_log(&listing.tree) && root.join(DELTA_LOG).holds(|name| name.starts_with('0')) {
            return Self::read(root, DeltaVersion::Latest).map(Some);
        }
        match listing.tree.files.first() {
            Some(file) => plan_err!("'{root}' holds '{}', and is not a Delta table; write to another path", file.path),
            None => Ok(None),
        }
    }

    pub fn version(&self) -> u64 {
        self.state.version()
    }

    /// The files of this version, each with its path in the table, in the order of those.
    pub fn files(&self) -> Result<Vec<(String, LoggedFile)>> {
        let read = || -> KernelResult<_> {
            let (scan, mut files) =
                (Arc::clone(&self.state).scan_builder().without_row_transforms().build()?, Vec::new());
            for part in scan.scan_metadata(&self.kernel)? {
                let rows = ArrowEngineData::try_from_engine_data(part?.scan_files.apply_selection_vector()?)?;
                for file in serde_json::Deserializer::from_slice(&json_lines(rows.record_batch())?).into_iter() {
                    let file: LoggedFile = file.map_err(KernelError::MalformedJson)?;
                    files.push((self.path_of(&file.path)?, file));
                }
            }
            Ok(files)
        };
        let mut files = read().map_err(|error| self.kernel.unreadable(error))?;
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(files)
    }

    pub fn path_of(&self, logged: &str) -> KernelResult<String> {
        self.kernel.path_of(&self.kernel.url.join(logged)?)
    }

    /// The table, and the action of each of its files. `listing` may be older than the log.
    pub fn snapshot(&self, listing: &Listing, runtime: &RuntimeEnv) -> Result<(Snapshot, Vec<LoggedFile>)> {
        let [schema, physical] = self.definition.schemas()?.map(|schema| Arc::new(types::readable(&schema)));
        let position = |name: &&str| {
            crate::find_name(schema.fields().iter().map(|field| field.name().as_str()), name)
                .and_then(|name| schema.index_of(name).ok())
        };
        let levels: Vec<_> = self.definition.partition_columns().iter().filter_map(position).collect();
        let stored: Vec<_> = (0..schema.fields().len()).filter(|column| !levels.contains(column)).collect();
        let reader = FileReader {
            log: self,
            listed: listing.tree.files.iter().map(|file| (file.path.as_str(), file)).collect(),
            stored: physical.project(&stored)?,
            ids: (self.definition.column_mapping() == Some("id")).then(|| self.column_ids()),
            runtime,
        };
        let found: Vec<_> =
            self.files()?.into_par_iter().map(|(path, logged)| (reader.read(&path, &logged), path, logged)).collect();

        let (mut files, mut actions, mut vectors, mut broken) =
            (Vec::new(), Vec::new(), HashMap::new(), BTreeMap::new());
        for (read, path, logged) in found {
            let (file, entry, rows) = read.unwrap_or_else(|error| {
                broken.insert(files.len(), Arc::new(error));
                (
                    ListedFile { path: path.clone(), ..ListedFile::default() },
                    FileEntry { rows: 1, ..FileEntry::default() },
                    1,
                )
            });
            if entry.rows > 0 {
                vectors.extend(
                    logged.deletion_vector.clone().map(|descriptor| (path, DeletionVector { descriptor, rows })),
                );
                files.push((file, entry));
                actions.push(logged);
            }
        }
        let root = self.kernel.root.clone();
        let snapshot = Snapshot {
            kind: LocationKind::Folder,
            listed: (listing.tree.files.clone(), Some(self.version())),
            stored: Arc::new(schema.project(&stored)?),
            files,
            folders: self.partition_values(&actions, schema.project(&levels)?, &physical.project(&levels)?)?,
            layout: self.definition.layout(),
            decoder: None,
            logged: Some(Logged {
                physical: (physical != schema).then_some(physical),
                schema,
                deletions: Arc::new(Decoder::of_deletions(&root, vectors)),
            }),
            broken,
            root,
        };
        Ok((snapshot, actions))
    }

    fn partition_values(&self, files: &[LoggedFile], levels: Schema, physical: &Schema) -> Result<RecordBatch> {
        let column = |level: &FieldRef| {
            let texts =
                files.iter().map(|file| file.constants.partition_values.as_ref()?.get(level.name())?.as_deref());
            let texts: StringArray = texts.map(|text| text.filter(|text| !text.is_empty())).collect();
            let values = cast(&texts, level.data_type())?;
            if values.null_count() > texts.null_count() {
                let why = format!("a value of its partition column \"{}\" is not of that column's type", level.name());
                return Err(self.kernel.root.cannot_read(BadData, why));
            }
            Ok(values)
        };
        let columns = physical.fields().iter().map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(
            Arc::new(levels),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(files.len())),
        )?)
    }

    /// The physical name of each field, by its id.
    fn column_ids(&self) -> HashMap<i64, String> {
        let mut names = HashMap::new();
        super::definition::walk(&self.definition.columns(), &mut |_, metadata| {
            let name = metadata["delta.columnMapping.physicalName"].as_str().map(String::from);
            names.extend(metadata["delta.columnMapping.id"].as_i64().zip(name));
        });
        names
    }
}

/// Describes the files of one version.
struct FileReader<'a> {
    log: &'a Log,
    listed: HashMap<&'a str, &'a ListedFile>,
    stored: Schema,
    /// Set if it is the ids, and not the names, that say which column is which.
    ids: Option<HashMap<i64, String>>,
    runtime: &'a RuntimeEnv,
}

impl FileReader<'_> {
    /// Also gives the file's rows, deleted or not.
    fn read(&self, path: &str, logged: &LoggedFile) -> Result<(ListedFile, FileEntry, u64)> {
        let (root, place) = (&self.log.kernel.root, self.log.kernel.root.join(path));
        let file = match self.listed.get(path) {
            Some(file) => Some((*file).clone()),
            None => Place::parse(&place.absolute())?.file().map_err(|error| place.unreadable(error))?,
        };
        let gone = || {
            place.cannot_read(
                NotFound,
                "the Delta log lists it, but it is gone; a VACUUM removes the files of old versions",
            )
        };
        // A file never changes, but its deletion vector does.
        let stamp = logged
            .deletion_vector
            .as_ref()
            .map_or(0, |vector| mur3::murmurhash3_x64_128(vector.to_string().as_bytes(), 0).0);
        let file = ListedFile { path: path.into(), stamp, ..file.ok_or_else(gone)? };

        let statistics: FileStatistics =
            logged.stats.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let all_rows = match statistics.num_records.filter(|_| self.ids.is_none()) {
            Some(rows) => rows,
            None => {
                let footer = wait(parquet::footer(root, &file, self.runtime))?;
                if !self.has_names_of_ids(footer.file_metadata().schema()) {
                    let why =
                        "its columnMapping is by id, and its columns lack their physical names, which Swathe needs";
                    return Err(place.cannot_read(Unsupported, why));
                }
                footer.file_metadata().num_rows().unsigned_abs()
            }
        };
        let deleted = logged.deletion_vector.as_ref().and_then(|vector| vector["cardinality"].as_u64());
        let rows = all_rows.saturating_sub(deleted.unwrap_or(0));
        let bucket = logged.constants.tags.as_ref().and_then(|tags| tags.get(BUCKET_TAG)?.as_ref()?.parse().ok());
        let columns = statistics.columns(&self.stored, file.size, rows);
        Ok((file.clone(), FileEntry { path: file.path, size: file.size, stamp, rows, bucket, columns }, all_rows))
    }

    fn has_names_of_ids(&self, group: &datafusion::parquet::schema::types::Type) -> bool {
        let Some(names) = self.ids.as_ref().filter(|_| group.is_group()) else { return true };
        group.get_fields().iter().all(|field| {
            let about = field.get_basic_info();
            let logged = about.has_id().then(|| names.get(&about.id().into())).flatten();
            logged.is_none_or(|name| name == about.name()) && self.has_names_of_ids(field)
        })
    }
}
