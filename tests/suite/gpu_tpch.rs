//! TPC-H on the simulator: whole on the GPU, cached, short of memory, and on two devices.

use swathe::{ByteSize, Session};

use crate::binary::tpch_data;
use crate::modes::{GPU, logged, test_file};
use crate::oracle::Oracle;
use crate::rows::{explain, query};
use crate::tpch::{Answers, text};

async fn cache_all(session: &Session) {
    for table in session.table_names() {
        session.cache_table(&table).await.unwrap();
    }
}

/// A folder for the sources of a test's modules. `tests/compile_kernels.py` checks that those in `tpch` spill no registers.
fn kept_kernels(name: &str) -> String {
    let kept = std::env::var("CUDA_SIM_KERNELS").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    if crate::modes::is_simulated() {
        return kept;
    }
    std::fs::create_dir_all(format!("{kept}/{name}")).unwrap();
    format!("{kept}/{name}")
}

#[test]
fn every_operator_is_on_the_gpu_and_cached_tables_stay_there() {
    const SHARES_ITS_GROUPS: usize = 15;
    let data = tpch_data();
    GPU.run_with(&[("CUDA_SIM_KERNELS", &kept_kernels("tpch"))], async |mode| {
        let (session, answers) = (mode.builder().data(data).gpu_strict(true).build().await.unwrap(), Answers::new());
        for number in 1..=22 {
            let metrics = answers.run(&session, number).await;
            assert!(metrics.fallbacks.is_empty() && metrics.gpu.bytes_in > 1_000, "q{number}: {metrics:?}");
            assert!(metrics.gpu.pages_decoded > 0 && metrics.gpu.chunks_decoded_on_host == 0, "q{number}: {metrics:?}");
            if number == 6 {
                let columns = "('l_quantity', 'l_extendedprice', 'l_discount', 'l_shipdate')";
                let chunks = format!(
                    "parquet_metadata('{}/lineitem/*.parquet') WHERE path_in_schema IN {columns}",
                    data.display()
                );
                let stored =
                    Oracle::start(data).query(&format!("SELECT sum(total_compressed_size)::BIGINT FROM {chunks}"));
                assert!(metrics.gpu.bytes_in + metrics.gpu.bytes_out <= stored[0].parse::<u64>().unwrap() * 11 / 10);
            }
            // One island, and another for a scalar subquery, with nothing but scans outside them.
            let plan = explain(&session, &text(number)).await;
            if number == SHARES_ITS_GROUPS {
                assert!(plan.contains("computed once for all readers"), "{plan}");
                continue;
            }
            let outside = plan.lines().skip(1).map(str::trim).filter(|line| !line.starts_with('|'));
            let outside: Vec<_> =
                outside.filter(|line| !line.starts_with("DataSourceExec")).map(|line| &line[..7]).collect();
            assert!(outside == ["GpuExec"] || outside == ["ScalarS", "GpuExec", "GpuExec"], "{plan}");
        }
        cache_all(&session).await;
        let (mut launches, mut waits) = (0, 0);
        for number in 1..=22 {
            answers.run(&session, number).await;
            // What goes to the device is long literals, and groups that are held on the host for two readers.
            let again = answers.run(&session, number).await.gpu;
            let most = if number == SHARES_ITS_GROUPS { 10_000 } else { 64 };
            assert!(again.bytes_in <= most && again.compilations == 0, "q{number}: {again:?}");
            (launches, waits) = (launches + again.launches, waits + again.waits);
        }
        assert!(launches <= 400 && waits <= 150, "{launches} launches, {waits} waits");
    });
}

/// The scans of queries 1 and 6, over a table of many pieces. `tests/compile_kernels.py` judges their machine code.
#[test]
fn a_scan_is_one_launch_that_loads_each_byte_once_in_vectors() {
    let (data, log, modules) = (tpch_data(), test_file(), kept_kernels("counted"));
    let settings = [
        ("CUDA_SIM_LOG", &*log),
        ("CUDA_SIM_COUNT", "1"),
        ("CUDA_SIM_MULTIPROCESSORS", "132"),
        ("CUDA_SIM_KERNELS", &modules),
    ];
    GPU.run_with(&settings, async |mode| {
        let folder = tempfile::tempdir().unwrap();
        let copy = format!(
            "COPY lineitem TO '{}/lineitem' (FORMAT parquet, PARTITION_BY l_shipmode)",
            folder.path().display()
        );
        Oracle::start(data).query(&copy);
        let session = mode.builder().data(folder.path()).partitions(64).gpu_strict(true).build().await.unwrap();
        cache_all(&session).await;
        let answers = Answers::new();
        // The packed bytes of a row: two for the date and the quantity, four for the price, and one for each other column.
        for (number, row_bytes) in [(1, 12), (6, 9)] {
            answers.run(&session, number).await;
            std::fs::write(&log, "").unwrap();
            answers.run(&session, number).await;
            let (packed, total) = (60_175 * row_bytes, |kind| logged(&log, kind, 0).into_iter().sum::<usize>());
            assert!((packed..packed * 115 / 100).contains(&(32 * total("sectors_loaded"))), "q{number}");
            assert!(total("bytes_loaded_by_16") >= packed && total("shared_atomics") == 0, "q{number}");
            assert!(total("global_atomics") < 60_175 / 50, "q{number}");
            let lines = std::fs::read_to_string(&log).unwrap();
            let scans: Vec<_> = lines.lines().filter_map(|line| line.strip_prefix("run 0 aggregate ")).collect();
            assert_eq!(scans.len(), 1, "q{number}");
            let judged = std::path::Path::new(&modules).with_file_name("scans");
            std::fs::create_dir_all(&judged).unwrap();
            std::fs::copy(format!("{modules}/{}.cu", scans[0]), judged.join(format!("{}.cu", scans[0]))).unwrap();
        }
    });
}

#[test]
fn four_megabytes_are_enough_and_are_not_exceeded() {
    let (data, log) = (tpch_data(), test_file());
    GPU.run_with(&[("CUDA_SIM_LOG", &log)], async |mode| {
        let session = mode.builder().data(data).gpu_memory_limit(ByteSize::mb(4)).build().await.unwrap();
        let (answers, mut whole_on_gpu) = (Answers::new(), 0);
        for number in 1..=22 {
            whole_on_gpu += usize::from(answers.run(&session, number).await.fallbacks.is_empty());
        }
        assert!(whole_on_gpu >= 20, "{whole_on_gpu}");
        // The tables do not all fit, so columns are evicted and come back.
        cache_all(&session).await;
        let mut brought_back = 0;
        for number in [1, 18, 13, 9, 21, 1] {
            brought_back += answers.run(&session, number).await.gpu.bytes_in;
        }
        let most = *logged(&log, "memory", 0).iter().max().unwrap();
        assert!(brought_back > 100_000 && (3_000_000..=4_000_000).contains(&most), "{brought_back} {most}");
    });
}

/// That is in query 9: 15,000 orders of 12 bytes.
#[test]
fn a_quarter_of_the_largest_build_side_is_enough() {
    let (data, log) = (tpch_data(), test_file());
    GPU.run_with(&[("CUDA_SIM_LOG", &log)], async |mode| {
        let builder = mode.builder().data(data).gpu_strict(true).gpu_memory_limit(ByteSize::kb(45));
        let (session, answers, mut offloaded) = (builder.build().await.unwrap(), Answers::new(), 0);
        for number in [3, 9, 13, 16, 18, 22] {
            offloaded += usize::from(answers.run(&session, number).await.gpu.bytes_offloaded > 0);
        }
        assert!(offloaded == 6 && *logged(&log, "memory", 0).iter().max().unwrap() <= 45_000, "{offloaded}");
    });
}

#[test]
fn two_devices_share_the_work() {
    let (data, log) = (tpch_data(), test_file());
    GPU.run_with(&[("CUDA_SIM_DEVICES", "2"), ("CUDA_SIM_LOG", &log)], async |mode| {
        // The limit makes chunks small, so that there are several.
        let builder = mode.builder().data(data).gpu_strict(true).gpu_memory_limit(ByteSize::mb(16));
        let (session, answers) = (builder.build().await.unwrap(), Answers::new());
        for number in 1..=22 {
            answers.run(&session, number).await;
        }

        // A cached table is dealt out by row groups.
        let file = tempfile::Builder::new().suffix(".parquet").tempfile().unwrap();
        Oracle::start(data).query(&format!("COPY lineitem TO '{}' (ROW_GROUP_SIZE 8192)", file.path().display()));
        session.register("lineitem", &session.read_parquet(file.path()).await.unwrap()).unwrap();
        cache_all(&session).await;
        for number in [1, 3, 10, 14] {
            answers.run(&session, number).await;
            std::fs::write(&log, "").unwrap();
            assert!(answers.run(&session, number).await.gpu.bytes_in <= 64, "q{number}");
            assert!(!logged(&log, "launch", 0).is_empty() && !logged(&log, "launch", 1).is_empty(), "q{number}");
        }
        let distinct =
            "SELECT count(DISTINCT l_shipinstruct), count(DISTINCT l_suppkey), max(l_shipinstruct) FROM lineitem";
        assert_eq!(query(&session, distinct).await, ["4 100 TAKE BACK RETURN"]);
    });
}

/// Two failures in a row get past the retry, and lead to a split. With no end to them, the CPU takes over.
#[test]
fn any_allocation_may_fail() {
    let (data, control) = (tpch_data(), test_file());
    GPU.run_with(&[("CUDA_SIM_FAIL_ALLOCATIONS", &control)], async |mode| {
        let (session, answers) = (mode.session(data).await, Answers::new());
        for (number, failures) in [(22, 2), (16, 2), (4, 1_000_000), (11, 1_000_000)] {
            let (mut points, mut recovered) = (0, 0);
            loop {
                std::fs::write(&control, format!("{points} {failures}")).unwrap();
                let metrics = answers.run(&session, number).await;
                if std::fs::read_to_string(&control).unwrap().ends_with(&format!(" {failures}")) {
                    break;
                }
                assert!(metrics.fallbacks.iter().all(|why| why.ends_with("out of GPU memory")), "{metrics:?}");
                (points, recovered) = (points + 1, recovered + usize::from(metrics.fallbacks.is_empty()));
            }
            assert!(points > 20 && (recovered > 0) == (failures == 2), "q{number}: {recovered} of {points}");
        }
    });
}
