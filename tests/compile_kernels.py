"""Compiles each kernel in a folder with real NVRTC, for sm_80 and sm_90. No GPU is needed.

g++, which the simulator uses, accepts code that NVRTC refuses. A kernel's first line holds the options that Swathe
gave.
"""

import ctypes
import sys
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ARCHITECTURES = ("sm_80", "sm_90")
LIBRARIES = Path(sysconfig.get_path("purelib")) / "nvidia" / "cuda_nvrtc" / "lib"


def errors(kernel: Path) -> str:
    """NVRTC's log if it refuses the kernel, and otherwise nothing."""
    ctypes.CDLL(str(next(LIBRARIES.glob("libnvrtc-builtins.so.*"))))
    nvrtc = ctypes.CDLL(str(LIBRARIES / "libnvrtc.so.12"))
    source = kernel.read_bytes()
    given = [option for option in source.splitlines()[0].split()[2:] if b"--gpu-architecture" not in option]
    for architecture in ARCHITECTURES:
        options = [*given, f"--gpu-architecture={architecture}".encode()]
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, kernel.name.encode(), 0, None, None)
        status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
        if status != 0 or size.value == 0:
            nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
            log = ctypes.create_string_buffer(size.value)
            nvrtc.nvrtcGetProgramLog(program, log)
            return f"{kernel} for {architecture}: status {status}\n{log.value.decode()}"
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return ""


def main() -> int:
    kernels = sorted(Path(sys.argv[1]).glob("*.cu"))
    with ProcessPoolExecutor() as pool:
        refused = [log for log in pool.map(errors, kernels) if log]
    for log in refused:
        print(log)
    print(f"NVRTC: {len(kernels) - len(refused)} passed, {len(refused)} failed")
    return int(bool(refused) or not kernels)


if __name__ == "__main__":
    sys.exit(main())
