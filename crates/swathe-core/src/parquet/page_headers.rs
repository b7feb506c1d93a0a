//! The `parquet` crate panics when it peeks at a data page whose header lacks the part that describes its data.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::column::page::PageReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion::parquet::schema::types::{ColumnDescriptor, ColumnPath, Type};

/// Runs `peek`, and gives an error in place of that panic.
pub fn peeking<T>(peek: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(peek)).map_err(|_| ParquetError::General("a page's header is not valid".into()))
}

/// Fails if a column chunk has such a header. Any other damage is left for its reader to find.
pub(super) fn check(chunk: &Bytes) -> Result<()> {
    let any_type = Arc::new(Type::primitive_type_builder("", PhysicalType::BOOLEAN).build()?);
    let column = Arc::new(ColumnDescriptor::new(any_type, 0, 0, ColumnPath::new(Vec::new())));
    let whole = ColumnChunkMetaData::builder(column).set_total_compressed_size(chunk.len() as i64).build()?;
    let mut pages = SerializedPageReader::new(Arc::new(chunk.clone()), &whole, 0, None)?;
    peeking(|| while matches!(pages.peek_next_page(), Ok(Some(_))) && pages.skip_next_page().is_ok() {})
}
