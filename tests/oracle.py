"""DuckDB, as the tests' source of right answers.

Each line of input is a statement as a JSON string. Each line of output is a JSON object: `error`, or else `file`,
the Parquet file that holds a query's rows. Each folder of the first argument is a table, as with `swathe --data`.
"""

import json
import re
import sys
from pathlib import Path

import duckdb


def create_views(database: duckdb.DuckDBPyConnection, data: Path) -> None:
    for table in data.iterdir():
        if table.is_dir() and any(table.rglob("*.parquet")):
            files = f"read_parquet('{table}/**/*.parquet', union_by_name = true)"
            database.execute(f'CREATE OR REPLACE VIEW "{table.name}" AS SELECT * FROM {files}')


def main() -> None:
    data, result = Path(sys.argv[1]), Path(sys.argv[2])
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    # Where SQL leaves a choice, make Swathe's.
    database.execute("SET integer_division = true; SET default_null_order = 'nulls_last_on_asc_first_on_desc'")
    create_views(database, data)
    for line in sys.stdin:
        sql = json.loads(line)
        try:
            if target := re.search(r"\) TO '([^']*)'", sql):
                Path(target[1]).parent.mkdir(parents=True, exist_ok=True)
            # A query with a PIVOT is of the type MULTI.
            if database.extract_statements(sql)[0].type.name in ("SELECT", "MULTI") and not sql.startswith("ALTER"):
                database.sql(sql).write_parquet(str(result))
                reply = {"file": str(result)}
            else:
                database.execute(sql)
                create_views(database, data)
                reply = {}
        except duckdb.Error as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
