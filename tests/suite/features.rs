//! Fitted features, against scikit-learn and DuckDB.

use swathe::prelude::*;

use crate::binary::{entries, root};
use crate::folder::Folder;
use crate::modes::{CLUSTER, GPU, LOCAL, Mode};
use crate::needs::{Need, need};
use crate::rows::{execute, query, rows, sorted};

/// Writes `train` and `test`, and to `right` each feature of `test` as scikit-learn, NumPy and pandas give it.
const SKLEARN: &str = r#"
import os, numpy as np, pandas as pd
from sklearn import impute, preprocessing as pre
random = np.random.default_rng(1)
def frame(n, values):
    blank = lambda column: pd.Series(column).mask(random.random(n) < 0.1)
    return pd.DataFrame({"id": range(n), "x": blank(random.normal(0, 100, n)), "near": 1 + random.random(n) * 1e-9,
        "n": blank(random.integers(0, 9, n)).astype("Int64"), "same": 0.1, "y": random.integers(0, 2, n),
        "c": blank([f"it's {int(values * v ** 2)}" for v in random.random(n)])})
train, test = frame(3000, 12), frame(200, 15)
for name, rows in [("train", train), ("test", test)]:
    os.mkdir(name)
    # NaN in one file, where the others have NULL.
    for part in range(5): pq.write_table(pa.table(rows[part::5].reset_index(drop=True)).set_column(1, "x", pa.array(rows.x[part::5], from_pandas=part > 0)), f"{name}/{part}.parquet")
fit = lambda learner, column, *y: learner.fit(train[[column]].astype(object if column == "c" else float), *y).transform(test[[column]].astype(object if column == "c" else float))
counts = train.c.value_counts().reset_index().sort_values(["count", "c"], ascending=[False, True])
code = lambda kept: test.c.map({value: place + 2 for place, value in enumerate(kept.c)}).fillna(1).where(test.c.notna(), 0)
hot = fit(pre.OneHotEncoder(categories=[sorted(counts.c[:2])], handle_unknown="ignore", sparse_output=False), "c")
groups = train.groupby(["c", "y"], dropna=False).x.agg(["mean", "sum", "min", "max", "std", "count"]).reset_index()
groups = test.merge(groups, how="left", on=["c", "y"])
edges = np.quantile(train.x.dropna(), np.linspace(0, 1, 8))
right = {"id": test.id, **{how: fit(impute.SimpleImputer(strategy=how), "x")[:, 0] for how in ["mean", "median"]},
    "mode": fit(impute.SimpleImputer(strategy="most_frequent"), "n")[:, 0], "text": test.c.fillna(counts.c.iloc[0]), "zero": test.n.fillna(-1),
    "z": fit(pre.StandardScaler(), "x")[:, 0], "flat": 0, "range": fit(pre.MinMaxScaler(), "n")[:, 0],
    "clip": test.x.clip(*np.quantile(train.x.dropna(), [0.05, 0.9])), "fine": (test.near.clip(*np.quantile(train.near, [0.3, 0.6])) - 1) * 1e9,
    "bucket": pd.Series(np.searchsorted(edges[1:-1], test.x, side="right")).where(test.x.notna()),
    "code": code(counts), "common": code(counts[counts["count"] >= 150][:6]), "h0": hot[:, 0], "h1": hot[:, 1],
    "count": test.c.fillna("?").map(train.c.fillna("?").value_counts()).fillna(0),
    "target": fit(pre.TargetEncoder(smooth=7, target_type="continuous"), "c", train.y)[:, 0],
    **{f"g{how}": groups[how] for how in ["mean", "sum", "min", "max", "std"]}, "gcount": groups["count"].fillna(0),
    "nested": (np.log1p(test.n.astype(float).fillna(train.n.median())) - (logs := np.log1p(train.n.astype(float).fillna(train.n.median()))).mean()) / logs.std(ddof=0) * 2}
pd.DataFrame(right).to_parquet("right.parquet")
"#;
const TRANSFORM: &str = "id, impute(x) AS mean, impute(x, 'median') AS median, impute(n, 'mode') AS mode, impute(c, 'mode') AS text, \
    impute(n, 'constant', -1) AS zero, standardize(x) AS z, standardize(same) AS flat, min_max(n) AS range, clip(x, 0.05, 0.9) AS clip, \
    (clip(near, upper => 0.6, lower => 0.3) - 1) * 1e9 AS fine, bucketize(x, 7) AS bucket, categorify(c) AS code, \
    categorify(c, min_frequency => 150, max_size => 6) AS common, one_hot(c, max_size => 2) AS h, count_encode(c) AS count, \
    target_encode(c, y, smoothing => 7) AS target, group_mean(x, c, y) AS gmean, group_sum(x, c, y) AS gsum, group_min(x, c, y) AS gmin, \
    group_max(x, c, y) AS gmax, group_stddev(x, c, y) AS gstd, group_count(x, c, y) AS gcount, standardize(ln(1 + impute(n, 'median'))) * 2 AS nested";

async fn agrees_with_sklearn(mode: Mode, partitions: &[usize]) {
    let folder = Folder::new(LOCAL).await;
    folder.python(SKLEARN);
    let (right, mut folded) = (folder.query("SELECT * FROM \"right\"").await, Vec::new());
    // On the simulator each new kernel takes a second to compile, so there the CPU does the fitting.
    for &count in partitions {
        let session = mode.builder().partitions(count).data(folder.path()).build().await.unwrap();
        let fitter = if mode.gpu { &folder.session } else { &session };
        query(
            fitter,
            &folder
                .expand(&format!("CREATE OR REPLACE FEATURES '$DIR/f' TRANSFORM ({TRANSFORM}) AS SELECT * FROM train")),
        )
        .await;
        let (batches, metrics) =
            execute(&session, &folder.expand("SELECT * FROM transform('$DIR/f', test)")).await.unwrap();
        assert_eq!(sorted(rows(&batches)), right, "{count} partitions");
        assert!(metrics.fallbacks.is_empty() && (metrics.gpu_operators > 0) == mode.gpu, "{metrics:?}");
        if !mode.gpu {
            let alone =
                query(&session, &folder.expand("SELECT * FROM transform('$DIR/f', (SELECT * FROM test WHERE id = 0))"))
                    .await;
            assert_eq!(alone, right[..1]);
            folded.push(
                query(&session, &folder.expand("SELECT id, target FROM transform('$DIR/f', train, training => true)"))
                    .await,
            );
        }
    }
    assert!(folded.windows(2).all(|pair| pair[0] == pair[1]), "folds do not depend on partitions");
    assert_eq!(entries(&folder.path().join("f")).len(), 2, "the description, and one version's files");
}

#[tokio::test]
async fn each_feature_agrees_with_scikit_learn() {
    agrees_with_sklearn(LOCAL, &[1, 3, 64]).await;
}

#[tokio::test]
async fn and_on_a_cluster() {
    agrees_with_sklearn(CLUSTER, &[1, 3]).await;
}

#[tokio::test]
async fn and_in_many_partitions_on_a_cluster() {
    agrees_with_sklearn(CLUSTER, &[64]).await;
}

#[test]
fn and_on_a_gpu() {
    GPU.run(async |mode| agrees_with_sklearn(mode, &[1, 3, 64]).await);
}

#[tokio::test]
async fn categories_are_global_and_unseen_is_its_own() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        for (file, values) in [
            ("train/0", "'a', 'b'"),
            ("train/1", "'b', 'c', NULL"),
            ("test/0", "'c', 'b'"),
            ("test/1", "'b', 'new', NULL, 'a'"),
        ] {
            folder.query(&format!("COPY (SELECT unnest([{values}]) AS c) TO '$DIR/{file}.parquet'")).await;
        }
        folder.query("CREATE FEATURES '$DIR/f' TRANSFORM (categorify(c) AS code, c) AS SELECT * FROM train").await;
        assert_eq!(
            folder.query("SELECT DISTINCT code, c FROM transform('$DIR/f', test)").await,
            ["0 NULL", "1 new", "2 b", "3 a", "4 c"]
        );
        let named = "WITH a AS (SELECT 'c' AS \"C\"), b AS (SELECT * FROM transform('$DIR/f', a)) SELECT code FROM transform('$DIR/f', b)";
        assert_eq!(folder.query(named).await, ["4"]);
    }
}

#[tokio::test]
async fn a_training_row_is_encoded_without_its_own_fold() {
    for mode in [LOCAL, CLUSTER] {
        let folder = Folder::new(mode).await;
        // Rows that are all alike but for their labels, and one that is alone.
        folder
            .query(
                "COPY (SELECT 'a' AS c, value % 4 = 0 AS y FROM range(2000) UNION ALL SELECT 'b', true) TO '$DIR/t/'",
            )
            .await;
        let rows = folder.session.table("t").await.unwrap();
        rows.clone()
            .create_features(folder.path().join("f"), "*, target_encode(c, y, smoothing => 0) AS e")
            .await
            .unwrap();
        folder
            .session
            .register("fitted", &rows.clone().transform_training(folder.path().join("f")).await.unwrap())
            .unwrap();
        folder.session.register("scored", &rows.transform(folder.path().join("f")).await.unwrap()).unwrap();
        assert_eq!(folder.query("SELECT DISTINCT c, e FROM scored").await, ["a 0.25", "b 1"]);
        assert_eq!(folder.query("SELECT e * 2001 FROM fitted WHERE c = 'b'").await, ["501"]);
        // A fold's value is the mean of the rows that have any other.
        let folds = "SELECT count(*), max(abs(e - (500 - yes) / (2000.0 - n))), min(n) > 300 AND min(yes) > 60 \
                     FROM (SELECT e, count(*) AS n, count(*) FILTER (WHERE y) AS yes FROM fitted WHERE c = 'a' GROUP BY e)";
        assert_eq!(folder.query(folds).await, ["5 0 true"]);
    }
}

#[tokio::test]
async fn hashes_and_splits_depend_on_values_alone() {
    let folder = Folder::new(LOCAL).await;
    folder.query("COPY (SELECT value AS id, 'u' || (value % 500) AS who FROM range(5000)) TO '$DIR/t/' OPTIONS (target_file_size '8KB')").await;
    let right = folder.python(
        "import struct\nfrom sklearn.utils import murmurhash3_32 as murmur\nh = lambda b, seed=0: murmur(b, seed, positive=True)\n\
         for n in range(5000):\n a, b = h(struct.pack('<q', n)), h(f'u{n % 500}'.encode())\n draw = h(struct.pack('<I', (31 * a + b) % 2**32), 7) / 2**32\n \
         print(n, b % 2**31 % 100, (31 * a + b) % 2**31 % 999, 'train' if draw < 0.6 else 'validation' if draw < 0.9 else 'test')",
    );
    let mut right: Vec<_> = right.lines().collect();
    right.sort_unstable();
    for mode in [LOCAL, CLUSTER] {
        let session = mode.session(folder.path()).await;
        let sql = "SELECT id, hash_bucket(who, 100), hash_cross(id, who, 999), split FROM split(t, train => 0.6, validation => 0.3, seed => 7)";
        assert_eq!(query(&session, sql).await, right);
        let by_group = session.table("t").await.unwrap().split(0.5, 0.2, 1, &["who"]).unwrap();
        let groups = by_group.select([col("who"), col("split")]).unwrap().distinct().unwrap();
        assert_eq!(groups.clone().count().await.unwrap(), 500);
        assert!((200..300).contains(&groups.filter(col("split").eq(lit("train"))).unwrap().count().await.unwrap()));
    }
}

#[tokio::test]
async fn a_transform_that_cannot_be_fitted_says_why_and_leaves_nothing() {
    let folder = Folder::new(LOCAL).await;
    folder
        .query(
            "COPY (SELECT value AS x, 'v' || value AS c, CAST('inf' AS DOUBLE) AS far FROM range(1500)) TO '$DIR/t/'",
        )
        .await;
    let cases: [(&str, &[&str]); 11] = [
        ("standardize(nope)", &["nope"]),
        ("standardize(c)", &["standardize(c)", "a number"]),
        ("standardize(far)", &["infinite"]),
        ("impute(x, 'medain')", &["'median'"]),
        ("categorify(c, size => 3)", &["min_frequency, max_size"]),
        ("bucketize(x, 0)", &["buckets", "from 2"]),
        ("one_hot(c)", &["max_size"]),
        ("one_hot(c) + 1", &["several columns"]),
        ("x - avg(x)", &["its own row"]),
        ("x + random()", &["same each time"]),
        ("x, min_max(x)", &["two features"]),
    ];
    for (transform, parts) in cases {
        folder.fails_with(&format!("CREATE FEATURES '$DIR/f' TRANSFORM ({transform}) AS SELECT * FROM t"), parts).await;
    }
    assert_eq!(entries(folder.path()), ["t"]);
    folder.query("CREATE FEATURES '$DIR/f' TRANSFORM (impute(x), categorify(c), clip(x) AS b) AS SELECT * FROM t WHERE x < 0").await;
    assert_eq!(
        folder.query("SELECT * FROM transform('$DIR/f', t) WHERE x = 7").await,
        ["7 1 7"],
        "no rows teach nothing"
    );
    let cases: [(&str, &[&str]); 5] = [
        ("CREATE FEATURES '$DIR/f' TRANSFORM (x) AS SELECT * FROM t", &["OR REPLACE"]),
        ("CREATE OR REPLACE FEATURES '$DIR/t' TRANSFORM (x) AS SELECT * FROM t", &["other files"]),
        ("SELECT * FROM transform('$DIR/f', (SELECT 1 AS x))", &["No field named c"]),
        ("SELECT * FROM transform('$DIR/nope', t)", &["nope", "CREATE FEATURES"]),
        ("SELECT * FROM predict('$DIR/f', t)", &["no model"]),
    ];
    for (sql, parts) in cases {
        folder.fails_with(sql, parts).await;
    }
    folder.write("f/description.json", "{\"version\": 4, \"files\": \"files-0\"}");
    folder.fails_with("SELECT * FROM transform('$DIR/f', t)", &["version 4", "upgrade"]).await;
}

/// Written by 0.1.0 with the TRANSFORM below, as a model of `y` with one round.
#[tokio::test]
async fn version_1_of_the_description_still_opens() {
    need(Need::Python);
    let session = LOCAL.builder().build().await.unwrap();
    // TRANSFORM (standardize(x), categorify(c), target_encode(c, y, smoothing => 0) AS e) over (1, 'a', 0), (3, 'a', 1), (2, 'b', 1)
    let (model, row) = (root().join("tests/fixtures/model_v1"), "(SELECT 3 AS x, 'a' AS c)");
    let features = query(&session, &format!("SELECT * FROM transform('{}', {row})", model.display())).await;
    assert_eq!(features, [format!("{:.6} 2 0.5", 1.5_f64.sqrt())]);
    // With `min_child_weight = 10` nothing is split, and the prediction is the labels' mean.
    assert_eq!(
        query(&session, &format!("SELECT prediction FROM predict('{}', {row})", model.display())).await,
        ["0.666667"]
    );
}
