use std::path::Path;

use futures::future::BoxFuture;

use crate::sql::Task;
use crate::{DataFrame, Result};

/// A write that has not started, from [`DataFrame::write_parquet`]. Await it. It fails if the target exists, and
/// leaves nothing behind if it fails.
#[derive(Debug)]
#[must_use = "nothing is written until this is awaited"]
pub struct ParquetWrite {
    frame: DataFrame,
    target: String,
    partition_by: Vec<String>,
}

/// What a write made.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WriteSummary {
    /// Rows in all files.
    pub rows: u64,
    /// Parquet files.
    pub files: usize,
}

impl ParquetWrite {
    pub(crate) fn new(frame: DataFrame, target: &Path) -> Self {
        Self { frame, target: target.to_string_lossy().into_owned(), partition_by: Vec::new() }
    }

    /// Puts the rows in hive folders, by the columns with exactly these names.
    pub fn partition_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { partition_by: columns.into_iter().map(Into::into).collect(), ..self }
    }
}

impl IntoFuture for ParquetWrite {
    type Output = Result<WriteSummary>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { frame, target, partition_by } = self;
        Box::pin(async move {
            let mut execution = frame.start(|rows| Task::Copy { rows, target, partition_by });
            execution.next_batch().await?;
            let state = execution.tracker.state.lock();
            Ok(WriteSummary { rows: state.rows, files: state.files })
        })
    }
}
