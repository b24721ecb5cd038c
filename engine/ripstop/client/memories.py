"""What a client tells of the facts that agents have saved."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from ripstop.client.info import _Info, moment
from ripstop.kernel import codec
from ripstop.memory.tables import MemoryRow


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
