"""Compiles a kernel's source with NVIDIA's NVRTC, from its Python wheels. No GPU is needed."""

import ctypes
import functools
import re
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia"
LIBRARIES = {12: WHEELS / "cuda_nvrtc" / "lib", 13: WHEELS / "cu13" / "lib"}
VERSIONS = tuple(LIBRARIES)
UNOPTIMISED = (b"--Ofast-compile=max", b"--minimal")


@dataclass(frozen=True)
class Target:
    """An architecture such as `sm_90` gives machine code, and one such as `compute_90` gives PTX."""

    version: int
    architecture: str = "sm_90"
    optimised: bool = True

    def __str__(self) -> str:
        return f"NVRTC {self.version} for {self.architecture}"

    @property
    def gives_machine_code(self) -> bool:
        return self.architecture.startswith("sm_")


@dataclass
class Compiled:
    """What NVRTC made of one module."""

    succeeded: bool
    code: bytes
    log: str
    seconds: float


@functools.cache
def load(version: int) -> ctypes.CDLL:
    ctypes.CDLL(str(next(LIBRARIES[version].glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(LIBRARIES[version] / f"libnvrtc.so.{version}"))


def compile_for(target: Target, module: Path) -> Compiled:
    """The module's first line holds the options that Swathe gave, as the simulator leaves it."""
    nvrtc, source = load(target.version), module.read_bytes()
    given = [option for option in source.splitlines()[0].split()[2:] if b"--gpu-architecture" not in option]
    options = [*given, f"--gpu-architecture={target.architecture}".encode(), b"--ptxas-options=-v"]
    options += () if target.optimised else UNOPTIMISED
    program = ctypes.c_void_p()
    started = time.perf_counter()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, module.name.encode(), 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    seconds = time.perf_counter() - started

    def output(kind: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer)
        return buffer.raw

    code, log = output("CUBIN" if target.gives_machine_code else "PTX"), output("ProgramLog").rstrip(b"\0")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    undefined = re.findall(rb"^\.extern \.func.*", code, re.MULTILINE)
    return Compiled(status == 0 and bool(code) and not undefined, code, b"\n".join([log, *undefined]).decode(), seconds)
