"""`swathe serve`, through the stock ADBC driver."""

import datetime
import decimal
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pyarrow.flight as flight
import pytest
import sales
from adbc_driver_flightsql import DatabaseOptions, dbapi
from jdbc import field, packed
from processes import ROOT, Machine, eventually

TOKEN = "a-token-of-the-test"
COOKIES = DatabaseOptions.WITH_COOKIE_MIDDLEWARE.value
ENDLESS = "SELECT count(*) FROM (SELECT DISTINCT value % 1000 AS k FROM range(1000000000000000)) t"


def connect(url, **options):
    return dbapi.connect(url, db_kwargs=options, autocommit=True)


def rows(connection, sql, parameters=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


@pytest.fixture(scope="module", params=[[], ["--workers", 2]], ids=["local", "workers"])
def server(request, tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("serve")) as machine:
        machine.database = sales.create(machine.folder, 20_000)
        (machine.folder / "results").mkdir()
        flags = ["--data", "data", "--allow", "results", "--dashboard-port", 0, "--threads", 1, *request.param]
        process = machine.start("serve", "--port", 0, *flags)
        machine.url, machine.dashboard = process.says("Flight SQL on "), process.says("dashboard on ")
        yield machine
        process.popen.terminate()
        assert process.result() == ""
        eventually("its temporary files are gone", lambda: not list(process.scratch.iterdir()))


@pytest.fixture
def connection(server):
    with connect(server.url) as connection:
        yield connection


def running(server):
    return sum(job["state"] == "running" for job in server.overview()["jobs"])


def test_queries_and_errors(server, connection):
    for sql in [sales.TOTALS, "SELECT id FROM sales WHERE id < 0", "SELECT 1 AS a UNION ALL SELECT 2.5e0 ORDER BY 1"]:
        assert rows(connection, sql) == server.database.sql(sql).fetchall()
    assert "HashJoinExec" in str(rows(connection, f"EXPLAIN {sales.JOIN}"))
    for sql, words in [
        ("SELEC 1", "syntax error"),
        ("FROM nowhere", "no table nowhere"),
        ("SELECT id / 0 FROM sales", "by zero"),
    ]:
        with pytest.raises(Exception, match=words):
            rows(connection, sql)
    with connection.cursor() as cursor:
        schema = cursor.adbc_execute_schema("SELECT id, arrow_cast('x', 'Utf8View') AS text FROM sales")
        assert schema.types == [pyarrow.int64(), pyarrow.string()]


def test_parameters_are_values(server, connection):
    values = (
        -5,
        -(2**63),
        1e300,
        0.1,
        float("inf"),
        "it's'; DROP TABLE sales; -- ? $1 \\",
        None,
        True,
        b"\x00\xff",
        decimal.Decimal("-12345678901234567890.12"),
        datetime.date(2024, 2, 29),
        datetime.time(1, 2, 3, 4),
        datetime.datetime(2024, 2, 29, 1, 2, 3, 456789),
        datetime.datetime(2024, 2, 29, 1, 2, 3, tzinfo=datetime.UTC),
        datetime.timedelta(seconds=-90),
    )
    assert rows(connection, "SELECT " + ", ".join(f"? AS c{n}" for n in range(len(values))), values) == [values]
    sql = "SELECT id FROM sales WHERE amount = $1 AND id > $1 * $2 ORDER BY id LIMIT $2"
    with connection.cursor() as cursor:
        assert cursor.adbc_prepare(sql).types[0] == pyarrow.int64()
        for given in [(3, 4), (96, 2)]:
            cursor.execute(sql, given)
            assert cursor.fetchall() == server.database.execute(sql, given).fetchall()
    with pytest.raises(Exception, match="2 parameters"):
        rows(connection, sql, (1,))


def test_catalog(connection):
    rows(connection, 'CREATE OR REPLACE VIEW "Big sales" AS SELECT id FROM sales WHERE amount > 90')
    assert connection.adbc_get_info()["vendor_name"] == "Swathe"
    assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
    assert connection.adbc_get_table_schema("customers").names == ["customer", "region"]
    [catalog] = connection.adbc_get_objects().read_all().to_pylist()
    tables = catalog["catalog_db_schemas"][0]["db_schema_tables"]
    found = {table["table_name"]: (table["table_type"], len(table["table_columns"])) for table in tables}
    assert found == {"Big sales": ("VIEW", 1), "customers": ("TABLE", 2), "sales": ("TABLE", 3)}


def test_writes_happen_without_a_fetch(server, connection):
    with connection.cursor() as cursor:
        cursor.execute(f"COPY ({sales.JOIN}) TO ? PARTITIONED BY (region)", ("results/joined/",))
    sales.check_written(server.database, server.folder / "results" / "joined")
    assert rows(connection, "COPY (SELECT 0 AS n, 'a' AS t) TO 'results/log/'")[0][0] == 1
    with connection.cursor() as cursor:
        cursor.executemany("INSERT INTO 'results/log/' VALUES (?, ?)", [(1, "b"), (2, None)])
        assert cursor.rowcount == 2
    assert rows(connection, "SELECT * FROM 'results/log/' ORDER BY n") == [(0, "a"), (1, "b"), (2, None)]


def test_executemany_is_one_commit(server, connection):
    def many(sql, values):
        with connection.cursor() as cursor:
            cursor.executemany(sql, values)
            return cursor.rowcount

    def commits():
        return max((server.folder / "results" / "batch" / "_swathe").glob("manifest-*")).stem[-2:]

    rows(connection, "COPY (SELECT 0 AS n) TO 'results/batch/'")
    total = "SELECT count(*), sum(n) FROM 'results/batch/'"
    statements = [
        ("INSERT INTO 'results/batch/' VALUES (12 / ?);", "02", (4, 22)),
        ("INSERT INTO 'results/batch/' SELECT 12 / ? FROM customers WHERE customer < 1", "03", (7, 44)),
        ("COPY (SELECT 12 / ? AS n) TO 'results/batch/' OPTIONS ('mode' 'append')", "04", (10, 66)),
    ]
    for sql, commit, right in statements:
        with pytest.raises(Exception, match="by zero"):
            many(sql, [(1,), (2,), (0,)])
        assert many(sql, [(1,), (2,), (3,)]) == 3
        assert (commits(), rows(connection, total)) == (commit, [right])
    with pytest.raises(Exception, match="one at a time"):
        many("INSERT INTO 'results/batch/' SELECT max(n) + ? FROM 'results/batch'", [(1,), (2,)])

    rows(connection, "CREATE TABLE counts (k INT PRIMARY KEY, n INT)")
    assert many("INSERT INTO counts VALUES (?, 0)", [(k,) for k in range(2000)]) == 2000
    update = "UPDATE counts SET n = n + 12 / ? WHERE k < 2"
    with pytest.raises(Exception, match="by zero"):
        many(update, [(1,), (0,)])
    assert many(update, [(1,), (2,)]) == 4
    assert rows(connection, "SELECT count(*), sum(n) FROM counts") == [(2000, 36)]
    rows(connection, "DROP TABLE counts")


def test_a_few_long_rows_pass_no_limit_on_messages(connection):
    text = "repeat('x', CASE WHEN value < 20 THEN 1000000 ELSE 1 END)"
    for column in [text, f"[{text}]"]:
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {column} FROM range(8000) ORDER BY value")
            found = cursor.fetch_arrow_table()[0].to_pylist()
        assert [len("".join(value)) for value in found] == [1_000_000] * 20 + [1] * 7980


def test_a_setting_is_only_its_callers(server, connection):
    hour, cookies = "SELECT DISTINCT extract(hour FROM CAST(id % 2 AS TIMESTAMPTZ)) FROM sales", {COOKIES: "true"}
    with pytest.raises(Exception, match=COOKIES):
        rows(connection, "SET TimeZone = 'Asia/Tokyo'")
    with connect(server.url, **cookies) as tokyo, connect(server.url, **cookies) as lima, tokyo.adbc_clone() as other:
        rows(tokyo, "SET TimeZone = 'Asia/Tokyo'")
        with lima.cursor() as cursor:
            cursor.executemany("SET TimeZone = ?", [("America/Lima",)])
        assert [rows(one, hour) for one in (tokyo, lima, other, connection)] == [[(9,)], [(19,)], [(0,)], [(0,)]]
        rows(tokyo, "CREATE VIEW shared AS SELECT 1")
        assert rows(connection, "FROM shared") == [(1,)]
        rows(connection, "DROP VIEW shared")
        rows(tokyo, "RESET TimeZone")
        assert [rows(one, hour) for one in (tokyo, lima)] == [[(0,)], [(19,)]]


def test_a_model(connection):
    options = "label = 'big', objective = 'binary:logistic', rounds = ?"
    rows(
        connection,
        f"CREATE MODEL 'results/model' OPTIONS ({options}) AS SELECT amount, amount > 50 AS big FROM sales",
        (5,),
    )
    wrong = "SELECT count(*) FROM predict('results/model', sales) WHERE (prediction > 0.5) <> (amount > 50)"
    assert rows(connection, wrong) == [(0,)]


def test_files_are_confined(server, connection):
    outside = server.folder / "data-outside"
    outside.mkdir()
    (outside / "t.csv").write_text("secret\n1\n")
    (server.folder / "results" / "link").symlink_to(outside)
    (server.folder / "results" / "folder").mkdir()
    (server.folder / "results" / "folder" / "t.csv").symlink_to(outside / "t.csv")
    places = [
        "data-outside",
        outside,
        f"file://{outside}",
        "data/../data-outside",
        "data/new/../../data-outside",
        "results/link",
    ]
    statements = [
        "SELECT * FROM '{}/t.csv'",
        "SELECT * FROM read_csv('{}/*.csv')",
        "SELECT * FROM predict('{}', sales)",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{}'",
        "COPY sales TO '{}/new/'",
        "CREATE FEATURES '{}/new' TRANSFORM (categorify(id) AS id) AS SELECT * FROM sales",
    ]
    linked = ["SELECT * FROM 'results/folder/'", "SELECT * FROM 'results/*/t.csv'", "SELECT * FROM '*/t.csv'"]
    for sql in [statement.format(place) for statement in statements for place in places] + linked:
        with pytest.raises(Exception, match="outside the folders"):
            rows(connection, sql)
    assert [path.name for path in outside.iterdir()] == ["t.csv"]


def test_results_are_streamed(server, connection):
    # A cluster stores its last stage first.
    count = 10**15 if server.overview()["workers"][0]["address"] == "this process" else 10**6
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT value FROM range({count})")
        assert 0 < cursor.fetch_record_batch().read_next_batch().num_rows < count
    eventually("it is cancelled", lambda: running(server) == 0)


def test_short_queries_pass_long_ones_which_can_be_cancelled(server):
    def endless(cursor):
        with pytest.raises(Exception, match="(?i)cancel"):
            cursor.execute(ENDLESS)
            cursor.fetchall()

    def short(number):
        with connect(server.url) as connection:
            return rows(connection, "SELECT count(*), sum(id) FROM sales WHERE amount = ?", (number,))

    connections = [connect(server.url) for _ in range(3)]
    cursors = [connection.cursor() for connection in connections]
    with ThreadPoolExecutor(19) as pool:
        long = [pool.submit(endless, cursor) for cursor in cursors]
        try:
            eventually("they run", lambda: running(server) == 3)
            found = list(pool.map(short, range(16), timeout=200))
        finally:
            for cursor in cursors:
                cursor.adbc_cancel()
        for one in long:
            one.result()
    assert found == [[(len(ids), sum(ids))] for ids in (range(number, 20_000, 97) for number in range(16))]
    eventually("they are cancelled", lambda: running(server) == 0)
    for one in cursors + connections:
        one.close()


def test_another_connection_can_cancel_a_result(server):
    client = flight.connect(server.url)
    info = client.get_flight_info(
        flight.FlightDescriptor.for_command(packed("CommandStatementQuery", field(1, ENDLESS)))
    )
    reader = client.do_get(info.endpoints[0].ticket)

    def cancel():
        eventually("it runs", lambda: running(server) == 1)
        list(flight.connect(server.url).do_action(("CancelFlightInfo", field(1, info.serialize()))))

    threading.Thread(target=cancel).start()
    with pytest.raises(flight.FlightCancelledError):
        reader.read_chunk()


def test_token_and_tls(machine):
    machine.start("certs", "certs").result()
    read = {name: (machine.folder / "certs" / f"{name}.pem").read_text() for name in ("ca", "cert", "key")}
    trust = {DatabaseOptions.TLS_ROOT_CERTS.value: read["ca"]}
    member = trust | {
        DatabaseOptions.MTLS_CERT_CHAIN.value: read["cert"],
        DatabaseOptions.MTLS_PRIVATE_KEY.value: read["key"],
    }

    def bearer(token):
        return trust | {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {token}"}

    def password(token):
        return trust | {"username": "anyone", "password": token}

    for env, admitted, refused in [
        ({}, [member], [trust, bearer(TOKEN)]),
        (
            {"SWATHE_TOKEN": TOKEN},
            [bearer(TOKEN), password(TOKEN)],
            [trust, member, bearer("other"), password("other")],
        ),
    ]:
        url = machine.start("serve", "--port", 0, "--tls", "certs", env=env).says("Flight SQL on ")
        for options in admitted:
            with connect(url, **options) as connection:
                assert rows(connection, "SELECT 1") == [(1,)]
        for options in refused:
            with pytest.raises(dbapi.Error), connect(url, **options) as connection:
                rows(connection, "SELECT 1")


def test_the_manuals_example(machine):
    example = (ROOT / "docs" / "flight-sql.md").read_text().split("```python\n")[1].split("```")[0]
    machine.start("gen", "tpch", "--scale", 0.001, "tpch").result()
    url = machine.start("serve", "--port", 0, "--data", "tpch").says("Flight SQL on ")
    names = {}
    exec(example.replace("grpc://127.0.0.1:32010", url), names)
    assert names["table"].num_rows == 5


def test_bulk_ingestion(connection):
    table = pyarrow.table({"Id": range(30_000), "kind": pyarrow.array(["a", None] * 15_000).dictionary_encode()})
    name, totals = 'Up"loaded', 'SELECT count(*), count(kind), sum("Id") FROM "Up""loaded"'
    with connection.cursor() as cursor:
        with pytest.raises(dbapi.Error, match="no table"):
            cursor.adbc_ingest(name, table, "append")
        assert cursor.adbc_ingest(name, table.to_reader(1000)) == 30_000
        with pytest.raises(dbapi.Error, match="exists"):
            cursor.adbc_ingest(name, table)
        assert cursor.adbc_ingest(name, table.select(["kind", "Id"]), "create_append") == 30_000
        assert rows(connection, totals) == [(60_000, 30_000, 2 * sum(range(30_000)))]
        assert cursor.adbc_ingest(name, table.slice(0, 3), "replace") == 3
        assert rows(connection, totals) == [(3, 2, 3)]
        cursor.execute('DROP TABLE "Up""loaded"')


def test_an_ingestion_that_is_cut_short_stores_nothing(connection):
    batch = pyarrow.record_batch({"n": range(10)})

    def batches():
        yield from [batch] * 50
        raise OSError("the source failed")

    with connection.cursor() as cursor:
        cursor.adbc_ingest("cut_short", batch)
        with pytest.raises((dbapi.Error, OSError)):
            cursor.adbc_ingest("cut_short", pyarrow.RecordBatchReader.from_batches(batch.schema, batches()), "append")
        assert rows(connection, "SELECT count(*) FROM cut_short") == [(10,)]
        cursor.execute("DROP TABLE cut_short")
