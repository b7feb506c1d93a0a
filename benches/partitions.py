"""Times partition-level operations on Swathe, beside Dask.

The table has a random integer key and a double, in 50 Parquet files. Each job makes a column and adds it up, and the
engines' sums must agree. It is run from rows that the engine has persisted, and from the files. Dask is run on its
threaded scheduler and on a local cluster, with a thread for each core, and is given the better time. Each time is the
best of three, in a process of its own. Swathe then runs each from the files under a memory limit.
"""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import duckdb

JOBS = ["range_sort", "rolling_mean", "cumulative_sum", "map_partitions"]
FILES = 50
RUNS = 3
TINY_PARTITIONS = 10_000
LIMIT = "500MB"


def generate(folder: Path, rows: int) -> None:
    duckdb.execute("SET enable_progress_bar = false")
    columns = "(hash(range) % 1000000007)::BIGINT AS k, (hash(range, 1) % 1000003) / 1000003 AS x"
    for file in range(FILES):
        query = f"SELECT {columns} FROM range({rows * file // FILES}, {rows * (file + 1) // FILES})"
        duckdb.execute(f"COPY ({query}) TO '{folder}/{file:03}.parquet'")


def score(part: Any) -> Any:
    return (part["x"] * part["x"] + part["k"]) ** 0.5


def dask_job(job: str, rows: Any) -> Any:
    if job == "range_sort":
        ordered = rows.sort_values("k")
        return ordered["k"].diff().abs() + ordered["x"]
    if job == "rolling_mean":
        # Dask's `rolling` does this too, but only for an index whose divisions are known.
        return rows["x"].map_overlap(lambda part: part.rolling(100).mean(), 99, 0, meta=("x", "float64"))
    if job == "cumulative_sum":
        return rows["x"].cumsum()
    return rows.map_partitions(score, meta=("v", "float64"))


def scheduled_tasks(client: Any) -> int:
    return int(client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))) if client else 0


def run_dask(job: str, source: str, folder: str, scheduler: str) -> None:
    import dask.dataframe
    import distributed

    with contextlib.ExitStack() as stack:
        client = None
        if scheduler == "cluster":
            cores = len(os.sched_getaffinity(0))
            client = distributed.Client(n_workers=cores, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
            stack.enter_context(client)
        best = math.inf
        rows = dask.dataframe.read_parquet(folder)
        if source == "memory":
            rows = rows.persist()
            if client:
                distributed.wait(rows)
        persisted = scheduled_tasks(client)
        for _ in range(RUNS):
            # A cluster that still has the last run's result would answer from that.
            while scheduled_tasks(client) > persisted:
                time.sleep(0.1)
            started = time.perf_counter()
            answer = dask_job(job, rows).sum().compute()
            best = min(best, time.perf_counter() - started)
        print(best, answer)


def measure(command: list[str]) -> tuple[float, float, float]:
    """Seconds, the answer, and the peak of resident memory in MB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    seconds, answer = map(float, output.split())
    return seconds, answer, usage.ru_maxrss * 1024 / 1e6


def build() -> str:
    command = ["cargo", "build", "--release", "--workspace", "--bench", "partitions", "--message-format", "json"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    built = [message for message in map(json.loads, lines) if message.get("target", {}).get("kind") == ["bench"]]
    return str(built[-1]["executable"])


def agree(job: str, ours: float, theirs: float) -> None:
    if not math.isclose(ours, theirs, rel_tol=1e-9):
        sys.exit(f"{job}: Swathe's answer is {ours}, and it should be {theirs}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--dask", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.dask:
        return run_dask(*options.dask)

    swathe = build()
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), options.rows)
        print("| Job | From | Swathe, s | Dask, s | Times faster |\n|---|---|--:|--:|--:|")
        answers = {}
        for job, source in [(job, source) for source in ["memory", "parquet"] for job in JOBS]:
            ours, answer, _ = measure([swathe, job, source, folder])
            dask = [sys.executable, __file__, "--dask", job, source, folder]
            theirs, answers[job], _ = min(measure([*dask, scheduler]) for scheduler in ["threads", "cluster"])
            agree(job, answer, answers[job])
            print(f"| {job} | {source} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.1f} |", flush=True)
        for job in JOBS:
            seconds, answer, peak = measure([swathe, job, "parquet", folder, LIMIT])
            agree(job, answer, answers[job])
            print(f"{job} within {LIMIT}: {seconds:.2f} s, {peak:.0f} MB resident")
    ones = 10 * TINY_PARTITIONS
    for job, right in [("tiny_map", ones), ("tiny_cumulative_sum", ones * (ones + 1) // 2)]:
        seconds, answer, _ = measure([swathe, job, "tiny", "-"])
        agree(job, answer, right)
        print(f"{job}: {1000 * seconds / TINY_PARTITIONS:.4f} ms for each of {TINY_PARTITIONS} partitions")


if __name__ == "__main__":
    main()
