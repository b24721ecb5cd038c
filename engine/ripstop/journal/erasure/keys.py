"""Erases business keys and their releases. A key's row stays, under a digest, so that it binds as before."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.encryption import lookups
from ripstop.journal.erasure.plan import EXISTING, Plan, parts, some
from ripstop.journal.lifecycle import earlier_calls, erased
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.keys_and_limits import KeyRow, ReleaseRow
from ripstop.kernel import codec
from ripstop.kernel.records import error_text

_HAPPENED = (
    "An earlier call with this key had its effect, and its arguments and result were erased. "
    "Nothing was done this time. To have the effect again, release the key."
)
_EARLIER = earlier_calls.Earlier("An earlier call with this key was rejected or may have taken effect. It was erased.")
_USED = "SELECT DISTINCT business_key FROM ripstop_steps WHERE run_id IN :ids AND business_key IS NOT NULL"
_THESE = "tenant = :tenant AND key IN :spellings"
_LOCK = f"""
    SELECT key, state, run_id, earlier, inherited_until > {{now}} AS may_yet_happen
    FROM ripstop_keys WHERE {_THESE} ORDER BY key {{locked}}"""
_ERASE = """
    UPDATE ripstop_keys SET key = :key, state = :state, run_id = '', step = '', asked = :asked, approved = :asked,
                            result = NULL, error = :error, decision = NULL, earlier = :earlier
    WHERE tenant = :tenant AND key = :business_key"""
_FORGET_EARLIER = "UPDATE ripstop_keys SET earlier = :earlier WHERE tenant = :tenant AND key = :key"
_REWRITE_RELEASE = "UPDATE ripstop_releases SET key = :key, data = :data WHERE id = :id"


class Keys(NamedTuple):
    erased: list[str]  # with their calls
    shared: list[str]  # which an erased run used, and another run holds
    releases: list[str]  # the key of each that changes


def find(plan: Plan) -> Keys:
    used = {step.business_key or "" for step in plan.among(StepRow, _USED, plan.runs)}
    subject, texts = plan.subject, ", step, result, error, decision, earlier" * bool(plan.subject.texts)
    keys = [
        key
        for key in plan.rows(KeyRow, f"state, run_id{texts}")
        if key.key in used or plan.covers(key.run_id) or subject.is_in(*vars(key).values())
    ]
    others = plan.existing({key.run_id for key in keys}) - plan.runs.keys()
    own = [key for key in keys if key.run_id and key.run_id not in others]
    kept = {key.key: key.run_id for key in keys if key.key in used and key.run_id in others}
    if kept:
        held = some([f"{key} (run {run})" for key, run in kept.items()])
        plan.left.append(f"These keys hold the calls of other runs, and stay as they are: {held}.")
    releases = [
        release
        for release in plan.rows(ReleaseRow, "key, data")
        if (release.key in used and release.key not in kept)
        or any(plan.covers(codec.loads(release.data).get(name)) for name in ("run", "by_run"))
        or subject.is_in(release.key, release.data)
    ]
    others = plan.existing({codec.loads(each.data)["run"] for each in releases}) - plan.runs.keys()
    releases = [release for release in releases if _rewritten(plan, release, others)]
    plan.claim(KeyRow, own)
    plan.claim(ReleaseRow, releases)
    plan.listed["keys"] = [key.key for key in own]
    return Keys(sorted((used - kept.keys()).union(plan.listed["keys"])), sorted(kept), [it.key for it in releases])


def add_tasks(plan: Plan, found: Keys) -> None:
    with_rows, releases = set(plan.listed["keys"]), Counter(found.releases)
    for part in parts(sorted({*found.erased, *found.shared, *releases})):
        counts = {"keys": len(with_rows.intersection(part)), "releases": sum(releases[key] for key in part)}
        plan.add(partial(_erase, plan, part), **counts)


def _erase(plan: Plan, names: list[str], tx: Transaction) -> None:
    these: dict[str, Any] = {"tenant": plan.tenant, "spellings": names}
    keys = tx.all(dict, _LOCK, **these)
    releases = tx.all(ReleaseRow, f"SELECT id, key, data FROM ripstop_releases WHERE {_THESE}", **these)
    lookups.read_and_check(tx, names[0])
    ids = [*(key["run_id"] for key in keys), *(codec.loads(release.data)["run"] for release in releases)]
    others = {run.id for run in tx.all(RunRow, EXISTING, ids=ids, of_tenant=plan.tenant)} - plan.runs.keys()
    for key in keys:
        brief = codec.dumps(_EARLIER._asdict()) if key["earlier"] else None
        this = {"tenant": plan.tenant, "earlier": brief}
        if key["run_id"] not in others and key["state"] != "open":
            # A late report of the effect would need its step, so the next call has to ask first.
            state = "unsure" if key["state"] == "freed" and key["may_yet_happen"] else key["state"]
            this |= {"key": erased.name_of(key["key"]), "business_key": key["key"], "state": state, "asked": ""}
            error = error_text("ResultErased", _HAPPENED, happened=True) if state == "done" else None
            tx.run(_ERASE, **this, error=error)
        elif (earlier := earlier_calls.recalled(key["earlier"])) and plan.covers(earlier.run):
            tx.run(_FORGET_EARLIER, **this, key=key["key"])
    for release in releases:
        if changed := _rewritten(plan, release, others):
            tx.run(_REWRITE_RELEASE, id=release.id, **changed)


def _rewritten(plan: Plan, release: ReleaseRow, others: Collection[str]) -> dict[str, str] | None:
    """The row stays, since its id keeps a repeated release from freeing a later call's key."""
    was = codec.loads(release.data)
    if was["run"] in others:
        key, data = release.key, was | {"by_run": "", "by_step": ""} if plan.covers(was.get("by_run")) else was
    else:
        by = None if plan.subject.may_be_in(was.get("by")) or was.get("by") == plan.subject.user else was.get("by")
        key, data = erased.name_of(release.key), {"by": by, "state": was["state"], "run": "", "step": "", "error": None}
    return None if (key, data) == (release.key, was) else {"key": key, "data": codec.dumps(data)}
