use std::path::PathBuf;
use std::sync::Arc;

use bytesize::ByteSize;
use datafusion::catalog::MemorySchemaProvider;
use datafusion::common::{internal_datafusion_err, plan_err};
use datafusion::error::Result as EngineResult;
use datafusion::prelude::SessionContext;
use swathe_cluster::{Client, PrivateCluster, Tls};
use swathe_core::buffer::{BatchBuffer, share_of_memory};
use swathe_core::scratch::{SCRATCH_PREFIX, ScratchFolder};
use swathe_core::{Demand, Device, Resources, ThreadPool, available_cores, memory_limit};
use swathe_partition::Function;
use swathe_table::{DataFolder, DeclaredSources, PathTables};

use crate::engine::{self, make_engine};
use crate::limits::{MAX_PARTITIONS, MAX_THREADS, MAX_WORKERS};
use crate::run::Runner;
use crate::{Result, Session};
use swathe_sql::parameters::Parameters;
use swathe_sql::{CALL_SCHEMA, CATALOG, PATH_SCHEMA, PreparedStatements, SCHEMA};

/// The functions that a program registers for its workers. Make one with `Setup::default()`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Setup {
    functions: Vec<Function>,
}

impl Setup {
    /// Lets this program run `function` as a worker, where it is found by its name. SQL can call it too, if it is a
    /// scalar or an aggregate.
    #[must_use]
    pub fn function(mut self, function: &Function) -> Self {
        self.functions.push(function.clone());
        self
    }
}

/// Lets [`SessionBuilder::workers`] start this program again as its worker processes, and lets models train in
/// processes of their own. Call it first in `main`: in such a child it does that work, and never returns.
pub fn init(setup: Setup) {
    swathe_partition::install(setup.functions);
    swathe_ml::serve_if_rank(swathe_cluster::open_tunnel);
    swathe_cluster::serve_if_child(make_engine);
}

/// The settings of a [`Session`]. Each has the meaning of the command-line flag of the same name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SessionBuilder {
    data: Option<PathBuf>,
    device: Device,
    workers: Option<usize>,
    cluster: Option<String>,
    tls: Option<PathBuf>,
    threads: Option<usize>,
    partitions: Option<usize>,
    memory_limit: Option<ByteSize>,
    gpu_memory_limit: Option<ByteSize>,
    gpu_strict: bool,
    parameters: Parameters,
}

impl Session {
    /// The default settings: this process, all its cores, and a GPU if there is one.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }
}

impl SessionBuilder {
    /// Makes each file or folder in `folder` a table of that name.
    pub fn data(self, folder: impl Into<PathBuf>) -> Self {
        Self { data: Some(folder.into()), ..self }
    }

    /// Where operators run.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Runs on a private cluster of `count` workers, which ends with the session. They are child processes if the
    /// program has called [`init`], and threads of this process if not.
    pub fn workers(self, count: usize) -> Self {
        Self { workers: Some(count), ..self }
    }

    /// Runs on the existing cluster whose scheduler is at `url`.
    pub fn cluster(self, url: impl Into<String>) -> Self {
        Self { cluster: Some(url.into()), ..self }
    }

    /// Uses mutual TLS on every link to and within the cluster, with a folder that `swathe certs` has made.
    pub fn tls(self, folder: impl Into<PathBuf>) -> Self {
        Self { tls: Some(folder.into()), ..self }
    }

    /// Threads for each process. By default there is one for each core, and private workers divide the cores.
    pub fn threads(self, count: usize) -> Self {
        Self { threads: Some(count), ..self }
    }

    /// The partitions that work is divided into. By default, one for each thread that will run it.
    pub fn partitions(self, count: usize) -> Self {
        Self { partitions: Some(count), ..self }
    }

    /// The memory that operators may hold in each process, past which they spill to disk. By default it is three
    /// quarters of the machine's or the cgroup's, and private workers divide that.
    pub fn memory_limit(self, limit: ByteSize) -> Self {
        Self { memory_limit: Some(limit), ..self }
    }

    /// The memory that operators and cached tables may hold on each device, in each process. By default it is 90% of
    /// the device's, and private workers divide that.
    pub fn gpu_memory_limit(self, limit: ByteSize) -> Self {
        Self { gpu_memory_limit: Some(limit), ..self }
    }

    /// Makes any fallback to the CPU an error. It implies [`Device::Gpu`].
    pub fn gpu_strict(self, strict: bool) -> Self {
        Self { gpu_strict: strict, ..self }
    }

    /// Gives `$name` a value in SQL. It is bound as a value, and never read as SQL.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.0.insert(name.into(), value.into());
        self
    }

    /// Starts the session, with its workers if it has any.
    pub async fn build(mut self) -> Result<Session> {
        self.check()?;
        if self.gpu_strict {
            self.device = Device::Gpu;
        }
        let threads = ThreadPool::new("swathe", self.threads.unwrap_or_else(available_cores))?;
        // Workers have their own folders. If this one cannot be made, only a statement that needs it fails.
        let is_local = self.workers.is_none() && self.cluster.is_none();
        let name = format!("{SCRATCH_PREFIX}session-{}", uuid::Uuid::new_v4().simple());
        let scratch = is_local.then(|| ScratchFolder::create(std::env::temp_dir().join(name)).ok()).flatten();
        let (runner, private) = threads.run(self.start(scratch.as_ref().map(|folder| folder.path().into()))).await?;
        Ok(Session::new(runner, threads, private, scratch))
    }

    fn check(&self) -> EngineResult<()> {
        let counts = [
            ("workers", self.workers, MAX_WORKERS),
            ("threads", self.threads, MAX_THREADS),
            ("partitions", self.partitions, MAX_PARTITIONS),
        ];
        for (name, count, most) in counts {
            if let Some(count) = count.filter(|count| !(1..=most).contains(count)) {
                return plan_err!("{name} is {count}, and must be from 1 to {most}");
            }
        }
        if self.gpu_strict && self.device == Device::Cpu {
            return plan_err!("gpu-strict demands a GPU, and the device is cpu; leave one of them out");
        }
        if self.workers.is_some() && self.cluster.is_some() {
            return plan_err!("give either workers, for a private cluster, or the URL of an existing one");
        }
        Ok(())
    }

    fn resources(&self, processes: usize) -> Resources {
        let bytes = |limit: ByteSize| usize::try_from(limit.as_u64()).unwrap_or(usize::MAX);
        Resources {
            threads: self.threads.unwrap_or((available_cores() / processes).max(1)),
            device: self.device,
            memory_limit: memory_limit(self.memory_limit, processes),
            gpu_memory_limit: self.gpu_memory_limit.map(bytes),
            gpu_processes: processes,
        }
    }

    async fn start(self, scratch: Option<PathBuf>) -> EngineResult<(Runner, Option<PrivateCluster>)> {
        let mut own = self.resources(1);
        if self.workers.is_some() || self.cluster.is_some() {
            own.device = Device::Cpu;
        }
        let engine = make_engine(&own, scratch.as_deref())?;
        let runtime = Arc::clone(engine.state.runtime_env());
        let data = self.data.as_ref().map(|folder| DataFolder::open(folder, Arc::clone(&runtime))).transpose()?;

        let tls = self.tls.as_deref().map(Tls::open).transpose()?;
        let private = match self.workers {
            Some(count) => Some(
                PrivateCluster::start(count, &self.resources(count), tls.clone(), engine.clone(), make_engine).await?,
            ),
            None => None,
        };
        let cluster = match private.as_ref().map(PrivateCluster::url).or(self.cluster) {
            Some(url) => Some(Client::connect(&url, tls).await?),
            None => None,
        };
        let mut state = engine.state.clone();
        if let Some(cluster) = &cluster {
            if self.device == Device::Gpu && cluster.gpu().is_none() {
                return plan_err!("no worker has a GPU; run `swathe doctor` where they run, or use --device auto");
            }
            engine.peer.connect(None, cluster.network());
            state = engine::for_cluster(&engine, state, self.device);
        }
        let slots = cluster.as_ref().map_or(own.threads, Client::slots);
        state.config_mut().options_mut().execution.target_partitions = self.partitions.unwrap_or(slots);

        state.config_mut().set_extension(Arc::new(self.parameters));
        state.config_mut().set_extension(Arc::new(PreparedStatements::default()));
        let sources = Arc::new(DeclaredSources::default());
        state.config_mut().set_extension(Arc::clone(&sources));
        let context = SessionContext::new_with_state(state);
        let catalog = context.catalog(CATALOG).ok_or_else(|| internal_datafusion_err!("the session has no catalog"))?;
        catalog.register_schema(PATH_SCHEMA, Arc::new(PathTables(runtime, sources)))?;
        catalog.register_schema(CALL_SCHEMA, Arc::new(MemorySchemaProvider::new()))?;
        if let Some(data) = data {
            catalog.register_schema(SCHEMA, Arc::new(data))?;
        }
        let demand = Demand { device: self.device, strict: self.gpu_strict };
        let runtime = context.runtime_env();
        let runner = Runner {
            context,
            engine,
            cluster: cluster.map(Arc::new),
            demand,
            cached: Arc::default(),
            table_rows: Arc::new(BatchBuffer::new("tables in memory", share_of_memory(&runtime, 4), runtime)),
            kept_plans: Arc::default(),
            board: Arc::default(),
            latest: Arc::default(),
            closed: Default::default(),
            follows_slots: self.partitions.is_none() && private.is_none(),
            has_given_partitions: self.partitions.is_some(),
        };
        Ok((runner, private))
    }
}
