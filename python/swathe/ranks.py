"""What a function is told of its partition, and how the ranks of `spmd` talk to each other."""

import operator
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from swathe._values import as_table
from swathe._wire import Wire
from swathe.layouts import Map


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a frame that has a `Map`."""

    start: int
    """The position of its first row in the frame, from 0."""
    before: pa.Table
    """The overlap before it."""
    rows: pa.Table
    """The rows."""
    after: pa.Table
    """The overlap after it."""


class Partition:
    """The rows that a function is given, and their place in the frame."""

    def __init__(self, wire: Wire, rows: pa.Table, place: dict[str, Any]) -> None:
        self._wire = wire
        self.rows = rows
        """All of its rows. In `map_overlap` they include the overlap."""
        self.index: int = place["index"]
        """The partition's number, from 0."""
        self.count: int = place["count"]
        """How many partitions the frame has."""
        self.overlap: tuple[int, int] = tuple(place["overlap"])
        """In `map_overlap`, how many of the first and of the last rows belong to other partitions."""
        self.map: tuple[Map, int] | None = None
        """The frame's map and its number of rows, if it has a map."""
        if place["map"]:
            fields, total = place["map"]
            self.map = Map(fields["ranks"], fields["block"], fields["before"], fields["after"]), total

    def blocks(self) -> list[Block]:
        """Its rows block by block, each with its overlap. Without a map there are none."""
        reply, tables = self._wire.ask("blocks")
        return [Block(start, *tables[3 * at : 3 * at + 3]) for at, start in enumerate(reply["starts"])]


class Rank:
    """One of the ranks that run a function together. Messages are tables, or anything that `from_arrow` takes.

    Every rank must make the same collective calls in the same order: `broadcast`, `gather`, `all_reduce` and `barrier`.
    """

    def __init__(self, wire: Wire, partition: Partition) -> None:
        self._wire = wire
        self.partition = partition
        """This rank's partition of the frame."""
        self.rank = partition.index
        """This rank's number, from 0."""
        self.size = partition.count
        """How many ranks there are."""

    def _ask(self, request: str, rows: Any, **ranks: int) -> list[pa.Table]:
        for name, rank in ranks.items():
            ranks[name] = operator.index(rank)
            if not 0 <= rank < self.size:
                raise ValueError(f"there is no rank {rank} among {self.size}")
        return self._wire.ask(request, [] if rows is None else [as_table(rows)], **ranks)[1]

    def send(self, to: int, rows: Any) -> None:
        """Sends `rows` to rank `to` without waiting."""
        self._ask("send", as_table(rows), to=to)

    def recv(self, source: int) -> pa.Table:
        """Waits for the next message from rank `source`."""
        return self._ask("recv", None, source=source)[0]

    def broadcast(self, root: int, rows: Any = None) -> pa.Table:
        """Returns the rows of `root` on every rank."""
        return self._ask("broadcast", rows if root == self.rank else None, root=root)[0]

    def gather(self, root: int, rows: Any) -> list[pa.Table]:
        """Returns the rows of every rank, in order, on `root`. The other ranks get an empty list."""
        return self._ask("gather", as_table(rows), root=root)

    def all_reduce(self, values: Any, how: Literal["sum", "min", "max"] = "sum") -> Any:
        """Combines all ranks' values. A number gives a number, and an array a pyarrow array, element by element."""
        if how not in ("sum", "min", "max"):
            raise ValueError(f"how is {how!r}, and must be sum, min or max")
        is_array = hasattr(values, "__len__")
        table = pa.table({"values": values if is_array else [values]})
        reduced = self._wire.ask("all_reduce", [table], how=how.title())[1][0].column(0).combine_chunks()
        return reduced if is_array else reduced[0].as_py()

    def barrier(self) -> None:
        """Returns once every rank has called it."""
        self._ask("barrier", None)
