//! The GPU path through the binary: what is missing, what fails, and `doctor`.

use std::process::Command;

use serde_json::Value;

use crate::binary::{Ran, Run, built, entries, root, simulated, swathe};

/// The sum of each residue class of 0..300000 modulo 3, by the formula for an arithmetic series.
const SUMS: &str = "SELECT value % 3 AS k, sum(value) AS total FROM range(300000) GROUP BY k ORDER BY k";
const RIGHT: &str = "k,total\n0,14999850000\n1,14999950000\n2,15000050000\n";

fn on_simulator() -> Command {
    simulated(built("swathe"))
}

fn sums(command: &mut Command) -> (Ran, Value) {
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
fn auto_uses_a_gpu_in_worker_processes_too_and_cpu_does_not() {
    assert_ne!(sums(on_simulator().args(["--workers", "2"])).1["gpu_operators"], 0);
    assert_eq!(sums(on_simulator().args(["--workers", "2", "--device", "cpu"])).1["gpu_operators"], 0);
    assert_eq!(sums(on_simulator().args(["--device", "cpu"])).1["gpu_operators"], 0);
}

#[test]
fn a_chunk_that_does_not_fit_is_split_and_then_left_to_the_cpu() {
    for metrics in [
        sums(on_simulator().args(["--gpu-memory-limit", "200KB"])).1,
        sums(on_simulator().env("CUDA_SIM_MEMORY", "200000")).1,
    ] {
        assert!(metrics["gpu_operators"] != 0 && !metrics["fallbacks"].to_string().contains("memory"), "{metrics}");
    }
    let (_, metrics) = sums(on_simulator().args(["--gpu-memory-limit", "1KB"]));
    assert!(metrics["fallbacks"].to_string().contains("AggregateExec: out of GPU memory"), "{metrics}");
}

#[test]
fn a_failed_launch_gives_a_warning_and_each_row_once() {
    let (ran, metrics) = sums(on_simulator().env("CUDA_SIM_FAIL_LAUNCH", "9").args(["--gpu-memory-limit", "200KB"]));
    assert!(ran.err.contains("the CPU takes over") && metrics["gpu_operators"] != 0, "{ran:?} {metrics}");
}

#[test]
fn explain_names_the_operator_and_the_reason() {
    let sql = "EXPLAIN SELECT value + 1 AS n FROM range(9) WHERE sqrt(value) > 2 ORDER BY n DESC";
    for flags in [&[][..], &["--workers", "1"]] {
        let plan = on_simulator().args(flags).args(["-c", sql]).succeeds();
        let has = |operator: &str, note: &str| plan.lines().any(|line| line.contains(operator) && line.ends_with(note));
        assert!(has("FilterExec", "[CPU: the function sqrt has no GPU kernel]"), "{plan}");
        assert!(has("SortExec", "[CPU: sorting has no GPU kernel]") && has("GpuExec", "[GPU]"), "{plan}");
    }
}

#[test]
fn literals_and_names_stay_out_of_kernels_and_a_damaged_cache_is_ignored() {
    let (kernels, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let count = |text: &str, bound: i64| {
        let sql = format!(
            "SELECT count(*) AS n FROM (SELECT value AS \"*/ odd\", CAST(value AS VARCHAR) AS s FROM range(50) LIMIT 40) \
             WHERE s <> '{text}' AND \"*/ odd\" < {bound}"
        );
        let mut command = on_simulator();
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

/// The simulator cannot load machine code, so the CPU answers. But Swathe has found NVRTC and made a cubin with it.
#[test]
fn real_nvrtc_is_found_in_a_python_environment() {
    let folder = tempfile::tempdir().unwrap();
    let driver_alone = r#"ln -s "$CUDA_SIM_HOME/libcuda.so" . && LD_LIBRARY_PATH=$PWD exec "$@""#;
    let mut command = simulated("bash".into());
    command
        .args(["-c", driver_alone, "bash"])
        .arg(built("swathe"))
        .args(["--device", "gpu"])
        .current_dir(folder.path());
    let (_, metrics) =
        sums(command.env("VIRTUAL_ENV", root().join(".tools/tests")).env("XDG_CACHE_HOME", folder.path()));
    assert!(metrics["fallbacks"].to_string().contains("CUDA_ERROR_INVALID_IMAGE"), "{metrics}");
    let cached = folder.path().join("swathe/kernels-v1");
    assert_eq!(&std::fs::read(cached.join(&entries(&cached)[0])).unwrap()[32..36], b"\x7fELF");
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

#[test]
fn the_gpu_check_passes_on_the_simulator() {
    let json = tempfile::NamedTempFile::new().unwrap();
    let table = on_simulator().args(["doctor", "--check-gpu", "--json"]).arg(json.path()).succeeds();
    let report: Value = serde_json::from_reader(json).unwrap();
    let checks = report["check"]["checks"].as_array().unwrap();
    assert!(
        report["passed"] == true && checks.iter().all(|check| table.contains(check["name"].as_str().unwrap())),
        "{report}"
    );
    assert_eq!(checks.iter().filter(|check| check["name"].as_str().unwrap().starts_with("TPC-H")).count(), 22);
}

#[test]
fn the_gpu_check_fails_when_the_cpu_did_the_work() {
    let ran = on_simulator().env("CUDA_SIM_FAIL_LAUNCH", "1").args(["doctor", "--check-gpu", "--scale", "0.001"]).ran();
    assert!(
        ran.status == Some(1) && ran.out.contains("the GPU failed") && ran.err.contains("checks failed"),
        "{ran:?}"
    );
}
