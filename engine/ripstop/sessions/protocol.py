"""Conversations that last across runs."""

from typing import Any, Protocol

Message = dict[str, Any]
Calls = dict[str, list[str]]  # by tool, a line on each of its latest calls with an effect


class Sessions(Protocol):
    """Those of the running step's tenant. A `turn` is a key that one agent call alone has within its run.

    Each `user` has sessions of their own, whatever their names. An empty one is no user.
    """

    def begin(self, name: str, agent: str, turn: str, user: str = "") -> int | None:
        """Open `turn`, and give the number of earlier turns. None while another is open. Safe to repeat.

        A turn whose run has ended or gone is taken over.
        """

    def history(self, name: str, turns: int, limit: int, user: str = "") -> list[list[Message]]:
        """The messages of the newest `limit` of the first `turns` turns, oldest first."""

    def calls(self, name: str, user: str = "") -> tuple[int, Calls | None]:
        """The number of turns, and the `calls` that the newest was ended with."""

    def end(
        self, name: str, turn: str, messages: list[Message] | None, user: str = "", calls: Calls | None = None
    ) -> None:
        """Close `turn`, and keep its messages, if there are any. It does nothing unless `turn` is the open one."""
