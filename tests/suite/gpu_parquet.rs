//! Parquet that the simulated GPU decodes: other writers' files, damaged ones, and what is pruned first.

use std::fs::File;
use std::path::Path;

use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use swathe::Session;
use swathe::arrow::array::RecordBatch;

use crate::binary::{Run, entries, root};
use crate::modes::{GPU, GPU_CLUSTER, LOCAL};
use crate::needs::python;
use crate::oracle::Oracle;
use crate::rows::{cases, exact, execute, query};

/// The filter keeps every row, which the planner cannot know.
fn all_rows(path: &Path) -> String {
    format!("SELECT * FROM '{}' WHERE id % 1 = 0", path.display())
}

fn write_files(folder: &Path, seed: &str, count: usize) {
    python().arg(root().join("tests/parquet_writers.py")).arg(folder).args([seed, &count.to_string()]).succeeds();
}

fn sorted(batches: &[RecordBatch]) -> Vec<String> {
    let mut lines = exact(batches);
    lines.sort();
    lines
}

/// Also says whether the device decoded every page.
async fn compare_with_the_crate(session: &Session, path: &Path) -> bool {
    let right: Vec<_> =
        ParquetRecordBatchReader::try_new(File::open(path).unwrap(), 999).unwrap().map(Result::unwrap).collect();
    let (found, metrics) = execute(session, &all_rows(path)).await.unwrap();
    let (found, right) = (sorted(&found), sorted(&right));
    let first = found.iter().zip(&right).find(|(found, right)| found != right);
    assert!(found == right, "{path:?}: {} rows for {}, first {first:?}", found.len(), right.len());
    assert!(metrics.gpu.pages_decoded > 0, "{path:?}");
    metrics.gpu.chunks_decoded_on_host == 0
}

#[test]
fn the_device_reads_what_the_parquet_crate_reads() {
    GPU.run(async |mode| {
        let (session, folder) = (mode.builder().gpu_strict(true).build().await.unwrap(), tempfile::tempdir().unwrap());
        let (cpu, own) = (LOCAL.builder().build().await.unwrap(), tempfile::tempdir().unwrap());
        write_files(folder.path(), "writers", cases(24));
        let mut others = 0;
        for (number, name) in entries(folder.path()).iter().enumerate() {
            let path = folder.path().join(name);
            let is_whole = compare_with_the_crate(&session, &path).await;
            assert!(is_whole || name.starts_with("other"), "{name}");
            others += usize::from(!is_whole);
            if number % 3 == 0 {
                let (copy, codec) = (own.path().join(name), ["snappy", "lz4", "zstd"][number / 3 % 3]);
                let options = format!("OPTIONS ('compression' '{codec}')");
                execute(&cpu, &format!("COPY ({}) TO '{}' {options}", all_rows(&path), copy.display())).await.unwrap();
                assert!(compare_with_the_crate(&session, &copy).await, "{name} by Swathe, with {codec}");
            }
        }
        assert!(others > 0);
    });
}

/// The simulator stops the process at a read or a write outside a buffer.
#[test]
fn a_damaged_page_gives_the_cpus_rows_or_its_error() {
    GPU.run(async |mode| {
        let (gpu, cpu) = (mode.builder().partitions(1).gpu_strict(true), LOCAL.builder().partitions(1));
        let (gpu, cpu, folder) = (gpu.build().await.unwrap(), cpu.build().await.unwrap(), tempfile::tempdir().unwrap());
        let mut sound = Vec::new();
        for codec in ["snappy", "lz4", "none"] {
            let path = folder.path().join(format!("{codec}.parquet"));
            let rows = "SELECT value AS id, CASE WHEN value % 7 > 0 THEN value % 5 * 1000003 END AS few, value % 40 > 25 AS flag, \
                CASE WHEN value % 50 > 9 THEN repeat('žluť ', value % 4) END AS tag, 'word ' || value || ' of many words' AS word, \
                CAST(value / 9 AS DECIMAL(25, 2)) AS amount FROM range(300)";
            execute(&cpu, &format!("COPY ({rows}) TO '{}' OPTIONS ('compression' '{codec}')", path.display())).await.unwrap();
            sound.push(std::fs::read(path).unwrap());
        }
        let (mut random, mut outcomes) = (TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]), [0; 3]);
        for case in 0..cases(400) {
            let mut bytes = sound[case % sound.len()].clone();
            let footer = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) as usize;
            let mut below = |bound: usize| random.next_u32() as usize % bound;
            // The dictionaries and the runs are in the small chunks at the start.
            let end = [bytes.len() - footer - 8, 3000.min(bytes.len() - footer - 8)][below(2)];
            for _ in 0..=below(3) {
                let at = below(end);
                bytes[at] = [bytes[at] ^ (1 << below(8)), below(256) as u8, 0, 255][below(4)];
            }
            let path = folder.path().join(format!("{case}.parquet"));
            std::fs::write(&path, bytes).unwrap();
            let sql = all_rows(&path);
            match (execute(&gpu, &sql).await, execute(&cpu, &sql).await) {
                (Ok((found, metrics)), Ok((right, _))) => {
                    assert!(sorted(&found) == sorted(&right), "case {case}");
                    outcomes[usize::from(metrics.gpu.chunks_decoded_on_host > 0)] += 1;
                }
                (Err(found), Err(right)) => {
                    assert!(found.kind() == right.kind() && found.to_string().contains(".parquet"), "case {case}: {found}; {right}");
                    outcomes[2] += 1;
                }
                (found, right) => panic!("case {case}: GPU {:?}, CPU {:?}", found.err(), right.err()),
            }
            std::fs::remove_file(path).unwrap();
        }
        assert!(outcomes[0] > 10 && outcomes[2] > 10, "{outcomes:?}");
    });
}

/// Twenty row groups of 2,048 rows, in the order of `id`, with one page in each chunk.
fn twenty_groups(folder: &Path) {
    let rows = "SELECT range AS id, 'tag ' || range % 7 AS tag FROM range(40960)";
    let copy =
        format!("COPY ({rows}) TO '{}/t.parquet' (ROW_GROUP_SIZE 2048, DICTIONARY_SIZE_LIMIT 10)", folder.display());
    Oracle::start(folder).query(&copy);
}

#[test]
fn row_groups_are_pruned_by_filters_and_by_the_keys_of_joins() {
    GPU.run(async |mode| {
        let folder = tempfile::tempdir().unwrap();
        twenty_groups(folder.path());
        let session = mode.builder().gpu_strict(true).build().await.unwrap();
        session.register("t", &session.read_parquet(folder.path()).await.unwrap()).unwrap();
        execute(&session, "CREATE TABLE keys AS VALUES (5), (30000), (-9)").await.unwrap();
        for (sql, right, pages) in [
            ("SELECT sum(id) FROM t", "838840320", 20),
            ("SELECT sum(id) FROM t WHERE id BETWEEN 2047 AND 2048", "4095", 2),
            ("SELECT sum(id) FROM keys JOIN t ON id = column1", "30005", 2),
            ("SELECT sum(id) FROM t WHERE id IN (SELECT column1 FROM keys)", "30005", 2),
            ("SELECT count(*) FROM t WHERE id NOT IN (SELECT column1 FROM keys)", "40958", 20),
        ] {
            let (batches, metrics) = execute(&session, sql).await.unwrap();
            assert_eq!((&*crate::rows::rows(&batches)[0][0], metrics.gpu.pages_decoded), (right, pages), "{sql}");
        }
    });
}

/// One file has a narrower type and lacks a column, and a folder's name is a column too.
#[test]
fn columns_that_the_host_gives_line_up_with_the_devices() {
    for mode in [GPU, GPU_CLUSTER] {
        mode.run(async |mode| {
            let folder = tempfile::tempdir().unwrap();
            let mut duckdb = Oracle::start(folder.path());
            for (part, columns) in
                [(1, "range AS id, range * 2 AS n, 'a' AS tag"), (2, "range AS id, (range * 2)::INT AS n")]
            {
                let path = folder.path().join(format!("t/part={part}"));
                std::fs::create_dir_all(&path).unwrap();
                duckdb.query(&format!(
                    "COPY (SELECT {columns} FROM range(5000)) TO '{}/f.parquet' (ROW_GROUP_SIZE 2048)",
                    path.display()
                ));
            }
            let session = mode.builder().data(folder.path()).gpu_strict(true).build().await.unwrap();
            let sql = "SELECT part, tag, count(*) FROM t WHERE n = 2 * id AND id >= 100 GROUP BY ALL";
            assert_eq!(query(&session, sql).await, ["1 a 4900", "2 NULL 4900"]);
            let used = execute(&session, sql).await.unwrap().1.gpu;
            assert!(used.pages_decoded > 0 && used.chunks_decoded_on_host == 6, "{used:?}");
        });
    }
}
