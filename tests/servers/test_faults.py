"""What a cluster does when its parts go away."""

import json
import signal
import subprocess

import chaos
import pytest
import sales
from processes import eventually

ENDLESS = "SELECT count(*) FROM (SELECT DISTINCT value % 100000 AS k FROM range(1000000000000000)) t"


@pytest.fixture
def right(machine):
    return sales.as_csv(sales.create(machine.folder, 400_000), sales.TOTALS)


def metric(machine, name):
    return json.loads((machine.folder / "metrics").read_text())[name]


def retries(machine):
    return metric(machine, "retries")


def finished_stages(machine):
    job = machine.latest_job()
    return sum(0 < stage["partitions"] == stage["done"] for stage in job["stages"]) if job else 0


def test_a_few_rounds_of_chaos():
    assert chaos.run(range(7), rows=100_000) > 0


def test_a_frozen_worker_is_given_up_and_comes_back(machine, right):
    machine.scheduler()
    frozen, _ = machine.worker(), machine.worker()
    frozen.send(signal.SIGSTOP)
    assert machine.client(sales.TOTALS, *sales.FLAGS, "--metrics", "metrics").result() == right
    assert metric(machine, "tasks_redone") > 0
    eventually("it is given up", lambda: "swathe_lost_workers_total 1" in machine.page("metrics"))
    frozen.send(signal.SIGCONT)
    eventually("it is back", lambda: len(machine.overview()["workers"]) == 2)
    eventually("its files are gone", lambda: not frozen.job_files())


def test_only_the_tasks_of_a_lost_worker_are_redone(machine):
    sql = sales.chain(4)
    right = sales.as_csv(sales.create(machine.folder, 200_000), sql)
    machine.scheduler()
    lost, *_ = [machine.worker() for _ in range(4)]
    client = machine.client(sql, *sales.FLAGS, "--metrics", "metrics")
    eventually("three stages have finished", lambda: finished_stages(machine) >= 3)
    lost.send(signal.SIGKILL)
    assert client.result() == right
    # Besides its own, the tasks that were fetching from it fail, and a straggler may have been copied.
    tasks = machine.latest_job()["tasks"]
    own = [task for task in tasks if task["worker"] == lost.address or task["has_failed"]]
    assert 0 < metric(machine, "tasks_redone") <= len(own) and len(machine.overview()["jobs"]) == 1


def test_a_job_of_many_stages_outlives_all_its_workers_twice(machine):
    sql = sales.chain(20)
    right = sales.as_csv(sales.create(machine.folder, 60_000), sql)
    machine.scheduler()
    workers = [machine.worker() for _ in range(3)]
    client = machine.client(sql, *sales.FLAGS, "--metrics", "metrics")
    for stages in range(2, 20, 3):
        eventually("more stages have finished", lambda stages=stages: finished_stages(machine) >= stages)
        workers.pop(0).send(signal.SIGKILL)
        workers.append(machine.worker())
    assert client.result() == right
    # Without replicas, every loss would reach back to the first stage.
    first = [task for task in machine.latest_job()["tasks"] if task["stage"] == 1]
    assert len(first) <= 3 * 6, first


def test_a_task_that_lags_is_tried_on_another_worker(machine, right):
    machine.scheduler()
    slow, _ = machine.worker(), machine.worker()
    slow.send(signal.SIGSTOP)
    client = machine.client(sales.TOTALS, *sales.FLAGS)
    eventually(
        "a task is copied", lambda: any(s["tasks_redone"] for s in (machine.latest_job() or {}).get("stages", []))
    )
    slow.send(signal.SIGCONT)
    assert client.result() == right


@pytest.mark.parametrize("rows", ["SELECT id, amount FROM sales", f"SELECT id, amount FROM ({sales.JOIN}) j"])
def test_a_result_that_is_being_read_goes_on_where_it_stopped(machine, rows):
    sales.create(machine.folder, 300_000)
    machine.scheduler()
    workers = [machine.worker() for _ in range(3)]
    command = [
        machine.swathe,
        "--cluster",
        machine.url,
        "--format",
        "csv",
        "-c",
        rows,
        *sales.FLAGS,
        "--metrics",
        "metrics",
    ]
    with subprocess.Popen(command, cwd=machine.folder, stdout=subprocess.PIPE, text=True) as client:
        # The pipe is full, so the client has fetched little more than this.
        lines = [client.stdout.readline() for _ in range(100)]
        for worker in workers[:2]:
            worker.send(signal.SIGKILL)
        lines += client.stdout.readlines()
    assert client.returncode == 0 and metric(machine, "tasks_redone") > 0
    assert sorted(lines[1:]) == sorted(f"{n},{n % 97}\n" for n in range(300_000))


def test_a_worker_drains_and_another_joins_within_one_job(machine, right):
    machine.scheduler()
    leaving = machine.worker()
    client = machine.client(sales.TOTALS, *sales.FLAGS, "--metrics", "metrics")
    machine.await_task_on(leaving)
    # It holds still until the other has joined, so that the job cannot end first.
    leaving.send(signal.SIGSTOP)
    joined = machine.worker()
    leaving.send(signal.SIGTERM)
    leaving.send(signal.SIGCONT)
    assert client.result() == right and retries(machine) == 0
    assert leaving.result() == "" and not list(leaving.scratch.iterdir())
    assert {task["worker"] for task in machine.latest_job()["tasks"]} == {leaving.address, joined.address}


def test_the_last_worker_finishes_its_job_as_it_drains(machine, right):
    machine.scheduler()
    worker = machine.worker()
    client = machine.client(sales.TOTALS, *sales.FLAGS)
    machine.await_task_on(worker)
    worker.send(signal.SIGTERM)
    assert client.result() == right and worker.result() == ""


def test_a_restarted_scheduler_is_found_again_and_a_lost_one_is_an_error(machine, right):
    scheduler = machine.scheduler()
    worker = machine.worker()
    client = machine.client(sales.TOTALS, *sales.FLAGS, "--metrics", "metrics")
    machine.await_task_on(worker)
    scheduler.send(signal.SIGKILL)
    scheduler.popen.wait()
    scheduler = machine.scheduler(port=machine.url.rpartition(":")[2])
    assert client.result() == right and retries(machine) == 1

    client = machine.client(ENDLESS)
    machine.await_task_on(worker)
    scheduler.send(signal.SIGSTOP)
    assert "the scheduler was lost" in client.error()
    eventually("the job's files are gone", lambda: not worker.job_files())


def test_a_users_error_is_not_tried_again(machine, right):
    machine.scheduler()
    machine.worker()
    assert "division by zero" in machine.client("SELECT sum(id / amount) FROM sales", *sales.FLAGS).error()
    assert len(machine.overview()["jobs"]) == 1 and "swathe_failed_tasks_total 1" in machine.page("metrics")


def test_cancelling_frees_slots_memory_and_files_and_a_short_job_does_not_wait(machine, right):
    machine.scheduler()
    worker = machine.worker()
    endless = machine.client(ENDLESS, "--partitions", 1)
    eventually("it holds memory", lambda: machine.overview()["workers"][0]["memory_used"] > 0)
    assert machine.client("SELECT count(DISTINCT region) AS n FROM customers", *sales.FLAGS).result() == "n\n5\n"
    endless.send(signal.SIGINT)
    idle = {"memory_used": 0, "busy": 0}.items()
    eventually("all is free", lambda: idle <= machine.overview()["workers"][0].items() and not worker.job_files())


def test_a_frequent_key_is_split_across_tasks(machine):
    database = sales.create(machine.folder, 120_000)
    machine.scheduler()
    machine.worker()
    machine.worker("--memory-limit", "1GB")
    hot = "(SELECT id, amount, CASE WHEN id % 10 > 0 THEN 7 ELSE customer + 5000 END AS customer FROM sales) s"
    pairs = "(SELECT customer // 3 AS customer, region FROM customers) c"
    totals = "SELECT count(*) AS n, count(id) AS sold, sum(id) AS ids"
    for sql, is_split in [
        (f"{totals}, sum(region) AS r FROM {hot} JOIN {pairs} USING (customer)", True),
        (f"{totals}, sum(region) AS r FROM {hot} LEFT JOIN {pairs} USING (customer)", True),
        (f"{totals} FROM {hot} WHERE NOT EXISTS (SELECT 1 FROM {pairs} WHERE c.customer = s.customer)", True),
        # Each task would give the customers that it found no sale for.
        (f"{totals} FROM {hot} RIGHT JOIN {pairs} USING (customer)", False),
        (f"{totals} FROM {hot} FULL JOIN {pairs} USING (customer)", False),
        (
            f"SELECT count(*) AS n FROM {hot} JOIN {pairs} USING (customer) GROUP BY customer ORDER BY 1 DESC LIMIT 1",
            False,
        ),
    ]:
        found = machine.client(sql.replace("//", "/"), *sales.FLAGS[:4], "--memory-limit", "200kB").result()
        assert found == sales.as_csv(database, sql), sql
        assert any(stage["split_partitions"] for stage in machine.latest_job()["stages"]) == is_split, sql

    machine.client(f"COPY (SELECT id FROM {hot} JOIN customers USING (customer)) TO 'out/'", *sales.FLAGS).result()
    files = database.sql(f"SELECT count(*) FROM read_parquet('{machine.folder}/out/*.parquet') GROUP BY filename")
    sizes = [rows for (rows,) in files.fetchall()]
    assert len(sizes) == 6 and max(sizes) < 1.2 * min(sizes), sizes
