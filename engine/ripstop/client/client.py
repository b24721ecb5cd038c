"""The client."""

import secrets
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar, Unpack, overload

from ripstop.base.durations import Duration, age
from ripstop.client import erasing, exporting, filters, keys, overview
from ripstop.client.agents import Agents
from ripstop.client.approval_info import ApprovalInfo
from ripstop.client.bulk import Bulk
from ripstop.client.connection import Connection, check_comment, person
from ripstop.client.input_validation import fit
from ripstop.client.keys import KeyInfo
from ripstop.client.knowledge import KnowledgeIndexes
from ripstop.client.ladders import Ladders
from ripstop.client.overview import Overview
from ripstop.client.run import Run
from ripstop.client.run_query import RunList, RunQuery
from ripstop.client.schedules import Pruned, ScheduleInfo, SkippedTicks, skipped_ticks
from ripstop.client.session_info import MemoryInfo, SessionInfo, TurnInfo
from ripstop.client.starting import StartOptions, new_run
from ripstop.client.tools import Tools
from ripstop.errors import InvalidValue, NotFound
from ripstop.journal import pruning
from ripstop.journal.lifecycle import approvals, runs
from ripstop.journal.lifecycle.approvals import HumanDecision, Verdict
from ripstop.journal.reads import views
from ripstop.journal.schedules import schedules
from ripstop.journal.tables import StepRow
from ripstop.kernel.names import check_label, check_name
from ripstop.kernel.schedules import Schedule, ScheduleOptions
from ripstop.kernel.shapes import Packed
from ripstop.kernel.signatures import pack_unchecked
from ripstop.kernel.workflows import Workflow, check_inputs
from ripstop.memory import store as memory_store
from ripstop.sessions import store as session_store
from ripstop.settings import Settings

R = TypeVar("R")


class Client:
    """Whoever has the database's URL is an operator: a client records `by`, and checks no role.

    With a `tenant`, it starts runs for that tenant and sees no others. `name` chooses among the apps of a journal.
    """

    def __init__(
        self,
        database_url: str | None = None,
        broker_url: str | None = None,
        *,
        tenant: str | None = None,
        name: str | None = None,
    ) -> None:
        self._connection = Connection(
            Settings.load(database_url=database_url, broker_url=broker_url, app_name=name), tenant
        )

    @classmethod
    def from_settings(cls, settings: Settings, *, tenant: str | None = None) -> Self:
        return cls._from_connection(Connection(settings, tenant))

    @classmethod
    def _from_connection(cls, connection: Connection) -> Self:
        client = cls.__new__(cls)
        client._connection = connection
        return client

    @overload
    def start(
        self, workflow: Workflow[R], inputs: Mapping[str, Any] | None = ..., **options: Unpack[StartOptions]
    ) -> Run[R]: ...
    @overload
    def start(
        self, workflow: str, inputs: Mapping[str, Any] | None = ..., **options: Unpack[StartOptions]
    ) -> Run[Any]: ...
    def start(
        self, workflow: Workflow[Any] | str, inputs: Mapping[str, Any] | None = None, **options: Unpack[StartOptions]
    ) -> Run[Any]:
        """Queue a run. The same `id` again gives the same run; with other inputs, it raises Conflict.

        A name starts the newest version that the worker has. A definition starts that version, and types the result.
        With `stream`, the run's tokens are kept for its first `events()`, so that none is missed.
        """
        new = new_run(self._connection, workflow, inputs, options)
        run: Run[Any] = Run(
            self._connection, new.id, workflow.signature.result if isinstance(workflow, Workflow) else None
        )
        if options.get("stream"):
            weakref.finalize(run, self._connection.broker.relay.reserve(new.id))
        runs.create(self._connection.journal, new)
        return run

    def get(self, id: str) -> Run[Any]:
        """Raises NotFound."""
        return Run(self._connection, self._connection.run(id).id)

    def runs(
        self,
        status: str | Sequence[str] | None = None,
        *,
        workflow: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
        tenant: str | None = None,
        since: datetime | timedelta | str | None = None,
        until: datetime | timedelta | str | None = None,
        prefix: str | None = None,
        search: str | None = None,
        user: str | None = None,
        error: str | None = None,
        failed_tool: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> RunList:
        """The runs that match every filter, newest first. For the next page, pass the last run's id as `after`.

        `since` and `until` bound when a run was created: each is a time, or a duration before now.
        `search` is a part of an id, a workflow's name, a user or a label, or words of the inputs and business keys.
        `error` is the id of a group of failures in `overview()`. `failed_tool` finds the runs that succeeded although
        that tool failed.
        """
        return RunQuery(
            self._connection,
            status,
            workflow=workflow,
            labels=labels,
            parent=parent,
            tenant=tenant,
            since=since,
            until=until,
            prefix=prefix,
            search=search,
            user=user,
            error=error,
            failed_tool=failed_tool,
        ).page(after, limit)

    def export(
        self,
        runs: str | Sequence[str] | None = None,
        *,
        since: datetime | timedelta | str | None = None,
        status: str | Sequence[str] | None = None,
        workflow: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """The audit trail as flat records of JSON values, oldest run first, read as it is iterated.

        `runs` come with their descendants. `since` is a time, or a duration before now. It keeps the runs that were
        open or had news then or later. Released keys, erasures and skipped ticks follow the runs.
        """
        return exporting.records(self._connection, runs, since, status, workflow)

    def overview(self, *, since: datetime | timedelta | str | None = None) -> Overview:
        """What needs attention. `since` bounds the runs that are counted, but not the backlog."""
        return overview.read(self._connection, since)

    def metrics(self) -> str:
        """The journal's figures in Prometheus's text format."""
        from ripstop.client.metrics import scrape

        return scrape(self._connection.journal, self._connection.tenant)

    def approvals(
        self, run: str | None = None, *, roles: Sequence[str] | None = None, after: str | None = None, limit: int = 1000
    ) -> list[ApprovalInfo]:
        """Open approvals and questions, oldest first. With `roles`, only those that such a person may decide.

        For the next page, pass the last one's id as `after`.
        """
        rows = views.open_approvals(
            self._connection.journal,
            reader=self._connection.reader,
            run=None if run is None else check_label(run, "A run's id"),
            roles=[roles] if isinstance(roles, str) else roles,
            after=None if after is None else self._approval_row(after),
            limit=filters.page(limit),
        )
        return [ApprovalInfo.of(row) for row in rows]

    def approval(self, id: str) -> ApprovalInfo:
        """An approval or question, open or not. Raises NotFound."""
        return ApprovalInfo.of(self._approval_row(id))

    def approve(
        self,
        id: str,
        *,
        by: str,
        edit: Mapping[str, Any] | None = None,
        comment: str | None = None,
        revision: str | None = None,
        anonymous: bool = False,
    ) -> None:
        """Approve a held step, with `edit` in place of some of its editable arguments. It runs once enough have.

        With the `revision` that the person saw, it raises Conflict if another approver has edited the call since.
        An `anonymous` approval, whose `by` names no person, is refused where several approvers may be needed.
        Like `reject` and `answer`, it may raise AlreadyDecided, Expired, InvalidValue or NotFound, changing nothing.
        """
        if edit is not None and not isinstance(edit, Mapping):
            raise InvalidValue(f"An edit maps arguments to new values, and {edit!r:.80} does not.")
        limit = self._connection.settings.max_payload
        plain, types = Packed.of(pack_unchecked(edit, "The edit", limit) if edit else None)
        self._decide(id, "approve", by, comment, edit=plain, types=types, revision=revision, anonymous=anonymous)

    def reject(self, id: str, *, by: str, comment: str | None = None, revision: str | None = None) -> None:
        """Refuse a held step or a question. The workflow gets Rejected; an agent is told, with the comment."""
        self._decide(id, "reject", by, comment, revision=revision)

    def answer(self, id: str, value: Any, *, by: str, comment: str | None = None) -> None:
        """Answer a question."""
        plain, types = self._connection.pack(value, "The answer")
        self._decide(id, "answer", by, comment, value=plain, types=types)

    def key(self, key: str) -> KeyInfo:
        """What one of this tenant's business keys holds, and who has released it. Raises NotFound."""
        return keys.describe(self._connection, key)

    def release_key(
        self, key: str, *, by: str | None = None, comment: str | None = None, id: str | None = None
    ) -> KeyInfo:
        """Free a business key whose effect was undone, so that the next call with it runs.

        Raises NotFound, or Conflict if a call is using it or it is free already. The same `id` again does nothing.
        """
        return keys.release(self._connection, key, by, comment, id)

    def schedule(
        self,
        name: str,
        workflow: Workflow[Any] | str,
        inputs: Mapping[str, Any] | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> ScheduleInfo:
        """Create a schedule, or replace the one of that name. Raises Conflict if the workers' code declares it."""
        made = Schedule.checked(name, workflow, check_inputs(inputs), options, self._connection.settings.max_payload)
        schedules.store(self._connection.journal, self._connection.tenant or "", made)
        return self._schedule(name)

    def schedules(self) -> list[ScheduleInfo]:
        return [ScheduleInfo.of(row) for row in schedules.listed(self._connection.journal, self._connection.tenant)]

    def skipped_ticks(
        self, name: str | None = None, *, since: datetime | timedelta | str | None = None
    ) -> list[SkippedTicks]:
        """The ticks that started no run, of one schedule or of all, by schedule and oldest first."""
        return list(skipped_ticks(self._connection, name, since))

    def pause_schedule(self, name: str) -> ScheduleInfo:
        """Start no more runs until it is resumed, whatever is restarted or deployed meanwhile."""
        schedules.set_paused(self._connection.journal, *self._schedule_key(name), True)
        return self._schedule(name)

    def resume_schedule(self, name: str) -> ScheduleInfo:
        """Go on from the next tick. Those of the pause are skipped."""
        schedules.set_paused(self._connection.journal, *self._schedule_key(name), False)
        return self._schedule(name)

    def trigger_schedule(self, name: str) -> Run[Any]:
        """Start a run now. Raises Conflict if the last one is open and the schedule allows no overlap."""
        id = f"{name}-{secrets.token_hex(8)}"
        schedules.trigger(self._connection.journal, *self._schedule_key(name), id)
        return Run(self._connection, id)

    def delete_schedule(self, name: str) -> ScheduleInfo:
        """Remove a schedule, and give it as it was. Its runs go on."""
        schedule = self._schedule(name)
        schedules.delete(self._connection.journal, *self._schedule_key(name))
        return schedule

    def sessions(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        after: str | None = None,
        after_user: str | None = None,
        limit: int = 100,
    ) -> list[SessionInfo]:
        """This tenant's sessions, by name. For the next page, pass the last name as `after`, and its `after_user`."""
        journal, tenant = self._connection.journal, self._connection.tenant or ""
        last = session_store.checked(after) if after else "", filters.user(after_user or user) or ""
        return [
            SessionInfo.of(row)
            for row in session_store.listed(
                journal, tenant, filters.agent(agent), filters.user(user), last, filters.page(limit)
            )
        ]

    def session(self, name: str, *, user: str | None = None) -> SessionInfo:
        """Raises NotFound."""
        return SessionInfo.of(session_store.find(self._connection.journal, *self._session_key(name, user)))

    def session_turns(self, name: str, *, user: str | None = None, limit: int = 100) -> list[TurnInfo]:
        """A session's newest turns with their messages, oldest first. Raises NotFound."""
        turns, (tenant, name, user) = self.session(name, user=user).turns, self._session_key(name, user)
        rows = session_store.newest_turns(self._connection.journal, tenant, name, turns, filters.page(limit), user)
        return [TurnInfo.of(row) for row in rows]

    def clear_session(self, name: str, *, user: str | None = None) -> int:
        """Remove a session, if there is one, and give the number of its turns. Raises Conflict while a turn is open."""
        return session_store.clear(self._connection.journal, *self._session_key(name, user))

    def memories(
        self, *, user: str | None = None, agent: str | None = None, after: str | None = None, limit: int = 1000
    ) -> list[MemoryInfo]:
        """The facts that agents have saved in this tenant, by id. For the next page, pass the last id as `after`."""
        journal, tenant = self._connection.journal, self._connection.tenant or ""
        last = check_label(after, "after") if after else ""
        rows = memory_store.listed(journal, tenant, filters.user(user), filters.agent(agent), last, filters.page(limit))
        return [MemoryInfo.of(row) for row in rows]

    def forget_memory(self, id: str) -> None:
        """Remove one fact. Copies stay in the runs and sessions that held it. Raises NotFound."""
        id = check_label(id, "A fact's id").lower()
        if not memory_store.forget(self._connection.journal, self._connection.tenant or "", id):
            raise NotFound(f"There is no fact {id!r}. List them with: ripstop memories")

    def forget_memories(self, *, user: str, agent: str | None = None) -> int:
        """Remove all facts about a user, or those that one agent has, and give their number."""
        journal, tenant = self._connection.journal, self._connection.tenant or ""
        return memory_store.forget_user(journal, tenant, check_label(user, "A user's id"), filters.agent(agent))

    @property
    def bulk(self) -> Bulk:
        """Operations on every run that matches a filter."""
        return Bulk(self._connection)

    @property
    def knowledge(self) -> KnowledgeIndexes:
        """The indexes of folders of documents."""
        return KnowledgeIndexes(self._connection)

    @property
    def ladders(self) -> Ladders:
        """The rungs and ledgers of decisions."""
        return Ladders(self._connection)

    @property
    def agents(self) -> Agents:
        """The agents that were made from descriptions."""
        return Agents(self._connection)

    @property
    def tools(self) -> Tools:
        """The catalogue that their tools are chosen from."""
        return Tools(self._connection)

    def prune(self, older_than: Duration, *, dry_run: bool = False) -> Pruned:
        """Remove the runs that ended this long ago or earlier and that nothing needs, and expired business keys."""
        journal, tenant = self._connection.journal, self._connection.tenant
        counts = sum(pruning.batches(journal, age(older_than, "The age"), tenant, dry_run=dry_run), Counter[str]())
        del counts["search"]  # an index, and nothing that the user stored
        return Pruned(**counts, records=self.ladders.prune(dry_run=dry_run))

    def erase(
        self,
        *,
        run: str | None = None,
        user: str | None = None,
        labels: Mapping[str, str] | None = None,
        by: str | None = None,
        dry_run: bool = False,
    ) -> erasing.Erasure:
        """Remove all that is stored about a run, a user, or the runs with these labels. Open runs raise Conflict."""
        return erasing.erase(self._connection, run, user, labels, by, dry_run)

    def _session_key(self, name: str, user: str | None) -> tuple[str, str, str]:
        return self._connection.tenant or "", session_store.checked(name), filters.user(user) or ""

    def _schedule(self, name: str) -> ScheduleInfo:
        return ScheduleInfo.of(schedules.find(self._connection.journal, *self._schedule_key(name)))

    def _schedule_key(self, name: str) -> tuple[str, str]:
        return self._connection.tenant or "", check_name(name, "A schedule's name")

    def _approval_row(self, id: str) -> StepRow:
        id = check_label(id, "An approval's id").lower()
        if (row := views.approval(self._connection.journal, id, self._connection.reader)) is None:
            raise NotFound(f"There is no approval {id!r}. List the open ones with: ripstop approvals")
        return row

    def _decide(self, id: str, verdict: Verdict, by: str, comment: str | None, **given: Any) -> None:
        decision = HumanDecision(verdict, person(by), check_comment(comment), **given)
        id = check_label(id, "An approval's id").lower()
        approvals.decide(self._connection.journal, id, self._connection.tenant, decision, fit)
