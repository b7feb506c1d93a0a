//! How the kernels' threads share memory, and changing kernels and their sizes without a rebuild.

use std::process::Command;

use crate::binary::{Run, root, swathe};
use crate::gpu::{RIGHT, SUMS, on_gpu, on_simulator, sums};
use crate::modes::logged;

/// Eight blocks aggregate 40,000 rows. The variance of 0, 1, …, n - 1 is (n² - 1) / 12.
const LOCKED: &str = "SELECT round(var_pop(value), 2) AS v, max(CASE WHEN value = 777 THEN 'b' ELSE 'a' END) AS t \
                      FROM range(40000)";
const LOCKED_RESULT: &str = "v,t\n133333333.25,b\n";

fn strict(sql: &str) -> Command {
    let mut command = on_simulator();
    command.args(["--gpu-strict", "--partitions", "1", "--format", "csv", "-c", sql]);
    command
}

/// Each planted fault is what a kernel would be without its acquire or release.
#[test]
fn threads_do_not_race_and_the_simulator_sees_it_if_they_do() {
    // The 3,000 groups outgrow the first table. Of 0..9000, the 1,500 multiples of 6 each find one group.
    let grouped = "SELECT count(*) AS n, sum(s) AS s FROM (SELECT value % 3000 AS k, sum(value) AS s FROM range(9000) \
                   GROUP BY k) LEFT JOIN (SELECT value / 3 AS j FROM range(9000) WHERE value % 6 = 0) ON k = j";
    assert_eq!(strict(grouped).env("CUDA_SIM_RACES", "1").succeeds(), "n,s\n3000,40495500\n");
    assert_eq!(strict(LOCKED).env("CUDA_SIM_RACES", "1").succeeds(), LOCKED_RESULT);
    for (sql, text, with) in [
        (SUMS, "load_acquire<DEVICE>(slot)", "load_relaxed(slot)"),
        (SUMS, "store_release<DEVICE>(slot", "atomicExch(slot"),
        (LOCKED, "store_release<SCOPE>(lock", "store_release<BLOCK>(lock"),
    ] {
        let mut command = strict(sql);
        command.env_remove("CUDA_SIM_KERNELS").env("CUDA_SIM_RACES", "1");
        let ran = command.env("CUDA_SIM_BREAK", text).env("CUDA_SIM_BREAK_WITH", with).ran();
        assert!(ran.err.contains("a data race in aggregate"), "{text}: {ran:?}");
    }
}

/// The threads' states are reduced first.
#[test]
fn each_block_takes_a_groups_lock_once() {
    let most_atomics_on_one_address = |command: &mut Command| {
        let log = tempfile::NamedTempFile::new().unwrap();
        command.env("CUDA_SIM_LOG", log.path()).succeeds();
        logged(log.path().to_str().unwrap(), "atomics", 0).into_iter().max().unwrap()
    };
    assert_eq!(most_atomics_on_one_address(&mut strict(LOCKED)), 8);
    let unfolded = [("CUDA_SIM_BREAK", "if (!threadIdx.x) merge"), ("CUDA_SIM_BREAK_WITH", "merge")];
    assert!(most_atomics_on_one_address(strict(LOCKED).env_remove("CUDA_SIM_KERNELS").envs(unfolded)) >= 8 * 32);
}

/// The sum of each residue class of 0..6000 modulo 1500 is 4k + 9000, and the filter keeps the classes below 1400.
#[test]
fn the_extremes_of_each_size_give_the_same_rows() {
    let sql = "SELECT value % 1500 AS k, sum(value) AS s FROM range(6000) GROUP BY k HAVING sum(value) < 14600 ORDER BY s DESC";
    let right: String = (0..1400).rev().map(|k| format!("{k},{}\n", 4 * k + 9000)).collect();
    let small = "block_threads=32,tile_rows=32,sort_tile=32,merge_rows=1,adjacent_rows=1,rows_per_thread=1,\
                 cache_bytes=4096,radix_rows=1,chunk_rows=1024,slab_bytes=4096,slabs_in_flight=1,blocks_per_multiprocessor=1";
    let large = "block_threads=1024,resident_blocks=1,tile_rows=8192,merge_rows=256,adjacent_rows=256,radix_rows=1,cache_bytes=40960";
    for sizes in [small, large] {
        assert_eq!(strict(sql).env("SWATHE_GPU_TUNING", sizes).succeeds(), format!("k,s\n{right}"), "{sizes}");
    }
    let launches = |sizes| sums(on_gpu().env("SWATHE_GPU_TUNING", sizes)).1["gpu"]["launches"].as_u64().unwrap();
    assert!(launches("chunk_rows=10000") >= 20 && launches("") < 10);
    swathe()
        .env("SWATHE_GPU_TUNING", "tile_rows=7")
        .args(["-c", "SELECT 1"])
        .fails_with(&["SWATHE_GPU_TUNING", "tile_rows"]);
}

#[test]
fn a_kernels_source_can_be_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let source = std::fs::read_to_string(root().join("crates/swathe-gpu/kernels/sort.cu")).unwrap();
    let reversed = source.replace("return a.prefix < b.prefix", "return a.prefix > b.prefix");
    std::fs::write(folder.path().join("sort.cu"), reversed).unwrap();
    let rows = strict(SUMS).env("SWATHE_GPU_KERNELS", folder.path()).succeeds();
    assert!(rows.lines().skip(1).eq(RIGHT.lines().rev().take(3)), "{rows}");
    strict(SUMS)
        .env("SWATHE_GPU_KERNELS", folder.path().join("none"))
        .fails_with(&["SWATHE_GPU_KERNELS", "cannot read"]);
}
