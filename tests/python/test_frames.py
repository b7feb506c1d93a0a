"""Frames beside DuckDB and pandas, in one process and on workers."""

import datetime
import random

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
import swathe as sw
from deltalake import DeltaTable
from swathe import col
from tables import TRIPS, ZONES, assert_same


def test_choosing_rows_and_columns(trips, duck):
    chosen = (
        trips.filter(col("fare") > 5, col("n").is_not_null()).with_columns(n=col("zone"), zone=col("n")).drop("stops")
    )
    chosen = chosen.rename({"id": "note", "note": "id"}).fill_null("id", "?").slice(3, 40)
    expected = (
        "SELECT id, n, zone, fare, coalesce(note, '?'), ts FROM trips WHERE fare > 5 AND n IS NOT NULL ORDER BY id"
    )
    assert chosen.columns == ["note", "zone", "n", "fare", "id", "ts"]
    assert_same(chosen, duck(expected + " LIMIT 40 OFFSET 3"), ordered=True)
    by = trips.sort("zone", col("fare").desc(), "id").select("id")
    assert_same(by, duck("SELECT id FROM trips ORDER BY zone NULLS LAST, fare DESC NULLS FIRST, id"), ordered=True)
    assert_same(
        trips.drop_null(["n", "note"]).select("n", "note").distinct(),
        duck("SELECT DISTINCT n, note FROM trips WHERE n + length(note) IS NOT NULL"),
    )
    mixed = trips.select(x="n").union(trips.select(x="fare"))
    assert mixed.schema.types == [pa.float64()]
    assert_same(mixed, duck("SELECT n FROM trips UNION ALL SELECT fare FROM trips"))
    assert trips.drop_duplicates("zone").count() == 10
    assert sw.concat([trips, trips.select(reversed(trips.columns)), trips]).count() == 900


def test_expressions_for_several_columns(trips, duck):
    numbers = trips.select("zone", "n", **{"a.b": "fare"})
    assert_same(numbers.group_by("zone").sum(), duck("SELECT zone, sum(n), sum(fare) FROM trips GROUP BY 1"))
    others = numbers.group_by("zone").agg(sw.exclude("zone", "n").sum())
    assert_same(others, duck("SELECT zone, sum(fare) FROM trips GROUP BY 1"))
    assert_same(numbers.select(sw.all().max()), duck("SELECT max(zone), max(n), max(fare) FROM trips"))
    assert_same(
        numbers.filter(sw.exclude("zone") > 3), duck("SELECT zone, n, fare FROM trips WHERE n > 3 AND fare > 3")
    )
    both = col("n", "a.b")
    centred = numbers.with_columns((both - both.mean().over("zone")).name.suffix("_c"), (0 - both).name.prefix("-"))
    assert centred.columns == ["zone", "n", "a.b", "n_c", "a.b_c", "-n", "-a.b"]
    expected = "SELECT zone, n, fare, n - avg(n) OVER w, fare - avg(fare) OVER w, -n, -fare FROM trips"
    assert_same(centred, duck(expected + " WINDOW w AS (PARTITION BY zone)"))
    assert_same(
        numbers.select("*", total=sw.sum_horizontal(both)),
        duck("SELECT zone, n, fare, coalesce(n, 0) + coalesce(fare, 0) FROM trips"),
    )
    packed = trips.select("id", s=sw.struct("n", "note"), z="zone").unnest("s")
    assert packed.columns == ["id", "n", "note", "z"]
    assert_same(packed, duck("SELECT id, n, note, zone FROM trips"))
    for wrong, cause in [
        (lambda: numbers.with_columns(x=both), "would be called 'x'"),
        (lambda: numbers.select(both + sw.all()), "two different selections"),
        (lambda: numbers.select(sw.exclude("zome")), "no column 'zome'"),
        (lambda: numbers.sort(both), "several columns"),
        (lambda: sw.coalesce(sw.all()), "name the columns"),
        (lambda: numbers.unnest("n"), "struct column"),
    ]:
        with pytest.raises(sw.Error, match=cause):
            wrong()


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti", "cross"])
def test_joins(session, trips, duck, how):
    zones = session.from_arrow(ZONES).rename({"zone": "code"})
    keys = {} if how == "cross" else {"left_on": "zone", "right_on": "code"}
    joined = trips.select("id", "zone", "note").join(zones, how=how, **keys, suffix="2")
    columns = {"semi": "id, zone, t.note", "anti": "id, zone, t.note", "cross": "id, t.zone, t.note, z.*"}
    using = "" if how == "cross" else "USING (zone)"
    assert_same(
        joined,
        duck(f"SELECT {columns.get(how, 'id, zone, t.note, z.note, rate')} FROM trips t {how} JOIN zones z {using}"),
    )


def test_joins_on_conditions_and_on_time(session, trips, duck):
    pairs = trips.alias("a").join_on(trips.alias("b"), col("a.id") == col("b.id") + 1, col("a.n") > col("b.n"))
    expected = duck("SELECT a.id, b.n FROM trips a JOIN trips b ON a.id = b.id + 1 AND a.n > b.n")
    assert_same(pairs.select("a.id", "b.n"), expected)
    left, right = TRIPS.select(["id", "ts"]), TRIPS.select(["ts", "fare"]).take(list(range(0, 300, 7)))
    span = datetime.timedelta(hours=4)
    ours = session.from_arrow(left).join_asof(session.from_arrow(right), "ts", strategy="nearest", tolerance=span)
    assert_same(ours, pd.merge_asof(left.to_pandas(), right.to_pandas(), on="ts", direction="nearest", tolerance=span))


def test_reshaping_and_summaries(trips, duck):
    wide = trips.filter(col("zone") < 2).pivot("zone", index="note", values=col("n").sum() / 2)
    sums = "sum(n) FILTER (zone = 0) / 2, sum(n) FILTER (zone = 1) / 2"
    assert_same(wide, duck(f"SELECT note, {sums} FROM trips WHERE zone < 2 GROUP BY 1"))
    assert_same(
        trips.select("id", "n", "zone").unpivot(["n", "zone"]),
        duck("SELECT id, 'n', n FROM trips UNION ALL SELECT id, 'zone', zone FROM trips"),
    )
    assert_same(trips.select("id", "stops").explode("stops").drop_null(), duck("SELECT id, unnest(stops) FROM trips"))
    assert_same(trips.value_counts("note"), duck("SELECT note, count(*) FROM trips GROUP BY 1"))
    assert_same(trips.group_by(odd=col("id") % 2).len(), {"odd": [0, 1], "len": [150, 150]})
    fares = TRIPS["fare"].to_pandas()
    assert trips.quantiles("fare", [0.1, 0.5]) == pytest.approx(list(fares.quantile([0.1, 0.5])))
    assert trips.describe().to_pandas().set_index("statistic").fare["std"] == pytest.approx(fares.std())


STEPS = [
    (lambda f: f.with_columns(a=col("b") + 1, b=col("a")), "SELECT id, b + 1 AS a, a AS b FROM t"),
    (lambda f: f.with_columns(col("a") * 2), "SELECT id, a * 2 AS a, b FROM t"),
    (lambda f: f.filter(col("a") >= col("b") - 3), "SELECT * FROM t WHERE a >= b - 3"),
    (lambda f: f.rename({"a": "b", "b": "a"}), "SELECT id, b AS a, a AS b FROM t"),
    (lambda f: f.with_columns(col("a").max().over("b")), "SELECT id, max(a) OVER (PARTITION BY b) AS a, b FROM t"),
    (
        lambda f: f.filter(col("id") > col("id").min().over("a")),
        "SELECT * FROM t QUALIFY id > min(id) OVER (PARTITION BY a)",
    ),
    (
        lambda f: f.group_by(a="b").agg(col("id").min(), b=col("a").sum() % 7),
        "SELECT min(id) AS id, t.b AS a, (sum(t.a) % 7 + 7) % 7 AS b FROM t GROUP BY t.b",
    ),
    (
        lambda f: f.join(f.select("id", c="a"), "id").select("id", "b", a="c").distinct(),
        "SELECT DISTINCT l.id, r.a, l.b FROM t l JOIN t r USING (id)",
    ),
    (
        lambda f: f.union(f.with_columns(col("id") + 1000, a=0)),
        "SELECT * FROM t UNION ALL SELECT id + 1000, 0, b FROM t",
    ),
    (lambda f: f.sort("id", "a", "b").limit(30), "SELECT * FROM t ORDER BY id, a, b LIMIT 30"),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_of_steps(session, seed, tmp_path):
    """The steps reuse three names, which an optimiser could take for one another."""
    table = TRIPS.select(["id", "zone", "n"]).rename_columns(["id", "a", "b"]).slice(0, 60)
    frame, database = session.from_arrow(table), duckdb.connect()
    if seed % 2:
        frame.write_parquet(tmp_path / "t")
        frame = session.read_parquet(tmp_path / "t")
    for step, sql in random.Random(seed).choices(STEPS, k=5):
        frame, table = step(frame), database.register("t", table).sql(sql).to_arrow_table()
    assert_same(frame.select("id", "a", "b"), table)


def test_layouts(trips):
    assert trips.repartition(4).partitioning().rows == [75] * 4
    hashed = trips.repartition(sw.Layout.hash("zone", 3)).persist()
    keys = [set(part["zone"].to_pylist()) for part in hashed.collect_partitions()]
    assert hashed.partitioning().hashed_by == ["zone"] and sum(map(len, keys)) == 10
    divided = trips.repartition(sw.Layout.divided("id", {"id": [10, 200]})).partitioning()
    assert divided.rows == [10, 190, 100] and divided.divisions.to_pydict() == {"id": [10, 200]}
    assert trips.repartition(sw.Layout.range(col("id").desc(), 2)).collect_partitions()[0]["id"][0].as_py() == 299
    cyclic = sw.Map.block_cyclic(3, 4).overlap(1, 0)
    assert trips.repartition(cyclic).partitioning().map == cyclic and cyclic.rank_of(17, 300) == 17 // 4 % 3
    assert trips.with_row_index().filter(col("index") == col("id")).count() == 300


def test_sql_with_parameters(session, duck):
    session.register("trips", TRIPS)
    expected = duck("SELECT id FROM trips WHERE note = 'it''s' AND n > -3")
    assert_same(session.sql("SELECT id FROM trips WHERE note = ? AND n > ?", ["it's", -3]), expected)
    assert_same(session.sql("SELECT id FROM trips WHERE note = $note AND n > $n", {"note": "it's", "n": -3}), expected)
    assert session.sql("SELECT count(*) AS n FROM trips WHERE note = $1", ["' OR true --"]).to_dicts() == [{"n": 0}]
    with pytest.raises(sw.InvalidInputError, match=r"\$other"):
        session.sql("SELECT $n", {"n": 1, "other": 2})
    assert session.execute("CREATE OR REPLACE TABLE few AS FROM trips LIMIT 3; DELETE FROM few").rows == 3
    assert {"few", "trips"} <= set(session.table_names()) and session.table("few").count() == 0


def test_writing_and_reading(session, trips, tmp_path):
    flat = trips.select("id", "zone", "fare")
    summary = flat.write_parquet(tmp_path / "p", partition_by=["zone"], sort_by=col("id").desc(), compression="zstd")
    assert (summary.rows, summary.files) == (300, 10)
    assert_same(duckdb.sql(f"SELECT id, zone, fare FROM '{tmp_path}/p/*/*.parquet'"), flat)
    with pytest.raises(sw.AlreadyExistsError):
        flat.write_parquet(tmp_path / "p")
    flat.write_parquet(tmp_path / "p", mode="append")
    assert session.read_parquet(tmp_path / "p").count() == 600
    flat.write_csv(tmp_path / "t.csv", delimiter=";", null="NA")
    assert_same(pd.read_csv(tmp_path / "t.csv", sep=";"), flat)
    read = session.read_csv(tmp_path / "t.csv", null_values="NA", types={"id": "VARCHAR"})
    assert_same(read, flat.cast({"id": str}))
    flat.write_json(tmp_path / "t.jsonl")
    assert_same(session.read_json(tmp_path / "t.jsonl"), pd.read_json(tmp_path / "t.jsonl", lines=True))


def test_changing_a_table(session, tmp_path):
    tmp_path /= "table"
    session.from_dict({"id": [1, 2, 3], "v": ["a", "b", "c"]}).write_delta(tmp_path)
    table, source = session.stored_table(tmp_path), session.from_dict({"id": [2, 3, 4], "v": ["x", None, "z"]})
    merge = table.merge(source, "id").when_matched_delete(col("source.v").is_null())
    assert (
        merge.when_matched_update({"v": col("target.v") + col("source.v")}).when_not_matched_insert_all().execute() == 3
    )
    assert table.update({"v": "id"}, col("id") // 2 == 2) == 1 and table.delete(col("v").str.starts_with("a")) == 1
    table.add_column("extra", float)
    table.optimize()
    expected = {"id": [2, 4], "v": ["bx", "id"], "extra": pa.nulls(2)}
    assert_same(DeltaTable(tmp_path).to_pyarrow_table(), expected)
    assert_same(session.read_delta(tmp_path, datetime.datetime(2200, 1, 1)), expected)
    assert session.read_delta(tmp_path, 0).count() == 3
