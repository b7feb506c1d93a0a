//! The schemas and statistics of Parquet files: from the manifest for files that have not changed, and else from their
//! footers.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::file_format::parquet::Int96Coercer;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::ParquetMetaData;
use futures::{StreamExt, TryStreamExt};
use swathe_core::ErrorKind::BadData;
use swathe_core::parquet::ParquetFile;

use crate::hive;
use crate::manifest::{self, FileEntry, Manifest};
use crate::schema::{self, FileColumns};
use crate::statistics::ColumnStats;
use crate::store::{ListedFile, Place, REQUESTS_AT_ONCE, wait};

/// Spark's INT96 timestamps reach the year 9999, and nanoseconds end in 2262.
const INT96_UNIT: (&str, TimeUnit) = ("us", TimeUnit::Microsecond);

/// `options`, as every scan of Parquet needs them.
pub(crate) fn scan_options(mut options: TableParquetOptions) -> TableParquetOptions {
    options.global.coerce_int96 = Some(INT96_UNIT.0.to_string());
    options
}

/// A table's files, each with its own schema and an entry that has statistics for that schema.
pub(crate) struct ParquetFiles {
    pub files: Vec<(ListedFile, FileEntry, SchemaRef)>,
    /// The columns of the manifest.
    pub recorded: Option<SchemaRef>,
    /// The types of the partition columns, if the writer recorded them.
    pub partition_types: Fields,
}

pub(crate) fn describe(
    root: &Place,
    listed: Vec<ListedFile>,
    manifest: Option<Manifest>,
    runtime: &RuntimeEnv,
) -> Result<ParquetFiles> {
    let recorded = manifest.as_ref().map(|manifest| Arc::new(manifest.schema.clone()));
    let types = manifest.as_ref().map(|manifest| hive::parse_types(&manifest.partitions));
    let mut partition_types = types.transpose().map_err(|cause| manifest::damaged(root, cause))?;
    let is_trusted = manifest.as_ref().map(Manifest::has_trusted_statistics);
    let mut entries: HashMap<String, FileEntry> =
        manifest.into_iter().flat_map(|manifest| manifest.files).map(|entry| (entry.path.clone(), entry)).collect();

    let (mut files, mut unknown) = (Vec::new(), Vec::new());
    for file in listed {
        match (entries.remove(&file.path), &recorded) {
            (Some(entry), Some(schema))
                if (entry.size, entry.stamp) == (file.size, file.stamp)
                    && is_trusted.as_ref().is_some_and(|is_trusted| is_trusted(&entry)) =>
            {
                files.push((file, entry, Arc::clone(schema)));
            }
            // An empty file is ignored only if the manifest does not list it. Otherwise it has been truncated.
            (None, _) if file.size == 0 && !file.path.is_empty() => {}
            (entry, _) => unknown.push((file, entry)),
        }
    }

    let one = async |(file, known): (ListedFile, Option<FileEntry>)| {
        let (place, footer) = (root.join(&file.path), footer(root, &file, runtime).await?);
        let about = footer.file_metadata();
        let note = |key: &str| about.key_value_metadata()?.iter().find(|note| note.key == key)?.value.as_deref();
        let types = note(hive::TYPES_KEY).map(|types| hive::load_types(&place, types)).transpose()?;
        let (mut entry, own) = entry_of(&file, &footer).map_err(|error| place.cannot_read(BadData, error.message()))?;
        // A copy of a table has new modification times, but its files keep their buckets.
        let is_same = |known: &FileEntry| {
            (known.size, known.rows) == (file.size, entry.rows) && note(manifest::PATH_KEY) == Some(&file.path)
        };
        entry.bucket = known.filter(is_same).and_then(|known| known.bucket);
        Result::<_>::Ok((file, entry, own, types))
    };
    if !unknown.is_empty() {
        let read: Vec<_> = wait(futures::stream::iter(unknown).map(one).buffered(REQUESTS_AT_ONCE).try_collect())?;
        for (file, entry, own, types) in read {
            partition_types = partition_types.or(types);
            files.push((file, entry, own));
        }
        files.sort_by(|a, b| a.0.path.cmp(&b.0.path));
    }
    Ok(ParquetFiles { files, recorded, partition_types: partition_types.unwrap_or_default() })
}

pub(crate) async fn footer(root: &Place, file: &ListedFile, runtime: &RuntimeEnv) -> Result<Arc<ParquetMetaData>> {
    let read =
        async { Result::<_>::Ok(ParquetFile::open(&root.url()?, &file.object(root)?, runtime)?.footer().await?) };
    read.await.map_err(|error| {
        let why = format!("it is not a Parquet file, or is cut off or unreadable ({})", error.message());
        let place = root.join(&file.path);
        // A store refuses to give a range of an empty file.
        if file.size == 0 { place.cannot_read(BadData, why) } else { place.undecodable(&error, why) }
    })
}

/// A file's entry, and its columns as they are read.
pub(crate) fn entry_of(file: &ListedFile, footer: &ParquetMetaData) -> Result<(FileEntry, SchemaRef)> {
    let about = footer.file_metadata();
    let stored = parquet_to_arrow_schema(about.schema_descr(), about.key_value_metadata())?;
    let stored = Int96Coercer::new(about.schema_descr(), &stored, &INT96_UNIT.1).coerce().unwrap_or(stored);
    let as_read =
        |field: &Arc<Field>| Field::new(field.name(), schema::as_read(field.data_type()), field.is_nullable());
    let own = Arc::new(Schema::new(stored.fields().iter().map(as_read).collect::<Fields>()));
    let rows = footer.row_groups().iter().map(|group| group.num_rows().unsigned_abs()).sum();
    let columns = ColumnStats::from_footer(footer, &own)?;
    Ok((FileEntry { path: file.path.clone(), size: file.size, stamp: file.stamp, rows, bucket: None, columns }, own))
}

impl ParquetFiles {
    /// The columns of all the files. Those of the manifest come first.
    pub fn merge(&self, root: &Place) -> Result<Schema> {
        let is_recorded = |own: &SchemaRef| self.recorded.as_ref().is_some_and(|recorded| Arc::ptr_eq(own, recorded));
        let (recorded, others): (Vec<_>, Vec<_>) = self.files.iter().partition(|(.., own)| is_recorded(own));
        let columns = |files: &[&(ListedFile, FileEntry, SchemaRef)], schema: &SchemaRef| {
            let fits = |column: &usize| {
                let fits =
                    |entry: &FileEntry| entry.columns.get(*column).is_some_and(|stats| stats.fits_a_double(entry.rows));
                !others.is_empty()
                    && schema.field(*column).data_type().is_integer()
                    && files.iter().all(|(_, entry, _)| fits(entry))
            };
            FileColumns {
                file: root.join(files.first().map_or("", |(file, ..)| &file.path)),
                schema: Arc::clone(schema),
                small: (0..schema.fields().len()).filter(fits).collect(),
                is_empty: files.iter().all(|(_, entry, _)| entry.rows == 0),
            }
        };
        // Where another tool has replaced every file, the manifest's columns are gone with them.
        let has_own_files = !recorded.is_empty() || others.iter().any(|(_, entry, _)| entry.bucket.is_some());
        let from_manifest = self.recorded.iter().filter(|_| has_own_files || others.is_empty());
        let all = from_manifest
            .map(|schema| columns(&recorded, schema))
            .chain(others.iter().map(|file| columns(&[file], &file.2)));
        schema::merge(&all.collect::<Vec<_>>())
    }
}
