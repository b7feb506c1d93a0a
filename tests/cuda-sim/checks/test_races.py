"""Both ways of finding races are silent on a correct kernel, and stop at each fault that is planted in it."""

import signal
from pathlib import Path

import pytest
from device import Device, kernel, launched, on_device

# Each `variant` but 0 leaves out one piece of synchronisation. The first thread of each block adds its block's sum to
# a total, under a lock. Words: a count of threads, the total, the lock, a spare one, and a result for each thread.
# ThreadSanitizer remembers four accesses to each 8 bytes, so a busy lock beside the total would hide a race on it.
EXCHANGE = kernel("""
  __shared__ u32 cells[64], sum;
  if (threadIdx.x == 0) sum = 0;
  cells[threadIdx.x] = thread;
  if (variant != 1) __syncthreads();
  u32 from_other_warp = cells[threadIdx.x ^ 32];
  if (variant != 2) __syncthreads_or(0);
  cells[threadIdx.x] = from_other_warp;
  if (variant == 3) __ballot_sync(ALL, 1);
  else __syncwarp(variant != 4 ? ALL : lane % 2 ? 0xaaaaaaaa : 0x55555555);
  words[4 + thread] = cells[threadIdx.x ^ 1];
  atomicAdd(&sum, 1u);
  if (threadIdx.x == 0) variant != 5 ? atomicAdd(&words[0], 64u) : words[0] += 64;
  __syncthreads();
  if (threadIdx.x != 0) return;
  u32* lock = &words[2];
  while (variant == 6 ? atomicCAS(lock, 0u, 1u) : compare_and_swap_acquire<DEVICE>(lock, 0u, 1u)) __nanosleep(1);
  words[1] += sum;
  if (variant == 7) store_relaxed(lock, 0u);
  else if (variant == 8) store_release<BLOCK>(lock, 0u);
  else store_release<DEVICE>(lock, 0u);
""")
FAULTS = {
    "no barrier before a read": 1,
    "no barrier before a write": 2,
    "a ballot for __syncwarp": 3,
    "__syncwarp with half of the lanes": 4,
    "a plain add by each block": 5,
    "no acquire": 6,
    "no release": 7,
}
NARROW_SCOPE = 8
GRID, THREADS = (6, 64), 6 * 64
REPORTS = {"tsan": ["ThreadSanitizer: data race", "check stopped under"], "races": ["a data race in check"]}

# Block 0 waits for block 1, so it ends only if both run at once. The other variants go wrong in other ways.
HANDSHAKE = kernel("""
  if (variant == 1) words[2] = 0;
  if (variant == 2) words[1] = int(words[1]) + 0x7fffffff;
  if (variant == 3 && lane) __syncwarp();
  if (thread == 32) words[1] = 7, store_release<DEVICE>(words, 1u);
  if (thread != 0 || variant) return;
  while (!load_acquire<DEVICE>(words)) __nanosleep(1);
  words[1] *= 6;
""")


@pytest.mark.parametrize("checker", REPORTS)
def test_a_correct_kernel_passes_launch_after_launch(checker: str) -> None:
    def work(device: Device) -> list[list[int]]:
        function, results = device.load(EXCHANGE), []
        for _ in range(3):
            buffer = device.upload([0] * (4 + THREADS))
            device.launch(function, *GRID, buffer)
            device.launch(function, *GRID, buffer)
            results.append(device.download(buffer, 4 + THREADS))
            device.free(buffer)
        return results

    right = [2 * THREADS, 2 * THREADS, 0, 0, *(thread ^ 33 for thread in range(THREADS))]
    assert on_device(work, **{checker: 1}).result() == [right] * 3


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("checker", REPORTS)
def test_a_planted_race_stops_the_process(checker: str, fault: str) -> None:
    launched(EXCHANGE, [0] * (4 + THREADS), GRID, FAULTS[fault], **{checker: 1}).stopped_with(*REPORTS[checker])


def test_vector_clocks_know_that_a_blocks_release_is_not_the_devices() -> None:
    launched(EXCHANGE, [0] * (4 + THREADS), GRID, NARROW_SCOPE, races=1).stopped_with(*REPORTS["races"])


def test_blocks_run_at_once_under_threadsanitizer() -> None:
    assert launched(HANDSHAKE, [0, 0], (2, 32), tsan=1).result() == [1, 42]


def test_other_faults_are_still_found_under_threadsanitizer() -> None:
    launched(HANDSHAKE, [0, 0], (1, 1), 1, tsan=1).stopped_with("SEGV")
    traps = [str(signal.strsignal(number)) for number in (signal.SIGILL, signal.SIGTRAP)]
    overflow = launched(HANDSHAKE, [0, 1], (1, 1), 2, tsan=1)
    assert overflow.status < 0 and any(trap in overflow.errors for trap in traps), overflow
    launched(HANDSHAKE, [0, 0], (1, 32), 3, tsan=1).stopped_with("lane 0 has ended")


def test_atomics_are_counted_across_the_blocks_that_run_at_once(tmp_path: Path) -> None:
    launched(EXCHANGE, [0] * (4 + THREADS), GRID, tsan=1, log=tmp_path / "log").result()
    assert f"shared_atomics 0 {THREADS}" in (tmp_path / "log").read_text().splitlines()
