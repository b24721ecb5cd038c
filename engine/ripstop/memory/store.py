"""The SQL of saved facts, for steps and for clients."""

import unicodedata
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass

from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.journal.records import Claim
from ripstop.kernel import codec
from ripstop.memory.memory import Fact, Saving
from ripstop.memory.tables import MemoryRow

_TENANT = "(SELECT tenant FROM ripstop_runs WHERE id = :run)"
_OWN = f"FROM ripstop_memories WHERE tenant = {_TENANT} AND user_id = :user AND agent = :agent"
_SHOWN = "id, user_id, agent, fact, run, created_at"
_SAVE = f"""
    INSERT INTO ripstop_memories (tenant, id, user_id, agent, fact, embedding, vector, run, created_at)
    VALUES ({_TENANT}, :id, :user, :agent, :fact, :embedding, :vector, :run, {{now}})"""
_REPLACE = f"UPDATE ripstop_memories SET embedding = :embedding, vector = :vector WHERE tenant = {_TENANT} AND id = :id"


@dataclass(frozen=True)
class MemoryStore:
    journal: Journal
    claim: Claim

    def facts(self, agent: str, user: str) -> list[Fact]:
        rows = _facts(self.journal, self.claim.run, agent, user)
        return [Fact(row.id, codec.loads(row.fact), row.embedding, b64decode(codec.loads(row.vector))) for row in rows]

    def save(self, agent: str, user: str, fact: Fact, most: int) -> Saving:
        return _save(self.journal, self.claim.run, agent, user, fact, most)

    def replace_vectors(self, facts: Sequence[Fact]) -> None:
        _replace_vectors(self.journal, self.claim.run, facts)


@query
def _facts(tx: Transaction, run: str, agent: str, user: str) -> list[MemoryRow]:
    sql = f"SELECT id, fact, embedding, vector {_OWN} ORDER BY created_at DESC, id"
    return tx.all(MemoryRow, sql, run=run, agent=agent, user=user)


@transaction
def _save(tx: Transaction, run: str, agent: str, user: str, fact: Fact, most: int) -> Saving:
    """It looks for duplicates under a lock. A unique digest would let a reader of an encrypted journal test guesses."""
    if not tx.journal.database.is_sqlite:  # which has one writer anyway
        tx.run("SELECT pg_advisory_xact_lock(hashtext(:agent), hashtext(:user))", agent=agent, user=user)
    kept = tx.all(MemoryRow, f"SELECT id, fact {_OWN}", run=run, agent=agent, user=user)
    if any(row.id == fact.id for row in kept):  # by an earlier attempt at this step
        return "saved"
    if _words(fact.text) in (_words(codec.loads(row.fact)) for row in kept):
        return "known"
    if len(kept) >= most:
        return "full"
    tx.run(_SAVE, **_vector(fact), run=run, agent=agent, user=user, fact=codec.dumps(fact.text))
    return "saved"


@transaction
def _replace_vectors(tx: Transaction, run: str, facts: Sequence[Fact]) -> None:
    tx.run_many(_REPLACE, [_vector(fact) | {"run": run} for fact in sorted(facts)])  # one order, so no deadlock


def _vector(fact: Fact) -> dict[str, str]:
    return {"id": fact.id, "embedding": fact.embedding, "vector": codec.dumps(b64encode(fact.vector).decode())}


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).casefold().rstrip(".!。 ").split()


@query
def listed(
    tx: Transaction, tenant: str, user: str | None, agent: str | None, after: str, limit: int
) -> list[MemoryRow]:
    sql = f"SELECT {_SHOWN} FROM ripstop_memories WHERE {_matching(user, agent)} AND id > :after"
    return tx.all(
        MemoryRow, f"{sql} ORDER BY id LIMIT :limit", tenant=tenant, user=user, agent=agent, after=after, limit=limit
    )


@transaction
def forget(tx: Transaction, tenant: str, id: str) -> bool:
    return bool(tx.run("DELETE FROM ripstop_memories WHERE tenant = :tenant AND id = :id", tenant=tenant, id=id))


@transaction
def forget_user(tx: Transaction, tenant: str, user: str, agent: str | None) -> int:
    return tx.run(f"DELETE FROM ripstop_memories WHERE {_matching(user, agent)}", tenant=tenant, user=user, agent=agent)


def forget_agent(tx: Transaction, tenant: str, agent: str) -> int:
    return tx.run(f"DELETE FROM ripstop_memories WHERE {_matching(None, agent)}", tenant=tenant, agent=agent)


def _matching(user: str | None, agent: str | None) -> str:
    only = " AND user_id = :user" * (user is not None) + " AND agent = :agent" * (agent is not None)
    return f"tenant = :tenant{only}"
