"""Times a suite of queries on Swathe and its peers, and checks every answer against DuckDB's.

All engines read the same Parquet files with all cores, one engine at a time. A time covers planning, running and
fetching the result, and is the best of --iterations. The exit status is 1 if Swathe gives a wrong answer.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

SQL = Path(__file__).resolve().parent.parent / "sql"
TABLES = ("lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region")
PEERS = ("duckdb", "polars", "datafusion", "spark", "duckdb-in-memory")
SWATHE_FLAGS = {
    "swathe": [],
    "swathe-shuffled": [],
    "swathe-1GB": ["--memory-limit", "1GB"],
    "swathe-2-workers": ["--workers", "2"],
    "swathe-cached": [],
    "swathe-gpu": ["--device", "gpu"],
}

Rows = list[Sequence[Any]]


@dataclass
class Result:
    seconds: float
    rows: Rows


Results = dict[str, Result]
Queries = dict[str, str]


def read_suite(suite: str) -> Queries:
    """The queries in a folder of sql/, or in the folder with this absolute path."""
    return {file.stem: file.read_text() for file in sorted((SQL / suite).glob("*.sql"))}


def tables_in(data: Path) -> list[str]:
    return sorted(folder.name for folder in data.iterdir() if folder.is_dir())


def shuffled(sql: str) -> str:
    """`sql` with the tables of each FROM list in another order, which is the same each time."""

    def shuffle(found: re.Match[str]) -> str:
        given = [table.strip() for table in found[1].split(",")]
        tables = random.Random(sql).sample(given, len(given))
        return f"FROM {', '.join(given[::-1] if tables == given else tables)} WHERE"

    return re.sub(r"FROM\s+([\w\s]+?(?:,[\w\s]+?)+?)\s+WHERE", shuffle, sql, flags=re.IGNORECASE)


def connect(engine: str, data: Path) -> Callable[[str], Rows]:
    """A function that runs SQL on a peer. Each is imported only in the process that times it."""
    tables = tables_in(data)
    if engine.startswith("duckdb"):
        import duckdb

        database = duckdb.connect()
        for table in tables:
            rows = database.read_parquet(str(data / table / "*.parquet"))
            (rows.create_view if engine == "duckdb" else rows.create)(table)
        return lambda sql: list(database.execute(sql).fetchall())
    if engine == "polars":
        import polars

        frames = polars.SQLContext({table: polars.scan_parquet(data / table / "*.parquet") for table in tables})
        return lambda sql: list(frames.execute(sql, eager=False).collect().rows())
    if engine == "spark":
        from pyspark.sql import SparkSession

        settings: dict[str, Any] = {"spark.driver.memory": "12g", "spark.ui.enabled": False}
        settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
        spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
        for table in tables:
            spark.read.parquet(str(data / table)).createOrReplaceTempView(table)
        return lambda sql: [tuple(row) for row in spark.sql(sql).collect()]
    import datafusion

    context = datafusion.SessionContext()
    for table in tables:
        context.register_parquet(table, str(data / table))
    return lambda sql: [tuple(row.values()) for row in context.sql(sql).to_pylist()]


def run_peer(engine: str, data: Path, queries: Queries, iterations: int) -> Results:
    run = connect(engine, data)
    results: Results = {}
    for name, sql in queries.items():
        runs = []
        try:
            for _ in range(iterations):
                started = time.perf_counter()
                rows = run(sql)
                runs.append(Result(time.perf_counter() - started, rows))
            results[name] = min(runs, key=lambda result: result.seconds)
        except Exception as error:
            print(f"{engine} cannot run {name}: {str(error).splitlines()[0]}", file=sys.stderr)
    return results


def run_swathe(engine: str, command: list[str], queries: Queries, iterations: int) -> Results:
    order = [name for name in queries for _ in range(iterations)]
    texts = [queries[name] for name in order]
    with tempfile.NamedTemporaryFile("r") as metrics, tempfile.TemporaryFile() as answers:
        scripts = [f"-c={shuffled(sql) if engine == 'swathe-shuffled' else sql}" for sql in texts]
        process = subprocess.Popen([*command, "--format", "json", "--metrics", metrics.name, *scripts], stdout=answers)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        logged = [json.loads(line) for line in metrics][-len(order) :]
        answers.seek(0)
        output = answers.read().splitlines()[-len(order) :]
    spilled = sum(line["spill_bytes"] for line in logged) / iterations
    print(f"{engine}: {usage.ru_maxrss * 1024 / 1e9:.2f} GB in its largest process, {spilled / 1e9:.2f} GB spilled\n")
    results: Results = {}
    for name, seconds, line in zip(order, (line["seconds"] for line in logged), output, strict=True):
        if name not in results or seconds < results[name].seconds:
            results[name] = Result(seconds, [tuple(row.values()) for row in json.loads(line, parse_float=Decimal)])
    return results


def same_value(found: object, right: object) -> bool:
    """Where DuckDB gives a float, as for an average, Swathe may give a decimal that is cut off after some places."""
    if isinstance(right, float) and isinstance(found, Decimal | float | int):
        return math.isclose(found, right, rel_tol=1e-9, abs_tol=1e-6)
    if isinstance(right, Decimal | int) and isinstance(found, Decimal | float | int):
        return found == right or (isinstance(found, float) and math.isclose(found, right, rel_tol=1e-12))
    if isinstance(right, datetime) and isinstance(found, str):
        return datetime.fromisoformat(found) == right
    return str(found) == str(right)


def same_rows(found: Rows, right: Rows) -> bool:
    """In order, unless rows that tie in the query's ORDER BY have changed places."""

    def match(a: Rows, b: Rows) -> bool:
        return all(len(x) == len(y) and all(map(same_value, x, y)) for x, y in zip(a, b, strict=True))

    def by_first(rows: Rows) -> Rows:
        return sorted(rows, key=lambda row: str(row[0]))

    def last_column(rows: Rows) -> Rows:
        return [row[-1:] for row in rows]

    if len(found) != len(right):
        return False
    return match(found, right) or (
        match(last_column(found), last_column(right)) and match(by_first(found), by_first(right))
    )


def report(results: dict[str, Results], names: list[str]) -> list[str]:
    """Prints a Markdown table, and gives the engines that were wrong."""
    wrong = {
        engine: [n for n in found if not same_rows(found[n].rows, results["duckdb"][n].rows)]
        for engine, found in results.items()
    }

    def cell(engine: str, name: str) -> str:
        if name not in results[engine]:
            return "failed"
        return f"{results[engine][name].seconds:.2f}" + (" differs" if name in wrong[engine] else "")

    totals = {
        engine: sum(result.seconds for result in found.values()) if len(found) == len(names) else math.nan
        for engine, found in results.items()
    }
    lines = [["seconds", *results], ["---", *("---:" for _ in results)]]
    lines += [[name, *(cell(engine, name) for engine in results)] for name in names]
    lines.append(["total", *(f"{total:.1f}" for total in totals.values())])
    for base in (engine for engine in (*PEERS, "swathe") if engine in totals and not math.isnan(totals[engine])):
        lines.append([f"ratio to {base}", *(f"{total / totals[base]:.2f}" for total in totals.values())])
    best = {n: min(results[peer][n].seconds for peer in PEERS if n in results.get(peer, {})) for n in names}
    lines.append(["ratio to each query's fastest peer", *(f"{t / sum(best.values()):.2f}" for t in totals.values())])
    print("\n".join("| " + " | ".join(line) + " |" for line in lines))
    return [engine for engine in results if wrong[engine]]


def query_name(text: str) -> str:
    return f"q{int(text):02}" if text.isdigit() else text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="a folder with a folder of Parquet files for each table"
    )
    parser.add_argument("--swathe", default="swathe", help="the binary, from a release build")
    usual = [*PEERS[:3], *list(SWATHE_FLAGS)[:4]]
    parser.add_argument("--engines", nargs="+", choices=[*PEERS, *SWATHE_FLAGS], default=usual)
    parser.add_argument("--suite", default="tpch", help="a folder of queries in sql/, or an absolute path")
    parser.add_argument("--queries", nargs="+", type=query_name, help="only these, by name or number")
    parser.add_argument("--iterations", type=int, default=1)
    args = parser.parse_args()
    queries = {name: sql for name, sql in read_suite(args.suite).items() if name in (args.queries or [name])}
    if not queries:
        parser.error(f"{SQL / args.suite} has no such queries")

    # So that the first engine is not the only one to wait for the disk.
    for file in args.data.rglob("*.parquet"):
        file.read_bytes()
    results: dict[str, Results] = {}
    for engine in dict.fromkeys(["duckdb", *args.engines]):
        if engine in PEERS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[engine] = process.submit(run_peer, engine, args.data, queries, args.iterations).result()
        else:
            device = [] if "--device" in SWATHE_FLAGS[engine] else ["--device", "cpu"]
            command = [args.swathe, "--data", str(args.data), *device, *SWATHE_FLAGS[engine]]
            command += [f"-c=CACHE TABLE {table}" for table in tables_in(args.data) if engine == "swathe-cached"]
            results[engine] = run_swathe(engine, command, queries, args.iterations)
    return int(any(engine in SWATHE_FLAGS for engine in report(results, list(queries))))


if __name__ == "__main__":
    sys.exit(main())
