"""Compares Swathe with DuckDB on random queries over random tables, and shrinks those on which they differ.

Exits with 1 if there are wrong rows or an internal error, or if Swathe refuses over 0.5% of the queries.
"""

import argparse
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from random import Random

from compare import rows
from engines import MODES, SIMULATED, DuckDB, Server
from queries import Queries
from report import Report
from scopes import stored_table
from tables import LARGE_TABLE, SMALL_TABLES, create_tables
from trials import Outcome, Trial

QUERIES_PER_DATA_SET = 500


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/fuzz", description=__doc__)
    modes = ",".join(mode for mode in MODES if mode not in SIMULATED)
    parser.add_argument("--swathe", type=Path, required=True, help="the binary to test")
    parser.add_argument("--seed", type=int, default=Random().randrange(10**9), help="default: a fresh one")
    parser.add_argument("--queries", type=int, default=1000, help="default: 1000")
    parser.add_argument("--modes", default=modes, help=f"default: {modes}. There are also {', '.join(SIMULATED)}")
    parser.add_argument("--every-mode", action="store_true", help="run each query in all the modes, not just one")
    parser.add_argument("--max-reports", type=int, default=10, help="findings to print of each outcome; default: 10")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the tables of printed findings here")
    parser.add_argument("--no-shrink", action="store_true", help="print findings as they were generated")
    parser.add_argument("--large-copies", type=int, default=1, help="repeat the large table, and query only that")
    parser.add_argument(
        "--memory-limit", help="that of the mode `memory`, whose peak of resident memory is then printed"
    )
    arguments = parser.parse_args()
    arguments.swathe, arguments.modes = arguments.swathe.resolve(), list(dict.fromkeys(arguments.modes.split(",")))
    if unknown := [mode for mode in arguments.modes if mode not in MODES]:
        parser.error(f"there is no mode {unknown[0]}; the modes are: {', '.join(MODES)}")
    if not arguments.swathe.is_file():
        parser.error(f"there is no file {arguments.swathe}")
    return arguments


def fuzz_data_set(arguments: argparse.Namespace, name: str, count: int, report: Report) -> None:
    """The tables and queries depend on `name` alone, and not on the modes."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="swathe-fuzz-")))
        data, random, rule_random = scratch / "data", Random(name), Random(f"rules of {name}")
        tables = create_tables(random, data, arguments.swathe, arguments.large_copies)
        relations = {table: stored_table(table, tables[table].column_names) for table in tables}
        # Most queries over the empty table return nothing, so it is drawn less often.
        small = [relations[table] for table in SMALL_TABLES for _ in range(1 if table == "vacant" else 3)]
        duckdb = DuckDB(tables)

        # Each server has a thread, so that DuckDB and the servers work at the same time.
        servers = []
        for mode in arguments.modes:
            server, thread = (
                Server(arguments.swathe, mode, data, scratch, arguments.memory_limit),
                ThreadPoolExecutor(1),
            )
            stack.callback(server.stop)
            stack.callback(thread.shutdown, cancel_futures=True)
            servers.append((server, thread))

        pending = []
        for number in range(count):
            queries = Queries(random, small)
            query = (queries.summary if arguments.large_copies > 1 else queries.statement)(relations[LARGE_TABLE])
            chosen = servers if arguments.every_mode else [servers[number % len(servers)]]
            if (table := duckdb.run(query)) is None:
                report.outcomes[Outcome.SKIPPED] += len(chosen)
                continue
            expected = rows(table)
            for server, thread in chosen:
                trial = Trial(query, server, rule_random.choice(server.rules) if server.rules else None)
                pending.append((trial, expected, thread.submit(trial.judge, expected)))

        # Shrinking uses the servers, so it waits until their threads are done.
        judged = [(trial, expected, future.result()) for trial, expected, future in pending]
        for server in (server for server, _ in servers if server.mode == "memory" and arguments.memory_limit):
            table_mb = tables[LARGE_TABLE].nbytes / 1e6
            print(f"{table_mb:.0f} MB in the large table, and at most {server.peak_mb():.0f} MB resident")
        for trial, expected, verdict in judged:
            is_printed = report.add(trial, trial.confirm(verdict, expected, duckdb), duckdb, name)
            if is_printed and arguments.keep and not (arguments.keep / name).exists():
                shutil.copytree(data, arguments.keep / name)


def main() -> int:
    arguments = parse_arguments()
    print(f"seed {arguments.seed}", flush=True)
    report = Report(arguments.max_reports, shrinks=not arguments.no_shrink)
    try:
        for number, start in enumerate(range(0, arguments.queries, QUERIES_PER_DATA_SET)):
            count = min(QUERIES_PER_DATA_SET, arguments.queries - start)
            fuzz_data_set(arguments, f"{arguments.seed}-{number}", count, report)
    finally:
        report.print_totals()
    return 0 if report.passes() else 1


if __name__ == "__main__":
    sys.exit(main())
