//! Passes whose work another crate defines, as `swathe-array` does for blocks. They share this crate's lanes, stores and leases.

use std::any::Any;
use std::fmt::Debug;
use std::sync::{Arc, OnceLock, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::not_impl_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::TryStreamExt;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::TaskEnv;
use super::calls::call_on_rows;
use crate::functions::FunctionSpec;
use crate::{Function, FunctionKind, Slice, Store};

/// A slice in another process is fetched in parts of at most this size, since a message has a limit.
const FETCHED_BYTES: usize = 64 << 20;

/// The work of a pass.
pub trait Kernel: Debug + Send + Sync {
    /// Does task `number`, and reports what it has stored, each with a label of its own choice. It may block. A task may be
    /// run more than once.
    fn run(&self, number: usize, task: &KernelTask) -> Result<Vec<(usize, Vec<Slice>)>>;

    /// The bytes from which a [`KernelDecoder`] makes it on a worker.
    fn encode(&self) -> Result<Vec<u8>>;
}

/// Add one to a session's settings as an extension, where tasks find it.
#[derive(Debug)]
pub struct KernelDecoder(pub fn(&[u8]) -> Result<Arc<dyn Kernel>>);

/// Keeps what is stored under it until its last clone in the client is dropped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub(crate) id: u64,
    #[serde(skip)]
    pub(crate) guards: Vec<Arc<dyn Any + Send + Sync>>,
    #[serde(skip)]
    pub(crate) store: Weak<Store>,
}

/// A kernel in a plan. A worker decodes it when its first task starts.
#[derive(Debug)]
pub(crate) struct PlannedKernel {
    kernel: OnceLock<Arc<dyn Kernel>>,
    encoded: Vec<u8>,
}

impl From<Arc<dyn Kernel>> for PlannedKernel {
    fn from(kernel: Arc<dyn Kernel>) -> Self {
        Self { kernel: kernel.into(), encoded: Vec::new() }
    }
}

impl Serialize for PlannedKernel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.kernel.get() {
            Some(kernel) => serializer.serialize_bytes(&kernel.encode().map_err(ser::Error::custom)?),
            None => serializer.serialize_bytes(&self.encoded),
        }
    }
}

impl<'de> Deserialize<'de> for PlannedKernel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { kernel: OnceLock::new(), encoded: <&[u8]>::deserialize(deserializer)?.to_vec() })
    }
}

impl PlannedKernel {
    /// Runs a task. No more run at once than the process has threads. It stays on the caller's thread, since waking another
    /// can take a quarter as long as a block does.
    pub async fn run(&self, number: usize, env: &TaskEnv) -> Result<Vec<(usize, Vec<Slice>)>> {
        let decode = || {
            let decoder = env.context.session_config().get_extension::<KernelDecoder>();
            decoder.ok_or_else(|| not_impl_datafusion_err!("this worker was built without the feature 'arrays'"))?.0(
                &self.encoded,
            )
        };
        let kernel = self.kernel.get().cloned().map_or_else(decode, Ok)?;
        let (kernel, _turn) = (self.kernel.get_or_init(|| kernel), env.store.threads.acquire().await);
        block_in_place(|| kernel.run(number, &KernelTask { env: env.clone(), threads: Handle::current() }))
    }
}

/// What a kernel's task can use of its process.
pub struct KernelTask {
    env: TaskEnv,
    threads: Handle,
}

impl KernelTask {
    /// Reads `columns` of `slices`, from this process's store or another's.
    pub fn read(&self, slices: &[Slice], columns: &[usize]) -> Result<Vec<RecordBatch>> {
        let parts = slices.iter().flat_map(|slice| {
            let count = if slice.site.as_ref() == self.env.store.site() {
                1
            } else {
                slice.bytes.div_ceil(FETCHED_BYTES).max(1)
            };
            let rows = slice.rows.div_ceil(count).max(1);
            (0..slice.rows).step_by(rows).map(move |start| slice.part(start, rows.min(slice.rows - start)))
        });
        self.threads.block_on(self.env.store.read(&parts.collect::<Vec<_>>(), &columns.to_vec().into()).try_collect())
    }

    /// Stores `batch`, in memory if there is room and else on disk.
    pub fn keep(&self, lease: &Lease, batch: &RecordBatch) -> Result<Vec<Slice>> {
        self.env.store.keep(lease.id, batch, &self.env.spilled)
    }

    /// An empty claim on the memory limit.
    pub fn reservation(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(self.env.context.memory_pool())
    }

    /// How many bytes a thread may buffer.
    pub fn buffer_bytes(&self) -> usize {
        self.env.store.buffer_bytes
    }
}

/// A user's function that a kernel calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelFunction {
    pub(crate) declared: FunctionSpec,
    /// Keeps the code alive in the client.
    #[serde(skip)]
    _function: Option<Function>,
}

impl KernelFunction {
    /// `None` unless `function` is of this kind, and returns rows of `schema`.
    pub fn new(function: &Function, kind: FunctionKind, schema: &SchemaRef) -> Option<Self> {
        let declared = function.declared.clone();
        (declared.kind == kind && declared.schema() == schema)
            .then(|| Self { declared, _function: Some(function.clone()) })
    }

    /// Calls it on `rows`. An error has `place` after the function's name.
    pub fn call(&self, rows: RecordBatch, place: &str) -> Result<RecordBatch> {
        call_on_rows(&self.declared, rows, place)
    }

    /// The error for `what` it has done at `place`.
    pub fn fault(&self, place: &str, what: &str) -> DataFusionError {
        self.declared.fault(&place, &what)
    }
}
