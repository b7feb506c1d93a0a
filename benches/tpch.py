"""Times TPC-H on Swathe beside DuckDB, Polars and stock DataFusion, and checks every answer against DuckDB's.

All engines read the same Parquet files with all cores, one engine at a time. A time covers planning, running and
fetching the result, and is the best of --iterations. The exit status is 1 if Swathe gives a wrong answer.
"""

import argparse
import json
import math
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

QUERIES = Path(__file__).resolve().parent.parent / "sql" / "tpch"
TABLES = ("lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region")
PEERS = ("duckdb", "polars", "datafusion")
SWATHE_FLAGS = {"swathe": [], "swathe-2-workers": ["--workers", "2"], "swathe-gpu": ["--device", "gpu"]}

Rows = list[Sequence[Any]]


@dataclass
class Result:
    seconds: float
    rows: Rows


def query_file(number: int) -> Path:
    return QUERIES / f"q{number:02}.sql"


def connect(engine: str, data: Path) -> Callable[[str], Rows]:
    """A function that runs SQL on a peer. Each is imported only in the process that times it."""
    if engine == "duckdb":
        import duckdb

        database = duckdb.connect()
        for table in TABLES:
            database.read_parquet(str(data / table / "*.parquet")).create_view(table)
        return lambda sql: list(database.execute(sql).fetchall())
    if engine == "polars":
        import polars

        frames = polars.SQLContext({table: polars.scan_parquet(data / table / "*.parquet") for table in TABLES})
        return lambda sql: list(frames.execute(sql, eager=False).collect().rows())
    import datafusion

    context = datafusion.SessionContext()
    for table in TABLES:
        context.register_parquet(table, str(data / table))
    return lambda sql: [tuple(row.values()) for row in context.sql(sql).to_pylist()]


def run_peer(engine: str, data: Path, numbers: list[int], iterations: int) -> dict[int, Result]:
    run = connect(engine, data)
    results: dict[int, Result] = {}
    for number in numbers:
        runs = []
        try:
            for _ in range(iterations):
                started = time.perf_counter()
                rows = run(query_file(number).read_text())
                runs.append(Result(time.perf_counter() - started, rows))
            results[number] = min(runs, key=lambda result: result.seconds)
        except Exception as error:
            print(f"{engine} cannot run q{number:02}: {str(error).splitlines()[0]}", file=sys.stderr)
    return results


def run_swathe(command: list[str], numbers: list[int], iterations: int) -> dict[int, Result]:
    order = [number for number in numbers for _ in range(iterations)]
    with tempfile.NamedTemporaryFile("r") as metrics:
        files = [argument for number in order for argument in ("-f", str(query_file(number)))]
        flags = ["--format", "json", "--metrics", metrics.name]
        output = subprocess.run([*command, *flags, *files], check=True, stdout=subprocess.PIPE).stdout
        times = [json.loads(line)["seconds"] for line in metrics]
    results: dict[int, Result] = {}
    for number, seconds, line in zip(order, times, output.splitlines(), strict=True):
        if number not in results or seconds < results[number].seconds:
            results[number] = Result(seconds, [tuple(row.values()) for row in json.loads(line, parse_float=Decimal)])
    return results


def same_value(found: object, right: object) -> bool:
    """Where DuckDB gives a float, as for an average, Swathe may give a decimal that is cut off after some places."""
    if isinstance(right, float) and isinstance(found, Decimal | float | int):
        return math.isclose(found, right, rel_tol=1e-9, abs_tol=1e-6)
    if isinstance(right, Decimal | int) and isinstance(found, Decimal | float | int):
        return found == right or (isinstance(found, float) and math.isclose(found, right, rel_tol=1e-12))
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


def report(results: dict[str, dict[int, Result]], numbers: list[int]) -> list[str]:
    """Prints a Markdown table, and gives the engines that were wrong."""
    wrong = {
        engine: [n for n in found if not same_rows(found[n].rows, results["duckdb"][n].rows)]
        for engine, found in results.items()
    }

    def cell(engine: str, number: int) -> str:
        if number not in results[engine]:
            return "failed"
        return f"{results[engine][number].seconds:.2f}" + (" differs" if number in wrong[engine] else "")

    totals = {
        engine: sum(result.seconds for result in found.values()) if len(found) == len(numbers) else math.nan
        for engine, found in results.items()
    }
    lines = [["seconds", *results], ["---", *("---:" for _ in results)]]
    lines += [[f"q{number:02}", *(cell(engine, number) for engine in results)] for number in numbers]
    lines.append(["total", *(f"{total:.1f}" for total in totals.values())])
    for base in (engine for engine in ("duckdb", "datafusion", "swathe") if engine in totals):
        lines.append([f"ratio to {base}", *(f"{total / totals[base]:.2f}" for total in totals.values())])
    print("\n".join("| " + " | ".join(line) + " |" for line in lines))
    return [engine for engine in results if wrong[engine]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that `swathe gen tpch` wrote")
    parser.add_argument("--swathe", default="swathe", help="the binary, from a release build")
    parser.add_argument(
        "--engines", nargs="+", choices=[*PEERS, *SWATHE_FLAGS], default=[*PEERS, *list(SWATHE_FLAGS)[:2]]
    )
    parser.add_argument("--queries", nargs="+", type=int, choices=range(1, 23), default=list(range(1, 23)))
    parser.add_argument("--iterations", type=int, default=1)
    args = parser.parse_args()

    # So that the first engine is not the only one to wait for the disk.
    for file in args.data.rglob("*.parquet"):
        file.read_bytes()
    results: dict[str, dict[int, Result]] = {}
    for engine in dict.fromkeys(["duckdb", *args.engines]):
        if engine in PEERS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[engine] = process.submit(run_peer, engine, args.data, args.queries, args.iterations).result()
        else:
            device = [] if "--device" in SWATHE_FLAGS[engine] else ["--device", "cpu"]
            command = [args.swathe, "--data", str(args.data), *device, *SWATHE_FLAGS[engine]]
            results[engine] = run_swathe(command, args.queries, args.iterations)
    return int(any(engine in SWATHE_FLAGS for engine in report(results, args.queries)))


if __name__ == "__main__":
    sys.exit(main())
