//! The GPU path through the binary: what is missing, what is chosen, EXPLAIN and `doctor`.

use std::process::Command;

use serde_json::Value;

use crate::binary::{Ran, Run, built, entries, simulated, swathe};

/// The sum of each residue class of 0..300000 modulo 3, by the formula for an arithmetic series.
pub const SUMS: &str = "SELECT value % 3 AS k, sum(value) AS total FROM range(300000) GROUP BY k ORDER BY k";
pub const RIGHT: &str = "k,total\n0,14999850000\n1,14999950000\n2,15000050000\n";

pub fn on_simulator() -> Command {
    simulated(built("swathe"))
}

pub fn on_gpu() -> Command {
    let mut command = on_simulator();
    command.args(["--device", "gpu"]);
    command
}

pub fn sums(command: &mut Command) -> (Ran, Value) {
    let metrics = tempfile::NamedTempFile::new().unwrap();
    let ran = command.args(["--format", "csv", "-c", SUMS, "--metrics"]).arg(metrics.path()).ran();
    assert_eq!((ran.status, ran.out.as_str()), (Some(0), RIGHT), "{}", ran.err);
    (ran, serde_json::from_reader(metrics).unwrap())
}

#[test]
fn with_no_gpu_auto_is_silent_and_gpu_says_what_is_missing() {
    let (ran, metrics) = sums(&mut swathe());
    assert_eq!(
        (ran.err.as_str(), &metrics["gpu_operators"], &metrics["fallbacks"]),
        ("", &0.into(), &Value::Array(vec![]))
    );
    for flags in [&[][..], &["--workers", "2"]] {
        swathe().args(flags).args(["--device", "gpu", "-c", "SELECT 1"]).fails_with(&[
            "no GPU can be used",
            "NVIDIA driver",
            "--device auto",
        ]);
    }
    on_simulator().env("CUDA_SIM_DEVICES", "0").args(["--device", "gpu", "-c", "SELECT 1"]).fails_with(&["nvidia-smi"]);
    assert_eq!(sums(on_simulator().env("CUDA_SIM_DEVICES", "0")).0.err, "");
}

#[test]
fn worker_processes_use_a_gpu_and_cpu_does_not() {
    assert_ne!(sums(on_gpu().args(["--workers", "2"])).1["gpu_operators"], 0);
    assert_eq!(sums(on_simulator().args(["--workers", "2", "--device", "cpu"])).1["gpu_operators"], 0);
    assert_eq!(sums(on_simulator().args(["--device", "cpu"])).1["gpu_operators"], 0);
}

/// More arguments than a launch can carry, and more columns of text than one call moves.
#[test]
fn a_wide_row_and_a_long_list_run_on_the_gpu() {
    let texts =
        (0..60).map(|column| format!("CASE WHEN value >= 0 THEN 'text that is long, {column}' END AS t{column}"));
    let columns: Vec<_> = texts.chain((0..120).map(|column| format!("value + {column} AS n{column}"))).collect();
    let list: Vec<_> = (0..3000).map(|item| (7 + 11 * item).to_string()).collect();
    let sql = format!("SELECT {} FROM range(15) WHERE value IN ({})", columns.join(", "), list.join(", "));
    let rows = on_simulator().args(["--gpu-strict", "--format", "csv", "-c", &sql]).succeeds();
    let right = (0..60).map(|column| format!("\"text that is long, {column}\"")).chain((7..127).map(|n| n.to_string()));
    assert_eq!(rows.lines().skip(1).collect::<Vec<_>>(), [right.collect::<Vec<_>>().join(",")]);
}

#[test]
fn explain_names_the_operator_and_the_reason_and_analyze_measures() {
    let sql = "SELECT value + 1 AS n FROM range(9) WHERE gcd(value, 6) > 2 ORDER BY n DESC";
    for flags in [&[][..], &["--workers", "1"]] {
        let plan = on_gpu().args(flags).args(["-c", &format!("EXPLAIN {sql}")]).succeeds();
        let has = |operator: &str, note: &str| plan.lines().any(|line| line.contains(operator) && line.ends_with(note));
        assert!(has("FilterExec", "[CPU: the function gcd has no GPU kernel]"), "{plan}");
        assert!(has("GpuExec", "[GPU]") && plan.contains("| SortExec"), "{plan}");

        // Three values of one byte each go there.
        let plan = on_gpu().args(flags).args(["-c", &format!("EXPLAIN ANALYZE {sql}")]).succeeds();
        assert!(
            ["to_gpu=3 B, from_gpu=", "kernel_seconds=", "rows=3"].iter().all(|part| plan.contains(part)),
            "{plan}"
        );
    }
}

#[test]
fn strict_turns_any_fallback_into_an_error() {
    let strict = |sql: &str| {
        let mut command = on_simulator();
        command.args(["--gpu-strict", "-c", sql]);
        command
    };
    assert_ne!(sums(on_simulator().arg("--gpu-strict")).1["gpu_operators"], 0);
    for flags in [&[][..], &["--workers", "1"]] {
        let planned = ["FilterExec cannot run on the GPU", "the function gcd", "--gpu-strict"];
        strict("SELECT * FROM range(9) WHERE gcd(value, 6) > 2").args(flags).fails_with(&planned);
        strict(SUMS).args(flags).args(["--gpu-memory-limit", "1KB"]).fails_with(&["out of GPU memory", "--gpu-strict"]);
    }
    strict(SUMS).args(["--device", "cpu"]).fails_with(&["gpu-strict", "cpu"]);
    swathe().args(["--gpu-strict", "-c", SUMS]).fails_with(&["no GPU can be used"]);
}

#[test]
fn the_share_of_a_file_is_told_without_a_gpu_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let sql = "CREATE TABLE t AS SELECT value + 1 AS n FROM range(1000000000000);\n\
               COPY (SELECT n, count(DISTINCT n) OVER (ORDER BY n % 5) AS r FROM t WHERE n % 2 = 0) TO 'out';\n\
               SELECT max(r) FROM 'out/';";
    std::fs::write(folder.path().join("job.sql"), sql).unwrap();
    let report =
        swathe().current_dir(folder.path()).args(["doctor", "--format", "json", "--gpu-share", "job.sql"]).succeeds();
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(report[0]["statement"] == "job.sql:1" && report[0]["percent"] == 100, "{report}");
    assert_eq!(report[1]["why_not"], "BoundedWindowAggExec: DISTINCT in a window has no GPU kernel");
    assert_eq!(report[2]["percent"], 100);
    assert_eq!(report[3]["operators"].as_u64().unwrap() - report[3]["on_gpu"].as_u64().unwrap(), 1);
    assert_eq!(entries(folder.path()), ["job.sql"]);
    std::fs::write(folder.path().join("job.sql"), "SELECT nothing; SELECT sum(value) FROM range(5)").unwrap();
    let ran = swathe().current_dir(folder.path()).args(["doctor", "--gpu-share", "job.sql"]).ran();
    assert!(ran.status == Some(1) && ran.out.contains("cannot be planned") && ran.out.contains("100"), "{ran:?}");
    swathe().args(["doctor", "--gpu-share", "none.sql"]).fails_with(&["none.sql"]);
}

#[test]
fn literals_and_names_stay_out_of_kernels_and_a_damaged_cache_is_ignored() {
    let (kernels, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let count = |text: &str, bound: i64| {
        let sql = format!(
            "SELECT count(*) AS n FROM (SELECT value AS \"*/ odd\", CAST(value AS VARCHAR) AS s FROM range(50) LIMIT 40) \
             WHERE s <> '{text}' AND \"*/ odd\" < {bound}"
        );
        let mut command = on_gpu();
        command.env("CUDA_SIM_KERNELS", kernels.path()).env("XDG_CACHE_HOME", cache.path());
        command.args(["--format", "csv", "--partitions", "1", "-c", &sql]).succeeds()
    };
    assert_eq!(count("x", 31337), "n\n40\n");
    let (first, cached) = (entries(kernels.path()), cache.path().join("swathe/kernels-v1"));
    for entry in entries(&cached) {
        std::fs::write(cached.join(entry), [7; 100]).unwrap();
    }
    assert_eq!(count("\"); trap(", 20), "n\n20\n");
    assert!(!first.is_empty() && entries(kernels.path()) == first, "one shape has one kernel");
    for kernel in first {
        let source = std::fs::read_to_string(kernels.path().join(kernel)).unwrap();
        assert!(!source.contains("31337") && !source.contains("odd"));
    }
}

#[test]
fn doctor_reports_the_machine() {
    let report = swathe().arg("doctor").succeeds();
    assert!(
        ["cores", "memory", "driver", "NVRTC", "devices  none"].iter().all(|part| report.contains(part)),
        "{report}"
    );
    let report = on_simulator().env("CUDA_SIM_DEVICES", "2").arg("doctor").succeeds();
    assert_eq!(report.matches("Swathe simulator, sm_90, 1.0 GiB").count(), 2, "{report}");
    let ran = swathe().args(["doctor", "--check-gpu"]).ran();
    assert!(ran.status == Some(1) && ran.err.contains("no GPU can be used"), "{ran:?}");
}
