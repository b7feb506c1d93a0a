"""What the four HPC Challenge examples share: their arguments, a timer and their report."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import swathe as sw

T = TypeVar("T")


def start(description: str | None, size: int) -> tuple[sw.Session, int]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("size", type=int, nargs="?", default=size)
    parser.add_argument("--workers", type=int, help="run on this many processes")
    options = parser.parse_args()
    return sw.Session(workers=options.workers, progress=False), options.size


def timed(run: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return run(), time.perf_counter() - started


def report(is_right: bool, rate: float, unit: str) -> None:
    if not is_right:
        sys.exit("the result is wrong")
    print(f"{rate:.4g} {unit}, verified")
