//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use swathe::internal::{MAX_PARTITIONS, MAX_THREADS, MAX_WORKERS, Resources, Tls, available_cores};
use swathe::{ByteSize, Device, Session, SessionBuilder};

use crate::output::Format;

pub const SCHEDULER_PORT: u16 = 50050;

/// SQL over Parquet, CSV, JSON and Arrow files, on CPUs, GPUs and clusters.
///
/// With no SQL and a terminal, this is a shell. With no SQL and no terminal, SQL is read from standard input.
#[derive(Parser)]
#[command(name = "swathe", version)]
pub struct Args {
    /// Run these statements. -c and -f may be repeated, and run in order
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    sql: Vec<String>,
    /// Run the statements in this file
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Each file or folder in DIR is a table of that name
    #[arg(long, global = true, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// How results are printed
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t = Format::Table)]
    pub format: Format,
    /// auto uses a GPU if there is one and it pays; gpu uses it wherever it can, and fails if there is none
    #[arg(long, global = true, ignore_case = true, default_value = "auto",
          value_parser = PossibleValuesParser::new(["auto", "cpu", "gpu"]).try_map(|name| name.parse::<Device>()))]
    pub device: Device,
    /// Run on a private cluster of N worker processes, gone on exit
    #[arg(long, global = true, value_name = "N", conflicts_with = "cluster", value_parser = up_to(MAX_WORKERS))]
    pub workers: Option<usize>,
    /// The scheduler of an existing cluster, such as http://127.0.0.1:50050
    #[arg(long, global = true, value_name = "URL")]
    pub cluster: Option<String>,
    /// Where a scheduler writes its URL, and others read it in place of --cluster
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "cluster")]
    pub scheduler_file: Option<PathBuf>,
    /// Use mutual TLS, with the certificates that `swathe certs` wrote to DIR
    #[arg(long, global = true, value_name = "DIR")]
    pub tls: Option<PathBuf>,
    /// Serve a dashboard on this port, or 0 for a free one [default: 0 for a scheduler, else none]
    #[arg(long, global = true, value_name = "PORT")]
    pub dashboard_port: Option<u16>,
    /// Threads for each process [default: the cores, divided among private workers]
    #[arg(long, global = true, value_name = "N", value_parser = up_to(MAX_THREADS))]
    pub threads: Option<usize>,
    /// Partitions that work is divided into [default: one for each thread]
    #[arg(long, global = true, value_name = "N", value_parser = up_to(MAX_PARTITIONS))]
    pub partitions: Option<usize>,
    /// Memory for operators in each process, such as 2GB, past which they spill [default: 3/4 of the machine's]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub memory_limit: Option<ByteSize>,
    /// Memory on each GPU for operators and cached tables in each process, such as 8GB
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub gpu_memory_limit: Option<ByteSize>,
    /// Fail where an operator would fall back to the CPU. Implies --device gpu
    #[arg(long, global = true)]
    pub gpu_strict: bool,
    /// Give $NAME a value in SQL. It may be repeated
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = parameter)]
    pub set: Vec<(String, String)>,
    /// Print each statement's time on stderr
    #[arg(long, global = true)]
    pub timing: bool,
    /// Write one line of JSON for each statement to FILE
    #[arg(long, global = true, value_name = "FILE")]
    pub metrics: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Generate data, run an ETL job on two workers, fit features and train a model
    Demo,
    /// Generate a data set
    Gen {
        #[command(subcommand)]
        dataset: Dataset,
    },
    /// Time a benchmark's queries
    Bench {
        #[command(subcommand)]
        benchmark: Benchmark,
    },
    /// Report cores, memory, driver, NVRTC, devices and XGBoost
    Doctor(Doctor),
    /// Run the scheduler of a cluster
    Scheduler(Member),
    /// Run a worker of the cluster at --cluster [default: http://127.0.0.1:50050]
    Worker(Worker),
    /// Serve Arrow Flight SQL. Callers must give SWATHE_TOKEN, if it is set
    Serve(Serve),
    /// Make the folder of certificates that --tls takes
    Certs(Certs),
    /// Submit a scheduler and --workers N workers to Slurm, and print the cluster's URL
    Slurm(Slurm),
}

#[derive(Subcommand)]
pub enum Dataset {
    /// The eight TPC-H tables, as Parquet
    Tpch {
        /// At scale 1, lineitem has six million rows
        #[arg(long, value_name = "N", default_value_t = 1.0, value_parser = scale)]
        scale: f64,
        /// Where the tables go
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum Benchmark {
    /// The 22 TPC-H queries, on the tables in --data
    Tpch(Bench),
}

#[derive(clap::Args)]
pub struct Bench {
    /// Only these queries, such as 1,6
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = up_to(22))]
    pub queries: Vec<usize>,
    /// Run each query N times, and keep its best time
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(1000))]
    pub iterations: usize,
    /// Cache the tables first
    #[arg(long)]
    pub cache: bool,
}

#[derive(clap::Args)]
pub struct Doctor {
    /// Compare the GPU's answers and times with the CPU's
    #[arg(long)]
    pub check_gpu: bool,
    /// The TPC-H scale of the check [default: 10, 1 or 0.01, as suits the machine]
    #[arg(long, value_name = "N", requires = "check_gpu", value_parser = scale)]
    pub scale: Option<f64>,
    /// How long each check may take. Making the data and caching it may each take five times as long
    #[arg(long, value_name = "N", requires = "check_gpu", default_value_t = 60, value_parser = up_to(86_400))]
    pub check_seconds: usize,
    /// Only the checks whose names contain one of these, such as join,q06
    #[arg(long, value_name = "LIST", requires = "check_gpu", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Instead, say how much of each statement in FILE would run on a GPU, and why not the rest. Needs no GPU
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["check_gpu", "json"])]
    pub gpu_share: Vec<PathBuf>,
    /// Also write the report to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Listen {
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub bind: IpAddr,
    /// The port to listen on, or 0 for a free one [default: 50050 for a scheduler, 0 for a worker, 32010 for serve]
    #[arg(long)]
    pub port: Option<u16>,
    /// Admit other users, and listen beyond loopback without --tls, though whoever connects can read and write files as this user
    #[arg(long)]
    pub insecure: bool,
}

#[derive(clap::Args)]
pub struct Member {
    #[command(flatten)]
    pub listen: Listen,
    /// The host at which others reach it [default: the address of --bind, or for 0.0.0.0 this machine's name]
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<String>,
}

#[derive(clap::Args)]
pub struct Worker {
    #[command(flatten)]
    pub member: Member,
    /// After SIGTERM, how long to stay for the jobs that need this worker
    #[arg(long, value_name = "N", default_value_t = 300)]
    pub drain_seconds: u64,
}

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    pub listen: Listen,
    /// A folder or bucket, beside --data, that callers may read and write. It may be repeated
    #[arg(long, value_name = "DIR")]
    pub allow: Vec<String>,
}

#[derive(clap::Args)]
pub struct Certs {
    /// Where they go
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// A name or address at which drivers and browsers reach a server, beside this machine's. It may be repeated
    #[arg(long, value_name = "HOST")]
    pub host: Vec<String>,
    /// For how long they are valid
    #[arg(long, value_name = "N", default_value_t = 825, value_parser = clap::value_parser!(u32).range(1..=36_500))]
    pub days: u32,
}

#[derive(clap::Args)]
pub struct Slurm {
    #[command(subcommand)]
    pub action: Option<SlurmAction>,
    /// Holds the job's script, log and certificates, and the scheduler's URL. Every node must see it
    #[arg(long, global = true, value_name = "DIR", default_value = "swathe-slurm")]
    pub folder: PathBuf,
    /// GPUs for each worker, such as 1 or a100:2
    #[arg(long, value_name = "N", value_parser = slurm_word)]
    pub gpus: Option<String>,
    /// When Slurm ends the cluster [default: 1:00:00]
    #[arg(long, value_name = "TIME", value_parser = slurm_word)]
    pub time: Option<String>,
    /// Slurm's partition
    #[arg(long, value_name = "NAME", value_parser = slurm_word)]
    pub partition: Option<String>,
    /// The account that is charged
    #[arg(long, value_name = "NAME", value_parser = slurm_word)]
    pub account: Option<String>,
    /// The address that the scheduler and the workers listen on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub bind: IpAddr,
    /// Use no TLS, though whoever connects can read and write files as this user
    #[arg(long)]
    pub insecure: bool,
    /// Print the batch script, and submit nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub enum SlurmAction {
    /// End the cluster of --folder
    Stop,
}

/// Checks a value that goes into an `#SBATCH` line, where it cannot be quoted.
fn slurm_word(text: &str) -> Result<String, String> {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:+@".contains(c));
    is_plain.then(|| text.to_string()).ok_or("expected letters, digits and - _ . , : + @".into())
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    (1..=most as u64).into()
}

fn size(text: &str) -> Result<ByteSize, String> {
    text.parse().ok().filter(|size: &ByteSize| size.as_u64() > 0).ok_or("expected a size such as 500MB or 2GiB".into())
}

fn parameter(text: &str) -> Result<(String, String), String> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| is_name(name))
        .ok_or("expected a name, = and a value, such as day=2024-03-01")?;
    Ok((name.to_string(), value.to_string()))
}

fn scale(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|scale| (0.001..=100_000.0).contains(scale))
        .ok_or("expected a number from 0.001 to 100000".into())
}

/// The SQL of one `-c` or `-f`.
pub enum ScriptSource {
    Text(String),
    File(PathBuf),
}

impl Args {
    /// Parses the command line, and lists the `-c` and `-f` arguments in the order given. Exits on a usage error.
    pub fn read(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> (Self, Vec<ScriptSource>) {
        let matches = Self::command().get_matches_from(arguments);
        let mut args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let mut sources: Vec<_> = positions("sql").zip(args.sql.drain(..).map(ScriptSource::Text)).collect();
        sources.extend(positions("file").zip(args.file.drain(..).map(ScriptSource::File)));
        sources.sort_by_key(|(position, _)| *position);
        if args.command.is_some() && !sources.is_empty() {
            Self::command().error(ErrorKind::ArgumentConflict, "-c and -f cannot be used with a command").exit();
        }
        (args, sources.into_iter().map(|(_, source)| source).collect())
    }
}

impl Options {
    /// The scheduler's URL, from `--scheduler-file` or `--cluster`.
    pub fn cluster(&self) -> anyhow::Result<Option<String>> {
        let read = self.scheduler_file.as_deref().map(crate::scheduler_file::read_urls).transpose()?;
        Ok(read.map(|(scheduler, _)| scheduler).or_else(|| self.cluster.clone()))
    }

    pub fn tls(&self) -> swathe::Result<Option<Tls>> {
        Ok(self.tls.as_deref().map(Tls::open).transpose()?)
    }

    pub fn session(&self) -> anyhow::Result<SessionBuilder> {
        fn with<T>(
            builder: SessionBuilder,
            value: Option<T>,
            set: fn(SessionBuilder, T) -> SessionBuilder,
        ) -> SessionBuilder {
            value.into_iter().fold(builder, set)
        }
        let builder = with(
            Session::builder().device(self.device).gpu_strict(self.gpu_strict),
            self.data.clone(),
            SessionBuilder::data,
        );
        let builder = self.set.iter().fold(builder, |builder, (name, value)| builder.set(name, value));
        let builder = with(builder, self.workers, SessionBuilder::workers);
        let builder = with(builder, self.cluster()?, SessionBuilder::cluster);
        let builder = with(builder, self.tls.clone(), SessionBuilder::tls);
        let builder = with(builder, self.threads, SessionBuilder::threads);
        let builder = with(builder, self.partitions, SessionBuilder::partitions);
        let builder = with(builder, self.memory_limit, SessionBuilder::memory_limit);
        Ok(with(builder, self.gpu_memory_limit, SessionBuilder::gpu_memory_limit))
    }

    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(available_cores)
    }

    /// The resources of a scheduler or worker that is started from the command line.
    pub fn resources(&self) -> Resources {
        Resources {
            threads: self.threads(),
            device: self.device,
            memory_limit: swathe::internal::memory_limit(self.memory_limit, 1),
            gpu_memory_limit: self.gpu_memory_limit.map(|limit| limit.as_u64() as usize),
            gpu_processes: 1,
        }
    }
}
