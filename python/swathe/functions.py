"""The functions that start an expression. Where one takes expressions, a string is the name of a column."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Iterable, Sequence

from swathe import _tree
from swathe._values import IntoType, Names, flattened
from swathe.errors import InvalidInputError
from swathe.expr import Expr, IntoExpr, as_expr, as_exprs, as_value, column, columns, combined


def col(name: Names, *more: str) -> Expr:
    """The column called `name`. With several names or `"*"`, what follows is done to each column.

    If there is none, `name` is read as SQL would: in any case, and `t.x` as a column of `t`.
    """
    if isinstance(name, str) and not more:
        return all() if name == "*" else column(name)
    return columns(_tree.Selection(tuple(flattened([name, *more]))))


def all() -> Expr:
    """Each column of the frame, or in `agg` each that is not a key."""
    return columns(_tree.Selection())


def exclude(*names: Names) -> Expr:
    """Each column but these."""
    return all().exclude(*names)


def ident(name: str) -> Expr:
    """The column called `name`, in which a dot is only a dot."""
    return column(name, is_exact=True)


def lit(value: object, dtype: IntoType | None = None) -> Expr:
    """A constant, which may be anything that pyarrow can hold."""
    return as_value(value) if dtype is None else as_value(value).cast(dtype)


def sql_expr(text: str, *values: object) -> Expr:
    """An expression in SQL, with `values` for `$1`, `$2` and so on.

    A string among those is a value, and is never read as SQL.
    """
    node = combined(text, *values)._node
    return Expr(_tree.Node(node.build, node.operands, _tree.Role.SQL), text)


def call(function: str, *arguments: object) -> Expr:
    """Calls any scalar function of SQL by its name. A string among the `arguments` is a value."""
    if not function.isidentifier():
        raise InvalidInputError(f"{function!r} is not the name of a function")
    return combined(f"{function}({_tree.placeholders(builtins.len(arguments))})", *arguments)


class When:
    """A condition that has no result yet, from `when`."""

    def __init__(self, cases: Sequence[tuple[Expr, Expr]], condition: IntoExpr) -> None:
        self._cases, self._condition = cases, as_expr(condition)

    def then(self, value: object) -> Then:
        """The result where the condition holds."""
        return Then([*self._cases, (as_expr(value), self._condition)])


class Then(Expr):
    """The result of the first condition that holds, or else NULL."""

    def __init__(self, cases: Sequence[tuple[Expr, Expr]]) -> None:
        self._cases = cases
        whole = self.otherwise(None)
        super().__init__(whole._node, whole._name)

    def when(self, condition: IntoExpr) -> When:
        """Another condition, for rows where no earlier one holds."""
        return When(self._cases, condition)

    def otherwise(self, value: object) -> Expr:
        """The result where no condition holds."""
        parts = [part for case in self._cases for part in case]
        cases = "".join(f"WHEN ${at + 2} THEN ${at + 1} " for at in range(0, builtins.len(parts), 2))
        whole = combined(f"CASE {cases}ELSE ${builtins.len(parts) + 1} END", *parts, as_expr(value))
        return Expr(whole._node, parts[0]._name)


def when(condition: IntoExpr) -> When:
    """Starts a choice: `when(a).then(x).when(b).then(y).otherwise(z)`."""
    return When([], condition)


def coalesce(*exprs: object) -> Expr:
    """The first that is not NULL."""
    return call("coalesce", *as_exprs(exprs))


def min_horizontal(*exprs: object) -> Expr:
    """The least of several columns, apart from NULLs."""
    return call("least", *as_exprs(exprs))


def max_horizontal(*exprs: object) -> Expr:
    """The greatest of several columns, apart from NULLs."""
    return call("greatest", *as_exprs(exprs))


def sum_horizontal(*exprs: object) -> Expr:
    """The sum of several columns, in which NULL counts as 0."""
    return functools.reduce(operator.add, [part.fill_null(0) for part in as_exprs(exprs)] or [lit(0)])


def concat_str(*exprs: object, separator: str = "", ignore_nulls: bool = False) -> Expr:
    """Several columns as one text. It is NULL if any is, unless `ignore_nulls`."""
    parts = [part.cast(str) for part in as_exprs(exprs)]
    if ignore_nulls:
        return call("concat_ws", separator, *parts)
    count = builtins.len(parts)
    joined = " || $1 || ".join(f"${at + 2}" for at in range(count))
    return combined(joined, separator, *parts)


def struct(*exprs: IntoExpr | Iterable[IntoExpr], **named: object) -> Expr:
    """A struct with a field for each expression."""
    return call("named_struct", *(part for expr in as_exprs(exprs, named) for part in (expr._output_name, expr)))


def len() -> Expr:
    """How many rows there are."""
    return Expr(_tree.aggregate("count(*)"), "len")


def count(expr: IntoExpr | None = None) -> Expr:
    """How many values are not NULL, or with no argument how many rows there are."""
    return len().alias("count") if expr is None else as_expr(expr).count()


def count_distinct(expr: IntoExpr) -> Expr:
    """See `Expr.count_distinct`."""
    return as_expr(expr).count_distinct()


def sum(expr: IntoExpr) -> Expr:
    """See `Expr.sum`."""
    return as_expr(expr).sum()


def mean(expr: IntoExpr) -> Expr:
    """See `Expr.mean`."""
    return as_expr(expr).mean()


avg = mean


def min(expr: IntoExpr) -> Expr:
    """See `Expr.min`."""
    return as_expr(expr).min()


def max(expr: IntoExpr) -> Expr:
    """See `Expr.max`."""
    return as_expr(expr).max()


def corr(a: IntoExpr, b: IntoExpr) -> Expr:
    """Pearson's correlation."""
    return as_expr(a)._aggregate("corr($1, $2)", as_expr(b))


def _numbering(name: str) -> Expr:
    return Expr(_tree.window_only(lambda window: window.ordered().call(f"{name}()", [])), name)


def row_number() -> Expr:
    """The row's place in the order of `over`, from 1."""
    return _numbering("row_number")


def rank() -> Expr:
    """Like `row_number`, except that rows which tie all get the first of their places."""
    return _numbering("rank")


def dense_rank() -> Expr:
    """Like `rank`, with no gaps."""
    return _numbering("dense_rank")


def lag(expr: IntoExpr, rows: int = 1) -> Expr:
    """The value `rows` rows earlier. See `Expr.shift`."""
    return as_expr(expr).shift(rows)


def lead(expr: IntoExpr, rows: int = 1) -> Expr:
    """The value `rows` rows later. See `Expr.shift`."""
    return as_expr(expr).shift(-rows)
