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
