"""Reading what an execution has missed, and storing what it asks for next."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any

from ripstop.journal import runs, steps
from ripstop.journal.records import Claim, Hint, Notice
from ripstop.journal.transactions import Row, Transaction, query, transaction
from ripstop.kernel import codec
from ripstop.kernel.current import Recorded
from ripstop.kernel.records import Advance, Command, Ending, Issued, Kind, RunStatus, Settlement

_HEAD = """
    SELECT id, workflow, version, format, tenant, queue, seed, status, issued, settled, applied, due_at, ended_at
    FROM ripstop_runs WHERE id = :id"""
_ISSUED = """
    SELECT key, kind, digest FROM ripstop_steps
    WHERE run_id = :id AND position > :after AND position <= :last ORDER BY position"""
_SETTLED = """
    SELECT seq, key, kind, status, settled_at AS at, result, error, decision FROM ripstop_steps
    WHERE run_id = :id AND seq > :after AND seq <= :last ORDER BY seq"""
# The compare-and-set that makes two workers advancing one run harmless.
_APPLY = """
    UPDATE ripstop_runs
    SET applied = :applied, issued = issued + :count, version = :version, error = NULL, stuck_at = NULL,
        status = CASE WHEN status IN ('paused', 'in_doubt') THEN status ELSE :status END,
        due_at = CASE WHEN settled > :applied THEN {now} + :grace END
    WHERE id = :id AND seed = :seed AND applied = :expected AND ended_at IS NULL
    RETURNING id, workflow, tenant, queue, seed, status, settled, applied, ended_at, {now} AS now"""
_INSERT = """
    INSERT INTO ripstop_steps (run_id, key, position, cause, kind, name, handler, queue, status, input, digest, policy,
                               idempotency_key, business_key, request, approval_id, role, attempt, holder, due_at,
                               expires_at, created_at, started_at)
    VALUES (:run_id, :key, :position, :cause, :kind, :name, :handler, :queue, :status, :input, :digest, :policy,
            :idempotency_key, :business_key, :request, :approval_id, :role, :attempt, :holder, :due_at,
            :expires_at, :created_at, :started_at)"""
_END = """
    UPDATE ripstop_runs SET status = :status, result = :result, error = :error, applied = settled, due_at = NULL,
                            ended_at = {now}
    WHERE id = :id"""


@dataclass(slots=True)
class Position:
    """Where a run stood in the journal when its execution last looked."""

    id: str
    seed: str
    version: int
    queue: str
    status: str = RunStatus.QUEUED
    applied: int = -1
    issued: int = 0


@dataclass(frozen=True, slots=True)
class HandOver:
    """The step that the advancing worker will run itself, so it is stored already claimed."""

    key: str
    holder: str


@dataclass(frozen=True, slots=True)
class Stored:
    status: str
    settled: int
    claim: Claim | None


@query
def read_head(tx: Transaction, id: str) -> Row | None:
    return tx.first(_HEAD, id=id)


@query
def read_start(tx: Transaction, id: str) -> Row:
    return tx.one("SELECT inputs, created_at FROM ripstop_runs WHERE id = :id", id=id)


@query
def read_history(tx: Transaction, head: Row, issued: int, fed: int) -> tuple[list[Issued], list[Settlement]]:
    """The steps after position `issued` and the settlements after seq `fed`. The counters in `head` bound both."""
    asked = tx.all(_ISSUED, id=head.id, after=issued, last=head.issued) if head.issued > issued else []
    settled = tx.all(_SETTLED, id=head.id, after=fed, last=head.settled) if head.settled > max(fed, 0) else []
    return [Issued(**vars(row)) for row in asked], [Settlement(**vars(row)) for row in settled]


@query
def read_input(tx: Transaction, id: str, key: str) -> str | None:
    row = tx.first("SELECT input FROM ripstop_steps WHERE run_id = :id AND key = :key", id=id, key=key)
    return row.input if row else None


@query
def read_recorded(tx: Transaction, id: str, prefix: str) -> dict[str, Recorded]:
    rows = tx.all(
        """SELECT key, input, result FROM ripstop_steps
           WHERE run_id = :id AND seq IS NOT NULL AND substr(key, 1, :length) = :prefix ORDER BY seq""",
        id=id,
        length=len(prefix),
        prefix=prefix,
    )
    return {row.key: Recorded(codec.loads(row.input), codec.loads(row.result)) for row in rows}


@transaction
def store(tx: Transaction, at: Position, advance: Advance, hand_over: HandOver | None) -> Stored | None:
    """Store an advance. None if the run has moved on from `at`."""
    run = tx.first(
        _APPLY,
        id=at.id,
        seed=at.seed,
        version=at.version,
        expected=at.applied,
        applied=advance.applied,
        count=len(advance.commands),
        status=RunStatus.RUNNING.value if advance.ending else advance.status.value,
        grace=tx.grace,
    )
    if run is None:
        return None
    rows = [_row(tx, run, each, at.issued + n, hand_over) for n, each in enumerate(advance.commands, start=1)]
    if len(rows) == 1:
        tx.run(_INSERT, **rows[0])
    elif rows:
        tx.run_many(_INSERT, rows)
    for key in advance.withdrawals:
        steps.withdraw(tx, run, steps.lock(tx, run, key))
    withdrawn = set(advance.withdrawals)
    live = [Row(**row) for row in rows if row["key"] not in withdrawn]
    # In the order of their keys, so that two runs that want the same two keys do not each get one.
    for row in sorted((row for row in live if row.business_key is not None), key=lambda row: row.business_key):
        steps.admit(tx, run, steps.lock(tx, run, row.key))
    tx.news.hints += [Hint(run.id, r.key, r.kind, r.name, r.queue, r.handler) for r in live if r.status == "ready"]

    if advance.ending:
        _end(tx, run, advance.ending)
    elif advance.applied == at.applied or at.status == RunStatus.STUCK or any(r.status == "held" for r in live):
        runs.refresh_status(tx, run, advance.status)
    elif run.status != at.status:
        tx.news.notices.append(Notice(run.id, run.workflow, run.status))
    return Stored(run.status, run.settled, next((_claim(row) for row in live if row.status == "running"), None))


def _row(tx: Transaction, run: Row, command: Command, position: int, hand_over: HandOver | None) -> dict[str, Any]:
    identity = hashlib.sha256(f"{run.seed}/{command.key}".encode()).hexdigest()
    request = command.request
    row = {
        "run_id": run.id,
        "key": command.key,
        "position": position,
        "cause": command.cause,
        "kind": command.kind.value,
        "name": command.name,
        "handler": command.handler,
        "queue": command.queue or run.queue,
        "input": command.input,
        "digest": command.digest,
        "policy": command.policy and steps.policy_text(command.policy),
        "idempotency_key": identity[:32],
        "business_key": command.business_key,
        "request": request and codec.dumps(asdict(request)),
        "approval_id": request and f"ap-{identity[32:48]}",
        "role": request and request.role,
        "created_at": run.now,
        "attempt": 0,
        "holder": None,
        "started_at": None,
        "due_at": None,
        "expires_at": None,
    }
    if command.kind == Kind.PATCH:
        return row | {"status": "succeeded"}
    if command.business_key is not None:
        return row | {"status": "waiting"}
    if request:
        ends = None if request.expires is None else run.now + request.expires
        return row | {"status": "held", "due_at": ends, "expires_at": ends}
    if command.handler is None:
        return row | {"status": "waiting", "due_at": None if command.delay is None else run.now + command.delay}
    if hand_over and hand_over.key == command.key:
        lease = {"holder": hand_over.holder, "started_at": run.now, "due_at": run.now + tx.settings.lease}
        return row | {"status": "running", "attempt": 1, **lease}
    return row | {"status": "ready", "due_at": run.now + tx.grace}


def _claim(row: Row) -> Claim:
    policy = steps.policy_of(row.policy)
    return Claim(
        row.run_id, row.key, row.kind, row.name, row.queue, row.handler, 1, row.input, policy, row.idempotency_key
    )


def _end(tx: Transaction, run: Row, ending: Ending) -> None:
    run.status = ending.status.value
    tx.run(_END, id=run.id, status=run.status, result=ending.result, error=ending.error)
    tx.news.notices.append(Notice(run.id, run.workflow, run.status))
