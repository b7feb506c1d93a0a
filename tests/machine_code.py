"""What each kernel of a cubin asks of a GPU, from the assembler's log and from its SASS. No GPU is needed."""

import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass

from real_nvrtc import WHEELS, Compiled

DISASSEMBLER = WHEELS / "cu13" / "bin" / "nvdisasm"
LINE = re.compile(
    r"^(?P<label>\S+):$|^\s+/\*\w+\*/\s+(?P<guard>@\S+ )?(?P<opcode>[\w.]+)(?P<operands>.*);", re.MULTILINE
)
# LD takes an address in any memory. Swathe's pointers come from integers, so it is what the compiler often chooses.
GLOBAL_LOAD = re.compile(r"LDG?(\.|$)")
WIDTHS = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
# A release waits for earlier stores, and an acquire empties the multiprocessor's cache.
FENCE = re.compile(r"MEMBAR|FENCE|CCTL\.IVALL")
COMPARE_AND_SWAP = re.compile(r"ATOM.*\.CAS")


@dataclass(frozen=True)
class Kernel:
    """Instructions are counted as they stand in the code, and not by how often they run."""

    name: str
    registers: int
    spilled_bytes: int
    # Of each thread's stack, which holds what is spilled and arrays that are indexed by a variable.
    local_bytes: int
    # How many loads of device memory there are of each width in bytes.
    loads: dict[int, int]
    fences: int
    cas_loops: int

    def __str__(self) -> str:
        loads = ", ".join(f"{count} of {width} bytes" for width, count in sorted(self.loads.items())) or "none"
        return (
            f"{self.name}: {self.registers} registers, {self.spilled_bytes} bytes spilled, {self.local_bytes} bytes "
            f"of local memory, {self.fences} fences, {self.cas_loops} CAS loops; loads: {loads}"
        )


class Listing:
    """The instructions of one kernel, with those of the functions that it calls."""

    def __init__(self, sass: str) -> None:
        self.instructions: list[re.Match[str]] = []
        self.labels: dict[str, int] = {}
        for line in LINE.finditer(sass):
            if line["label"]:
                self.labels[line["label"]] = len(self.instructions)
            else:
                self.instructions.append(line)

    def find(self, opcode: re.Pattern[str]) -> list[int]:
        return [at for at, instruction in enumerate(self.instructions) if opcode.match(instruction["opcode"])]

    def width(self, load: int) -> int:
        return next((WIDTHS[part] for part in self.instructions[load]["opcode"].split(".") if part in WIDTHS), 4)

    def successors(self, at: int) -> list[int]:
        guard, opcode, operands = self.instructions[at].group("guard", "opcode", "operands")
        kind, named = opcode.split(".")[0], re.findall(r"[.$][\w$]+", operands)
        targets = [self.labels[name] for name in named if name in self.labels] if kind in ("BRA", "BRX") else []
        # A branch may also have its condition as an operand.
        always_leaves = not guard and (kind in ("EXIT", "RET", "BRX") or (kind == "BRA" and "," not in operands))
        return targets if always_leaves or at + 1 == len(self.instructions) else [*targets, at + 1]

    def is_in_loop(self, start: int) -> bool:
        seen, pending = set(), self.successors(start)
        while pending and start not in seen:
            if (at := pending.pop()) not in seen:
                seen.add(at)
                pending += self.successors(at)
        return start in seen


def disassemble(cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        return subprocess.run(
            [DISASSEMBLER, "--print-code", file.name], capture_output=True, text=True, check=True
        ).stdout


def spilled_bytes(log: str) -> int:
    """Stored and loaded, by the kernels in a part of the assembler's log."""
    return sum(int(count) for count in re.findall(r"(\d+) bytes spill", log))


def most_registers(log: str) -> int:
    return max(int(count) for count in re.findall(r"Used (\d+) registers", log))


def kernels_of(module: Compiled) -> list[Kernel]:
    def by_name(heading: str, text: str) -> dict[str, str]:
        parts = re.split(heading, text)
        return dict(zip(parts[1::2], parts[2::2], strict=True))

    sections, kernels = by_name(r"\.section\s+\.text\.(\w+)", disassemble(module.code)), []
    for name, log in by_name(r"Compiling entry function '(\w+)'", module.log).items():
        listing = Listing(sections[name])
        kernel = Kernel(
            name,
            registers=most_registers(log),
            spilled_bytes=spilled_bytes(log),
            local_bytes=int(re.findall(r"(\d+) bytes stack frame", log)[0]),
            loads=dict(Counter(map(listing.width, listing.find(GLOBAL_LOAD)))),
            fences=len(listing.find(FENCE)),
            cas_loops=sum(map(listing.is_in_loop, listing.find(COMPARE_AND_SWAP))),
        )
        kernels.append(kernel)
    return kernels
