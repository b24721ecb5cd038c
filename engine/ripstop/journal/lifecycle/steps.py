"""A step's row: its ids, its lock, and what can be read from it. `moves` changes it."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cache, lru_cache

from ripstop.errors import NotFound
from ripstop.journal.db.dialect import SetStatement, for_each, lookup, record_set
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.encryption import payloads
from ripstop.journal.lifecycle import runs
from ripstop.journal.records import Claim, Hint
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.columns import Stored, sql_types
from ripstop.kernel import codec
from ripstop.kernel.records import Policy
from ripstop.kernel.states import StepStatus, Wait

SUSPECT_AFTER = 2  # crashes
TYPES = sql_types(StepRow)
_PAYLOADS = payloads.columns_of("ripstop_steps", Stored.PAYLOAD)
# A payload may be large, or damaged. To fire, delay or withdraw a step, only its business key needs any.
PAYLOADS_IF_KEYED = ", ".join(
    f"CASE WHEN business_key IS NOT NULL THEN {it} END AS {it}" if it in _PAYLOADS else it for it in TYPES
)
_WHOLE_ROW = ", ".join(TYPES)
_SAME_CALL = """
    SELECT key, superseded FROM ripstop_steps WHERE run_id = :run AND idempotency_key = :identity ORDER BY position"""
HINTED = ("run_id", "key", "kind", "name", "queue", "handler", "crashes", "workflow", "policy")  # what `hint` reads


@cache
def _lock(columns: str) -> SetStatement:
    names = record_set("rows", "new", {"run": "text", "step": "text"})
    return SetStatement(f"SELECT {columns} FROM {names} {lookup('steps', 'run_id = run AND key = step', '*')}")


def lock_all(
    tx: Transaction, names: Iterable[tuple[str, str]], columns: str = _WHOLE_ROW
) -> dict[tuple[str, str], StepRow]:
    """The steps that exist, by run and key. It locks their runs first, and then them.

    A step needs a lock of its own because claims and lease renewals do not take the run's.
    """
    names = sorted(set(names))
    runs.lock_all(tx, [run for run, _ in names])
    rows = [{"run": run, "step": key} for run, key in names if run in tx.runs]
    return {(step.run_id, step.key): step for step in tx.run_set(StepRow, _lock(columns), rows=rows)}


def lock(tx: Transaction, run: RunRow, key: str) -> StepRow:
    if (step := lock_all(tx, [(run.id, key)]).get((run.id, key))) is None:
        raise NotFound(f"Run {run.id} has no step {key!r}. See its steps with: ripstop show {run.id}")
    return step


def lock_successor(tx: Transaction, claim: Claim) -> StepRow | None:
    """The row that answers for a claim which a retry has superseded: the last with its idempotency key."""
    if claim.run not in tx.runs:
        return None
    rows = tx.all(StepRow, _SAME_CALL, run=claim.run, identity=claim.idempotency_key)
    return lock(tx, tx.runs[claim.run], rows[-1].key) if any(row.superseded for row in rows) else None


def first_in_line(fields: Mapping[str, str], condition: str, change: str, order: str = "created_at") -> SetStatement:
    """For each row, changes the first `most` steps among those that meet the condition."""
    first = f"""SELECT run_id AS run, key AS step FROM ripstop_steps WHERE {condition}
                ORDER BY {order}, position LIMIT new.most {{locked}}"""
    rows = record_set("rows", "new", {**fields, "most": "int"})
    # Materialized, or PostgreSQL may run the subquery once for each step and so pass its limit.
    return SetStatement(f"""
        WITH next AS MATERIALIZED (SELECT run, step FROM {rows} CROSS JOIN {for_each(first)})
        UPDATE ripstop_steps SET {change} FROM next WHERE run_id = ANY(ARRAY[run]) AND key = step
        RETURNING {", ".join(HINTED)}""")


@lru_cache(maxsize=1024)
def policy_text(policy: Policy) -> str:
    return codec.dumps(asdict(policy))


@lru_cache(maxsize=1024)
def policy_of(text: str | None) -> Policy:
    """A step with no code to run, such as a timer, stores no policy and has no effect."""
    return Policy(**codec.loads(text)) if text else Policy("read")


def identity(seed: str, key: str) -> str:
    """A step's ids are cut from this, so that a run that takes the same path again gives the same ones."""
    return hashlib.sha256(f"{seed}/{key}".encode()).hexdigest()


def approval_id(seed: str, key: str) -> str:
    return f"ap-{identity(seed, key)[32:48]}"


def hint(step: StepRow) -> Hint:
    suspect, limited = step.crashes >= SUSPECT_AFTER, policy_of(step.policy).rate is not None
    which = step.run_id, step.key, step.kind, step.name, step.queue
    return Hint(*which, step.handler, suspect, step.workflow, limited=limited)


def is_unknown(step: StepRow) -> bool:
    """Whether it waits for evidence of what became of a call."""
    return step.status == StepStatus.IN_DOUBT or step.waits_for == Wait.RECONCILE


def backoff(step: StepRow, first: float, doublings: int, longest: float) -> float:
    """Steps that failed together are spread by up to a quarter, by their own random keys."""
    spread = 1 + int((step.idempotency_key or "00")[:2], 16) / 1024
    return float(min(first * 2 ** min(doublings, 30), max(first, longest)) * spread)
