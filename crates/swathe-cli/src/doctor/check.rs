//! `swathe doctor --check-gpu`: runs queries on the GPU and on the CPU, and compares them.
//!
//! A new GPU feature adds a query to `sql/gpu-checks.sql`. Time on a GPU machine may be short and a kernel may hang, so
//! each check has a deadline of its own, and each result is reported as soon as it is known.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use swathe::arrow::array::RecordBatch;
use swathe::internal::DeviceInfo;
use swathe::{ByteSize, Device, Metrics, Session};
use tokio::time::timeout;

use super::compare::difference;
use super::report::{CheckReport, CheckResult};
use crate::args::{Doctor, Options};
use crate::tpch;

const CHECKS: &str = include_str!("../../../../sql/gpu-checks.sql");
/// Making the data, and caching it, may each take as long as this many checks.
const SET_UP_IN_CHECKS: u32 = 5;
/// After this many checks in a row have run out of time, the device is taken to hang, and no more are run.
const TIMEOUTS_TO_GIVE_UP: usize = 2;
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
    /// No fallback. It is also timed under `--device auto`.
    Benchmark,
    /// No fallback, though the device has very little memory.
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

/// At scale 10, the sessions that use the CPU each cache up to some 20 GB on the host.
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
    /// It has so little device memory that it must split its work.
    small_gpu: Session,
}

/// Calls `progress` after each check, with all the results so far.
pub async fn run(
    options: &Options,
    doctor: &Doctor,
    device: Option<&DeviceInfo>,
    host_memory: u64,
    mut progress: impl FnMut(&CheckReport) -> Result<()>,
) -> Result<CheckReport> {
    let scale = doctor.scale.unwrap_or(suitable_scale(device, host_memory, options.threads()));
    let deadline = Duration::from_secs(doctor.check_seconds as u64);
    let (samples, checks) = checks();
    let checks = select(checks, &doctor.only)?;

    let folder = tempfile::Builder::new().prefix("swathe-doctor-").tempdir()?;
    let builder = options.session()?;
    let session = |device| builder.clone().data(folder.path()).device(device).gpu_strict(false);
    let sessions = Sessions {
        gpu: session(Device::Gpu).build().await?,
        cpu: session(Device::Cpu).build().await?,
        auto: session(Device::Auto).build().await?,
        small_gpu: session(Device::Gpu).gpu_memory_limit(ByteSize::kb(500)).build().await?,
    };
    let make_data = async {
        if checks.iter().any(|check| matches!(check.expected, Expected::Benchmark)) {
            tpch::generate(folder.path(), scale, options.threads()).await?;
        }
        let samples = samples.replace("$rows", &(SAMPLE_ROWS * scale.min(1.0)).round().to_string());
        anyhow::Ok(sessions.cpu.sql(&samples).await?.write_parquet(folder.path().join("samples")).await?)
    };
    timeout(SET_UP_IN_CHECKS * deadline, make_data).await.with_context(|| out_of_time("making the data"))??;

    let bandwidth = device.map_or(0.0, |device| device.bandwidth);
    let mut report = CheckReport { scale, bandwidth, planned: 2 * checks.len(), results: Vec::new() };
    let outcome = run_all(&checks, &sessions, deadline, |result| {
        report.results.push(result);
        progress(&report)
    })
    .await;
    if outcome.is_err() || report.results.iter().any(|result| result.timed_out) {
        // Closing a session waits for its device, which may never answer.
        std::mem::forget(sessions);
    }
    outcome.map(|()| report)
}

fn out_of_time(what: &str) -> String {
    format!("{what} ran out of time; lower --scale, or raise --check-seconds")
}

/// Those whose names contain one of `only`, or all if that is empty.
fn select(mut checks: Vec<Check>, only: &[String]) -> Result<Vec<Check>> {
    for part in only {
        ensure!(checks.iter().any(|check| check.name.contains(part)), "no check has '{part}' in its name");
    }
    checks.retain(|check| only.is_empty() || only.iter().any(|part| check.name.contains(part)));
    Ok(checks)
}

/// Runs each check from Parquet, and then each with cached tables.
async fn run_all(
    checks: &[Check],
    sessions: &Sessions,
    deadline: Duration,
    mut record: impl FnMut(CheckResult) -> Result<()>,
) -> Result<()> {
    let mut timeouts_in_a_row = 0;
    for cached in [false, true] {
        if cached {
            let caching = timeout(SET_UP_IN_CHECKS * deadline, sessions.cache_all());
            caching.await.with_context(|| out_of_time("caching the tables"))??;
        }
        for check in checks {
            let failed = |problem: String| CheckResult { problem: Some(problem), ..CheckResult::default() };
            let result = match timeout(deadline, check.run(sessions)).await {
                Ok(result) => result.unwrap_or_else(|error| failed(error.to_string())),
                Err(_) => CheckResult { timed_out: true, ..failed(out_of_time("it")) },
            };
            timeouts_in_a_row = if result.timed_out { timeouts_in_a_row + 1 } else { 0 };
            record(CheckResult { name: check.name.clone(), cached, ..result })?;
            if timeouts_in_a_row == TIMEOUTS_TO_GIVE_UP {
                return Ok(());
            }
        }
    }
    Ok(())
}

impl Sessions {
    async fn cache_all(&self) -> Result<()> {
        for session in [&self.gpu, &self.cpu, &self.auto] {
            for table in session.table_names() {
                session.cache_table(&table).await?;
            }
        }
        Ok(self.small_gpu.cache_table("samples").await?)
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
    /// The GPU's first run compiles kernels and fills the memory pool. The timed one follows at once, before an idle
    /// pool is trimmed.
    async fn run(&self, sessions: &Sessions) -> Result<CheckResult> {
        let gpu = if matches!(self.expected, Expected::Splitting) { &sessions.small_gpu } else { &sessions.gpu };
        let (first, _, first_gpu_seconds) = timed(gpu, &self.sql).await?;
        let (second, metrics, gpu_seconds) = timed(gpu, &self.sql).await?;
        let (right, _, cpu_seconds) = timed(&sessions.cpu, &self.sql).await?;
        let ordered = self.sql.contains("ORDER BY") && !matches!(self.expected, Expected::Benchmark);
        let mut problem = difference(&right, &first, ordered)?.or(difference(&right, &second, ordered)?);
        let mut auto_seconds = None;
        if matches!(self.expected, Expected::Benchmark) {
            let (third, _, seconds) = timed(&sessions.auto, &self.sql).await?;
            (problem, auto_seconds) = (problem.or(difference(&right, &third, false)?), Some(seconds));
        }
        let problem = problem.or_else(|| self.wrong_device(&metrics));
        Ok(CheckResult {
            problem,
            cpu_seconds,
            first_gpu_seconds,
            gpu_seconds,
            auto_seconds,
            metrics,
            ..CheckResult::default()
        })
    }

    /// Right answers are not enough, because the CPU gives them when a device is broken.
    fn wrong_device(&self, metrics: &Metrics) -> Option<String> {
        let with = |text: &str| metrics.fallbacks.iter().find(|fallback| fallback.contains(text)).cloned();
        with("the GPU failed").or(match &self.expected {
            Expected::Fallback(reason) => with(reason).is_none().then(|| format!("no fallback says: {reason}")),
            _ => with("").or((metrics.gpu_operators == 0).then(|| "nothing ran on the GPU".to_string())),
        })
    }
}
