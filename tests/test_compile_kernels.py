"""`compile_kernels.py` passes a good scan, and names each fault that is planted in one, under both NVRTCs."""

import subprocess
import sys
from pathlib import Path

import pytest
from compile_kernels import choose_targets, problems
from machine_code import kernels_of
from real_nvrtc import VERSIONS, Target, compile_for

WIDE = "Vector four = ((const Vector*)address)[row]; sum += four.x ^ four.y ^ four.z ^ four.w;"
# All 80 values are needed in each round, so they take as many registers.
MANY_VALUES = """u32 held[80];
  _Pragma("unroll") for (int at = 0; at < 80; at++) held[at] = out[at];
  _Pragma("unroll 1") for (u32 round = 0; round < rows; round++)
    _Pragma("unroll") for (int at = 0; at < 80; at++) held[at] = held[at] * held[(at + 1) % 80] + round;
  _Pragma("unroll") for (int at = 0; at < 80; at++) sum ^= held[at];"""


def module(path: Path, each_row: str = WIDE, at_end: str = "", resident_blocks: int = 1) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"""// nvrtc --std=c++17
typedef unsigned u32;
typedef unsigned long long u64;
struct alignas(16) Vector {{ u32 x, y, z, w; }};
extern "C" __global__ void __launch_bounds__(256, {resident_blocks}) scan(u64 address, u32 rows, u32* out) {{
  u32 sum = 0;
// generated
  _Pragma("unroll 1") for (u32 row = threadIdx.x; row < rows; row += 256) {{ {each_row} }}
  {at_end}
// end of generated
  atomicAdd(out, sum);
}}
""")
    return path


SHARED_ADD = "__shared__ u64 bins[32]; atomicAdd(bins + sum % 32, (u64)rows); __syncthreads(); sum = bins[rows] >> 9;"
# What is done for each row and at the end, how many blocks must fit, and the one fault that is then found.
PLANTED = {
    "narrow loads": ("sum += ((const u32*)address)[row];", "", 1, "no 16-byte load"),
    "many values": (WIDE, MANY_VALUES, 1, "over 64 registers"),
    "many values in few registers": (WIDE, MANY_VALUES, 4, "a spill"),
    "a fence": (WIDE, "out[1] = sum; __threadfence();", 1, "a fence"),
    "an acquire": (WIDE, 'asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(sum) : "l"(out + sum));', 1, "a fence"),
    "a spin lock": (WIDE, "while (atomicCAS(out + 1, 0, 1)) {}", 1, "a CAS loop"),
    "a 64-bit add to shared memory": (WIDE, SHARED_ADD, 1, "a CAS loop"),
}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("planted", PLANTED)
def test_a_planted_fault_is_named(planted: str, version: int, tmp_path: Path) -> None:
    each_row, at_end, resident_blocks, fault = PLANTED[planted]
    [found] = problems(module(tmp_path / "scans/1.cu", each_row, at_end, resident_blocks), [Target(version)])
    assert f"by NVRTC {version} for sm_90: {fault} in scan: " in found


@pytest.mark.parametrize("version", VERSIONS)
def test_loads_are_counted_by_width_and_one_compare_and_swap_is_no_loop(version: int, tmp_path: Path) -> None:
    types = ["unsigned char", "signed char", "short", "u32"]
    narrow = "".join(f"sum += ((const {name}*)out)[row + {999 * at}];" for at, name in enumerate(types))
    each_row = WIDE + narrow + "sum += __popcll(((const u64*)out)[row]);"
    compiled = compile_for(Target(version), module(tmp_path / "1.cu", each_row, "sum += atomicCAS(out + 1, 0, 1);"))
    [kernel] = kernels_of(compiled)
    assert kernel.loads == {1: 2, 2: 1, 4: 1, 8: 1, 16: 1}
    assert (kernel.cas_loops, kernel.fences, kernel.spilled_bytes, kernel.local_bytes) == (0, 0, 0, 0)


@pytest.mark.parametrize("version", VERSIONS)
def test_ptx_alone_shows_too_much_shared_memory_and_a_missing_function(version: int, tmp_path: Path) -> None:
    def found(at_end: str) -> str:
        ptx = Target(version, "compute_90", optimised=False)
        return "".join(problems(module(tmp_path / "1.cu", at_end=at_end), [ptx]))

    shared = "__shared__ u32 words[{}]; words[sum] = 1; __syncthreads(); sum = words[rows];"
    assert found(shared.format(48 * 256)) == ""
    assert "too much shared data" in found(shared.format(48 * 256 + 1))
    assert "missing" in found("__device__ u32 missing(); sum += missing();")


def test_both_versions_keep_apart_in_one_process(tmp_path: Path) -> None:
    for version in VERSIONS * 2:
        ptx = compile_for(Target(version, "compute_90", optimised=False), module(tmp_path / "1.cu")).code
        assert f"release {version}.".encode() in ptx


def test_generated_code_makes_no_new_frame(tmp_path: Path) -> None:
    modules = [
        module(tmp_path / "1.cu"),
        module(tmp_path / "2.cu", "sum++;"),
        module(tmp_path / "3.cu", resident_blocks=2),
    ]
    assert [targets[0].gives_machine_code for targets in choose_targets(modules)] == [True, False, True]


def test_the_script_judges_a_module_by_its_folder(tmp_path: Path) -> None:
    def run(*flags: str) -> tuple[int, str]:
        command = [sys.executable, str(Path(__file__).with_name("compile_kernels.py")), str(tmp_path), *flags]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
        return ran.returncode, ran.stdout

    module(tmp_path / "scans/good.cu")
    module(tmp_path / "tpch/narrow.cu", "sum += out[row];")
    module(tmp_path / "spills.cu", at_end=MANY_VALUES, resident_blocks=4)
    assert run() == (0, "NVRTC: 3 passed, 0 failed; 3 assembled; 1 in tpch, 1 in scans\n")
    assert run("--describe")[1].count("0 fences, 0 CAS loops; loads: 1 of 16 bytes\n") == len(VERSIONS)
    module(tmp_path / "tpch/spills.cu", at_end=MANY_VALUES, resident_blocks=4)
    status, printed = run()
    assert (status, printed.count("a spill in scan")) == (1, len(VERSIONS)), printed
