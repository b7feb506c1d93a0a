"""The tree behind an expression, and how its aggregates and ordered operations become windows.

Most nodes are a piece of SQL with `$1`, `$2` and so on for their operands, so they mean what they do in a query. Users'
names and values are operands, and never part of that text.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from swathe import _swathe
from swathe.errors import InvalidInputError, LimitExceededError

T = TypeVar("T")
MAX_DEPTH = 1000
# An expression that is used twice counts twice, so a loop can double the number each time round.
MAX_NODES = 200_000


class Role(enum.Flag):
    NONE = 0
    COLUMN = enum.auto()
    AGGREGATE = enum.auto()
    # It follows the frame's order.
    ORDERED = enum.auto()
    # It has a value only in a window.
    WINDOW = enum.auto()
    # The user wrote it in SQL, so it may read any column.
    SQL = enum.auto()


@dataclass(frozen=True)
class Selection:
    """Several columns: those in `names`, or else all, apart from those in `excluded`."""

    names: tuple[str, ...] | None = None
    excluded: tuple[str, ...] = ()


@dataclass(eq=False, repr=False)
class Node:
    build: Callable[..., _swathe.Expr]
    operands: Sequence[Node] = ()
    role: Role = Role.NONE
    # What it becomes in a window, given that and its operands.
    in_window: Callable[..., Node] | None = None
    # The columns that it stands for, one after another.
    selects: Selection | None = None
    # Whether it is in a window already.
    is_sealed: bool = False
    # The roles of its parts that are not.
    roles: Role = field(init=False)
    # Whether it has a value for each row, and not one for a whole group.
    is_per_row: bool = field(init=False)
    has_window: bool = field(init=False)
    # Whether it has a window inside another, or inside an aggregate or an ordered operation.
    is_nested: bool = field(init=False)
    # Those of all its parts.
    selections: frozenset[Selection] = field(init=False)
    depth: int = field(init=False)
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.roles, self.depth, self.size = self.role, 1, 1
        self.is_per_row = self.is_sealed or self.role not in (Role.NONE, Role.AGGREGATE)
        self.has_window, self.is_nested = self.is_sealed and self.build is not _position, False
        self.selections = frozenset([self.selects] if self.selects else [])
        for operand in self.operands:
            self.selections |= operand.selections
            self.has_window |= operand.has_window
            self.is_nested |= operand.is_nested or (operand.has_window and self.reads_other_rows)
            self.roles |= Role.NONE if self.is_sealed else operand.roles
            self.is_per_row |= operand.is_per_row and self.role != Role.AGGREGATE
            self.depth = max(self.depth, operand.depth + 1)
            self.size += operand.size if operand.operands else 0
        if self.depth > MAX_DEPTH or self.size > MAX_NODES:
            raise LimitExceededError(
                f"an expression may be {MAX_DEPTH} deep and have {MAX_NODES} steps; make a column of a part of it first"
            )

    @property
    def reads_other_rows(self) -> bool:
        return self.is_sealed or self.role in (Role.AGGREGATE, Role.ORDERED)

    def fold(self, combine: Callable[[Node, list[T]], T], enters: Callable[[Node], bool]) -> T:
        """Combines from the leaves up, without recursion."""
        results: list[T] = []
        waiting = [(self, False)]
        while waiting:
            node, is_ready = waiting.pop()
            count = len(node.operands) if enters(node) else 0
            if is_ready or count == 0:
                start = len(results) - count
                results[start:] = [combine(node, results[start:])]
            else:
                waiting += [(node, True), *((operand, False) for operand in reversed(node.operands))]
        return results[0]

    def native(self) -> _swathe.Expr:
        return self.fold(lambda node, operands: node.build(*operands), lambda _: True)

    def for_column(self, chosen: Node) -> Node:
        """Puts `chosen` in place of its selection."""
        return self.fold(
            lambda node, operands: chosen if node.selects else replace(node, operands=operands) if operands else node,
            lambda node: bool(node.selections),
        )

    def over(self, window: Window, roles: Role) -> Node:
        """Puts each part that has one of `roles` in `window`."""

        def combine(node: Node, operands: list[Node]) -> Node:
            if not node.roles & roles:
                return node
            if node.in_window and node.role & roles:
                return node.in_window(window, *operands)
            return replace(node, operands=operands)

        return self.fold(combine, lambda node: bool(node.roles & roles))

    def for_each_row(self) -> Node:
        """An aggregate is taken over the whole frame, and repeated in each row."""
        return self.over(Window(), Role.AGGREGATE | Role.WINDOW)

    def for_each_group(self, keys: Sequence[Node]) -> Node:
        """Inside an aggregate, any other aggregate, rank or ordered operation is taken within the row's group."""
        roles = Role.AGGREGATE | Role.WINDOW | (Role.ORDERED if keys else Role.NONE)

        def combine(node: Node, operands: list[Node]) -> Node:
            if node.role == Role.AGGREGATE:
                operands = [operand.over(Window(keys), roles) for operand in node.operands]
            return replace(node, operands=operands) if operands else node

        return self.fold(combine, lambda node: node.role != Role.AGGREGATE)


def literal(value: object) -> Node:
    native = _swathe.Expr.literal(value)
    return Node(lambda: native)


def sql(text: str, *operands: Node) -> Node:
    return Node(lambda *values: _swathe.Expr.sql(text, values), operands)


def placeholders(count: int, first: int = 1) -> str:
    return ", ".join(f"${number}" for number in range(first, first + count))


def aggregate(text: str, *operands: Node) -> Node:
    """`text` is one call of an aggregate function."""
    return replace(sql(text, *operands), role=Role.AGGREGATE, in_window=lambda window, *own: window.call(text, own))


def window_only(in_window: Callable[..., Node], *operands: Node) -> Node:
    def refuse(*_: _swathe.Expr) -> _swathe.Expr:
        raise InvalidInputError("a window function belongs in select, with_columns or filter")

    return Node(refuse, operands, Role.WINDOW, in_window)


def column(name: str, is_exact: bool = False) -> Node:
    native = _swathe.Expr.ident(name) if is_exact else _swathe.Expr.column(name)
    return Node(lambda: native, role=Role.COLUMN)


def selection(columns: Selection) -> Node:
    def refuse() -> _swathe.Expr:
        raise InvalidInputError("an expression for several columns belongs in select, with_columns, group_by or agg")

    return Node(refuse, role=Role.COLUMN, selects=columns)


def _position() -> _swathe.Expr:
    return _swathe.Expr.literal(1).ordered("cum_sum", 0)


def position() -> Node:
    """The row's number in the frame's order."""
    return Node(_position, is_sealed=True)


def unnested(frame: _swathe.Frame, nodes: Sequence[Node]) -> tuple[_swathe.Frame, list[_swathe.Expr]]:
    """`nodes`, and a frame to compute them on. It has a further column for each window that is inside another."""
    if not any(node.is_nested for node in nodes):
        return frame, [node.native() for node in nodes]
    steps: list[Node] = [position()]

    def combine(node: Node, operands: list[Node]) -> Node:
        # A window loses the frame's order, so the rows are numbered before the first.
        if node.build is _position:
            return column("step #0")
        for at, operand in enumerate(operands):
            if operand.has_window and node.reads_other_rows:
                operands[at] = column(f"step #{len(steps)}")
                steps.append(operand)
        return replace(node, operands=operands)

    def as_window(node: Node, operands: list[Node]) -> Node:
        if node.in_window and node.role == Role.ORDERED:
            return node.in_window(Window(), *operands)
        return replace(node, operands=operands)

    rewritten = [node.fold(as_window, lambda _: True).fold(combine, lambda _: True) for node in nodes]
    for number, step in enumerate(steps):
        frame = frame.with_columns([(f"step #{number}", step.native())])
    return frame, [node.native() for node in rewritten]


@dataclass(frozen=True)
class Key:
    node: Node
    descending: bool = False
    nulls_first: bool = False


def order_clause(keys: Iterable[Key], first: int) -> str:
    return "ORDER BY " + ", ".join(
        f"${number} {'DESC' if key.descending else 'ASC'} NULLS {'FIRST' if key.nulls_first else 'LAST'}"
        for number, key in enumerate(keys, first)
    )


@dataclass(frozen=True)
class Window:
    partition_by: Sequence[Node] = ()
    order_by: Sequence[Key] = ()
    # The offsets of the first and the last row that it sees, each of which is None for no bound.
    rows: tuple[int | None, int | None] | None = None

    def ordered(self) -> Window:
        """In the frame's order, unless it has one of its own."""
        return self if self.order_by else replace(self, order_by=[Key(position())])

    def call(self, text: str, operands: Sequence[Node], rows: tuple[int | None, int | None] | None = None) -> Node:
        """`text OVER (...)`. `rows` takes the place of the window's own."""
        clauses, first = [], len(operands) + 1
        if self.partition_by:
            clauses.append(f"PARTITION BY {placeholders(len(self.partition_by), first)}")
        if self.order_by:
            clauses.append(order_clause(self.order_by, first + len(self.partition_by)))
        if rows := rows or self.rows:
            clauses.append(f"ROWS BETWEEN {_bound(rows[0], 'PRECEDING')} AND {_bound(rows[1], 'FOLLOWING')}")
        values = [*operands, *self.partition_by, *(key.node for key in self.order_by)]
        return replace(sql(f"{text} OVER ({' '.join(clauses)})", *values), is_sealed=True)


def _bound(offset: int | None, side: str) -> str:
    if offset is None:
        return f"UNBOUNDED {side}"
    return f"{abs(offset):d} {'PRECEDING' if offset < 0 else 'FOLLOWING'}" if offset else "CURRENT ROW"
