"""Counts what TPC-H asks of a GPU, with no GPU, and prints that as Markdown.

The queries run on the simulator, as on a device with 132 multiprocessors. A cached column is loaded by the first query
that reads it, so each figure is of a later run. No time here is a GPU's. Run it with the tests' Python:

    tests/setup python
    .tools/tests/bin/python benches/gpu.py --data DIR --swathe BINARY
"""

import argparse
import functools
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow.dataset
import pyarrow.parquet
from simulated_shell import Ran, Shell, simulated_shell

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from machine_code import most_registers, spilled_bytes  # noqa: E402
from real_nvrtc import VERSIONS, Target, compile_for  # noqa: E402

QUERIES = {file.stem: file.read_text() for file in sorted((ROOT / "sql/tpch").glob("q*.sql"))}
SCANS = ("q01", "q06")
FEW_PARTITIONS, MANY_PARTITIONS = 2, 64
SECTOR_BYTES = 32
REPLAYS = 21
SUPPLIERS_AT_SCALE_1 = 10_000


def print_table(title: str, note: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in line] for line in lines]
    print(f"### {title}\n\n{note}\n", *(f"| {' | '.join(line)} |" for line in cells), "", sep="\n", flush=True)


@dataclass
class Survey:
    """The second run of each query in one process, and the memory that is held after all of them."""

    runs: dict[str, Ran]
    device_bytes: int
    resident_bytes_before: int
    resident_bytes: int


def checked_counts(name: str, ran: Ran) -> list[int]:
    """Launches and waits, on which Swathe and the simulator have to agree, and calls of the driver."""
    logged = [len(ran.lines("launch")), len(ran.lines("wait"))]
    if (claimed := [ran.metrics["gpu"]["launches"], ran.metrics["gpu"]["waits"]]) != logged:
        sys.exit(f"{name}: the metrics give {claimed} launches and waits, but the simulator saw {logged}")
    return [*logged, ran.totals()["wait"]]


class Benchmark:
    def __init__(self, swathe: Path, data: Path, scratch: Path) -> None:
        self.swathe, self.data, self.scratch = swathe, data, scratch
        self.survey = functools.cache(self.run_survey)

    def rows_of(self, table: str) -> int:
        return int(pyarrow.dataset.dataset(self.data / table).count_rows())

    @contextmanager
    def cached(self, partitions: int, is_logged: bool = True, **settings: str) -> Iterator[Shell]:
        command = [str(self.swathe), "--data", str(self.data), "--gpu-strict", "--partitions", str(partitions)]
        with simulated_shell(command, settings, is_logged) as shell:
            for table in sorted(self.data.iterdir()):
                shell.run(f"CACHE TABLE {table.stem}")
            yield shell

    def run_survey(self, partitions: int) -> Survey:
        kept = {"CUDA_SIM_KERNELS": str(self.scratch)} if partitions == FEW_PARTITIONS else {}
        with self.cached(partitions, True, **kept) as shell:
            before = shell.resident_bytes()
            runs = {name: (shell.run(sql), shell.run(sql)) for name, sql in QUERIES.items()}
            held = [int(size) for both in runs.values() for ran in both for (size,) in ran.lines("memory")]
            return Survey({name: both[1] for name, both in runs.items()}, held[-1], before, shell.resident_bytes())

    def launches(self) -> None:
        both = (FEW_PARTITIONS, MANY_PARTITIONS)
        counts = {
            name: [count for partitions in both for count in checked_counts(name, self.survey(partitions).runs[name])]
            for name in QUERIES
        }
        counts["All"] = [sum(column) for column in zip(*counts.values(), strict=True)]
        header = [f"{kind}, {partitions}" for partitions in both for kind in ("Launches", "Waits", "Calls")]
        note = f"Launches, waits and calls of the driver, with {FEW_PARTITIONS} partitions and with {MANY_PARTITIONS}."
        print_table("Launches and waits", note, ["Query", *header], ([name, *row] for name, row in counts.items()))

    def scans(self) -> None:
        rows, columns = self.rows_of("lineitem"), []
        with self.cached(FEW_PARTITIONS, CUDA_SIM_COUNT="1") as shell:
            for name in SCANS:
                shell.run(QUERIES[name])
                ran = shell.run(QUERIES[name])
                totals, packed = ran.totals(), ran.metrics["gpu"]["bytes_scanned"]
                requested = sum(count for kind, count in totals.items() if kind.startswith("bytes_loaded_by_"))
                loaded = SECTOR_BYTES * totals["sectors_loaded"]
                column = {
                    "Packed bytes of its columns": packed,
                    "Bytes of the sectors loaded": loaded,
                    "Loaded over packed": f"{loaded / packed:.3f}",
                    "Share of the lanes' bytes in 16-byte loads": f"{totals['bytes_loaded_by_16'] / requested:.1%}",
                    "Global atomics for each row": f"{totals['global_atomics'] / rows:.4f}",
                    "Shared atomics for each row": f"{totals['shared_atomics'] / rows:.4f}",
                    "Atomics on the busiest global address": max(int(count) for (count,) in ran.lines("atomics")),
                    "Active lanes in requests": f"{totals['active_lanes'] / totals['requests'] / 32:.1%}",
                }
                columns.append(column)
        table = ([figure, *(column[figure] for column in columns)] for figure in columns[0])
        print_table("Scans", f"All launches of each query, over {rows:,} rows.", ["", *SCANS], table)

    def stored_bytes(self, sql: str) -> int:
        """The compressed size of the columns that each scan in its plan reads, by the files' footers."""
        command = [str(self.swathe), "--data", str(self.data), "--device=cpu", "--format=csv", f"-c=EXPLAIN {sql}"]
        plan = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        scans = [set(re.findall(r"\w+", columns)) for columns in re.findall(r"projection=\[(.*)\], file_type", plan)]
        footers = [pyarrow.parquet.read_metadata(file).to_dict() for file in self.data.glob("*/*.parquet")]
        chunks = [chunk for footer in footers for group in footer["row_groups"] for chunk in group["columns"]]
        return sum(
            chunk["total_compressed_size"] for scan in scans for chunk in chunks if chunk["path_in_schema"] in scan
        )

    def parquet(self) -> None:
        command = [str(self.swathe), "--data", str(self.data), "--gpu-strict", "--partitions", str(FEW_PARTITIONS)]
        counts = {}
        with simulated_shell(command, {}, is_logged=False) as shell:
            for name, sql in QUERIES.items():
                gpu = shell.run(sql).metrics["gpu"]
                moved = gpu["bytes_in"] + gpu["bytes_out"]
                counts[name] = [gpu["pages_decoded"], gpu["chunks_decoded_on_host"], self.stored_bytes(sql), moved]
        counts["All"] = [sum(column) for column in zip(*counts.values(), strict=True)]
        header = ["Query", "Pages decoded", "Chunks decoded on the host", "Bytes stored", "Bytes copied", "Ratio"]
        table = ([name, *row, f"{row[-1] / row[-2]:.3f}"] for name, row in counts.items())
        note = "With nothing cached: the column chunks that are read, and all that crosses the bus, either way."
        print_table("From Parquet", note, header, table)

    def code(self) -> None:
        used = {
            name: {module for _, module in ran.lines("run")} for name, ran in self.survey(FEW_PARTITIONS).runs.items()
        }
        used["All, with first runs"] = {module.stem for module in self.scratch.glob("*.cu")}
        with ProcessPoolExecutor() as pool:
            assembled = {
                (module.stem, version): pool.submit(compile_for, Target(version), module)
                for module in self.scratch.glob("*.cu")
                for version in VERSIONS
            }

        def cells(modules: set[str], version: int) -> list[object]:
            results = [assembled[module, version].result() for module in modules]
            if refused := [result.log for result in results if not result.succeeded]:
                sys.exit(refused[0])
            log = "".join(result.log for result in results)
            return [most_registers(log), spilled_bytes(log), f"{sum(result.seconds for result in results):.1f}"]

        header = [f"{kind}, {version}" for version in VERSIONS for kind in ("Registers", "Spilled", "Seconds")]
        table = (
            [name, len(modules), *(cell for version in VERSIONS for cell in cells(modules, version))]
            for name, modules in used.items()
        )
        note = (
            "By NVRTC 12 and 13 for sm_90: the most registers, the bytes spilled, and the sum of the times to compile."
        )
        print_table("Machine code", note, ["Query", "Modules", *header], table)

    def host(self) -> None:
        control, times = self.scratch / "replay", {}
        control.write_bytes(b"-")
        with (
            self.cached(FEW_PARTITIONS, False, CUDA_SIM_REPLAY=str(control)) as shell,
            control.open("r+b", buffering=0) as switch,
        ):

            def milliseconds(state: bytes, sql: str, runs: int) -> float:
                switch.seek(0)
                switch.write(state)
                return 1000 * float(statistics.median(shell.run(sql).metrics["seconds"] for _ in range(runs)))

            for name, sql in QUERIES.items():
                milliseconds(b"-", sql, 1)
                milliseconds(b"r", sql, 1)
                times[name] = milliseconds(b"p", sql, REPLAYS)
        times["Median"] = statistics.median(times.values())
        note = f"From SQL to printed rows, against a driver that does nothing. Each is the median of {REPLAYS} runs."
        print_table("The host's time", note, ["Query", "ms"], ([name, f"{time:.1f}"] for name, time in times.items()))

    def memory(self) -> None:
        survey, scale = self.survey(FEW_PARTITIONS), self.rows_of("supplier") / SUPPLIERS_AT_SCALE_1
        table = [
            ["Device, after all queries", f"{survey.device_bytes / 1e6:,.1f} MB"],
            [f"That times {100 / scale:g}, for scale 100", f"{survey.device_bytes * 100 / scale / 1e9:,.1f} GB"],
            ["Host, before the first query", f"{survey.resident_bytes_before / 1e6:,.1f} MB"],
            ["Host, after all queries", f"{survey.resident_bytes / 1e6:,.1f} MB"],
        ]
        note = (
            f"At scale {scale:g}. Columns are packed by their range, so keys may be wider at scale 100. "
            "The host's memory is what is resident, less the simulated device's."
        )
        print_table("Memory", note, ["", "Held"], table)


SECTIONS = {
    "launches": Benchmark.launches,
    "scans": Benchmark.scans,
    "parquet": Benchmark.parquet,
    "code": Benchmark.code,
    "host": Benchmark.host,
    "memory": Benchmark.memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder from `swathe gen tpch`")
    parser.add_argument("--swathe", type=Path, required=True, help="the binary")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="the sections to print")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(arguments.swathe, arguments.data, Path(scratch))
        for section in arguments.only:
            SECTIONS[section](benchmark)


if __name__ == "__main__":
    main()
