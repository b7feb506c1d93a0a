//! Tables of files on a disk or in an object store: finding them, reading them, and committing new versions.
//!
//! A query reads a table this way:
//!
//! 1. `catalog` turns a name in SQL into a [`Source`], which is a location and a format.
//! 2. `listing` finds its files, leaving out those of writes that have not committed. `foreign` refuses the tables of
//!    other tools, and `members` picks the files that are data.
//! 3. `snapshot` finds their schema, statistics and partition values: from the `manifest` if Swathe wrote the table,
//!    and else from the files themselves.
//! 4. [`FileTable`] gives that to DataFusion, and `scan` prunes the files by the query's filters.
//! 5. DataFusion decodes Parquet, and `read` decodes CSV, JSON and Arrow.
//!
//! `write` stages Parquet files and commits them atomically. `arranged` lets a join or a sort use a table's
//! stored bucketing and order. All access to bytes goes through `store`.

mod arranged;
mod catalog;
mod declared;
mod foreign;
mod format;
mod hive;
mod listing;
mod manifest;
mod members;
mod memory;
mod read;
mod scan;
mod schema;
mod snapshot;
mod source;
mod statistics;
mod store;
mod table;
mod write;

pub use arranged::ArrangedScan;
pub use catalog::{DataFolder, ExternalTables, PathTables};
pub use declared::DeclaredSources;
pub use format::{Format, stem};
pub use manifest::SortKey;
pub use memory::{MemoryTable, UniqueKey};
pub use read::{CsvOptions, ScanCodec};
pub use schema::find_name;
pub use source::Source;
pub use store::{Stores, confine};
pub use table::{FileTable, TableVersion, at_one_moment};
pub use write::{
    Bundle, Write, WriteCodec, WriteMode, WriteOptions, Written, files_of, read_file, remove_file, write_file,
};
