"""Counts outcomes, and prints findings."""

from collections import Counter

from engines import DuckDB
from trials import Outcome, Trial, Verdict

MOST_REFUSED = 0.005


class Report:
    def __init__(self, max_reports: int, shrinks: bool) -> None:
        self.max_reports, self.shrinks = max_reports, shrinks
        self.outcomes: Counter[Outcome] = Counter()
        self.kinds: Counter[tuple[Outcome, str]] = Counter()
        self.printed: Counter[Outcome] = Counter()

    def add(self, trial: Trial, verdict: Verdict, duckdb: DuckDB, data_set: str) -> bool:
        """Returns whether a finding was printed. Of errors, only the first of each kind is."""
        outcome = verdict.outcome
        self.outcomes[outcome] += 1
        if outcome in (Outcome.AGREED, Outcome.SKIPPED):
            return False
        if outcome is not Outcome.WRONG:
            self.kinds[verdict.kind()] += 1
        if outcome is Outcome.FALLBACK or self.kinds[verdict.kind()] > 1 or self.printed[outcome] >= self.max_reports:
            return False
        self.printed[outcome] += 1
        query, verdict = trial.shrunk(verdict, duckdb) if self.shrinks else (trial.query, verdict)
        print(f"\n{outcome.name} [{trial.mode()}] on {data_set}\n{query.sql()}")
        print(f"-- {' '.join(verdict.detail.split())[:300]}", flush=True)
        return True

    def print_totals(self) -> None:
        print()
        for (outcome, message), count in self.kinds.most_common():
            print(f"{count:6} {outcome.value}: {message}")
        shown = [outcome for outcome in Outcome if outcome is not Outcome.FALLBACK or self.outcomes[outcome]]
        print(", ".join(f"{self.outcomes[outcome]} {outcome.value}" for outcome in shown))

    def passes(self) -> bool:
        compared = self.outcomes.total() - self.outcomes[Outcome.SKIPPED]
        is_right = self.outcomes[Outcome.WRONG] == self.outcomes[Outcome.INTERNAL] == 0
        return is_right and compared > 0 and self.outcomes[Outcome.REFUSED] <= MOST_REFUSED * compared
