"""Work that needs code and that no message has brought to a worker: what there is of it, and taking it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ripstop.journal.db.dialect import SetStatement, for_each, record_set
from ripstop.journal.db.transactions import HOLD, Transaction, query, statement
from ripstop.journal.lifecycle import runs, steps
from ripstop.journal.records import Hint
from ripstop.journal.tables import RunRow, StepRow
from ripstop.journal.tables.runs import ASKING, DUE, READY, RUN_ROUTE, RUN_TENANT, STEP_ROUTE, STEP_TENANT, WORKFLOW

MOST_LINES = 32  # of one backlog at a look


class _Source(NamedTuple):
    """A kind of work. One of its indexes is by workflow, route and time. The other is by line and time."""

    table: str
    condition: str
    route: str
    tenant: str
    time: str
    key: str
    hint: str  # the columns that make one
    counting: str = ""  # what else a take sets

    def rows(self, workflow: str) -> str:
        return f"FROM {self.table} WHERE {self.condition} AND {WORKFLOW} = {workflow}"

    def due_in(self, backlog: str) -> str:
        named = f"({WORKFLOW} || ' ' || {self.route})"
        return f"FROM {self.table} WHERE {self.condition} AND {named} = {backlog} AND {self.time} <= {{now}}"

    def backlogs(self, name: str) -> str:
        """A skip scan: a look-up for each workflow of `:names`, and two for each route that has work, however much.

        It finds routes from their newest ends, since PostgreSQL keeps the entries of finished work until a vacuum.
        """
        of_workflow, last = self.rows("routes.flow"), f"ORDER BY {self.route} DESC LIMIT 1"
        first = f"SELECT {self.route} {self.rows('served.key')} {last}"
        following = f"SELECT {self.route} {of_workflow} AND {self.route} < routes.route {last}"
        return f"""
            SELECT * FROM (
                WITH RECURSIVE routes (flow, route) AS (
                    SELECT served.key, ({first}) FROM json_each(:names) AS served
                    UNION ALL SELECT flow, ({following}) FROM routes WHERE route IS NOT NULL)
                SELECT '{name}' AS source, flow, route,
                       {earliest(self.time, f"{of_workflow} AND {self.route} = routes.route")} AS earliest
                FROM routes WHERE route IS NOT NULL) AS {name}"""

    def lines(self, name: str) -> str:
        """A skip scan from tenant to tenant. `:names` has each backlog, after its source, with the tenant to pass."""
        due, in_order = self.due_in("turns.backlog"), f"ORDER BY {self.tenant}, {self.time}"
        return f"""
            SELECT * FROM (
                WITH RECURSIVE turns (backlog, whose, nth) AS (
                    SELECT substr(asked.key, {len(name) + 2}), asked.value, 0 FROM json_each_text(:names) AS asked
                    WHERE substr(asked.key, 1, {len(name)}) = '{name}'
                    UNION ALL
                    SELECT backlog, (SELECT {self.tenant} {due} AND {self.tenant} > whose {in_order} LIMIT 1), nth + 1
                    FROM turns WHERE whose IS NOT NULL AND nth < {MOST_LINES})
                SELECT '{name} ' || backlog AS backlog, whose, nth,
                       (SELECT count(*) FROM (SELECT 1 {due} AND {self.tenant} = whose {in_order} LIMIT :most) AS due)
                           AS length
                FROM turns WHERE nth > 0 AND whose IS NOT NULL) AS {name}"""

    def taking(self) -> SetStatement:
        first = f"""SELECT {self.key} {self.due_in("new.route")} AND {self.tenant} = new.tenant
                    ORDER BY {self.time} LIMIT new.most {{unless_locked}}"""
        rows = record_set("rows", "new", {"route": "text", "tenant": "text", "most": "int"})
        is_next = "id = ANY(ARRAY[run])" if self.table == "ripstop_runs" else "run_id = ANY(ARRAY[run]) AND key = step"
        return SetStatement(f"""
            WITH next AS MATERIALIZED (SELECT chosen.* FROM {rows} CROSS JOIN {for_each(first)})
            UPDATE {self.table} SET {self.time} = {{now}} + {HOLD} {self.counting} FROM next WHERE {is_next}
            RETURNING {self.hint}""")


def earliest(time: str, rows: str) -> str:
    """Not `min`: planned while the index is all but empty, that would read every row, however many there come to be."""
    return f"(SELECT {time} {rows} ORDER BY {time} LIMIT 1)"


_STEP = "run_id AS run, key AS step", ", ".join(steps.HINTED)
_RUN = "id AS run", "id, workflow, queue", ", takes = takes + 1"
SOURCES = {
    "inquiries": _Source("ripstop_steps", ASKING, STEP_ROUTE, STEP_TENANT, "ask_at", *_STEP),
    "runs": _Source("ripstop_runs", DUE, RUN_ROUTE, RUN_TENANT, "due_at", *_RUN),
    "ready": _Source("ripstop_steps", READY, STEP_ROUTE, STEP_TENANT, "due_at", *_STEP),
}
_CLOCK = "SELECT '' AS source, '' AS flow, '' AS route, {now} AS earliest"
_BACKLOGS = " UNION ALL ".join([*(source.backlogs(name) for name, source in SOURCES.items()), _CLOCK])
_LINES = " UNION ALL ".join(source.lines(name) for name, source in SOURCES.items()) + " ORDER BY nth"
_TAKE = {name: source.taking() for name, source in SOURCES.items()}
_RETURN_RUN = f"""UPDATE ripstop_runs SET due_at = :due_at, takes = takes - 1
                  WHERE id = :run AND takes > 0 AND due_at BETWEEN {{now}} AND {{now}} + {HOLD}"""
_RETURN_STEP = """UPDATE ripstop_steps SET due_at = :due_at
                  WHERE run_id = :run AND key = :key AND status = 'ready' AND due_at > {now}"""


class Backlog(NamedTuple):
    """The work on one route of one source."""

    source: str
    workflow: str  # empty for steps that name their queue
    code: str  # a step's handler or a run's version
    queue: str
    priority: str
    stage: str

    @property
    def route(self) -> str:
        return " ".join(self[2:])


class Line(NamedTuple):
    """One tenant's work in a backlog."""

    backlog: Backlog
    tenant: str  # as it is indexed


@dataclass(frozen=True)
class Served:
    """What one worker can do. A workflow is `name@version`; version 0 is for runs that have not started."""

    handlers: list[str]
    workflows: list[str]
    queues: list[str]

    @cached_property
    def names(self) -> str:
        """Of its workflows, and the empty name, as the keys of a JSON object: both databases read that as a table."""
        return json.dumps(dict.fromkeys(["", *(workflow.rpartition("@")[0] for workflow in self.workflows)]))

    def has_code_for(self, backlog: Backlog) -> bool:
        if backlog.source == "runs":
            return f"{backlog.workflow}@{backlog.code}" in self.workflows
        return backlog.code in self.handlers

    def among(self, backlogs: Mapping[Backlog, float]) -> dict[Backlog, float]:
        return {it: at for it, at in backlogs.items() if it.queue in self.queues and self.has_code_for(it)}


@query
def find(tx: Transaction, served: Served) -> tuple[dict[Backlog, float], float]:
    """The backlogs of this worker's workflows and of steps that name their queue, and the time.

    Each has its earliest due time, which may be yet to come. The oldest is first.
    """
    rows = sorted(tx.all(dict, _BACKLOGS, names=served.names), key=lambda row: row["earliest"])
    found = {
        Backlog(row["source"], row["flow"], *row["route"].rsplit(" ", 3)): row["earliest"]
        for row in rows
        if row["source"]
    }
    return found, next(row["earliest"] for row in rows if not row["source"])


@query
def lines(tx: Transaction, after: Mapping[Backlog, str], most: int) -> dict[Line, int]:
    """Of each backlog, the next lines `after` a tenant that have work due, and how much, counted as far as `most`."""
    named = {" ".join(backlog): backlog for backlog in after}
    rows = tx.all(dict, _LINES, names=json.dumps({name: after[it] for name, it in named.items()}), most=most)
    return {Line(named[row["backlog"]], row["whose"]): row["length"] for row in rows}


@statement
def take(tx: Transaction, source: str, shares: Iterable[tuple[Line, int]]) -> list[Hint]:
    """So much of the oldest work in each line of a source. Other workers leave it alone for a while."""
    rows = [{"route": " ".join(line.backlog[1:]), "tenant": line.tenant, "most": most} for line, most in shares]
    if source == "runs":
        return [runs.hint(row) for row in tx.run_set(RunRow, _TAKE[source], rows)]
    return [steps.hint(row)._replace(inquiry=source == "inquiries") for row in tx.run_set(StepRow, _TAKE[source], rows)]


@statement
def give_back(tx: Transaction, hints: Sequence[Hint], due_at: float) -> None:
    """Undo the take of work that has not begun. An early `due_at` makes it first in line again.

    An inquiry comes due again by itself.
    """
    for hint in hints:
        tx.run(_RETURN_STEP if hint.step else _RETURN_RUN, run=hint.run, key=hint.step, due_at=due_at)
