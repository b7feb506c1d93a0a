"""Times writing, converting, planning and bucketed joins on Swathe, beside DuckDB where it does the same job.

Each run is a process of its own, and each time is the best of --iterations, taken in turn. DuckDB checks the rows of
all that Swathe writes. The exit status is 1 if any differ.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DUCKDB = """
import duckdb, json, sys, time
database = duckdb.connect()
database.execute("SET enable_progress_bar = false")
started = time.perf_counter()
rows = database.execute(sys.argv[1]).fetchall()
print(json.dumps({"seconds": time.perf_counter() - started, "rows": [list(map(str, row)) for row in rows]}))
"""
CSV_ROWS = 8_000_000
CHECKSUM = "count(*), sum(hash(l_orderkey, l_linenumber, l_shipdate, l_comment)), sum(l_extendedprice::DECIMAL(15, 2))"


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    rows: list[list[str]]
    shuffle_bytes: int = 0


def finish(command: list[str], open_files: int | None = None) -> tuple[str, int]:
    """The output of `command`, and its peak resident memory. What an earlier run wrote is on disk first."""

    def limit() -> None:
        if open_files:
            resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))

    os.sync()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=limit) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return output, usage.ru_maxrss * 1024


def duckdb(sql: str) -> Run:
    output, peak = finish([sys.executable, "-c", DUCKDB, sql])
    return Run(peak_bytes=peak, **json.loads(output))


@dataclass
class Bench:
    binary: str
    data: Path
    scratch: Path
    iterations: int
    wrong: bool = False

    def swathe(self, sql: str, *flags: str, open_files: int | None = None) -> Run:
        log = self.scratch / "metrics.json"
        command = [self.binary, "--device", "cpu", "--format", "csv", "--metrics", str(log), *flags, "-c", sql]
        output, peak = finish(command, open_files)
        metrics = json.loads(log.read_text())
        rows = [line.split(",") for line in output.splitlines()[1:]]
        return Run(metrics["seconds"], peak, rows, metrics["shuffle_bytes"])

    def fresh(self, name: str) -> Path:
        folder = self.scratch / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def best(self, *jobs: Callable[[], Run]) -> list[Run]:
        rounds = [[job() for job in jobs] for _ in range(self.iterations)]
        return [min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True)]

    def check(self, what: str, found: Run, right: Run) -> None:
        if found.rows != right.rows:
            print(f"{what} gives {found.rows}, and DuckDB {right.rows}", file=sys.stderr)
            self.wrong = True

    def check_written(self, what: str, source: str) -> None:
        written = f"'{self.scratch}/ours/**/*.parquet'"
        self.check(what, duckdb(f"SELECT {CHECKSUM} FROM {written}"), duckdb(f"SELECT {CHECKSUM} FROM {source}"))

    def table(self, name: str) -> str:
        return f"'{self.data / name}/*.parquet'"

    def copy(self, what: str, source: str, columns: str, target: str, partition: str, codec: str) -> None:
        rows = f"(SELECT {columns} FROM {source})"
        ours = f"{f'PARTITIONED BY ({partition})' if partition else ''} OPTIONS (compression {codec})"
        theirs = f"(FORMAT parquet, COMPRESSION {codec}{f', PARTITION_BY ({partition})' if partition else ''})"
        swathe, peer = self.best(
            lambda: self.swathe(f"COPY {rows} TO '{self.fresh('ours')}/{target}' {ours}"),
            lambda: duckdb(f"COPY {rows} TO '{self.fresh('theirs')}/{target}' {theirs}"),
        )
        self.check_written(what, source)
        files = [(self.scratch / name).rglob("*.parquet") for name in ("ours", "theirs")]
        sizes = " and ".join(f"{sum(file.stat().st_size for file in found) / 1e6:.0f}" for found in files)
        peaks = f"{swathe.peak_bytes / 1e9:.1f} and {peer.peak_bytes / 1e9:.1f}"
        report(f"{what}, {codec}", swathe, peer, f"{sizes} MB written, in {peaks} GB of memory")

    def months(self) -> None:
        month = "*, CAST(date_trunc('month', l_shipdate) AS DATE) AS month"
        for codec in ("snappy", "zstd"):
            self.copy("`lineitem` by ship month", self.table("lineitem"), month, "t", "month", codec)

    def csv(self) -> None:
        file = self.fresh("csv") / "lineitem.csv"
        duckdb(f"COPY (FROM {self.table('lineitem')} LIMIT {CSV_ROWS}) TO '{file}'")
        for codec in ("snappy", "zstd"):
            self.copy(
                f"{file.stat().st_size / 1e9:.2f} GB of CSV to one file", f"'{file}'", "*", "t.parquet", "", codec
            )

    def partitions(self) -> None:
        rows = f"(SELECT *, l_partkey % 2000 AS part FROM {self.table('lineitem')})"
        sql = f"COPY {rows} TO '{self.fresh('ours')}/t' PARTITIONED BY (part)"
        run = self.swathe(sql, "--memory-limit", "1GB", open_files=256)
        self.check_written("2,000 partitions", self.table("lineitem"))
        files = len(list((self.scratch / "ours").rglob("*.parquet")))
        note = f"{files:,} files, in {run.peak_bytes / 1e9:.1f} GB of memory"
        report("`lineitem` in 2,000 partitions, with 1GB and 256 open files", run, None, note)

    def planning(self) -> None:
        table = self.fresh("ours") / "t"
        rows = f"(SELECT *, l_partkey % 10000 AS part FROM {self.table('lineitem')} LIMIT 500000)"
        self.swathe(f"COPY {rows} TO '{table}' PARTITIONED BY (part)", "--partitions", "1")
        query = "SELECT sum(l_quantity) FROM '{}' WHERE part = 7"
        ours, theirs = query.format(table), query.format(table / "*" / "*.parquet")
        self.check("a pruned query", self.swathe(ours), duckdb(theirs))
        swathe, peer = self.best(lambda: self.swathe(f"EXPLAIN {ours}"), lambda: duckdb(f"EXPLAIN {theirs}"))
        report(f"Planning a pruned query on {len(list(table.rglob('*.parquet'))):,} files", swathe, peer, "")

    def buckets(self) -> None:
        folder = self.fresh("ours")
        for table, key in (("orders", "o_orderkey"), ("lineitem", "l_orderkey")):
            self.swathe(f"COPY {self.table(table)} TO '{folder / table}' OPTIONS (bucket_by {key}, buckets 32)")
        query = (
            "SELECT o_orderpriority, count(*), sum(l_extendedprice) FROM {} JOIN {} ON o_orderkey = l_orderkey "
            "GROUP BY 1 ORDER BY 1"
        )
        plain = query.format(self.table("orders"), self.table("lineitem"))
        bucketed = query.format(f"'{folder}/orders'", f"'{folder}/lineitem'")
        before, after, peer = self.best(
            lambda: self.swathe(plain, "--workers", "2"),
            lambda: self.swathe(bucketed, "--workers", "2"),
            lambda: duckdb(plain),
        )
        for what, run in (("plain", before), ("in 32 buckets", after)):
            self.check(what, run, peer)
            note = f"{run.shuffle_bytes:,} bytes shuffled; {before.seconds / run.seconds:.2f} times as fast as plain"
            report(f"`orders` joined to `lineitem` on two workers, {what}", run, peer, note)


def report(what: str, swathe: Run, peer: Run | None, note: str) -> None:
    beside = f"{peer.seconds:.2f} | {swathe.seconds / peer.seconds:.2f}" if peer else " | "
    print(f"| {what} | {swathe.seconds:.2f} | {beside} | {note} |", flush=True)


def main(description: str | None, peer: str, *known: Callable[[Bench], None]) -> int:
    """Runs those of the `known` jobs that the command line asks for. `peer` heads the column of the other times."""
    jobs = {job.__name__: job for job in known}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder that `swathe gen tpch` wrote")
    parser.add_argument("--swathe", default="swathe", help="the binary, from a release build")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--iterations", type=int, default=1)
    args = parser.parse_args()

    for file in args.data.rglob("*.parquet"):
        file.read_bytes()
    print(f"| Job | Swathe, s | {peer}, s | Ratio | Notes |\n|---|---:|---:|---:|---|")
    with tempfile.TemporaryDirectory(dir=args.data.parent) as scratch:
        bench = Bench(args.swathe, args.data, Path(scratch), args.iterations)
        for job in args.jobs:
            jobs[job](bench)
    return int(bench.wrong)


if __name__ == "__main__":
    sys.exit(main(__doc__, "DuckDB", Bench.months, Bench.csv, Bench.partitions, Bench.planning, Bench.buckets))
