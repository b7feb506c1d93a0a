//! Finding the driver and NVRTC, and sharing a device's memory with other sessions and programs.

use std::path::Path;
use std::process::Command;

use swathe::ByteSize;

use crate::binary::{Run, built, entries, eventually, simulated, tpch_data};
use crate::gpu::{SUMS, on_gpu, sums};
use crate::modes::{GPU, logged, test_file};
use crate::needs::python_environment;
use crate::rows::query;

/// The binary in `folder`, after `script` has run there. The loader's path has only that folder, with the simulated
/// driver in it, and Python's packages are looked for there first.
fn with_libraries(folder: &Path, script: &str) -> Command {
    let script = format!(
        "ln -sf \"$CUDA_SIM_HOME/libcuda.so.1\" .\nexport LD_LIBRARY_PATH=$PWD VIRTUAL_ENV=$PWD\n{script}\nexec \"$@\""
    );
    let mut command = simulated("bash".into());
    command.args(["-ec", &script, "bash"]).arg(built("swathe")).current_dir(folder);
    command
}

/// The simulator cannot load machine code, so the CPU answers. But Swathe has found NVRTC and made a cubin with it.
#[test]
fn real_nvrtc_is_found_in_a_python_environment_and_its_errors_are_shown() {
    let folder = tempfile::tempdir().unwrap();
    let with_real_nvrtc = || {
        let mut command = with_libraries(folder.path(), "VIRTUAL_ENV=$TESTS");
        command.env("TESTS", python_environment()).env("XDG_CACHE_HOME", folder.path()).args(["--device", "gpu"]);
        command
    };
    let (_, metrics) = sums(&mut with_real_nvrtc());
    assert!(metrics["fallbacks"].to_string().contains("CUDA_ERROR_INVALID_IMAGE"), "{metrics}");
    let cached = folder.path().join("swathe/kernels-v1");
    assert_eq!(&std::fs::read(cached.join(&entries(&cached)[0])).unwrap()[32..36], b"\x7fELF");

    std::fs::write(folder.path().join("scan.cu"), "#error a mistake\n").unwrap();
    let (ran, _) = sums(with_real_nvrtc().env("SWATHE_GPU_KERNELS", folder.path()));
    assert!(ran.err.contains("NVRTC_ERROR_COMPILATION") && ran.err.contains("a mistake"), "{ran:?}");
}

/// The wheels' folders are named so that version 13 is found first.
#[test]
fn nvrtc_is_chosen_to_suit_the_driver_and_the_device() {
    let folder = tempfile::tempdir().unwrap();
    let wheels = r#"wheels=lib/python3.12/site-packages/nvidia
        install -D "$CUDA_SIM_HOME/libnvrtc.so.12" $wheels/cu13/lib/libnvrtc.so.13
        install -D "$CUDA_SIM_HOME/libnvrtc.so.12" $wheels/cuda_nvrtc/lib/libnvrtc.so.12"#;
    for (driver, capability, chosen) in [
        ("13", "90", "NVRTC    13.999"),
        ("12", "90", "NVRTC    12.999"),
        ("13", "70", "NVRTC    12.999"),
        ("11", "90", "NVRTC 12.999 needs a driver for CUDA 12, and this one is for 11"),
    ] {
        let mut command = with_libraries(folder.path(), wheels);
        let report =
            command.env("CUDA_SIM_DRIVER", driver).env("CUDA_SIM_CAPABILITY", capability).arg("doctor").succeeds();
        assert!(report.contains(chosen), "{driver} {capability}: {report}");
    }
}

/// Like a toolkit's stub, it has the driver's name inside it, and its functions return CUDA_ERROR_STUB_LIBRARY.
#[test]
fn a_stub_of_the_driver_is_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let stub = r#"mkdir stubs
        echo 'int cuInit(unsigned flags) { return 34; }' | g++ -x c -shared -Wl,-soname,libcuda.so.1 -o stubs/libcuda.so -
        LD_LIBRARY_PATH=$PWD/stubs:$CUDA_SIM_HOME"#;
    assert_ne!(sums(with_libraries(folder.path(), stub).arg("--gpu-strict")).1["gpu_operators"], 0);
}

/// A pool takes memory from the device only when it has too little of its own, and the simulator logs that.
#[test]
fn a_small_session_does_not_empty_the_pool_of_another() {
    let log = test_file();
    GPU.run_with(&[("CUDA_SIM_LOG", &log), ("SWATHE_GPU_TUNING", "idle_milliseconds=3600000")], async |mode| {
        let large = mode.builder().partitions(1).build().await.unwrap();
        // It is one chunk, so each run allocates the same.
        let sql = "SELECT sum(value) FROM range(300000)";
        assert_eq!(query(&large, sql).await, ["44999850000"]);
        assert!(logged(&log, "reserved", 0).last().unwrap() > &1_000_000);

        let _small = mode.builder().gpu_memory_limit(ByteSize::kb(500)).build().await.unwrap();
        std::fs::write(&log, "").unwrap();
        assert_eq!(query(&large, sql).await, ["44999850000"]);
        assert!(!logged(&log, "launch", 0).is_empty() && logged(&log, "reserved", 0).is_empty());
    });
}

#[test]
fn an_idle_session_gives_back_all_but_its_cached_tables() {
    let (data, log) = (tpch_data(), test_file());
    GPU.run_with(&[("CUDA_SIM_LOG", &log), ("SWATHE_GPU_TUNING", "idle_milliseconds=50")], async |mode| {
        let session = mode.session(data).await;
        let last = |kind| logged(&log, kind, 0).last().copied().unwrap_or(0);
        session.cache_table("nation").await.unwrap();
        query(&session, "SELECT sum(n_regionkey) FROM nation").await;
        let cached = last("memory");
        query(&session, SUMS).await;
        assert!(cached > 0 && logged(&log, "reserved", 0).iter().any(|&bytes| bytes > 100 * cached));
        eventually("the pool is trimmed", || last("reserved") == cached);
    });
}

/// The most that one process holds while it reads cached columns of `lineitem`, which take 1.2 MB in all.
fn most_held(settings: &[(&str, &str)], flags: &[&str]) -> usize {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = on_gpu();
    command.env("CUDA_SIM_MEMORY", "1000000").env("CUDA_SIM_LOG", log.path()).envs(settings.iter().copied());
    command.arg("--data").arg(tpch_data()).args(flags).args(["-c", "CACHE TABLE lineitem"]);
    let columns =
        ["orderkey", "partkey", "suppkey", "quantity", "extendedprice", "shipdate", "commitdate", "receiptdate"];
    let sums = columns
        .into_iter()
        .chain(["linenumber", "discount", "tax"])
        .map(|column| format!("SELECT count(*) FROM lineitem WHERE l_{column} <> l_{column} + 1;"));
    command.args(["-c", &sums.collect::<String>()]).succeeds();
    logged(log.path().to_str().unwrap(), "memory", 0).into_iter().max().unwrap()
}

/// Columns are evicted only when the limit is reached.
#[test]
fn private_workers_divide_the_device_and_other_programs_keep_their_memory() {
    assert!((600_000..=900_000).contains(&most_held(&[], &[])));
    assert!((200_000..=450_000).contains(&most_held(&[], &["--workers", "2"])));
    // The driver would allow 500,000.
    assert!((200_000..=450_000).contains(&most_held(&[("CUDA_SIM_TAKEN", "500000")], &[])));
}

/// Chunks are sized by the limit, so one that knew nothing of the other program would be too large for the device.
#[test]
fn a_nearly_full_device_gets_small_chunks() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = on_gpu();
    command.env("CUDA_SIM_MEMORY", "1000000000").env("CUDA_SIM_TAKEN", "999800000").env("CUDA_SIM_LOG", log.path());
    sums(command.arg("--gpu-strict"));
    assert!(logged(log.path().to_str().unwrap(), "memory", 0).into_iter().max().unwrap() <= 180_000);
}
