"""Sessions as a person at a prompt meets them: errors, previews, Ctrl-C, and what is left afterwards."""

import inspect
import os
import signal
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import pytest
import swathe as sw
from processes import Machine, eventually

ENDLESS = "SELECT count(*) FROM (SELECT DISTINCT value % 1000 AS k FROM range(1000000000000000)) t"
# Each call leaves a file named for its process, and then never ends.
STUCK = """
import os, pathlib, time, swathe as sw
def stuck(rows):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    pathlib.Path(f"{os.getppid()}.parent").touch()
    sum(range(10**15))
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def machine(tmp_path):
    """It starts the package's own `swathe` command."""
    (tmp_path / "swathe").write_text(f'#!/bin/sh\nexec "{sys.executable}" -P -m swathe "$@"\n')
    (tmp_path / "swathe").chmod(0o755)
    with Machine(tmp_path, tmp_path / "swathe") as machine:
        yield machine


def doubled(session):
    return (
        session.sql("SELECT 4 AS n")
        .map_partitions(lambda rows: {"n": [2 * n for n in rows["n"].to_pylist()]})
        .to_dicts()
    )


def test_errors_have_their_kinds(session):
    cases = [
        (sw.SqlSyntaxError, "SELEC 1"),
        (sw.NotFoundError, "SELECT * FROM 'no/such.parquet'"),
        (sw.ConversionError, "SELECT CAST('a' || value AS INT) FROM range(3)"),
        (ArithmeticError, "SELECT 1 / value FROM range(3)"),
    ]
    for kind, sql in cases:
        with pytest.raises(kind) as caught:
            session.sql(sql).to_arrow()
        assert isinstance(caught.value, sw.Error)
    with pytest.raises(sw.NotFoundError, match="fares"):
        session.sql("SELECT 1 AS fare").select(sw.col("fares") + 1)


def test_keywords_are_the_flags(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    with sw.Session(tmp_path, memory_limit="200MB", set={"n": 5}, threads=1) as session:
        assert session.sql("SELECT b + $n AS x FROM t").to_dicts() == [{"x": 7}]
    with pytest.raises(sw.CancelledError, match="closed"):
        session.table("t").count()
    for keywords in ({"memory_limit": "lots"}, {"workers": 0}, {"device": "tpu"}):
        with pytest.raises(sw.InvalidInputError, match=f"for {next(iter(keywords))}"):
            sw.Session(**keywords)


def test_previews_show_text_as_text(local, capsys):
    frame = local.from_dict({"<b>": ["<script>alert(1)</script>", "\x1b[2J", None] * 5})
    html = frame._repr_html_()
    assert "&lt;script&gt;" in html and "<script" not in html and "<b>" not in html and "The first 10 rows" in html
    frame.show(3)
    assert capsys.readouterr().out.splitlines()[3:] == [
        "<script>alert(1)</script>",
        r"\x1b[2J",
        "NULL",
        "The first 3 rows",
    ]
    assert local.dashboard_url in local._repr_html_()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(local.dashboard_url) as page:
        assert b"Swathe" in page.read()


def test_other_threads_run_and_ctrl_c_cancels(session, monkeypatch):
    updates = []

    def interrupt():
        eventually("the progress bar is drawn", lambda: updates)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr("swathe._progress.Bar.update", lambda _, share, status: updates.append(share))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        session.sql(ENDLESS).to_arrow()
    signal.signal(signal.SIGINT, handler)
    assert 0 <= updates[0] <= 1 and session.sql("SELECT * FROM range(9)").count() == 9


@pytest.mark.parametrize("workers", [None, 1])
@pytest.mark.parametrize("call", ["map_partitions(stuck)", "select(sw.udf([int], int)(stuck)('n'))", "spmd(stuck)"])
def test_ctrl_c_stops_a_function_that_never_ends(tmp_path, workers, call):
    script = f"""{STUCK}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
session = sw.Session(workers={workers}, threads=1)
frame = session.from_dict({{"n": [1]}})
try:
    frame.{call}.write_parquet("out/")
except KeyboardInterrupt:
    input()
    print(frame.map_partitions(lambda rows: rows).count())
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as program:
        try:
            [file] = eventually("the function runs", lambda: list(tmp_path.glob("*.pid")))
            program.send_signal(signal.SIGINT)
            eventually("its process ends", lambda: not is_running(file.stem))
            assert program.communicate(b"\n", 120)[0] == b"1\n" and not (tmp_path / "out").exists()
        finally:
            program.kill()


@pytest.mark.parametrize("workers", [None, 1])
def test_no_process_outlives_an_interpreter_that_is_killed(tmp_path, workers):
    script = f"{STUCK}\nsw.Session(workers={workers}).sql('SELECT 1').map_partitions(stuck).count()"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as program:
        try:
            eventually("the function runs", lambda: list(tmp_path.glob("*.parent")))
        finally:
            program.kill()
    pids = [file.stem for file in (*tmp_path.glob("*.pid"), *tmp_path.glob("*.parent"))]
    eventually("they end", lambda: not any(map(is_running, pids)))


def test_an_exit_leaves_no_files_and_a_fork_leaves_the_session_alone(tmp_path):
    script = """
import os, sys, swathe as sw
frame = sw.Session(workers=1).sql("SELECT * FROM range(5)")
if os.fork() == 0:
    try:
        frame.count()
    except sw.UnsupportedError as error:
        print(error)
    sys.exit()
os.wait()
print(frame.count())
"""
    ran = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert "spawn" in ran.stdout and ran.stdout.endswith("\n5\n") and not list(tmp_path.iterdir()), ran


def test_functions_reach_a_cluster_with_certificates(machine):
    machine.start("certs", "certs").result()
    machine.flags = ["--tls", "certs"]
    machine.scheduler("--scheduler-file", "cluster")
    machine.worker()
    with sw.Session(scheduler_file=machine.folder / "cluster", tls=machine.folder / "certs") as session:
        assert doubled(session) == [{"n": 8}] and session.dashboard_url == machine.dashboard


@pytest.mark.parametrize("open_one", ["scheduler", "worker"])
def test_functions_do_not_travel_where_anyone_may_connect(machine, open_one):
    machine.scheduler(*["--insecure"] * (open_one == "scheduler"))
    machine.worker(*["--insecure"] * (open_one == "worker"))
    with sw.Session(cluster=machine.url) as session:
        assert session.sql("SELECT * FROM range(5)").count() == 5
        with pytest.raises(sw.PermissionDeniedError, match="--tls"):
            doubled(session)


def test_the_rust_command_runs_functions_in_the_python_that_it_is_given(tmp_path):
    with Machine(tmp_path) as machine:
        machine.scheduler()
        worker = machine.worker(env={"SWATHE_PYTHON": str(tmp_path / "no-python")})
        with sw.Session(cluster=machine.url) as session:
            with pytest.raises(sw.UserFunctionError, match="no-python.*SWATHE_PYTHON"):
                doubled(session)
            machine.worker(env={"SWATHE_PYTHON": sys.executable})
            worker.popen.terminate()
            worker.result()
            assert doubled(session) == [{"n": 8}]


def test_all_that_is_public_has_a_docstring():
    public = [getattr(sw, name) for name in sw.__all__ if name != "__version__"]
    classes = [*filter(inspect.isclass, public), *(type(getattr(sw.col("x"), part)) for part in ("str", "dt", "list"))]
    for owner in classes:
        members = inspect.getmembers(owner, lambda member: inspect.isfunction(member) or isinstance(member, property))
        public += [member for name, member in members if not name.startswith("_")]
    assert len(public) > 250 and [thing for thing in public if not thing.__doc__] == []


def test_the_stub_has_the_extensions_methods():
    stub = Path(sw.__file__).with_name("_swathe.pyi").read_text()
    native = sys.modules["swathe._swathe"]
    for declaration in stub.split("\nclass ")[1:]:
        name, _, body = declaration.partition(":")
        declared = {line.split("(")[0] for line in body.split("def ")[1:]} - {"__init__"}
        assert declared == {method for method in vars(getattr(native, name)) if not method.startswith("_")}
