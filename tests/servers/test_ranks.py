"""XGBoost's ranks on workers that share no TMPDIR, as on several machines, in a network of the test's own."""

import json
import stat
import subprocess
from pathlib import Path

import numpy
import pandas
import pytest
import xgboost
from ports import family, listening_ports
from processes import eventually

OWN_TMPDIR = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$TMPDIR" && exec "$0" "$@"']
CREATE = "CREATE MODEL 'm' OPTIONS (label = 'y', rounds = {}) AS SELECT * FROM 'rows.parquet'"


@pytest.fixture(scope="module", autouse=True)
def loopback():
    assert subprocess.check_output(["ip", "-oneline", "address"]) == b"", "this must not change a real network"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@pytest.fixture
def rows(machine):
    """Few enough values that each has a bin, so that the trees do not depend on the ranks."""
    values = numpy.random.default_rng(0).integers(0, 100, (6000, 20))
    rows = pandas.DataFrame(values).add_prefix("x").assign(y=values[:, 0] * values[:, 1] / 100 + values[:, 2])
    rows.to_parquet(machine.folder / "rows.parquet")
    return rows


def cluster(machine, *flags):
    machine.scheduler(*flags)
    return [machine.worker(*flags, within=OWN_TMPDIR) for _ in range(3)]


def training(machine, workers):
    """Starts a long training, and gives its ranks once they have made trees together."""
    machine.client(CREATE.format(1_000_000))

    def ranks():
        found = [rank for worker in workers for rank in family(worker.popen.pid)[1:]]
        try:
            # A rank holds a second of processor time only after it has met the others.
            busy = [rank for rank in found if int(Path(f"/proc/{rank}/stat").read_text().split()[13]) > 100]
        except OSError:
            return None
        return len(busy) == 3 and busy

    return eventually("three ranks train", ranks)


@pytest.mark.parametrize("mode", ["tls", "plain", "insecure"])
def test_three_ranks_learn_what_one_python_process_does(machine, rows, mode):
    if mode == "tls":
        machine.start("certs", "certs").result()
        machine.flags = ["--tls", "certs"]
    workers = cluster(machine, *(["--insecure"] if mode == "insecure" else []))
    machine.client(CREATE.format(5)).result()
    assert json.loads((machine.folder / "m" / "description.json").read_text())["model"]["rank_rows"] == [2000] * 3
    matrix = xgboost.DMatrix(rows.drop(columns="y"), rows.y)
    ours, theirs = xgboost.Booster(model_file=machine.folder / "m" / "model.ubj"), xgboost.train({}, matrix, 5)
    assert numpy.abs(ours.predict(matrix) - theirs.predict(matrix)).max() < 1e-3
    eventually("their sockets are gone", lambda: not socket_folders(workers))


def socket_folders(workers):
    scratches = [Path(f"/proc/{worker.popen.pid}/root{worker.scratch}") for worker in workers]
    return [folder for scratch in scratches for folder in scratch.glob("swathe-worker-*/rank-*")]


def test_ranks_have_no_port_and_their_sockets_are_private(machine, rows):
    workers = cluster(machine)
    assert [listening_ports(rank) for rank in training(machine, workers)] == [set()] * 3
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in socket_folders(workers)] == [0o700] * 3


def test_only_insecure_workers_let_them_listen(machine, rows):
    assert all(listening_ports(rank) for rank in training(machine, cluster(machine, "--insecure")))
