"""Checks a request to erase, and says what came of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ripstop.client import filters
from ripstop.client.connection import Connection, person
from ripstop.client.info import _Info
from ripstop.errors import Conflict, InvalidValue, NotFound
from ripstop.journal.erasure import erasing
from ripstop.journal.erasure.plan import Plan, some
from ripstop.journal.erasure.subject import Subject
from ripstop.journal.reads import views
from ripstop.kernel.names import check_label, check_labels


@dataclass(frozen=True)
class Erasure(_Info):
    """What was erased or, in a dry run, would be. `counts` has the rows of each kind.

    `copies` are steps of other runs. `left` says what stays or could not be looked for, and what to do about it.
    Only a dry run has `obstacles`: any one makes the erasure raise Conflict.
    """

    of: Literal["run", "user", "labels"]
    tenant: str | None
    dry_run: bool
    counts: dict[str, int]
    runs: list[str]
    keys: list[str]
    sessions: list[str]
    copies: list[str]
    left: list[str]
    obstacles: list[str]


def erase(
    connection: Connection,
    run: str | None,
    user: str | None,
    labels: Mapping[str, str] | None,
    by: str | None,
    dry_run: bool,
    agreed: Collection[str] | None = None,
) -> Erasure:
    """With the runs that a person has `agreed` to, it refuses to erase any other."""
    from ripstop.features import ERASERS

    subject, tenant = _subject(run, user, labels), connection.tenant or ""
    if subject.run and (row := views.run(connection.journal, subject.run, connection.reader)):
        tenant = row.tenant
    erasure = erasing.Erasure(connection.journal, tenant, subject, person(by), ERASERS)
    plan = erasure.plan
    if subject.run and not plan.counts:
        raise NotFound(f"There is no run {subject.run!r}, and nothing is stored about it. List them with: ripstop runs")
    if agreed is not None and (more := sorted(plan.runs.keys() - agreed)):
        raise Conflict(f"Nothing was erased. These runs came after the listing: {some(more)}. Erase again.")
    left = erasure.preview() if dry_run else erasure.carry_out()
    listed = {kind: plan.listed[kind] for kind in ("keys", "sessions", "copies")}
    counts, left = dict(sorted(plan.counts.items())), left + _limits_of_search(plan)
    kind: Any = subject.kind
    return Erasure(kind, tenant or None, dry_run, counts, [*plan.runs], **listed, left=left, obstacles=plan.obstacles)


def _subject(run: str | None, user: str | None, labels: Mapping[str, str] | None) -> Subject:
    if [run, user, labels].count(None) != 2:
        raise InvalidValue("Name exactly one of a run, a user and labels to erase.")
    if labels is not None and not check_labels(labels):
        raise InvalidValue('labels is empty, which would match every run. Give at least one, as in {"order": "81"}.')
    id = None if run is None else check_label(run, "A run's id")
    return Subject(id, filters.user(user), check_labels(labels or {}))


def _limits_of_search(plan: Plan) -> list[str]:
    subject = plan.subject
    if subject.texts:
        return []
    if subject.user:
        return [f"Other rows were not searched for {subject.user!r}, since so plain an id may be anything else's too."]
    lost = " Pruned runs have lost their labels, so their keys, turns and facts were not found." * bool(subject.labels)
    return [f"Other rows were not searched for the same values. Only a user's id or an address is searched for.{lost}"]
