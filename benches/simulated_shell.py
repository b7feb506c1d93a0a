"""Swathe's shell on the simulated GPU, given one statement at a time."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import tempfile
import tty
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SIMULATOR = Path(__file__).resolve().parent.parent / "tests/cuda-sim/run"
# An H100's.
DEVICE = {"CUDA_SIM_MULTIPROCESSORS": "132", "CUDA_SIM_MEMORY": str(80 * 10**9)}


@dataclass
class Ran:
    """One statement's line of `--metrics`, and the words of each line that the simulator logged for it."""

    metrics: dict[str, Any]
    log: list[list[str]]

    def lines(self, kind: str) -> list[list[str]]:
        """What follows the kind and the device."""
        return [line[2:] for line in self.log if line[0] == kind]

    def totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for kind, _, count, *_ in self.log:
            totals[kind] += int(count) if count.isdigit() else 0
        return totals


class Shell:
    """The shell needs a terminal. On a dumb one it reads plain lines."""

    def __init__(self, command: list[str], settings: dict[str, str], is_logged: bool, folder: Path) -> None:
        self.errors, log = folder / "errors", folder / "log"
        log.touch()
        self.log = log.open()
        keyboard, terminal = pty.openpty()
        tty.setraw(terminal)
        reading, writing = os.pipe()
        own = {"TERM": "dumb", "XDG_STATE_HOME": str(folder), "XDG_CACHE_HOME": str(folder)}
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [SIMULATOR, *command, "--format", "csv", "--metrics", f"/dev/fd/{writing}"],
                stdin=terminal,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[writing],
                env=os.environ | own | DEVICE | settings | ({"CUDA_SIM_LOG": str(log)} if is_logged else {}),
            )
        os.close(terminal)
        os.close(writing)
        self.keyboard, self.metrics = open(keyboard, "w"), open(reading)  # noqa: SIM115

    def run(self, sql: str) -> Ran:
        print(" ".join(re.sub(r"--.*", "", sql).split()).rstrip(";") + ";", file=self.keyboard, flush=True)
        # A statement that fails leaves no metrics.
        while not select.select([self.metrics], [], [], 1)[0]:
            if "error: " in self.errors.read_text():
                sys.exit(self.errors.read_text())
        if not (line := self.metrics.readline()):
            sys.exit(f"Swathe ended during this statement:\n{sql}\n{self.errors.read_text()}")
        return Ran(json.loads(line), [line.split() for line in self.log.readlines()])

    def resident_bytes(self) -> int:
        """Less the simulated device's memory, which is closed to the host between statements."""
        mappings = Path(f"/proc/{self.process.pid}/smaps").read_text()
        found = re.findall(r"^\w+-\w+ (...). .*?^Rss: +(\d+) kB", mappings, re.MULTILINE | re.DOTALL)
        return 1024 * sum(int(size) for access, size in found if access != "---")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for file in (self.keyboard, self.metrics, self.log):
            file.close()


@contextmanager
def simulated_shell(command: list[str], settings: dict[str, str], is_logged: bool = True) -> Iterator[Shell]:
    with tempfile.TemporaryDirectory() as folder:
        shell = Shell(command, settings, is_logged, Path(folder))
        try:
            yield shell
        finally:
            shell.close()
