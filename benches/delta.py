"""Times a MERGE beside Python's deltalake, and TPC-H on Delta tables beside the same files as plain Parquet.

Each run is a process of its own, and each time is the best of --iterations, taken in turn. DuckDB checks the merged
tables. The exit status is 1 if their rows differ from those that it computes itself.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from etl import Bench, Run, duckdb, finish, main, report

KEY = "t.month = s.month AND t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"
CHECKSUM = "count(*), sum(hash(l_orderkey, l_linenumber, l_shipdate, l_comment)), sum(l_extendedprice)"
DELTALAKE = """
import deltalake, json, os, pyarrow.parquet, sys, time
started = time.perf_counter()
source = pyarrow.parquet.read_table(sys.argv[2])
merge = deltalake.DeltaTable(sys.argv[1]).merge(source, sys.argv[3], "s", "t", streamed_exec=False)
merge.when_matched_update_all().when_not_matched_insert_all().execute()
print(json.dumps({"seconds": time.perf_counter() - started, "rows": []}), flush=True)
os._exit(0)
"""
LIVE_FILES = """
import deltalake, json, os, sys
print(json.dumps(deltalake.DeltaTable(sys.argv[1]).file_uris()), flush=True)
os._exit(0)
"""


def linked(table: Path, copy: Path) -> Path:
    """A copy that shares its files, which no writer changes."""
    return Path(shutil.copytree(table, copy, copy_function=os.link))


def merge(bench: Bench) -> None:
    """The source has about 1% of the table's rows, from its last five months. A tenth of them are new."""
    folder = bench.fresh("merge")
    rows = f"(SELECT *, CAST(date_trunc('month', l_shipdate) AS DATE) AS month FROM {bench.table('lineitem')})"
    bench.swathe(f"COPY {rows} TO '{folder}/t' STORED AS DELTA PARTITIONED BY (month)")
    source = folder / "source.parquet"
    changed = "'changed' AS l_comment, (l_linenumber + if(l_partkey % 10 = 0, 10, 0))::INT AS l_linenumber"
    recent = "month >= DATE '1998-08-01' AND l_suppkey % 5 < 2"
    duckdb(f"COPY (SELECT * REPLACE ({changed}) FROM {rows} WHERE {recent}) TO '{source}'")
    actions = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"

    def ours() -> Run:
        table = linked(folder / "t", bench.fresh("ours") / "t")
        return bench.swathe(f"MERGE INTO '{table}' AS t USING '{source}' AS s ON {KEY} {actions}")

    def theirs() -> Run:
        table = linked(folder / "t", bench.fresh("theirs") / "t")
        output, peak = finish([sys.executable, "-c", DELTALAKE, str(table), str(source), KEY])
        return Run(peak_bytes=peak, **json.loads(output))

    swathe, peer = bench.best(ours, theirs)
    merged = f"(SELECT t.* FROM {rows} t ANTI JOIN '{source}' s ON {KEY} UNION ALL FROM '{source}')"
    right = duckdb(f"SELECT {CHECKSUM} FROM {merged}")
    for name in ("ours", "theirs"):
        files = json.loads(finish([sys.executable, "-c", LIVE_FILES, str(bench.scratch / name / "t")])[0])
        bench.check(name, duckdb(f"SELECT {CHECKSUM} FROM read_parquet({files})"), right)
    count = int(duckdb(f"SELECT count(*) FROM '{source}'").rows[0][0])
    peaks = f"{swathe.peak_bytes / 1e9:.1f} and {peer.peak_bytes / 1e9:.1f} GB of memory"
    report(f"Merging {count:,} rows into {int(right.rows[0][0]):,}, beside deltalake", swathe, peer, peaks)


def tpch(bench: Bench) -> None:
    delta, plain = bench.fresh("delta"), bench.fresh("plain")
    for table in sorted(path.name for path in bench.data.iterdir() if path.is_dir()):
        bench.swathe(f"COPY {bench.table(table)} TO '{delta / table}' STORED AS DELTA")
        shutil.rmtree(linked(delta / table, plain / table) / "_delta_log")

    def queries(data: Path) -> Run:
        command = [bench.binary, "bench", "tpch", "--data", str(data), "--device", "cpu", "--iterations", "1"]
        output, peak = finish([*command, "--format", "json"])
        times = [query for query in json.loads(output) if query["query"] != "total"]
        return Run(sum(query["seconds"] for query in times), peak, [[str(query["rows"]) for query in times]])

    on_delta, on_parquet = bench.best(lambda: queries(delta), lambda: queries(plain))
    if on_delta.rows != on_parquet.rows:
        print(f"Delta gives {on_delta.rows} rows, and Parquet {on_parquet.rows}", file=sys.stderr)
        bench.wrong = True
    report("TPC-H on Delta, beside Swathe on the same files as Parquet", on_delta, on_parquet, "")


if __name__ == "__main__":
    sys.exit(main(__doc__, "Beside", merge, tpch))
