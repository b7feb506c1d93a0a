"""Tables in and out."""

import datetime

import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import swathe as sw
from swathe import col
from tables import TRIPS, ZONES, assert_same


def test_each_library_goes_in_and_comes_out(session):
    flat = TRIPS.drop_columns("stops")
    for given in (flat, flat.to_reader(50), flat.to_pandas(), pl.DataFrame(flat), duckdb.from_arrow(flat)):
        assert_same(session.from_arrow(given), flat, ordered=True)
    frame = session.from_arrow(flat).filter(col("id") >= 0)
    for taken in (frame.to_pandas(), frame.to_polars(), pl.DataFrame(frame), duckdb.sql("FROM frame"), frame.stream()):
        assert_same(taken, flat, ordered=True)
    empty = frame.filter(col("id") < 0)
    assert empty.to_arrow() == flat.slice(0, 0) == session.from_arrow(flat.slice(0, 0)).to_arrow()


@pytest.mark.parametrize("nullable", [True, False])
def test_the_fields_of_a_null_struct_are_null(session, tmp_path, nullable):
    def struct(name, values, nulls):
        field = pa.field(name, values.type, nullable)
        return pa.StructArray.from_arrays([values], fields=[field], mask=pa.array([at in nulls for at in range(5)]))

    inner = struct("n", pa.array([10, 11, 12, 13, 14]), [2])
    table = pa.table({"id": range(5), "inner": inner, "s": struct("t", struct("n", inner.field(0), []), [3])}).slice(1)
    pq.write_table(table, tmp_path / "t.parquet")
    for frame in (session.from_arrow(table), session.read_parquet(tmp_path / "t.parquet")):
        assert frame.select("inner").unnest("inner").to_arrow()["n"].to_pylist() == [11, None, 13, 14]
        fields = [sw.sql_expr(text) for text in ("s.t.n", "get_field(s, 't', 'n')", "[x.t.n FOR x IN [s]][1]")]
        for field in fields:
            assert frame.select(n=field).to_arrow()["n"].to_pylist() == [11, 12, None, 14]
        assert frame.filter(fields[0].is_null()).select("id").to_dicts() == [{"id": 3}]


def test_slices_of_nested_structs_go_in(local):
    rows = [{"n": n} for n in range(6)]
    columns = {
        "inside": [{"s": row} for row in rows],
        "listed": [[{"s": row}] for row in rows],
        "fixed": pa.array([[row] for row in rows], pa.list_(pa.struct({"n": pa.int64()}), 1)),
        "made": pa.StructArray.from_arrays([pa.array([rows[0], *rows])[1:]], ["s"]),
        "chunked": pa.chunked_array([[0, 1, 2], [3, 4, 5]]),
    }
    for table in (pa.table(columns), pa.table(columns).slice(1, 4)):
        assert local.from_arrow(table).to_dicts() == table.to_pylist()


def test_buffers_are_shared(local):
    values = np.arange(100_000, dtype="f8")
    result = local.from_dict({"x": values}).to_arrow()["x"]
    assert all(np.shares_memory(chunk.to_numpy(), values) for chunk in result.chunks)


def test_pandas_types_and_indexes(session):
    given = pd.DataFrame(
        {
            "kind": pd.Categorical(["b", "a", None, "b"]),
            "n": pd.array([1, None, 3, 4], "Int16"),
            "at": pd.date_range("2024-03-30", periods=4, tz="Europe/Berlin", unit="ns"),
            "took": pd.to_timedelta([1, 2, 3, 4], "s"),
            "day": [datetime.date(2024, 1, 1)] * 4,
        },
        index=[9, 7, 5, 3],
    )
    frame = session.from_pandas(given)
    assert_same(frame, given.reset_index(drop=True), ordered=True)
    assert_same(
        frame.filter(col("kind").str.contains("b")).group_by("kind").agg(col("n").sum()), {"k": ["b"], "n": [5]}
    )
    assert session.from_pandas(given.rename_axis("key")).columns[0] == "key"
    assert session.from_pandas(given.set_axis(list("wxyz"))).to_arrow()["index"].to_pylist() == list("wxyz")


def test_text_from_files_suits_pyarrows_functions(local, tmp_path):
    pq.write_table(pa.table({"a": ["x"], "b": [["y"]]}), tmp_path / "t.parquet")
    result = local.read_parquet(tmp_path / "t.parquet").to_arrow()
    assert pc.utf8_upper(result["a"]).to_pylist() + pc.utf8_upper(pc.list_flatten(result["b"])).to_pylist() == [
        "X",
        "Y",
    ]


def test_a_large_table_keeps_its_order_and_is_worked_on_by_the_workers(session):
    frame = session.from_dict({"i": np.arange(400_000)})
    assert np.array_equal(
        frame.filter(col("i") % 3 == 0).select(col("i") + 1).to_arrow()["i"], np.arange(1, 400_001, 3)
    )
    assert frame.group_by(col("i") % 2).len().to_arrow()["len"].to_pylist() == [200_000] * 2
    assert (session.metrics.stages > 0) == (session.workers > 0)
    assert len(frame.partitioning().rows) == 2


def test_a_file_is_read_in_its_order(session, tmp_path):
    pq.write_table(pa.table({"i": np.arange(600_000)}), tmp_path / "t.parquet", row_group_size=50_000)
    frame = session.read_parquet(tmp_path / "t.parquet").filter(col("i") % 3 == 0).select(col("i") + 1)
    assert np.array_equal(frame.to_arrow()["i"], np.arange(1, 600_001, 3))
    assert frame.head(3).to_arrow()["i"].to_pylist() == [1, 4, 7]


def test_an_endless_result_streams(local):
    reader = local.sql("SELECT value FROM range(1000000000000000)").stream()
    assert reader.read_next_batch()["value"][0].as_py() == 0
    with pytest.raises(sw.ArithmeticFaultError):
        local.sql("SELECT 1 / (value - 50000) FROM range(100000)").stream().read_all()


def test_narwhals_code_gives_what_it_does_on_polars(session):
    def report(trips, zones):
        n, day = nw.col("n"), nw.col("ts").dt.truncate("1d")
        trips = nw.from_native(trips).filter(nw.col("note").str.len_chars() > 1, n > n.mean())
        trips = trips.with_columns(day, running=n.cum_sum().over("zone", order_by="id"), half=n // 2)
        joined = trips.join(nw.from_native(zones), on="zone", how="left").unique(["id"], keep="last", order_by="rate")
        totals = joined.group_by("ts").agg(nw.col("running", "half").sum(), nw.col("rate").n_unique(), nw.len())
        return totals.sort("ts").to_native()

    ours = report(session.from_arrow(TRIPS), session.from_arrow(ZONES))
    assert isinstance(ours, sw.DataFrame)
    assert_same(ours, report(pl.LazyFrame(TRIPS), pl.LazyFrame(ZONES)).collect(), ordered=True)
