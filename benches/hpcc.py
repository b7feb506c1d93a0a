"""Runs `examples/hpcc` beside HPC Challenge's own program, on the same cores and with the same sizes.

It needs Debian's `hpcc` and `libopenblas0-pthread`. That program derives every size from the order of HPL's matrix, and
has an MPI process for each core. Each rate is the best of `--runs`, and the two take turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "hpcc"
# For each example, the fields of hpcc's summary with its size and its rate, and what each is multiplied by.
FIELDS = {
    "stream": ("STREAM_VectorSize", CORES, "StarSTREAM_Triad", CORES),
    "random_access": ("MPIRandomAccess_N", 1, "MPIRandomAccess_GUPs", 1),
    "fft": ("MPIFFT_N", 1, "MPIFFT_Gflops", 1),
    "hpl": ("HPL_N", 1, "HPL_Tflops", 1000),
}


def run_hpcc(order: int, block: int) -> dict[str, str]:
    # One of each: order, block, grid, and then the choices of Debian's sample input.
    lines = ["", "", "HPL.out", 8, 1, order, 1, block, 0, 1, 1, CORES, 16.0, 1, 2, 1, 4, 1, 2, 1, 1, 1, 1, 1, 1, 2, 64]
    lines += [0, 0, 1, 8, "", 0, 0, 0, 0]
    command = ["mpirun", "--allow-run-as-root", "-np", str(CORES), "--mca", "btl", "self,vader"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "hpccinf.txt").write_text("".join(f"{line}\n" for line in lines))
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMPI_MCA_oob_tcp_if_include": "lo"}
        subprocess.run([*command, "hpcc"], cwd=folder, env=environment, check=True)
        summary = Path(folder, "hpccoutf.txt").read_text().partition("Begin of Summary")[2]
    fields = dict(line.split("=", 1) for line in summary.splitlines() if "=" in line)
    if fields["Success"] != "1":
        sys.exit("hpcc has not verified its results")
    return fields


def run_example(name: str, size: int, *flags: str) -> tuple[float, str]:
    command = [sys.executable, str(EXAMPLES / f"{name}.py"), str(size), *flags]
    rate, unit = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split(",")[0].split()
    return float(rate), unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--order", type=int, default=10_000, help="of HPL's matrix")
    parser.add_argument("--block", type=int, default=192, help="hpcc's NB")
    parser.add_argument("--runs", type=int, default=2)
    options = parser.parse_args()
    best: dict[tuple[str, int, str], list[float]] = {}
    for _ in range(options.runs):
        fields = run_hpcc(options.order, options.block)
        for name, (size_field, processes, rate_field, factor) in FIELDS.items():
            size = int(fields[size_field]) * processes
            (local, unit), (on_workers, _unit) = run_example(name, size), run_example(name, size, f"--workers={CORES}")
            rates = [float(fields[rate_field]) * factor, local, on_workers]
            best[name, size, unit] = list(map(max, rates, best.get((name, size, unit), rates)))
    print("| Example | Size | Unit | hpcc | Swathe | Share | On workers | Share |\n|---|--:|---|--:|--:|--:|--:|--:|")
    for (name, size, unit), (theirs, *ours) in best.items():
        shares = " | ".join(f"{rate:.3g} | {rate / theirs:.0%}" for rate in ours)
        print(f"| `{name}.py` | {size:,} | {unit} | {theirs:.3g} | {shares} |")


if __name__ == "__main__":
    main()
