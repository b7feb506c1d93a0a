"""Random queries and scripts, each with exactly one right answer.

Wherever the order of rows matters, as it does under LIMIT, a query sorts by every column that it returns. Rows that
still tie are identical. Those sort keys are not optional, so shrinking keeps the answer unique.
"""

from dataclasses import dataclass, replace

from expressions import BOOLEAN, COMPARISONS, INTEGER
from joins import From, Joins, qualified
from scopes import Relation, Scope
from tree import EMPTY, STATEMENT_END, Node, Role, Type, listed, node, optional
from values import NAMES
from windows import Windows

SET_OPERATIONS = ["UNION", "UNION ALL", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]


@dataclass(frozen=True)
class Query:
    sql: Node
    columns: list[tuple[str, Type]]

    def relation(self) -> Relation:
        return Relation(node("({})", self.sql), dict(self.columns))


@dataclass(frozen=True)
class Request:
    """What the place where a query stands demands of it."""

    types: list[Type] | None = None
    is_outermost: bool = False
    is_single_row: bool = False
    first_table: Relation | None = None


@dataclass
class Body:
    """The part of a SELECT that differs between plain, grouped and windowed ones."""

    values: list[Node]
    clauses: Node = EMPTY
    # What ORDER BY may use beside the results.
    sort_scope: Scope | None = None
    inexact: Node | None = None


class Queries(Joins):
    """Makes one statement or script."""

    def statement(self, large_table: Relation) -> Node:
        scope, draw = Scope(depth=self.random.choice([0, 1, 1, 1, 2, 2])), self.random.random()
        if draw < 0.04:
            return self.script()
        if draw < 0.07:
            return self.summary(large_table)
        if draw > 0.97:
            return self.star_join(large_table)
        if draw > 0.22:
            return self.query(scope, Request(is_outermost=True)).sql
        definition = self.recursive_cte() if draw < 0.1 else self.cte()
        return node("{}{}", definition, self.query(scope, Request(is_outermost=True)).sql)

    def add_table(self, relation: Relation) -> None:
        """It gets half of all draws, so that it is often used twice."""
        self.tables += [relation] * len(self.tables)

    def cte(self) -> Node:
        query = self.query(Scope(depth=1), Request())
        self.add_table(Relation(Node("cte"), dict(query.columns)))
        return optional("WITH cte AS ({}) ", query.sql)

    def recursive_cte(self) -> Node:
        start, edges = (self.random.choice(self.tables).sql for _ in range(2))
        union = self.random.choice(["UNION", "UNION ALL"])
        step = self.random.choice(["r.k + r.n FROM cte r", "CAST(e.k AS BIGINT) FROM cte r JOIN {1} e ON e.id = r.k"])
        self.add_table(Relation(Node("cte"), {"n": INTEGER, "k": INTEGER}))
        first = "SELECT CAST(0 AS BIGINT), CAST(k AS BIGINT) FROM {0} WHERE id < 4"
        template = f"WITH RECURSIVE cte(n, k) AS ({first} {union} SELECT r.n + 1, {step} WHERE r.n < 3) "
        return optional(template, start, edges)

    def summary(self, table: Relation) -> Node:
        """A query over many rows that returns one."""
        relation = self.select(Scope(), Request(first_table=table)).relation()
        columns = qualified("q", relation)
        totals = [optional("count({0}), min({0}), max({0})", column) for column in columns]
        totals += [optional("sum({})", column) for column in columns if column.type is INTEGER]
        return node("SELECT {} FROM {} q", listed([Node("count(*)"), *totals]), relation.sql)

    def star_join(self, facts: Relation) -> Node:
        """Aggregates of one table's columns, by the keys of those that are joined to it."""
        source = self.from_clause(Scope(), self.random.randint(1, 2), facts)
        scope, own = source.scope(0), Scope(tuple(source.columns[: len(facts.columns)]))
        others = scope.columns[len(own.columns) :] or own.columns
        keys = listed(optional("{}", key) for key in self.random.sample(others, self.random.randint(1, 3)))
        calls = [optional("{}", self.aggregate(own, self.some_type(own))) for _ in range(self.random.randint(1, 3))]
        template = "SELECT {0}, {1} FROM {2}{3} GROUP BY {0}"
        return node(template, keys, listed(calls), listed(source.parts, ""), self.where(scope))

    def script(self) -> Node:
        table = self.random.choice(self.tables)
        target = Relation(Node("target"), table.columns)
        self.tables.append(target)
        scope = Scope(tuple(qualified("target", target)), depth=1)
        statements = [node("CREATE OR REPLACE TABLE target AS SELECT * FROM {}", table.sql)]
        for _ in range(self.random.randint(1, 2)):
            condition = self.subquery(scope, BOOLEAN) if self.chance(0.6) else self.condition(scope)
            where = optional(" WHERE {}", condition) if self.chance(0.9) else EMPTY
            names = self.random.sample(["k", "n", "s"], self.random.randint(1, 2))
            changes = listed(optional(f"{name} = {{}}", self.expression(scope, table.columns[name])) for name in names)
            update, delete = optional("UPDATE target SET {}{}", changes, where), optional("DELETE FROM target{}", where)
            statements.append(self.random.choice([update, delete]))
        statements.append(Node("SELECT id, k, n, s FROM target"))
        return replace(listed(statements, STATEMENT_END), role=Role.SCRIPT)

    def derived_table(self, scope: Scope) -> Relation:
        return self.query(scope, Request()).relation()

    def subquery(self, scope: Scope, type: Type) -> Node:
        inner, negation = scope.nested(), self.random.choice(["", "NOT "])
        if type is not BOOLEAN or self.chance(0.1):
            return node("({})", self.query(inner, Request([type], is_single_row=True)).sql, type=type)
        if self.chance(0.3):
            return node(f"({negation}EXISTS ({{}}))", self.query(inner, Request()).sql, type=BOOLEAN)
        if self.chance(0.15):
            return self.row_in(scope, negation)
        compared = self.some_type(scope)
        quantified = f"{self.random.choice(COMPARISONS)} {self.random.choice(['ANY', 'ALL'])}"
        operator = f"{negation}IN" if self.chance(0.6) else quantified
        value, query = self.expression(scope.without_subqueries(), compared, 1), self.query(inner, Request([compared]))
        return node(f"({{}} {operator} ({{}}))", value, query.sql, type=BOOLEAN)

    def row_in(self, scope: Scope, negation: str) -> Node:
        """DuckDB does not compare rows with NULLs as the standard does, so it gets the definition written out."""
        types = [INTEGER, self.some_type(scope)]
        values = [self.column(scope.columns, type) for type in types]
        exists = "EXISTS (SELECT 1 FROM ({2}) candidate(x, y) WHERE ({0} = candidate.x AND {1} = candidate.y)"
        duckdb = f"({negation}CASE WHEN {exists}) THEN true WHEN {exists} IS NULL) THEN NULL ELSE false END)"
        query = self.query(scope.nested(), Request(types))
        return node(f"(({{0}}, {{1}}) {negation}IN ({{2}}))", *values, query.sql, type=BOOLEAN, duckdb=duckdb)

    def query(self, scope: Scope, request: Request) -> Query:
        if self.chance(0.9):
            return self.select(scope, request)
        scope = replace(scope, depth=scope.depth - 1)
        first = self.select(scope, Request(request.types))
        parts = [node("({})", first.sql)]
        for _ in range(self.random.choice([1, 1, 1, 2])):
            other = self.select(scope, Request([type for _, type in first.columns]))
            parts.append(optional(f" {self.random.choice(SET_OPERATIONS)} ({{}})", other.sql))
        sql = listed(parts, "")
        order = self.order_by([], ordinals(len(first.columns)), request, is_needed=request.is_single_row)
        return Query(Node("{}{}", (sql, order), role=Role.QUERY), first.columns)

    def select(self, outer: Scope, request: Request) -> Query:
        joins = [0, 0, 1, 1, 1, 2] if request.is_outermost else [0, 0, 0, 1]
        source = self.from_clause(outer, self.random.choice(joins), request.first_table)
        scope = source.scope(outer.depth)
        tail = node(" FROM {}{}", listed(source.parts, ""), self.where(scope))
        if request.is_outermost and not source.has_using and self.chance(0.04):
            return Query(Node("SELECT *{}", (tail,), role=Role.QUERY), source.names)
        types = request.types or [self.some_type(scope) for _ in range(self.random.randint(1, 3))]
        draw = self.random.random()
        is_total = draw < (0.55 if request.is_single_row else 0.1)
        if is_total or draw < 0.3:
            body = self.grouped(scope, types, has_keys=not is_total, is_outermost=request.is_outermost)
        elif draw > 0.85:
            body = self.windowed(source, scope, types)
        else:
            values = [self.expression(scope, type, 2 if request.is_outermost else 1) for type in types]
            body = Body(values, sort_scope=scope.local())
        names = self.result_names(types, may_repeat=request.is_outermost)
        items = [optional(f"{{}} AS {name}", value) for name, value in zip(names, body.values, strict=True)]
        if body.inexact:
            distinct, order = EMPTY, EMPTY
            items.append(optional("{} AS inexact", body.inexact))
        else:
            distinct, order = self.distinct_and_order(body, names, request, request.is_single_row and not is_total)
        sql = Node("SELECT {}{}{}{}{}", (distinct, listed(items), tail, body.clauses, order), role=Role.QUERY)
        return Query(sql, list(zip(names, types, strict=True)))

    def where(self, scope: Scope) -> Node:
        terms = []
        if scope.outer and self.chance(0.75):
            terms.append(self.link(list(scope.outer), list(scope.columns)))
        if scope.depth > 0 and self.chance(0.2):
            terms.append(self.subquery(scope, BOOLEAN))
        if self.chance(0.25 if terms else 0.5):
            terms.append(self.condition(scope))
        separator = " OR " if self.chance(0.2) else " AND "
        return optional(" WHERE {}", listed((optional("{}", term) for term in terms), separator)) if terms else EMPTY

    def result_names(self, types: list[Type], may_repeat: bool) -> list[str]:
        """They are the names of input columns, which they shadow."""
        names: list[str] = []
        for type in types:
            name = self.random.choice(NAMES[type])
            names.append(name if may_repeat or name not in names else f"{name}_{len(names)}")
        return names

    def grouped(self, scope: Scope, types: list[Type], has_keys: bool, is_outermost: bool) -> Body:
        keys: list[Node] = []
        private = [self.aggregate(scope, type) for type in [*types, INTEGER]]
        values, group_by = private[:-1], EMPTY
        if has_keys and self.chance(0.25):
            # A computed key, perhaps a subquery, is named by its position.
            values[0] = self.expression(scope.local(), types[0])
            group_by = Node(" GROUP BY 1")
        elif has_keys:
            keys = self.random.sample(scope.columns, min(len(scope.columns), self.random.choice([1, 1, 1, 2, 2, 2, 5])))
            template = "{0}"
            if not scope.outer and self.chance(0.3):
                template = self.random.choice(["ROLLUP ({0})", "CUBE ({0})", "GROUPING SETS (({0}), ({1}), ())"])
                private += [node("grouping({})", listed(keys), type=INTEGER)] * 2
            key_list = listed(optional("{}", key) for key in keys)
            group_by = optional(f" GROUP BY {template}", key_list, keys[-1])
        after = Scope(tuple(keys), tuple(private), scope.outer, scope.depth)
        # The last value stays an aggregate, or a query with no keys might not aggregate at all.
        for index in range(len(values) - (not keys)):
            if (keys or index > 0) and self.chance(0.6):
                values[index] = self.expression(after, types[index], 1)
        having = optional(" HAVING {}", self.condition(after)) if self.chance(0.25) else EMPTY
        inexact = self.inexact_aggregate(scope) if is_outermost and self.chance(0.25) else None
        return Body(values, node("{}{}", group_by, having), replace(after, outer=()), inexact)

    def windowed(self, source: From, scope: Scope, types: list[Type]) -> Body:
        windows = Windows(self, scope.local(), source.row_key, source.is_unique)
        values = [self.leaf(scope, type) if self.chance(0.5) else windows.function(type) for type in types[:-1]]
        values.append(windows.function(types[-1]))
        qualify = EMPTY
        if self.chance(0.2):
            qualify = optional(f" QUALIFY {{}} {self.random.choice(COMPARISONS)} 2", windows.function(INTEGER))
        return Body(values, node("{}{}", windows.clause(), qualify))

    def distinct_and_order(self, body: Body, names: list[str], request: Request, is_needed: bool) -> tuple[Node, Node]:
        results, scope = ordinals(len(names)), body.sort_scope
        if self.chance(0.12):
            return optional("DISTINCT "), self.order_by([], results, request, is_needed)
        if scope and body.clauses is EMPTY and self.chance(0.06):
            key = Node(self.random.choice(scope.columns).template)
            order = self.order_by([], [key, *results], request, is_needed=True)
            return optional("DISTINCT ON ({}) ", key), order
        if len(set(names)) == len(names) and self.chance(0.6):
            results = [Node(name) for name in names]
        leading = []
        if scope and self.chance(0.4):
            key = self.expression(scope, self.some_type(scope))
            # A bare literal would be a position, or an error.
            leading = [key] if key.children or key in scope.columns else []
        return EMPTY, self.order_by(leading, results, request, is_needed)

    def order_by(self, leading: list[Node], total: list[Node], request: Request, is_needed: bool) -> Node:
        if not is_needed and not self.chance(0.35 if request.is_outermost else 0.12):
            return EMPTY
        keys = [optional("{}", self.sort_key(key)) for key in leading] + [self.sort_key(key) for key in total]
        offset = optional(f" OFFSET {self.random.randint(1, 3)}") if self.chance(0.25) else EMPTY
        count = 1 if request.is_single_row else self.random.choice([0, 1, 2, 2, 3, 3, 5, 5, 8, 20])
        limit = EMPTY if request.is_outermost and self.chance(0.5) else optional(f" LIMIT {count}{{}}", offset)
        if not request.is_single_row and self.chance(0.1):
            limit = optional(f" OFFSET {self.random.randint(1, 3)}")
        role = Role.TOTAL_ORDER if request.is_outermost else None
        return Node(" ORDER BY {}{}", (listed(keys), limit), is_optional=not is_needed, role=role)


def ordinals(count: int) -> list[Node]:
    return [Node(str(position + 1)) for position in range(count)]
