//! Delta tables, beside Python's `deltalake`.

use crate::binary::root;
use crate::folder::Folder;
use crate::modes::{CLUSTER, GPU, LOCAL, Mode};

/// Runs `program` with `deltalake` as `d`. Its threads can abort an ordinary exit.
fn deltalake(folder: &Folder, program: &str) -> String {
    folder.python(&format!("import deltalake as d, json, os, sys\n{program}\nsys.stdout.flush()\nos._exit(0)"))
}

/// The rows of a query, in which `t` is the table at `path`.
pub fn by_deltalake(folder: &Folder, path: &str, sql: &str) -> Vec<String> {
    let program = format!(
        "rows = pa.table(d.QueryBuilder().register('t', d.DeltaTable({path:?})).execute({sql:?}).read_all()).to_pylist()\n\
         for line in sorted(' '.join('NULL' if v is None else str(v) for v in row.values()) for row in rows): print(line)"
    );
    deltalake(folder, &program).lines().map(String::from).collect()
}

#[tokio::test]
async fn each_reads_and_changes_what_the_other_wrote() {
    let settings = [
        "{}",
        "{'delta.enableDeletionVectors': 'true'}",
        "{'delta.columnMapping.mode': 'name'}",
        "{'delta.columnMapping.mode': 'id'}",
    ];
    for (settings, mode) in settings.into_iter().zip([LOCAL, CLUSTER, CLUSTER, LOCAL]) {
        let folder = Folder::new(mode).await;
        let write = format!(
            "rows = pa.table({{'id': [1, 2, 3], 'k': list('aab'), 's': [{{'x': [n]}} for n in range(3)]}})\n\
             d.write_deltalake('t', rows, partition_by=['k'], configuration={settings})\n\
             t = d.DeltaTable('t'); t.delete('id = 2'); t.create_checkpoint()"
        );
        deltalake(&folder, &write);
        assert_eq!(folder.query("SELECT id, k, s.x[1] FROM t").await, ["1 a 0", "3 b 2"]);
        assert_eq!(folder.query("SELECT id FROM read_delta('$DIR/t/', version => 0)").await, ["1", "2", "3"]);
        folder.fails_with("FROM read_delta('$DIR/t/', version => 9)", &["9"]).await;
        for change in [
            "INSERT INTO t VALUES (4, 'b', {'x': [7]})",
            "DELETE FROM t WHERE id = 1",
            "ALTER TABLE t ADD n INT",
            "UPDATE t SET n = s.x[1]",
            "OPTIMIZE t",
        ] {
            folder.query(change).await;
        }
        folder.query("COPY t TO '$DIR/copy/' STORED AS DELTA PARTITIONED BY (k)").await;
        for table in ["t", "copy"] {
            assert_eq!(
                by_deltalake(&folder, table, "SELECT id, k, s, n FROM t"),
                ["3 b {'x': [2]} 2", "4 b {'x': [7]} 7"]
            );
        }
        deltalake(&folder, "d.DeltaTable('copy').update({'id': 'id * 10'}, predicate='n = 7')");
        assert_eq!(folder.query("SELECT id FROM '$DIR/copy/' WHERE k = 'b' AND id > 3").await, ["40"]);
        folder.query("COPY (SELECT 'z' AS other) TO '$DIR/copy/' OPTIONS (mode overwrite)").await;
        assert_eq!(by_deltalake(&folder, "copy", "SELECT * FROM t"), ["z"]);
    }
}

#[tokio::test]
async fn every_type_comes_back_as_it_was_written() {
    let folder = Folder::new(LOCAL).await;
    let rows = "import datetime as dt, decimal
time = dt.datetime(2024, 1, 2, 3, 4, 5, 678901)
rows = pa.table({'id': [1, 2], 'b': [True, None], 'tiny': pa.array([1, None], pa.int8()), 'f': pa.array([1.5, float('inf')], pa.float32()),
    'dec': [decimal.Decimal('-1.25'), None], 'bytes': [b'a\\xff', None], 'day': [time.date(), None], 'clock': [time, None],
    'instant': [time.replace(tzinfo=dt.timezone.utc), None], 'm': pa.array([[('a', 1)], None], pa.map_(pa.string(), pa.int64())),
    'text': ['a/b c=%é', None], 'Mixed Case': [1, 2]})
keys = ['b', 'tiny', 'day', 'clock', 'instant', 'text', 'Mixed Case']\n";
    deltalake(
        &folder,
        &format!("{rows}for n, key in enumerate(keys): d.write_deltalake(f'in{{n}}', rows, partition_by=[key])"),
    );
    for (number, key) in ["b", "tiny", "day", "clock", "instant", "text", "Mixed Case"].into_iter().enumerate() {
        folder
            .query(&format!("COPY in{number} TO '$DIR/out{number}/' STORED AS DELTA PARTITIONED BY (\"{key}\")"))
            .await;
        folder.query(&format!("UPDATE in{number} SET id = id WHERE text > 'a' OR clock IS NULL")).await;
    }
    let compare = "for name in [f'{side}{n}' for side in ('in', 'out') for n in range(len(keys))]:
    found = sorted(d.DeltaTable(name).to_pyarrow_table(engine='datafusion').to_pylist(), key=lambda row: row['id'])
    assert found == rows.to_pylist(), (name, found)
    assert d.DeltaTable(name).to_pyarrow_table(engine='datafusion', filters=[('clock', '>=', time)]).num_rows == 1, name";
    deltalake(&folder, &format!("{rows}{compare}"));
}

/// `deltalake` reads deletion vectors but writes none, so this writes them as the Delta protocol says: the first inline,
/// and the second in a file.
const WITH_DELETIONS: &str = r#"
import base64, struct, uuid, zlib
for start in (0, 100000):
    rows = pa.table({'id': range(start, start + 100000)})
    d.write_deltalake('t', rows, mode='append', configuration={'delta.enableDeletionVectors': 'true'})
B85 = b'0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~'
Z85 = b'0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#'
z85 = lambda data: base64.b85encode(data, pad=True).translate(bytes.maketrans(B85, Z85)).decode()
def bitmap(high, lows):
    roaring = struct.pack(f'<IIHHI{len(lows)}H', 12346, 1, high, len(lows) - 1, 16, *lows)
    return struct.pack('<IQI', 1681511377, 1, 0) + roaring
inline, stored, name = bitmap(0, [0, 5]), bitmap(1, [0, 1, 2]), uuid.UUID(int=7)
with open(f't/deletion_vector_{name}.bin', 'wb') as file:
    file.write(b'\1' + struct.pack('>I', len(stored)) + stored + struct.pack('>I', zlib.crc32(stored)))
vectors = [dict(storageType='i', pathOrInlineDv=z85(inline), sizeInBytes=len(inline), cardinality=2),
           dict(storageType='u', pathOrInlineDv=z85(name.bytes), offset=1, sizeInBytes=len(stored), cardinality=3)]
with open(f't/_delta_log/{2:020}.json', 'w') as log:
    for version, vector in enumerate(vectors):
        [add] = [action['add'] for action in map(json.loads, open(f't/_delta_log/{version:020}.json')) if 'add' in action]
        print(json.dumps({'remove': dict(path=add['path'], dataChange=True, deletionTimestamp=1)}), file=log)
        print(json.dumps({'add': {**add, 'deletionVector': vector}}), file=log)
"#;

async fn deletion_vectors(mode: Mode) {
    let folder = Folder::new(mode).await;
    deltalake(&folder, WITH_DELETIONS);
    let totals = "SELECT count(*), min(id), sum(id) FROM t";
    let sum = (0..200_000_i64).sum::<i64>() - 5 - (165_536..165_539).sum::<i64>();
    assert_eq!(by_deltalake(&folder, "t", totals), [format!("199995 1 {sum}")]);
    assert_eq!(folder.query(totals).await, [format!("199995 1 {sum}")]);
    assert_eq!(folder.query("SELECT count(*) FROM t").await, ["199995"]);
    assert_eq!(folder.query("SELECT id FROM t WHERE id BETWEEN 165535 AND 165539").await, ["165535", "165539"]);
    assert_eq!(folder.metrics("DELETE FROM t WHERE id < 7").await.rows, 5);
    folder.query("OPTIMIZE t").await;
    assert_eq!(by_deltalake(&folder, "t", totals), [format!("199990 7 {}", sum - 16)]);
}

#[test]
fn deleted_rows_are_not_read() {
    LOCAL.run(deletion_vectors);
    CLUSTER.run(deletion_vectors);
}

#[test]
fn deleted_rows_are_not_read_on_a_gpu() {
    GPU.run(deletion_vectors);
}

#[tokio::test]
async fn a_vacuum_keeps_the_files_that_were_replaced_within_its_retention() {
    let folder = Folder::new(LOCAL).await;
    // Versions 1 to 3 each replace the only file. They did so 200, 100 and 10 hours ago.
    let replace = "import json, pathlib, time
d.write_deltalake('t', pa.table({'id': [0]}))
for version, hours in [(1, 200), (2, 100), (3, 10)]:
    d.write_deltalake('t', pa.table({'id': [version]}), mode='overwrite')
    commit = pathlib.Path(f't/_delta_log/{version:020}.json')
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    for action in actions:
        action.get('remove', {})['deletionTimestamp'] = int((time.time() - hours * 3600) * 1000)
    commit.write_text('\\n'.join(map(json.dumps, actions)))";
    deltalake(&folder, replace);
    for (vacuum, oldest) in
        [("RETAIN 201 HOURS", 0), ("", 1), ("RETAIN 101 HOURS", 1), ("RETAIN 99 HOURS", 2), ("RETAIN 9 HOURS", 3)]
    {
        folder.query(&format!("VACUUM t {vacuum}")).await;
        assert_eq!(folder.files("t/*.parquet").len(), 4 - oldest, "{vacuum}");
        let read = format!("FROM read_delta('$DIR/t/', version => {oldest})");
        assert_eq!(folder.query(&read).await, [oldest.to_string()]);
    }
}

#[tokio::test]
async fn a_long_log_gets_checkpoints_and_old_versions_stay_until_a_vacuum() {
    let folder = Folder::new(LOCAL).await;
    deltalake(
        &folder,
        "d.write_deltalake('t', pa.table({'id': [0]}), configuration={'delta.checkpointInterval': '3'})",
    );
    for id in 1..8 {
        folder.query(&format!("INSERT INTO t VALUES ({id})")).await;
    }
    assert_eq!(folder.files("t/_delta_log/*.checkpoint*.parquet").len(), 2);
    folder.query("DELETE FROM t WHERE id < 2").await;
    folder.query("VACUUM t").await;
    assert_eq!(folder.query("SELECT count(*) FROM read_delta('$DIR/t/', version => 4)").await, ["5"]);
    assert_eq!(folder.query("SELECT count(*) FROM read_delta('$DIR/t/', timestamp => '2999-01-01')").await, ["6"]);
    folder.fails_with("FROM read_delta('$DIR/t/', timestamp => '1999-01-01')", &["no version of that time"]).await;
    (0..6).for_each(|version| {
        std::fs::remove_file(folder.path().join(format!("t/_delta_log/{version:020}.json"))).unwrap()
    });
    folder.query("VACUUM t RETAIN 0 HOURS").await;
    assert_eq!(folder.files("t/*.parquet").len(), 6);
    assert_eq!(by_deltalake(&folder, "t", "SELECT sum(id) FROM t"), ["27"]);
    assert_eq!(folder.explain("SELECT * FROM t WHERE id = 5").await.matches(".parquet").count(), 1);
}

#[tokio::test]
async fn a_feature_that_swathe_lacks_is_refused_by_name() {
    let folder = Folder::new(LOCAL).await;
    let write = "rows = pa.table({'id': [1]})
d.write_deltalake('feed', rows, configuration={'delta.enableChangeDataFeed': 'true'})
d.write_deltalake('kept', rows, configuration={'delta.appendOnly': 'true'})
for name in ('checked', 'future'): d.write_deltalake(name, rows)
d.DeltaTable('checked').alter.add_constraint({'positive': 'id > 0'})
protocol = dict(minReaderVersion=3, minWriterVersion=7, readerFeatures=['teleportation'], writerFeatures=['teleportation'])
with open(f'future/_delta_log/{1:020}.json', 'w') as log: print(json.dumps({'protocol': protocol}), file=log)";
    deltalake(&folder, write);
    folder.fails_with("DELETE FROM feed", &["changeDataFeed"]).await;
    folder.fails_with("UPDATE kept SET id = 2", &["appendOnly"]).await;
    folder.fails_with("INSERT INTO checked VALUES (-1)", &["checkConstraints"]).await;
    folder.fails_with("SELECT * FROM future", &["teleportation"]).await;
    assert_eq!(folder.query("SELECT * FROM feed UNION ALL FROM kept UNION ALL FROM checked").await, ["1"; 3]);
}

#[tokio::test]
async fn a_stored_layout_of_version_1_still_spares_a_shuffle() {
    let folder = Folder::new(CLUSTER).await;
    let table = root().join("tests/fixtures/delta_layout_v1");
    let query = format!("SELECT id, count(*) FROM '{}' GROUP BY id", table.display());
    assert_eq!(folder.query(&query).await, ["0 2", "1 2", "2 2"]);
    assert!(folder.explain(&query).await.contains("bucket"), "{}", folder.explain(&query).await);
}
