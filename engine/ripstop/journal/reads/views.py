"""Reads for people and clients, through SQLModel."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sqlalchemy import Text, bindparam, text, tuple_
from sqlmodel import Session, col, select

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.encryption import payloads
from ripstop.journal.reads.readers import OPERATOR, Reader, for_roles
from ripstop.journal.tables import LabelRow, RunRow, StepRow
from ripstop.journal.tables.keys_and_limits import KeyRow
from ripstop.journal.tables.runs import OUTCOME_UNKNOWN, SEATED

T = TypeVar("T")
# The runs that meet a condition, with all their descendants.
FAMILY = """WITH RECURSIVE family (id, status, created_at) AS (
    SELECT id, status, created_at FROM ripstop_runs WHERE %s
    UNION SELECT child.id, child.status, child.created_at
    FROM ripstop_runs child JOIN family ON child.parent_id = family.id)"""
_RUN = f"SELECT {', '.join(RunRow.model_fields)} FROM ripstop_runs WHERE id = :id"

now = query(Transaction.clock)


def read(journal: Journal, body: Callable[[Session], T]) -> T:
    """Run `body` in a SQLModel session. To read a payload it must select whole rows, since only those are decrypted."""

    def attempt() -> T:
        with Session(journal.database.engine) as session:
            found = body(session)
        lookups = query(lambda tx: tx.lookups)(journal) if journal.keyring.first else None
        payloads.decrypt_models(journal.keyring, lookups, found)
        return found

    return journal.persist(attempt)


def _all(journal: Journal, selection: Any) -> list[Any]:
    return read(journal, lambda session: list(session.exec(selection)))


@query
def run(tx: Transaction, id: str, reader: Reader) -> RunRow | None:
    return tx.first(RunRow, f"{_RUN} AND {reader.sees}", id=id, **reader.values)


def labels(journal: Journal, runs: Sequence[str]) -> list[LabelRow]:
    return _all(journal, select(LabelRow).where(col(LabelRow.run_id).in_(runs)).order_by(col(LabelRow.name)))


def steps(journal: Journal, run: str, *, only_unknown: bool = False) -> list[StepRow]:
    selection = select(StepRow).where(StepRow.run_id == run).order_by(col(StepRow.created_at), col(StepRow.position))
    return _all(journal, selection.where(text(OUTCOME_UNKNOWN)) if only_unknown else selection)


@query
def usages(tx: Transaction, runs: Sequence[str]) -> dict[str, list[str]]:
    """By run, the usage of each model call."""
    found: dict[str, list[str]] = {run: [] for run in runs}
    sql = "SELECT run_id, usage FROM ripstop_steps WHERE run_id IN :runs AND usage IS NOT NULL"
    for step in tx.all(StepRow, sql, runs=list(runs)):
        found[step.run_id].append(step.usage or "")
    return found


@query
def forks(tx: Transaction, runs: Sequence[str], reader: Reader) -> dict[str, list[str]]:
    """By run, the ids of its forks, oldest first."""
    found: dict[str, list[str]] = {run: [] for run in runs}
    sql = f"SELECT id, forked_from FROM ripstop_runs WHERE forked_from IN :runs AND {reader.sees} ORDER BY created_at"
    for fork in tx.all(RunRow, sql, runs=list(runs), **reader.values):
        found[fork.forked_from or ""].append(fork.id)
    return found


def approval(journal: Journal, id: str, reader: Reader) -> StepRow | None:
    return next(iter(_all(journal, _steps_of(reader).where(StepRow.approval_id == id))), None)


def open_approvals(
    journal: Journal,
    *,
    reader: Reader,
    run: str | None,
    roles: Sequence[str] | None,
    after: StepRow | None,
    limit: int,
) -> list[StepRow]:
    """Oldest first. With `roles`, only those that someone with these roles may decide."""
    selection = _steps_of(reader).where(StepRow.status == "held")
    if run is not None:
        selection = selection.where(StepRow.run_id == run)
    if roles is not None:
        given = bindparam("roles", list(roles), type_=Text, expanding=True)
        selection = selection.where(text(for_roles("roles")).bindparams(given))
    order = col(StepRow.created_at), col(StepRow.run_id), col(StepRow.position)
    if after is not None:
        place = after.created_at, after.run_id, after.position
        selection = selection.where(order[0] >= after.created_at, tuple_(*order) > place)
    return _all(journal, selection.order_by(*order).limit(limit))


def _steps_of(reader: Reader) -> Any:
    if reader == OPERATOR:
        return select(StepRow)
    return select(StepRow).join(RunRow, col(RunRow.id) == StepRow.run_id).where(reader.clause())


@query
def sees_call(tx: Transaction, reader: Reader, run: str, step: str, business_key: str) -> bool:
    """Whether a key's call is in one of the reader's runs. The id of a pruned run may be another's by now."""
    sql = f"""SELECT 1 FROM ripstop_steps AS made JOIN ripstop_runs ON id = made.run_id
              WHERE id = :run AND made.key = :step AND made.business_key = :business_key AND {reader.sees}"""
    return tx.exists(sql, run=run, step=step, business_key=business_key, **reader.values)


@query
def statuses(tx: Transaction, runs: list[str]) -> dict[str, str]:
    return tx.mapping(str, str, "SELECT id, status FROM ripstop_runs WHERE id IN :runs", runs=runs)


@query
def roles_awaited(tx: Transaction, run: str) -> list[StepRow]:
    """The roles named by the steps that wait for a person, in the run and its descendants."""
    sql = f"""{FAMILY % "id = :run"}
              SELECT DISTINCT role, CASE WHEN steps.status = 'held' THEN escalated_to END AS escalated_to
              FROM ripstop_steps steps JOIN family ON run_id = family.id
              WHERE steps.status IN ('held', 'in_doubt') AND role IS NOT NULL ORDER BY role"""
    return tx.all(StepRow, sql, run=run)


@query
def descendants_with(tx: Transaction, run: str, statuses: list[str], limit: int) -> list[str]:
    """The ids of the oldest descendants that have one of the statuses."""
    sql = f"""{FAMILY % "parent_id = :run"}
              SELECT id FROM family WHERE status IN :statuses ORDER BY created_at, id LIMIT :limit"""
    return tx.column(str, sql, run=run, statuses=statuses, limit=limit)


@query
def reconciling(tx: Transaction, run: str, limit: int) -> list[str]:
    """Of the run and its descendants, the oldest that are `running` with a step that waits for reconcile."""
    sql = f"""{FAMILY % "id = :run"} SELECT id FROM family WHERE status = 'running' AND EXISTS (
                  SELECT 1 FROM ripstop_steps WHERE run_id = family.id AND waits_for = 'reconcile')
              ORDER BY created_at, id LIMIT :limit"""
    return tx.column(str, sql, run=run, limit=limit)


@query
def key_holder(tx: Transaction, run: str) -> KeyRow | None:
    """The first business key that the run waits for and whose call waits too, with that call's run and step."""
    sql = f"""SELECT keys.key, keys.run_id, keys.step FROM ripstop_runs AS run
              JOIN ripstop_steps AS mine ON mine.run_id = run.id AND mine.waits_for = 'key'
              JOIN ripstop_keys AS keys ON keys.tenant = run.tenant AND keys.key = mine.business_key
              WHERE run.id = :run AND EXISTS (SELECT 1 FROM ripstop_steps
                  WHERE run_id = keys.run_id AND key = keys.step AND (status = 'held' OR {OUTCOME_UNKNOWN}))
              ORDER BY mine.position LIMIT 1"""
    return tx.first(KeyRow, sql, run=run)


@query
def seat_holders(tx: Transaction, run: RunRow, reader: Reader, limit: int) -> list[str]:
    """The oldest runs that have the seats for which this one waits."""
    sql = f"""SELECT id FROM ripstop_runs
              WHERE seat_lane = (SELECT seat_lane FROM ripstop_runs WHERE id = :id) AND {SEATED}
                AND {reader.sees} ORDER BY created_at, id LIMIT :limit"""
    return tx.column(str, sql, id=run.id, limit=limit, **reader.values)


@query
def role_of(tx: Transaction, run: str, step: str) -> str | None:
    row = tx.first(StepRow, "SELECT role FROM ripstop_steps WHERE run_id = :run AND key = :key", run=run, key=step)
    return None if row is None else row.role


@query
def is_working(tx: Transaction, run: str) -> bool:
    """Whether a worker has, or soon will have, something to do for the run."""
    sql = """SELECT 1 FROM ripstop_runs WHERE id = :run AND (due_at IS NOT NULL OR EXISTS (
                 SELECT 1 FROM ripstop_steps WHERE run_id = :run AND (
                     status IN ('ready', 'running')
                     OR ask_at IS NOT NULL AND (asks = 0 OR ask_at <= {now} OR due_at IS NOT NULL))))"""
    return tx.exists(sql, run=run)


@query
def run_identity(tx: Transaction, id: str) -> str:
    """See `kernel.current.RunIdentity`. The id is part of it, since a fork has its source's entropy."""
    row = tx.one(RunRow, "SELECT tenant, entropy FROM ripstop_runs WHERE id = :id", id=id)
    return hashlib.sha256(repr((id, row.tenant, row.entropy)).encode()).hexdigest()
