"""A durable workflow engine for AI agents, on Celery."""

from typing import TYPE_CHECKING

from ripstop.base.lazy import exports as _exports

if TYPE_CHECKING:
    from ripstop.agents.confidence import Confidence as Confidence
    from ripstop.app import App as App
    from ripstop.autonomy.ladders import Ladder as Ladder
    from ripstop.autonomy.ladders import Rung as Rung
    from ripstop.client import AsyncClient as AsyncClient
    from ripstop.client import Client as Client
    from ripstop.client import Run as Run
    from ripstop.errors import AlreadyDecided as AlreadyDecided
    from ripstop.errors import BudgetExceeded as BudgetExceeded
    from ripstop.errors import ChildFailed as ChildFailed
    from ripstop.errors import Conflict as Conflict
    from ripstop.errors import DatabaseUnavailable as DatabaseUnavailable
    from ripstop.errors import Expired as Expired
    from ripstop.errors import GuardBlocked as GuardBlocked
    from ripstop.errors import InvalidValue as InvalidValue
    from ripstop.errors import KeyConflict as KeyConflict
    from ripstop.errors import MissingKey as MissingKey
    from ripstop.errors import NotDone as NotDone
    from ripstop.errors import NotFound as NotFound
    from ripstop.errors import OutcomeUnknown as OutcomeUnknown
    from ripstop.errors import Rejected as Rejected
    from ripstop.errors import RipstopError as RipstopError
    from ripstop.errors import RunFailed as RunFailed
    from ripstop.errors import StepFailed as StepFailed
    from ripstop.errors import TurnLimitReached as TurnLimitReached
    from ripstop.errors import UsageError as UsageError
    from ripstop.errors import WouldRepeat as WouldRepeat
    from ripstop.guards import Guard as Guard
    from ripstop.kernel.approvals import Approval as Approval
    from ripstop.kernel.approvals import Escalate as Escalate
    from ripstop.kernel.budgets.budget import Budget as Budget
    from ripstop.kernel.context import Context as Context
    from ripstop.kernel.current import current_step as current_step
    from ripstop.knowledge.knowledge import Knowledge as Knowledge
    from ripstop.memory.memory import Memory as Memory
else:  # imported on first use, so that the command line starts without pydantic and SQLAlchemy
    _NAMES = {
        ".agents.confidence": "Confidence",
        ".app": "App",
        ".autonomy.ladders": "Ladder Rung",
        ".client": "AsyncClient Client Run",
        ".errors": """AlreadyDecided BudgetExceeded ChildFailed Conflict DatabaseUnavailable Expired
            GuardBlocked InvalidValue KeyConflict MissingKey NotDone NotFound OutcomeUnknown
            Rejected RipstopError RunFailed StepFailed TurnLimitReached UsageError WouldRepeat""",
        ".guards": "Guard",
        ".kernel.approvals": "Approval Escalate",
        ".kernel.budgets.budget": "Budget",
        ".kernel.context": "Context",
        ".kernel.current": "current_step",
        ".knowledge.knowledge": "Knowledge",
        ".memory.memory": "Memory",
    }
    __all__, __getattr__ = _exports(__name__, _NAMES)
