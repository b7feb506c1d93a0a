//! A GPU that is too small, or fails. And a simulator that notices when Swathe does.

use serde_json::Value;

use crate::binary::{Run, swathe};
use crate::gpu::{RIGHT, SUMS, on_gpu, on_simulator, sums};

#[test]
fn a_small_device_gets_small_chunks_and_a_tiny_one_none() {
    for metrics in
        [sums(on_gpu().args(["--gpu-memory-limit", "200KB"])).1, sums(on_gpu().env("CUDA_SIM_MEMORY", "200000")).1]
    {
        assert!(metrics["gpu_operators"] != 0 && !metrics["fallbacks"].to_string().contains("memory"), "{metrics}");
    }
    let (_, metrics) = sums(on_gpu().args(["--gpu-memory-limit", "1KB"]));
    assert!(metrics["fallbacks"].to_string().contains("out of GPU memory"), "{metrics}");
}

#[test]
fn a_lost_device_gives_one_warning_and_the_cpus_answers() {
    let (ran, metrics) = sums(on_gpu().env("CUDA_SIM_FAIL_LAUNCH", "9").args(["--gpu-memory-limit", "200KB"]));
    assert!(
        ran.err.contains("the CPU takes over") && metrics["fallbacks"].to_string().contains("LAUNCH_FAILED"),
        "{ran:?}"
    );

    let twice = ["--format", "csv", "-c", SUMS, "-c", SUMS];
    let ran = on_gpu().env("CUDA_SIM_FAIL_LAUNCH", "1").args(twice).ran();
    assert!(ran.out == RIGHT.repeat(2) && ran.err.matches("the CPU takes over").count() == 1, "{ran:?}");
}

/// The first rows have gone out when the device fails. Of the multiples of 3, those that end in 0 or 5 find two rows.
#[test]
fn a_stream_goes_on_from_where_the_gpu_failed() {
    let sql = "SELECT a.value AS n FROM (VALUES (0), (0), (1)) b(k) JOIN range(30000) a ON a.value % 5 = b.k WHERE a.value % 3 = 0";
    let mut right: Vec<_> = (0..30000).step_by(3).flat_map(|n| vec![n; [2, 1, 0, 0, 0][n % 5]]).collect();
    right.sort();
    for (launch, devices) in [("30", "1"), ("31", "1"), ("32", "1"), ("40", "2"), ("41", "2")] {
        let metrics = tempfile::NamedTempFile::new().unwrap();
        let mut command = on_gpu();
        command
            .env("CUDA_SIM_FAIL_LAUNCH", launch)
            .env("CUDA_SIM_DEVICES", devices)
            .arg("--metrics")
            .arg(metrics.path());
        let rows = command.args(["--gpu-memory-limit", "200KB", "--format", "csv", "-c", sql]).succeeds();
        let mut found: Vec<usize> = rows.lines().skip(1).map(|line| line.parse().unwrap()).collect();
        found.sort();
        let metrics: Value = serde_json::from_reader(metrics).unwrap();
        assert!(found == right && metrics["gpu_operators"] != 0 && metrics["fallbacks"][0].is_string(), "{metrics}");
    }
}

/// The list keeps the top-k on the CPU. In its first run it would teach the scan to skip the file of its last row.
#[test]
fn a_second_run_sees_the_rows_that_the_first_filtered_out() {
    let folder = tempfile::tempdir().unwrap();
    let copy =
        "COPY (SELECT value AS n, [value] AS list, value AS part FROM range(1, 10)) TO 't' PARTITIONED BY (part)";
    swathe().current_dir(folder.path()).args(["-c", copy]).succeeds();
    let sql =
        "SELECT sum(r) AS total FROM (SELECT n + count(list) OVER () AS r FROM (SELECT * FROM 't' ORDER BY n LIMIT 3))";
    let ran = on_gpu()
        .current_dir(folder.path())
        .env("CUDA_SIM_FAIL_LAUNCH", "1")
        .args(["--partitions", "1", "--format", "csv", "-c", sql])
        .ran();
    assert!(ran.out == "total\n15\n" && ran.err.contains("the CPU takes over"), "{ran:?}");
}

#[test]
fn a_join_comes_out_in_pieces_and_a_held_result_spills() {
    let run = |sql: &str| {
        let metrics = tempfile::NamedTempFile::new().unwrap();
        let flags =
            ["--gpu-strict", "--gpu-memory-limit", "1MB", "--memory-limit", "2MB", "--format", "csv", "--metrics"];
        let rows = on_simulator().args(flags).arg(metrics.path()).args(["-c", sql]).succeeds().lines().count() - 1;
        (rows, serde_json::from_reader::<_, Value>(metrics).unwrap()["spill_bytes"] != 0)
    };
    let sides = |join| format!("SELECT * FROM range(600) a {join} JOIN range(1000) b ON a.value % 2 = b.value % 2");
    assert_eq!([run(&sides("INNER")), run(&sides("FULL"))], [(300_000, false), (300_000, true)]);
}

#[test]
fn an_error_below_an_island_is_the_statements_error() {
    let sql = "SELECT sum(n) FROM (SELECT CAST(concat('x', value) AS INT) AS n FROM range(100000) LIMIT 99999)";
    on_gpu().args(["-c", sql]).fails_with(&["Cannot cast string 'x"]);
    on_gpu().args(["-c", "SELECT sum(7 / (value - 5000)) FROM range(9000)"]).fails_with(&["division by zero"]);
}

/// Each fault is planted in Swathe's own kernels or calls, which pass without it.
#[test]
fn the_simulator_catches_a_missing_barrier_a_missing_wait_and_a_stray_write() {
    sums(&mut on_gpu());
    let broken = |settings: &[(&str, &str)]| {
        let mut command = on_gpu();
        command
            .env_remove("CUDA_SIM_KERNELS")
            .env_remove("CUDA_SIM_TSAN")
            .envs(settings.iter().copied())
            .args(["--gpu-strict", "--format", "csv", "-c", SUMS])
            .ran()
    };
    let edited = |text, with| broken(&[("CUDA_SIM_BREAK", text), ("CUDA_SIM_BREAK_WITH", with)]);
    let no_barrier = edited("report_fault(args, fault);\n  __syncthreads();", "report_fault(args, fault);");
    let no_wait = broken(&[("CUDA_SIM_SKIP_SYNC", "1")]);
    assert!(no_barrier.status == Some(0) && no_barrier.out != RIGHT, "{no_barrier:?}");
    assert!(no_wait.out != RIGHT, "{no_wait:?}");
    let (past_the_end, before_the_start) =
        (edited("[position] = (", "[position + 1] = ("), edited("[position] = (", "[position - 1] = ("));
    assert!(past_the_end.status.is_none() && past_the_end.out.is_empty(), "{past_the_end:?}");
    assert!(before_the_start.err.contains("written before the start of an allocation"), "{before_the_start:?}");
}
