"""Two tables, a join of them that has to shuffle, and DuckDB's answers."""

import duckdb

JOIN = "SELECT s.id, s.amount, c.region FROM sales s JOIN customers c ON s.customer = c.customer"
TOTALS = f"SELECT region, count(*) AS n, sum(amount) AS amount, sum(id) AS ids FROM ({JOIN}) j GROUP BY 1 ORDER BY 1"
HOT = "(SELECT id, amount, CASE WHEN id % 10 > 0 THEN 7 ELSE customer END AS customer FROM sales)"
# With little memory the planner broadcasts nothing.
FLAGS = ["--data", "data", "--partitions", "6", "--memory-limit", "2MB"]


def chain(steps):
    """Each step shuffles the sales by another key."""
    rows = "SELECT id AS k, id, amount FROM sales"
    for step in range(steps):
        key = f"(k * 7 + {step}) % 1000000007"
        rows = f"SELECT {key} AS k, min(id) AS id, sum(amount) AS amount FROM ({rows}) t GROUP BY 1"
    return f"SELECT count(*) AS n, sum(id) AS ids, sum(amount) AS amount FROM ({rows}) t"


def create(folder, rows):
    database = duckdb.connect()
    tables = {
        "sales": f"SELECT range AS id, range * 7919 % {rows // 2} AS customer, range % 97 AS amount FROM range({rows})",
        "customers": f"SELECT range AS customer, range % 5 AS region FROM range({rows // 2})",
    }
    for name, query in tables.items():
        (folder / "data" / name).mkdir(parents=True)
        for part in range(6):
            file = folder / "data" / name / f"{part}.parquet"
            database.sql(f"SELECT * FROM ({query}) t WHERE hash(t) % 6 = {part}").write_parquet(str(file))
        database.read_parquet(str(folder / "data" / name / "*.parquet")).create_view(name)
    return database


def as_csv(database, sql):
    found = database.sql(sql)
    return "".join(",".join(map(str, row)) + "\n" for row in [found.columns, *found.fetchall()])


def check_written(database, table, copies=1):
    """The table, as another tool reads it, has each row of the join that many times, and nothing lies about."""
    found = f"SELECT id, amount, region FROM read_parquet('{table}/**/*.parquet', hive_partitioning = true)"
    right = f"SELECT j.* FROM ({JOIN}) j, range({copies})"
    assert not database.sql(f"({found} EXCEPT ALL {right}) UNION ALL ({right} EXCEPT ALL {found}) LIMIT 3").fetchall()
    assert not [*table.rglob("*.tmp"), *table.parent.glob(".swathe-*")]
