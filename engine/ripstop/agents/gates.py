"""What a conversation needs from the ladders in front of its tools. `ripstop.autonomy` provides it."""

from typing import Protocol

from ripstop.agents.records import Admission
from ripstop.kernel.context import Context
from ripstop.kernel.futures import StepFuture
from ripstop.kernel.signatures import Arguments
from ripstop.tools.source import Tool


class Gate(Protocol):
    """Its methods are workflow code."""

    sources: list[str]  # of the tools that have a ladder
    keyed: list[str]  # those of them that have a business key

    async def admit(
        self, ctx: Context, setup: str, began: float, tool: Tool, arguments: Arguments, unsure: bool
    ) -> Admission:
        """Whether a call goes on alone. `setup` is the key of its conversation's setup step, asked for at `began`.

        An `unsure` call is held for a reason of the conversation's, whatever the rung says.
        """

    async def record(self, ctx: Context, admission: Admission, arguments: Arguments, call: StepFuture) -> None:
        """Wait for a held call, and keep the person's decision as evidence."""
