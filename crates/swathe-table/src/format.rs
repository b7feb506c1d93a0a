//! The file formats that can be read.

use serde::{Deserialize, Serialize};

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Format {
    /// Apache Parquet.
    Parquet,
    /// Separated values.
    Csv,
    /// One JSON object on each line.
    Json,
    /// Arrow's IPC file or stream.
    Arrow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

/// A file's name without its compression's extension, and that compression.
pub(crate) fn compression(name: &str) -> (&str, Option<Compression>) {
    let Some((inner, extension)) = name.rsplit_once('.') else { return (name, None) };
    match extension.to_ascii_lowercase().as_str() {
        "gz" | "gzip" => (inner, Some(Compression::Gzip)),
        "zst" | "zstd" => (inner, Some(Compression::Zstd)),
        _ => (name, None),
    }
}

/// A file's name without its extensions, which is its name as a table.
pub fn stem(name: &str) -> &str {
    let (name, _) = compression(name);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

pub(crate) fn extension(name: &str) -> Option<String> {
    compression(name).0.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase())
}

impl Format {
    /// The format with this name, as after `STORED AS` or in an extension.
    pub fn named(word: &str) -> Option<Self> {
        match word.to_ascii_lowercase().as_str() {
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "csv" | "tsv" | "psv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "arrow" | "arrows" | "feather" | "ipc" => Some(Self::Arrow),
            _ => None,
        }
    }

    pub(crate) fn of_file(name: &str) -> Option<Self> {
        let extension = extension(name)?;
        // Some writers name the codec of a Parquet file last.
        let has_codec = ["snappy", "lz4", "lzo", "br", "brotli"].contains(&extension.as_str());
        Self::named(&extension)
            .or_else(|| (has_codec && Self::of_file(stem(name))? == Self::Parquet).then_some(Self::Parquet))
    }

    /// The format of a file that is read alone, whatever its extension.
    pub(crate) fn of_named_file(name: &str) -> Self {
        let is_text = matches!(extension(name).as_deref(), Some("txt" | "tab"));
        Self::of_file(name).unwrap_or(if is_text { Self::Csv } else { Self::Parquet })
    }

    /// Whether a file of this name may be of this format. Hive's have no extension, and one such as README.md is not
    /// data.
    pub(crate) fn may_hold(self, name: &str) -> bool {
        Self::of_file(name) == Some(self) || !name.contains('.')
    }
}
