"""Erases a user's facts, and those that erased runs saved."""

from functools import partial

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.erasure.plan import PAGE, Plan, parts, some
from ripstop.memory.tables import MemoryRow


def add_tasks(plan: Plan) -> None:
    theirs = "tenant = :of_tenant AND (user_id = :user OR run IN :ids)"
    facts = list(plan.rows(MemoryRow, "user_id", theirs, user=plan.subject.user, ids=plan.ids))
    plan.claim(MemoryRow, facts)
    for part in parts([fact.id for fact in facts], PAGE):
        plan.add(partial(_forget, plan.tenant, part), facts=len(part))
    if users := sorted({fact.user_id for fact in facts} - {plan.subject.user}):
        plan.left.append(
            f"Other runs may have recalled the erased facts about {some(users)}. "
            "To remove those too: ripstop erase --user USER"
        )


def _forget(tenant: str, ids: list[str], tx: Transaction) -> None:
    tx.run("DELETE FROM ripstop_memories WHERE tenant = :tenant AND id IN :ids", tenant=tenant, ids=ids)
