//! Recognises the tables of other tools, whose rows are not simply those of the files in their folder. Reading such a
//! folder as plain files would bring deleted rows back, and writing to it would lose rows or break the table.

use std::path::Path;

use datafusion::error::Result;
use rayon::prelude::*;
use swathe_core::ErrorKind::Unsupported;

use crate::store::{FileTree, Place};

/// A kind of table that keeps the list of its files in a folder of its own, its log.
struct LoggedFormat {
    name: &'static str,
    log: &'static str,
    /// Whether a file of this name in that folder shows that it is such a log.
    is_in_log: fn(&str) -> bool,
}

pub(crate) const DELTA_LOG: &str = "_delta_log";
const ICEBERG_LOG: &str = "metadata";

static FORMATS: [LoggedFormat; 4] = [
    LoggedFormat { name: "a Delta Lake table", log: DELTA_LOG, is_in_log: |_| true },
    LoggedFormat { name: "an Iceberg table", log: ICEBERG_LOG, is_in_log: is_iceberg_metadata },
    LoggedFormat { name: "a Hudi table", log: ".hoodie", is_in_log: |_| true },
    LoggedFormat { name: "the output of a Spark stream", log: "_spark_metadata", is_in_log: |_| true },
];

/// Whether the listed folder is itself a Delta table. That is read by its log, and is not foreign.
pub(crate) fn has_delta_log(tree: &FileTree) -> bool {
    tree.hidden.iter().any(|path| path == DELTA_LOG)
}

/// Such as `v3.metadata.json`, `00003-UUID.gz.metadata.json`, `snap-1-1-UUID.avro` or `UUID-m0.avro`.
fn is_iceberg_metadata(name: &str) -> bool {
    let is_numbered = name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
    (is_numbered && name.trim_end_matches(".gz").ends_with(".metadata.json"))
        || name.ends_with("-m0.avro")
        || (name.starts_with("snap-") && name.ends_with(".avro"))
}

/// If `path` is a log that is not hidden, or a file in one, the folder that holds the log. A listing has to include
/// such a path even if a glob does not match it.
pub(crate) fn folder_with_log(path: &str) -> Option<&str> {
    let logs = Path::new(path).ancestors().take(2);
    logs.filter(|log| log.ends_with(ICEBERG_LOG)).find_map(Path::parent)?.to_str()
}

/// Another tool's table.
pub(crate) struct ForeignTable {
    folder: Place,
    format: &'static LoggedFormat,
}

impl ForeignTable {
    /// The tables at or below `root`, each with its path from there.
    pub fn within(root: &Place, tree: &FileTree) -> Vec<(String, Self)> {
        let hidden = tree.hidden.iter().map(|path| (Path::new(path), ""));
        let visible = tree.files.iter().filter_map(|file| Some((Path::new(&file.path).parent()?, file.name())));
        let table = |(log, name): (&Path, &str)| {
            let format = FORMATS.iter().find(|format| log.ends_with(format.log) && (format.is_in_log)(name))?;
            let below = log.parent()?.to_str()?;
            Some((below.to_string(), Self { folder: root.join(below), format }))
        };
        hidden.chain(visible).filter_map(table).collect()
    }

    /// The table that `place` is a part of. Folders above it that cannot be listed are taken to have no log.
    pub fn above(place: &Place) -> Option<Self> {
        let folders = std::iter::successors(place.split(), |(folder, _)| folder.split());
        let tables: Vec<_> = folders
            .flat_map(|(folder, _)| FORMATS.iter().map(move |format| Self { folder: folder.clone(), format }))
            .collect();
        let exists = |table: &Self| table.folder.join(table.format.log).holds(table.format.is_in_log);
        if place.local().is_some() {
            tables.into_iter().find(exists)
        } else {
            tables.into_par_iter().find_first(exists)
        }
    }

    /// Whether `place` is the log or a part of it, and so holds none of the table's rows.
    pub fn has_in_log(&self, place: &Place) -> bool {
        Path::new(&place.absolute()).starts_with(self.folder.join(self.format.log).absolute())
    }

    fn description(&self, place: &Place) -> String {
        let table = if self.folder == *place { "it".into() } else { format!("'{}'", self.folder) };
        format!("{table} is {}, by its '{}' folder", self.format.name, self.format.log)
    }

    pub fn refuse_read<T>(&self, place: &Place) -> Result<T> {
        let why = "Its files may hold rows that were deleted or never committed";
        let (limit, advice) = match self.format.log {
            DELTA_LOG => ("which is read only as a whole", "Name its own folder, and filter the rows"),
            _ => ("which Swathe cannot read", "Export it as plain Parquet with the tool that wrote it"),
        };
        Err(place.cannot_read(Unsupported, format!("{}, {limit}. {why}. {advice}", self.description(place))))
    }

    pub fn refuse_write<T>(&self, place: &Place) -> Result<T> {
        let why = match self.format.log {
            DELTA_LOG => "and a write has to name its own folder, STORED AS DELTA; or write to another path",
            _ => "and only its own tools can change it safely; write to another path",
        };
        Err(place.cannot_write(Unsupported, format!("{}, {why}", self.description(place))))
    }
}

/// Fails if `target`, below which is `tree`, is another tool's table, is a part of one or holds one. A write that
/// `is_delta` may go to a Delta table.
pub(crate) fn check_write(target: &Place, tree: &FileTree, is_delta: bool) -> Result<()> {
    let mut tables = ForeignTable::within(target, tree).into_iter();
    let table = tables.rfind(|(below, table)| !(is_delta && below.is_empty() && table.format.log == DELTA_LOG));
    table
        .map(|(_, table)| table)
        .or_else(|| ForeignTable::above(target))
        .map_or(Ok(()), |table| table.refuse_write(target))
}
