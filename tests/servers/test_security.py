"""Who a cluster lets in, and what it shows."""

import ssl
import stat
import urllib.error
import urllib.request

import pyarrow
import pyarrow.flight as flight
import pytest
import sales
from processes import eventually

TOKEN = "a-token-of-the-test"


@pytest.fixture
def secured(machine):
    for name in ("certs", "others"):
        machine.start("certs", name).result()
    machine.flags = ["--tls", "certs"]
    return machine


def ticket(job, stage=1):
    """Ballista's FetchPartition within its Action, as protobuf."""
    fetch = b"\x0a" + bytes([len(job)]) + job.encode() + b"\x10" + bytes([stage])
    return flight.Action("IO_BLOCK_TRANSPORT", b"\x1a" + bytes([len(fetch)]) + fetch)


def credentials(folder, authority):
    read = {"cert_chain": folder / "cert.pem", "private_key": folder / "key.pem"} if folder else {}
    return {name: file.read_bytes() for name, file in (read | {"tls_root_certs": authority / "ca.pem"}).items()}


def test_certificates_are_private_and_never_replaced(secured):
    key = secured.folder / "certs" / "key.pem"
    before = key.read_bytes()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert "already" in secured.start("certs", "certs").error() and key.read_bytes() == before
    assert "not a host's name" in secured.start("certs", "new", "--host", "a b").error()
    assert "ca.pem" in secured.start("--tls", "missing", "--workers", 1, "-c", "SELECT 1").error()


def test_only_members_run_anything(secured):
    database = sales.create(secured.folder, 10_000)
    secured.scheduler()
    secured.worker()
    secured.worker()
    assert secured.url.startswith("https://")
    # Shuffles to few partitions and to many have different files.
    for partitions in (6, 40):
        client = secured.client(sales.TOTALS, "--data", "data", "--partitions", partitions, "--memory-limit", "200kB")
        assert client.result() == sales.as_csv(database, sales.TOTALS)
    assert (
        secured.start("--tls", "certs", "--workers", 2, "--format", "csv", "-c", "SELECT 1 AS a").result() == "a\n1\n"
    )

    # This one trusts the cluster, which has no reason to trust it.
    (secured.folder / "others" / "ca.pem").write_bytes((secured.folder / "certs" / "ca.pem").read_bytes())
    plain = secured.url.replace("https", "http")
    for flags, words in [
        (["--cluster", secured.url], "--tls"),
        (["--cluster", plain], "cannot reach"),
        (["--cluster", secured.url, "--tls", "others"], "same certificates"),
    ]:
        assert words in secured.start(*flags, "-c", "COPY (SELECT 1) TO 'out/'").error()
        assert words in secured.start("worker", *flags).error()
    assert not (secured.folder / "out").exists()


def test_a_ticket_reaches_only_shuffle_files_and_only_for_members(secured):
    secured.scheduler()
    worker, certs = secured.worker(), secured.folder / "certs"
    scratch = next(worker.scratch.glob("swathe-worker-*"))
    for file in (scratch / "job" / "1" / "0" / "data.arrow", secured.folder / "private" / "1" / "0" / "data.arrow"):
        file.parent.mkdir(parents=True)
        file.write_text("rows")
    member = flight.connect(f"grpc+tls://{worker.address}", **credentials(certs, certs))
    assert [block.body.to_pybytes() for block in member.do_action(ticket("job"))] == [b"rows"]
    for job in ("../../private", str(secured.folder / "private")[:120], ""):
        with pytest.raises(pyarrow.ArrowException, match="names no shuffle file"):
            list(member.do_action(ticket(job)))
    with pytest.raises(pyarrow.ArrowException, match="only shuffle files"):
        member.do_get(flight.Ticket(ticket("../../private").body.to_pybytes())).read_all()

    strangers = [
        flight.connect(f"grpc+tls://{worker.address}", **credentials(own, certs))
        for own in (None, secured.folder / "others")
    ]
    for stranger in [*strangers, flight.connect(f"grpc://{worker.address}")]:
        with pytest.raises(flight.FlightUnavailableError):
            list(stranger.do_action(ticket("job")))


def fetch(machine, route, member=False, headers=None, method="GET"):
    context = ssl.create_default_context(cafile=machine.folder / "certs" / "ca.pem")
    if member:
        context.load_cert_chain(machine.folder / "certs" / "cert.pem", machine.folder / "certs" / "key.pem")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        response = opener.open(
            urllib.request.Request(f"{machine.dashboard}/{route}", None, headers or {}, method=method)
        )
    except urllib.error.HTTPError as refusal:
        response = refusal
    return response.status, response.read().decode()


def test_the_dashboard_takes_a_certificate_where_there_is_no_token(secured):
    secured.scheduler()
    assert fetch(secured, "metrics", member=True)[0] == 200
    with pytest.raises(OSError):
        fetch(secured, "metrics")


def test_the_dashboard_is_behind_the_token_and_shows_no_secret(secured):
    env = {"SWATHE_TOKEN": TOKEN, "SWATHE_LOG": "debug"}
    servers = [secured.scheduler(env=env), secured.worker(env=env)]
    secrets = [TOKEN, "key-in-the-environment", "password-in-a-url", "value-of-a-parameter"]
    sql = f"SELECT '{TOKEN}', '{secrets[1]}', 'db://me:{secrets[2]}@host', $given, 1 / (value - 3) FROM range(5)"
    client = secured.client(sql, "--set", f"given={secrets[3]}", env={"AWS_SECRET_ACCESS_KEY": secrets[1]})
    assert "division by zero" in client.error()

    bearer, routes = {"Authorization": f"Bearer {TOKEN}"}, ["", "page/overview", "page/jobs/1", "metrics"]
    assert fetch(secured, "health") == (200, "ok\n")
    for route in routes:
        assert fetch(secured, route, member=True)[0] == 401
        assert fetch(secured, route, headers={"Authorization": f"Bearer {TOKEN}x"})[0] == 401
        assert fetch(secured, route, headers=bearer, method="POST")[0] == 405
    shown = "".join(fetch(secured, route, headers=bearer)[1] for route in routes)
    assert "db://me:***@host" in shown
    key = (secured.folder / "certs" / "key.pem").read_text().splitlines()[1]
    everything = shown + "".join(server.err.read_text() for server in servers)
    assert [secret for secret in [*secrets, key] if secret in everything] == []


def test_an_open_dashboard_answers_to_no_other_name(machine):
    machine.start("certs", "certs").result()
    machine.scheduler()
    assert fetch(machine, "page/overview", headers={"Host": "localhost:1"})[0] == 200
    assert fetch(machine, "page/overview", headers={"Host": "elsewhere.example"})[0] == 403


def test_beyond_loopback_takes_tls_or_a_flag(machine):
    for command in ("scheduler", "worker", "serve"):
        assert "--insecure" in machine.start(command, "--bind", "0.0.0.0").error()
    assert "not empty" in machine.start("serve", "--port", 0, env={"SWATHE_TOKEN": ""}).error()


def test_members_find_the_scheduler_through_a_file(machine):
    worker = machine.start("worker", "--scheduler-file", "where")
    scheduler = machine.scheduler("--scheduler-file", "where")
    assert worker.says("joined ") == machine.url
    assert machine.start("--scheduler-file", "where", "--format", "csv", "-c", "SELECT 1 AS a").result() == "a\n1\n"
    scheduler.popen.terminate()
    eventually("the file is gone", lambda: not (machine.folder / "where").exists())
    (machine.folder / "notes").write_text("mine")
    assert "something else" in machine.start("scheduler", "--port", 0, "--scheduler-file", "notes").error()
