"""A run's audit trail: its row, its steps and its entries as records that all have the same columns."""

import heapq
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any

from ripstop.base.durations import seconds
from ripstop.base.typed.times import moment_or_age
from ripstop.client.decision_entries import type_and_data
from ripstop.client.info import key_as_asked, moment
from ripstop.errors import InvalidValue
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle.entries import worker_of
from ripstop.journal.reads import audit, events, views
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.keys_and_limits import ReleaseRow
from ripstop.kernel import codec
from ripstop.kernel.decisions import approved_by
from ripstop.kernel.records import error_line
from ripstop.kernel.states import StepStatus

Record = dict[str, Any]

# People's spreadsheets and scripts rely on these. Add new ones at the end.
COLUMNS = (
    *("at", "run", "workflow", "tenant", "record", "step", "kind", "name", "attempt", "outcome", "by", "comment"),
    *("approval", "role", "input", "edit", "result", "error", "tokens", "usd", "worker", "started_at"),
    *("business_key", "idempotency_key", "details", "approved_by", "user", "started_by"),
)
# The members of an entry, of any kind, that have a column. The others go to `details`.
_SHARED = (
    *("attempt", "by", "comment", "approval", "role", "edit", "result", "error", "tokens", "usd", "worker"),
    *("started_at", "approved_by"),
)
_RENAMED = {"value": "result", **dict.fromkeys(["outcome", "decision", "resolution", "operation"], "outcome")}


def whole(
    journal: Journal, runs: Iterable[RunRow], releases: Iterable[ReleaseRow], *, only_theirs: bool
) -> Iterator[Record]:
    """The runs' records, then the keys' releases. Those come apart, since a key's run may have been pruned."""
    ids = set()
    for run in runs:
        yield from _records(journal, run)
        if only_theirs:
            ids.add(run.id)
    for record in map(_of_release, releases):
        if not only_theirs or ids & {record["run"], record["details"].get("by_run")}:
            yield record


def _records(journal: Journal, run: RunRow) -> Iterator[Record]:
    """The run, then what happened in it in order of time, then its open steps."""
    blank = dict.fromkeys(COLUMNS) | {"run": run.id, "workflow": run.workflow, "tenant": run.tenant or None}
    blank |= {"user": run.user_id, "started_by": run.started_by}
    entries = (record for entry in events.entries(journal, run.id) for record in _of_entry(journal, run.id, entry))
    settled, unsettled = (
        (record for step in read(journal, run) for record in _of_step(journal, run.id, step))
        for read in (audit.settled_steps, audit.unsettled_steps)
    )
    for part in ([_of_run(run)], heapq.merge(entries, settled, key=itemgetter("at")), unsettled):
        for record in part:
            yield blank | record | {name: _time(record.get(name)) for name in ("at", "started_at")}


def epoch_of(since: datetime | timedelta | str, journal: Journal, what: str = "since") -> float:
    """A time with no zone is in UTC, as the trail's are."""
    when = moment_or_age(since, what) if isinstance(since, str) else since
    if isinstance(when, datetime):
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    if not isinstance(when, timedelta):  # a number may be a year, a timestamp or seconds
        raise InvalidValue(f'{what} is {since!r:.80}. Give a datetime, a timedelta, or text such as "7 days".')
    return views.now(journal) - seconds(when, what)


def _of_run(run: RunRow) -> Record:
    return {
        "record": "run",
        "at": run.ended_at or run.created_at,
        "started_at": run.created_at,
        "outcome": run.status,
        "input": codec.loads(run.inputs),
        "result": codec.loads(run.result),
        "error": error_line(run.error),
        "details": {"version": run.version or None, "queue": run.queue, "parent": run.parent_id}
        | ({"retries": run.retries} if run.retries else {}),
    }


def _of_step(journal: Journal, run: str, step: StepRow) -> Iterator[Record]:
    decision = codec.loads(step.decision) or {}
    which = {"at": step.settled_at or step.created_at, "step": step.key, "kind": step.kind, "name": step.name}
    record: Record = which | {
        "record": "expiry" if step.status == StepStatus.EXPIRED else "step",
        "outcome": step.status,
        "by": decision.get("by"),
        "approval": step.approval_id,
        "approved_by": approved_by(decision) or None,
        "role": codec.loads(step.request)["role"] if step.approval_id else None,
        "input": codec.loads(step.input),
        "edit": decision.get("edit"),
        "result": codec.loads(step.result),
        "error": error_line(step.error),
        "business_key": step.business_key,
        "idempotency_key": step.policy and step.idempotency_key,
        "details": {"child": step.child_id} if step.child_id else None,
    }
    if step.status == StepStatus.FAILED and step.unsure:
        record["details"] = {"unsure": True}
    if key_as_asked(step.key) != step.key:
        record["details"] = (record["details"] or {}) | {"superseded": True}
    # A step that is cancelled between attempts has an entry for each. One that is cancelled during its last has not.
    was_cancelled = step.attempt and step.status == StepStatus.CANCELLED
    cut_short = was_cancelled and step.attempt > audit.attempts_recorded(journal, run, step.key)
    ran_to_its_end = step.attempt and step.status in (StepStatus.SUCCEEDED, StepStatus.FAILED)
    if (ran_to_its_end and "resolved" not in decision) or cut_short or step.status == StepStatus.RUNNING:
        attempt = {"attempt": step.attempt, "worker": worker_of(step.holder), "started_at": step.started_at}
        record |= {"record": "attempt", **attempt}
    yield record
    if usage := codec.loads(step.usage):
        spent = {name: usage.pop(name, None) for name in ("tokens", "usd")}
        yield which | {"record": "cost", "attempt": step.attempt, **spent, "details": usage or None}


def _of_release(release: ReleaseRow) -> Record:
    data = codec.loads(release.data)
    record = {"record": "release", "at": _time(release.at), "tenant": release.tenant or None}
    record |= {"business_key": release.key, "error": error_line(codec.dumps(data.pop("error")))}
    record |= {column: data.pop(column) for column in COLUMNS if column in data}
    return dict.fromkeys(COLUMNS) | record | {"outcome": data.pop("state"), "details": data}


def _of_entry(journal: Journal, run: str, entry: events.Entry) -> Iterator[Record]:
    type, data = type_and_data(journal, run, entry)
    which = {"at": entry.at, "step": entry.key, "kind": entry.kind, "name": entry.name}
    data.pop("reached", None)  # a retry's place among the events
    if data.pop("recounted", False):
        yield _in_columns(which | {"record": "recount"}, codec.loads(entry.data))
    for person in data.pop("voids", ()) if type != "recount" else ():
        voided = {"by": person, "approval": data["approval"], "edited_by": data["by"]}
        yield _in_columns(which | {"record": "voided", "input": data["seen"]["arguments"]}, voided)
    yield _in_columns(which | {"record": type}, data)


def _in_columns(record: Record, data: dict[str, Any]) -> Record:
    if seen := data.pop("seen", None):
        record |= {"input": seen["arguments"], "role": seen["role"], "at": data.pop("at")}
    for member in list(data):
        if (column := member if member in _SHARED else _RENAMED.get(member)) and column not in record:
            record[column] = data.pop(member)
    if isinstance(error := record.get("error"), dict) and {"type", "message"} <= error.keys():
        record["error"] = error_line(codec.dumps(error))
    return record | {"details": data or None}


def _time(value: Any) -> Any:
    return moment(value).isoformat(timespec="microseconds") if isinstance(value, int | float) else value
