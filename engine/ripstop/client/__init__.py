"""Starts, follows and decides runs. It needs the database and the broker, and none of the workflows' code."""

from ripstop.client.agents import AgentInfo
from ripstop.client.approval_info import ApprovalInfo
from ripstop.client.asynchronous import AsyncClient, AsyncRun
from ripstop.client.bulk import BulkPlan, BulkReport
from ripstop.client.client import Client
from ripstop.client.erasing import Erasure
from ripstop.client.info import DoubtInfo, Event, RunInfo, StepInfo, Usage
from ripstop.client.keys import KeyInfo, ReleaseInfo
from ripstop.client.knowledge import IndexInfo
from ripstop.client.run import Run
from ripstop.client.schedules import Pruned, ScheduleInfo, SkippedTicks
from ripstop.client.session_info import MemoryInfo, SessionInfo, TurnInfo
from ripstop.client.tools import ServerInfo, ToolInfo
from ripstop.journal.lifecycle.retries import RetryPlan
from ripstop.knowledge.indexing import Indexed
from ripstop.knowledge.passages import Passage

__all__ = [
    "AgentInfo",
    "ApprovalInfo",
    "AsyncClient",
    "AsyncRun",
    "BulkPlan",
    "BulkReport",
    "Client",
    "DoubtInfo",
    "Erasure",
    "Event",
    "IndexInfo",
    "Indexed",
    "KeyInfo",
    "MemoryInfo",
    "Passage",
    "Pruned",
    "ReleaseInfo",
    "RetryPlan",
    "Run",
    "RunInfo",
    "ScheduleInfo",
    "ServerInfo",
    "SessionInfo",
    "SkippedTicks",
    "StepInfo",
    "ToolInfo",
    "TurnInfo",
    "Usage",
]
