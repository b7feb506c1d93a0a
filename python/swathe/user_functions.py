"""Users' Python functions, as plans hold them."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Literal

import pyarrow as pa

from swathe import _swathe
from swathe._pickling import Envelope
from swathe._tree import Node
from swathe._values import IntoType, as_type
from swathe.errors import InvalidInputError
from swathe.expr import Expr, as_exprs


def name_of(function: Callable[..., Any]) -> str:
    if not callable(function):
        raise TypeError(f"expected a function, and got a {type(function).__name__}")
    inner = function.func if isinstance(function, functools.partial) else function
    return getattr(inner, "__name__", type(inner).__name__)


def of_rows(
    function: Callable[..., Any],
    takes: Literal["rows", "partition", "rank"],
    schema: pa.Schema,
    keeps_rows: bool = False,
) -> _swathe.Function:
    """Pickles `function` now, with the values that its variables have."""
    name = name_of(function)
    packed = Envelope.pack(name, function, {"takes": takes, "schema": schema})
    return _swathe.Function(name, "ranks" if takes == "rank" else "partitions", schema, packed, keeps_rows)


class ScalarFunction:
    """A vectorised function, from `udf`.

    Call it on expressions, or let SQL call it with `Session.register_function`.
    """

    def __init__(
        self, function: Callable[..., Any], inputs: Iterable[IntoType], output: IntoType, name: str | None = None
    ) -> None:
        self.function, self.name = function, name or name_of(function)
        self.inputs, self.output = [as_type(kind) for kind in inputs], as_type(output)
        self.__doc__ = function.__doc__
        if not self.inputs:
            raise InvalidInputError(f"the function '{self.name}' must take at least one column")

    def _native(self, name: str) -> _swathe.Function:
        types = pa.schema([(f"c{at}", kind) for at, kind in enumerate([*self.inputs, self.output])])
        settings = {"takes": "columns", "schema": pa.schema([("its result", self.output)])}
        return _swathe.Function(name, "scalar", types, Envelope.pack(name, self.function, settings), False)

    def __call__(self, *arguments: object) -> Expr:
        """The function of these expressions, among which a string is the name of a column."""
        native, exprs = self._native(self.name), as_exprs(arguments)
        node = Node(lambda *values: native.call(values), [expr._node for expr in exprs])
        return Expr(node, exprs[0]._name if exprs else None)


def udf(
    inputs: Iterable[IntoType], output: IntoType, *, name: str | None = None
) -> Callable[[Callable[..., Any]], ScalarFunction]:
    """Makes a function of columns usable in expressions and SQL: `@sw.udf([pa.float64()], pa.float64())`.

    It is given a pyarrow array for each of `inputs`, and returns an array, list or series of the same length. Each
    value must depend on its own row alone.
    """
    return lambda function: ScalarFunction(function, inputs, output, name)
