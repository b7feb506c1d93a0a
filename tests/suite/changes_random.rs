//! Random sequences of changes to a stored table, beside the same changes to a table in DuckDB.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::folder::Folder;
use crate::modes::{CLUSTER, LOCAL, Mode};
use crate::rows::{cases, execute};

struct Changes {
    random: TestRng,
    has_note: bool,
}

impl Changes {
    fn below(&mut self, end: usize) -> usize {
        self.random.next_u32() as usize % end
    }

    /// One of `choices`, with a number from 0 to 9 for each `#`.
    fn one_of(&mut self, choices: &[&str]) -> String {
        let choice = choices[self.below(choices.len())];
        choice
            .chars()
            .map(|letter| if letter == '#' { char::from(b'0' + self.below(10) as u8) } else { letter })
            .collect()
    }

    /// Rows with distinct ids, and some NULLs in every column.
    fn rows(&mut self) -> String {
        let columns = self
            .one_of(&["nullif(i * (1 + #), 8) AS id, nullif((i * 7 + #) % 11, #) AS v, nullif((i + #) % 4, 3) AS p"]);
        let text = self.one_of(&["CASE WHEN i % 5 > 0 THEN 'w' || CAST(i % (# + 1) AS VARCHAR) END AS w"]);
        let note = if self.has_note { ", i AS note" } else { "" };
        format!("SELECT {columns}, {text}{note} FROM range({}, {}) r(i)", self.below(6), self.below(25))
    }

    fn condition(&mut self) -> String {
        self.one_of(&[
            "t.id = #",
            "t.id > #0",
            "t.v < # AND t.p = 1",
            "t.p = 2",
            "t.p IS NULL",
            "t.p <> 0 AND t.w = 'w#'",
            "t.v IS NULL OR t.id < #",
            "t.id IN (SELECT i * 3 FROM range(#) r(i))",
            "t.v NOT IN (SELECT nullif(i, #) FROM range(#) r(i))",
            "EXISTS (SELECT 1 FROM t o WHERE o.id = t.id + 1 + # AND o.p = t.p)",
            "t.v > (SELECT avg(v) + 2 FROM t)",
        ])
    }

    fn merge(&mut self) -> String {
        let on = self.one_of(&[
            "t.id = s.id",
            "t.id = s.id AND t.p = s.p",
            "t.id = s.id AND t.p < 2",
            "t.id IS NOT DISTINCT FROM s.id AND s.v > 2",
        ]);
        let clauses = [
            &["", "WHEN MATCHED AND s.v < t.v THEN DELETE", "WHEN MATCHED AND t.w = 'w#' THEN DO NOTHING"][..],
            &[
                "",
                "WHEN MATCHED THEN UPDATE SET *",
                "WHEN MATCHED AND s.p <> t.p THEN UPDATE SET p = s.p, v = t.v + s.v",
            ],
            &["WHEN NOT MATCHED THEN INSERT *", "WHEN NOT MATCHED AND s.v > # THEN INSERT (id, p) VALUES (s.id, #)"],
            &[
                "",
                "",
                "WHEN NOT MATCHED BY SOURCE AND t.v = # THEN DELETE",
                "WHEN NOT MATCHED BY SOURCE AND t.p = 1 THEN UPDATE SET v = #",
            ],
        ];
        format!(
            "MERGE INTO t USING ({}) s ON {on} {}",
            self.rows(),
            clauses.map(|choices| self.one_of(choices)).join(" ")
        )
    }

    fn next(&mut self) -> String {
        match self.below(12) {
            0 | 1 => format!("INSERT INTO t BY NAME {}", self.rows()),
            2 | 3 => format!("DELETE FROM t WHERE {}", self.condition()),
            4 | 5 => {
                let set = self.one_of(&[
                    "v = v + #",
                    "p = (p + 1) % 3, w = NULL",
                    "id = id + #, v = id",
                    "v = (SELECT count(*) FROM t o WHERE o.p = t.p)",
                ]);
                format!("UPDATE t SET {set} WHERE {}", self.condition())
            }
            6 => format!("UPDATE t SET v = s.v FROM ({}) s WHERE t.id = s.id", self.rows()),
            7 if !std::mem::replace(&mut self.has_note, true) => "ALTER TABLE t ADD COLUMN note BIGINT".into(),
            7 => "OPTIMIZE t".into(),
            _ => self.merge(),
        }
    }
}

async fn sequences(mode: Mode, format: Option<&str>, count: usize) {
    let folder = Folder::new(mode).await;
    let elsewhere = tempfile::tempdir().unwrap();
    let mut oracle = crate::oracle::Oracle::start(elsewhere.path());
    for seed in 0..cases(count) {
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed as u8 + u8::from(mode.cluster) * 100; 32]);
        let (mut changes, mut history) = (Changes { random, has_note: false }, Vec::new());
        let (rows, layouts) = (
            changes.rows(),
            [
                "PARTITIONED BY (p)",
                "",
                "PARTITIONED BY (w, p) OPTIONS (sort_by v)",
                "OPTIONS (bucket_by id, buckets 3)",
            ],
        );
        let create = format!("CREATE OR REPLACE TABLE t AS {rows}");
        oracle.query(&create);
        let _ = std::fs::remove_dir_all(folder.path().join("t"));
        folder
            .query(&format.map_or(create, |format| {
                format!("COPY ({rows}) TO '$DIR/t/' STORED AS {format} {}", layouts[seed % 4])
            }))
            .await;
        for _ in 0..12 {
            let change = changes.next();
            history.push(change.clone());
            if !change.starts_with("OPTIMIZE") {
                oracle.query(&change);
            }
            if format.is_some() || !change.starts_with("OPTIMIZE") {
                execute(&folder.session, &change)
                    .await
                    .unwrap_or_else(|error| panic!("{error} in {seed}: {history:#?}"));
            }
            let all = format!("SELECT id, v, p, w{} FROM t", if changes.has_note { ", note" } else { "" });
            assert_eq!(folder.query(&all).await, oracle.query(&all), "{seed}: {rows}\n{history:#?}");
        }
        let right = oracle.query("SELECT count(*), coalesce(sum(id * v), 0)::BIGINT FROM t");
        match format {
            Some("DELTA") => assert_eq!(
                crate::delta::by_deltalake(&folder, "t", "SELECT count(*), coalesce(sum(id * v), 0) FROM t"),
                right
            ),
            Some(_) => {
                assert_eq!(folder.oracle().query("SELECT count(*), coalesce(sum(id * v), 0)::BIGINT FROM t"), right)
            }
            None => {}
        }
    }
}

#[tokio::test]
async fn on_parquet() {
    sequences(LOCAL, Some("PARQUET"), 8).await;
    sequences(CLUSTER, Some("PARQUET"), 2).await;
}

#[tokio::test]
async fn on_delta() {
    sequences(LOCAL, Some("DELTA"), 8).await;
    sequences(CLUSTER, Some("DELTA"), 2).await;
}

#[tokio::test]
async fn in_memory() {
    sequences(LOCAL, None, 4).await;
}
