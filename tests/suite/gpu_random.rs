//! Random queries give the same rows, or both fail, on the simulated GPU and on the CPU.

use swathe::arrow::array::RecordBatch;
use swathe::{ByteSize, Session};

use crate::modes::{GPU, LOCAL};
use crate::random_sql::{Random, Values};
use crate::rows::{cases, exact, execute};

/// Every digit of every value, and whether a kernel made them with no help from the CPU.
async fn outcome(session: &Session, table: &[RecordBatch], sql: &str) -> (Result<Vec<String>, String>, bool) {
    session.register("t", &session.read_batches(table.to_vec()).unwrap()).unwrap();
    run(session, sql).await
}

async fn run(session: &Session, sql: &str) -> (Result<Vec<String>, String>, bool) {
    let (batches, metrics) = match execute(session, sql).await {
        Ok(result) => result,
        Err(error) => return (Err(error.to_string()), false),
    };
    let mut lines = exact(&batches);
    if !sql.rsplit(" FROM ").next().unwrap().contains("ORDER BY") {
        lines.sort();
    }
    (Ok(lines), metrics.gpu_operators > 0 && metrics.fallbacks.is_empty())
}

/// One bad row sends its whole table to the CPU, which would hide another that the GPU let through. So most tables
/// have a single row.
fn compare(seed: u8, query: fn(&mut Random) -> String, rows: usize, queries: usize) {
    GPU.run(async |mode| {
        let (gpu, cpu) = (mode.builder().partitions(1), LOCAL.builder().partitions(1));
        let (gpu, cpu) = (gpu.build().await.unwrap(), cpu.build().await.unwrap());
        let mut random = Random::new(seed);
        let (mut runs, mut by_kernels, mut failures) = (0, 0, String::new());
        for _ in 0..cases(queries) {
            let sql = query(&mut random);
            let tables = [
                (0, Values::Mild),
                (rows, Values::Mild),
                (300, Values::Skewed),
                (60, Values::Null),
                (300, Values::Extreme),
            ];
            for (rows, values) in tables.into_iter().chain([(1, Values::Extreme); 6]) {
                let table = random.table(rows, values);
                let ((found, on_gpu), (right, _)) =
                    (outcome(&gpu, &table, &sql).await, outcome(&cpu, &table, &sql).await);
                (runs, by_kernels) = (runs + 1, by_kernels + usize::from(on_gpu));
                // DataFusion computes the constant parts of an expression even for no rows.
                if found != right && (rows > 0 || right.is_ok()) {
                    let only_in = |a: &Result<Vec<String>, String>, b: &Result<Vec<String>, String>| {
                        a.clone().map(|rows| rows.into_iter().find(|row| !b.iter().flatten().any(|other| other == row)))
                    };
                    failures += &format!(
                        "{sql}\n  {rows} rows\n  GPU {:?}\n  CPU {:?}\n",
                        only_in(&found, &right),
                        only_in(&right, &found)
                    );
                    break;
                }
            }
        }
        assert!(failures.is_empty(), "{failures}");
        assert!(2 * by_kernels > runs, "only {by_kernels} of {runs} results came from kernels alone");
    });
}

/// Kernels are fitted to a cached table's values, so this has two files that may be packed differently.
#[test]
fn on_cached_tables() {
    GPU.run_with(
        &[("SWATHE_GPU_TUNING", "block_threads=64,tile_rows=128,sort_tile=64,radix_rows=100")],
        async |mode| {
            let (gpu, cpu) = (mode.builder().partitions(1), LOCAL.builder().partitions(1));
            let (gpu, cpu) = (gpu.build().await.unwrap(), cpu.build().await.unwrap());
            let (mut random, mut runs, mut by_kernels) = (Random::new(6), 0, 0);
            let kinds = [Values::Mild, Values::Skewed, Values::Null, Values::Mild, Values::Extreme];
            for case in 0..cases(10) {
                let folder = tempfile::tempdir().unwrap();
                for (file, rows, values) in [("a", 300, kinds[case % 2]), ("b", 2 * (case % 3) + 1, kinds[case % 5])] {
                    cpu.register("t", &cpu.read_batches(random.table(rows, values)).unwrap()).unwrap();
                    let first = if file == "a" { 0 } else { 1000 };
                    let copy = format!(
                        "COPY (SELECT * REPLACE (id + {first} AS id) FROM t) TO '{}/{file}.parquet'",
                        folder.path().display()
                    );
                    execute(&cpu, &copy).await.unwrap();
                }
                for session in [&gpu, &cpu] {
                    session.register("t", &session.read_parquet(folder.path()).await.unwrap()).unwrap();
                    session.cache_table("t").await.unwrap();
                }
                for query in [
                    Random::projection,
                    Random::aggregation,
                    Random::sort,
                    Random::join,
                    [Random::window, Random::summary, Random::text][case % 3],
                ] {
                    let sql = query(&mut random);
                    let ((found, on_gpu), (right, _)) = (run(&gpu, &sql).await, run(&cpu, &sql).await);
                    assert!(found == right, "case {case}: {sql}\nGPU {found:?}\nCPU {right:?}");
                    (runs, by_kernels) = (runs + 1, by_kernels + usize::from(on_gpu));
                }
            }
            assert!(2 * by_kernels > runs, "only {by_kernels} of {runs} results came from kernels alone");
        },
    );
}

#[test]
fn filters_and_projections() {
    compare(1, Random::projection, 1500, 30);
}

#[test]
fn aggregations() {
    compare(2, Random::aggregation, 1500, 30);
}

#[test]
fn sorts() {
    compare(3, Random::sort, 5000, 30);
}

#[test]
fn joins() {
    compare(4, Random::join, 600, 30);
}

#[test]
fn windows() {
    compare(7, Random::window, 700, 16);
}

#[test]
fn grouping_sets_and_quantiles() {
    compare(8, Random::summary, 700, 12);
}

#[test]
fn text_functions_and_hashes() {
    compare(9, Random::text, 400, 14);
}

/// Chunks, groups, build sides and sorted rows are all a fraction of the table.
#[test]
fn beyond_device_memory() {
    GPU.run_with(&[("CUDA_SIM_DEVICES", "2")], async |mode| {
        let (gpu, cpu) =
            (mode.builder().partitions(2).gpu_memory_limit(ByteSize::kb(150)), LOCAL.builder().partitions(1));
        let (gpu, cpu, mut random) = (gpu.build().await.unwrap(), cpu.build().await.unwrap(), Random::new(10));
        let (mut offloaded, count) = (0, cases(20));
        for case in 0..count {
            let table = random.table(2500, [Values::Mild, Values::Skewed][case / 4 % 2]);
            let sql = random.large(case % 4);
            let ((found, on_gpu), (right, _)) = (outcome(&gpu, &table, &sql).await, outcome(&cpu, &table, &sql).await);
            assert!(found == right && found.is_ok(), "case {case}: {sql}\n{:?}", found.err());
            let metrics = execute(&gpu, &sql).await.unwrap().1;
            assert!(on_gpu, "case {case}: {sql}\n{:?}", metrics.fallbacks);
            offloaded += usize::from(metrics.gpu.bytes_offloaded > 0);
        }
        assert!(4 * offloaded >= 3 * count, "{offloaded} of {count}");
    });
}

/// To the ten units in the last place that the manual allows.
#[test]
fn maths_functions() {
    GPU.run(async |mode| {
        let (gpu, cpu) =
            (mode.builder().gpu_strict(true).build().await.unwrap(), LOCAL.builder().build().await.unwrap());
        let table = Random::new(5).table(300, Values::Extreme);
        for (x, unit) in [("f32", f32::EPSILON.into()), ("f64", f64::EPSILON)] {
            let names = "exp ln log log2 log10 cbrt sin cos tan asin acos atan sinh cosh tanh degrees radians";
            let calls: Vec<_> = names.split(' ').map(|name| format!("{name}({x})")).collect();
            let sql = format!("SELECT log({x}, abs({x} * 3)), {} FROM t ORDER BY id", calls.join(", "));
            let (found, right) =
                (outcome(&gpu, &table, &sql).await.0.unwrap(), outcome(&cpu, &table, &sql).await.0.unwrap());
            let (found, right) = (found.concat(), right.concat());
            assert_eq!(found.split('"').count(), right.split('"').count());
            for (a, b) in found.split('"').zip(right.split('"')).filter(|(a, b)| a != b) {
                let (a, b): (f64, f64) = (a.parse().unwrap(), b.parse().unwrap());
                assert!((a - b).abs() <= 10.0 * unit * b.abs(), "{a} {b}");
            }
        }
    });
}
