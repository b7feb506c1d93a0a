//! Reads a Zarr array's chunks.

use std::sync::OnceLock;

use datafusion::error::{DataFusionError, Result};
use serde::{Deserialize, Serialize};
use swathe_core::Error;
use swathe_core::ErrorKind::{BadData, InputChanged, NotFound, Unsupported};
use swathe_table::Location;
use zarrs::array::{ArrayBytes, ArrayError, ArrayShardedExt, ArraySubset, CodecError};
use zarrs::plugin::ExtensionName;
use zarrs::storage::StorageError;

use super::{Described, METADATA, options};
use crate::region::{Span, shape_of, whole};
use crate::{DType, Dense};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ZarrSource {
    described: Described,
    /// The version of the metadata's file that was opened.
    file: Location,
    /// The shape of a chunk. In an array with shards it is that of their inner chunks.
    chunk: Vec<usize>,
    pub chunk_bytes: usize,
    /// Set once this process has seen the array. One that did not would take every chunk for missing, and so for empty.
    #[serde(skip)]
    is_seen: OnceLock<()>,
}

fn not_an_array(folder: &Location, is_group: bool) -> Result<DataFusionError> {
    let mut names = folder.names()?;
    let is_group = is_group || names.iter().any(|name| name == ".zgroup");
    names.retain(|name| !name.starts_with('.') && name != METADATA[0]);
    names.sort();
    Ok(match is_group {
        true => folder.cannot_read(
            BadData,
            format!("it is a Zarr group; read one of its arrays: {}", names[..names.len().min(20)].join(", ")),
        ),
        false => folder.cannot_read(NotFound, "there is no Zarr array, which is a folder with a zarr.json or .zarray"),
    })
}

impl ZarrSource {
    /// The array, its type, its shape and that of its chunks.
    pub fn open(location: &str) -> Result<(Self, DType, Vec<usize>, Vec<usize>)> {
        let folder = Location::parse(location)?;
        let found = METADATA.iter().find_map(|name| folder.join(name).pinned_if_there().transpose()).transpose()?;
        let Some((file, size)) = found else { return Err(not_an_array(&folder, false)?) };
        let metadata = file.read_range(0..size)?;
        let fields: serde_json::Value =
            serde_json::from_slice(&metadata).map_err(|error| file.cannot_read(BadData, error))?;
        if fields["node_type"] == "group" {
            return Err(not_an_array(&folder, true)?);
        }
        if fields["chunk_grid"]["name"].as_str().is_some_and(|name| name != "regular") {
            return Err(folder.cannot_read(Unsupported, "its chunks are not all of one shape"));
        }
        let described = Described::new(folder.clone(), metadata);
        let array = described.array()?;
        let dtype: DType = array
            .data_type()
            .name_v3()
            .unwrap_or_default()
            .parse()
            .map_err(|error| folder.cannot_read(Unsupported, Error::of(&error)))?;
        let outer = || array.chunk_grid().chunk_shape(&vec![0; array.dimensionality()]).ok().flatten();
        let chunk = array
            .effective_subchunk_shape()
            .or_else(outer)
            .map(|chunk| chunk.iter().map(|len| len.get() as usize).collect());
        let (chunk, shape): (Vec<_>, Vec<_>) =
            (chunk.unwrap_or(vec![1; array.dimensionality()]), array.shape().iter().map(|len| *len as usize).collect());
        let chunk_bytes = chunk.iter().fold(dtype.size(), |bytes, len| bytes.saturating_mul(*len));
        Ok((
            Self { described, file, chunk: chunk.clone(), chunk_bytes, is_seen: OnceLock::from(()) },
            dtype,
            shape,
            chunk,
        ))
    }

    /// Fails if the array has been replaced or removed since it was opened.
    pub fn check(&self) -> Result<()> {
        if self.file.is_unchanged()? {
            Ok(())
        } else {
            Err(self.described.folder.cannot_read(InputChanged, "it has changed since read_zarr; read it again"))
        }
    }

    /// The values of the chunk at `index`, which are `block` of the array.
    pub fn read(&self, dtype: DType, index: &[usize], block: &[Span]) -> Result<Dense> {
        if self.is_seen.get().is_none() && self.file.read()?.as_ref() != Some(&self.described.metadata) {
            return Err(self.described.folder.cannot_read(
                InputChanged,
                "it has changed since read_zarr, or is on a disk that a worker does not see",
            ));
        }
        self.is_seen.get_or_init(|| ());
        let (array, index): (_, Vec<_>) = (self.described.array()?, index.iter().map(|at| *at as u64).collect());
        let (bytes, shape): (Result<ArrayBytes, _>, _) = if array.is_sharded() {
            let ranges: Vec<_> = block.iter().map(|span| span.start as u64..span.bounds().end as u64).collect();
            (array.retrieve_array_subset_opt(&ArraySubset::new_with_ranges(&ranges), &options()), shape_of(block))
        } else {
            (array.retrieve_chunk_opt(&index, &options()), self.chunk.clone())
        };
        let damaged = |why: &dyn std::fmt::Display| {
            self.described
                .folder
                .cannot_read(BadData, format!("its chunk {} is damaged: {why}", crate::region::shown(&index)))
        };
        let bytes = bytes.map_err(|error| from_store(&error).unwrap_or_else(|| damaged(&error)))?;
        let bytes = bytes.into_fixed().map_err(|error| damaged(&error))?.into_owned();
        let values = Dense::new(dtype, shape, bytes.into()).map_err(|error| damaged(&Error::of(&error)))?;
        Ok(values.slice(&whole(&shape_of(block))))
    }
}

/// The error of a disk or a store, if that is what zarrs has passed on.
fn from_store(error: &ArrayError) -> Option<DataFusionError> {
    let (ArrayError::StorageError(StorageError::IOError(cause))
    | ArrayError::CodecError(CodecError::StorageError(StorageError::IOError(cause)))) = error
    else {
        return None;
    };
    Some(Error::of(cause.get_ref()?.downcast_ref()?).into())
}
