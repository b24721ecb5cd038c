"""Prometheus metrics. They come from the journal, so one scrape covers any number of workers."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from weakref import WeakKeyDictionary

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from ripstop.journal.db.database import Database
from ripstop.journal.db.transactions import Journal
from ripstop.journal.reads import telemetry
from ripstop.kernel.records import DEFAULT_QUEUE
from ripstop.kernel.states import RunStatus

_COMMIT_LAG = 60.0  # a step is dated before it is committed, so the last minute's spend is read each time
_RECOUNT_AFTER = 3600.0  # so that pruned runs leave the sums
_REST_FACTOR = 20  # an answer is reused for this many times as long as it took
_CHEAP, _LONGEST_REUSE = 0.25, 15.0

_Spend = defaultdict[str, Counter[str]]  # by tenant


class _Meter:
    """What one process remembers of one journal between scrapes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: dict[str | None, tuple[float, str]] = {}
        self._spent: _Spend = defaultdict(Counter)
        self._summed_until = self._recounted_at = 0.0

    def scrape(self, journal: Journal, tenant: str | None) -> str:
        with self._lock:
            began = time.monotonic()
            fresh_until, text = self._answers.get(tenant, (began, ""))
            if began < fresh_until:
                return text
            census = telemetry.census(journal, tenant)
            gauges = list(_gauges(census, self._spend(journal, tenant, census.now)))
            text = generate_latest(SimpleNamespace(collect=lambda: gauges)).decode()
            if (took := time.monotonic() - began) > _CHEAP:
                self._answers[tenant] = began + took + min(took * _REST_FACTOR, _LONGEST_REUSE), text
            return text

    def _spend(self, journal: Journal, tenant: str | None, now: float) -> Counter[str]:
        if now - self._recounted_at > _RECOUNT_AFTER:
            self._spent, self._summed_until, self._recounted_at = defaultdict(Counter), 0.0, now
        settled = max(now - _COMMIT_LAG, self._summed_until)
        for name, sums in _read_spend(journal, self._summed_until, settled).items():
            self._spent[name].update(sums)
        self._summed_until = settled
        parts = [*self._spent.items(), *_read_spend(journal, settled, now).items()]
        return sum((sums for name, sums in parts if tenant in (None, name)), Counter())


def _read_spend(journal: Journal, after: float, until: float) -> dict[str, Counter[str]]:
    return {
        row.tenant: Counter(calls=row.calls, tokens=int(row.tokens), nano_usd=round(row.usd * 10**9))
        for row in telemetry.spend(journal, after, until)
    }


def _gauges(census: telemetry.Census, spend: Counter[str]) -> Iterator[GaugeMetricFamily]:
    def age(since: float) -> float:
        return round(max(census.now - since, 0), 3)

    def by_queue(name: str, meaning: str, values: Mapping[str, float]) -> GaugeMetricFamily:
        return _labelled(name, meaning, "queue", {DEFAULT_QUEUE: 0, **values})

    nothing = telemetry.Backlog("", 0, census.now)
    held, in_doubt = census.needing.get("held", nothing), census.needing.get("in_doubt", nothing)
    statuses = {status.value: census.runs.get(status, 0) for status in RunStatus}
    ready = census.ready.items()
    yield _labelled("runs", "Runs in the journal.", "status", statuses)
    yield by_queue("ready_steps", "Steps that wait for a worker.", {queue: row.steps for queue, row in ready})
    waits = {queue: age(row.since) for queue, row in ready}
    yield by_queue("oldest_ready_step_seconds", "The longest wait of a step for a worker.", waits)
    waits = {queue: age(since) for queue, since in census.due_runs.items()}
    yield by_queue("oldest_due_run_seconds", "The longest that a run is overdue to start or go on.", waits)
    for name, meaning, value in (
        ("steps_in_doubt", "Steps whose outcome the engine has failed to find out.", in_doubt.steps),
        ("steps_reconciling", "Steps whose outcome their reconcile functions are finding out.", census.reconciling),
        ("duplicates", "Effects that were reported late, when the call had been made again.", census.duplicates),
        ("open_approvals", "Approvals and questions that wait for a person.", held.steps),
        ("oldest_approval_seconds", "The longest wait for a person.", age(held.since)),
        ("model_calls", "Model calls in the journal.", spend["calls"]),
        ("model_tokens", "Tokens of those calls.", spend["tokens"]),
        ("model_usd", "Dollars of those calls that have a price.", spend["nano_usd"] / 10**9),
    ):
        yield GaugeMetricFamily(f"ripstop_{name}", meaning, value)


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"ripstop_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


_meters: WeakKeyDictionary[Database, _Meter] = WeakKeyDictionary()


def scrape(journal: Journal, tenant: str | None) -> str:
    return _meters.setdefault(journal.database, _Meter()).scrape(journal, tenant)
