"""Compiles each module in a folder with real NVRTC, versions 12 and 13. No GPU is needed.

g++, which the simulator uses, accepts code that NVRTC refuses. Optimising and assembling take five sixths of NVRTC's
time, so not every module gets them:

- Every module is compiled to PTX, by the two versions in turn. That checks the generated code. It must call no function
  that is not defined, and it goes on to machine code if it seems to have more shared memory than the assembler allows.
- The first module of each frame is compiled to machine code for sm_90, by both. A frame is the hand-written CUDA.
- One module in every few is compiled to machine code, for sm_90 and older devices in turn.
- Those in the subfolders `tpch` and `scans` are compiled by both exactly as Swathe does it, and must not spill.
- The kernels in `scans` must also be fit to run at the memory's bandwidth. See `scan_faults`.
"""

import argparse
import os
import re
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from machine_code import Kernel, kernels_of, spilled_bytes
from real_nvrtc import VERSIONS, Compiled, Target, compile_for

# Where one module is in several folders, the last of these counts.
JUDGED = ("tpch", "scans")
ONE_IN = 16
# Version 13 has no sm_70.
SAMPLED = (Target(12, "sm_70", optimised=False), Target(13, "sm_80", optimised=False), Target(12, optimised=False))
GENERATED = re.compile(rb"^// generated$.*?^// end of generated$", re.MULTILINE | re.DOTALL)
MOST_SHARED_BYTES = 48 << 10
# A module takes a few seconds at most. A call of NVRTC cannot be stopped, so past this the check ends.
MOST_SECONDS = 300
# With more, fewer than half of a multiprocessor's 2,048 threads can be resident.
MOST_SCAN_REGISTERS = 64


def scan_faults(kernel: Kernel) -> list[str]:
    faults = {
        f"over {MOST_SCAN_REGISTERS} registers": kernel.registers > MOST_SCAN_REGISTERS,
        "no 16-byte load": 16 not in kernel.loads,
        "a fence": kernel.fences,
        "a CAS loop": kernel.cas_loops,
    }
    return [f"{fault} in {kernel}" for fault, is_there in faults.items() if is_there]


def shared_bytes(ptx: bytes) -> int:
    """At least what any one kernel has, with room for alignment."""
    declared = re.findall(rb"^\s*\.shared \.align (\d+) \.[a-z](\d+) [^\[;]+(?:\[(\d+)\])?;", ptx, re.MULTILINE)
    return sum(int(alignment) + int(bits) // 8 * int(count or 1) for alignment, bits, count in declared)


def faults_of(module: Path, target: Target, compiled: Compiled) -> list[str]:
    if not compiled.succeeded:
        return [compiled.log]
    if not target.gives_machine_code and shared_bytes(compiled.code) > MOST_SHARED_BYTES:
        assembled = Target(target.version)
        return faults_of(module, assembled, compile_for(assembled, module))
    if module.parent.name not in JUDGED:
        return []
    if "registers" not in compiled.log:
        return ["the assembler's log names no kernel"]
    if module.parent.name == "tpch" and not spilled_bytes(compiled.log):
        return []
    kernels = kernels_of(compiled)
    faults = [f"a spill in {kernel}" for kernel in kernels if kernel.spilled_bytes]
    return faults + [fault for kernel in kernels if module.parent.name == "scans" for fault in scan_faults(kernel)]


def give_up(module: Path) -> None:
    print(f"{module}: NVRTC has not finished in {MOST_SECONDS} s", flush=True)
    os._exit(1)


def problems(module: Path, targets: list[Target]) -> list[str]:
    watchdog = threading.Timer(MOST_SECONDS, give_up, [module])
    watchdog.start()
    try:
        return [
            f"{module}, by {target}: {fault}"
            for target in targets
            for fault in faults_of(module, target, compile_for(target, module))
        ]
    finally:
        watchdog.cancel()


def choose_targets(modules: list[Path]) -> list[list[Target]]:
    chosen, frames = [], set()
    for position, module in enumerate(modules):
        frame = GENERATED.sub(b"", module.read_bytes())
        if module.parent.name in JUDGED:
            chosen.append([Target(version) for version in VERSIONS])
        elif frame not in frames:
            chosen.append([Target(version, optimised=False) for version in VERSIONS])
        elif position % ONE_IN == 0:
            chosen.append([SAMPLED[position // ONE_IN % len(SAMPLED)]])
        else:
            chosen.append([Target(VERSIONS[position % len(VERSIONS)], "compute_90", optimised=False)])
        frames.add(frame)
    return chosen


def describe(module: Path) -> str:
    lines = [str(module)]
    for target in map(Target, VERSIONS):
        compiled = compile_for(target, module)
        lines += [f"  {target}: {found}" for found in (kernels_of(compiled) if compiled.succeeded else [compiled.log])]
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="what CUDA_SIM_KERNELS named")
    parser.add_argument("--describe", action="store_true", help="check nothing, and print each kernel's figures")
    arguments = parser.parse_args()
    by_name = {path.name: path for below in ("", *JUDGED) for path in (arguments.folder / below).glob("*.cu")}
    modules = sorted(by_name.values(), key=lambda path: (path.parent.name not in JUDGED, path.name))
    with ProcessPoolExecutor() as pool:
        if arguments.describe:
            print(*pool.map(describe, modules), sep="\n")
            return int(not modules)
        targets = choose_targets(modules)
        refused = [found for found in pool.map(problems, modules, targets) if found]
    for found in refused:
        print(*found, sep="\n")
    assembled = sum(chosen[0].gives_machine_code for chosen in targets)
    judged = ", ".join(f"{sum(module.parent.name == name for module in modules)} in {name}" for name in JUDGED)
    print(f"NVRTC: {len(modules) - len(refused)} passed, {len(refused)} failed; {assembled} assembled; {judged}")
    return int(bool(refused) or not modules)


if __name__ == "__main__":
    sys.exit(main())
