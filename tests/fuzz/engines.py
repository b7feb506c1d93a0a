"""DuckDB in this process, and `swathe serve` on loopback in each mode."""

import os
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import adbc_driver_flightsql
import duckdb
import pyarrow as pa
from adbc_driver_manager import AdbcConnection, AdbcStatement
from adbc_driver_manager import Error as AdbcError
from tree import STATEMENT_END, Node

SIMULATOR = Path(__file__).resolve().parents[1] / "cuda-sim" / "run"
MODES = {
    "local": "--device cpu --partitions 3",
    "workers": "--device cpu --workers 2 --partitions 4",
    "cached": "--device cpu --partitions 2",
    "memory": "--device cpu --partitions 2",
    "rules": "--device cpu --partitions 3",
    "simulator": "--device gpu --partitions 2",
    "simulator-cached": "--device gpu --partitions 2",
    "simulator-strict": "--gpu-strict --partitions 2",
}
SIMULATED = ("simulator", "simulator-cached", "simulator-strict")
# It only keeps a failure from being a hang.
TIMEOUT_SECONDS = 120
INTERNAL = re.compile(r"^TIMEOUT|\((Internal|Unknown|DeadlineExceeded); |(?i:internal error|panic)")


@dataclass(frozen=True)
class Failure:
    message: str
    is_internal: bool


class DuckDB:
    def __init__(self, tables: dict[str, pa.Table]) -> None:
        self.connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self.tables = tables
        self.connection.execute("SET TimeZone = 'UTC'")
        for name, table in tables.items():
            self.connection.from_arrow(table).create("incoming")
            # Milliseconds become a plain TIMESTAMP, as they do when DuckDB reads Parquet.
            columns = "* REPLACE (CAST(ms AS TIMESTAMP) AS ms)" if "ms" in table.column_names else "*"
            self.connection.execute(f"CREATE TABLE {name} AS SELECT {columns} FROM incoming; DROP TABLE incoming")

    def run(self, query: Node) -> pa.Table | None:
        try:
            return self.connection.sql(query.sql(for_duckdb=True)).to_arrow_table()
        except (duckdb.FatalException, duckdb.InternalException):
            self.connection = DuckDB(self.tables).connection
        except (duckdb.Error, OSError):
            pass
        return None

    def run_unoptimised(self, query: Node) -> pa.Table | None:
        self.connection.execute("PRAGMA disable_optimizer")
        rows = self.run(query)
        self.connection.execute("PRAGMA enable_optimizer")
        return rows


class Server:
    def __init__(self, swathe: Path, mode: str, data: Path, scratch: Path, memory_limit: str | None) -> None:
        self.flags = MODES[mode].split() + ["--memory-limit", memory_limit or "4MB"] * (mode == "memory")
        self.swathe, self.mode, self.data, self.scratch = swathe, mode, data, scratch
        self.rules: list[str] = []
        self.start()

    def start(self) -> None:
        command = [str(self.swathe), "serve", "--port", "0", "--data", str(self.data), "--threads", "2"]
        command = [str(SIMULATOR)] * (self.mode in SIMULATED) + command + self.flags
        log = self.scratch / f"{self.mode}.log"
        with log.open("w") as output:
            environment = os.environ | {"TMPDIR": str(self.scratch)}
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
            )
        try:
            self.connect(log)
            if self.mode.endswith("cached"):
                for table in self.data.iterdir():
                    self.execute(f"CACHE TABLE {table.name}")
            if self.mode == "rules":
                self.rules = self.list_rules()
        except BaseException:
            self.stop()
            raise

    def connect(self, log: Path) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (url := re.search(r"Flight SQL on (\S+)\s", log.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"The server for the mode {self.mode} did not start: {log.read_text()}")
            time.sleep(0.01)
        timeouts = {f"adbc.flight.sql.rpc.timeout_seconds.{call}": str(TIMEOUT_SECONDS) for call in ("query", "fetch")}
        cookies = {"adbc.flight.sql.rpc.with_cookie_middleware": "true"}
        self.connection = AdbcConnection(adbc_driver_flightsql.connect(url[1], timeouts | cookies))

    def list_rules(self) -> list[str]:
        answer = self.run(Node("SET disabled_rules = 'no_such_rule'"))
        if isinstance(answer, Failure) and (rules := re.search(r"the rules are: (.*)", answer.message)):
            return rules[1].split(", ")
        raise SystemExit(f"The server did not list its rules, so leave `rules` out of --modes: {answer}")

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def execute(self, sql: str) -> pa.Table:
        """This goes beneath ADBC's cursors, which would prepare each statement first and so plan it twice."""
        with AdbcStatement(self.connection) as statement:
            statement.set_sql_query(sql)
            stream, _ = statement.execute_query()
            with pa.RecordBatchReader.from_stream(stream) as reader:
                return reader.read_all()

    def run(self, query: Node, disabled_rule: str | None = None) -> pa.Table | Failure:
        try:
            if disabled_rule:
                self.execute(f"SET disabled_rules = '{disabled_rule}'")
            return [self.execute(sql) for sql in query.sql().split(STATEMENT_END)][-1]
        except (AdbcError, pa.ArrowException, OSError) as error:
            return self.failure(str(error))

    def failure(self, text: str) -> Failure:
        message = re.sub(r"(?s)^.*?\[FlightSQL\] | \(\w+; (?:ExecuteQuery|DoGet).*", "", text)
        try:
            self.execute("SELECT 1")
        except (AdbcError, pa.ArrowException, OSError):
            last_words = (self.scratch / f"{self.mode}.log").read_text()[-200:]
            self.stop()
            self.start()
            return Failure(f"the server died: {last_words}", is_internal=True)
        return Failure(message, is_internal=bool(INTERNAL.search(text)))
