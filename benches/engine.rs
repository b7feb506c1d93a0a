//! Common operations on Swathe, each beside stock DataFusion on the same file.
#![allow(missing_docs, clippy::unwrap_used)]

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use swathe::{Device, Session};

const ROWS: u64 = 2_000_000;
const QUERIES: [(&str, &str); 5] = [
    ("filter_and_sum", "SELECT sum(price * quantity) FROM t WHERE quantity < 10"),
    ("float_comparisons", "SELECT shop, max(weight) FROM t WHERE weight > 3.5 GROUP BY shop"),
    ("many_groups", "SELECT count(*) FROM (SELECT id / 4, sum(price) FROM t GROUP BY 1)"),
    ("join", "SELECT sum(a.price) FROM t a JOIN t b ON a.id = b.id + 1 WHERE b.quantity = 7"),
    ("top_k", "SELECT id FROM t ORDER BY price DESC, id LIMIT 10"),
];

fn engines(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.parquet").display().to_string();
    let builder = || Session::builder().data(folder.path()).device(Device::Cpu);
    let mut sessions = vec![
        ("swathe", runtime.block_on(builder().build()).unwrap()),
        ("swathe_2_workers", runtime.block_on(builder().workers(2).build()).unwrap()),
    ];
    sessions.extend(runtime.block_on(builder().device(Device::Gpu).build()).map(|session| ("swathe_gpu", session)));
    let columns = "value AS id, value % 100 AS shop, value % 50 AS quantity, value % 997 / 7.0 AS weight, \
                   CAST(value * 7919 % 100000 / 100.0 AS DECIMAL(12, 2)) AS price";
    let _ = runtime
        .block_on(sessions[0].1.sql(&format!("COPY (SELECT {columns} FROM range({ROWS})) TO '{file}'")))
        .unwrap();
    let stock = SessionContext::new();
    runtime.block_on(stock.register_parquet("t", &file, ParquetReadOptions::default())).unwrap();

    let mut compare = |name: &str, sql: &dyn Fn(&std::path::Path) -> String| {
        let mut group = criterion.benchmark_group(name);
        group.sample_size(10).throughput(Throughput::Elements(ROWS));
        let next = || tempfile::tempdir().map(|output| (sql(output.path()), output)).unwrap();
        let size = criterion::BatchSize::PerIteration;
        group.bench_function("datafusion", |bencher| {
            let run = async |sql: &str| stock.sql(sql).await?.collect().await;
            bencher.iter_batched_ref(next, |(sql, _)| runtime.block_on(run(sql)).unwrap(), size);
        });
        for (engine, session) in &sessions {
            let run = async |sql: &str| session.sql(sql).await?.collect().await;
            group.bench_function(*engine, |bencher| {
                bencher.iter_batched_ref(next, |(sql, _)| runtime.block_on(run(sql)).unwrap(), size);
            });
        }
    };
    for (name, sql) in QUERIES {
        compare(name, &|_| sql.to_string());
    }
    compare("partitioned_write", &|output| {
        format!("COPY t TO '{}/out/' STORED AS PARQUET PARTITIONED BY (shop)", output.display())
    });
}

criterion_group!(benches, engines);
criterion_main!(benches);
