//! `swathe doctor --check-gpu`. A new GPU feature adds a query to `sql/gpu-checks.sql`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use swathe::arrow::array::RecordBatch;
use swathe::internal::DeviceInfo;
use swathe::{ByteSize, Device, Metrics, Session};

use super::compare::difference;
use super::report::{Checked, Outcome};
use crate::args::Options;
use crate::tpch;

const CHECKS: &str = include_str!("../../../../sql/gpu-checks.sql");
/// Leaves time to report within five minutes. Above scale 1 it is doubled. An unoptimised build needs far longer.
const DEADLINE: Duration = Duration::from_secs(if cfg!(debug_assertions) { 3000 } else { 280 });
/// Rows of the table `samples` at scale 1 and above.
const SAMPLE_ROWS: f64 = 1.5e6;
const GIGABYTE: u64 = 1_000_000_000;

struct Check {
    name: String,
    sql: String,
    expected: Expected,
}

/// What has to have happened on the GPU.
enum Expected {
    NoFallback,
    /// The same, and it is timed under `auto` too.
    Benchmark,
    /// The same, on a device with very little memory.
    Splitting,
    Fallback(String),
}

/// The statement that makes the table `samples`, then the checks. In the file, each follows a line `-- check NAME`,
/// which may go on with `: split` or `: falls back, REASON`.
fn checks() -> (&'static str, Vec<Check>) {
    let mut blocks = CHECKS.split("\n-- check ");
    let samples = blocks.next().unwrap_or_default();
    let operators = blocks.filter_map(|block| block.split_once('\n')).map(|(header, sql)| {
        let (name, how) = header.split_once(": ").unwrap_or((header, ""));
        let expected = match how.strip_prefix("falls back, ") {
            Some(reason) => Expected::Fallback(reason.into()),
            None if how == "split" => Expected::Splitting,
            None => Expected::NoFallback,
        };
        Check { name: name.into(), sql: sql.into(), expected }
    });
    let queries = tpch::QUERIES.iter().zip(1..).map(|(sql, number)| Check {
        name: format!("TPC-H q{number:02}"),
        sql: (*sql).into(),
        expected: Expected::Benchmark,
    });
    (samples, operators.chain(queries).collect())
}

/// At scale 10, three sessions each cache some 20 GB on the host.
fn suitable_scale(device: Option<&DeviceInfo>, host_memory: u64, threads: usize) -> f64 {
    match device.map_or(0, |device| device.memory as u64 / GIGABYTE) {
        ..4 => 0.01,
        32.. if host_memory >= 96 * GIGABYTE && threads >= 12 => 10.0,
        _ => 1.0,
    }
}

struct Sessions {
    cpu: Session,
    gpu: Session,
    auto: Session,
    cramped: Session,
}

pub async fn run(options: &Options, scale: Option<f64>, device: Option<&DeviceInfo>, memory: u64) -> Result<Checked> {
    let scale = scale.unwrap_or(suitable_scale(device, memory, options.threads()));
    let deadline = (Instant::now() + DEADLINE * if scale > 1.0 { 2 } else { 1 }).into();
    let folder = tempfile::Builder::new().prefix("swathe-doctor-").tempdir()?;
    let builder = options.session()?;
    let session = |device| builder.clone().data(folder.path()).device(device).gpu_strict(false);
    let sessions = Sessions {
        gpu: session(Device::Gpu).build().await?,
        cpu: session(Device::Cpu).build().await?,
        auto: session(Device::Auto).build().await?,
        cramped: session(Device::Gpu).gpu_memory_limit(ByteSize::kb(500)).build().await?,
    };

    let (samples, checks) = checks();
    let prepare = async {
        tpch::generate(folder.path(), scale, options.threads()).await?;
        let samples = samples.replace("$rows", &(SAMPLE_ROWS * scale.min(1.0)).round().to_string());
        anyhow::Ok(sessions.cpu.sql(&samples).await?.write_parquet(folder.path().join("samples")).await?)
    };
    tokio::time::timeout_at(deadline, prepare).await.context("making the data took too long; lower --scale")??;

    let mut outcomes = Vec::new();
    for cached in [false, true] {
        for check in &checks {
            let run = async {
                if cached && outcomes.len() == checks.len() {
                    sessions.cache_all().await?;
                }
                check.run(&sessions, cached).await
            };
            let failed = |problem: String| Outcome { problem: Some(problem), ..Outcome::default() };
            let outcome = match tokio::time::timeout_at(deadline, run).await {
                Ok(outcome) => outcome.unwrap_or_else(|error| failed(error.to_string())),
                Err(_) => failed("out of time; lower --scale".into()),
            };
            outcomes.push(Outcome { name: check.name.clone(), cached, ..outcome });
        }
    }
    Ok(Checked { scale, bandwidth: device.map_or(0.0, |device| device.bandwidth), outcomes })
}

impl Sessions {
    async fn cache_all(&self) -> Result<()> {
        for session in [&self.gpu, &self.cpu, &self.auto] {
            for table in session.table_names() {
                session.cache_table(&table).await?;
            }
        }
        Ok(self.cramped.cache_table("samples").await?)
    }
}

async fn timed(session: &Session, sql: &str) -> Result<(Vec<RecordBatch>, Metrics, f64)> {
    let (started, mut execution, mut batches) = (Instant::now(), session.execute(sql), Vec::new());
    while let Some(batch) = execution.next_batch().await? {
        batches.push(batch);
    }
    Ok((batches, execution.metrics(), started.elapsed().as_secs_f64()))
}

impl Check {
    /// The GPU's first run warms the caches for the timed ones.
    async fn run(&self, sessions: &Sessions, cached: bool) -> Result<Outcome> {
        let gpu = if matches!(self.expected, Expected::Splitting) { &sessions.cramped } else { &sessions.gpu };
        let (first, _, first_gpu_seconds) = timed(gpu, &self.sql).await?;
        let (right, _, cpu_seconds) = timed(&sessions.cpu, &self.sql).await?;
        let (second, metrics, gpu_seconds) = timed(gpu, &self.sql).await?;
        let ordered = self.sql.contains("ORDER BY") && !matches!(self.expected, Expected::Benchmark);
        let mut problem = difference(&right, &first, ordered)?.or(difference(&right, &second, ordered)?);
        let mut auto_seconds = None;
        if matches!(self.expected, Expected::Benchmark) {
            let (third, _, seconds) = timed(&sessions.auto, &self.sql).await?;
            (problem, auto_seconds) = (problem.or(difference(&right, &third, false)?), Some(seconds));
        }
        let problem = problem.or_else(|| self.misplaced(&metrics));
        Ok(Outcome {
            name: String::new(),
            cached,
            problem,
            cpu_seconds,
            first_gpu_seconds,
            gpu_seconds,
            auto_seconds,
            metrics,
        })
    }

    /// A broken device gives right answers too, from the CPU.
    fn misplaced(&self, metrics: &Metrics) -> Option<String> {
        let with = |text: &str| metrics.fallbacks.iter().find(|fallback| fallback.contains(text)).cloned();
        with("the GPU failed").or(match &self.expected {
            Expected::Fallback(reason) => with(reason).is_none().then(|| format!("no fallback says: {reason}")),
            _ => with("").or((metrics.gpu_operators == 0).then(|| "nothing ran on the GPU".to_string())),
        })
    }
}
