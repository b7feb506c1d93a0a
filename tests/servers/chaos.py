"""Kills, freezes, drains and adds workers during queries and writes, and checks every row."""

import argparse
import json
import os
import random
import signal
import tempfile
import threading
import time
from pathlib import Path

import sales
from processes import Machine, eventually


class Chaos:
    def __init__(self, machine, rows):
        self.machine, self.database = machine, sales.create(machine.folder, rows)
        machine.scheduler()
        self.workers, self.thaws, self.copies = [machine.worker() for _ in range(3)], [], 0
        self.usual_seconds, some = {}, rows // 3
        once = "SELECT count(*) AS n, count(DISTINCT id) AS ids, count(DISTINCT region) AS regions FROM"
        drawn = f"(SELECT id, CAST(floor(random() * {rows // 2}) AS BIGINT) AS customer FROM sales)"
        skewed = sales.TOTALS.replace("FROM sales", f"FROM {sales.HOT}")
        # Whichever rows chance picks, each sale must come out once.
        self.queries = {
            "join": (sales.TOTALS, sales.as_csv(self.database, sales.TOTALS)),
            "skew": (skewed, sales.as_csv(self.database, skewed)),
            "chain": (sales.chain(4), sales.as_csv(self.database, sales.chain(4))),
            "random": (f"{once} {drawn} s JOIN customers USING (customer)", f"n,ids,regions\n{rows},{rows},5\n"),
            "limit": (
                f"{once} (SELECT * FROM ({sales.JOIN}) j LIMIT {some}) s JOIN (SELECT id FROM sales) t USING (id)",
                f"n,ids,regions\n{some},{some},5\n",
            ),
        }
        for work, (sql, right) in self.queries.items():
            assert machine.client(sql, *sales.FLAGS).result() == right, work
            self.usual_seconds[work] = machine.latest_job()["seconds"]

    def strike(self, dice):
        events = {"kill": 12, "freeze": 1, "freeze briefly": 3, "drain": 2, "add": 2}
        [event] = dice.choices(list(events), list(events.values()))
        if event == "add" or len(self.workers) == 1:
            self.workers.append(self.machine.worker())
        if event == "add":
            return event
        worker = dice.choice(self.workers)
        if event in ("kill", "drain"):
            self.workers.remove(worker)
        worker.send({"kill": signal.SIGKILL, "drain": signal.SIGTERM}.get(event, signal.SIGSTOP))
        if event.startswith("freeze"):
            seconds = dice.uniform(12, 16) if event == "freeze" else dice.uniform(0.1, 4)
            self.thaws.append(threading.Timer(seconds, worker.send, [signal.SIGCONT]))
            self.thaws[-1].start()
        return event

    def round(self, seed):
        dice, table = random.Random(seed), self.machine.folder / "out"
        works = [*self.queries, "overwrite", "append"]
        work = works[seed % len(works)]
        copy = f"COPY ({sales.JOIN}) TO 'out/' PARTITIONED BY (region) OPTIONS ('mode' '{work}')"
        sql, right = self.queries.get(work, (copy, None))
        client = self.machine.client(sql, *sales.FLAGS, "--metrics", "metrics")
        events = []
        eventually(
            "it runs", lambda: client.popen.poll() is not None or self.machine.latest_job()["state"] == "running"
        )
        for _ in range(dice.randint(1, 3)):
            time.sleep(dice.uniform(0, 0.6) * self.usual_seconds.get(work, self.usual_seconds["join"]))
            events.append(self.strike(dice))
        output = client.result()

        # A worker that thaws late must not add to a table that has been committed.
        while self.thaws:
            self.thaws.pop().join()
        eventually("all workers are back", lambda: len(self.machine.overview()["workers"]) == len(self.workers))
        eventually("jobs' files are gone", lambda: not any(worker.job_files() for worker in self.workers))
        if right:
            assert output == right, (seed, work, output)
        else:
            self.copies = self.copies + 1 if work == "append" else 1
            sales.check_written(self.database, table, self.copies)
        while len(self.workers) > 3:
            self.workers.pop(0).send(signal.SIGTERM)
        self.workers += [self.machine.worker() for _ in range(3 - len(self.workers))]
        redone = json.loads((self.machine.folder / "metrics").read_text())["tasks_redone"]
        print(f"round {seed}: {work}; {', '.join(events)}; {redone} tasks redone", flush=True)
        return redone

    def check_for_strays(self):
        for process in self.machine.processes[1:] + self.machine.processes[:1]:
            process.send(signal.SIGTERM)
            assert process.popen.wait(60) in (0, -signal.SIGKILL), process.err.read_text()
        homes = [Path(f"/proc/{entry.name}/cwd") for entry in Path("/proc").glob("[0-9]*")]
        assert not [home for home in homes if os.path.exists(home) and home.resolve() == self.machine.folder]


def run(seeds, rows, swathe=None):
    """Gives the number of tasks that were redone."""
    with tempfile.TemporaryDirectory() as folder, Machine(Path(folder).resolve(), swathe) as machine:
        chaos = Chaos(machine, rows)
        redone = sum(chaos.round(seed) for seed in seeds)
        chaos.check_for_strays()
    return redone


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--swathe", type=Path, required=True, help="the binary")
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=4_000_000)
    args = parser.parse_args()
    redone = run(range(args.first_seed, args.first_seed + args.rounds), args.rows, args.swathe.resolve())
    print(f"{args.rounds} rounds were right, with {redone} tasks redone")
