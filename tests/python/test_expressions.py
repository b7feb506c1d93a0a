"""Each expression beside the SQL that DuckDB has for it, or beside Python's own operators."""

import datetime
import decimal
import functools
import operator

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import swathe as sw
from swathe import col
from tables import TRIPS, assert_same, rows

n, fare, note, ts, stops = map(col, ["n", "fare", "note", "ts", "stops"])

SCALARS = [
    (n / 4, "n / 4"),
    (3 - n * 2, "3 - n * 2"),
    (np.float64(2) * -fare, "2 * -fare"),
    (abs(n) ** 2, "abs(n) ** 2"),
    (n & 6 | 1, "n & 6 | 1"),
    ((n > 0) & (fare < 9) | ~(note == "a.b"), "n > 0 AND fare < 9 OR NOT note = 'a.b'"),
    ((n > 0) ^ (fare < 9), "(n > 0) <> (fare < 9)"),
    (note + "'; --", "note || '''; --'"),
    (n.is_in([1, 2, None]), "n IN (1, 2)"),
    (n.is_in(np.arange(3)), "n IN (0, 1, 2)"),
    (n.is_between(0, 5, "left"), "n >= 0 AND n < 5"),
    (n.eq_missing(None), "n IS NULL"),
    (n.replace({1: 100, None: -100}), "CASE WHEN n = 1 THEN 100 ELSE coalesce(n, -100) END"),
    (n.clip(-3, 3), "CASE WHEN n IS NOT NULL THEN greatest(least(n, 3), -3) END"),
    (fare.fill_null(0).floor(), "floor(coalesce(fare, 0))"),
    ((abs(fare) + 1).log(2) + abs(fare).sqrt(), "log2(abs(fare) + 1) + sqrt(abs(fare))"),
    (n.cast(str), "n::VARCHAR"),
    (note.cast("int32", strict=False), "TRY_CAST(note AS INT)"),
    (n.cast(pa.decimal128(9, 2)) * 0.1, "n::DECIMAL(9, 2) * 0.1"),
    (
        sw.when(n > 5).then(sw.lit("big")).when(n > 0).then("note"),
        "CASE WHEN n > 5 THEN 'big' WHEN n > 0 THEN note END",
    ),
    (sw.coalesce("n", "zone", 0) + sw.max_horizontal("n", "id"), "coalesce(n, zone, 0) + greatest(n, id)"),
    (sw.concat_str("note", "n", separator="-"), "note || '-' || n"),
    (sw.concat_str("note", "n", separator="-", ignore_nulls=True), "concat_ws('-', note, n)"),
    (sw.struct("n", b=fare).struct.field("b"), "fare"),
    (sw.call("levenshtein", note, "late"), "levenshtein(note, 'late')"),
    (sw.sql_expr("id % $1 + length($2)", 3, note), "id % 3 + length(note)"),
    (note.str.len_chars() + note.str.len_bytes(), "length(note) + strlen(note)"),
    (note.str.strip_chars().str.to_uppercase(), "upper(trim(note))"),
    (note.str.contains("a.b|^x"), "regexp_matches(note, 'a.b|^x')"),
    (note.str.contains(".", literal=True), "contains(note, '.')"),
    (note.str.starts_with("it'") | note.str.ends_with("h"), "note LIKE 'it''%' OR note LIKE '%h'"),
    (note.str.replace(r"(\d+)", r"<\1>"), r"regexp_replace(note, '(\d+)', '<\1>')"),
    (note.str.replace(".", "$1", literal=True), r"regexp_replace(note, '\.', '$1')"),
    (note.str.replace_all(r"\d", "#"), r"regexp_replace(note, '\d', '#', 'g')"),
    (note.str.extract(r"y(\d+)"), r"nullif(regexp_extract(note, 'y(\d+)', 1), '')"),
    (note.str.slice(1, 2) + note.str.slice(-2), "note[2:3] || right(note, 2)"),
    (note.str.split(" "), "string_split(note, ' ')"),
    (note.str.pad_start(4, "0"), "CASE WHEN length(note) < 4 THEN lpad(note, 4, '0') ELSE note END"),
    (ts.dt.strftime("%d/%m/%Y").str.to_date("%d/%m/%Y"), "ts::DATE"),
    (ts.dt.year() * 100 + ts.dt.week(), "year(ts) * 100 + week(ts)"),
    (ts.dt.weekday(), "isodow(ts)"),
    (ts.dt.microsecond(), "microsecond(ts) % 1000000"),
    (ts.dt.epoch("ms"), "epoch_us(ts) // 1000"),
    (ts.dt.truncate("1mo"), "date_trunc('month', ts)::TIMESTAMP"),
    (ts.dt.truncate("15m"), "time_bucket(INTERVAL 15 MINUTE, ts)"),
    (ts.dt.date().dt.truncate("1w"), "date_trunc('week', ts)::DATE"),
    (ts.dt.offset_by("-1q"), "ts - INTERVAL 3 MONTH"),
    (ts + datetime.timedelta(hours=36), "ts + INTERVAL 36 HOUR"),
    (ts.dt.date() - datetime.timedelta(days=2), "ts::DATE - INTERVAL 2 DAY"),
    (ts > datetime.date(2023, 11, 20), "ts > DATE '2023-11-20'"),
    ((ts - datetime.datetime(2023, 11, 1)).dt.total_hours(), "(epoch_us(ts) - 1698796800000000) // 3600000000"),
    ((ts - datetime.datetime(2023, 11, 1)) / datetime.timedelta(days=1), "(epoch_us(ts) - 1698796800000000) / 864e8"),
    (stops.list.len(), "len(stops)"),
    (stops.list.get(1) + stops.list.last(), "stops[2] + stops[-1]"),
    (stops.list.contains(2), "list_contains(stops, 2)"),
    (stops.list.sort(descending=True), "list_reverse_sort(stops)"),
    (stops.list.slice(1, 1), "stops[2:2]"),
    (stops.list.max() + stops.list.mean(), "list_max(stops) + list_avg(stops)"),
]
AGGREGATES = [
    (n.sum(), "sum(n)"),
    (n.cast(float).sum(), "sum(n)"),
    ((n > 0).sum(), "sum((n > 0)::INT)"),
    (fare.mean(), "avg(fare)"),
    (n.sum() / n.count() + sw.len(), "avg(n) + count(*)"),
    (note.max(), "max(note)"),
    (n.median(), "median(n)"),
    (fare.quantile(0.3), "quantile_cont(fare, 0.3)"),
    (fare.std() + fare.var(0), "stddev(fare) + var_pop(fare)"),
    (n.null_count(), "count(*) - count(n)"),
    (note.n_unique(), "count(DISTINCT note) + max((note IS NULL)::INT)"),
    ((n > 18).any() | (n > -19).all(), "bool_or(n > 18) OR bool_and(n > -19)"),
    (sw.corr("n", "fare"), "corr(n, fare)"),
    (n.first(), "first(n ORDER BY id)"),
    (note.last(), "last(note ORDER BY id)"),
]
BY_ID = "PARTITION BY zone ORDER BY id"
WINDOWS = [
    (fare - fare.mean(), "fare - avg(fare) OVER ()"),
    ((n / n.max()).over("zone"), "n / max(n) OVER (PARTITION BY zone)"),
    (
        n.sum().over("zone") + n.cast(pa.int8()).cast(bool).cast(int).sum().over("zone"),
        "sum(n + (n <> 0)::INT) OVER (PARTITION BY zone)",
    ),
    (n.sum().over("zone", order_by="id"), f"sum(n) OVER ({BY_ID})"),
    (n.first().over("zone"), f"first_value(n) OVER ({BY_ID})"),
    (sw.row_number().over("zone", order_by=col("id").desc()) - 1, f"row_number() OVER ({BY_ID} DESC) - 1"),
    (n.rank("dense"), "CASE WHEN n IS NOT NULL THEN dense_rank() OVER (ORDER BY n) END"),
    (n.cum_sum().over("zone"), f"CASE WHEN n IS NOT NULL THEN sum(n) OVER ({BY_ID}) END"),
    (n.shift(-2).over("zone", order_by="ts"), f"lead(n, 2) OVER ({BY_ID})"),
    (n.diff().over("zone"), f"n - lag(n) OVER ({BY_ID})"),
    (n.fill_forward().over("zone"), f"last_value(n IGNORE NULLS) OVER ({BY_ID})"),
    (n.rolling_mean(3, min_samples=1).over("zone"), f"avg(n) OVER ({BY_ID} ROWS 2 PRECEDING)"),
]


def check(make, cases, expected):
    ours = make([expr.alias(f"c{at}") for at, (expr, _) in enumerate(cases)]).to_arrow()
    theirs = expected(", ".join(sql for _, sql in cases))
    for at, (_, sql) in enumerate(cases, 1):
        assert sorted(rows(ours.select([0, at])), key=repr) == sorted(rows(theirs.select([0, at])), key=repr), sql


def test_scalars(trips, duck):
    check(lambda all: trips.select("id", all), SCALARS, lambda all: duck(f"SELECT id, {all} FROM trips"))


def test_aggregates(trips, duck):
    check(trips.group_by("zone").agg, AGGREGATES, lambda all: duck(f"SELECT zone, {all} FROM trips GROUP BY 1"))
    check(lambda all: trips.select(sw.len(), all), AGGREGATES, lambda all: duck(f"SELECT count(*), {all} FROM trips"))


def test_windows(trips, duck):
    check(lambda all: trips.select("id", all), WINDOWS, lambda all: duck(f"SELECT id, {all} FROM trips"))


def test_ordered_operations_agree_with_pandas(trips):
    frame = TRIPS.to_pandas()
    x, span = frame.fare, datetime.timedelta(hours=5)
    cases = [
        (fare.cum_sum(), x.cumsum()),
        (fare.cum_max(), x.cummax()),
        (fare.shift(3), x.shift(3)),
        ((fare * 2).diff(), (x * 2).diff()),
        (fare.fill_backward(), x.bfill()),
        (fare.rolling_sum(4), x.rolling(4).sum()),
        (fare.rolling_max(4, min_samples=2, center=True), x.rolling(4, min_periods=2, center=True).max()),
        (fare.rolling_mean(span, by="ts"), frame.rolling(span, on="ts").fare.mean()),
    ]
    ours = trips.repartition(5).select(expr.alias(str(at)) for at, (expr, _) in enumerate(cases)).to_pandas()
    for at, (_, theirs) in enumerate(cases):
        np.testing.assert_allclose(ours[str(at)], theirs, atol=1e-9)
    # One group is the whole frame, so a window has the same rows with `over`.
    centred = fare.rolling_max(4, min_samples=2, center=True).over(col("id") * 0)
    np.testing.assert_allclose(trips.select("id", centred).sort("id").to_pandas().fare, cases[6][1])


def test_windows_inside_others_agree_with_polars(trips):
    def cases(col):
        n, fare = col("n"), col("fare")
        rows = {
            "a": n.shift().cum_sum().over("zone"),
            "b": (fare - fare.min()).cum_sum(),
            "c": (n - n.max()).min().over("zone"),
            "d": n.diff(),
            "e": n.shift().rank("min"),
        }
        return rows, {"a": (fare - fare.mean()).pow(2).sum(), "b": n.diff().mean(), "c": n.first()}

    (rows, groups), (their_rows, their_groups), theirs = cases(col), cases(pl.col), pl.DataFrame(TRIPS)
    assert_same(trips.with_columns(**rows), theirs.with_columns(**their_rows))
    assert_same(trips.filter(rows["a"] > 0), theirs.filter(their_rows["a"] > 0))
    assert_same(trips.group_by("zone").agg(**groups), theirs.group_by("zone").agg(**their_groups))
    assert_same(trips.select(**groups), theirs.select(**their_groups))
    assert_same(trips.select(sw.sql_expr("sum(n)")), theirs.select(pl.sum("n")))


@pytest.mark.parametrize("method", ["average", "min", "max", "dense", "ordinal"])
def test_ranks_agree_with_pandas(local, method):
    ours = local.from_arrow(TRIPS).select("id", n.rank(method, descending=True).over("zone")).sort("id").to_pandas()
    groups = TRIPS.to_pandas().groupby("zone", dropna=False).n
    np.testing.assert_allclose(ours.n, groups.rank(method.replace("ordinal", "first"), ascending=False))


def test_division_is_pythons(local):
    for numbers in ([-7, -6, -1, 1, 3, 7], [-7.5, -2.0, 0.1, 0.5, 2.0, 7.0]):
        pairs = [(a, b) for a in numbers for b in numbers]
        frame = local.from_dict({"a": [a for a, _ in pairs], "b": [b for _, b in pairs]})
        a, b = col("a"), col("b")
        ours = frame.select(x=a / b, y=a // b, z=a % b).to_arrow()
        assert [tuple(row.values()) for row in ours.to_pylist()] == [(a / b, a // b, a % b) for a, b in pairs]


def test_floor_division_of_decimals_is_exact(local):
    frame = local.from_dict({"a": [decimal.Decimal(1_999_999), decimal.Decimal(-1)]})
    assert frame.select(col("a") // 1_000_000).to_dicts() == [{"a": 1}, {"a": -1}]


def test_literals_keep_their_values(local):
    values = [
        None,
        True,
        -(2**63),
        2**64,
        0.1,
        float("inf"),
        "a'b\\n\x00$1",
        b"\x00\xff",
        decimal.Decimal("-1.50"),
        [1, None],
        datetime.date(1, 1, 1),
        datetime.time(1, 2, 3, 4),
        datetime.timedelta(-1, 5),
        np.int32(4),
        pd.Timestamp("2020-01-01 00:00:00.000000001"),
        np.datetime64("2020-01-02"),
        datetime.datetime(2024, 2, 29, 1, tzinfo=datetime.UTC),
    ]
    for value in values:
        assert local.sql("SELECT ? AS v", [value]).to_dicts() == [{"v": value}]
        assert local.sql("SELECT 1").select(v=sw.coalesce(sw.lit(value), sw.lit(value))).to_dicts() == [{"v": value}]


def test_names_are_never_sql(local):
    names = ['a"b', "Fare Amount", "t.x", "$1", "x", "X", "1; DROP TABLE t"]
    frame = local.from_dict({name: [at] for at, name in enumerate(names)})
    assert frame.select(col(name) + 1 for name in names).to_dicts() == [{name: at + 1 for at, name in enumerate(names)}]
    assert local.from_dict({"Fare": [2]}).alias("t").select(y=col("fare") * col("t.FARE")).to_dicts() == [{"y": 4}]


def test_long_expressions_run_and_longer_ones_are_refused(local):
    frame = local.from_dict({"n": [1]})
    assert frame.select(functools.reduce(operator.add, [n] * 60)).to_dicts() == [{"n": 60}]
    with pytest.raises(sw.LimitExceededError):
        functools.reduce(operator.add, [n] * 5000)
    with pytest.raises(sw.LimitExceededError):
        functools.reduce(lambda x, _: x + x, range(64), n)
    with pytest.raises(sw.LimitExceededError):
        frame.select(functools.reduce(lambda x, _: x % 7, range(40), n))


def test_mistakes_are_named(local):
    frame = local.from_arrow(TRIPS)
    with pytest.raises(TypeError, match="&"):
        frame.filter(0 < n < 3)
    with pytest.raises(sw.InvalidInputError, match="fare"):
        frame.group_by("zone").agg(n.sum() + fare)
    with pytest.raises(sw.InvalidInputError, match="make a column"):
        frame.sort(n - n.mean())
    with pytest.raises(sw.InvalidInputError, match="alias"):
        frame.with_columns(n + 1, n + 2)
    with pytest.raises(sw.InvalidInputError, match="name of a function"):
        sw.call("abs(1) + abs", n)
    assert_same(frame.filter(n == n.max()).select("n").distinct(), {"n": [19]})
