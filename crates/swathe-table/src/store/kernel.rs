//! Lets delta_kernel read a table's log and deletion vectors from Swathe's stores.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use delta_kernel::engine_data::EngineData;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    Engine, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSize, JsonHandler, KernelError, KernelResult,
    KernelResultIteratorStatic, ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use swathe_core::ErrorKind::{InvalidInput, Unsupported};
use url::Url;

use super::Place;

/// The kernel's own engine, confined to one table. A checkpoint can name files anywhere, even on the web.
#[derive(Clone)]
pub(crate) struct Kernel {
    pub root: Place,
    pub url: Url,
    engine: Arc<dyn Engine>,
}

impl Kernel {
    pub fn new(root: &Place) -> Result<Self> {
        let mut url = AsRef::<Url>::as_ref(&root.url()?).clone();
        let key = root.key()?;
        url.path_segments_mut()
            .map_err(|()| root.cannot_read(InvalidInput, "it has no URL"))?
            .pop_if_empty()
            .extend(key.as_ref().split_terminator('/').chain([""]));
        let threads = Arc::new(TokioMultiThreadExecutor::new(super::network()?.clone()));
        let engine = DefaultEngineBuilder::new(root.store()?).with_task_executor(threads).build();
        Ok(Self { root: root.clone(), url, engine: Arc::new(engine) })
    }

    /// The path in the table of the file at `url`.
    pub fn path_of(&self, url: &Url) -> KernelResult<String> {
        let decoded = |url: &Url| percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().into_owned();
        let is_in_store = |url: &Url| (url.scheme().replace("s3a", "s3"), url.host_str().map(String::from));
        let path = decoded(url).strip_prefix(&decoded(&self.url)).map(String::from);
        path.filter(|path| is_in_store(url) == is_in_store(&self.url) && !path.split('/').any(|part| part == ".."))
            .ok_or_else(|| {
                KernelError::unsupported("its log names files outside its folder, as a shallow clone's does")
            })
    }

    pub fn unreadable(&self, error: KernelError) -> DataFusionError {
        match error {
            KernelError::Backtraced { source, .. } => self.unreadable(*source),
            KernelError::Unsupported(what) => self.root.cannot_read(Unsupported, what),
            KernelError::ObjectStore(failure) => self.root.undecodable(&failure, &failure),
            other => self.root.undecodable(&other, format!("its Delta log is damaged or incomplete ({other})")),
        }
    }
}

impl Engine for Kernel {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.engine.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.engine.storage_handler()
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.engine.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

impl ParquetHandler for Kernel {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        files.iter().try_for_each(|file| self.path_of(&file.location).map(drop))?;
        self.engine.parquet_handler().read_parquet_files(files, schema, predicate)
    }

    fn write_parquet_file(
        &self,
        location: Url,
        data: KernelResultIteratorStatic<Box<dyn EngineData>>,
    ) -> KernelResult<FileSize> {
        let file = self.root.join(&self.path_of(&location)?);
        let size = self.engine.parquet_handler().write_parquet_file(location, data)?;
        // A checkpoint that a power cut left half written would spoil the table.
        file.local().map_or(Ok(()), |path| std::fs::File::open(path)?.sync_all())?;
        Ok(size)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        self.path_of(&file.location)?;
        self.engine.parquet_handler().read_parquet_footer(file)
    }
}
