//! Writes a statement's rows to files that nobody reads yet.
//!
//! `shape` works out the files' columns and layout. An `intent` hides them from readers. Each `task` routes rows to
//! their `files`, through a `buffer` and an `encoding`, and reports those files as its output.

mod buffer;
mod bundle;
mod drafts;
mod encoding;
mod files;
pub(crate) mod intent;
pub(crate) mod one_file;
mod operator;
mod options;
mod shape;
mod spelling;
mod task;
mod text;

use serde::{Deserialize, Serialize};

pub use bundle::{Bundle, files_of, read_file, remove_file, write_file};
pub use drafts::{FileDraft, FolderDraft, StagedFiles};
pub(crate) use files::write_empty;
pub use operator::WriteCodec;
pub(crate) use operator::WriteExec;
pub use options::{WriteFormat, WriteMode, WriteOptions};
#[cfg(feature = "delta")]
pub(crate) use shape::PhysicalColumns;
pub(crate) use shape::WriteShape;
pub use text::csv_field;

use crate::manifest::FileEntry;
use crate::store::Place;

/// The size at which a file is ended, unless an option gives another.
pub(crate) const FILE_BYTES: u64 = 256 << 20;

/// What a task needs to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Destination {
    pub target: Place,
    pub id: String,
    pub staging: Place,
    pub shape: WriteShape,
    /// `None` if the target is one file.
    pub file_bytes: Option<u64>,
}

/// A file that a task has written. Its entry has the path that it will have in the table.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StagedFile {
    pub place: Place,
    pub entry: FileEntry,
}

/// What a write made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    /// Rows in all files.
    pub rows: u64,
    /// How many files.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
}

/// The length of the id of a write.
pub(crate) const ID_DIGITS: usize = 16;

pub(crate) fn new_id() -> String {
    format!("{:0ID_DIGITS$x}", uuid::Uuid::new_v4().as_u64_pair().1)
}
