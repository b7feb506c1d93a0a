//! The kit for a GPU machine, packed and then run on the simulator with a Python that has no packages.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::binary::{Ran, Run, built, entries, root, simulated};
use crate::needs::{python, python_environment};

fn write_script(path: &Path, body: &str) {
    // Another thread's child could inherit a file that this process has open for writing, and it could then not be run.
    let text = format!("#!/usr/bin/env bash\n{body}\n");
    Command::new("bash").args(["-c", r#"printf %s "$1" > "$2""#, "bash", &text]).arg(path).succeeds();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// The unoptimised binary is too large to pack, so the kit gets a script that starts it.
fn pack(folder: &Path, flags: &[&str]) -> Ran {
    write_script(&folder.join("swathe"), &format!("exec '{}' \"$@\"", built("swathe").display()));
    let version = python().args(["-c", "import sys; print(*sys.version_info[:2], sep='.')"]).succeeds();
    let mut command = python();
    command.arg(root().join("benches/gpu-kit/pack.py")).args([
        "--swathe=swathe",
        "--level=0",
        "--python",
        version.trim(),
    ]);
    command.args(flags).current_dir(folder).ran()
}

/// What the kit printed, and its report's steps. NVIDIA's tools are looked for only in the folder's `bin`.
fn run(folder: &Path, arguments: &[&str]) -> (Ran, Value) {
    let mut command = simulated(python_environment().join("bin/python"));
    command.args(["-S", "swathe-gpu-kit.pyz", "--check-seconds=600", "--only=filter", "--queries=6"]).args(arguments);
    let ran = command.env_remove("SWATHE_XGBOOST").arg("--tools=bin").current_dir(folder).ran();
    let report = fs::read(folder.join("swathe-gpu-kit/results/report.json")).unwrap_or_else(|_| panic!("{ran:?}"));
    let report: Value = serde_json::from_slice(&report).unwrap();
    assert!(report["simulated"] == true && ran.out.contains("Its times say nothing about a GPU"), "{ran:?}");
    (ran, report["steps"].clone())
}

const SANITIZER: &str = r#"[[ "$*" == "--tool "*" --error-exitcode 99 --print-limit 20 "* ]] && "${@:7}" || exit 1
    [ "$2" != racecheck ] || { echo '========= RACECHECK SUMMARY: 1 hazard displayed'; exit 99; }"#;

/// Two launches of a millisecond each, which move 5 GB in all.
const NCU: &str = r#"while [ "$1" != --log-file ]; do shift; done
    { echo '==PROF== Connected to process 1'
      echo '"ID","Process ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value"'
      for id in 0 1; do
        for metric in gpu__time_duration.sum=1,000,000 dram__bytes_read.sum=2,000,000,000 dram__bytes_write.sum=500,000,000 \
            launch__registers_per_thread=84 sm__warps_active.avg.pct_of_peak_sustained_active=25.00; do
          echo "\"$id\",\"1\",\"aggregate\",\"Command line profiler metrics\",\"${metric%=*}\",\"\",\"${metric#*=}\""
        done
      done; } > "$2"
    exec "${@:3}""#;

#[test]
fn a_kit_is_packed_and_its_steps_run() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    let packed = pack(folder, &[]);
    assert_eq!(packed.status, Some(0), "{packed:?}");

    let sweep = "--setting=rows_per_thread=64";
    let (ran, steps) = run(
        folder,
        &["--flights-every=16", sweep, "machine", "check", "answers", "flights", "timings", "sessions", "sweep"],
    );
    assert_eq!(ran.status, Some(0), "{ran:?}");
    assert_eq!(steps["check"]["results"]["check"]["checks"][1]["name"], "cached filter");
    assert_eq!(
        steps["answers"]["results"]["on two workers"],
        json!({ "queries": ["q06"], "differ": [], "not_on_gpu": [] })
    );
    // About 97% of the 336,776 flights arrived.
    assert!((20_000..21_000).contains(&steps["flights"]["results"]["departures"]["rows"].as_u64().unwrap()), "{steps}");
    assert!(ran.out.contains("| Seconds | DuckDB | GPU, cached | GPU | CPU, cached | CPU |"), "{ran:?}");
    // A third of the 1,500 customers have no order.
    assert_eq!(steps["sessions"]["results"]["GPU"], json!({ "rows": 1000, "missing": 0, "extra": 0 }));
    assert!(steps["sweep"]["results"]["rows_per_thread=64"]["q06"]["kernel_seconds"].is_f64(), "{steps}");

    let (ran, steps) = run(folder, &["memcheck", "profile"]);
    assert!(ran.status == Some(3) && steps["profile"]["status"] == "not run", "{ran:?}");
    assert!(ran.out.contains("compute-sanitizer was not found") && ran.out.contains("ncu was not found"), "{ran:?}");

    fs::create_dir(folder.join("bin")).unwrap();
    write_script(&folder.join("bin/compute-sanitizer"), SANITIZER);
    write_script(&folder.join("bin/ncu"), NCU);
    let (ran, steps) = run(folder, &[sweep, "memcheck", "racecheck", "profile"]);
    let statuses = ["memcheck", "racecheck", "profile", "flights"].map(|step| steps[step]["status"].as_str().unwrap());
    assert!(ran.status == Some(1) && statuses == ["passed", "failed", "passed", "passed"], "{ran:?}");
    assert_eq!(
        steps["profile"]["results"]["rows_per_thread=64"]["aggregate"],
        json!({ "launches": 2, "milliseconds": 2.0, "gigabytes_per_second": 2500.0, "registers": 84.0, "occupancy_percent": 25.0 })
    );

    write_script(&folder.join("bin/ncu"), "sleep 600");
    let (_, steps) = run(folder, &["--step-seconds=5", "profile"]);
    assert!(steps["profile"]["problem"].as_str().unwrap().contains("ran out of time"), "{steps}");

    // An edit to the unpacked kernels takes effect, and the wrong sums that it gives are noticed.
    let states = folder.join("swathe-gpu-kit/kit/kernels/states.cu");
    fs::write(
        &states,
        fs::read_to_string(&states).unwrap().replace("atomicAdd(at, value)", "atomicAdd(at, 2 * value)"),
    )
    .unwrap();
    let (ran, _) = run(folder, &["answers"]);
    assert!(ran.status == Some(1) && ran.out.contains("q06 cached differs from DuckDB"), "{ran:?}");
}

#[test]
fn a_kit_that_is_too_large_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let ran = pack(folder.path(), &["--max-mib=1"]);
    assert!(ran.status == Some(1) && ran.err.contains("the limit is 1 MiB; no kit was written"), "{ran:?}");
    assert_eq!(entries(folder.path()), ["swathe"]);
}
