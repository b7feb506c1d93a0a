//! The bytes and the footer of one version of a Parquet file.

use std::any::Any;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::HashMap;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::{CachedFileMetadataEntry, FileMetadata, FileMetadataCache};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::{OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, coalesce_ranges};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use datafusion::physical_plan::metrics::Count;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::footer::trusted;
use super::{page_headers, private_fields};
use crate::pinned::{FileVersion, PinnedFile};

/// How much of a file's end the first request fetches, which is usually the whole footer.
const FOOTER_BYTES: u64 = 64 << 10;

/// An open Parquet file.
#[derive(Clone)]
pub struct ParquetFile {
    planned: ObjectMeta,
    storage: Storage,
    footers: Arc<FileMetadataCache>,
    bytes_read: Count,
}

#[derive(Clone)]
enum Storage {
    Disk(Arc<PinnedFile>),
    Bucket(Arc<dyn ObjectStore>),
}

/// The path of a scan's file, unless it is in a bucket.
pub fn path_on_disk(store: &ObjectStoreUrl, planned: &ObjectMeta) -> Option<PathBuf> {
    store.as_str().starts_with("file:").then(|| format!("/{}", planned.location).into())
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl ParquetFile {
    /// `planned` is from [`FileVersion::to_planned`].
    pub fn open(store: &ObjectStoreUrl, planned: &ObjectMeta, runtime: &RuntimeEnv) -> Result<Self> {
        let storage = match path_on_disk(store, planned) {
            Some(path) => {
                let file = PinnedFile::open(path, FileVersion::of_planned(planned));
                Storage::Disk(Arc::new(file.map_err(external)?))
            }
            None => Storage::Bucket(runtime.object_store(store)?),
        };
        let footers = runtime.cache_manager.get_file_metadata_cache();
        Ok(Self { planned: planned.clone(), storage, footers, bytes_read: Count::new() })
    }

    pub(super) fn counting_in(self, bytes_read: Count) -> Self {
        Self { bytes_read, ..self }
    }

    /// The file, for a caller that reads it on its own thread. `None` in a bucket.
    pub fn on_disk(&self) -> Option<&Arc<PinnedFile>> {
        if let Storage::Disk(file) = &self.storage { Some(file) } else { None }
    }

    /// The bytes of each range.
    pub async fn read(&self, ranges: Vec<Range<u64>>) -> ParquetResult<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.planned.size) {
            return Err(ParquetError::EOF("its footer points beyond its end".into()));
        }
        self.bytes_read.add(ranges.iter().map(|range| (range.end - range.start) as usize).sum());
        match self.storage.clone() {
            Storage::Disk(file) => {
                let read = move |range: Range<u64>| {
                    let mut bytes = vec![0; (range.end - range.start) as usize];
                    file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into()).map_err(external)
                };
                tokio::task::spawn_blocking(move || ranges.into_iter().map(read).collect()).await.map_err(external)?
            }
            Storage::Bucket(store) => {
                let version = FileVersion::of_planned(&self.planned);
                let fetch = |range| version.fetch(store.as_ref(), &self.planned.location, range);
                coalesce_ranges(&ranges, fetch, OBJECT_STORE_COALESCE_DEFAULT).await.map_err(external)
            }
        }
    }

    /// Its footer, with only the statistics that can be trusted, and without its page index.
    pub async fn footer(&self) -> ParquetResult<Arc<ParquetMetaData>> {
        if let Some(cached) = self.footers.get(&self.planned.location)
            && cached.is_valid_for(&self.planned)
            && let Some(TrustedFooter(footer)) = cached.file_metadata.as_any().downcast_ref()
        {
            return Ok(Arc::clone(footer));
        }
        let mut bytes = Self { bytes_read: Count::new(), ..self.clone() }.footer_bytes().await?;
        let parsed = ParquetMetaDataReader::decode_metadata(&bytes).or_else(|error| {
            private_fields::renumber(&mut bytes)
                .and_then(|()| ParquetMetaDataReader::decode_metadata(&bytes).ok())
                .ok_or(error)
        });
        let footer = Arc::new(trusted(parsed?)?);
        let entry = CachedFileMetadataEntry::new(self.planned.clone(), Arc::new(TrustedFooter(Arc::clone(&footer))));
        self.footers.put(&self.planned.location, entry);
        Ok(footer)
    }

    async fn footer_bytes(&mut self) -> ParquetResult<Vec<u8>> {
        let (size, too_short) = (self.planned.size, || ParquetError::EOF("it is too short for its footer".into()));
        let end = size.checked_sub(FOOTER_SIZE as u64).ok_or_else(too_short)?;
        let fetched = size.saturating_sub(FOOTER_BYTES);
        let last = self.get_bytes(fetched..size).await?;
        let (last, tail) = last.split_last_chunk().ok_or_else(too_short)?;
        let tail = FooterTail::try_new(tail)?;
        if tail.is_encrypted_footer() {
            return Err(ParquetError::NYI("it is encrypted".into()));
        }
        let start = end.checked_sub(tail.metadata_length() as u64).ok_or_else(too_short)?;
        match start.checked_sub(fetched) {
            Some(skipped) => Ok(last[skipped as usize..].to_vec()),
            None => Ok([&self.get_bytes(start..fetched).await?, last].concat()),
        }
    }
}

impl AsyncFileReader for ParquetFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.read(vec![range]).map(|bytes| Ok(bytes?.pop().unwrap_or_default())).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let checked = |chunks: Vec<Bytes>| chunks.iter().try_for_each(page_headers::check).map(|()| chunks);
        self.read(ranges).map(move |chunks| chunks.and_then(checked)).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.footer().boxed()
    }
}

/// A type of our own, so that no footer that DataFusion has cached is taken for one.
struct TrustedFooter(Arc<ParquetMetaData>);

impl FileMetadata for TrustedFooter {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn memory_size(&self) -> usize {
        self.0.memory_size()
    }

    fn extra_info(&self) -> HashMap<String, String> {
        HashMap::default()
    }
}
