//! `swathe doctor --check-gpu`. A new GPU feature adds a query to `sql/gpu-checks.sql`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use swathe::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use swathe::internal::DeviceInfo;
use swathe::{ByteSize, Device, Metrics, Session};

use super::compare::difference;
use crate::args::Options;
use crate::output::{Format, Printer};
use crate::{note, tpch};

const CHECKS: &str = include_str!("../../../../sql/gpu-checks.sql");
/// Leaves time to report within five minutes.
const DEADLINE: Duration = Duration::from_secs(280);
/// Rows of the table `samples` at scale 1. They make more than one chunk in each of a few partitions.
const SAMPLE_ROWS: f64 = 3e6;
const SMALL_DEVICE: usize = 4_000_000_000;

struct Check {
    name: String,
    sql: String,
    /// What has to have happened on the GPU.
    expected: Expected,
}

enum Expected {
    Anything,
    NoFallback,
    SomeOperator,
    Fallback(String),
    /// No fallback, on a device with very little memory.
    Splitting,
}

#[derive(Default)]
struct Outcome {
    name: String,
    problem: Option<String>,
    cpu_seconds: f64,
    /// With compilation, unless the kernels were on disk.
    first_gpu_seconds: f64,
    gpu_seconds: f64,
    metrics: Metrics,
}

pub struct Checked {
    scale: f64,
    outcomes: Vec<Outcome>,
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
    let queries = tpch::QUERIES.iter().zip(1..).map(|(sql, number)| {
        let expected = if matches!(number, 1 | 6) { Expected::SomeOperator } else { Expected::Anything };
        Check { name: format!("TPC-H q{number:02}"), sql: (*sql).into(), expected }
    });
    (samples, operators.chain(queries).collect())
}

pub async fn run(options: &Options, scale: Option<f64>, device: Option<&DeviceInfo>) -> Result<Checked> {
    let deadline = (Instant::now() + DEADLINE).into();
    let folder = tempfile::Builder::new().prefix("swathe-doctor-").tempdir()?;
    let session = |device| options.session().data(folder.path()).device(device);
    let (gpu, cpu) = (session(Device::Gpu).build().await?, session(Device::Cpu).build().await?);
    let cramped = session(Device::Gpu).gpu_memory_limit(ByteSize::kb(200)).build().await?;

    let scale = scale.unwrap_or(if device.is_some_and(|device| device.memory < SMALL_DEVICE) { 0.01 } else { 1.0 });
    let (samples, checks) = checks();
    let prepare = async {
        tpch::generate(folder.path(), scale, options.threads()).await?;
        let samples = samples.replace("$rows", &(SAMPLE_ROWS * scale).round().to_string());
        anyhow::Ok(cpu.sql(&samples).await?.write_parquet(folder.path().join("samples")).await?)
    };
    tokio::time::timeout_at(deadline, prepare).await.context("making the data took too long; lower --scale")??;

    let mut outcomes = Vec::new();
    for check in checks {
        let gpu = if matches!(check.expected, Expected::Splitting) { &cramped } else { &gpu };
        let failed = |problem: String| Outcome { problem: Some(problem), ..Outcome::default() };
        let outcome = match tokio::time::timeout_at(deadline, check.run(&cpu, gpu)).await {
            Ok(outcome) => outcome.unwrap_or_else(|error| failed(error.to_string())),
            Err(_) => failed("out of time; lower --scale".into()),
        };
        outcomes.push(Outcome { name: check.name, ..outcome });
    }
    Ok(Checked { scale, outcomes })
}

async fn timed(session: &Session, sql: &str) -> Result<(Vec<RecordBatch>, Metrics, f64)> {
    let (started, mut execution, mut batches) = (Instant::now(), session.execute(sql), Vec::new());
    while let Some(batch) = execution.next_batch().await? {
        batches.push(batch);
    }
    Ok((batches, execution.metrics(), started.elapsed().as_secs_f64()))
}

impl Check {
    /// The GPU's first run warms the caches for both timed ones.
    async fn run(&self, cpu: &Session, gpu: &Session) -> Result<Outcome> {
        let (first, _, first_gpu_seconds) = timed(gpu, &self.sql).await?;
        let (right, _, cpu_seconds) = timed(cpu, &self.sql).await?;
        let (second, metrics, gpu_seconds) = timed(gpu, &self.sql).await?;
        let problem = difference(&right, &first)?.or(difference(&right, &second)?).or_else(|| self.misplaced(&metrics));
        Ok(Outcome { name: String::new(), problem, cpu_seconds, first_gpu_seconds, gpu_seconds, metrics })
    }

    /// A broken device gives right answers too, from the CPU.
    fn misplaced(&self, metrics: &Metrics) -> Option<String> {
        let with = |text: &str| metrics.fallbacks.iter().find(|fallback| fallback.contains(text)).cloned();
        let idle = (metrics.gpu_operators == 0).then(|| "nothing ran on the GPU".to_string());
        with("the GPU failed").or(match &self.expected {
            Expected::Anything => None,
            Expected::SomeOperator => idle,
            Expected::NoFallback | Expected::Splitting => with("").or(idle),
            Expected::Fallback(reason) => with(reason).is_none().then(|| format!("no fallback says: {reason}")),
        })
    }
}

impl Checked {
    pub fn to_json(&self) -> Value {
        let outcome = |outcome: &Outcome| {
            json!({
                "name": outcome.name, "passed": outcome.problem.is_none(), "problem": outcome.problem,
                "rows": outcome.metrics.rows, "cpu_seconds": outcome.cpu_seconds, "gpu_seconds": outcome.gpu_seconds,
                "first_gpu_seconds": outcome.first_gpu_seconds, "gpu_operators": outcome.metrics.gpu_operators,
                "fallbacks": outcome.metrics.fallbacks,
            })
        };
        json!({ "scale": self.scale, "checks": self.outcomes.iter().map(outcome).collect::<Vec<_>>() })
    }

    pub fn print(&self, format: Format) -> Result<()> {
        let all = || self.outcomes.iter();
        let columns: [(_, ArrayRef); 5] = [
            ("check", Arc::new(StringArray::from_iter_values(all().map(|outcome| &outcome.name)))),
            (
                "gpu_operators",
                Arc::new(UInt64Array::from_iter_values(all().map(|outcome| outcome.metrics.gpu_operators as u64))),
            ),
            ("cpu_seconds", tpch::seconds_column(all().map(|outcome| outcome.cpu_seconds))?),
            ("gpu_seconds", tpch::seconds_column(all().map(|outcome| outcome.gpu_seconds))?),
            (
                "result",
                Arc::new(StringArray::from_iter_values(
                    all().map(|outcome| outcome.problem.as_deref().unwrap_or("same")),
                )),
            ),
        ];
        Printer::print(format, columns)
    }

    pub fn verdict(&self) -> Result<()> {
        let failed: Vec<_> =
            self.outcomes.iter().filter(|outcome| outcome.problem.is_some()).map(|outcome| &*outcome.name).collect();
        ensure!(
            failed.is_empty(),
            "{} of {} GPU checks failed: {}",
            failed.len(),
            self.outcomes.len(),
            failed.join(", ")
        );
        note(format_args!("all {} checks gave the CPU's answers", self.outcomes.len()));
        Ok(())
    }
}
