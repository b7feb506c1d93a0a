"""Runs a query on both engines, and judges the outcome."""

import re
from dataclasses import dataclass, replace
from enum import Enum

from compare import Row, difference, rows
from engines import SIMULATED, DuckDB, Failure, Server
from shrink import shrink
from tree import Node, Role


class Outcome(Enum):
    AGREED = "agreed"
    WRONG = "wrong"
    INTERNAL = "internal"
    REFUSED = "refused"
    SKIPPED = "skipped"
    FALLBACK = "would fall back"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str = ""

    def kind(self) -> tuple[Outcome, str]:
        """Errors are of one kind if their messages start alike, apart from names and numbers."""
        if self.outcome is Outcome.WRONG:
            return self.outcome, ""
        message = re.sub(r"""(?<!\w)'[^']*'|"[^"]*"|`[^`]*`|\w+\.\w+|\w*\d\w*""", "_", self.detail)
        return self.outcome, " ".join(re.split(r"[\n(\[{]", message)[0].split()[:14])


@dataclass(frozen=True)
class Trial:
    query: Node
    server: Server
    disabled_rule: str | None

    def mode(self) -> str:
        return f"{self.server.mode}, without {self.disabled_rule}" if self.disabled_rule else self.server.mode

    def differs(self, expected: list[Row], actual: list[Row]) -> str | None:
        is_ordered = expected != actual and any(part.role is Role.TOTAL_ORDER for part in self.query.walk())
        return difference(expected, actual, is_ordered)

    def judge(self, expected: list[Row]) -> Verdict:
        answer = self.server.run(self.query, self.disabled_rule)
        if isinstance(answer, Failure):
            if fallback := re.search(r"cannot run on the GPU: (.*)\. To allow", answer.message):
                return Verdict(Outcome.FALLBACK, fallback[1])
            return Verdict(Outcome.INTERNAL if answer.is_internal else Outcome.REFUSED, answer.message)
        detail = self.differs(expected, rows(answer))
        return Verdict(Outcome.WRONG, detail) if detail else Verdict(Outcome.AGREED)

    def confirm(self, verdict: Verdict, expected: list[Row], duckdb: DuckDB) -> Verdict:
        """DuckDB has faults too. Its rows are not trusted if they change when its optimiser is off."""
        if verdict.outcome is Outcome.WRONG:
            plain = duckdb.run_unoptimised(self.query)
            if plain is not None and self.differs(expected, rows(plain)):
                return Verdict(Outcome.SKIPPED)
        return verdict

    def shrunk(self, verdict: Verdict, duckdb: DuckDB) -> tuple[Node, Verdict]:
        verdicts = {self.query: verdict}

        def still_fails(query: Node) -> bool:
            if (table := duckdb.run(query)) is None:
                return False
            trial, expected = replace(self, query=query), rows(table)
            verdicts[query] = trial.confirm(trial.judge(expected), expected, duckdb)
            return verdicts[query].kind() == verdict.kind()

        query = shrink(self.query, still_fails, tries=80 if self.server.mode in SIMULATED else 400)
        return query, verdicts[query]
