//! The pages of one column of a row group, fetched and decompressed one at a time, and only if they are asked for.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::column::page::PageReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use swathe_core::pinned::PinnedFile;

use super::damaged;
use super::page_buffers::filled;

/// Most page headers are shorter.
const HEADER_BYTES: usize = 256;
/// Snappy makes at most 64 bytes of three.
const MAX_SNAPPY_RATIO: usize = 22;

#[derive(Clone)]
pub(super) enum ChunkSource {
    Local(Arc<PinnedFile>),
    /// Bytes of a file, with their offset in it.
    Fetched(Bytes, u64),
}

pub(super) struct Reader(ChunkSource, u64);

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &self.0 {
            ChunkSource::Local(file) => file.read_at(buffer, self.1)?,
            ChunkSource::Fetched(bytes, offset) => {
                bytes.get(self.1.wrapping_sub(*offset) as usize..).unwrap_or_default().read(buffer)?
            }
        };
        self.1 += count as u64;
        Ok(count)
    }
}

impl Length for ChunkSource {
    fn len(&self) -> u64 {
        match self {
            Self::Local(file) => file.size(),
            Self::Fetched(bytes, offset) => offset + bytes.len() as u64,
        }
    }
}

impl ChunkReader for ChunkSource {
    type T = BufReader<Reader>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(BufReader::with_capacity(HEADER_BYTES, Reader(self.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        if start + length as u64 > self.len() {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        match self {
            Self::Local(file) => Ok(filled(length, |bytes| file.read_exact_at(bytes, start))?),
            Self::Fetched(bytes, offset) => Ok(bytes.slice((start - offset) as usize..).slice(..length)),
        }
    }
}

/// The size to which a Snappy block says that it grows, if that is possible.
pub(super) fn snappy_size(block: &[u8]) -> Option<usize> {
    snap::raw::decompress_len(block).ok().filter(|size| *size <= MAX_SNAPPY_RATIO * block.len())
}

pub(super) struct Pages {
    source: Arc<ChunkSource>,
    chunk: ColumnChunkMetaData,
    /// Snappy pages are decompressed here, into pooled buffers.
    is_snappy: bool,
}

impl Pages {
    pub fn new(source: ChunkSource, chunk: &ColumnChunkMetaData) -> Result<Self> {
        Self::leaving_compressed(source, chunk, chunk.compression() == Compression::SNAPPY)
    }

    /// If `leaves`, the page reader is told that the pages are uncompressed, and so gives them as they are.
    pub fn leaving_compressed(source: ChunkSource, chunk: &ColumnChunkMetaData, leaves: bool) -> Result<Self> {
        let is_snappy = chunk.compression() == Compression::SNAPPY;
        let compression = if leaves { Compression::UNCOMPRESSED } else { chunk.compression() };
        let chunk = chunk.clone().into_builder().set_compression(compression).build()?;
        Ok(Self { source: Arc::new(source), chunk, is_snappy })
    }

    /// Returns a reader that starts at the first page.
    pub fn reader(&self) -> Result<impl PageReader + use<>> {
        Ok(SerializedPageReader::new(Arc::clone(&self.source), &self.chunk, 0, None)?)
    }

    /// Decompresses the compressed part of a page from [`Self::reader`], unless the reader already has.
    pub fn decompress(&self, bytes: Bytes) -> Result<Bytes> {
        if !self.is_snappy || bytes.is_empty() {
            return Ok(bytes);
        }
        let decode = |plain: &mut [u8]| snap::raw::Decoder::new().decompress(&bytes, plain).map(drop);
        snappy_size(&bytes).and_then(|size| filled(size, decode).ok()).ok_or_else(|| damaged("a compressed page"))
    }
}
