"""Freeing a business key on purpose, because its effect was undone, and reading what a key holds."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress

from ripstop.errors import Conflict, NotFound
from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.lifecycle import moves
from ripstop.journal.lifecycle.moves import Move
from ripstop.journal.reads import audit
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.keys_and_limits import KeyRow, ReleaseRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_text
from ripstop.kernel.states import StepStatus
from ripstop.kernel.templates import stored_form

_THIS = "tenant = :tenant AND key = :key"
_KEY = f"""
    SELECT state, run_id, step, idempotency_key, role, result, error, earlier, expires_at
    FROM ripstop_keys WHERE {_THIS}"""
_KNOWN = f"SELECT key FROM ripstop_keys WHERE {_THIS} UNION ALL SELECT key FROM ripstop_releases WHERE {_THIS}"
_PAST = f"SELECT tenant, key, data, at FROM ripstop_releases WHERE {_THIS} ORDER BY at"
_CALL = """
    SELECT runs.workflow, name FROM ripstop_steps JOIN ripstop_runs AS runs ON runs.id = run_id
    WHERE run_id = :run AND key = :step AND business_key = :business_key AND tenant = :tenant"""
_RECORD = "INSERT INTO ripstop_releases (id, tenant, key, data, at) VALUES (:id, :tenant, :key, :data, {now})"
_STATES = {"open": "in_use", "freed": "free"}


@query
def find(tx: Transaction, tenant: str, typed: str) -> tuple[str, KeyRow | None, list[ReleaseRow]]:
    """The key as it is stored, its row if it has one, and its releases, oldest first. Raises NotFound."""
    this = {"tenant": tenant, "key": _spelling(tx, tenant, typed)}
    return this["key"], tx.first(KeyRow, _KEY, **this), tx.all(ReleaseRow, _PAST, **this)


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
    permit: Callable[[str | None], None],
) -> None:
    """Free a key, once for one `id`. `permit` is given the role that the key's call needed, and may raise."""
    this = {"tenant": tenant, "key": _spelling(tx, tenant, typed)}
    id = hashlib.sha256(codec.dumps([*this.values(), id]).encode()).hexdigest()
    # The lock comes first. After it, a try whose reply was lost has either committed or never will.
    key = tx.first(KeyRow, _KEY + " {locked}", **this)
    if tx.exists("SELECT id FROM ripstop_releases WHERE id = :id", id=id):
        return
    if key is None:
        raise Conflict(f"The key {this['key']} is free already. See who released it with: ripstop keys show")
    permit(key.role)
    _free(tx, this, key, id, by=by, comment=comment)


def release_for(tx: Transaction, run: RunRow, step: StepRow) -> Move:
    """Do what a workflow's `release_key` asks, in the transaction that stores the step."""
    this = {"tenant": run.tenant, "key": codec.loads(step.input)["key"]}
    lookups.read_and_check(tx, this["key"])
    try:
        if key := tx.first(KeyRow, _KEY + " {locked}", **this):
            _free(tx, this, key, step.idempotency_key or "", by_run=run.id, by_step=step.key)
    except Conflict as refusal:
        return moves.to(step, StepStatus.FAILED, error=error_text(Conflict.__name__, str(refusal)))
    return moves.to(step, StepStatus.SUCCEEDED, result=codec.dumps(key is not None))


def every(journal: Journal, tenant: str | None, since: float | None) -> Iterator[ReleaseRow]:
    """Oldest first, for the export."""
    sql = """SELECT id, tenant, key, data, at FROM ripstop_releases
             WHERE (at, id) > (:at, :id) AND (:all OR tenant = :tenant) ORDER BY at, id LIMIT :limit"""
    after = {"at": -1.0 if since is None else since, "id": ""}
    return audit.paged(journal, ReleaseRow, sql, after, all=tenant is None, tenant=tenant or "")


def _free(tx: Transaction, this: dict[str, str], key: KeyRow, id: str, **who: str | None) -> None:
    """With its row gone, the next call gets an idempotency key of its own, and follows no earlier call."""
    if key.state == "open":
        raise Conflict(
            f"The key {this['key']} is in use by step {key.step} of run {key.run_id}, which has not settled. "
            "Let that step end, decide or resolve it, or cancel its run. Then release the key."
        )
    # Its run may have been pruned.
    call = tx.first(dict, _CALL, tenant=this["tenant"], business_key=this["key"], run=key.run_id, step=key.step)
    was = {"state": state_of(key), "run": key.run_id, "step": key.step, "idempotency_key": key.idempotency_key}
    kept = {name: codec.loads(getattr(key, name)) for name in ("result", "error", "earlier")}
    tx.run(_RECORD, **this, id=id, data=codec.dumps(who | was | kept | (call or {})))
    tx.run(f"DELETE FROM ripstop_keys WHERE {_THIS}", **this)


def _spelling(tx: Transaction, tenant: str, typed: str) -> str:
    """People copy a key as it is shown, with its escapes, or type it as their code made it."""
    spellings = [stored_form(typed), stored_form(typed.strip())]
    with suppress(ValueError):
        spellings.append(stored_form(json.loads(f'"{typed.strip()}"')))
    for key in dict.fromkeys(spellings):
        if tx.exists(_KNOWN, tenant=tenant, key=key):
            return key
    lookups.read_and_check(tx, spellings[0])
    whose = f"Tenant {tenant} has" if tenant else "There is"
    hint = "" if tenant else " If its run has a tenant, name that tenant."
    raise NotFound(f"{whose} no key {typed!r:.200}. Keys are case-sensitive; `ripstop show RUN` has a step's.{hint}")
