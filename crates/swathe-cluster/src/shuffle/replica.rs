//! A second copy of shuffle files, on another worker.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::error::{DataFusionError, Result};
use futures::TryStreamExt;

use super::Fetcher;

/// A file's id is that of its task. A replica's has this bit too, since its worker may have run a copy of the same
/// task.
const REPLICA_BIT: u64 = 1 << 32;

/// Changes `location` to that of its replica, which is one file for each partition whatever the original's layout.
pub(crate) fn redirect(location: &mut PartitionLocation) {
    (location.file_id, location.is_sort_shuffle) = (Some(location.file_id.unwrap_or(0) | REPLICA_BIT), false);
}

/// Copies `locations` to this worker. The batches stay as they are, since a skewed partition is divided batch by batch.
pub(crate) async fn write(locations: Vec<PartitionLocation>, fetcher: &Fetcher, scratch: &Path) -> Result<()> {
    for mut location in locations {
        let mut batches = fetcher.read(vec![location.clone()]);
        let Some(first) = batches.try_next().await? else { continue };
        redirect(&mut location);
        let path =
            location.path(&scratch.to_string_lossy()).map_err(|error| DataFusionError::External(error.into()))?;
        path.parent().map(std::fs::create_dir_all).transpose()?;
        let mut file = StreamWriter::try_new(BufWriter::new(File::create(path)?), first.schema_ref())?;
        file.write(&first)?;
        while let Some(batch) = batches.try_next().await? {
            file.write(&batch)?;
            tokio::task::yield_now().await;
        }
        file.finish()?;
        file.flush()?;
    }
    Ok(())
}
