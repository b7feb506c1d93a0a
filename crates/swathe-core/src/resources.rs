use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::Device;
use crate::cancellation::{self, CancellationToken};
use crate::memory::SharedPool;

/// The stack size of a thread. Plans and expressions are walked recursively, and this fits the deepest that the query
/// limits allow, in an unoptimised build. Only the pages that are used take memory.
pub const STACK_BYTES: usize = 256 << 20;

/// The number of cores that this process may use.
pub fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// The bytes of memory that this process may use: the lowest limit of its cgroup and those above it, or else the
/// machine's.
pub fn machine_memory() -> u64 {
    // It fails only on a system that sysinfo does not know.
    let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
    system.refresh_memory();
    let own = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let limits = system.process(own).and_then(Process::cgroup_limits).or_else(|| system.cgroup_limits());
    limits.map_or(system.total_memory(), |limits| limits.total_memory)
}

/// The memory limit of each of `processes` on this machine: the `given` one, or an equal share of three quarters of the
/// memory. The rest is left for batches between operators, and for the system.
pub fn memory_limit(given: Option<ByteSize>, processes: usize) -> usize {
    let bytes = given.map_or_else(|| machine_memory() / 4 * 3 / processes as u64, |limit| limit.as_u64());
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

/// What one process may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resources {
    /// Threads that compute.
    pub threads: usize,
    /// Where operators run.
    pub device: Device,
    /// Bytes of host memory for operators' state.
    pub memory_limit: usize,
    /// Bytes of device memory.
    pub gpu_memory_limit: Option<usize>,
    /// How many processes share this machine's GPUs. With no limit given, they divide each device's memory.
    pub gpu_processes: usize,
}

impl Resources {
    /// The memory pool and spill folder for these resources.
    pub fn runtime_env(&self, scratch: Option<&Path>) -> RuntimeEnvBuilder {
        // The disk's own size is the limit on spills, and not DataFusion's 100 GB.
        let mut builder = RuntimeEnvBuilder::new()
            .with_disk_manager_builder(DiskManagerBuilder::default().with_max_temp_directory_size(u64::MAX))
            .with_memory_pool(Arc::new(SharedPool::new(self.memory_limit)));
        if let Some(scratch) = scratch {
            builder = builder.with_temp_file_path(scratch);
        }
        builder
    }
}

/// Threads of our own, so that neither the caller's runtime nor its stack size matters. Dropping the pool ends
/// its tasks without blocking, which makes that safe inside another runtime.
#[derive(Debug)]
pub struct ThreadPool {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl ThreadPool {
    /// Starts `threads` threads called `name`.
    pub fn new(name: &str, threads: usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .thread_name(name)
            .worker_threads(threads)
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Spawns onto the pool.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Runs `work` on the pool. Dropping the returned future stops it, and a panic in it becomes an error.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let token = CancellationToken::new();
        let _cancels = token.clone().drop_guard();
        let task = {
            let _inside = self.handle.enter();
            SpawnedTask::spawn(cancellation::scope(token, work))
        };
        task.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
