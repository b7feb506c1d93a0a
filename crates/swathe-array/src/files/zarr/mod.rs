//! Zarr arrays, through zarrs. Formats 2 and 3 are read, and format 3 is written.

mod blosc;
mod read;
mod write;

use std::sync::{Arc, OnceLock};

use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use swathe_core::ErrorKind::{BadData, Unsupported};
use swathe_table::Location;
use zarrs::array::{Array, ArrayMetadata, CodecOptions};
use zarrs::storage::byte_range::{ByteRange, ByteRangeIterator};
use zarrs::storage::{MaybeBytes, MaybeBytesIterator, ReadableStorageTraits, StorageError, StoreKey};

pub(crate) use read::ZarrSource;
pub use write::ZarrOptions;
pub(crate) use write::{ZarrDraft, ZarrTarget};

/// The file that describes an array in format 3, and that in format 2.
const METADATA: [&str; 2] = ["zarr.json", ".zarray"];

/// A pass has a task on every thread, so a codec gets one.
fn options() -> CodecOptions {
    CodecOptions::default().with_concurrent_target(1).with_chunk_concurrent_minimum(1)
}

/// An array's folder and metadata, from which any process can open it.
#[derive(Debug, Serialize, Deserialize)]
struct Described {
    folder: Location,
    metadata: Vec<u8>,
    #[serde(skip)]
    opened: OnceLock<Array<Folder>>,
}

impl Described {
    fn new(folder: Location, metadata: Vec<u8>) -> Self {
        Self { folder, metadata, opened: OnceLock::new() }
    }

    fn array(&self) -> Result<&Array<Folder>> {
        if let Some(array) = self.opened.get() {
            return Ok(array);
        }
        let metadata: ArrayMetadata = serde_json::from_slice(&self.metadata)
            .map_err(|_| self.folder.cannot_read(BadData, "its metadata does not describe a Zarr array"))?;
        let array = Array::new_with_metadata(Arc::new(Folder(self.folder.clone())), "/", metadata);
        let array = array.map_err(|error| self.folder.cannot_read(Unsupported, error))?;
        Ok(self.opened.get_or_init(|| array))
    }
}

/// Gives zarrs an array's files through Swathe's stores. An error holds a `DataFusionError`.
#[derive(Debug)]
struct Folder(Location);

fn wrapped<T>(outcome: Result<T>) -> Result<T, StorageError> {
    outcome.map_err(|error| std::io::Error::other(error).into())
}

impl ReadableStorageTraits for Folder {
    fn get(&self, key: &StoreKey) -> Result<MaybeBytes, StorageError> {
        Ok(wrapped(self.0.join(key.as_str()).read())?.map(Into::into))
    }

    fn get_partial_many<'a>(
        &'a self,
        key: &StoreKey,
        ranges: ByteRangeIterator<'a>,
    ) -> Result<MaybeBytesIterator<'a>, StorageError> {
        let Some((file, size)) = wrapped(self.0.join(key.as_str()).pinned_if_there())? else { return Ok(None) };
        let read = move |range: ByteRange| {
            let (start, length) = match range {
                ByteRange::FromStart(start, length) => (Some(start), length.unwrap_or(size.saturating_sub(start))),
                ByteRange::Suffix(length) => (size.checked_sub(length), length),
            };
            let range =
                start.and_then(|start| Some(start..start.checked_add(length)?)).filter(|range| range.end <= size);
            let range = range.ok_or_else(|| file.cannot_read(BadData, "it is shorter than its index says"));
            Ok(wrapped(range.and_then(|range| file.read_range(range)))?.into())
        };
        Ok(Some(Box::new(ranges.map(read))))
    }

    fn size_key(&self, key: &StoreKey) -> Result<Option<u64>, StorageError> {
        Ok(wrapped(self.0.join(key.as_str()).pinned_if_there())?.map(|(_, size)| size))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}
