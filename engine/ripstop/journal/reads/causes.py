"""Whether a person may have caused a step. Over HTTP, they then do not decide it, resolve it or release its key."""

from collections import defaultdict
from typing import Literal, NamedTuple

from ripstop.journal.db.transactions import Transaction, query
from ripstop.journal.reads.inbox import Waiting
from ripstop.kernel.decisions import folded

Cause = Literal["starter", "user", "signaller"]

# `sent` carries a person's signals up to every ancestor, and `line` pairs each wanted run with its own. Where they
# meet, the two runs are of one family. A signal lapses once the generation that took it, or that started the child
# which did, has been continued. So the cost follows the person's signals, and not the size of a family.
_SPANS = """
    WITH RECURSIVE sent (id, parent_id, parent_step, since, lapse) AS (
        SELECT runs.id, parent_id, parent_step, min(sent_at), CASE WHEN seq <= start_seq THEN began_at END
        FROM ripstop_signals JOIN ripstop_runs AS runs ON runs.id = run_id WHERE sent_by = :sent_by GROUP BY 1, 2, 3, 5
        UNION SELECT up.id, up.parent_id, up.parent_step, since, coalesce(lapse, (
            SELECT up.began_at FROM ripstop_steps
            WHERE run_id = up.id AND key = sent.parent_step AND position <= up.start_position))
        FROM sent JOIN ripstop_runs AS up ON up.id = sent.parent_id
    ), line (run, id, parent_id) AS (
        SELECT id, id, parent_id FROM ripstop_runs
        WHERE id IN %s AND EXISTS (SELECT 1 FROM ripstop_signals WHERE sent_by = :sent_by)
        UNION SELECT run, up.id, up.parent_id FROM line JOIN ripstop_runs AS up ON up.id = line.parent_id)
    SELECT run, since, lapse
    FROM line JOIN (SELECT id, min(since) AS since, lapse FROM sent GROUP BY id, lapse) AS met ON met.id = line.id"""
_WAITING_RUNS = "(SELECT run_id FROM ripstop_steps WHERE status IN ('held', 'in_doubt'))"
_ASKED = """
    SELECT run_id, steps.created_at, started_by, user_id, for_user
    FROM ripstop_steps AS steps JOIN ripstop_runs ON id = run_id WHERE run_id = :run AND key = :key"""


class Asked(NamedTuple):
    """When a step was asked for, and by and for whom."""

    run_id: str
    created_at: float
    started_by: str | None
    user_id: str | None
    for_user: str | None


class _Span(NamedTuple):
    """The time in which a signal may lead to steps of `run`."""

    run: str
    since: float
    lapse: float | None


class Causes:
    """What one person has set going."""

    def __init__(self, person: str, spans: list[_Span]) -> None:
        self._person = folded(person)
        self._spans: dict[str, list[_Span]] = defaultdict(list)
        for span in spans:
            self._spans[span.run].append(span)

    def of(self, step: Asked | Waiting) -> Cause | None:
        if step.started_by and folded(step.started_by) == self._person:
            return "starter"
        for user in (step.user_id, step.for_user):
            if user and folded(user) == self._person:
                return "user"
        for _, since, lapse in self._spans.get(step.run_id, ()):
            if since <= step.created_at and (lapse is None or step.created_at < lapse):
                return "signaller"
        return None


def _read(tx: Transaction, person: str, runs: list[str] | None) -> Causes:
    """For the steps of these runs or, with None, of all that wait for a person."""
    sql = _SPANS % (_WAITING_RUNS if runs is None else ":runs")
    return Causes(person, tx.all(_Span, sql, sent_by=folded(person), runs=runs))


def of_step(tx: Transaction, person: str, run: str, key: str, tenant: str | None = None) -> Cause | None:
    """Give `tenant` for a run that may have been pruned, since its id may be another's by now."""
    sql = _ASKED + ("" if tenant is None else " AND tenant = :tenant")
    step = tx.first(Asked, sql, run=run, key=key, tenant=tenant)
    return None if step is None else _read(tx, person, [run]).of(step)


read, read_one = query(_read), query(of_step)
