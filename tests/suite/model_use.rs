//! Text labels, contributions, searches and continued models, against Python's xgboost and scikit-learn.

use crate::binary::{Run, root, swathe};
use crate::folder::Folder;
use crate::modes::LOCAL;
use crate::needs::{Need, need};

const ROWS: &str = r#"
import numpy as np, pandas as pd
random = np.random.default_rng(5)
a, b, c = random.normal(size=3000), random.normal(size=3000), random.integers(0, 3, 3000)
signal = a * b + c + random.normal(size=3000)
pd.DataFrame({"id": range(3000), "a": a, "b<0": b, "c": [f"c{v}" for v in c], "value": signal, "late": np.where(signal > 1.5, "yes", "no"),
              "size": np.array(["small", "it's mid", "large"])[np.digitize(signal, [0, 2])]}).to_parquet("t.parquet")
"#;
const PYTHON: &str = r#"
import json, numpy as np, pandas as pd, xgboost as xgb
from sklearn import metrics
t, read = pd.read_parquet("t.parquet"), lambda name: pd.read_parquet(f"{name}.parquet")
codes = {value: place + 2 for place, value in enumerate(t.c.value_counts().index)}
matrix = lambda rows, **more: xgb.DMatrix(np.c_[rows.a, rows["b<0"], rows.c.map(codes)], feature_names=["a", "b_0", "c"],
                                          feature_types=["q", "q", "c"], enable_categorical=True, **more)
"#;
const FEATURES: &str = "TRANSFORM (a, \"b<0\", c)";

async fn folder_with(workers: &[&str], script: &str) -> Folder {
    let folder = Folder::new(LOCAL).await;
    folder.python(ROWS);
    swathe().current_dir(folder.path()).args(workers).args(["--data", ".", "-c", script]).succeeds();
    folder
}

#[tokio::test]
async fn text_labels_contributions_and_metrics_agree_with_python() {
    let kinds = [
        ("binary", "late", "binary:logistic"),
        ("classes", "size", "multi:softmax"),
        ("shares", "size", "multi:softprob"),
    ];
    let script = kinds.map(|(name, label, objective)| {
        format!(
            "CREATE MODEL '{name}' {FEATURES} OPTIONS (label = '{label}', objective = '{objective}', rounds = 5) AS FROM t;
             COPY (FROM predict('{name}', t, contributions => true, keep => 'id') ORDER BY id) TO '{name}-p.parquet';
             COPY (FROM evaluate('{name}', t)) TO '{name}-e.parquet';"
        )
    });
    let folder = folder_with(&["--workers", "2"], &script.concat()).await;
    let compare = r#"
for name, label in [("binary", t.late), ("classes", t["size"]), ("shares", t["size"])]:
    booster, ours, measured = xgb.Booster(model_file=f"{name}/model.ubj"), read(f"{name}-p"), read(f"{name}-e").iloc[0]
    classes, scores, shares = np.unique(label), booster.predict(matrix(t)), booster.predict(matrix(t), pred_contribs=True)
    best = {"binary": lambda: scores > 0.5, "classes": lambda: scores, "shares": lambda: scores.argmax(1)}[name]().astype(int)
    assert (ours["prediction" if name == "classes" else "predicted_label"] == classes[best]).all(), name
    listed = lambda one: list(one.values()) if isinstance(one, dict) else [listed(part) for part in one]
    assert np.allclose(listed(ours.contributions), shares[range(3000), best] if name == "classes" else shares, atol=1e-6), name
    how = dict(pos_label="yes") if name == "binary" else dict(average="macro")
    assert abs(measured.precision - metrics.precision_score(label, classes[best], **how)) < 1e-9, name
    assert abs(measured.recall - metrics.recall_score(label, classes[best], **how)) < 1e-9, name
    assert name != "binary" or abs(measured.pr_auc - metrics.average_precision_score(label == "yes", scores)) < 1e-9
    print(booster.feature_names, measured.accuracy > 0.6)
print(list(read("binary-p").contributions[0]))
"#;
    let names = "['a', 'b_0', 'c'] True\n".repeat(3);
    assert_eq!(folder.python(&format!("{PYTHON}{compare}")), format!("{names}['a', 'b<0', 'c', 'bias']\n"));
    assert_eq!(
        folder
            .query(
                "SELECT count(*) FROM transform('$DIR/binary', t, keep => 'ID, a') f JOIN t USING (id) WHERE f.a = t.a"
            )
            .await,
        ["3000"]
    );
    folder.fails_with("FROM transform('$DIR/binary', t, keep => 'c')", &["so does a feature"]).await;
    folder
        .fails_with(
            "FROM evaluate('$DIR/binary', (SELECT * REPLACE ('maybe' AS late) FROM t))",
            &["neither of the two"],
        )
        .await;
    folder
        .fails_with(
            "CREATE MODEL '$DIR/m' OPTIONS (label = 'size', objective = 'binary:logistic') AS FROM t",
            &["more than 2"],
        )
        .await;
}

#[tokio::test]
async fn a_search_finds_what_python_does() {
    let options = "label = 'value', max_depth = [1, 4], eta = [0.01, 0.3], rounds = 20, folds = 3";
    let script = format!(
        "CREATE MODEL 'm' {FEATURES} OPTIONS ({options}) AS FROM t; COPY (FROM cross_validation('m')) TO 'trials.parquet';
         CREATE MODEL 'stopped' {FEATURES} OPTIONS (label = 'value', rounds = 500, early_stopping_rounds = 3, folds = 2) AS FROM t"
    );
    let compare = r#"
trials = read("trials")
for trial in trials.itertuples():
    options = dict(pair.split(" = ") for pair in trial.options.split(", "))
    theirs = xgb.cv({**options, "nthread": 1}, matrix(t, label=t.value), 20, nfold=3)["test-rmse-mean"].iloc[-1]
    assert abs(trial.mean - theirs) < 0.04 and len(trial.scores) == 3, (trial, theirs)
model, stopped = [json.load(open(f"{name}/description.json"))["model"] for name in ("m", "stopped")]
print(len(trials), trials.options[0], dict(model["settings"]), sum(model["rank_rows"]), 2 < stopped["rounds"] < 30)
"#;
    let folder = folder_with(&["--workers", "2"], &script).await;
    assert_eq!(
        folder.python(&format!("{PYTHON}{compare}")),
        "4 max_depth = 4, eta = 0.3 {'max_depth': '4', 'eta': '0.3'} 3000 True\n"
    );
    folder
        .fails_with(
            "CREATE MODEL '$DIR/n' OPTIONS (label = 'value', max_depth = [2, 'deep']) AS FROM t",
            &["max_depth", "deep"],
        )
        .await;
}

#[tokio::test]
async fn a_continued_model_is_the_one_that_python_continues() {
    let script = format!(
        "CREATE MODEL 'first' {FEATURES} OPTIONS (label = 'late', objective = 'binary:logistic', rounds = 3, max_depth = 2) AS FROM t;
         CREATE MODEL 'm' OPTIONS (continue_from = 'first', rounds = 4) AS FROM t WHERE id < 200"
    );
    let folder = folder_with(&[], &script).await;
    let compare = r#"
some = t[t.id < 200]
options = {"objective": "binary:logistic", "max_depth": 2, "nthread": 1}
theirs = xgb.train(options, matrix(some, label=some.late == "yes"), 4, xgb_model="first/model.ubj")
ours = xgb.Booster(model_file="m/model.ubj")
print(ours.num_boosted_rounds(), np.abs(ours.predict(matrix(some)) - theirs.predict(matrix(some))).max() < 1e-5)
"#;
    assert_eq!(folder.python(&format!("{PYTHON}{compare}")), "7 True\n");
    std::fs::remove_dir_all(folder.path().join("first")).unwrap();
    assert_eq!(folder.query("SELECT rows FROM evaluate('$DIR/m', t)").await, ["3000"]);
    folder
        .fails_with(
            "CREATE MODEL '$DIR/n' OPTIONS (continue_from = '$DIR/m', objective = 'reg:logistic') AS FROM t",
            &["keeps its objective"],
        )
        .await;
}

#[tokio::test]
async fn a_feature_may_call_any_function() {
    let folder = Folder::new(LOCAL).await;
    let transform =
        "TRANSFORM (year(Day) AS y, standardize(CAST(j ->> 'n' AS INT) + 1) AS n, if(j ->> 'n' = '1', 1, 0) AS one)";
    folder.query("CREATE TABLE t AS FROM (VALUES (DATE '2024-01-01', '{\"n\": 1}'), (DATE '2025-01-01', '{\"n\": 3}')) v(day, j)").await;
    folder.query(&format!("CREATE FEATURES '$DIR/f' {transform} AS FROM t")).await;
    assert_eq!(folder.query("FROM transform('$DIR/f', t)").await, ["2024 -1 1", "2025 1 0"]);
}

#[tokio::test]
async fn a_model_of_format_3_still_predicts_text() {
    need(Need::Python);
    let model = root().join("tests/fixtures/model_v3");
    let query = format!("SELECT x, prediction FROM predict('{}', (SELECT value AS x FROM range(3)))", model.display());
    assert_eq!(Folder::new(LOCAL).await.query(&query).await, ["0 red", "1 green", "2 blue"]);
}
