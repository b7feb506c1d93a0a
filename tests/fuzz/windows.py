"""Random window functions whose results do not depend on how an engine breaks ties."""

from expressions import Expressions
from scopes import Scope
from tree import EMPTY, Node, Type, listed, node, optional
from values import random_literal

BOUNDS = ["UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW", "1 FOLLOWING", "UNBOUNDED FOLLOWING"]


class Windows:
    """The windows of one SELECT. Rows with the same `row_key` are identical. If `is_unique`, none share one."""

    def __init__(self, expressions: Expressions, scope: Scope, row_key: list[Node], is_unique: bool) -> None:
        self.expressions, self.random = expressions, expressions.random
        self.scope, self.row_key, self.is_unique = scope.without_subqueries(), row_key, is_unique
        self.may_number_rows = bool(row_key)
        self.definitions: list[Node] = []

    def clause(self) -> Node:
        return optional(" WINDOW {}", listed(self.definitions)) if self.definitions else EMPTY

    def function(self, type: Type) -> Node:
        if self.may_number_rows and self.expressions.chance(0.55):
            # Two functions could each put identical rows in a different order, and so pair their results differently.
            self.may_number_rows = self.is_unique
            return self.by_position(type)
        if type is Type.INTEGER and self.expressions.chance(0.35):
            return node(self.random.choice(["rank", "dense_rank"]) + "(){}", self.over([self.key()]), type=type)
        match self.random.randrange(4):
            case 0:
                over = self.over([])
            case 1:
                over = self.over([self.key()])
            case 2:
                over = self.over([self.key()], self.frame("GROUPS"))
            case _:
                over = self.over([self.expressions.column(self.scope.columns, Type.INTEGER)], self.frame("RANGE"))
        return self.expressions.aggregate(self.scope, type, over)

    def by_position(self, type: Type) -> Node:
        order = [self.key()] * self.expressions.chance(0.5) + self.row_key
        if type is Type.INTEGER and self.expressions.chance(0.5):
            return node(self.random.choice(["row_number()", "ntile(3)"]) + "{}", self.over(order), type=type)
        value = self.expressions.expression(self.scope, type, 1)
        match self.random.randrange(3):
            case 0:
                call = f"{self.random.choice(['lag', 'lead'])}(@, {self.random.randint(0, 2)}"
                if self.expressions.chance(0.7):
                    return node(call.replace("@", "{}") + "){}", value, self.over(order), type=type)
                # DuckDB gives the default the value's type, and not both their common type.
                call, widened = call + ", {1}){2}", "CASE WHEN true THEN {0} ELSE {1} END"
                parts = value, random_literal(self.random, type), self.over(order)
                return node(call.replace("@", "{0}"), *parts, type=type, duckdb=call.replace("@", widened))
            case 1:
                call = self.random.choice(["first_value({}){}", "last_value({}){}", "nth_value({}, 2){}"])
                return node(call, value, self.over(order, self.frame("ROWS")), type=type)
        return self.expressions.aggregate(self.scope, type, self.over(order, self.frame("ROWS")))

    def key(self) -> Node:
        return self.expressions.expression(self.scope, self.expressions.some_type(self.scope), 1)

    def frame(self, unit: str) -> Node:
        start = self.random.randrange(len(BOUNDS) - 1)
        return optional(f" {unit} BETWEEN {BOUNDS[start]} AND {self.random.choice(BOUNDS[max(start, 1) :])}")

    def over(self, order: list[Node], frame: Node = EMPTY) -> Node:
        partition = optional("PARTITION BY {}", self.key()) if self.expressions.chance(0.65) else EMPTY
        rest = node(" ORDER BY {}{}", listed(map(self.expressions.sort_key, order)), frame) if order else EMPTY
        if self.expressions.chance(0.75):
            return node(" OVER ({}{})", partition, rest)
        name = f"w{len(self.definitions)}"
        if order and self.expressions.chance(0.5):
            self.definitions.append(optional(f"{name} AS ({{}})", partition))
            return node(f" OVER ({name}{{}})", rest)
        self.definitions.append(optional(f"{name} AS ({{}}{{}})", partition, rest))
        return Node(f" OVER {name}")
