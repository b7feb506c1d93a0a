import sys
from pathlib import Path

import duckdb
import pytest
import swathe as sw
import tables

sys.path.append(str(Path(__file__).parents[1] / "servers"))


@pytest.fixture(scope="session")
def local():
    with sw.Session(threads=2, device="cpu") as session:
        yield session


@pytest.fixture(scope="session")
def on_workers():
    with sw.Session(workers=2, threads=1, device="cpu") as session:
        yield session


@pytest.fixture(params=["local", "on_workers"])
def session(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def trips(session):
    return session.from_arrow(tables.TRIPS)


@pytest.fixture(scope="session")
def duck():
    """Runs SQL on DuckDB, where the tables are `trips` and `zones`."""
    database = duckdb.connect()
    database.execute("SET TimeZone = 'UTC'")
    database.register("trips", tables.TRIPS)
    database.register("zones", tables.ZONES)
    return lambda sql: database.sql(sql).to_arrow_table()
