"""A replay runs nothing, gives back what was recorded, and stops if the host does something else."""

from collections.abc import Callable
from ctypes import c_void_p
from pathlib import Path

import pytest
from device import GARBAGE, Device, Outcome, kernel, on_device

DOUBLE = kernel("words[thread] *= 2;")


class Host:
    def __init__(self, device: Device, control: Path) -> None:
        self.device, self.control, self.function = device, control, device.load(DOUBLE)

    def switch(self, state: bytes) -> None:
        with self.control.open("r+b") as file:
            file.write(state)

    def statement(self, words: list[int], launches: int = 1) -> list[int]:
        buffer = self.device.upload(words)
        for _ in range(launches):
            self.device.launch(self.function, 1, len(words), buffer)
        doubled = self.device.download(buffer, len(words))
        self.device.free(buffer)
        return doubled


def after_recording(folder: Path, then: Callable[[Host], object]) -> Outcome:
    def work(device: Device) -> object:
        host = Host(device, folder / "control")
        assert host.statement([1, 2]) == [2, 4]
        host.switch(b"p")
        return then(host)

    (folder / "control").write_bytes(b"r")
    return on_device(work, replay=folder / "control", log=folder / "log")


def test_a_replay_gives_the_recorded_downloads_and_runs_no_kernel(tmp_path: Path) -> None:
    def then(host: Host) -> list[list[int]]:
        results = [host.statement([5, 6]), host.statement([7, 8])]
        host.switch(b"r")
        results.append(host.statement([3]))
        host.switch(b"p")
        results.append(host.statement([4]))
        host.switch(b"-")
        return [*results, host.statement([4])]

    assert after_recording(tmp_path, then).result() == [[2, 4], [2, 4], [6], [6], [8]]
    kinds = [line.split()[0] for line in (tmp_path / "log").read_text().splitlines()]
    assert (kinds.count("launch"), kinds.count("run")) == (6, 3)


def test_memory_gets_pages_only_if_it_outlives_the_replay(tmp_path: Path) -> None:
    def is_mapped(buffer: c_void_p) -> bool:
        return f"{(buffer.value or 0) & ~4095:x}-" in Path("/proc/self/maps").read_text()

    def then(host: Host) -> tuple[bool, list[int], bool]:
        buffer = host.device.upload([1])
        during = is_mapped(buffer)
        host.switch(b"-")
        return during, host.device.download(buffer, 1), is_mapped(buffer)

    assert after_recording(tmp_path, then).result() == (False, [GARBAGE], True)


def cut_short(host: Host) -> None:
    host.device.launch(host.function, 1, 1, host.device.upload([1]))
    host.switch(b"-")
    host.statement([1])


MISMATCHES: dict[str, Callable[[Host], object]] = {
    "is a download of 12 bytes, but the recording has a download of 8 bytes": lambda host: host.statement([1, 2, 3]),
    "step 2 of a replay is a launch of check, but": lambda host: host.statement([1, 2], launches=2),
    "but the recording has a launch of check": lambda host: host.statement([1, 2], launches=0),
    "a replay ended after 1 of 2 steps": cut_short,
}


@pytest.mark.parametrize("message", MISMATCHES)
def test_another_sequence_stops_the_process(message: str, tmp_path: Path) -> None:
    after_recording(tmp_path, MISMATCHES[message]).stopped_with(message)
