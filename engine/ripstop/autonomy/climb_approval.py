"""The run in which a climb waits for its approver."""

from dataclasses import replace
from typing import Any

from ripstop.autonomy.cases import own_step
from ripstop.autonomy.ledger import BrokenLedger
from ripstop.autonomy.protocol import Ledgers
from ripstop.autonomy.standing import CLIMB, guarded
from ripstop.errors import Rejected
from ripstop.kernel import extension
from ripstop.kernel.approvals import make_request
from ripstop.kernel.context import Context
from ripstop.kernel.current import current_step
from ripstop.kernel.workflows import Registry, Workflow


def _settle_climb(decision: str, group: str, approved: bool, by: str) -> str:
    step = current_step()
    change = guarded(lambda standing: standing.settle_climb(step.run, approved, by))
    found = step.store(Ledgers).update(decision, group, change)
    return "void" if isinstance(found, BrokenLedger) else found


_APPROVE_CLIMB = own_step(lambda **request: None, "ripstop", "climb")
_SETTLE_CLIMB = own_step(_settle_climb, "ripstop", "settle_climb")


async def _climb(ctx: Context, request: dict[str, Any], role: str | None = None) -> str:
    """Waits for a climb's approver. Only the run that the ledger itself started can move a group."""
    command = extension.internal_command(ctx, _APPROVE_CLIMB, request)
    reason = f"May {request['decision']} climb from {request['rung']} to {request['to']} ({request['mode']})?"
    command.request = replace(make_request(role, None), reason=reason)
    approval = extension.issue_comparing(ctx, command, None)
    try:
        await approval
    except Rejected:
        approved = False
    else:
        approved = True
    made = {"decision": request["decision"], "group": request["group"], "approved": approved}
    return str(await extension.call_checked(ctx, _SETTLE_CLIMB, made | {"by": (approval.decision or {}).get("by", "")}))


_CLIMB = Workflow(_climb, CLIMB)


def register_climbing(registry: Registry) -> None:
    registry.built_in[CLIMB] = {_CLIMB.version: _CLIMB}
    registry.add_step(_APPROVE_CLIMB)
    registry.add_step(_SETTLE_CLIMB)
