"""Keeps many Flight SQL clients busy on one server, checks each answer against DuckDB's, and follows its memory.

Then it times a short query alone, and behind queries that would fill every thread for hours.
"""

import argparse
import contextlib
import random
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import duckdb
import psutil
from adbc_driver_flightsql import dbapi
from tpch import TABLES, Rows, read_suite, same_rows

SHORT = "SELECT count(*), sum(o_totalprice) FROM orders WHERE o_custkey = ?"
ENDLESS = "SELECT count(*) FROM (SELECT DISTINCT value % 1000 AS k FROM range(1000000000000000)) t"

Case = tuple[str, tuple[int, ...] | None, Rows]


def cases(data: Path) -> list[Case]:
    database = duckdb.connect()
    for table in TABLES:
        database.read_parquet(str(data / table / "*.parquet")).create_view(table)
    asked: list[tuple[str, tuple[int, ...] | None]] = [(SHORT, (customer,)) for customer in range(1, 21)]
    asked += [(sql, None) for sql in read_suite("tpch").values()]
    asked += [("SELECT c_custkey, c_name FROM customer ORDER BY 1", None)]
    return [(sql, values, list(database.execute(sql, values).fetchall())) for sql, values in asked]


def ask(connection: Any, case: Case) -> float:
    sql, values, right = case
    started = time.perf_counter()
    with connection.cursor() as cursor:
        cursor.execute(sql, values)
        found = cursor.fetchall()
    seconds = time.perf_counter() - started
    assert same_rows(found, right), sql
    return seconds


def client(url: str, asked: list[Case], seed: int, until: float) -> int:
    dice, count = random.Random(seed), 0
    while time.monotonic() < until:
        with dbapi.connect(url, autocommit=True) as connection:
            count += len([ask(connection, case) for case in dice.choices(asked, k=5)])
    return count


def soak(url: str, server: int, asked: list[Case], clients: int, seconds: int) -> None:
    until, samples = time.monotonic() + seconds, []
    with ThreadPoolExecutor(clients) as pool:
        counts = [pool.submit(client, url, asked, seed, until) for seed in range(clients)]
        while time.monotonic() < until:
            family = [psutil.Process(server), *psutil.Process(server).children()]
            samples.append(sum(process.memory_info().rss for process in family) / 1e6)
            time.sleep(1)
        print(f"{clients} clients got {sum(count.result() for count in counts)} right answers in {seconds} s")
    fifths = [samples[len(samples) * part // 5 : len(samples) * (part + 1) // 5] for part in range(5)]
    print("resident MB, the median of each fifth:", *(round(statistics.median(fifth)) for fifth in fifths))


def overtake(url: str, short: Case, long_queries: int) -> None:
    def endless(cursor: Any) -> None:
        with contextlib.suppress(Exception):
            cursor.execute(ENDLESS)
            cursor.fetchall()

    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(dbapi.connect(url, autocommit=True)) for _ in range(long_queries + 1)]
        cursors = [stack.enter_context(connection.cursor()) for connection in connections[1:]]
        alone = statistics.median(ask(connections[0], short) for _ in range(21))
        with ThreadPoolExecutor(long_queries) as pool:
            running = [pool.submit(endless, cursor) for cursor in cursors]
            time.sleep(2)
            beside = statistics.median(ask(connections[0], short) for _ in range(21))
            assert not any(query.done() for query in running)
            for cursor in cursors:
                cursor.adbc_cancel()
    print(f"a short query: {alone * 1000:.0f} ms alone, {beside * 1000:.0f} ms beside {long_queries} endless ones")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that `swathe gen tpch` wrote")
    parser.add_argument("--swathe", default="swathe", help="the binary, from a release build")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--workers", help="serve in front of a private cluster of so many")
    args = parser.parse_args()
    asked = cases(args.data)
    command = [
        args.swathe,
        "serve",
        "--port",
        "0",
        "--data",
        args.data,
        *(["--workers", args.workers] if args.workers else []),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            url = server.stderr.readline().split()[-1]
            soak(url, server.pid, asked, args.clients, args.seconds)
            overtake(url, asked[0], psutil.cpu_count())
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
