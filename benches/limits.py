"""Measures how Swathe holds its memory limit, how its time grows with a statement's size, and what a loss costs.

`memory` runs work that is several times larger than the limit, checks each answer against DuckDB's, and gives the peak
of resident memory in one process and in each of two workers.
`growth` runs statements at a size and at ten times that.
`recovery` times a statement on four workers, and again with one of them killed at 70% of that time.
"""

import argparse
import csv
import io
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb

LIMIT_MB = 300
TEXTS = "SELECT range AS id, repeat(md5(CAST(range AS VARCHAR)), 2048) AS text FROM range(20000)"
NUMBERS = "(SELECT range * 7919 % 40000003 AS x FROM range(40000000)) n"
RUNS = 5
SEVERAL_STAGES = """
SELECT count(*), sum(n), sum(parts) FROM (
  SELECT o_custkey, sum(n) AS n, count(DISTINCT l_partkey) AS parts FROM (
    SELECT l_orderkey, l_partkey, count(*) AS n
    FROM (SELECT DISTINCT l_orderkey, l_partkey, l_comment FROM lineitem) d GROUP BY 1, 2
  ) l JOIN orders ON o_orderkey = l_orderkey GROUP BY 1
) c"""


@dataclass(frozen=True)
class Work:
    name: str
    # The last statement gives one row of numbers.
    sql: str


def summed(query: str, *columns: str) -> str:
    return f"SELECT count(*), {', '.join(f'sum({column})' for column in columns)} FROM ({query}) q"


def windowed(name: str, call: str) -> Work:
    return Work(name, summed(f"SELECT {call} AS w FROM {NUMBERS}", "CAST(w AS DOUBLE)"))


MEMORY = [
    Work(
        "Ordered `string_agg` by order",
        summed(
            "SELECT string_agg(l_comment, ',' ORDER BY l_linenumber) AS s FROM lineitem GROUP BY l_orderkey",
            "length(s)",
            "ascii(s)",
        ),
    ),
    Work(
        "`array_agg` by part",
        summed("SELECT array_agg(l_comment) AS a FROM lineitem GROUP BY l_partkey", "array_length(a)"),
    ),
    Work("Writing 20,000 texts of 64 KB", f"COPY ({TEXTS}) TO 'texts.parquet'; SELECT count(*) FROM 'texts.parquet'"),
    Work("DISTINCT on those", summed("SELECT DISTINCT text FROM 'texts.parquet'", "length(text)")),
    Work(
        "`row_number` in their order, with no `PARTITION BY`",
        summed("SELECT text, row_number() OVER (ORDER BY text) AS n FROM 'texts.parquet'", "n * ascii(text)"),
    ),
    Work(
        "Joining those",
        summed("SELECT a.id, b.text FROM 'texts.parquet' a JOIN 'texts.parquet' b USING (text)", "id", "length(text)"),
    ),
    windowed("A total of two window partitions, 40 million rows", "sum(x) OVER (PARTITION BY x % 2)"),
    windowed("`cume_dist` of those", "cume_dist() OVER (PARTITION BY x % 2 ORDER BY x % 1000)"),
    windowed("A running total with large ties", "sum(x) OVER (PARTITION BY x % 2 ORDER BY x % 3)"),
    Work(
        "Two distinct counts",
        "SELECT count(DISTINCT l_comment), count(DISTINCT l_orderkey * 8 + l_linenumber) FROM lineitem",
    ),
    Work("`median` of 60 million rows", "SELECT median(CAST(range * 7919 % 60000011 AS DOUBLE)) FROM range(60000000)"),
    Work(
        "`NOT IN`", f"SELECT count(*) FROM lineitem WHERE l_orderkey * 7 NOT IN (SELECT nullif(x, -1) FROM {NUMBERS})"
    ),
    Work(
        "`CREATE TABLE` of `lineitem`",
        "CREATE TABLE m AS SELECT * FROM lineitem; SELECT count(*), sum(length(l_comment)), sum(l_partkey) FROM m",
    ),
]


def chain(steps: int) -> str:
    case = "CASE WHEN x % 3 = 0 THEN x + 1 WHEN x % 3 = 1 THEN x + 2 ELSE x - 1 END"
    tables = "".join(f", t{step + 1} AS (SELECT {case} AS x FROM t{step})" for step in range(steps))
    return f"WITH t0 AS (SELECT range AS x FROM range(100)){tables} SELECT count(*) FROM t{steps} WHERE x > 50"


def left_joins(count: int) -> str:
    joins = " ".join(f"LEFT JOIN t AS j{n} ON j{n}.k = t.k + {n % 3}" for n in range(count))
    total = " + ".join(f"count(j{n}.k)" for n in range(0, count, 10))
    return f"CREATE TABLE t AS SELECT range AS k FROM range(10); SELECT {total} FROM t {joins}"


def wide(query: str) -> Callable[[int], str]:
    def sql(columns: int) -> str:
        path = f"wide{columns}.parquet"
        duckdb.execute(
            f"COPY (SELECT {', '.join(f'range + {n} AS c{n}' for n in range(columns))} FROM range(100)) TO '{path}'"
        )
        return query.format(t=f"'{path}'", sums=", ".join(f"sum(c{n})" for n in range(columns)))

    return sql


def tiny_join(_: int) -> str:
    pairs = "range(5000) a JOIN range(5000) b ON a.range = b.range"
    return summed(f"SELECT a.range % 1000 AS k, count(*) AS n FROM {pairs} GROUP BY 1", "k * n")


@dataclass(frozen=True)
class Growth:
    name: str
    size: int
    sql: Callable[[int], str]
    flags: Callable[[int], list[str]] = lambda _: []


GROWTH = [
    Growth("CTEs in a chain, each a CASE of the last", 9, chain),
    Growth("LEFT JOINs", 20, left_joins),
    Growth("Columns, a sum of each", 500, wide("SELECT {sums} FROM {t}")),
    Growth("Columns, joined", 500, wide("SELECT * FROM {t} a JOIN {t} b USING (c0) WHERE a.c1 = 5")),
    Growth("Columns, a top 3", 500, wide("SELECT * FROM {t} ORDER BY c1 DESC LIMIT 3")),
    Growth("Partitions of a tiny join", 200, tiny_join, lambda size: ["--partitions", str(size)]),
    Growth("The same on two workers", 200, tiny_join, lambda size: ["--partitions", str(size), "--workers", "2"]),
]


def peak_mb(process: int) -> float:
    """Zero if it has just ended."""
    try:
        lines = Path(f"/proc/{process}/status").read_text().splitlines()
    except OSError:
        return 0
    return max((int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmHWM")), default=0)


def children(process: int) -> list[int]:
    try:
        lists = [path.read_text() for path in Path(f"/proc/{process}/task").glob("*/children")]
    except OSError:
        return []
    return [int(child) for text in lists for child in text.split()]


def run(command: list[str], sql: str) -> tuple[list[list[str]], float, float]:
    """The last result's rows, the seconds, and the highest peak among the process and its workers."""
    Path("statement.sql").write_text(sql)
    started, peak = time.perf_counter(), 0.0
    with subprocess.Popen(
        [*command, "--format", "csv", "-f", "statement.sql"], stdout=subprocess.PIPE, text=True
    ) as swathe:

        def watch() -> None:
            nonlocal peak
            while swathe.returncode is None:
                peak = max([peak, *map(peak_mb, [swathe.pid, *children(swathe.pid)])])
                time.sleep(0.02)

        threading.Thread(target=watch, daemon=True).start()
        output = swathe.communicate()[0]
    if swathe.returncode != 0:
        sys.exit(f"this failed: {sql[:300]}")
    return list(csv.reader(io.StringIO(output)))[1:], time.perf_counter() - started, peak


def check(name: str, rows: list[list[str]], expected: list[tuple[float, ...]]) -> None:
    ours, theirs = ([float(value) for row in table for value in row] for table in (rows, expected))
    if len(ours) != len(theirs) or not all(map(math.isclose, ours, theirs)):
        sys.exit(f"{name}: the answer is {ours[:9]}, and it should be {theirs[:9]}")


def for_swathe(sql: str) -> str:
    """DuckDB's series names its column `range`."""
    return sql.replace("range(", "series(").replace("range", "value").replace("series(", "range(")


def measure_memory(swathe: str, data: Path, only: str) -> None:
    database = duckdb.connect()
    database.read_parquet(f"{data}/lineitem/*.parquet").create_view("lineitem")
    database.execute(f"COPY ({TEXTS}) TO 'texts.parquet' (ROW_GROUP_SIZE 2048)")
    print(f"| Work within {LIMIT_MB} MB | One process, MB | s | Two workers, MB | s |\n|---|--:|--:|--:|--:|")
    for work in (work for work in MEMORY if only in work.name):
        expected, cells = database.sql(work.sql).fetchall(), []
        for flags in [[], ["--workers", "2"]]:
            if "COPY" in work.sql:
                Path("texts.parquet").unlink()
            command = [swathe, "--data", str(data), "--memory-limit", f"{LIMIT_MB}MB", *flags]
            rows, seconds, peak = run(command, for_swathe(work.sql))
            check(work.name, rows, expected)
            cells += [f"{peak:.0f}", f"{seconds:.1f}"]
        print(f"| {work.name} | {' | '.join(cells)} |", flush=True)


def measure_growth(swathe: str, only: str) -> None:
    print("| What grows | Size | s | At ten times the size, s | Ratio | MB |\n|---|--:|--:|--:|--:|--:|")
    for growth in (growth for growth in GROWTH if only in growth.name):
        times = []
        for size in [growth.size, 10 * growth.size]:
            sql, database = growth.sql(size), duckdb.connect()
            rows, seconds, peak = run([swathe, *growth.flags(size)], for_swathe(sql))
            # DuckDB's own time is exponential in some of these.
            database.execute("PRAGMA disable_optimizer; SET max_expression_depth = 10000")
            check(growth.name, rows, database.sql(sql).fetchall())
            times.append(seconds)
        small, large = times
        print(
            f"| {growth.name} | {growth.size} | {small:.2f} | {large:.2f} | {large / small:.1f} | {peak:.0f} |",
            flush=True,
        )


def run_with_loss(command: list[str], kill_after: float | None) -> tuple[str, dict[str, float]]:
    """The result and the metrics of the last statement, which starts when the first has printed its row."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as swathe:
        assert swathe.stdout is not None
        swathe.stdout.readline()
        if kill_after is not None:
            time.sleep(kill_after)
            for worker in children(swathe.pid)[:1]:
                os.kill(worker, signal.SIGKILL)
        result = swathe.stdout.readlines()[-1]
    return result, json.loads(Path("metrics.json").read_text().splitlines()[-1])


def measure_recovery(swathe: str, data: Path) -> None:
    database = duckdb.connect()
    for table in ["lineitem", "orders"]:
        database.read_parquet(f"{data}/{table}/*.parquet").create_view(table)
    flags = ["--data", str(data), "--workers", "4", "--threads", "1", "--partitions", "16", "--metrics", "metrics.json"]
    command = [swathe, *flags, "--format", "csv", "-c", f"SELECT 1; {SEVERAL_STAGES}"]
    usual: list[float] = []
    lossy: list[float] = []
    redone: list[float] = []
    while len(lossy) < RUNS:
        usual.append(run_with_loss(command, None)[1]["seconds"])
        result, metrics = run_with_loss(command, 0.7 * statistics.median(usual))
        check("after a loss", [result.split(",")], database.sql(SEVERAL_STAGES).fetchall())
        # Otherwise this run was so much faster than usual that it ended first.
        if metrics["tasks_redone"] > 0:
            lossy.append(metrics["seconds"])
            redone.append(metrics["tasks_redone"])
    before, after = statistics.median(usual), statistics.median(lossy)
    print(f"{before:.2f} s, and {after:.2f} s with a loss: {after / before:.2f} times as long. Tasks redone: {redone}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["memory", "growth", "recovery"])
    parser.add_argument("--swathe", type=Path, required=True, help="the binary")
    parser.add_argument("--data", type=Path, default="tpch1", help="TPC-H at scale 1, which `growth` does not need")
    parser.add_argument("--only", default="", help="the rows whose name has this in it")
    options = parser.parse_args()
    swathe, data = str(options.swathe.resolve()), options.data.resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.part == "memory":
            measure_memory(swathe, data, options.only)
        elif options.part == "growth":
            measure_growth(swathe, options.only)
        else:
            measure_recovery(swathe, data)


if __name__ == "__main__":
    main()
