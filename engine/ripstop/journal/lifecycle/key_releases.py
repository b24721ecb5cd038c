"""Freeing a business key on purpose, because its effect was undone, and reading what a key holds."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ripstop.errors import Conflict, NotFound
from ripstop.journal.db.dialect import SetStatement, lookup, record_set
from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.lifecycle import earlier_calls, erased, moves
from ripstop.journal.lifecycle.business_keys import spellings
from ripstop.journal.lifecycle.moves import Move
from ripstop.journal.reads import audit, causes
from ripstop.journal.tables import StepRow
from ripstop.journal.tables.keys_and_limits import KeyRow, ReleaseRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_text
from ripstop.kernel.states import StepStatus
from ripstop.kernel.templates import stored_form

_THIS = "tenant = :tenant AND key IN :spellings"
_COLUMNS = "state, run_id, step, idempotency_key, role, result, error, earlier, expires_at"
_KEY = f"SELECT key, {_COLUMNS} FROM ripstop_keys WHERE {_THIS}"
_NAME = {"tenant": "text", "business_key": "text"}
_LOCK = SetStatement(f"""
    SELECT new.tenant, key, {_COLUMNS}
    FROM (SELECT * FROM {record_set("rows", "given", _NAME)} ORDER BY tenant, business_key) AS new
    {lookup("keys", "keys.tenant = new.tenant AND key = business_key", "*")}""")
_KNOWN = f"SELECT key FROM ripstop_keys WHERE {_THIS} UNION ALL SELECT key FROM ripstop_releases WHERE {_THIS}"
_PAST = f"SELECT tenant, key, data, at FROM ripstop_releases WHERE {_THIS} ORDER BY at"
_THE_CALL = "run_id = run AND key = step AND steps.business_key = new.business_key"
_CALLS = SetStatement(f"""
    SELECT n, runs.workflow, name FROM {record_set("rows", "new", _NAME | {"n": "int", "run": "text", "step": "text"})}
    {lookup("runs", "id = run AND runs.tenant = new.tenant", "workflow", "")}
    {lookup("steps", _THE_CALL, "name", "")}""")
_FREE = SetStatement(
    f"SELECT * FROM {record_set('rows', 'new', _NAME | {'id': 'text', 'data': 'text'})}",
    "INSERT INTO ripstop_releases (id, tenant, key, data, at) SELECT id, tenant, business_key, data, {now} FROM found",
    """DELETE FROM ripstop_keys USING found
       WHERE ripstop_keys.tenant = ANY(ARRAY[found.tenant]) AND key = found.business_key""",
    "SELECT tenant FROM found",
)
_STATES = {"open": "in_use", "freed": "free"}


class _Release(NamedTuple):
    key: KeyRow
    id: str
    by: dict[str, str | None]


@query
def find(tx: Transaction, tenant: str, typed: str) -> tuple[str, KeyRow | None, list[ReleaseRow]]:
    """The key as it is stored, its row if it has one, and its releases, oldest first. Raises NotFound."""
    this = {"tenant": tenant, "spellings": spellings(key := _spelling(tx, tenant, typed))}
    return key, tx.first(KeyRow, _KEY, **this), tx.all(ReleaseRow, _PAST, **this)


def state_of(key: KeyRow) -> str:
    """In a client's words."""
    return _STATES.get(key.state, key.state)


@transaction
def release(
    tx: Transaction,
    tenant: str,
    typed: str,
    id: str,
    by: str,
    comment: str | None,
    permit: Callable[[str | None, causes.Cause | None], None],
) -> None:
    """Free a key, once per `id`. `permit` is given the role of the key's call and `by`'s part in it, and may raise."""
    this = {"tenant": tenant, "key": _spelling(tx, tenant, typed)}
    id = hashlib.sha256(codec.dumps([*this.values(), id]).encode()).hexdigest()
    # The lock comes first. After it, a try whose reply was lost has either committed or never will.
    key = _lock(tx, tenant, [this["key"]]).get(this["key"])
    if tx.exists("SELECT id FROM ripstop_releases WHERE id = :id", id=id):
        return
    if key is None:
        raise Conflict(f"The key {this['key']} is free already. See who released it with: ripstop keys show")
    permit(key.role, causes.of_step(tx, by, key.run_id, key.step, tenant))
    if key.state == "open":
        raise Conflict(_in_use(key))
    _free(tx, [_Release(key, id, {"by": by, "comment": comment})])


def release_for(tx: Transaction, asking: list[StepRow]) -> list[Move]:
    """Do what a workflow's calls of `release_key` ask, in the transaction that stores their steps."""
    run, names = tx.runs[asking[0].run_id], [codec.loads(step.input)["key"] for step in asking]
    lookups.read_and_check(tx, names[0])
    keys, releases, made = _lock(tx, run.tenant, names), [], []
    for step, name in zip(asking, names, strict=True):
        if name in keys and keys[name].state == "open":
            made.append(moves.to(step, StepStatus.FAILED, error=error_text(Conflict.__name__, _in_use(keys[name]))))
            continue
        if key := keys.pop(name, None):
            releases.append(_Release(key, step.idempotency_key or "", {"by_run": run.id, "by_step": step.key}))
        made.append(moves.to(step, StepStatus.SUCCEEDED, result=codec.dumps(key is not None)))
    _free(tx, releases)
    return made


def every(journal: Journal, tenant: str | None, since: float | None) -> Iterator[ReleaseRow]:
    """Oldest first, for the export."""
    sql = """SELECT id, tenant, key, data, at FROM ripstop_releases
             WHERE (at, id) > (:at, :id) AND (:all OR tenant = :tenant) ORDER BY at, id LIMIT :limit"""
    after = {"at": -1.0 if since is None else since, "id": ""}
    return audit.paged(journal, ReleaseRow, sql, after, all=tenant is None, tenant=tenant or "")


def _lock(tx: Transaction, tenant: str, names: list[str]) -> dict[str, KeyRow]:
    """An erased row is looked for second, since the key may be erased while this waits for its lock."""

    def lock(names: list[str]) -> dict[str, KeyRow]:
        rows = [{"tenant": tenant, "business_key": name} for name in names]
        return {key.key: key for key in tx.run_set(KeyRow, _LOCK, rows)}

    found = lock(names)
    missing = {erased.name_of(name): name for name in names if name not in found}
    return found | {missing[name]: key for name, key in lock(list(missing)).items()}


def _in_use(key: KeyRow) -> str:
    return (
        f"The key {key.key} is in use by step {key.step} of run {key.run_id}, which has not settled. "
        "Let that step end, decide or resolve it, or cancel its run. Then release the key."
    )


def _free(tx: Transaction, releases: list[_Release]) -> None:
    """With its row gone, the next call gets an idempotency key of its own, and follows no earlier call."""
    rows: list[dict[str, Any]] = [
        {"n": n, "tenant": key.tenant, "business_key": key.key, "run": key.run_id, "step": key.step}
        for n, (key, _, _) in enumerate(releases)
    ]
    calls = {call.pop("n"): call for call in tx.run_set(dict, _CALLS, rows)}  # their runs may have been pruned
    for row, (key, id, by) in zip(rows, releases, strict=True):
        was = {"state": state_of(key), "run": key.run_id, "step": key.step, "idempotency_key": key.idempotency_key}
        kept = {name: codec.loads(getattr(key, name)) for name in ("result", "error")}
        kept["earlier"] = earlier.told(in_full=True) if (earlier := earlier_calls.recalled(key.earlier)) else None
        row |= {"id": id, "data": codec.dumps(by | was | kept | calls.get(row["n"], {}))}
    tx.run_set(dict, _FREE, rows)


def _spelling(tx: Transaction, tenant: str, typed: str) -> str:
    """People copy a key as it is shown, with its escapes, or type it as their code made it."""
    guesses = [stored_form(typed), stored_form(typed.strip())]
    with suppress(ValueError):
        guesses.append(stored_form(json.loads(f'"{typed.strip()}"')))
    for key in dict.fromkeys(guesses):
        if tx.exists(_KNOWN, tenant=tenant, spellings=spellings(key)):
            return key
    lookups.read_and_check(tx, guesses[0])
    whose = f"Tenant {tenant} has" if tenant else "There is"
    hint = "" if tenant else " If its run has a tenant, name that tenant."
    raise NotFound(f"{whose} no key {typed!r:.200}. Keys are case-sensitive; `ripstop show RUN` has a step's.{hint}")
