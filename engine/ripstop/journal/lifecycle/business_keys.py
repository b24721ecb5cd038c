"""Business keys: one effect for one name, across re-plans, forks and runs.

A step whose key is in use waits in line, and marks the key as `awaited`. When the key gets its outcome the whole line
is woken, and when it is freed only the first. A woken step that leaves the line without the key wakes the next.

An erased key has its row under `erased.name_of` its text. It has one row or the other, never both.
"""

from dataclasses import dataclass
from typing import Any

from ripstop.errors import KeyConflict
from ripstop.journal.db.dialect import Clause, SetStatement, any_of, lookup, or_fail, record_set, sorted_by
from ripstop.journal.db.transactions import Transaction, statement
from ripstop.journal.encryption import lookups
from ripstop.journal.lifecycle import earlier_calls, erased, steps
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.columns import row_of
from ripstop.journal.tables.keys_and_limits import KeyRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_text
from ripstop.kernel.states import StepStatus
from ripstop.kernel.values import fingerprints

_INHERITED_FOR = 400 * 86400.0  # far longer than any receiver remembers an idempotency key
_EVERYONE = 2**30
_THIS = "tenant = :tenant AND key = :key"
_NAME = {"tenant": "text", "business_key": "text"}
_CALL = dict.fromkeys(("business_key", "run", "step", "idempotency_key", "asked"), "text")
_NAMED = "ripstop_keys.tenant = ANY(ARRAY[{0}.tenant]) AND key = {0}.business_key"
_IS_HELD = """keys.tenant = new.tenant AND key = business_key
              AND keys.state = 'open' AND run_id = run AND keys.step = new.step"""
_INSERT = """
    INSERT INTO ripstop_keys (tenant, key, state, run_id, step, idempotency_key, asked, approved, awaited)
    SELECT tenant, new.business_key, {state}, new.run, new.step, idempotency_key, asked, asked, {awaited}
    FROM {rows} WHERE TRUE ORDER BY tenant, new.business_key"""
_HAS_ROW = "(SELECT 1 FROM ripstop_keys WHERE tenant = new.tenant AND key = value) IS NOT NULL"
_HELD = """state, run_id, step, idempotency_key, asked, approved, result, error, decision, earlier, inherited_until,
           expires_at"""
# If the insert succeeds although the statement saw a row, the key is erased, or was released or erased while it waited.
_MOVED = "moved"
_NEW_STATE = f"CASE WHEN {any_of('new.spellings', _HAS_ROW)} THEN '{_MOVED}' ELSE 'open' END"
_WANTED = record_set("rows", "new", _NAME | _CALL | {"awaited": "boolean", "spellings": "text[]"})
# The update also locks and returns the row that is there, with no gap in which it could vanish.
_TAKE = SetStatement(f"""
    {_INSERT.format(state=_NEW_STATE, awaited="awaited", rows=_WANTED)}
    ON CONFLICT (tenant, key) DO UPDATE SET awaited = TRUE RETURNING tenant, key, {_HELD}, {lookups.FORM}""")
_ERASED = SetStatement(f"""
    SELECT new.tenant, key, {_HELD}
    FROM (SELECT * FROM {record_set("rows", "given", _NAME)} ORDER BY tenant, business_key) AS new
    {lookup("keys", "keys.tenant = new.tenant AND key = business_key", "*")}""")
_DROP = SetStatement(
    f"SELECT * FROM {record_set('rows', 'new', _NAME)}",
    f"DELETE FROM ripstop_keys USING found WHERE {_NAMED.format('found')}",
    "SELECT tenant FROM found",
)
_CARRIED = {"earlier": "text", "inherited_until": "float8"}
_TAKE_OVER = f"""
    UPDATE ripstop_keys
    SET state = 'open', run_id = run, step = new.step, idempotency_key = new.idempotency_key, asked = new.asked,
        approved = new.asked, result = NULL, error = NULL, decision = NULL, earlier = new.earlier,
        inherited_until = new.inherited_until
    FROM {record_set("rows", "new", _NAME | _CALL | _CARRIED)} WHERE {_NAMED.format("new")}"""
_OUTCOME = dict.fromkeys(("run", "step", "state", "approved", "result", "error", "decision", "role"), "text")
_KEEP = """
    UPDATE ripstop_keys
    SET state = {state}, result = found.result, error = found.error, decision = found.decision,
        role = coalesce(found.role, ripstop_keys.role), expires_at = {{now}} + :key_retention, {more}
    FROM found WHERE {named}"""
_RELEASE = SetStatement(
    f"""SELECT new.*, awaited, new.state = 'freed' AND coalesce(new.earlier, keys.earlier) IS NULL
                               AND coalesce(new.inherited_until, keys.inherited_until, 0) <= {{now}} AS forgotten
        FROM (SELECT * FROM {record_set("rows", "given", _NAME | _OUTCOME | _CARRIED)}
              ORDER BY tenant, business_key) AS new
        {lookup("keys", _IS_HELD, "awaited, earlier, inherited_until")}""",
    _KEEP.format(
        state="found.state",
        more="""approved = coalesce(found.approved, ripstop_keys.approved),
                earlier = CASE WHEN found.state <> 'done' THEN coalesce(found.earlier, ripstop_keys.earlier) END,
                inherited_until = coalesce(found.inherited_until, ripstop_keys.inherited_until)""",
        named=f"{_NAMED.format('found')} AND NOT forgotten",
    ),
    f"DELETE FROM ripstop_keys USING found WHERE {_NAMED.format('found')} AND found.forgotten",
    "SELECT run, step FROM found WHERE awaited",
)
# The caller may hold the key. A step that is being admitted is locked and may be waiting for the key, so waiting for
# that step would deadlock. It is due, which keeps this away from it.
_WAKE = steps.first_in_line(
    _NAME,
    """business_key = new.business_key AND waits_for = 'key' AND due_at IS NULL
       AND (SELECT tenant FROM ripstop_runs WHERE id = run_id) = new.tenant""",
    "due_at = {now}",
)
_WOKEN = """
    SELECT tenant, business_key, 1 AS most FROM ripstop_steps JOIN ripstop_runs AS runs ON id = :run
    WHERE run_id = :run AND key = :step AND waits_for = 'key' AND (
        SELECT 1 FROM ripstop_keys WHERE tenant = runs.tenant AND key = business_key AND state = 'open') IS NULL"""
_USED = SetStatement(f"""
    SELECT new.tenant, business_key FROM {record_set("rows", "new", _NAME)}
    {lookup("keys", "keys.tenant = new.tenant AND key = business_key", lock="")}""")
_FORMAT_1_IS_OPEN = "SELECT id FROM ripstop_runs WHERE format = 1 AND ended_at IS NULL LIMIT 1"
_RESPELL = f"""
    UPDATE ripstop_steps SET business_key = new.business_key
    FROM {record_set("rows", "new", _CALL)} WHERE run_id = ANY(ARRAY[run]) AND key = step"""
_HOLDER = f"SELECT key, state, run_id, step FROM ripstop_keys WHERE {_THIS} {{locked}}"
_DONE_LATE = f"""
    UPDATE ripstop_keys SET state = 'done', run_id = :run, step = :step, asked = :asked, approved = :approved,
                            result = :result, error = NULL, decision = :decision, earlier = NULL
    WHERE {_THIS}"""
_WARN_HOLDER = """
    UPDATE ripstop_steps SET unsure = TRUE, called_until = {now}
    WHERE run_id = :run AND key = :step AND status IN ('waiting', 'held', 'ready') AND NOT unsure"""

# An advance takes keys that have no rows. If another worker has just taken one, the statement fails whole.
_NEW_KEYS = f"found JOIN {record_set('new_keys', 'new', {'n': 'int', **_CALL})} ON new.n = found.n"
TAKE_NEW = Clause(
    {"business_key": "text[]"},
    f"SELECT * FROM (<rows>) AS new WHERE {lookups.IN_FORM} AND NOT {any_of('new.business_key', _HAS_ROW)}",
    (_INSERT.format(state="'open'", awaited="FALSE", rows=_NEW_KEYS) + f" {or_fail('tenant, key', 'state')}",),
)
# A step that succeeds leaves its outcome with its key. It is left out if others want the key, since they must be woken.
KEEP_RESULT = Clause(
    dict.fromkeys(("business_key", "decision", "role"), "text"),
    f"""SELECT * FROM {sorted_by("business_key")}
        WHERE business_key IS NULL OR (
            SELECT NOT awaited FROM ripstop_keys AS keys WHERE {_IS_HELD} {{unless_locked}})""",
    (_KEEP.format(state="'done'", more="earlier = NULL", named=_NAMED.format("found")),),
)


@dataclass(frozen=True)
class Acquired:
    idempotency_key: str
    unsure: bool = False  # an earlier call under this idempotency key may have had the effect
    earlier: earlier_calls.Earlier | None = None  # why a person should see this call


@dataclass(frozen=True)
class Taken:
    """Another call holds the key, and its outcome is not known yet."""


@dataclass(frozen=True)
class Answered:
    """The key's outcome, which step `step` of run `run` gave it."""

    run: str
    step: str
    result: str | None = None
    error: str | None = None
    decision: str | None = None
    conflict: bool = False


Acquisition = Acquired | Taken | Answered


def call_of(step: StepRow, format: int) -> dict[str, Any]:
    """What a key's row keeps of the step that holds it. `format` is that of the step's run."""
    call = {"business_key": step.business_key, "run": step.run_id, "step": step.key}
    return call | {"idempotency_key": step.idempotency_key, "asked": _fingerprint(format, step, edited=False)}


def spellings(*keys: str) -> list[str]:
    """The names that these keys' rows may have."""
    return [*keys, *map(erased.name_of, keys)]


def may_have_former_spelling(input: str) -> bool:
    return '"former_keys"' in input


def acquire_all(tx: Transaction, wanting: list[StepRow]) -> list[Acquisition]:
    """Of several steps that want one key, the first has the first chance."""
    _keep_former_spellings(tx, wanting)
    first: dict[tuple[str, str], dict[str, Any]] = {}
    calls = [call_of(step, tx.runs[step.run_id].format) | {"tenant": tx.runs[step.run_id].tenant} for step in wanting]
    for step, call in zip(wanting, calls, strict=True):
        # The rest of the line may be behind a step that was woken.
        others_wait = step.due_at is not None or _name(call) in first
        first.setdefault(_name(call), call)["awaited"] = others_wait
    found = tx.run_set(dict, _TAKE, [call | {"spellings": spellings(key)} for (_, key), call in first.items()])
    for call in calls:
        lookups.check(tx, call["business_key"], found[0]["form"])
    keys = {(row["tenant"], row["key"]): row_of(KeyRow, row) for row in found}
    moved = _follow(tx, [key for key in keys.values() if key.state == _MOVED])
    taken_over: list[dict[str, Any]] = []
    acquisitions = [_acquire(tx, keys[_name(call)], call, taken_over) for call in calls]
    tx.write_set(_TAKE_OVER, taken_over)
    # A call that takes an erased key over holds it under its text again. Otherwise the text is not kept.
    spare = [(key.tenant, erased.name_of(key.key) if key.state == "open" else key.key) for key in moved]
    tx.run_set(dict, _DROP, [{"tenant": tenant, "business_key": name} for tenant, name in spare])
    return acquisitions


def _follow(tx: Transaction, moved: list[KeyRow]) -> list[KeyRow]:
    """Give keys what their erased rows hold. One that has none was released."""
    names = [{"tenant": key.tenant, "business_key": erased.name_of(key.key)} for key in moved]
    rows = {(row["tenant"], row.pop("key")): row for row in tx.run_set(dict, _ERASED, names)}
    for key, name in zip(moved, names, strict=True):
        vars(key).update(rows.get(_name(name), {"state": "freed"}))
    return moved


def _name(call: dict[str, Any]) -> tuple[str, str]:
    return call["tenant"], call["business_key"]


def _acquire(tx: Transaction, key: KeyRow, call: dict[str, Any], taken_over: list[dict[str, Any]]) -> Acquisition:
    """If the call takes the key over, that is added to `taken_over`, and `key` is kept up to date."""
    if key.state == "open":
        return Acquired(key.idempotency_key) if (key.run_id, key.step) == (call["run"], call["step"]) else Taken()
    if tx.settings.key_retention is not None and key.expires_at is not None and key.expires_at <= tx.now:
        key.state, key.earlier, key.inherited_until = "freed", None, None
    known = [each for each in (key.asked, key.approved) if each]  # an erased key has no arguments to compare
    if key.state != "freed" and known and not any(fingerprints.same(call["asked"], each) for each in known):
        message = (
            f"The key {key.key} was already used with other arguments, by step {key.step} "
            f"of run {key.run_id}. Nothing was done this time."
        )
        return Answered(key.run_id, key.step, error=error_text(KeyConflict.__name__, message), conflict=True)
    if key.state == "done":
        return Answered(key.run_id, key.step, key.result, key.error, key.decision)
    # Under the same idempotency key, the receiver can tell this call from one that may have reached it.
    inherits = key.state == "unsure" or (key.inherited_until or 0) > tx.now
    identity = key.idempotency_key if inherits else call["idempotency_key"]
    taken_over.append(
        call | {"idempotency_key": identity, "earlier": key.earlier, "inherited_until": key.inherited_until}
    )
    acquired = Acquired(identity, key.state == "unsure", earlier_calls.recalled(key.earlier))
    key.state, key.run_id, key.step = "open", call["run"], call["step"]
    return acquired


def _keep_former_spellings(tx: Transaction, wanting: list[StepRow]) -> None:
    """A key that format 1 spelled otherwise for the same values still holds, and its open runs may yet take one."""
    choices = [
        (step, tx.runs[step.run_id], [step.business_key or "", *former])
        for step in wanting
        if (former := (codec.types_of(step.input) or {}).get("former_keys"))
    ]
    if not choices:
        return
    names = [{"tenant": run.tenant, "business_key": key} for _, run, keys in choices for key in spellings(*keys)]
    used, format_1_is_open = set(map(_name, tx.run_set(dict, _USED, names))), tx.exists(_FORMAT_1_IS_OPEN)
    respelled, left = [], []
    for step, run, keys in choices:
        unused = keys[-1] if run.format > 1 and format_1_is_open else keys[0]
        in_use = (key for key in keys if any((run.tenant, name) in used for name in spellings(key)))
        if (key := next(in_use, unused)) != step.business_key:
            left += [_line(tx, step, 1)] if step.due_at is not None else []
            step.business_key = key
            respelled.append({"run": run.id, "step": step.key, "business_key": key})
        used.add((run.tenant, key))
    tx.write_set(_RESPELL, respelled)
    tx.run_set(dict, _WAKE, left)


def happened(step: StepRow) -> bool:
    """Whether a settled step had its effect, though its result may have been unusable."""
    return step.status == StepStatus.SUCCEEDED or bool(
        step.error and codec.loads(step.error)["details"].get("happened")
    )


def is_as_asked(step: StepRow) -> bool:
    """Whether a claimed step has the arguments that its key's row knows it by, which KEEP_RESULT leaves as they are."""
    return step.attempt == 1 and not (step.decision and codec.loads(step.decision).get("edit"))


def release_all(tx: Transaction, settled: list[StepRow], woken: list[StepRow]) -> None:
    """Keys keep the outcomes of the `settled` steps that held them. Those `woken` had their turn, and took no key."""
    outcomes = [_outcome(tx, tx.runs[step.run_id], step) for step in settled]
    rows = tx.run_set(dict, _RELEASE, outcomes, key_retention=tx.settings.key_retention)
    awaited = {(row["run"], row["step"]) for row in rows}
    leaving = [*(step for step in settled if (step.run_id, step.key) in awaited), *woken]
    tx.run_set(dict, _WAKE, [_line(tx, step, _EVERYONE if happened(step) else 1) for step in leaving])


@statement
def pass_over(tx: Transaction, run: str, key: str) -> None:
    """If this step was woken for its key and cannot be admitted, wake the next in line, until one holds the key."""
    tx.run_set(dict, _WAKE, tx.all(dict, _WOKEN, run=run, step=key))


def _line(tx: Transaction, step: StepRow, most: int) -> dict[str, Any]:
    return {"tenant": tx.runs[step.run_id].tenant, "business_key": step.business_key, "most": most}


def _outcome(tx: Transaction, run: RunRow, step: StepRow) -> dict[str, Any]:
    """The key keeps the outcome or, when nothing happened, is freed. It is forgotten if it has nothing to carry."""
    row = {"tenant": run.tenant, "business_key": step.business_key, "run": run.id, "step": step.key, "role": step.role}
    once = steps.policy_of(step.policy).effect == "once"
    unsure = step.unsure or (once and (run.restored_at or 0) > (step.called_until or 0))
    done, rejected = happened(step), step.status == StepStatus.REJECTED
    row["earlier"] = codec.dumps(earlier_calls.describe(step)._asdict()) if not done and (unsure or rejected) else None
    if done or unsure:
        row |= {"state": "done" if done else "unsure", "approved": _fingerprint(run.format, step, edited=True)}
        return row | {"result": step.result, "error": step.error, "decision": step.decision}
    # A frozen worker or a very slow request may still have the effect. Then only the receiver can stop a second.
    return row | {"state": "freed", "inherited_until": None if step.called_until is None else tx.now + _INHERITED_FOR}


def note_late_effect(tx: Transaction, run: RunRow, step: StepRow, result: str | None) -> tuple[str, str] | None:
    """A step that was taken not to have happened did happen. Gives the run and step that have called since, if any."""
    names = spellings(step.business_key) if step.business_key else []
    if (
        key := next((row for it in names if (row := tx.first(KeyRow, _HOLDER, tenant=run.tenant, key=it))), None)
    ) is None:
        return None
    if key.state in ("freed", "unsure"):
        call = call_of(step, run.format) | {"approved": _fingerprint(run.format, step, edited=True)}
        tx.run(_DONE_LATE, tenant=run.tenant, key=key.key, **call, result=result, decision=step.decision)
        return None
    if key.state == "open" and tx.run(_WARN_HOLDER, run=key.run_id, step=key.step):  # it has yet to call, and won't
        return None
    return key.run_id, key.step


def _fingerprint(format: int, step: StepRow, *, edited: bool) -> str:
    edit = (codec.loads(step.decision) or {}).get("edit") if edited else None
    return fingerprints.of_stored(step.name, step.input, edit, format)
