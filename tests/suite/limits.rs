//! A query just inside each limit runs, and one far past it is refused.

use crate::modes::{CLUSTER, LOCAL};
use crate::rows::{error, query};

fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    format!("{}{inner}{}", open.repeat(depth), close.repeat(depth))
}

fn repeated(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

#[tokio::test]
async fn large_queries_run() {
    let queries = [
        (format!("SELECT {} FROM range(1)", nested("(1 + ", "value", ")", 120)), "120"),
        (nested("SELECT value + 1 AS value FROM (", "SELECT * FROM range(1)", ")", 100), "100"),
        (nested("SELECT max(value) + 1 AS value FROM (", "SELECT * FROM range(1)", ")", 40), "40"),
        (format!("SELECT {} AS n FROM range(1, 2)", repeated(300, " + ", |_| "value".into())), "300"),
        (
            format!(
                "SELECT count(*) FROM range(99) WHERE value IN ({})",
                repeated(20_000, ", ", |n| (2 * n).to_string())
            ),
            "50",
        ),
        (format!("SELECT count(*) FROM ({})", repeated(100, " UNION ALL ", |n| format!("SELECT {n} AS n"))), "100"),
    ];
    for mode in [LOCAL, CLUSTER] {
        let session = mode.builder().build().await.unwrap();
        for (sql, right) in &queries {
            assert_eq!(query(&session, sql).await, [*right]);
        }
    }
}

#[tokio::test]
async fn larger_ones_are_refused() {
    let doubling = repeated(40, ", ", |n| format!("t{} AS (SELECT * FROM t{n} UNION ALL SELECT * FROM t{n})", n + 1));
    let queries = [
        format!("SELECT {}", nested("(", "1", ")", 100_000)),
        format!("SELECT {}", nested("[", "1", "]", 100_000)),
        format!("SELECT {}", nested("CASE WHEN true THEN ", "1", " END", 20_000)),
        format!("SELECT {}", nested("(SELECT ", "1", ")", 100)),
        format!("SELECT {} FROM range(1)", nested("coalesce(", "value", ", 2)", 100)),
        format!("SELECT {}", nested("CAST(", "1 +", " AS INT)", 100)),
        format!("SELECT {}true", "NOT ".repeat(100_000)),
        format!("SELECT 1{}", " + 1".repeat(100_000)),
        format!("SELECT 1{}", "::INT".repeat(100_000)),
        format!("SELECT [1]{}", "[1]".repeat(100_000)),
        format!("SELECT 1{}", " UNION SELECT 1".repeat(50_000)),
        format!("SELECT 1 FROM {}", repeated(20_000, ", ", |n| format!("range(1) t{n}"))),
        format!("WITH t0 AS (SELECT 1 AS n), {doubling} SELECT * FROM t40"),
        format!("SELECT '{}'", "x".repeat(17 << 20)),
    ];
    let session = LOCAL.builder().build().await.unwrap();
    for sql in queries {
        let message = error(&session, &sql).await;
        assert!(message.contains("limit"), "{}: {message}", &sql[..40]);
    }
    let frame = session.sql("SELECT 1 AS value").await.unwrap();
    assert!(frame.expr(&nested("coalesce(", "value", ", 2)", 100)).unwrap_err().to_string().contains("limit"));
}
