"""Drives the simulated driver through ctypes, in a child process, since the simulator aborts when it finds a fault."""

import ctypes
import faulthandler
import os
import pickle
import resource
import tempfile
import traceback
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PRELUDE = """
typedef unsigned u32;
typedef unsigned long long u64;
#define LAUNCH_BOUNDS
struct alignas(16) Vector { u32 x, y, z, w; };
struct Args { u32* words; u32 variant; };
const u32 ALL = 0xffffffff;
"""
# What an unset word holds.
GARBAGE = 0xA5A5A5A5


def kernel(body: str, before: str = "") -> str:
    """A module whose one kernel is called `check`. `variant` lets several checks share one compilation."""
    return f"""{PRELUDE}{before}
extern "C" __global__ void LAUNCH_BOUNDS check(const __grid_constant__ Args args) {{
  u32* words = args.words;
  const u32 variant = args.variant, lane = threadIdx.x % 32, thread = blockIdx.x * blockDim.x + threadIdx.x;
  {body}
}}
"""


class Args(ctypes.Structure):
    _fields_ = [("words", c_void_p), ("variant", ctypes.c_uint32)]


class Device:
    """Device 0, with one stream and one pool."""

    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context = self.create("cuDevicePrimaryCtxRetain", 0)
        self.call("cuCtxSetCurrent", context)
        self.stream = self.create("cuStreamCreate", 0)
        self.pool = self.create("cuMemPoolCreate", (ctypes.c_int * 4)(1, 0, 1, 0))

    def call(self, function: str, *arguments: object) -> None:
        status = getattr(self.driver, function)(*arguments)
        assert status == 0, f"{function} gave {status}"

    def create(self, function: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        self.call(function, byref(made), *arguments)
        return made

    def load(self, source: str) -> c_void_p:
        return self.create(
            "cuModuleGetFunction", self.create("cuModuleLoadData", f"// nvrtc\n{source}".encode()), b"check"
        )

    def pinned(self, words: int) -> "ctypes.Array[ctypes.c_uint32]":
        return (ctypes.c_uint32 * words).from_address(self.create("cuMemHostAlloc", c_size_t(4 * words), 0).value or 0)

    def upload(self, words: Sequence[int]) -> c_void_p:
        host, size = self.pinned(len(words)), c_size_t(4 * len(words))
        host[:] = list(words)
        buffer = self.create("cuMemAllocFromPoolAsync", size, self.pool, self.stream)
        self.call("cuMemcpyHtoDAsync_v2", buffer, host, size, self.stream)
        return buffer

    def launch(self, function: c_void_p, blocks: int, threads: int, buffer: c_void_p, variant: int = 0) -> None:
        args = Args(buffer, variant)
        params = (c_void_p * 1)(ctypes.addressof(args))
        self.call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, self.stream, params, None)

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def download(self, buffer: c_void_p, words: int) -> list[int]:
        host = self.pinned(words)
        self.call("cuMemcpyDtoHAsync_v2", host, buffer, c_size_t(4 * words), self.stream)
        self.wait()
        return list(host)

    def free(self, buffer: c_void_p) -> None:
        self.call("cuMemFreeAsync", buffer, self.stream)


@dataclass
class Outcome:
    """How a child process ended."""

    status: int
    errors: str
    returned: Any

    def result(self) -> Any:
        assert (self.status, self.errors) == (0, ""), self.errors
        return self.returned

    def stopped_with(self, *parts: str) -> None:
        assert self.status < 0 and all(part in self.errors for part in parts), (self.status, self.errors)


def on_device(work: Callable[[Device], object], **settings: object) -> Outcome:
    """A setting `log` becomes the variable CUDA_SIM_LOG. No other variable of the simulator is inherited."""
    with tempfile.TemporaryDirectory() as folder:
        errors, returned = Path(folder, "errors"), Path(folder, "returned")
        if (child := os.fork()) == 0:
            try:
                os.dup2(os.open(errors, os.O_CREAT | os.O_WRONLY | os.O_APPEND), 2)
                faulthandler.disable()
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                for name in [name for name in os.environ if name.startswith("CUDA_SIM_") and name != "CUDA_SIM_HOME"]:
                    del os.environ[name]
                os.environ.update({f"CUDA_SIM_{name.upper()}": str(value) for name, value in settings.items()})
                returned.write_bytes(pickle.dumps(work(Device())))
                os._exit(0)
            except BaseException:
                os.write(2, traceback.format_exc().encode())
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return Outcome(status, errors.read_text(), pickle.loads(returned.read_bytes()) if status == 0 else None)


def launched(source: str, words: Sequence[int], grid: tuple[int, int], variant: int = 0, **settings: object) -> Outcome:
    """Launches a grid of (blocks, threads) on `words`. The result is what they hold afterwards."""

    def work(device: Device) -> list[int]:
        buffer = device.upload(words)
        device.launch(device.load(source), *grid, buffer, variant)
        return device.download(buffer, len(words))

    return on_device(work, **settings)
