"""Makes, finds and runs stored agents."""

import logging
import weakref
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from ripstop.client.connection import Connection
from ripstop.client.info import _Info, moment
from ripstop.client.knowledge import KnowledgeIndexes
from ripstop.client.run import Run
from ripstop.client.starting import StartOptions, new_run
from ripstop.client.starting import run_id as _run_id
from ripstop.client.tools import Tools, _entries
from ripstop.errors import Conflict, InvalidValue, NotFound, suggestion
from ripstop.factory import WORKFLOW, catalogue, classifying, needs, store
from ripstop.factory.drafting import draft
from ripstop.factory.records import Definition
from ripstop.factory.selection import SELECTIONS, select
from ripstop.factory.tables import AgentRow
from ripstop.kernel import codec
from ripstop.kernel.names import check_label
from ripstop.kernel.workflows import OVERRIDES, Overrides

_LONGEST_DESCRIPTION = 4000
_USUAL_TOOLS = {"static": 8, "dynamic": 20}
_MOST_TOOLS, _MOST_TURNS, _LONGEST_PAGE = 100, 1000, 10_000
_DELETED = {"active": False, "deleted": True, "all": None}  # by status
log = logging.getLogger("ripstop.client")


@dataclass(frozen=True)
class AgentInfo(_Info):
    """Each of `tools` has the reason for it. `notes` says what was not as asked, such as a need that has no tool."""

    id: str
    name: str
    description: str
    owner: str | None
    tenant: str | None
    status: str
    kind: str
    selection: str
    permissions: list[str]
    tools: list[dict[str, str]]
    notes: list[str]
    created_at: datetime

    @classmethod
    def of(cls, row: AgentRow) -> Self:
        shown = {name: value for name, value in codec.loads(row.definition).items() if name in cls.__annotations__}
        status = "active" if row.deleted_at is None else "deleted"
        return cls(
            **shown, owner=row.owner, tenant=row.tenant or None, status=status, created_at=moment(row.created_at)
        )


class Agents:
    """An agent is given by its id, or by its name if no other has that. A client with no tenant sees every tenant's."""

    def __init__(self, connection: Connection, owner: str | None = None) -> None:
        self._connection, self._journal, self._owner = connection, connection.journal, owner

    def of(self, owner: str) -> "Agents":
        """The same methods for one owner, to whom any other agent does not exist."""
        return Agents(self._connection, self._whose(check_label(owner, "owner")))

    def create(
        self,
        name: str,
        description: str,
        *,
        owner: str | None = None,
        kind: str = "static",
        selection: str | None = None,
        model: str | None = None,
        max_tools: int | None = None,
        knowledge: Sequence[str] = (),
    ) -> tuple[AgentInfo, bool]:
        """An agent for `description`, and whether it is new: an owner's same tools give the existing agent.

        Raises InvalidValue if no tool matches, and Conflict if the catalogue is empty.
        """
        name, owner, model = check_label(name, "An agent's name"), self._whose(owner), _label(model, "model")
        if not isinstance(description, str) or not 0 < len(description := description.strip()) <= _LONGEST_DESCRIPTION:
            raise InvalidValue(f"Describe what the agent is for, in 1 to {_LONGEST_DESCRIPTION:,} characters.")
        kind, selection = _one_of(kind, _USUAL_TOOLS, "kind"), _one_of(selection or "hybrid", SELECTIONS, "selection")
        most = _USUAL_TOOLS[kind] if max_tools is None else _count(max_tools, _MOST_TOOLS, "max_tools")
        bases = self._indexed([knowledge] if isinstance(knowledge, str) else knowledge)

        servers = Tools(self._connection)._current()
        down = [f"Server {row.id} is down. {codec.loads(row.problem)}" for row in servers if row.problem]
        if not (entries := [entry for row in servers for entry in _entries(row)]):
            empty = "The catalogue has no tools. Give MCP or REST servers as a source, as in: ripstop worker mcp.json"
            raise Conflict(" ".join(["The catalogue has no tools.", *down]) if down else empty)
        reading = needs.read(description, classifying.own_verbs(entries))
        selected = select(description, reading, entries, catalogue.examples(self._journal), selection, model, most)
        if not selected.tools:
            known = ", ".join(sorted({entry["category"] for entry in entries}))
            problem = f"No tool matches {description!r:.200}, so no agent was created. There are tools for: {known}."
            raise InvalidValue(" ".join([problem, *down]))
        selected.notes += down

        definition = draft(name, description, reading, selected, kind=kind, model=model, knowledge=bases)
        row = store.create(
            self._journal,
            id=definition["id"],
            tenant=self._connection.tenant or "",
            name=name,
            owner=owner,
            tools_digest=codec.digest([sorted(tool["id"] for tool in selected.tools), bases]),
            definition=codec.dumps(self._connection.pack(definition, "The description").plain),
        )
        return AgentInfo.of(row), row.id == definition["id"]

    def get(self, id: str) -> AgentInfo:
        """Raises NotFound, also for one that was deleted."""
        return AgentInfo.of(self._find(id))

    def config(self, id: str) -> dict[str, Any]:
        """All that was derived from the description."""
        return dict(codec.loads(self._find(id).definition))

    def delete(self, id: str) -> AgentInfo:
        """Start no more runs of it, forget its memories and free its tools for another agent. Its open runs go on."""
        agent = self.get(id)
        store.delete(self._journal, agent.tenant or "", agent.id)
        return replace(agent, status="deleted")

    def run(
        self,
        id: str,
        query: str,
        *,
        user: str | None = None,
        by: str | None = None,
        session: str | None = None,
        max_turns: int | None = None,
        auto_approve_by: str | None = None,
        roles: Sequence[str] | None = None,
        run_id: str | None = None,
        stream: bool = False,
        priority: str | None = None,
    ) -> Run[str]:
        """Queue a run. Raises Conflict if `session` has a turn under way, or is another user's or agent's.

        `user` and `by` are the run's, as in `Client.start`.
        With `auto_approve_by`, that person approves each of the run's held calls as it is made. With `roles` too,
        a call whose approval names another role still waits.
        """
        agent = self._find(id)
        if not isinstance(query, str) or not query.strip():
            raise InvalidValue("The query is empty. Give the text that the agent is to answer.")
        user, approver = _label(user, "user"), _label(auto_approve_by, "auto_approve_by")
        session = _label(session, "A session's name")
        turns = None if max_turns is None else _count(max_turns, _MOST_TURNS, "max_turns")
        inputs = {"query": query, "user": user, "session": session, "max_turns": turns}
        pinned = {OVERRIDES: Overrides(definition=codec.loads(agent.definition))}
        options = StartOptions(id=_run_id(run_id, agent.id), priority=priority, user=user, by=by)
        new = new_run(self._connection, WORKFLOW, inputs | pinned, options)
        new = replace(new, tenant=agent.tenant, labels={"agent": agent.id})
        run: Run[str] = Run(self._connection, new.id)
        if stream:
            weakref.finalize(run, self._connection.broker.relay.reserve(new.id))
        held = None if roles is None else [roles] if isinstance(roles, str) else [*roles]
        store.start(self._journal, new, agent.id, session, user, approver, held)
        if not self._connection.servers and (problem := self._unserved(agent)):
            log.warning("%s", problem)
        return run

    def unserved(self, id: str) -> str | None:
        """Why the agent's runs would wait, if no running worker has one of its servers."""
        return self._unserved(self._find(id))

    def clear_session(self, id: str, session: str, *, user: str | None = None) -> int:
        """Remove a session of this agent, which may be deleted, and give the number of its turns.

        Raises Conflict if it has a turn under way, or is another agent's or, given `user`, another user's.
        """
        agent = self._find(id, deleted=None)
        return store.clear_session(self._journal, agent, check_label(session, "A session's name"), _label(user, "user"))

    def _indexed(self, knowledge: Sequence[str]) -> Sequence[str]:
        names = sorted({check_label(name, "The name of knowledge") for name in knowledge})
        indexes = KnowledgeIndexes(self._connection).list() if names else []
        known = {index.name for index in indexes}
        if missing := [name for name in names if name not in known]:
            raise InvalidValue(f"No knowledge called {missing[0]!r} has been indexed. {suggestion(missing[0], known)}")
        folders = Counter((each.name, each.embedding, each.chunk_size, each.overlap) for each in indexes if each.path)
        if shared := [name for (name, *_), count in folders.items() if count > 1 and name in names]:
            raise InvalidValue(
                f"Several folders are indexed as {shared[0]!r}, and the agent might be given any of them. "
                "Give each its own name=, and remove the indexes that are left over: ripstop knowledge list"
            )
        return names

    def _whose(self, owner: str | None) -> str | None:
        if (owner := _label(owner, "owner") or self._owner) != self._owner and self._owner is not None:
            raise InvalidValue(f"These are the agents of {self._owner}, so the owner cannot be {owner}.")
        return owner

    def _unserved(self, agent: AgentRow) -> str | None:
        definition: Definition = codec.loads(agent.definition)
        served = {row.id for row in catalogue.states(self._journal) if row.served}
        if not (missing := sorted({tool["server"] for tool in definition["tools"]} - served)):
            return None
        return (
            f"No running worker has {', '.join(missing)}, so runs of {agent.name} wait. "
            "Start one with the file that lists the servers: ripstop worker SOURCE"
        )

    def _find(self, id: str, deleted: bool | None = False) -> AgentRow:
        id, whose = check_label(id, "An agent's id"), {"tenant": self._connection.tenant, "owner": self._owner}
        found = store.listed(self._journal, 1, id=id, **whose, deleted=deleted)
        found = found or store.listed(self._journal, 10, name=id, **whose, deleted=False)
        if not found:
            raise NotFound(f"There is no agent {id!r}. List them with: ripstop agents list")
        if len({row.owner for row in found}) > 1:  # the caller may pass this on to one of them, so it has no id
            raise InvalidValue(f"Several owners have an agent called {id}. Give the owner too, or the agent's id.")
        if len(found) > 1:
            raise InvalidValue(f"Several agents are called {id}. Give one of: {', '.join(row.id for row in found)}.")
        return found[0]

    # Last, since it hides the built-in `list` from the annotations after it.
    def list(
        self,
        *,
        owner: str | None = None,
        tenant: str | None = None,
        status: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[AgentInfo]:
        """Newest first. `status` is "active", as by default, "deleted" or "all". `after` is the last id of a page."""
        own = self._connection.tenant
        if own not in (None, tenant := _label(tenant, "tenant") or own):
            return []
        owner = self._whose(owner)
        rows = store.listed(
            self._journal,
            _count(limit, _LONGEST_PAGE, "limit"),
            tenant=tenant,
            owner=owner,
            deleted=_DELETED[_one_of(status or "active", _DELETED, "status")],
            after=None if after is None else Agents(self._connection, owner)._find(after, deleted=None).id,
        )
        return [AgentInfo.of(row) for row in rows]


def _label(text: str | None, what: str) -> str | None:
    return None if text is None else check_label(text, what)


def _one_of(given: str, known: Collection[str], what: str) -> str:
    if (word := str(given).strip().lower()) not in known:
        raise InvalidValue(f"There is no {what} {given!r:.80}. {suggestion(word[:80], known)}")
    return word


def _count(number: int, most: int, what: str) -> int:
    if type(number) is not int or not 0 < number <= most:
        raise InvalidValue(f"{what} is {number!r:.80}. Give a whole number from 1 to {most:,}.")
    return number
