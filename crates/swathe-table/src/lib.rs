//! Tables of files on a disk or in an object store: finding them, reading them, and committing new versions.
//!
//! A query reads a table this way:
//!
//! 1. `catalog` turns a name in SQL into a [`Source`], which is a location and a format.
//! 2. `listing` finds its files, leaving out those of writes that have not committed. `foreign` refuses the tables whose
//!    logs Swathe cannot read, and `members` picks the files that are data.
//! 3. One of the table `formats` makes a `snapshot` of their schema, statistics and partition values: from a Delta log,
//!    from the `manifest` if Swathe wrote the table, and else from the files themselves.
//! 4. [`FileTable`] gives that to DataFusion, and `scan` prunes the files by the query's filters.
//! 5. DataFusion decodes Parquet, and `read` decodes CSV, JSON and Arrow.
//!
//! `write` stages files, and a `transaction` commits them atomically. A `change` in place is such a write of some files'
//! rows. `arranged` lets a join or a sort use a table's stored bucketing and order. All access to bytes goes through
//! `store`.

mod arranged;
mod catalog;
mod change;
mod declared;
mod foreign;
mod format;
mod formats;
mod hive;
mod listing;
mod manifest;
mod members;
mod memory;
mod read;
mod rejects;
mod scan;
mod schema;
mod snapshot;
mod source;
mod statistics;
mod store;
mod table;
mod transaction;
mod write;

pub use arranged::ArrangedScan;
pub use catalog::{DataFolder, ExternalTables, PathTables};
pub use change::{FileLabels, FileRole, TableEdit, TargetScan};
pub use declared::DeclaredSources;
pub use format::{Format, stem};
pub use formats::Operation;
pub use manifest::SortKey;
pub use memory::{MemoryTable, UniqueKey};
pub use read::{CsvOptions, ScanCodec};
pub use rejects::Rejects;
pub use schema::find_name;
pub use source::{DeltaVersion, Source};
pub use store::{Location, Stores, confine};
pub use table::{FileTable, TableVersion, at_one_moment};
pub use transaction::Write;
pub use write::{
    Bundle, FileDraft, FolderDraft, StagedFiles, WriteCodec, WriteFormat, WriteMode, WriteOptions, Written, csv_field,
    files_of, read_file, remove_file, write_file,
};
