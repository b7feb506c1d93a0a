use bytesize::ByteSize;
use datafusion::common::{not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};

use super::text::{TextEncoding, TextKind};
use crate::format::{self, extension};
use crate::{Format, SortKey};

/// What a write does about a table that is there already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteMode {
    /// It fails.
    #[default]
    Error,
    /// It replaces the table.
    Overwrite,
    /// It replaces the rows, and keeps the table's columns and layout.
    OverwriteRows,
    /// It adds its rows.
    Append,
    /// It replaces the partitions for which it has rows.
    OverwritePartitions,
}

/// What a write makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteFormat {
    /// Parquet files, with a manifest if they are in a folder.
    Parquet,
    /// Parquet files with a Delta log.
    Delta,
    /// Separated values.
    Csv,
    /// One array in a `.json` file, and else one object on each line.
    Json,
}

/// What was asked of a write. Columns may be named in another case, where that is clear.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "each is the option of COPY with that name")]
pub struct WriteOptions {
    /// `None` goes by the table that is there, or else by the target's extension.
    pub format: Option<WriteFormat>,
    pub mode: WriteMode,
    pub partition_by: Vec<String>,
    pub bucket_by: Vec<String>,
    pub buckets: Option<u32>,
    pub sort_by: Vec<SortKey>,
    pub compression: Option<String>,
    pub target_file_size: Option<u64>,
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub null: Option<String>,
    pub escape_formulas: Option<bool>,
    pub array: Option<bool>,
}

impl WriteOptions {
    /// Sets an option of COPY, other than those that list columns.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid =
            |expected: &str| plan_datafusion_err!("the COPY option '{name}' is '{value}', and must be {expected}");
        let flag = || match value.to_ascii_lowercase().as_str() {
            "true" | "1" | "on" => Ok(Some(true)),
            "false" | "0" | "off" => Ok(Some(false)),
            _ => Err(invalid("true or false")),
        };
        match name {
            "format" => {
                let format = value.to_ascii_lowercase();
                self.format = Some(match Format::named(&format) {
                    Some(Format::Parquet) => WriteFormat::Parquet,
                    Some(Format::Csv) => WriteFormat::Csv,
                    Some(Format::Json) => WriteFormat::Json,
                    None if format == "delta" => WriteFormat::Delta,
                    _ => return not_impl_err!("COPY to {value}; COPY writes Parquet, Delta, CSV and JSON"),
                });
                self.delimiter = self.delimiter.or(delimiter_for(&format));
                self.array = self.array.or(["jsonl", "ndjson"].contains(&format.as_str()).then_some(false));
            }
            "delimiter" | "delim" | "sep" => {
                self.delimiter = Some(match value.as_bytes() {
                    br"\t" => b'\t',
                    &[byte] if !b"\r\n\"".contains(&byte) => byte,
                    _ => return Err(invalid("one ASCII character")),
                })
            }
            "null" | "nullstr" if !value.contains(['"', '\r', '\n']) => self.null = Some(value.into()),
            "null" | "nullstr" => return Err(invalid("text with no quote or line break")),
            "header" => self.header = flag()?,
            "escape_formulas" => self.escape_formulas = flag()?,
            "array" => self.array = flag()?,
            "mode" => {
                self.mode = match value.to_ascii_lowercase().as_str() {
                    "error" => WriteMode::Error,
                    "overwrite" => WriteMode::Overwrite,
                    "append" => WriteMode::Append,
                    "overwrite_partitions" => WriteMode::OverwritePartitions,
                    _ => return Err(invalid("error, overwrite, append or overwrite_partitions")),
                }
            }
            "buckets" => self.buckets = Some(value.parse().map_err(|_| invalid("a number of buckets"))?),
            "compression" | "codec" => self.compression = Some(value.to_ascii_lowercase()),
            "target_file_size" | "file_size_bytes" => {
                self.target_file_size =
                    Some(value.parse::<ByteSize>().map_err(|_| invalid("a size such as 128MB"))?.as_u64());
            }
            _ => {
                return plan_err!(
                    "COPY has no option '{name}'; its options are mode, bucket_by, buckets, sort_by, compression, target_file_size, \
 format, delimiter, header, null, escape_formulas and array"
                );
            }
        }
        Ok(())
    }

    /// These options, with what the extension of `location` implies.
    pub(crate) fn for_target(mut self, location: &str) -> Result<Self> {
        let name = location.rsplit('/').next().unwrap_or_default();
        let (own, packed) = (extension(name).unwrap_or_default(), format::compression(name).1);
        self.format = match (self.format, Format::of_file(name)) {
            (None, Some(Format::Csv)) => Some(WriteFormat::Csv),
            (None, Some(Format::Json)) => Some(WriteFormat::Json),
            (None, Some(Format::Arrow)) => {
                return not_impl_err!("COPY to ARROW; COPY writes Parquet, Delta, CSV and JSON");
            }
            (None, None) if packed.is_some() => {
                return plan_err!("'{location}' does not say its format; give STORED AS");
            }
            (given, _) => given,
        };
        let of_csv =
            self.delimiter.is_some() || self.header.is_some() || self.null.is_some() || self.escape_formulas.is_some();
        if of_csv && self.format != Some(WriteFormat::Csv)
            || self.array.is_some() && self.format != Some(WriteFormat::Json)
        {
            return plan_err!(
                "delimiter, header, null and escape_formulas are options of CSV, and array is one of JSON"
            );
        }
        if self.is_text() {
            self.delimiter = self.delimiter.or(delimiter_for(&own));
            self.array = self.array.or(Some(own == "json"));
            let asked = self.compression.as_deref().map(text_compression).transpose()?;
            // Readers know a file's compression by its name alone.
            if self.names_a_file(location) && self.partition_by.is_empty() && asked.is_some_and(|asked| asked != packed)
            {
                return plan_err!(
                    "the compression does not fit the name '{name}'; a file's name ends in .gz for gzip, and .zst for zstd"
                );
            }
            self.compression = self
                .compression
                .or(packed.map(|packed| if packed == format::Compression::Gzip { "gzip" } else { "zstd" }.into()));
        }
        Ok(self)
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self.format, Some(WriteFormat::Csv | WriteFormat::Json))
    }

    /// Whether `location` is the name of one file, unless the rows are to be divided.
    pub(crate) fn names_a_file(&self, location: &str) -> bool {
        let name = location.rsplit('/').next().unwrap_or_default();
        match self.format {
            _ if self.is_text() => !name.is_empty(),
            Some(WriteFormat::Delta) => false,
            _ => Format::of_file(name) == Some(Format::Parquet),
        }
    }

    /// `None` for Parquet.
    pub(super) fn text_encoding(&self) -> Result<Option<TextEncoding>> {
        let (delimiter, null) = (self.delimiter.unwrap_or(b','), self.null.clone().unwrap_or_default());
        let kind = match self.format {
            _ if !self.is_text() => return Ok(None),
            _ if !self.bucket_by.is_empty() => return plan_err!("only Parquet and Delta tables have buckets"),
            _ if null.as_bytes().contains(&delimiter) => return plan_err!("the text for NULL has the delimiter in it"),
            Some(WriteFormat::Csv) => TextKind::Csv {
                delimiter,
                null,
                has_header: self.header != Some(false),
                escapes_formulas: self.escape_formulas == Some(true),
            },
            _ if self.array == Some(true) => TextKind::JsonArray,
            _ => TextKind::JsonLines,
        };
        Ok(Some(TextEncoding {
            kind,
            compression: self.compression.as_deref().map(text_compression).transpose()?.flatten(),
        }))
    }
}

fn delimiter_for(extension: &str) -> Option<u8> {
    [("tsv", b'\t'), ("psv", b'|')].into_iter().find(|(known, _)| *known == extension).map(|(_, delimiter)| delimiter)
}

fn text_compression(name: &str) -> Result<Option<format::Compression>> {
    match name {
        "none" | "uncompressed" => Ok(None),
        "gzip" => Ok(Some(format::Compression::Gzip)),
        "zstd" => Ok(Some(format::Compression::Zstd)),
        _ => plan_err!("CSV and JSON have no compression '{name}'; use gzip, zstd or none"),
    }
}

/// With no name, Snappy.
pub(super) fn compression(name: Option<&str>) -> Result<Compression> {
    let name = name.unwrap_or("snappy");
    let known = match name {
        "none" | "uncompressed" => Some(Compression::UNCOMPRESSED),
        "snappy" => Some(Compression::SNAPPY),
        // Parquet's first LZ4 codec is framed differently by different writers, and has been replaced.
        "lz4" | "lz4_raw" => Some(Compression::LZ4_RAW),
        "zstd" => ZstdLevel::try_new(3).ok().map(Compression::ZSTD),
        "gzip" => Some(Compression::GZIP(GzipLevel::default())),
        "brotli" => Some(Compression::BROTLI(BrotliLevel::default())),
        _ => {
            let level = name.strip_prefix("zstd(").and_then(|level| level.strip_suffix(')')?.parse().ok());
            level.and_then(|level| ZstdLevel::try_new(level).ok()).map(Compression::ZSTD)
        }
    };
    known.ok_or_else(|| {
        plan_datafusion_err!(
            "there is no compression '{name}'; use snappy, zstd, zstd(1) to zstd(22), gzip, lz4, brotli or none"
        )
    })
}
