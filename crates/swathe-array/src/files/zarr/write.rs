//! Writes a Zarr array, all or nothing.
//!
//! The chunks are staged, and `zarr.json` is the commit. Format 3 has two ways to name chunks, `c/0/1` and `0.1`. An array that
//! replaces another uses the way that the other does not, so both are whole while `zarr.json` changes, even in a bucket.

use std::num::NonZeroU64;
use std::sync::Arc;

use datafusion::arrow::buffer::MutableBuffer;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use swathe_core::ErrorKind::AlreadyExists;
use swathe_table::{FolderDraft, Location, StagedFiles};
use zarrs::array::{ArrayBytes, ArrayToBytesCodecTraits};

use super::{Described, METADATA, options};
use crate::dtype::Kind;
use crate::grid::Grid;
use crate::region::Span;
use crate::{DType, Dense};

/// How to write a Zarr array.
#[derive(Clone, Copy, Debug)]
pub struct ZarrOptions {
    /// Whether an array that is there already is replaced.
    pub overwrites: bool,
    /// Whether the chunks are compressed, with Zstandard.
    pub compresses: bool,
}

/// Whether a name in an array's folder is that of chunks, in the default encoding or else in that of format 2.
fn is_of_chunks(name: &str, is_default: bool) -> bool {
    let is_index =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') && !text.starts_with('.');
    if is_default { name == "c" || name.strip_prefix("c.").is_some_and(is_index) } else { is_index(name) }
}

/// What a task needs to write a chunk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ZarrTarget {
    described: Arc<Described>,
    chunk: Vec<usize>,
    files: StagedFiles,
}

impl ZarrTarget {
    fn key(&self, block: &[Span]) -> Result<String> {
        let index: Vec<_> = block.iter().zip(&self.chunk).map(|(span, len)| (span.start / len) as u64).collect();
        Ok(self.described.array()?.chunk_key(&index).as_str().to_string())
    }

    pub fn write(&self, block: &[Span], values: &Dense) -> Result<()> {
        let array = self.described.array()?;
        let bytes = if values.shape == self.chunk {
            values.bytes()
        } else {
            let mut padded = MutableBuffer::from_len_zeroed(self.chunk.iter().product::<usize>() * values.dtype.size());
            values.copy_to(&mut padded, &self.chunk, &vec![0; self.chunk.len()]);
            padded.into()
        };
        let shape: Vec<_> = self.chunk.iter().filter_map(|len| NonZeroU64::new(*len as u64)).collect();
        let encoded = array.codecs().encode(
            ArrayBytes::from(bytes.as_slice()),
            &shape,
            array.data_type(),
            array.fill_value(),
            &options(),
        );
        self.files.put(
            &self.key(block)?,
            &encoded.map_err(|error| internal_datafusion_err!("a chunk cannot be encoded: {error}"))?,
        )
    }
}

/// An array that is being written. Dropping it before it commits removes it.
pub(crate) struct ZarrDraft {
    folder: FolderDraft,
    target: ZarrTarget,
    has_default_keys: bool,
}

impl ZarrDraft {
    pub fn begin(location: &str, dtype: DType, grid: &Grid, options: ZarrOptions) -> Result<Self> {
        let location = Location::parse(location)?;
        let folder = FolderDraft::begin(&location, METADATA[0])?;
        let (old, names) = (location.join(METADATA[0]).read()?, location.names()?);
        let old: Option<Value> = old.map(|old| serde_json::from_slice(&old).unwrap_or_default());
        let refusal = match &old {
            _ if names.iter().any(|name| name == METADATA[1]) => {
                Some("it is an array in Zarr's format 2, which Swathe does not replace")
            }
            Some(old) if old["node_type"] != "array" => Some("it is not an array, and only an array is replaced"),
            Some(_) if !options.overwrites => Some("it exists already; use overwrite, or another path"),
            // A write to a bucket that was killed while it committed leaves chunks with no metadata.
            None if !names.iter().all(|name| options.overwrites && name == "c") => {
                Some("it holds other files; use another path")
            }
            _ => None,
        };
        if let Some(why) = refusal {
            return Err(location.cannot_write(AlreadyExists, why));
        }

        let has_default_keys =
            old.is_none_or(|old| old["chunk_key_encoding"] == "v2" || old["chunk_key_encoding"]["name"] == "v2");
        let (shape, chunk): (Vec<_>, _) = (grid.0.iter().map(|edges| edges.bounds().end).collect(), grid.longest());
        let mut codecs = vec![json!({"name": "bytes", "configuration": {"endian": "little"}})];
        codecs.extend(
            options.compresses.then(|| json!({"name": "zstd", "configuration": {"level": 1, "checksum": true}})),
        );
        let (encoding, separator) = if has_default_keys { ("default", "/") } else { ("v2", ".") };
        let metadata = json!({
            "zarr_format": 3,
            "node_type": "array",
            "shape": shape,
            "data_type": dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "chunk_key_encoding": {"name": encoding, "configuration": {"separator": separator}},
            "fill_value": match dtype.kind() {
                Kind::Bool => json!(false),
                Kind::Unsigned | Kind::Signed => json!(0),
                Kind::Float => json!(0.0),
                Kind::Complex => json!([0.0, 0.0]),
            },
            "codecs": codecs,
            "attributes": {},
        });
        let described = Arc::new(Described::new(location, format!("{metadata:#}\n").into_bytes()));
        Ok(Self { target: ZarrTarget { described, chunk, files: folder.files() }, folder, has_default_keys })
    }

    pub fn target(&self) -> ZarrTarget {
        self.target.clone()
    }

    pub fn commit(self, grid: &Grid) -> Result<()> {
        let keys = (0..grid.count()).map(|block| self.target.key(&grid.block(block))).collect::<Result<Vec<_>>>()?;
        self.folder.commit(&keys, &self.target.described.metadata, &|name| is_of_chunks(name, !self.has_default_keys))
    }
}
