"""Times the Python package: beside Dask, beside the `swathe` command, and from a cold start.

The pipeline reads trips from Parquet, gives each a distance with a NumPy function, joins them with their customers, and
adds up by segment. Both engines call the same function, and their results must agree. Dask is run on its threaded
scheduler and on a local cluster, with a thread for each core. Each time is the best of three, in a process of its own.
"""

import argparse
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RUNS = 3
FILES = 20
CORES = len(os.sched_getaffinity(0))
ENGINES = ["Swathe", "Swathe on workers", "Dask on threads", "Dask on a cluster"]
QUERIES = Path(__file__).resolve().parent.parent / "sql" / "tpch"
COLD_START = "import swathe; swathe.Session().sql('SELECT 1').to_arrow()"


def generate(folder: Path, rows: int) -> None:
    import duckdb

    duckdb.execute("SET enable_progress_bar = false")
    customers = rows // 20
    (folder / "trips").mkdir()
    trip = f"(hash(range) % {customers})::BIGINT AS customer, hash(range, 1) % 9000 / 100 AS fare"
    trip += ", hash(range, 2) % 20000 / 1000 AS east, hash(range, 3) % 20000 / 1000 AS north"
    for file in range(FILES):
        query = f"SELECT {trip} FROM range({rows * file // FILES}, {rows * (file + 1) // FILES})"
        duckdb.execute(f"COPY ({query}) TO '{folder}/trips/{file:03}.parquet'")
    query = f"SELECT range AS customer, 'segment ' || hash(range) % 1000 AS segment FROM range({customers})"
    duckdb.execute(f"COPY ({query}) TO '{folder}/customers.parquet'")


def with_distance(trips: Any) -> dict[str, Any]:
    east, north = trips["east"].to_numpy(), trips["north"].to_numpy()
    return {"customer": trips["customer"], "fare": trips["fare"], "km": (east * east + north * north) ** 0.5}


def on_swathe(folder: str, workers: int | None) -> Callable[[], Any]:
    import swathe as sw

    session = sw.Session(workers=workers, progress=False)

    def run() -> Any:
        trips = session.read_parquet(f"{folder}/trips/")
        trips = trips.map_partitions(with_distance, {"customer": int, "fare": float, "km": float})
        joined = trips.join(session.read_parquet(f"{folder}/customers.parquet"), "customer")
        return joined.group_by("segment").agg(sw.col("fare").sum(), sw.col("km").mean()).to_pandas()

    return run


def on_dask(folder: str) -> Callable[[], Any]:
    import dask.dataframe
    import pandas

    def run() -> Any:
        trips = dask.dataframe.read_parquet(f"{folder}/trips/")
        meta = {"customer": "int64", "fare": "float64", "km": "float64"}
        trips = trips.map_partitions(lambda part: pandas.DataFrame(with_distance(part), copy=False), meta=meta)
        joined = trips.merge(dask.dataframe.read_parquet(f"{folder}/customers.parquet"), on="customer")
        return joined.groupby("segment").agg({"fare": "sum", "km": "mean"}).compute()

    return run


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = run()
    return time.perf_counter() - started, result


def run_pipeline(engine: str, folder: str) -> None:
    with contextlib.ExitStack() as stack:
        if engine == "Dask on a cluster":
            import distributed

            client = distributed.Client(n_workers=CORES, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
            stack.enter_context(client)
        run = on_dask(folder) if "Dask" in engine else on_swathe(folder, CORES if "workers" in engine else None)
        runs = [timed(run) for _ in range(RUNS)]
        totals = runs[0][1]
        print(min(seconds for seconds, _ in runs), (totals["fare"] * totals["km"]).sum())


def output_of(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, *command], check=True, capture_output=True, text=True)


def compare_with_dask(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), rows)
        results = {name: output_of(__file__, "--engine", name, folder).stdout.split() for name in ENGINES}
    dask = min(float(seconds) for name, (seconds, _) in results.items() if "Dask" in name)
    print("| Engine | Seconds | Times as fast as Dask's better time |\n|---|--:|--:|")
    for name, (seconds, answer) in results.items():
        if not math.isclose(float(answer), float(results[ENGINES[-1]][1]), rel_tol=1e-9):
            sys.exit(f"the answers differ: {results}")
        print(f"| {name} | {float(seconds):.2f} | {dask / float(seconds):.1f} |")


def compare_with_command(data: str, command: str) -> None:
    """The two take turns, and each query has its best time. The command's time is the one that it reports."""
    import swathe as sw

    files = sorted(QUERIES.glob("q*.sql"))
    flags = [command, "--data", data, "--timing", "--format", "csv", *(f"--file={file}" for file in files * 2)]
    ours, theirs = [math.inf] * len(files), [math.inf] * len(files)
    for _ in range(RUNS):
        lines = subprocess.run(flags, check=True, capture_output=True, text=True).stderr.splitlines()
        for at, line in enumerate(line for line in lines if line.startswith("time: ")):
            theirs[at % len(files)] = min(theirs[at % len(files)], float(line.split()[1]))
        with sw.Session(data, progress=False) as session:
            for at, text in [*enumerate(file.read_text() for file in files)] * 2:
                ours[at] = min(ours[at], timed(lambda: session.sql(text).to_arrow())[0])  # noqa: B023
    print(f"TPC-H: {sum(ours):.2f} s from Python, {sum(theirs):.2f} s by the command, {sum(ours) / sum(theirs):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000_000)
    parser.add_argument("--data", help="TPC-H tables, on which Python is compared with the command")
    parser.add_argument("--swathe", default=str(Path(sys.executable).with_name("swathe")), help="that command")
    parser.add_argument("--engine", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.engine:
        return run_pipeline(*options.engine)
    cold = min(timed(lambda: output_of("-c", COLD_START))[0] for _ in range(RUNS))
    print(f"Starting Python, importing Swathe and a first query: {cold:.2f} s")
    compare_with_dask(options.rows)
    if options.data:
        compare_with_command(options.data, options.swathe)


if __name__ == "__main__":
    main()
