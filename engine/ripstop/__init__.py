"""A durable workflow engine for AI agents, on Celery."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ripstop.errors import (
    AlreadyDecided,
    BudgetExceeded,
    ChildFailed,
    Conflict,
    DatabaseUnavailable,
    Expired,
    GuardBlocked,
    InvalidValue,
    KeyConflict,
    MissingKey,
    NotDone,
    NotFound,
    OutcomeUnknown,
    Rejected,
    RipstopError,
    RunFailed,
    StepFailed,
    TurnLimitReached,
    UsageError,
    WouldRepeat,
)

if TYPE_CHECKING:
    from ripstop.agents.confidence import Confidence
    from ripstop.app import App
    from ripstop.autonomy.ladders import Ladder, Rung
    from ripstop.client import AsyncClient, Client, Run
    from ripstop.guards import Guard
    from ripstop.kernel.approvals import Approval
    from ripstop.kernel.budgets import Budget
    from ripstop.kernel.context import Context
    from ripstop.kernel.current import current_step
    from ripstop.knowledge.knowledge import Knowledge
    from ripstop.knowledge.memory import Memory

__all__ = [
    "AlreadyDecided",
    "App",
    "Approval",
    "AsyncClient",
    "Budget",
    "BudgetExceeded",
    "ChildFailed",
    "Client",
    "Confidence",
    "Conflict",
    "Context",
    "DatabaseUnavailable",
    "Expired",
    "Guard",
    "GuardBlocked",
    "InvalidValue",
    "KeyConflict",
    "Knowledge",
    "Ladder",
    "Memory",
    "MissingKey",
    "NotDone",
    "NotFound",
    "OutcomeUnknown",
    "Rejected",
    "RipstopError",
    "Run",
    "RunFailed",
    "Rung",
    "StepFailed",
    "TurnLimitReached",
    "UsageError",
    "WouldRepeat",
    "current_step",
]

# Imported on first use, so that the command line starts without pydantic and SQLAlchemy.
_LAZY = {
    "App": "ripstop.app",
    "Approval": "ripstop.kernel.approvals",
    "AsyncClient": "ripstop.client",
    "Budget": "ripstop.kernel.budgets",
    "Client": "ripstop.client",
    "Confidence": "ripstop.agents.confidence",
    "Context": "ripstop.kernel.context",
    "Guard": "ripstop.guards",
    "Knowledge": "ripstop.knowledge.knowledge",
    "Ladder": "ripstop.autonomy.ladders",
    "Memory": "ripstop.knowledge.memory",
    "Run": "ripstop.client",
    "Rung": "ripstop.autonomy.ladders",
    "current_step": "ripstop.kernel.current",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ripstop' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
