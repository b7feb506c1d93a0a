"""Times the two workloads of Rocklin's "Dask" (2015) beside `dask.array`, on data four times the memory limit.

The product is of a tall matrix and a square one, from Zarr to Zarr. NumPy computes the same product in memory.
The means are of every fourth grid of a time series, at two offsets. Dask uses its threaded scheduler, with one BLAS
thread for each of its own. Each time is the best of three, in a process whose growth in memory is measured too.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import zarr

RUNS = 3
SIDE, TILE = 4000, 1000
GRID, SERIES_CHUNKS = (721, 1440), (4, 200, 200)
WORKLOADS = {"product": ["Swathe", "Dask", "NumPy"], "means": ["Swathe", "Dask"]}


def generate(folder: Path, size: int, compress: bool) -> None:
    """The grids have two decimals, as measurements do, so that they can be compressed."""
    import swathe as sw

    with sw.Session(progress=False) as session:
        rows, times = math.ceil(size / 8 / SIDE / TILE) * TILE, math.ceil(size / 8 / math.prod(GRID) / 4) * 4
        arrays: dict[str, Any] = {
            "tall": session.random((rows, SIDE), seed=1, chunks=TILE),
            "square": session.random((SIDE, SIDE), seed=2, chunks=TILE),
            "series": np.round(280 + 10 * session.random((times, *GRID), "normal", seed=3, chunks=SERIES_CHUNKS), 2),
        }
        for name, array in arrays.items():
            array.write_zarr(folder / name, compress=compress and name == "series", overwrite=True)


def prepared(engine: str, workload: str, folder: Path, limit: int) -> Callable[[], Any]:
    """What is timed. The product's result is in the folder."""
    read: Callable[[Path], Any]
    if engine == "NumPy":
        tall, square = (zarr.open_array(folder / name)[:] for name in ("tall", "square"))
        return lambda: np.matmul(tall, square)
    if engine == "Swathe":
        import swathe as sw

        read = sw.Session(memory_limit=limit, progress=False).read_zarr
    else:
        import dask.array

        read = dask.array.from_zarr

    def means() -> Any:
        x = read(folder / "series")
        return np.asarray(x[::4].mean(axis=0) - x[2::4].mean(axis=0))

    def product() -> Any:
        result: Any = read(folder / "tall") @ read(folder / "square")
        path = folder / "result"
        if engine == "Swathe":
            result.write_zarr(path, overwrite=True, compress=False)
        else:
            how = {"shape": result.shape, "dtype": result.dtype, "chunks": (TILE, TILE), "compressors": None}
            result.store(zarr.create_array(path, overwrite=True, **how), lock=False)
        return zarr.open_array(path)

    return means if workload == "means" else product


def memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def measure(engine: str, workload: str, folder: str, limit: str) -> None:
    run, idle, seconds = prepared(engine, workload, Path(folder), int(limit)), memory("VmRSS"), math.inf
    for _ in range(RUNS):
        started = time.perf_counter()
        result = run()
        seconds = min(seconds, time.perf_counter() - started)
    print(json.dumps([seconds, memory("VmHWM") - idle, float(np.abs(result[::311]).sum())]))


def compare(workload: str, title: str, folder: str, limit: int) -> None:
    results = {}
    for engine in WORKLOADS[workload]:
        environment = os.environ | ({"OPENBLAS_NUM_THREADS": "1"} if engine == "Dask" else {})
        command = [sys.executable, __file__, "--measure", engine, workload, folder, str(limit)]
        results[engine] = json.loads(subprocess.check_output(command, env=environment))
    for engine, (seconds, grown, answer) in results.items():
        if not math.isclose(answer, results["Dask"][2], rel_tol=1e-9):
            sys.exit(f"the answers differ: {results}")
        print(f"| {title} | {engine} | {seconds:.2f} | {seconds / results['Swathe'][0]:.2f} | {grown / 1e6:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory-limit", type=int, default=500, help="in MB")
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(*options.measure)
    limit = options.memory_limit * 10**6
    print("| Workload | Engine | Seconds | Times Swathe's | Memory added, MB |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), 4 * limit, compress=False)
        compare("product", "Product", folder, limit)
        compare("means", "Means", folder, limit)
        generate(Path(folder), 4 * limit, compress=True)
        compare("means", "Means, Zstandard", folder, limit)


if __name__ == "__main__":
    main()
