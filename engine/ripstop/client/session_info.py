"""What a client sees of sessions and memories."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from ripstop.client.info import _Info, moment
from ripstop.kernel import codec
from ripstop.memory.tables import MemoryRow
from ripstop.sessions.store import content_of
from ripstop.sessions.tables import SessionRow, TurnRow


@dataclass(frozen=True)
class SessionInfo(_Info):
    """`agent` is the last to have begun a turn. `open_run` is the run whose turn is open, if there is one."""

    name: str
    user: str | None
    agent: str
    turns: int
    open_run: str | None
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, row: SessionRow) -> Self:
        times = moment(row.created_at), moment(row.updated_at)
        return cls(row.name, row.user_id or None, row.agent, row.turns, row.open_run, *times)


@dataclass(frozen=True)
class TurnInfo(_Info):
    """A prompt and all that came of it. `run` may have been pruned."""

    number: int
    agent: str
    run: str
    messages: list[dict[str, Any]]
    ended_at: datetime

    @classmethod
    def of(cls, row: TurnRow) -> Self:
        return cls(row.number, row.agent, row.run, content_of(row)[0], moment(row.ended_at))


@dataclass(frozen=True)
class MemoryInfo(_Info):
    """A fact that `agent` keeps about `user`. `run` saved it, and may have been pruned."""

    id: str
    user: str
    agent: str
    fact: str
    run: str
    created_at: datetime

    @classmethod
    def of(cls, row: MemoryRow) -> Self:
        return cls(row.id, row.user_id, row.agent, codec.loads(row.fact), row.run, moment(row.created_at))
