"""Conversations that last across runs."""

from typing import Any, Protocol

Message = dict[str, Any]


class Sessions(Protocol):
    """Those of the running step's tenant. A `turn` is a key that one agent call alone has within its run."""

    def begin(self, name: str, agent: str, turn: str) -> int | None:
        """Open `turn`, and give the number of earlier turns. None while another is open. Safe to repeat.

        A turn whose run has ended or gone is taken over.
        """

    def history(self, name: str, turns: int, limit: int) -> list[list[Message]]:
        """The messages of the newest `limit` of the first `turns` turns, oldest first."""

    def end(self, name: str, turn: str, messages: list[Message] | None) -> None:
        """Close `turn`, and keep its messages, if there are any. It does nothing unless `turn` is the open one."""
