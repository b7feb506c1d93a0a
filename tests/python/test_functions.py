"""Python functions on partitions, groups, columns and ranks."""

import datetime
import decimal
import importlib
import os
import signal
import sys
import threading
import time
import types

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import swathe as sw
from swathe import col
from tables import TRIPS, assert_same


def test_map_partitions_takes_closures(trips, duck):
    for factor in (2, 3):
        scaled = trips.repartition(3).map_partitions(
            lambda rows, factor=factor: {
                "id": rows["id"],
                "x": pc.multiply(rows["n"], factor),
                "note": pc.utf8_upper(rows["note"]),
            },
            {"id": int, "note": str, "x": float},
        )
        assert_same(scaled, duck(f"SELECT id, upper(note), n * {factor} FROM trips"), ordered=True)
    assert_same(trips.map_partitions(lambda rows: rows.to_pandas().query("n > 0")), duck("FROM trips WHERE n > 0"))
    places = trips.repartition(2).map_partitions(
        lambda _, at: {"at": [at.index / at.count]}, {"at": float}, with_partition=True
    )
    assert_same(places, {"at": [0, 0.5]})


def test_a_functions_result_is_not_taken_for_the_small_side_of_a_join(local):
    many = local.from_dict({"k": np.arange(300_000) % 10}).map_partitions(lambda rows: rows)
    plan = many.join(local.from_dict({"k": range(10), "v": range(10)}), "k").select(col("v").sum()).explain()
    assert "CollectLeft" in plan and plan.index("TableScan") < plan.index("map_partitions"), plan


def test_map_overlap(trips):
    frame, parts = TRIPS.to_pandas(), trips.repartition(7)
    by_rows = parts.map_overlap(lambda rows: rows.to_pandas()[["fare"]].rolling(3).sum(), 2, 0, {"fare": float})
    np.testing.assert_allclose(by_rows.to_pandas().fare, frame.fare.rolling(3).sum())
    span = datetime.timedelta(hours=9)
    by_time = parts.map_overlap(
        lambda rows: rows.to_pandas().rolling(span, on="ts").fare.max().to_frame(),
        span,
        on="ts",
        schema={"fare": float},
    )
    np.testing.assert_allclose(by_time.to_pandas().fare, frame.rolling(span, on="ts").fare.max())


def test_map_groups_and_reduce(session, trips, duck):
    def ends(rows):
        return {"zone": rows["zone"][:1], "span": [rows["id"][-1].as_py() - rows["id"][0].as_py()]}

    expected = duck("SELECT zone, max(id) - min(id) FROM trips GROUP BY 1")
    assert_same(trips.repartition(3).group_by("zone").map_groups(ends, {"zone": int, "span": int}), expected)
    many = session.from_dict({"id": np.arange(20_000), "zone": np.arange(20_000) % 2500})
    assert_same(
        many.map_groups("zone", ends, {"zone": int, "span": int}), {"zone": range(2500), "span": [17_500] * 2500}
    )

    def total(rows):
        return {"n": [pc.sum(rows["n"]).as_py()]}

    assert_same(trips.repartition(10).reduce(total, total, {"n": int}), duck("SELECT sum(n) FROM trips"))


def test_scalar_functions_in_frames_and_sql(session, trips, duck):
    @sw.udf([float, str], float)
    def Weighed(fares, notes):
        return pc.multiply(fares, pc.utf8_length(notes))

    expected = duck("SELECT zone, sum(n * length(note)) FROM trips GROUP BY 1")
    assert_same(trips.group_by("zone").agg(Weighed("n", "note").sum()), expected)
    session.register_function(Weighed)
    session.register("trips", trips)
    assert_same(session.sql("SELECT zone, sum(WEIGHED(n, note)) FROM trips GROUP BY 1"), expected)
    up, down = (sw.udf([int], int)(lambda ids, by=by: ids.to_numpy() + by) for by in (1, -1))
    assert_same(trips.select(a=up("id").max().over(), b=down("id").max().over()).distinct(), {"a": [300], "b": [298]})


def test_spmd(session):
    def program(rank):
        [block] = rank.partition.blocks()
        rank.send((rank.rank + 1) % rank.size, {"from": [rank.rank]})
        sender = rank.recv((rank.rank - 1) % rank.size)["from"][0].as_py()
        total = rank.all_reduce(pc.sum(block.rows["i"]).as_py())
        greatest = rank.all_reduce(np.array([rank.rank, -rank.rank]), "max").to_pylist()
        rank.barrier()
        gathered = rank.broadcast(1, {"n": [len(rank.gather(1, block.rows))]})["n"][0].as_py()
        return {"facts": [[block.start, block.before.num_rows, sender, total, *greatest, gathered]]}

    frame = session.from_dict({"i": range(9)}).repartition(sw.Map.block(3).overlap(1, 0))
    facts = frame.spmd(program, {"facts": pa.list_(pa.int64())}).to_arrow()["facts"].to_pylist()
    assert facts == [[3 * rank, min(rank, 1), (rank - 1) % 3, 36, 2, 0, 3] for rank in range(3)]
    with pytest.raises(sw.UserFunctionError, match="(?s)rank 1.*ZeroDivisionError"):
        frame.spmd(lambda rank: 1 / (rank.rank - 1) and rank.barrier()).to_arrow()


def test_calls_run_at_the_same_time_in_processes_of_their_own(session, tmp_path):
    def meet(rows):
        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 90
        while len(list(tmp_path.iterdir())) < 2:
            assert time.monotonic() < deadline, "the other call never started"
            time.sleep(0.01)
        return {"pid": [os.getpid()]}

    pids = session.from_dict({"i": [1, 2]}).repartition(2).map_partitions(meet, {"pid": int}).to_arrow()["pid"]
    assert len({os.getpid(), *pids.to_pylist()}) == 3


def test_an_exception_comes_back_with_its_traceback_and_partition(trips):
    def fragile(rows):
        if rows["id"][0].as_py() == 200:
            raise KeyError("no such thing")
        return rows

    with pytest.raises(sw.UserFunctionError) as caught:
        trips.repartition(3).map_partitions(fragile).to_arrow()
    for part in ("'fragile', in partition 2", "Traceback", "test_functions.py", 'raise KeyError("no such thing")'):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda rows: os.kill(os.getpid(), signal.SIGKILL), "crashed or exited.*SIGKILL"),
        (lambda rows: os._exit(3), "crashed or exited.*3"),
        (lambda rows: sys.exit(4), "SystemExit: 4"),
        (lambda rows: input(), "EOFError"),
        (lambda rows: None, "must return a table"),
        (lambda rows: {"other": [1]}, "returned the columns"),
        (lambda rows: {"id": ["1"]}, "returned string in id"),
        (lambda rows: {"id": [1.5]}, "truncated"),
    ],
)
def test_a_function_that_goes_wrong_says_how_and_the_session_goes_on(trips, function, cause):
    with pytest.raises(sw.UserFunctionError, match=cause):
        trips.map_partitions(function, {"id": int}).to_arrow()
    assert trips.map_partitions(lambda rows: rows).count() == 300


def test_nested_results_are_checked_too(local):
    frame, point = local.sql("SELECT 1"), pa.struct([("x", pa.int32()), ("y", pa.float64())])
    assert frame.map_partitions(lambda _: {"v": [{"y": 1, "x": 2}]}, {"v": point}).to_dicts() == [
        {"v": {"x": 2, "y": 1}}
    ]
    for value, kind in [({"x": 1, "z": 2}, point), (["1"], pa.list_(pa.int64()))]:
        with pytest.raises(sw.UserFunctionError, match="declares"):
            frame.map_partitions(lambda _, value=value: {"v": [value]}, {"v": kind}).to_arrow()


@pytest.mark.parametrize(
    ("nested", "kind"),
    [
        (lambda x: x, lambda kind: kind),
        (lambda x: [None, x], pa.list_),
        (lambda x: {"x": x}, lambda kind: pa.struct({"x": kind})),
        (lambda x: [("k", x)], lambda kind: pa.map_(pa.string(), kind)),
    ],
)
def test_floats_become_decimals_only_if_no_places_are_lost(local, nested, kind):
    def returned(x):
        values = pa.array([nested(0.125), None, nested(x)], kind(pa.float64()))
        cents = local.sql("SELECT 1").map_partitions(lambda _: {"v": values[1:]}, {"v": kind(pa.decimal128(9, 2))})
        return cents.to_arrow()["v"].to_pylist()

    assert returned(0.1 + 0.2) == [None, nested(decimal.Decimal("0.30"))]
    with pytest.raises(sw.UserFunctionError, match="too few places"):
        returned(0.304)


def test_what_cannot_be_sent_or_loaded_is_named(trips, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(sw.InvalidInputError, match="lock"):
        trips.map_partitions(lambda rows: lock and rows)
    module = types.ModuleType("only_here")
    monkeypatch.setitem(sys.modules, "only_here", module)
    with pytest.raises(sw.UserFunctionError, match="needs the module 'only_here'"):
        trips.map_partitions(lambda rows: module and rows).to_arrow()
    monkeypatch.setattr("swathe._pickling._versions", lambda: "Python 3.99")
    with pytest.raises(sw.UserFunctionError, match=rf"3\.99.*is Python 3\.{sys.version_info.minor}"):
        trips.map_partitions(lambda rows: rows).to_arrow()


def test_a_module_that_is_edited_during_a_call_is_imported_again(trips, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "own_rates.py"
    file.write_text("RATE = 1\n")

    def rate_then_edit(_):
        rate = importlib.import_module("own_rates").RATE
        time.sleep(0.05)
        file.write_text("RATE = 22\n")
        return {"v": [rate]}

    # Each worker has interpreters of its own, and the calls may go to either.
    found = [trips.map_partitions(rate_then_edit, {"v": int}).to_dicts() for _ in range(4)]
    assert found == [[{"v": rate}] for rate in (1, 22, 22, 22)]


def test_a_module_that_is_edited_is_imported_again(trips, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for version in (1, 22):
        (tmp_path / "own_steps.py").write_text(f"def step(rows):\n    return {{'v': [{version}]}}\n")
        sys.modules.pop("own_steps", None)
        importlib.invalidate_caches()
        step = importlib.import_module("own_steps").step
        assert trips.map_partitions(step, {"v": int}).to_dicts() == [{"v": version}]
