//! What is at a write's target already, and whether the write may touch it.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;

use crate::listing::Listing;
use crate::manifest::{self, FileEntry, Manifest};
use crate::read::parquet;
use crate::snapshot::Snapshot;
use crate::store::{ListedFile, wait};
use crate::write::WriteShape;
use crate::{Format, Source, hive};

/// What Spark, Hadoop and Dask leave beside a table's files.
pub(super) fn is_marker(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    ["_SUCCESS", "_metadata", "_common_metadata"].contains(&name)
        || name.ends_with(".crc")
        || ["_started_", "_committed_"].iter().any(|start| name.starts_with(start))
}

/// Fails unless the folder holds one table's files and nothing else. Those are Parquet, or text that Swathe wrote if the
/// new files are to be text.
pub(super) fn check_replaceable(listing: &Listing, shape: &WriteShape, runtime: &RuntimeEnv) -> Result<()> {
    let Listing { root, tree, .. } = listing;
    let is_harmless = |path: &&String| {
        let name = path.rsplit('/').next().unwrap_or_default();
        is_marker(name)
            || [manifest::FOLDER, ".DS_Store"].contains(&name)
            || [".swathe-", ".nfs"].iter().any(|start| name.starts_with(start))
    };
    let own: HashSet<_> = listing.manifest.iter().flat_map(|last| &last.files).map(|entry| &entry.path).collect();
    let is_data = |file: &&ListedFile| {
        let is_parquet = Format::of_file(file.name()) == Some(Format::Parquet)
            || (!file.name().contains('.') && wait(parquet::footer(root, file, runtime)).is_ok());
        (is_parquet || shape.text.is_some() && own.contains(&file.path))
            && file.folders().all(|folder| folder.contains('='))
    };
    let other_file = tree.files.iter().find(|file| !is_data(file)).map(|file| &file.path);
    match other_file.or(tree.links.first()).or(tree.hidden.iter().find(|path| !is_harmless(path))) {
        Some(path) => plan_err!(
            "cannot overwrite '{root}', which holds '{path}'; only a folder of one table's Parquet files is replaced, so move that, or write to another path"
        ),
        None => Ok(()),
    }
}

/// The table that is appended to. It has no columns if there is none yet. `text` is the shape of new files of text.
pub(super) fn table_to_append_to(
    listing: Listing,
    text: Option<&WriteShape>,
    runtime: &RuntimeEnv,
) -> Result<Snapshot> {
    if let Some(shape) = text {
        return text_files(listing, shape, runtime);
    }
    let root = listing.root.clone();

    let format = listing.manifest.as_ref().filter(|last| !has_text(last)).map(|_| Format::Parquet);
    let table = Snapshot::of(listing, &Source::new(&root.to_string(), format), runtime)?;
    if table.decoder.is_some() {
        return plan_err!("cannot add to '{root}', which is not a table of Parquet; COPY it to one first");
    }
    Ok(table)
}

fn has_text(manifest: &Manifest) -> bool {
    manifest.files.iter().any(|entry| matches!(Format::of_file(&entry.path), Some(Format::Csv | Format::Json)))
}

/// The files and partition folders of a table of text. The files are not opened, since each names its own columns.
fn text_files(mut listing: Listing, shape: &WriteShape, runtime: &RuntimeEnv) -> Result<Snapshot> {
    let (root, files) = (listing.root.clone(), std::mem::take(&mut listing.tree.files));
    let ending = format!(".{}", shape.text.as_ref().map(|text| text.extension()).unwrap_or_default());
    if let Some(other) = files.iter().find(|file| !file.path.ends_with(&ending)) {
        return plan_err!("cannot add {ending} files to '{root}', which holds '{}'", other.path);
    }
    let listed = listing.manifest.take().into_iter().flat_map(|last| last.files);
    let mut entries: HashMap<_, _> = listed.map(|entry| (entry.path.clone(), entry)).collect();
    let entry = |file: &ListedFile| {
        let unknown =
            FileEntry { path: file.path.clone(), size: file.size, stamp: file.stamp, rows: 1, ..FileEntry::default() };
        entries
            .remove(&file.path)
            .filter(|known| (known.size, known.stamp) == (file.size, file.stamp))
            .unwrap_or(unknown)
    };
    let entries: Vec<_> = files.iter().map(entry).collect();
    let files: Vec<_> = files.into_iter().zip(entries).filter(|(_, entry)| entry.rows > 0).collect();
    let as_text = |level: &FieldRef| Field::new(level.name(), DataType::Utf8View, true);
    let levels: Fields = shape.partition_fields().iter().map(as_text).collect();
    let folders = hive::partition_values(&root, &Vec::from_iter(files.iter().map(|(file, _)| file)), &levels)?;
    if !files.is_empty() && *folders.schema_ref().fields() != levels {
        return plan_err!("'{root}' is partitioned by other columns; give the same PARTITIONED BY");
    }
    Ok(Snapshot { files, folders, ..Snapshot::of(listing, &Source::default(), runtime)? })
}
