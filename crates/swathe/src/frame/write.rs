use std::path::Path;

use bytesize::ByteSize;
use datafusion::common::plan_datafusion_err;
use futures::future::BoxFuture;
use swathe_table::{SortKey, WriteFormat, WriteMode, WriteOptions};

use crate::expr::{Expr, SortExpr};
use crate::{DataFrame, Result};
use swathe_sql::BoundStatement;

/// A write that has not started, from [`DataFrame::write_parquet`] or [`DataFrame::write_delta`]. Await it.
/// It commits all of its rows or none,
/// and fails if the target exists unless a mode says otherwise.
#[derive(Debug)]
#[must_use = "nothing is written until this is awaited"]
pub struct ParquetWrite {
    frame: DataFrame,
    target: String,
    options: WriteOptions,
    sort_by: Vec<SortExpr>,
}

/// How the pages of Parquet files are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// The default.
    Snappy,
    /// At a level from 1 to 22.
    Zstd(u8),
    /// At level 6.
    Gzip,
    /// Parquet's `LZ4_RAW`.
    Lz4,
    /// At level 1.
    Brotli,
}

impl Compression {
    /// As COPY's option spells it.
    fn name(self) -> String {
        match self {
            Self::None => "none".into(),
            Self::Snappy => "snappy".into(),
            Self::Zstd(level) => format!("zstd({level})"),
            Self::Gzip => "gzip".into(),
            Self::Lz4 => "lz4".into(),
            Self::Brotli => "brotli".into(),
        }
    }
}

/// What a write made.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WriteSummary {
    /// The rows written, in all files.
    pub rows: u64,
    /// The number of files written.
    pub files: usize,
    /// The total size of those files.
    pub bytes: u64,
}

/// A write of CSV or JSON that has not started. Await it. Like a [`ParquetWrite`], it is all or nothing.
#[derive(Debug)]
#[must_use = "nothing is written until this is awaited"]
pub struct TextWrite(Result<ParquetWrite>);

impl DataFrame {
    /// Writes the rows as a Parquet table when awaited. A path that ends in `.parquet` becomes one file.
    pub fn write_parquet(self, target: impl AsRef<Path>) -> ParquetWrite {
        ParquetWrite::new(self, target.as_ref(), WriteFormat::Parquet)
    }

    /// Writes the rows as a Delta table when awaited.
    pub fn write_delta(self, target: impl AsRef<Path>) -> ParquetWrite {
        ParquetWrite::new(self, target.as_ref(), WriteFormat::Delta)
    }

    /// Writes the rows as CSV when awaited. A path that ends in `/` becomes a folder, and `.gz` or `.zst` compresses a file.
    pub fn write_csv(self, target: impl AsRef<Path>) -> TextWrite {
        TextWrite(Ok(ParquetWrite::new(self, target.as_ref(), WriteFormat::Csv)))
    }

    /// Writes the rows as JSON when awaited: one array in a `.json` file, and else one object on each line.
    pub fn write_json(self, target: impl AsRef<Path>) -> TextWrite {
        TextWrite(Ok(ParquetWrite::new(self, target.as_ref(), WriteFormat::Json)))
    }
}

impl TextWrite {
    /// Sets an option of COPY, such as `delimiter`, `header`, `null` or `mode`.
    pub fn option(self, name: &str, value: impl ToString) -> Self {
        Self(self.0.and_then(|write| write.option(name, value)))
    }

    /// Puts the rows in hive folders, by the columns with these names.
    pub fn partition_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(self.0.map(|write| write.partition_by(columns)))
    }

    /// Replaces what is at the target.
    pub fn overwrite(self) -> Self {
        Self(self.0.map(ParquetWrite::overwrite))
    }
}

impl IntoFuture for TextWrite {
    type Output = Result<WriteSummary>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.0?.await })
    }
}

impl ParquetWrite {
    fn new(frame: DataFrame, target: &Path, format: WriteFormat) -> Self {
        Self {
            frame,
            target: target.to_string_lossy().into_owned(),
            options: WriteOptions { format: Some(format), ..WriteOptions::default() },
            sort_by: Vec::new(),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut WriteOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Puts the rows in hive folders, by the columns with these names.
    pub fn partition_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.partition_by = columns.into_iter().map(Into::into).collect())
    }

    /// Puts the rows in `buckets` buckets by these columns, so that a join or aggregation on them needs no shuffle.
    pub fn bucket_by(self, columns: impl IntoIterator<Item = impl Into<String>>, buckets: u32) -> Self {
        self.with(|options| {
            (options.bucket_by, options.buckets) = (columns.into_iter().map(Into::into).collect(), Some(buckets))
        })
    }

    /// Sorts each file by columns, such as `col("ts").asc()`.
    pub fn sort_by(self, keys: impl IntoIterator<Item = SortExpr>) -> Self {
        Self { sort_by: keys.into_iter().collect(), ..self }
    }

    /// Sets the compression. The default is that of the table being appended to, or else Snappy.
    pub fn compression(self, compression: Compression) -> Self {
        self.with(|options| options.compression = Some(compression.name()))
    }

    /// A file is ended near this size. The default is 256 MiB.
    pub fn target_file_size(self, size: ByteSize) -> Self {
        self.with(|options| options.target_file_size = Some(size.as_u64()))
    }

    /// Sets an option by its name and text in COPY, such as `compression` or `mode`.
    pub fn option(mut self, name: &str, value: impl ToString) -> Result<Self> {
        self.options.set(name, &value.to_string())?;
        Ok(self)
    }

    /// Replaces the table, which may be one that the rows come from.
    pub fn overwrite(self) -> Self {
        self.with(|options| options.mode = WriteMode::Overwrite)
    }

    /// Appends the rows. They are partitioned, bucketed and sorted like the table.
    pub fn append(self) -> Self {
        self.with(|options| options.mode = WriteMode::Append)
    }

    /// Replaces the partitions for which there are rows, and keeps the others.
    pub fn overwrite_partitions(self) -> Self {
        self.with(|options| options.mode = WriteMode::OverwritePartitions)
    }
}

impl IntoFuture for ParquetWrite {
    type Output = Result<WriteSummary>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { frame, target, mut options, sort_by } = self;
        Box::pin(async move {
            for key in sort_by {
                let (Expr::Column(column), true) = (&frame.resolve(key.expr.clone())?, key.asc != key.nulls_first)
                else {
                    return Err(
                        plan_datafusion_err!("sort_by takes columns with `asc()` or `desc()`, and not {key}").into()
                    );
                };
                options.sort_by.push(SortKey { column: column.name.clone(), descending: !key.asc });
            }
            let mut execution = frame.start(|rows| BoundStatement::Copy { rows, target, options });
            execution.next_batch().await?;
            let metrics = execution.metrics();
            Ok(WriteSummary { rows: metrics.rows, files: metrics.files, bytes: metrics.written_bytes })
        })
    }
}
