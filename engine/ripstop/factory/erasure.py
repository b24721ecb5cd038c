"""Erases the agents that a user owns, and frees the names of erased sessions."""

from functools import partial

from ripstop.factory.tables import AgentRow, AgentSessionRow
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.erasure.plan import Plan, parts, some
from ripstop.memory import store as memories
from ripstop.memory.tables import MemoryRow

_THESE = "tenant = :tenant AND name IN :names AND (user_id = :user OR run IN :ids)"
_FREE = f"""
    DELETE FROM ripstop_agent_sessions WHERE {_THESE} AND NOT EXISTS (
        SELECT 1 FROM ripstop_sessions AS kept WHERE kept.tenant = :tenant
           AND kept.name = ripstop_agent_sessions.name AND kept.user_id = ripstop_agent_sessions.user_id)"""


def add_tasks(plan: Plan) -> None:
    """Call it after those of facts and sessions."""
    user, theirs = plan.subject.user, "tenant = :of_tenant AND (user_id = :user OR run IN :ids)"
    sessions = list(plan.rows(AgentSessionRow, "run", theirs, user=user, ids=plan.ids))
    plan.claim(AgentSessionRow, sessions)
    for part in parts(sessions):
        plan.add(partial(_free, plan, part), names=len(part))
    agents = list(plan.rows(AgentRow, "name", "tenant = :of_tenant AND owner = :user", user=user))
    plan.claim(AgentRow, agents)
    for agent in agents:
        saved = plan.rows(MemoryRow, "user_id", "tenant = :of_tenant AND agent = :agent", agent=agent.id)
        facts = [fact for fact in saved if (MemoryRow.__tablename__, fact.tenant, fact.id) not in plan.claimed]
        plan.claim(MemoryRow, facts)
        plan.add(partial(_remove, plan.tenant, agent.id), agents=1, facts=len(facts))
        others = some(sorted({fact.user_id for fact in facts}))
        with_facts = f", with the facts that it saved about {others}" if facts else ""
        plan.left.append(f"The user's stored agent {agent.name} is removed{with_facts}. Its runs for others stay.")


def _free(plan: Plan, sessions: list[AgentSessionRow], tx: Transaction) -> None:
    names, ids = [it.name for it in sessions], [it.run for it in sessions if plan.covers(it.run)]
    for sql in (_FREE, f"UPDATE ripstop_agent_sessions SET run = '' WHERE {_THESE}"):
        tx.run(sql, tenant=plan.tenant, names=names, user=plan.subject.user, ids=ids)


def _remove(tenant: str, id: str, tx: Transaction) -> None:
    tx.run("DELETE FROM ripstop_agents WHERE id = :id", id=id)
    # Only the agent could free these names.
    tx.run("DELETE FROM ripstop_agent_sessions WHERE tenant = :tenant AND agent = :agent", tenant=tenant, agent=id)
    memories.forget_agent(tx, tenant, id)
