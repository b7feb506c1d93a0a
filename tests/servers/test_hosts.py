"""Workers on hosts of their own: network namespaces on one bridge, which lead nowhere else."""

import subprocess

import pytest
import sales
from processes import eventually


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@pytest.fixture(scope="module", autouse=True)
def hosts():
    # `servers.rs` starts this file in namespaces of its own.
    assert subprocess.check_output(["ip", "-oneline", "address"]) == b"", "this must not change a real network"
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    for command in ["link set lo up", "link add hub type bridge", "address add 10.9.0.1/24 dev hub", "link set hub up"]:
        ip(command)
    for host in (2, 3):
        ip(f"netns add host{host}")
        ip(f"link add wire{host} type veth peer name eth0 netns host{host}")
        ip(f"link set wire{host} master hub up")
        for command in [f"address add 10.9.0.{host}/24 dev eth0", "link set eth0 up", "link set lo up"]:
            ip(f"-netns host{host} {command}")


def on(host):
    return ["ip", "netns", "exec", f"host{host}"]


@pytest.fixture
def workers(machine):
    machine.start("certs", "certs").result()
    machine.flags = ["--tls", "certs"]
    scheduler = machine.scheduler("--bind", "10.9.0.1", env={"SWATHE_LOG": "swathe=info"})
    return scheduler, [machine.worker("--bind", f"10.9.0.{host}", within=on(host)) for host in (2, 3)]


def test_a_write_outlasts_a_cut_link(machine, workers):
    database, (scheduler, (_, cut)) = sales.create(machine.folder, 400_000), workers
    client = machine.client(f"COPY ({sales.JOIN}) TO 'out/' PARTITIONED BY (region)", *sales.FLAGS)
    eventually("it has files", cut.job_files)
    ip("link set wire3 down")
    client.result()
    eventually("it is given up", lambda: f"{cut.address} left" in scheduler.err.read_text())
    ip("link set wire3 up")
    eventually("it is back", lambda: scheduler.err.read_text().count(f"{cut.address} joined") == 2)
    sales.check_written(database, machine.folder / "out")
    assert machine.client(sales.TOTALS, *sales.FLAGS).result() == sales.as_csv(database, sales.TOTALS)


def test_a_job_outlasts_workers_that_cannot_reach_one_another(machine, workers):
    database = sales.create(machine.folder, 100_000)
    ip("-netns host2 route add blackhole 10.9.0.3")
    client = machine.client(sales.TOTALS, *sales.FLAGS)
    assert client.result() == sales.as_csv(database, sales.TOTALS)
    ip("-netns host2 route delete blackhole 10.9.0.3")
    assert "cannot be read" in client.err.read_text()


def test_a_worker_that_cannot_see_the_data_says_so(machine):
    sales.create(machine.folder, 1000)
    (machine.folder / "data" / "few.csv").write_text("a\n1\n2\n")
    machine.scheduler()
    blind = machine.worker(within=["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none data && exec "$0" "$@"'])
    for table in ("sales", "few"):
        error = machine.client(f"SELECT * FROM {table}", *sales.FLAGS).error()
        assert f"the worker at {blind.address}: cannot see '" in error and f"data/{table}" in error
    error = machine.client("COPY (SELECT 1 AS a) TO 'data/new/'").error()
    assert blind.address in error and "same disk" in error
