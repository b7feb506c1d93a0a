//! Partitioned Parquet tables: finding their files, reading them, and writing new ones. Depends on DataFusion alone.

mod catalog;
mod hive;
mod listing;
mod schema;
mod table;
mod write;

pub use catalog::{DataFolder, ExternalTables, PathTables};
pub use table::ParquetTable;
pub use write::{Write, WriteCodec, Written};
