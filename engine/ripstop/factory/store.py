"""Stored agents, and the start of their runs."""

from collections.abc import Sequence
from typing import Any

from ripstop.errors import Conflict
from ripstop.factory.tables import AgentRow, AgentSessionRow
from ripstop.journal.db.transactions import Transaction, query, transaction
from ripstop.journal.lifecycle import entries, runs
from ripstop.journal.lifecycle.runs import NewRun
from ripstop.memory import store as memories
from ripstop.sessions import store as sessions

_COLUMNS = "id, tenant, name, owner, definition, created_at, deleted_at"
# The update changes nothing. It makes the statement give the row that was there first, even one just committed.
_CREATE = f"""
    INSERT INTO ripstop_agents (id, tenant, name, owner, tools_digest, definition, created_at)
    VALUES (:id, :tenant, :name, :owner, :tools_digest, :definition, {{now}})
    ON CONFLICT (tenant, tools_digest) WHERE deleted_at IS NULL DO UPDATE SET tenant = excluded.tenant
    RETURNING {_COLUMNS}"""
_SESSION = "tenant = :tenant AND name = :name"
_BEGUN_BY_ANOTHER = f"SELECT 1 FROM ripstop_sessions WHERE {_SESSION} AND user_id = :user AND agent <> :agent"
_TAKE_SESSION = """
    INSERT INTO ripstop_agent_sessions (tenant, name, agent, user_id, run) VALUES (:tenant, :name, :agent, :user, :run)
    ON CONFLICT (tenant, name) DO UPDATE SET name = excluded.name RETURNING tenant, name, agent, user_id, run"""
_CONDITIONS = {
    "id": "id = :id",
    "name": "name = :name",
    "tenant": "tenant = :tenant",
    "owner": "owner = :owner",
    "deleted": "(deleted_at IS NOT NULL) = :deleted",
    "after": "(created_at, id) < (SELECT created_at, id FROM ripstop_agents WHERE id = :after)",
}


@transaction
def create(tx: Transaction, /, owner: str | None, tools_digest: str, **columns: Any) -> AgentRow:
    """The new agent, or the one with the same tools that this owner already has in the tenant."""
    owners_digest = tools_digest if owner is None else f"{tools_digest}/{owner}"
    return tx.one(AgentRow, _CREATE, owner=owner, tools_digest=owners_digest, **columns)


@query
def listed(tx: Transaction, /, limit: int, **filters: Any) -> list[AgentRow]:
    """Newest first. A filter that is None is left out."""
    given = {name: value for name, value in filters.items() if value is not None}
    where = " AND ".join(_CONDITIONS[name] for name in given) or "true"
    sql = f"SELECT {_COLUMNS} FROM ripstop_agents WHERE {where} ORDER BY created_at DESC, id DESC LIMIT :limit"
    return tx.all(AgentRow, sql, **given, limit=limit)


@transaction
def delete(tx: Transaction, tenant: str, id: str) -> None:
    tx.run("UPDATE ripstop_agents SET deleted_at = {now} WHERE id = :id AND deleted_at IS NULL", id=id)
    memories.forget_agent(tx, tenant, id)


@transaction
def start(
    tx: Transaction,
    new: NewRun,
    agent: str,
    session: str | None,
    user: str | None,
    approver: str | None,
    roles: Sequence[str] | None,
) -> None:
    """Queue a run with its session's next turn, or raise Conflict and queue nothing.

    Automatic approval is stored as an entry and not as an input, so that no other start or fork can obtain it.
    """
    if not runs.insert(tx, new):
        runs.check_same(tx, new)
        return
    if session is not None:
        this = {"tenant": new.tenant, "name": session}
        taken = tx.one(AgentSessionRow, _TAKE_SESSION, **this, agent=agent, user=user or "", run=new.id)
        _check_free(tx, taken, agent, user or "", new.id)
        if tx.exists(_BEGUN_BY_ANOTHER, **this, user=user or "", agent=agent):  # through ctx.agent
            raise _belongs_to_another("agent", session)
        tx.run(f"UPDATE ripstop_agent_sessions SET run = :run WHERE {_SESSION}", **this, run=new.id)
    if approver is not None:
        entries.append(tx, new.id, None, "operation", operation=entries.AUTO_APPROVE, by=approver, roles=roles)


@transaction
def clear_session(tx: Transaction, agent: AgentRow, name: str, user: str | None) -> int:
    """Free the name, and return the number of turns removed. With no `user`, it clears any user's session."""
    this = {"tenant": agent.tenant, "name": name}
    taken = tx.first(AgentSessionRow, f"SELECT * FROM ripstop_agent_sessions WHERE {_SESSION} {{locked}}", **this)
    if taken is None:
        return 0
    _check_free(tx, taken, agent.id, user, None)
    tx.run(f"DELETE FROM ripstop_agent_sessions WHERE {_SESSION}", **this)
    return int(sessions.clear.__wrapped__(tx, agent.tenant, name, taken.user_id))  # type: ignore[attr-defined]


def _check_free(tx: Transaction, session: AgentSessionRow, agent: str, user: str | None, own_run: str | None) -> None:
    if session.agent != agent or user not in (None, session.user_id):
        raise _belongs_to_another("agent" if session.agent != agent else "user", session.name)
    is_open = "SELECT id FROM ripstop_runs WHERE id = :run AND tenant = :tenant AND ended_at IS NULL"
    if session.run != own_run and tx.exists(is_open, run=session.run, tenant=session.tenant):
        raise Conflict(
            f"Session {session.name!r} has a turn under way, in run {session.run}. Let it end, or cancel it."
        )


def _belongs_to_another(kind: str, session: str) -> Conflict:
    return Conflict(f"Session {session!r} belongs to another {kind}. Choose another name.")
