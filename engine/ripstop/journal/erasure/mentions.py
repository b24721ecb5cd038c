"""Reads every table of a tenant for the subject's text, to say where an erasure leaves it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ripstop.journal.encryption.keyring import DamagedPayload
from ripstop.journal.erasure.plan import OF_TENANT, Plan, key_of, some
from ripstop.journal.pruning import PARTS_OF_A_RUN
from ripstop.journal.tables import Table

_COPIES = ("search", "starts")  # of what runs and lanes hold
_UNREAD = ("vector", "terms", "secret")
# By table: what its rows are called, the column that names one, and the fix.
_PLACES = {
    "runs": ("runs", "id", "Remove each with: ripstop erase RUN"),
    "keys": ("keys", "key", "Erase the runs that hold them. See one with: ripstop keys show KEY"),
    "releases": ("releases of keys", "key", "Erase the runs that held those keys."),
    "lanes": ("limits", "name", "Erase again once no run uses them."),
    "schedules": ("schedules", "name", "Change each, or remove it with: ripstop schedules delete NAME"),
    "skips": ("schedules' skipped ticks", "schedule", "Remove the schedules, and erase again."),
    "sessions": ("sessions", "name", "Remove each with: ripstop sessions clear NAME"),
    "turns": ("sessions", "session", "Remove each with: ripstop sessions clear NAME"),
    "memories": ("facts", "id", "Remove each with: ripstop memories forget ID"),
    "ledger": ("ledgers", "ladder", "A ledger keeps who decided, and the cases of runs that are not erased."),
    "tokens": ("tokens", "name", "A token keeps its name, even once it is revoked."),
    "chunks": ("indexes of documents", "index_id", "Change the documents, and index them again."),
}


def remaining(plan: Plan, *, is_done: bool) -> list[str]:
    """Before the plan `is_done`, this passes over the rows that it will remove or blank."""
    if not plan.subject.texts:
        return []
    places, unread = defaultdict[tuple[str, str], dict[str, bool]](dict), []
    for table in Table.__subclasses__():
        name = str(table.__tablename__).removeprefix("ripstop_")
        what, column, fix = _PLACES.get(name, (f"rows of {table.__tablename__}", key_of(table)[-1], ""))
        if name in PARTS_OF_A_RUN or name == "deliveries":
            (what, _, fix), column = _PLACES["runs"], "run_id"
        try:
            for row in _naming(plan, table, name):
                if is_done or not _is_planned(plan, table, name, row):
                    found, id = places[what, fix], str(row[column])
                    found[id] = found.get(id) or plan.subject.is_in(*row.values())
        except DamagedPayload:
            unread.append(f"{table.__tablename__} has a damaged payload, so it was not read to its end.")
    named, lines = " or ".join(plan.subject.texts), []
    for (what, fix), found in places.items():
        if sure := [id for id, is_sure in found.items() if is_sure]:
            lines.append(f"{named} stays in these {what}: {some(sure)}. {fix}")
        if unsure := [id for id, is_sure in found.items() if not is_sure]:
            lines.append(
                f"{named} is part of a longer address or word in these {what}: {some(unsure)}. "
                f"Check that they are not another person's. {fix}"
            )
    return [line.strip() for line in lines] + unread


def _naming(plan: Plan, table: type[Table], name: str) -> Iterator[dict[str, Any]]:
    columns = Table.metadata.tables[str(table.__tablename__)].columns
    if "tenant" in columns:
        where = "coalesce(tenant, '') = :of_tenant" if columns["tenant"].nullable else "tenant = :of_tenant"
    else:
        where = OF_TENANT if name in PARTS_OF_A_RUN else "TRUE"
    if name in _COPIES or (where == "TRUE" and plan.tenant):  # a table with no tenant is the operator's
        return
    texts = [column.name for column in columns if column.type.python_type is str and column.name not in _UNREAD]
    for row in map(vars, plan.rows(table, ", ".join(texts), where)):
        if plan.subject.may_be_in(*row.values()):
            yield row


def _is_planned(plan: Plan, table: type[Table], name: str, row: dict[str, Any]) -> bool:
    run = row["id"] if name == "runs" else row["run_id"] if name in PARTS_OF_A_RUN else None
    is_of_a_copy = name == "entries" and ("ripstop_steps", run, row["step"]) in plan.claimed
    key = (table.__tablename__, *(row[column] for column in key_of(table)))
    has_only_an_id = not plan.subject.may_be_in(*(value for value in row.values() if not plan.covers(value)))
    return run in plan.runs or is_of_a_copy or key in plan.claimed or has_only_an_id
