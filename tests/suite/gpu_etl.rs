//! Whole jobs on the simulated GPU: casts from text, functions of dictionaries, shuffles and features.

use std::sync::Arc;

use swathe::Session;
use swathe::arrow::array::{ArrayRef, RecordBatch, StringArray};

use crate::binary::tpch_data;
use crate::modes::{GPU, GPU_CLUSTER, LOCAL};
use crate::oracle::Oracle;
use crate::rows::{error, exact, execute, query};

fn register_texts(session: &Session, texts: &[&str]) {
    let batch = RecordBatch::try_from_iter([("s", Arc::new(StringArray::from(texts.to_vec())) as ArrayRef)]).unwrap();
    session.register("t", &session.read_batches(vec![batch]).unwrap()).unwrap();
}

#[test]
fn casts_from_text_accept_what_the_cpus_do() {
    #[rustfmt::skip]
    let usual = [
        "", " ", "x", "žluť", "0", "1", "-0", "+7", " 12 ", "\t-128\n", "128", "255", "256", "1 2", "--1", "-", "+", ".", "0000000000000000000000000042",
        "9223372036854775807", "9223372036854775808", "-9223372036854775808", "1.", ".5", "-.5", "2.345", "-2.345", "2.3449", "99999.995", "1..2", "1.2.3",
        "1e3", "1E-3", "1e", "e1", "1e+19", "0e999", "0.1", "0.30000000000000004", "123456.789012345678", "9007199254740993", "1.7976931e19", "inf", "-Infinity",
        "NaN", "infinit", "t", "TRUE", "yes ", "On", "o", "off", "n", "falsey", "\u{a0}1\u{2003}", "2024-02-29", "2023-02-29", "2024-2-9", "20240229",
        "2024-13-01", "0000-01-01", "24-01-01", "2024-02-29 13:14:15", "2024-02-29T13:14:15.5Z", "1969-12-31 23:59:59.123456789", "2024-02-29 13:14:15+02:00",
        "2024-02-29 01:14:15-0830", "2024-02-29x13:14:15", "2024-02-30 13:14:15", "9999-12-31 23:59:59",
    ];
    #[rustfmt::skip]
    let rare = [
        "1e308", "5e-324", "0.1234567890123456789012", "16777217.0000000001", "2024-02-29 13:14", "2024-02-29 131415", "2016-12-31 23:59:60", "2024-02-29 25:00:00",
        "2024-02-29 13:14:15 Europe/Berlin", "+12024-01-01", "2024-1-1xx", "2024-02-29 13:14:15.", "18446744073709551616", "1.-5",
    ];
    GPU.run(async |mode| {
        let (gpu, cpu) = (mode.builder().partitions(1).build().await.unwrap(), LOCAL.builder().partitions(1).build().await.unwrap());
        let types = "BOOLEAN,TINYINT,TINYINT UNSIGNED,BIGINT,FLOAT,DOUBLE,DECIMAL(7, 2),DECIMAL(38, 0),DATE,TIMESTAMP,TIMESTAMP(3)";
        let types = types.replace(", ", ";");
        let casts: Vec<_> = types.split(',').map(|to| format!("TRY_CAST(s AS {})", to.replace(';', ", "))).collect();
        let sql = format!("SELECT s, {} FROM t", casts.join(", "));
        for texts in [&usual[..]].into_iter().chain(rare.chunks(1)) {
            [&gpu, &cpu].into_iter().for_each(|session| register_texts(session, texts));
            let ((found, metrics), (right, _)) = (execute(&gpu, &sql).await.unwrap(), execute(&cpu, &sql).await.unwrap());
            exact(&found).iter().zip(exact(&right)).for_each(|(found, right)| assert_eq!(*found, right));
            assert!(texts.len() == 1 || metrics.fallbacks.is_empty() && metrics.gpu.launches > 0, "{metrics:?}");
        }
        register_texts(&gpu, &["7", "seven"]);
        assert!(error(&gpu, "SELECT sum(CAST(s AS INT)) FROM t").await.contains("seven"));
    });
}

#[test]
fn any_function_of_a_dictionary_column_stays_in_the_island() {
    let data = tpch_data();
    GPU.run(async |mode| {
        let (session, mut duckdb) = (mode.builder().data(data).gpu_strict(true).build().await.unwrap(), Oracle::start(data));
        for is_cached in [false, true] {
            for sql in [
                "SELECT regexp_replace(l_shipmode, '[AEIOU]', '_'), md5(l_returnflag), count(*) FROM lineitem GROUP BY 1, 2",
                "SELECT count(*) FROM lineitem JOIN nation ON n_nationkey = l_linenumber WHERE ascii(reverse(l_shipinstruct)) > n_regionkey + 76",
                // The value that would fail is not in any row that gets there.
                "SELECT sum(CASE WHEN l_linestatus = 'F' THEN CAST(translate(l_linestatus, 'F', '1') AS INT) END) FROM lineitem",
            ] {
                assert_eq!(query(&session, sql).await, duckdb.query(sql), "{sql}, cached: {is_cached}");
            }
            let many = error(&session, "SELECT max(md5(l_comment)) FROM lineitem").await;
            assert!(many.contains("the function md5 has no GPU kernel"), "{many}");
            session.cache_table("lineitem").await.unwrap();
        }
    });
}

/// An ORDER BY that the planner finds needless must still hold, though its key is not in the result.
#[test]
fn an_order_that_a_sorted_table_promises_is_kept() {
    GPU.run(async |mode| {
        let (session, folder) =
            (mode.builder().partitions(1).gpu_strict(true).build().await.unwrap(), tempfile::tempdir().unwrap());
        let table = format!("'{}/t'", folder.path().display());
        let rows = "SELECT value / 2 * 1000003 AS k, value AS n FROM range(4000)";
        execute(&session, &format!("COPY ({rows}) TO {table} OPTIONS ('sort_by' 'k')")).await.unwrap();
        let sums =
            execute(&session, &format!("SELECT sum(n) + 0 AS s FROM {table} GROUP BY k ORDER BY k")).await.unwrap().0;
        assert_eq!(crate::rows::rows(&sums).concat(), Vec::from_iter((0..2000).map(|k| (4 * k + 1).to_string())));
    });
}

/// A column of a type that the GPU lacks keeps one side's hashing on the CPU, so the two must agree for any row to match.
#[test]
fn a_device_divides_a_shuffle_as_a_cpu_does() {
    let data = tpch_data();
    GPU_CLUSTER.run(async |mode| {
        let (session, mut duckdb) = (mode.session(data).await, Oracle::start(data));
        for keys in
            ["l_orderkey", "l_comment", "l_extendedprice, l_shipdate", "l_suppkey / 8.0, l_shipmode, l_tax > 0.03"]
        {
            let named: Vec<_> =
                keys.split(", ").zip(0..).map(|(key, position)| format!("{key} AS k{position}")).collect();
            let using: Vec<_> = (0..named.len()).map(|position| format!("k{position}")).collect();
            let side = |more: &str| format!("(SELECT {}, {more} FROM lineitem GROUP BY ALL)", named.join(", "));
            let (plain, listed) = (side("count(*) AS n"), side("array_agg(l_linenumber) AS list"));
            let sql = format!(
                "SELECT count(*), sum(n), sum(array_length(list, 1)) FROM {plain} a FULL JOIN {listed} b USING ({})",
                using.join(", ")
            );
            let (found, metrics) = execute(&session, &sql).await.unwrap();
            assert_eq!(crate::rows::sorted(crate::rows::rows(&found)), duckdb.query(&sql), "{keys}");
            let by_cpus = metrics.stages.iter().filter(|stage| stage.rows > 1000 && stage.gpu.rows_shuffled == 0);
            assert!(metrics.gpu.rows_shuffled > 1000 && by_cpus.count() > 0, "{keys}: {metrics:?}");
        }
    });
}

/// Every half hour around both changes of the clocks, and some times far from today.
#[test]
fn at_time_zone_gives_the_cpus_times() {
    GPU.run(async |mode| {
        let (gpu, cpu) =
            (mode.builder().gpu_strict(true).build().await.unwrap(), LOCAL.builder().build().await.unwrap());
        let starts = "VALUES (1711756800), (1729900800), (-1693706400), (4000000000)";
        let rows = format!("SELECT to_timestamp(column1 + value * 1800 - value % 2) AS t FROM ({starts}), range(150)");
        let table = execute(&cpu, &format!("SELECT CAST(t AS TIMESTAMP) AS t FROM ({rows})")).await.unwrap().0;
        let sql = "SELECT t, t AT TIME ZONE 'Europe/Berlin', CAST(t AS TIMESTAMPTZ) AT TIME ZONE 'Europe/Berlin', \
            t AT TIME ZONE 'Asia/Kolkata', CAST(t AS TIMESTAMPTZ) + INTERVAL '1 month 5 hours' FROM times ORDER BY t";
        for session in [&gpu, &cpu] {
            session.register("times", &session.read_batches(table.clone()).unwrap()).unwrap();
        }
        assert_eq!(exact(&execute(&gpu, sql).await.unwrap().0), exact(&execute(&cpu, sql).await.unwrap().0));
    });
}

#[test]
fn every_feature_is_fitted_and_applied_with_no_fallback() {
    let data = tpch_data();
    GPU.run(async |mode| {
        let (gpu, cpu) = (mode.builder().data(data).gpu_strict(true).build().await.unwrap(), LOCAL.session(data).await);
        let (folder, mut results) = (tempfile::tempdir().unwrap(), Vec::new());
        let features = "o_orderkey, impute(price, 'mean') AS a, impute(price, 'median') AS b, impute(o_orderstatus, 'mode') AS c, \
            standardize(price) AS d, min_max(o_custkey) AS e, clip(price) AS f, bucketize(price, buckets => 4) AS g, \
            categorify(o_clerk, min_frequency => 2) AS h, one_hot(o_orderstatus) AS i, count_encode(o_orderpriority, o_orderstatus) AS j, \
            target_encode(o_orderpriority, price > 100000) AS k, group_max(price, o_orderstatus) AS l, hash_bucket(o_comment, 64) AS m";
        for (name, session) in [("gpu", &gpu), ("cpu", &cpu)] {
            let path = format!("'{}/{name}'", folder.path().display());
            let rows = "SELECT *, CASE WHEN o_custkey % 5 > 0 THEN o_totalprice END AS price FROM orders WHERE o_orderkey < 4000";
            execute(session, &format!("CREATE FEATURES {path} TRANSFORM ({features}) AS {rows}")).await.unwrap();
            results.push(query(session, &format!("SELECT * FROM transform({path}, ({rows}))")).await);
        }
        assert!(results[0] == results[1] && results[0].len() > 900, "{:?} {:?}", results[0].first(), results[1].first());
    });
}
