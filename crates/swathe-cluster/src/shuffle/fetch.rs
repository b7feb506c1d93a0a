//! Reads shuffle files as a stream. Ballista's own reader holds each remote one whole, outside the memory limit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::error::Error as StdError;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow_flight::flight_service_client::FlightServiceClient;
use ballista_core::client::BlockDataStream;
use ballista_core::execution_plans::sort_shuffle::{get_index_path, stream_sort_shuffle_partition};
use ballista_core::serde::protobuf;
use ballista_core::serde::scheduler::{Action, PartitionLocation, ShuffleFileKind};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::error::{DataFusionError, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use swathe_core::{Error, ErrorKind};
use tonic::transport::Channel;

use super::{BatchShare, size};
use crate::net::protocol::Unreadable;
use crate::net::{Dialer, MESSAGE_BYTES, root_cause};
use crate::scratch::scratch_name;

/// How many files are requested ahead while one is read.
const OPENED_AT_ONCE: usize = 3;

type Batches = BoxStream<'static, Result<RecordBatch>>;
type Cause = Box<dyn StdError + Send + Sync>;

/// Reads for one task or one result.
#[derive(Clone, Debug)]
pub(crate) struct Fetcher {
    dialer: Dialer,
    /// The parent of this machine's scratch folders. Files of the workers there are read from the disk.
    scratch_parent: Option<PathBuf>,
    lost: Arc<OnceLock<Unreadable>>,
    /// By address.
    connections: Arc<Mutex<HashMap<String, Channel>>>,
}

impl Fetcher {
    pub fn new(dialer: Dialer, scratch_parent: Option<PathBuf>) -> Self {
        Self { dialer, scratch_parent, lost: Arc::default(), connections: Arc::default() }
    }

    /// The same with connections of its own, so that its reads do not wait for another's.
    pub fn apart(&self) -> Self {
        Self { connections: Arc::default(), ..self.clone() }
    }

    fn connection(&self, address: &str) -> Result<Channel, Cause> {
        Ok(match self.connections.lock().entry(address.to_string()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.dialer.channel(address)?).clone(),
        })
    }

    /// The first fetch failure. It is kept here, since the operators above may replace its error with their own.
    pub fn lost(&self) -> Option<Unreadable> {
        self.lost.get().cloned()
    }

    /// The batches at each location in turn.
    pub fn read(&self, locations: Vec<PartitionLocation>) -> Batches {
        let fetcher = self.clone();
        let open = move |location: PartitionLocation| {
            let worker = &location.executor_meta;
            let address = format!("{}:{}", worker.host, worker.port);
            let opened = match fetcher.on_this_machine(&location) {
                Some(path) => Ok(FetchRoute::File(path)),
                None => fetcher.connection(&address).map(FetchRoute::Worker),
            };
            let (lost, suspect) = (Arc::clone(&fetcher.lost), worker.id.clone());
            let fetch_failure = move |error: &(dyn StdError + 'static)| {
                let cause = format!("the files of the worker at {address} cannot be read ({})", root_cause(error));
                let cause = Error::new(ErrorKind::Cluster, cause);
                lost.get_or_init(|| Unreadable { worker: suspect.clone(), cause: cause.clone() });
                DataFusionError::from(cause)
            };
            async move {
                let opened = async { opened?.open(&location).await }.await.map_err(|error| fetch_failure(&*error))?;
                let share = BatchShare::of(&location);
                Result::<_>::Ok(
                    opened.map_ok(move |batch| share.cut(&batch)).map_err(move |error| fetch_failure(&error)),
                )
            }
        };
        let locations = locations.into_iter().filter(|location| size(location).0 > 0);
        stream::iter(locations).map(open).buffered(OPENED_AT_ONCE).try_flatten().boxed()
    }

    fn on_this_machine(&self, location: &PartitionLocation) -> Option<PathBuf> {
        let scratch = self.scratch_parent.as_ref()?.join(scratch_name(&location.executor_meta.id));
        location.path(&scratch.to_string_lossy()).ok().filter(|path| path.exists())
    }
}

enum FetchRoute {
    File(PathBuf),
    Worker(Channel),
}

impl FetchRoute {
    async fn open(self, location: &PartitionLocation) -> Result<Batches, Cause> {
        match self {
            Self::File(path) => from_file(&path, location),
            Self::Worker(channel) => from_worker(channel, location).await,
        }
    }
}

#[allow(unsafe_code)]
fn from_file(path: &Path, location: &PartitionLocation) -> Result<Batches, Cause> {
    if location.is_sort_shuffle {
        return Ok(
            stream_sort_shuffle_partition(path, &get_index_path(path), location.partition_id.partition_id)?.boxed()
        );
    }
    let reader = StreamReader::try_new(BufReader::new(File::open(path)?), None)?;
    // SAFETY: a worker wrote these bytes from valid batches, in a folder that only its own user can open.
    Ok(stream::iter(unsafe { reader.with_skip_validation(true) }).err_into().boxed())
}

async fn from_worker(channel: Channel, location: &PartitionLocation) -> Result<Batches, Cause> {
    let ticket: protobuf::Action = Action::FetchPartition {
        job_id: location.partition_id.job_id.clone(),
        stage_id: location.partition_id.stage_id,
        partition_id: location.partition_id.partition_id,
        host: String::new(),
        port: 0,
        file_id: location.file_id,
        layout: location.layout(),
        file_kind: ShuffleFileKind::Data,
        byte_ranges: Vec::new(),
    }
    .try_into()?;
    let mut worker = FlightServiceClient::new(channel).max_decoding_message_size(MESSAGE_BYTES);
    let blocks = worker.do_action(arrow_flight::Action::new("IO_BLOCK_TRANSPORT", ticket.encode_to_vec())).await?;
    let bytes = blocks.into_inner().map(move |block| {
        let _pings_while_held = &worker;
        block.map(|block| block.body).map_err(|status| ErrorKind::Cluster.error(root_cause(&status)))
    });
    Ok(BlockDataStream::try_new(bytes).await?.boxed())
}
