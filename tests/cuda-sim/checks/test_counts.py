"""The log's counts are those that arithmetic gives, for a good scan and for each way of spoiling it."""

from collections import Counter
from ctypes import byref, c_int
from pathlib import Path

import pytest
from device import Device, kernel, launched, on_device

# Two blocks of 64 threads. A thread has 1,024 words, which makes for many turns.
GRID, THREADS, WARPS = (2, 64), 128, 4
ROWS = 1024 * THREADS
BYTES, SECTORS = 4 * ROWS, 4 * ROWS // 32

BEFORE = f"""
const u32 ROWS = {ROWS}, THREADS = {THREADS};
struct Unaligned {{ u32 x, y, z, w; }};
__device__ __attribute__((noinline)) u32 fetch(const u32* at) {{ return *at; }}
__device__ __attribute__((noinline)) u32 wander(u32 lane) {{
  if (lane % 3 == 0) return 0;
  u32 zero = 0;
  for (u32 step = 0; step < lane; step++) zero *= step;
  return zero;
}}
__device__ __forceinline__ bool keeps(u32 row) {{ return (row / 32 + row / THREADS) % 4 == row % 4; }}
#define EACH_ROW for (u32 row = thread; row < ROWS; row += THREADS)
#define EACH_FOUR for (u32 at = thread; at < ROWS / 4; at += THREADS)
__shared__ u32 bins[2];
"""
WHOLE = {"requests": ROWS // 32, "active_lanes": ROWS}
NARROW = {"sectors_loaded": SECTORS, "bytes_loaded_by_4": BYTES, **WHOLE}
# Each scan, and all of its counts that are not zero. Word `row` holds `row`.
SCANS = {
    "wide": (
        "EACH_FOUR { Vector four = ((const Vector*)words)[at]; sum += four.x + four.y + four.z + four.w; }",
        {"sectors_loaded": SECTORS, "bytes_loaded_by_16": BYTES, "requests": ROWS // 128, "active_lanes": ROWS // 4},
    ),
    "narrow": ("EACH_ROW sum += words[row];", NARROW),
    "a struct that is not aligned": (
        "EACH_FOUR { Unaligned four = ((const Unaligned*)words)[at]; sum += four.x + four.y + four.z + four.w; }",
        {"sectors_loaded": 2 * SECTORS, "bytes_loaded_by_8": BYTES, "requests": ROWS // 64, "active_lanes": ROWS // 2},
    ),
    "bytes": (
        "EACH_ROW sum += ((const unsigned char*)words)[row];",
        {"sectors_loaded": SECTORS // 4, "bytes_loaded_by_1": ROWS, **WHOLE},
    ),
    "uncoalesced": (
        "for (u32 at = 0; at < 1024; at++) sum += words[1024 * thread + at];",
        NARROW | {"sectors_loaded": ROWS},
    ),
    "one word for all lanes": ("EACH_ROW sum += words[row / 32];", NARROW | {"sectors_loaded": ROWS // 32}),
    "stores": ("EACH_ROW words[row] = 0;", {"sectors_stored": SECTORS, **WHOLE}),
    # A quarter of the lanes load, and other ones each time. They still touch every sector.
    "idle lanes": (
        "EACH_ROW if (keeps(row)) sum += words[row];",
        NARROW | {"bytes_loaded_by_4": BYTES // 4, "active_lanes": ROWS // 4},
    ),
    "idle lanes, by continue": (
        "EACH_ROW { if (!keeps(words[row])) continue; sum += fetch(words + (row ^ 1)); }",
        {
            "sectors_loaded": 2 * SECTORS,
            "bytes_loaded_by_4": 5 * ROWS,
            "requests": ROWS // 16,
            "active_lanes": 5 * ROWS // 4,
        },
    ),
    # Half of the lanes go round once more than the others.
    "an inner loop": (
        "EACH_ROW for (u32 hop = 0; hop <= (row + row / THREADS) % 2; hop++) sum += words[row ^ hop];",
        {
            "sectors_loaded": 2 * SECTORS,
            "bytes_loaded_by_4": 6 * ROWS,
            "requests": ROWS // 16,
            "active_lanes": 3 * ROWS // 2,
        },
    ),
    "lanes meet after a call": ("EACH_ROW sum += fetch(words + row + wander(row % 7));", NARROW),
    "ballots and barriers": (
        "EACH_ROW { sum += __ballot_sync(ALL, words[row]); if (lane < 4) __syncwarp(0xf);"
        " if (row & 512) __syncthreads(); }",
        NARROW,
    ),
    "an atomic for each row": (
        "EACH_ROW atomicAdd(words + row % 4, 1u);",
        {"global_atomics": ROWS, "atomics": ROWS // 4, **WHOLE},
    ),
    "a shared atomic for each row": (
        "EACH_ROW atomicAdd(bins + row % 2, 1u);",
        {"shared_atomics": ROWS, "busiest_shared_atomics": ROWS // 4},
    ),
    "an atomic for each warp": (
        "if (lane == 0) atomicMin(words, thread);",
        {"global_atomics": WARPS, "atomics": WARPS, "requests": WARPS, "active_lanes": WARPS},
    ),
}
CASES = "".join(f"if (variant == {variant}) {{ {code} }}\n" for variant, (code, _) in enumerate(SCANS.values()))
SOURCE = kernel(f"u32 sum = 0;\n{CASES} if (__ballot_sync(ALL, sum == 1) == 1) bins[0] = sum;", BEFORE)


def lines(log: Path, *kinds: str) -> list[list[str]]:
    return [line.split() for line in log.read_text().splitlines() if not kinds or line.split()[0] in kinds]


@pytest.mark.parametrize("scan", SCANS)
def test_a_scan_has_the_counts_of_its_pattern(scan: str, tmp_path: Path) -> None:
    launched(SOURCE, range(ROWS), GRID, list(SCANS).index(scan), count=1, log=tmp_path / "log").result()
    logged = lines(tmp_path / "log")
    counts = Counter({kind: int(count) for kind, _, count in logged[[line[0] for line in logged].index("run") + 1 :]})
    assert dict(+counts) == SCANS[scan][1]


def test_each_wait_is_logged_with_the_calls_since_the_last(tmp_path: Path) -> None:
    def work(device: Device, waits_for_each: bool) -> None:
        function, buffer = device.load(kernel("")), device.upload([0])
        device.wait()
        for _ in range(3):
            device.launch(function, 1, 1, buffer)
            if waits_for_each:
                device.wait()
        device.download(buffer, 1)

    on_device(lambda device: work(device, False), log=tmp_path / "good").result()
    on_device(lambda device: work(device, True), log=tmp_path / "bad").result()
    # Four calls open the device, two load the kernel and three upload. Two more come before a download's wait.
    assert [int(calls) for _, _, calls in lines(tmp_path / "good", "wait")] == [10, 6]
    assert [int(calls) for _, _, calls in lines(tmp_path / "bad", "wait")] == [10, 2, 2, 2, 3]


def test_a_device_has_as_many_multiprocessors_as_asked() -> None:
    def multiprocessors(device: Device) -> int:
        count = c_int()
        device.call("cuDeviceGetAttribute", byref(count), 16, 0)
        return count.value

    assert [on_device(multiprocessors).result(), on_device(multiprocessors, multiprocessors=132).result()] == [1, 132]
