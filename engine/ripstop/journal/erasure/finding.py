"""Finds the runs of an erasure's subject, with their families, and says which of them cannot be erased yet."""

from collections.abc import Collection, Sequence
from typing import Any

from ripstop.errors import NotFound
from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.erasure.plan import OF_TENANT, Plan, some
from ripstop.journal.tables import LabelRow, RunRow, StepRow
from ripstop.kernel import codec
from ripstop.kernel.decisions import folded

COLUMNS = "id, workflow, status, parent_id, parent_step, forked_from, start_position, created_at, ended_at"
RUNS = f"SELECT {COLUMNS} FROM ripstop_runs WHERE id IN :ids AND tenant = :of_tenant"
OFFSPRING = " UNION ALL ".join(
    f"SELECT {COLUMNS} FROM ripstop_runs WHERE {link} IN :ids AND tenant = :of_tenant"
    for link in ("parent_id", "forked_from")
)
_UNSETTLED = """
    SELECT run_id, key FROM ripstop_steps WHERE run_id IN :ids AND seq IS NULL AND kind NOT IN ('patch', 'note')"""
_LABELLED = "SELECT run_id FROM ripstop_labels WHERE name = :name AND value = :value"
_TENANTS = "SELECT DISTINCT tenant FROM ripstop_runs WHERE id IN :ids"

# A feature's table with `tenant`, `user_id` and `run`, and its column for when that run was there, if it has one.
UserTable = tuple[str, str | None]


def find(plan: Plan, user_tables: Sequence[UserTable]) -> None:
    """Fill in `runs` and `pruned`. Raises NotFound for a user or label that is only known in another spelling."""
    subject = plan.subject
    if subject.run:
        _add(plan, {subject.run: None})
    elif subject.user:
        _find_by_user(plan, subject.user, user_tables)
    else:
        _find_by_labels(plan)
    _add_families(plan)
    if going := [f"{run.id} ({run.status})" for run in plan.runs.values() if run.ended_at is None]:
        plan.obstacles.append(
            f"These runs have not ended: {some(going)}. Let them end, or stop each with: ripstop cancel RUN"
        )
    ended = [run.id for run in plan.runs.values() if run.ended_at is not None]
    if unknown := [f"{step.key} of run {step.run_id}" for step in plan.among(StepRow, _UNSETTLED, ended)]:
        plan.obstacles.append(
            f"The outcome of these steps is not known yet: {some(unknown)}. "
            "Wait for them, or settle each with: ripstop resolve RUN STEP"
        )


def matching(plan: Plan) -> list[str]:
    """The runs that were started with the subject's user or labels."""
    if plan.subject.user:
        return [
            run.id for run in plan.rows(RunRow, "", "tenant = :of_tenant AND user_id = :user", user=plan.subject.user)
        ]
    return sorted(plan.existing(_labelled(plan))) if plan.subject.labels else []


def _labelled(plan: Plan) -> set[str]:
    read, labels = query(Transaction.column), plan.subject.labels.items()
    return set.intersection(*({*read(plan.journal, str, _LABELLED, name=name, value=value)} for name, value in labels))


def _find_by_labels(plan: Plan) -> None:
    _add(plan, dict.fromkeys(matching(plan)))
    read, near = query(Transaction.all), []
    for name in query(Transaction.column)(plan.journal, str, "SELECT DISTINCT name FROM ripstop_labels"):
        for typed in (each for each in plan.subject.labels.items() if folded(each[0]) == folded(name)):
            sql = f"SELECT DISTINCT value FROM ripstop_labels WHERE name = :name AND {OF_TENANT}"
            values = [row.value for row in read(plan.journal, LabelRow, sql, name=name, of_tenant=plan.tenant)]
            near += [f"{name}={it}" for it in values if folded(it) == folded(typed[1]) and (name, it) != typed]
    _tell_of_near(plan, "label", near)
    _tell_of_tenants(plan, {run.tenant for run in plan.among(RunRow, _TENANTS, _labelled(plan))})


def _find_by_user(plan: Plan, user: str, user_tables: Sequence[UserTable]) -> None:
    found: dict[str, float | None] = dict.fromkeys(matching(plan))
    read, known, tenants = query(Transaction.all), set[str](), set[str]()
    for step in plan.rows(StepRow, "input, result", f"kind = 'agent' AND {OF_TENANT}"):
        known |= (users := _users_of(step))
        if user in users:
            found[step.run_id] = None
    for table, time in user_tables:
        sql = f"""SELECT run, {f"max({time})" if time else "NULL"} AS at FROM {table}
                  WHERE tenant = :tenant AND user_id = :user AND run <> '' GROUP BY run"""
        found = {row["run"]: row["at"] for row in read(plan.journal, dict, sql, tenant=plan.tenant, user=user)} | found
    for table in ("ripstop_runs", *(table for table, _ in user_tables)):
        sql = (
            f"SELECT DISTINCT tenant, user_id FROM {table} WHERE user_id = :user OR tenant = :tenant AND user_id <> ''"
        )
        for row in read(plan.journal, dict, sql, tenant=plan.tenant, user=user):
            if row["tenant"] == plan.tenant:
                known.add(row["user_id"])
            else:
                tenants.add(row["tenant"])
    _add(plan, found)
    _tell_of_near(plan, "user", [each for each in known if each != user and folded(each) == folded(user)])
    _tell_of_tenants(plan, tenants)


def _users_of(setup: StepRow) -> set[str]:
    """Whom a conversation was for. A script may name the user of a memory apart from the conversation's."""

    def member(value: Any, name: str) -> Any:
        return value.get(name) if isinstance(value, dict) else None

    task, pinned = codec.loads(setup.input), codec.loads(setup.result)
    users = [member(each, "user") for each in (task, pinned, member(pinned, "memory"))]
    return {each for each in users if isinstance(each, str)}


def _tell_of_near(plan: Plan, what: str, near: list[str]) -> None:
    """Ids that differ only in case are different people in some systems, so none is erased for another."""
    if not near:
        return
    named = some([repr(each) for each in sorted(near)])
    if not plan.ids:
        raise NotFound(f"No run has this {what}, as it is typed. Did you mean {named}?")
    plan.left.append(f"The {what} {named} differs only in case or spaces, and stays. Erase it too if it is the same.")


def _tell_of_tenants(plan: Plan, tenants: set[str]) -> None:
    if not plan.tenant and (others := sorted(tenants - {""})):
        plan.left.append(f"These tenants have matches of their own, which stay: {some(others)}. Name each in turn.")


def _add(plan: Plan, seen_at: dict[str, float | None]) -> list[str]:
    """A run that is younger than the row that names it has only taken the id of a pruned one. Gives the new ids."""
    rows = {run.id: run for run in plan.among(RunRow, RUNS, [id for id in seen_at if not plan.covers(id)])}
    added = []
    for id, at in seen_at.items():
        if plan.covers(id) or (id in rows and at is not None and rows[id].created_at > at):
            continue
        if id in rows:
            plan.runs[id] = rows[id]
        else:
            plan.pruned.add(id)
        added.append(id)
    return added


def _add_families(plan: Plan) -> None:
    """A fork's source has the same inputs, and its next fork or retry must count what the fork did. So it goes too."""
    newest = plan.ids
    while newest:
        forks = [run for id in newest if (run := plan.runs.get(id)) and run.forked_from]
        later = offspring(plan, newest, plan.among(RunRow, OFFSPRING, newest))
        plan.runs.update({run.id: run for run in later})
        newest = [run.id for run in later] + _add(plan, {run.forked_from or "": run.created_at for run in forks})


def offspring(plan: Plan, ids: Collection[str], found: list[RunRow]) -> list[RunRow]:
    """Those that the plan lacks, and that came from these very runs and not from earlier ones with their ids."""
    wanted = set(ids)

    def came_from(run: RunRow, id: str | None) -> bool:
        return id in wanted and (id not in plan.runs or plan.runs[id].created_at <= run.created_at)

    new = [run for run in found if not plan.covers(run.id)]
    return [run for run in new if came_from(run, run.parent_id) or came_from(run, run.forked_from)]
