"""Random scalar expressions and aggregates, with the same value in both engines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from random import Random

from scopes import Scope
from tree import EMPTY, Node, Type, listed, node, optional
from values import random_literal

INTEGER, DOUBLE, DECIMAL, TEXT, BOOLEAN, DATE, TIMESTAMP, NANOSECONDS, ZONED = Type
COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]
ZONES = ["America/New_York", "Europe/Berlin", "Asia/Kolkata"]
INTERVALS = ["1 day", "9 hours", "90 minutes", "1 month"]
COMPARABLE = {INTEGER: [DOUBLE, DECIMAL], DOUBLE: [INTEGER], DECIMAL: [INTEGER], DATE: [TIMESTAMP], TIMESTAMP: [DATE]}

# A template, the types of its arguments, and DuckDB's template if that differs.
Operation = tuple[str, list[Type], str | None]


def each(template: str, words: Sequence[str], *arguments: Type, duckdb: str | None = None) -> list[Operation]:
    """The operation once for each word, which takes the place of `@`."""
    return [(template.replace("@", word), list(arguments), duckdb and duckdb.replace("@", word)) for word in words]


def one(template: str, *arguments: Type, duckdb: str | None = None) -> list[Operation]:
    return [(template, list(arguments), duckdb)]


# A family is drawn first and then one of its members, so that a family with many variants is not favoured.
OPERATIONS: dict[Type, list[list[Operation]]] = {
    INTEGER: [
        each("({} @ {})", "+-*", INTEGER, INTEGER),
        each("({} @ 1)", "+-", INTEGER),
        one("({} / nullif({}, 0))", INTEGER, INTEGER, duckdb="({} // nullif({}, 0))"),
        one("({} % nullif({}, 0))", INTEGER, INTEGER),
        each("@({})", ["abs", "-"], INTEGER),
        each("CAST({} AS @)", ["INT", "BIGINT"], INTEGER) + one("CAST({} AS INT)", BOOLEAN),
        [("CAST({} AS INT)", [type], "CAST(trunc({}) AS INT)") for type in (DOUBLE, DECIMAL)],
        one("TRY_CAST({} AS INT)", TEXT) + one("length({})", TEXT),
        each("extract(@ FROM {})", ["year", "month", "day", "dow"], DATE)
        + each("extract(@ FROM {})", ["year", "quarter", "doy", "hour", "minute"], TIMESTAMP)
        + each("extract(@ FROM {})", ["day", "hour"], ZONED)
        + one("extract(hour FROM {})", NANOSECONDS)
        + each("extract(@ FROM {} - {})", ["hour", "minute"], TIMESTAMP, TIMESTAMP),
    ],
    DOUBLE: [
        each("({} @ {})", "+-*", DOUBLE, DOUBLE),
        each("({} @ {})", "+*", DOUBLE, INTEGER),
        each("@({})", ["abs", "floor", "ceil", "-"], DOUBLE),
        one("CAST({} AS DOUBLE)", INTEGER),
    ],
    DECIMAL: [
        each("({} @ {})", "+-*", DECIMAL, DECIMAL),
        each("({} @ {})", "+*", DECIMAL, INTEGER),
        one("({} + 0.1)", DECIMAL) + one("abs({})", DECIMAL),
        each("CAST({} AS DECIMAL(18, @))", "013", DECIMAL) + one("CAST({} AS DECIMAL(18, 2))", INTEGER),
    ],
    TEXT: [
        one("({} || {})", TEXT, TEXT),
        each("@({})", ["upper", "lower"], TEXT),
        each("substr({}, @)", ["2", "1, 1"], TEXT),
        one("CAST({} AS VARCHAR)", INTEGER),
    ],
    BOOLEAN: [
        each("({} @ {})", ["AND", "OR"], BOOLEAN, BOOLEAN),
        each("({} @ {})", ["AND", "OR"], BOOLEAN, BOOLEAN),
        one("(NOT {})", BOOLEAN),
        each("({} IS @)", ["TRUE", "FALSE", "NOT TRUE", "NOT FALSE"], BOOLEAN),
        each("({} @)", ["LIKE 'a%'", "LIKE '_'", "NOT LIKE '%c%'", "ILIKE 'a_'", "LIKE '%'", "LIKE '7'"], TEXT),
        each("({} @)", ["= 0.1", "> 2.745", "<= 2.5"], DECIMAL)
        + each("({} @)", ["> 1.5", "= 2.0"], INTEGER)
        + each("({} - {} > INTERVAL '@')", ["1 day", "5 hours"], TIMESTAMP, TIMESTAMP),
    ],
    DATE: [
        each("({} @ INTERVAL '2 days')", "+-", DATE, duckdb="CAST({} @ INTERVAL '2 days' AS DATE)"),
        [("CAST({} AS DATE)", [type], None) for type in (TIMESTAMP, ZONED)],
    ],
    TIMESTAMP: [
        each("({} + INTERVAL '@')", INTERVALS, TIMESTAMP) + each("({} - INTERVAL '@')", INTERVALS, TIMESTAMP),
        each("date_trunc('@', {})", ["year", "month", "week", "day", "hour", "second"], TIMESTAMP),
        one("CAST({} AS TIMESTAMP)", DATE) + one("({} + INTERVAL '9 hours')", DATE),
        each("({} AT TIME ZONE '@')", ZONES, ZONED) + one("CAST({} AS TIMESTAMP)", ZONED),
    ],
    NANOSECONDS: [],
    ZONED: [
        each("({} + INTERVAL '@')", INTERVALS, ZONED) + one("date_trunc('day', {})", ZONED),
        each("({} AT TIME ZONE '@')", ZONES, TIMESTAMP) + one("CAST({} AS TIMESTAMPTZ)", TIMESTAMP),
    ],
}


class Expressions(ABC):
    def __init__(self, random: Random) -> None:
        self.random = random

    @abstractmethod
    def subquery(self, scope: Scope, type: Type) -> Node:
        """An expression that is, or tests, a subquery."""

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def some_type(self, scope: Scope) -> Type:
        """Usually the type of a column, so that few expressions are constant."""
        columns = scope.columns + scope.private
        return (self.random.choice(columns).type if columns and self.chance(0.85) else None) or INTEGER

    def column(self, columns: Sequence[Node], type: Type) -> Node:
        """A literal stands in if there is no column of the type."""
        matching = [column for column in columns if column.type is type]
        return self.random.choice(matching) if matching else random_literal(self.random, type)

    def leaf(self, scope: Scope, type: Type) -> Node:
        if self.chance(0.12):
            return random_literal(self.random, type)
        return self.column(scope.outer if scope.outer and self.chance(0.15) else scope.columns + scope.private, type)

    def expression(self, scope: Scope, type: Type, size: int = 2) -> Node:
        if size > 0 and scope.depth > 0 and self.chance(0.2 if type is BOOLEAN else 0.07):
            return self.subquery(scope, type)
        if type is BOOLEAN and self.chance(0.6 if size > 0 else 0.85):
            return self.comparison(scope, size - 1)
        if size <= 0 or (type is not BOOLEAN and self.chance(0.5)):
            return self.leaf(scope, type)
        if not OPERATIONS[type] or self.chance(0.15 if type is BOOLEAN else 0.35):
            return self.conditional(scope, type, size - 1)
        template, types, duckdb = self.random.choice(self.random.choice(OPERATIONS[type]))
        arguments = [self.expression(scope, argument, size - 1) for argument in types]
        return node(template, *arguments, type=type, duckdb=duckdb)

    def condition(self, scope: Scope) -> Node:
        if self.chance(0.03):
            return self.expression(Scope(depth=scope.depth), BOOLEAN)
        return self.expression(scope, BOOLEAN)

    def comparison(self, scope: Scope, size: int) -> Node:
        type, negation = self.some_type(scope), self.random.choice(["", "NOT "])
        left = self.expression(scope, type, size) if type is not BOOLEAN else self.leaf(scope, type)

        def operand() -> Node:
            if type is BOOLEAN or self.chance(0.45):
                return random_literal(self.random, type)
            other = self.random.choice(COMPARABLE[type]) if type in COMPARABLE and self.chance(0.2) else type
            return self.expression(scope, other, size)

        match self.random.randrange(9):
            case 0:
                return node(f"({{}} IS {negation}NULL)", left, type=BOOLEAN)
            case 1:
                return node(f"({{}} IS {negation}DISTINCT FROM {{}})", left, operand(), type=BOOLEAN)
            case 2:
                return node(f"({{}} {negation}BETWEEN {{}} AND {{}})", left, operand(), operand(), type=BOOLEAN)
            case 3:
                items = [random_literal(self.random, type) for _ in range(self.random.randint(1, 4))]
                items += [Node("NULL")] * self.chance(0.25) + [self.leaf(scope, type)] * self.chance(0.2)
                candidates = listed(optional("{}", item) for item in items)
                return node(f"({{}} {negation}IN ({{}}))", left, candidates, type=BOOLEAN)
        return node(f"({{}} {self.random.choice(COMPARISONS)} {{}})", left, operand(), type=BOOLEAN)

    def conditional(self, scope: Scope, type: Type, size: int) -> Node:
        first, second = self.expression(scope, type, size), self.expression(scope, type, size)
        if self.chance(0.55):
            function = self.random.choice(["coalesce", "coalesce", "nullif", "greatest", "least"])
            return node(f"{function}({{}}, {{}})", first, second, type=type)
        if self.chance(0.25):
            test = node("{} WHEN {}", self.leaf(scope, INTEGER), random_literal(self.random, INTEGER))
        else:
            test = node("WHEN {}", self.expression(scope, BOOLEAN, size))
        if type is DOUBLE and self.chance(0.3):
            return node("CASE {} THEN {} ELSE {} END", test, first, self.leaf(scope, INTEGER), type=type)
        otherwise = optional(" ELSE {}", second) if self.chance(0.7) else EMPTY
        return node("CASE {} THEN {}{} END", test, first, otherwise, type=type)

    def aggregate(self, scope: Scope, type: Type, over: Node = EMPTY) -> Node:
        """Its arguments use no outer column, which could make it an aggregate of the outer query."""
        scope = scope.local()
        if type is TEXT and over is EMPTY and self.chance(0.15):
            call = self.random.choice(["string_agg({0}, ',' ORDER BY {1})", "(array_agg({0} ORDER BY {1}))[2]"])
            value = self.column(scope.columns, TEXT)
            if value in scope.columns:
                return node(call, value, self.sort_key(value), type=TEXT)
        functions = ["min", "max"] + ["sum", "sum"] * (type in (INTEGER, DOUBLE, DECIMAL))
        functions += {INTEGER: ["count"] * 3, BOOLEAN: ["bool_and", "bool_or"]}.get(type, [])
        function = self.random.choice(functions)
        if function == "count" and self.chance(0.5):
            argument = Node("*")
        else:
            distinct = optional("DISTINCT ") if over is EMPTY and self.chance(0.15) else EMPTY
            value = self.expression(scope, self.some_type(scope) if function == "count" else type, 1)
            argument = node("{}{}", distinct, value)
        only = optional(" FILTER (WHERE {})", self.expression(scope, BOOLEAN, 1)) if self.chance(0.12) else EMPTY
        call = f"{function}({{}}){{}}{{}}"
        # DuckDB's sums have 38 digits. Beside a decimal, that of integers becomes a DOUBLE, and that of decimals makes
        # the other drop its places.
        narrower = {INTEGER: "BIGINT", DECIMAL: "DECIMAL(30, 8)"}.get(type) if function == "sum" else None
        duckdb = f"CAST({call} AS {narrower})" if narrower else None
        return node(call, argument, only, over, type=type, duckdb=duckdb)

    def inexact_aggregate(self, scope: Scope) -> Node:
        """The engines agree only on its first digits, so it has no `Type` and can only be output."""
        scope = scope.local()
        double, decimal = self.expression(scope, DOUBLE, 1), self.expression(scope, DECIMAL, 1)
        number = self.random.choice([double, decimal, self.expression(scope, INTEGER, 1)])
        fraction = self.random.choice(["0.1", "0.25", "0.5", "1.0"])
        return self.random.choice(
            [
                node("avg({})", number),
                node("sum({}) / nullif(count(*), 0)", decimal),
                node("median({})", double),
                node(f"percentile_cont({fraction}) WITHIN GROUP (ORDER BY {{}})", double),
                node(self.random.choice(["stddev", "stddev_pop", "var_samp"]) + "({})", double),
            ]
        )

    def sort_key(self, value: Node) -> Node:
        """DuckDB is always told where NULL goes, since its default differs."""
        direction = self.random.choice(["", " DESC"])
        nulls = self.random.choice(["", "", " NULLS FIRST", " NULLS LAST"])
        default = " NULLS FIRST" if direction else " NULLS LAST"
        return node(f"{{}}{direction}{nulls}", value, duckdb=f"{{}}{direction}{nulls or default}")
