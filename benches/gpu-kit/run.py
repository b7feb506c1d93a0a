"""Checks and times Swathe on this machine's GPU. It needs no network and no Rust.

    python3 swathe-gpu-kit.pyz [STEP...]

With no STEP, all run in the order below. Each has its own time limit, and can be run alone. Results are printed and
saved to OUT/report.json as they come, and OUT/log.txt gets the output of every command.

The exit status is 0 if every step passed, 1 if one failed, and 3 if none failed but a tool was missing.
"""

import argparse
import contextlib
import csv
import functools
import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any

from tpch import TABLES, Rows, query_name, same_rows

Json = dict[str, Any]

SIMULATOR = "Swathe simulator"
GIGABYTE = 10**9
# What the sweep tries beside the defaults. docs/gpu.md lists the sizes.
SETTINGS = [
    "block_threads=128,resident_blocks=4",
    "block_threads=512,resident_blocks=1",
    "resident_blocks=4",
    "blocks_per_multiprocessor=2",
    "blocks_per_multiprocessor=32",
    "tile_rows=512",
    "tile_rows=8192",
    "rows_per_thread=4",
    "rows_per_thread=64",
    "adjacent_rows=1",
    "cache_bytes=8192",
]
# Few groups, joins, and a filter.
SWEEP_QUERIES = ["q01", "q03", "q06"]
NCU_TIME, NCU_READ, NCU_WRITE = "gpu__time_duration.sum", "dram__bytes_read.sum", "dram__bytes_write.sum"
NCU_REGISTERS, NCU_OCCUPANCY = "launch__registers_per_thread", "sm__warps_active.avg.pct_of_peak_sustained_active"


class Failed(Exception):
    """A step found something wrong."""


class Missing(Exception):
    """A step cannot run, because this machine lacks something."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Failed(problem)


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def find_tool(name: str, folder: Path | None) -> str:
    """In `folder` alone, if one is given."""
    toolkits = [*filter(None, map(os.environ.get, ["CUDA_HOME", "CUDA_PATH"])), "/usr/local/cuda"]
    usual = os.pathsep.join([os.environ.get("PATH", ""), *(f"{toolkit}/bin" for toolkit in toolkits)])
    if found := shutil.which(name, path=folder or usual):
        return os.path.abspath(found)
    raise Missing(f"{name} was not found " + (f"in {folder}" if folder else "on PATH or in a CUDA toolkit"))


def unpack(kit: Path, folder: Path) -> Json:
    """Gives the kit's manifest. A folder that already has this kit is left alone, so edits to its kernels stay."""
    with zipfile.ZipFile(kit) as archive:
        manifest: Json = json.loads(archive.read("manifest.json"))
        marker = folder / "unpacked"
        if marker.exists() and marker.read_text() == manifest["digest"]:
            return manifest
        parts = [archive.read(name) for name in archive.namelist() if name.endswith(".tar.xz")]

    def extract(part: bytes) -> None:
        with tarfile.open(fileobj=io.BytesIO(part), mode="r|xz") as files:
            # Python has had this filter since 3.11.4.
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(folder)

    if marker.exists():
        shutil.rmtree(folder)
    elif folder.exists():
        sys.exit(f"error: {folder} exists and is no unpacked kit; choose another folder with --work")
    folder.mkdir(parents=True)
    marker.touch()
    with ThreadPoolExecutor() as threads:
        list(threads.map(extract, parts))
    marker.write_text(manifest["digest"])
    return manifest


class Kit:
    """The unpacked kit, the running step's deadline, and the report."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.work: Path = args.work.resolve()
        self.out: Path = (args.out or self.work / "results").resolve()
        self.files = self.work / "kit"
        self.manifest = unpack(Path(__file__).parent, self.files)
        self.swathe = str(self.files / "swathe")
        self.environment = os.environ | {
            "SWATHE_GPU_KERNELS": str((args.kernels or self.files / "kernels").resolve()),
            "SWATHE_XGBOOST": os.environ.get("SWATHE_XGBOOST", str(self.files / "xgboost/lib/libxgboost.so")),
        }
        self.out.mkdir(parents=True, exist_ok=True)
        self.deadline = 0.0
        self.results: Json = {}
        self.report: Json = {"version": 1, "kit": self.manifest, "steps": {}}
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            earlier = json.loads((self.out / "report.json").read_text())
            self.report = earlier if earlier.get("kit") == self.manifest else self.report

    def save(self) -> None:
        (self.out / "report.new").write_text(json.dumps(self.report, indent=1) + "\n")
        (self.out / "report.new").replace(self.out / "report.json")

    def log(self, line: str) -> None:
        with (self.out / "log.txt").open("a") as log:
            print(line, file=log)

    def say(self, line: str) -> None:
        print(line, flush=True)
        self.log(line)

    def record(self, name: str, value: object) -> None:
        self.results[name] = value
        self.save()

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        require(left > 0, "it ran out of time; lower --scale, or raise --step-seconds")
        return left

    def run(self, command: list[str], tuning: str = "", folder: Path | None = None, show: bool = False) -> str:
        """Gives the command's standard output. With `show`, that goes to the screen and the log as it comes."""
        environment = self.environment | {"SWATHE_GPU_TUNING": f"{self.args.tuning},{tuning}"}
        self.log(f"$ {shlex.join(word if len(word) < 200 else '...' for word in command)}")
        seconds, lines = self.seconds_left(), []
        with (
            (self.out / "log.txt").open("a") as log,
            subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                errors="replace",
                process_group=0,
            ) as process,
        ):

            def kill() -> None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

            start = log.tell()
            try:
                with alarm(seconds, kill):
                    for line in process.stdout or []:
                        lines.append(line)
                        if show:
                            self.say(f"  {line.rstrip()}")
                    process.wait()
            except BaseException:
                kill()
                raise
        if process.returncode:
            self.seconds_left()
            said = (self.out / "log.txt").read_bytes()[start:].decode(errors="replace").strip().splitlines()
            raise Failed(
                f"{Path(command[0]).name} ended with status {process.returncode}: {' '.join(said[-1:]).strip()}"
            )
        return "".join(lines)

    def run_sql(self, flags: list[str], statements: list[str], tool: list[str] | None = None, **how: Any) -> list[Json]:
        """The metrics of each statement. Those that give rows have them under `result`."""
        with tempfile.NamedTemporaryFile("r") as metrics:
            command = [*(tool or []), self.swathe, *flags, "--format", "json", "--metrics", metrics.name]
            output = self.run([*command, *(f"-c={sql}" for sql in statements)], **how)
            measured: list[Json] = [json.loads(line) for line in metrics]
        # Only queries print rows, and they come after the other statements.
        results = [json.loads(line, parse_float=Decimal) for line in output.splitlines() if line.startswith("[")]
        for statement, rows in zip(reversed(measured), reversed(results), strict=False):
            statement["result"] = [tuple(row.values()) for row in rows]
        return measured

    @functools.cached_property
    def machine(self) -> Json:
        found: Json = json.loads(self.run([self.swathe, "doctor", "--format", "json"]))
        self.report["simulated"] = any(device["name"] == SIMULATOR for device in found["devices"])
        return found

    def scale(self) -> float:
        """At scale 10, cached tables take some 20 GB of the host's memory, and the step `aims` caches them thrice."""
        device = min((device["memory_bytes"] for device in self.machine["devices"]), default=0)
        large = (
            device >= 32 * GIGABYTE and self.machine["memory_bytes"] >= 96 * GIGABYTE and self.machine["cores"] >= 12
        )
        return self.args.scale or (10.0 if large else 1.0 if device >= 4 * GIGABYTE else 0.01)

    def tpch(self, scale: float) -> Path:
        """The folder of the tables. `gen` makes them all appear together, so the last one shows that it finished."""
        folder = self.work / f"tpch-{scale:g}"
        if not (folder / TABLES[-1]).exists():
            self.run([self.swathe, "gen", "tpch", "--scale", str(scale), str(folder)])
        self.record("scale", scale)
        return folder

    def queries(self, default: list[str] | None = None) -> dict[str, str]:
        names = self.args.queries or default or [f"q{number:02}" for number in range(1, 23)]
        return {name: (self.files / f"sql/tpch/{name}.sql").read_text() for name in names}

    @contextlib.contextmanager
    def duckdb(self) -> Iterator[Any]:
        sys.path.insert(0, str(self.files / "python"))
        try:
            import duckdb
        except ImportError as error:
            own = f"{sys.version_info.major}.{sys.version_info.minor}"
            advice = f"run it with Python {self.manifest['python']}, or pack it with --python {own}"
            raise Missing(f"the kit's DuckDB does not load in Python {own} ({error}); {advice}") from error
        config: Json = {"autoinstall_known_extensions": False, "temp_directory": str(self.work / "duckdb")}
        with duckdb.connect(config=config) as database, alarm(self.seconds_left(), database.interrupt):
            try:
                yield database
            except duckdb.Error as error:
                self.seconds_left()
                raise Failed(f"DuckDB: {error}") from error


@contextlib.contextmanager
def alarm(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    timer = threading.Timer(seconds, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def caching(queries: dict[str, str]) -> list[str]:
    return [f"CACHE TABLE {table}" for table in TABLES if re.search(rf"\b{table}\b", " ".join(queries.values()))]


def duckdb_results(kit: Kit, data: Path, queries: dict[str, str], runs: int) -> dict[str, tuple[Rows, float]]:
    """Each query's rows and best time."""
    results = {}
    with kit.duckdb() as database:
        for table in TABLES:
            database.read_parquet(str(data / table / "*.parquet")).create_view(table)
        for name, sql in queries.items():
            times = []
            for _ in range(runs):
                kit.seconds_left()
                started = time.perf_counter()
                rows = database.execute(sql).fetchall()
                times.append(time.perf_counter() - started)
            results[name] = (rows, min(times))
    return results


def swathe_results(
    kit: Kit, flags: list[str], queries: dict[str, str], cached: bool, runs: int, **how: Any
) -> dict[str, list[Json]]:
    """The metrics and rows of each run of each query."""
    before = caching(queries) if cached else []
    measured = kit.run_sql(flags, [*before, *(sql for sql in queries.values() for _ in range(runs))], **how)
    return {name: measured[len(before) + at * runs :][:runs] for at, name in enumerate(queries)}


def differing(found: dict[str, list[Json]], right: dict[str, Rows]) -> list[str]:
    return [name for name, runs in found.items() if not all(same_rows(run["result"], right[name]) for run in runs)]


def machine(kit: Kit) -> None:
    """what the machine has: driver, NVRTC, devices, and the tools that other steps need"""
    kit.run([kit.swathe, "doctor"], show=True)
    kit.record("doctor", kit.machine)
    for tool in ["nvidia-smi", "compute-sanitizer", "ncu"]:
        try:
            kit.record(tool, find_tool(tool, kit.args.tools))
        except Missing as missing:
            kit.record(tool, None)
            kit.say(f"  {missing}")
    if kit.results["nvidia-smi"]:
        kit.log(kit.run([kit.results["nvidia-smi"]]))
    kit.run([kit.swathe, "--device", "gpu", "-c", "SELECT 1"])


def doctor(kit: Kit, scale: float, check_seconds: int, tool: list[str]) -> None:
    only = ["--only", kit.args.only] if kit.args.only else []
    with tempfile.NamedTemporaryFile("r") as report:
        flags = ["--scale", str(scale), "--check-seconds", str(kit.args.check_seconds or check_seconds), *only]
        try:
            kit.run([*tool, kit.swathe, "doctor", "--check-gpu", *flags, "--json", report.name], show=True)
        finally:
            with contextlib.suppress(json.JSONDecodeError):
                kit.record("check", json.load(report).get("check"))


def check(kit: Kit) -> None:
    """every GPU operator beside the CPU's, on small tables"""
    doctor(kit, min(kit.scale(), 0.01), 60, [])


def answers(kit: Kit) -> None:
    """the 22 TPC-H queries on the GPU beside DuckDB's rows: from Parquet, cached, and on two workers"""
    data, queries = kit.tpch(min(kit.scale(), 1)), kit.queries()
    right = {name: rows for name, (rows, _) in duckdb_results(kit, data, queries, 1).items()}
    problems = []
    for way, flags, cached in [
        ("from Parquet", [], False),
        ("cached", [], True),
        ("on two workers", ["--workers=2"], False),
    ]:
        found = swathe_results(kit, ["--data", str(data), "--gpu-strict", *flags], queries, cached, 1)
        wrong = differing(found, right)
        on_cpu = [name for name, [run] in found.items() if not run["gpu_operators"]]
        kit.record(way, {"queries": list(found), "differ": wrong, "not_on_gpu": on_cpu})
        kit.say(f"  {way}: {len(found) - len(wrong)} of {len(found)} queries give DuckDB's rows")
        problems += [f"{name} {way} differs from DuckDB" for name in wrong]
        problems += [f"{name} {way} did not run on the GPU" for name in on_cpu]
    require(not problems, "; ".join(problems))


def copied(pipeline: str) -> str:
    """The query of its first COPY."""
    return pipeline[pipeline.index("COPY (") + len("COPY (") : pipeline.index(") TO '")]


def compare_with_expected(kit: Kit, database: Any, name: str, files: Path) -> None:
    """The files must have the rows of DuckDB's table `expected`."""
    found = f"FROM read_parquet({quoted(files)})"
    rows, missing, extra = database.execute(
        f"""SELECT count(*), (SELECT count(*) FROM (FROM expected EXCEPT ALL {found})),
            (SELECT count(*) FROM ({found} EXCEPT ALL FROM expected)) FROM expected"""
    ).fetchone()
    kit.record(name, {"rows": rows, "missing": missing, "extra": extra})
    kit.say(f"  {name}: of DuckDB's {rows} rows, {missing} are missing, and {extra} others are there")
    require(rows and not missing and not extra, f"the table of {name} differs from DuckDB's")


def flights(kit: Kit) -> None:
    """the flights pipeline on the GPU: its table beside DuckDB's, and its model's AUC as DuckDB computes it"""
    pipeline = (kit.files / "sql/pipelines/late_flights.sql").read_text()
    with tempfile.TemporaryDirectory(dir=kit.work) as name, kit.duckdb() as database:
        folder = Path(name)
        inputs = {table: kit.files / f"flights/{table}.csv" for table in ["flights", "planes", "weather"]}
        header, *lines = inputs["flights"].read_text().splitlines(keepends=True)
        inputs["flights"] = folder / "flights.csv"
        inputs["flights"].write_text(header + "".join(lines[:: kit.args.flights_every]))

        flags = ["--device", "gpu", *(f"--set={table}={file}" for table, file in inputs.items())]
        predicted = "SELECT late, prediction FROM predict('models/late', 'departures/split=test')"
        *steps, predictions = kit.run_sql(flags, [pipeline, predicted], folder=folder)
        copy, evaluation = steps[0], steps[-2]
        fallbacks = sorted({reason for step in steps for reason in step["fallbacks"]})
        kit.record("gpu_operators", [step["gpu_operators"] for step in steps])
        kit.record("fallbacks", fallbacks)
        for reason in fallbacks:
            kit.say(f"  on the CPU: {reason}")

        select = copied(pipeline).replace("null_values =>", "nullstr =")
        select = re.sub(r"\$(\w+)", lambda found: quoted(inputs[found[1]]), select)
        database.execute(f"SET TimeZone = 'UTC'; CREATE TABLE expected AS {select}")
        compare_with_expected(kit, database, "departures", folder / "departures/*/*.parquet")
        [tested] = database.execute("SELECT count(*) FROM expected WHERE split = 'test'").fetchone()
        require(
            copy["gpu_operators"] and not copy["fallbacks"], "the table of departures was not made on the GPU alone"
        )
        require(not any("the GPU failed" in reason for reason in fallbacks), "the GPU failed, and the CPU took over")

        # The AUC is the chance that a late flight scores above one that is on time, with ties counted as half.
        (folder / "scores.csv").write_text("".join(f"{late},{score}\n" for late, score in predictions["result"]))
        [right_auc] = database.execute(
            f"""SELECT sum(late * (below - on_time / 2)) / sum(late) / sum(on_time) FROM (
                SELECT count_if(label) AS late, count_if(NOT label) AS on_time,
                    sum(on_time) OVER (ORDER BY score) AS below
                FROM read_csv({quoted(folder / "scores.csv")}, columns = {{label: BOOLEAN, score: DOUBLE}})
                GROUP BY score)"""
        ).fetchone()
        [(evaluated, auc, *_)] = evaluation["result"]
        kit.record("model", {"rows": evaluated, "auc": float(auc), "duckdb_rows": tested, "duckdb_auc": right_auc})
        kit.say(f"  the model's AUC on {evaluated} test rows is {auc:.4f}; DuckDB makes it {right_auc:.4f} on {tested}")
        require(
            evaluated == tested and abs(float(auc) - right_auc) < 1e-4, "the model's evaluation differs from DuckDB's"
        )
        require(right_auc > 0.55, "the model has learnt nothing")


def sessions(kit: Kit) -> None:
    """a pipeline that deduplicates, sessionises and makes features, on each device: its table and its best time of 3"""
    pipeline, data = (kit.files / "sql/pipelines/customer_sessions.sql").read_text(), kit.tpch(kit.scale())
    seconds = {}
    with tempfile.TemporaryDirectory(dir=kit.work) as name, kit.duckdb() as database:
        for table in ["lineitem", "orders"]:
            database.read_parquet(str(data / table / "*.parquet")).create_view(table)
        database.execute(f"CREATE TABLE expected AS {copied(pipeline)}")
        for device, flag in [("GPU", "--gpu-strict"), ("CPU", "--device=cpu")]:
            runs = [pipeline.replace("'customer_sessions/'", f"'{device}-{run}/'") for run in range(3)]
            measured = kit.run_sql(["--data", str(data), flag], runs, folder=Path(name))
            seconds[device] = min(run["seconds"] for run in measured)
            kit.record("seconds", seconds)
            compare_with_expected(kit, database, device, Path(name) / f"{device}-2/*.parquet")
    kit.record("cpu_over_gpu", ratio := seconds["CPU"] / seconds["GPU"])
    kit.say(f"  {seconds['CPU']:.3f} s on the CPU and {seconds['GPU']:.3f} s on the GPU: a ratio of {ratio:.2f}")


def sanitized(tool: str, finds: str) -> Callable[[Kit], None]:
    def step(kit: Kit) -> None:
        command = [
            find_tool("compute-sanitizer", kit.args.tools),
            "--tool",
            tool,
            "--error-exitcode",
            "99",
            "--print-limit",
            "20",
        ]
        doctor(kit, 0.001, 240, command)

    step.__name__, step.__doc__ = tool, f"the step `check` on tiny tables under compute-sanitizer, for {finds}"
    return step


def timings(kit: Kit) -> None:
    """TPC-H's times on DuckDB, on Swathe's CPU path and on its GPU path, each the best of three runs"""
    data, queries = kit.tpch(kit.scale()), kit.queries()
    by_duckdb = duckdb_results(kit, data, queries, 3)
    table: dict[str, dict[str, float]] = {}

    def add(engine: str, seconds: dict[str, float]) -> None:
        table[engine] = seconds | {"total": sum(seconds.values())}
        kit.record("seconds", table)
        kit.say(f"  {engine}: {table[engine]['total']:.3f} s")

    add("DuckDB", {name: seconds for name, (_, seconds) in by_duckdb.items()})
    problems = []
    for device, cached in [("GPU", True), ("GPU", False), ("CPU", True), ("CPU", False)]:
        engine, flag = device + (", cached" if cached else ""), "--gpu-strict" if device == "GPU" else "--device=cpu"
        found = swathe_results(kit, ["--data", str(data), flag], queries, cached, 3)
        add(engine, {name: min(run["seconds"] for run in runs) for name, runs in found.items()})
        wrong = differing(found, {name: rows for name, (rows, _) in by_duckdb.items()})
        problems += [f"{name} on the {engine} differs from DuckDB" for name in wrong]
    kit.say(f"\n| Seconds | {' | '.join(table)} |\n|---|{'---:|' * len(table)}")
    for name in [*queries, "total"]:
        kit.say(f"| {name} | {' | '.join(f'{seconds[name]:.3f}' for seconds in table.values())} |")
    kit.record("cpu_over_gpu", ratio := table["CPU"]["total"] / table["GPU"]["total"])
    kit.say(f"\n  From Parquet, the CPU's time over the GPU's is {ratio:.2f}")
    require(not problems, "; ".join(problems))


def aims(kit: Kit) -> None:
    """the step `check` at full scale, which measures the figures that docs/gpu.md aims at"""
    doctor(kit, kit.scale(), 60, [])
    for name, figure in kit.results["check"]["figures"].items():
        kit.say(f"  {name}: {figure:.2f}")


def each_setting(
    kit: Kit, scale: float, measure: Callable[[str, list[str], dict[str, str]], dict[str, list[Json]]]
) -> None:
    """Measures the defaults and then each setting. All must give the rows that the CPU gives."""
    flags, queries = ["--data", str(kit.tpch(scale))], kit.queries(SWEEP_QUERIES)
    on_cpu = swathe_results(kit, [*flags, "--device=cpu"], queries, False, 1)
    right = {name: run["result"] for name, [run] in on_cpu.items()}
    problems = []
    for setting in ["", *(kit.args.setting or SETTINGS)]:
        try:
            wrong = differing(measure(setting, [*flags, "--gpu-strict"], queries), right)
            require(not wrong, f"the rows of {', '.join(wrong)} differ from the CPU's")
        except Failed as failure:
            kit.seconds_left()
            problems.append(f"{setting or 'defaults'}: {failure}")
            # If the defaults fail, so would the rest.
            if not setting:
                break
    require(not problems, "; ".join(problems))


def sweep(kit: Kit) -> None:
    """the time of three cached queries under each setting of the sizes, by the device's own clock"""

    def measure(setting: str, flags: list[str], queries: dict[str, str]) -> dict[str, list[Json]]:
        found = swathe_results(kit, flags, queries, True, 4, tuning=setting)
        best = {
            name: {
                "seconds": min(run["seconds"] for run in runs),
                "kernel_seconds": min(run["gpu"]["kernel_seconds"] for run in runs),
            }
            for name, runs in found.items()
        }
        kit.record(setting or "defaults", best)
        cells = (
            f"{name} {1e3 * s['seconds']:.2f} ms ({1e3 * s['kernel_seconds']:.2f} in kernels)"
            for name, s in best.items()
        )
        kit.say(f"  {setting or 'defaults':36} {', '.join(cells)}")
        return found

    each_setting(kit, kit.scale(), measure)


def kernel_totals(ncu_output: str) -> Json:
    """Sums ncu's CSV, which has a row for each metric of each launch, by the kernel's name."""
    launches: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for row in csv.DictReader(line for line in ncu_output.splitlines() if line.startswith('"')):
        with contextlib.suppress(ValueError):
            launches[row["Kernel Name"], row["ID"]][row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
    require(launches, f"ncu measured no kernel: {ncu_output.strip()[-300:]}")
    totals = {}
    for kernel in sorted({kernel for kernel, _ in launches}):
        own = [metrics for (name, _), metrics in launches.items() if name == kernel]
        nanoseconds = sum(metrics[NCU_TIME] for metrics in own)
        totals[kernel] = {
            "launches": len(own),
            "milliseconds": nanoseconds / 1e6,
            "gigabytes_per_second": sum(metrics[NCU_READ] + metrics[NCU_WRITE] for metrics in own) / nanoseconds,
            "registers": max(metrics[NCU_REGISTERS] for metrics in own),
            "occupancy_percent": sum(metrics[NCU_OCCUPANCY] * metrics[NCU_TIME] for metrics in own) / nanoseconds,
        }
    return totals


def profile(kit: Kit) -> None:
    """the same settings under ncu, at scale 1 or less: each kernel's time, bandwidth, registers and occupancy"""
    metrics = ",".join([NCU_TIME, NCU_READ, NCU_WRITE, NCU_REGISTERS, NCU_OCCUPANCY])
    ncu = [
        find_tool("ncu", kit.args.tools),
        "--clock-control",
        "none",
        "--csv",
        "--print-units",
        "base",
        "--metrics",
        metrics,
    ]

    def measure(setting: str, flags: list[str], queries: dict[str, str]) -> dict[str, list[Json]]:
        with tempfile.NamedTemporaryFile("r") as file:
            try:
                found = swathe_results(
                    kit, flags, queries, True, 1, tool=[*ncu, "--log-file", file.name], tuning=setting
                )
            finally:
                output = Path(file.name).read_text()
                for line in output.splitlines():
                    if line.startswith("==ERROR=="):
                        kit.say(f"  {line}")
        kit.record(setting or "defaults", totals := kernel_totals(output))
        for kernel, total in totals.items():
            line = "{launches:4} launches {milliseconds:8.3f} ms {gigabytes_per_second:5.0f} GB/s "
            line += "{registers:3.0f} registers {occupancy_percent:3.0f}% occupied"
            kit.say(f"  {setting or 'defaults':36} {kernel:13} {line.format_map(total)}")
        return found

    each_setting(kit, min(kit.scale(), 1), measure)


# What matters most comes first, in case the machine is taken away.
STEPS = {
    step.__name__: step
    for step in [
        machine,
        check,
        answers,
        flights,
        timings,
        sessions,
        sanitized("memcheck", "accesses out of bounds"),
        sanitized("synccheck", "misused barriers"),
        sanitized("initcheck", "reads of unset memory"),
        sanitized("racecheck", "races in shared memory"),
        aims,
        sweep,
        profile,
    ]
}


def run_step(kit: Kit, name: str) -> Json:
    kit.say(f"\n== {name}: {STEPS[name].__doc__}")
    started, kit.results = time.monotonic(), {}
    kit.deadline = started + kit.args.step_seconds
    settings = {"tuning": kit.args.tuning, "kernels": kit.environment["SWATHE_GPU_KERNELS"]}
    step: Json = {"status": "unfinished", "problem": None, **settings, "results": kit.results}
    kit.report["steps"][name] = step
    kit.save()
    try:
        if any(device["name"] == SIMULATOR for device in kit.machine["devices"]):
            kit.say("  This is the simulator. Its times say nothing about a GPU.")
        STEPS[name](kit)
        step["status"] = "passed"
    except Missing as missing:
        step |= {"status": "not run", "problem": str(missing)}
    except Failed as failure:
        step |= {"status": "failed", "problem": str(failure)}
    except Exception as error:
        # Time on the machine is short, so the other steps still run.
        step |= {"status": "failed", "problem": repr(error)}
    step["seconds"] = round(time.monotonic() - started, 1)
    kit.save()
    return step


def positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError("expected a whole number above 0")
    return int(text)


def read_arguments() -> argparse.Namespace:
    steps = "steps:\n" + "\n".join(f"  {name:10} {step.__doc__}" for name, step in STEPS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=steps, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP")
    add(
        "--work",
        type=Path,
        default=Path("swathe-gpu-kit"),
        help="gets the unpacked kit and the data (default: %(default)s)",
    )
    add("--out", type=Path, help="gets report.json and log.txt (default: WORK/results)")
    add("--step-seconds", type=positive, default=540, help="each step's time limit (default: %(default)s)")
    add("--check-seconds", type=positive, help="each check's time limit (default: 60, or 240 under a sanitizer)")
    add("--scale", type=float, help="of TPC-H (default: 10, 1 or 0.01, as suits the machine)")
    add("--queries", type=lambda text: [query_name(name) for name in text.split(",")], help="only these, such as 1,6")
    add("--only", help="only the checks whose names contain one of these, such as join,sort")
    add("--flights-every", type=positive, default=1, metavar="N", help="use only every Nth flight")
    add("--tools", type=Path, help="the folder of compute-sanitizer and ncu (default: PATH, then CUDA toolkits)")
    add("--kernels", type=Path, help="a folder of .cu files to use (default: WORK/kit/kernels, which may be edited)")
    add(
        "--tuning", default=os.environ.get("SWATHE_GPU_TUNING", ""), help="sizes for every step, such as tile_rows=4096"
    )
    add("--setting", action="append", help="sizes to sweep in place of the usual ones; it may be repeated")
    args = parser.parse_intermixed_args()
    if unknown := [step for step in args.steps if step not in STEPS]:
        parser.error(f"there is no step {unknown[0]}; the steps are {', '.join(STEPS)}")
    if not zipfile.is_zipfile(Path(__file__).parent):
        parser.error("this script runs from inside a kit; make one with pack.py")
    return args


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: the kit needs Python 3.11 or later")
    args = read_arguments()
    # So that the running command is ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    kit = Kit(args)
    steps = {name: run_step(kit, name) for name in args.steps or STEPS}
    kit.say("")
    for name, step in steps.items():
        kit.say(f"{name:10} {step['status']:8} {step['seconds']:6.1f} s  {step['problem'] or ''}".rstrip())
    kit.say(f"The report and the log are in {kit.out}")
    statuses = {step["status"] for step in steps.values()}
    return 1 if "failed" in statuses else 3 if "not run" in statuses else 0


if __name__ == "__main__":
    sys.exit(main())
