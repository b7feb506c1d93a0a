"""Warp intrinsics give what CUDA's documentation says, and a wrong mask stops the process."""

from collections.abc import Callable

import pytest
from device import GARBAGE, kernel, launched

EVEN = 0x55555555
# An expression in CUDA, and its value for a lane.
RESULTS: dict[str, Callable[[int], int]] = {
    "__ballot_sync(ALL, lane % 2 ? 0 : 7)": lambda lane: EVEN,
    "__ballot_sync(lane < 8 ? 0xff : ~0xffu, 1)": lambda lane: 0xFF if lane < 8 else 0xFFFFFF00,
    "__any_sync(lane < 8 ? 0xff : ~0xffu, lane == 3)": lambda lane: lane < 8,
    "__all_sync(lane < 8 ? 0xff : ~0xffu, lane != 3)": lambda lane: lane >= 8,
    "__match_any_sync(ALL, lane % 2)": lambda lane: EVEN << lane % 2,
    "__match_any_sync(ALL, u64(lane / 4) << 40)": lambda lane: 0xF << lane // 4 * 4,
    "__shfl_sync(ALL, 10 * lane, 37)": lambda lane: 50,
    "__shfl_sync(ALL, lane, 10, 8)": lambda lane: lane // 8 * 8 + 2,
    "__shfl_sync(lane < 8 ? 0xff : ~0xffu, lane, 0)": lambda lane: 0 if lane < 8 else GARBAGE,
    "__shfl_up_sync(ALL, lane, 3)": lambda lane: lane - 3 if lane >= 3 else lane,
    "__shfl_up_sync(ALL, lane, 3, 8)": lambda lane: lane - 3 if lane % 8 >= 3 else lane,
    "__shfl_down_sync(ALL, u64(lane) << 33, 5) >> 33": lambda lane: lane + 5 if lane < 27 else lane,
    "__shfl_down_sync(ALL, lane, 5, 16)": lambda lane: lane + 5 if lane % 16 < 11 else lane,
    "2 * __shfl_xor_sync(ALL, lane + 0.5, 6)": lambda lane: 2 * (lane ^ 6) + 1,
    "__shfl_xor_sync(ALL, lane, 8, 8)": lambda lane: min(lane, lane ^ 8),
    "(lane < 4 ? __popc(__ballot_sync(0xf, 1)) : 0) + __shfl_sync(ALL, lane, 9)": lambda lane: 13 if lane < 4 else 9,
    "__syncthreads_or(threadIdx.x == 40)": lambda lane: 1,
    "__syncthreads_or(0)": lambda lane: 0,
    "__popc(lane) + 100 * __popcll(~0ull << lane)": lambda lane: lane.bit_count() + 100 * (64 - lane),
    "__ffs(lane) + 100 * __ffsll(1ll << (lane + 8))": lambda lane: (lane & -lane).bit_length() + 100 * (lane + 9),
    "__clz(lane)": lambda lane: 32 - lane.bit_length(),
}

FAULTS = {
    "if (lane != 5) __ballot_sync(ALL, 1);": "lane 5 has ended",
    "if (lane != 5) __syncwarp(); __syncthreads();": "lane 5 waits in __syncthreads",
    "__any_sync(0xffff, 1);": "is not in its own mask",
    "__ballot_sync(lane == 5 ? 0x21 : ALL, 1);": "lane 5 waits in __ballot_sync with mask 0x00000021",
    "lane == 5 ? __any_sync(ALL, 1) : __ballot_sync(ALL, 1);": "lane 5 waits in __any_sync",
    "__syncwarp();": "lane 16 is beyond the end of the block",
    "__shfl_sync(ALL, lane, 0, 12);": "a width of 12",
    "if (lane) __syncthreads();": "ended while others wait at a barrier",
}


def test_each_intrinsic_gives_its_documented_value() -> None:
    body = "".join(f"words[{128 * at} + thread] = {expression};\n" for at, expression in enumerate(RESULTS))
    words = launched(kernel(body), [0] * 128 * len(RESULTS), (2, 64)).result()
    for at, (expression, value) in enumerate(RESULTS.items()):
        assert words[128 * at : 128 * (at + 1)] == [value(lane) for lane in range(32)] * 4, expression


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_mask_stops_the_process(fault: str) -> None:
    body = "".join(f"if (variant == {variant}) {{ {code} }}\n" for variant, code in enumerate(FAULTS))
    threads = 48 if "beyond" in FAULTS[fault] else 32
    launched(kernel(body), [0], (1, threads), list(FAULTS).index(fault)).stopped_with("in check", FAULTS[fault])


def test_shared_memory_is_garbage_for_each_block_wherever_it_is_declared() -> None:
    before = """
    __shared__ alignas(16) u32 outside[4];
    alignas(16) __shared__ u32 aligned_first[4];
    __device__ __forceinline__ u32* in_function() { __shared__ u32 word; return &word; }
    template <class T> __device__ __forceinline__ T* in_template() { __shared__ T word; return &word; }"""
    body = """
    __shared__ u32 inside;
    u32* places[] = {&((Vector*)outside)->w, &((Vector*)aligned_first)->w, in_function(), in_template<u32>(), &inside};
    words[thread] = *places[lane];
    *places[lane] = 0;"""
    assert launched(kernel(body, before), [0] * 10, (2, 5)).result() == [GARBAGE] * 10
