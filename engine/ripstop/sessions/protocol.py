"""What a step can do with sessions. `store.py` implements it, and `agents/sessions.py` uses it."""

from typing import Any, Protocol

Message = dict[str, Any]
Calls = dict[str, list[str]]  # by tool, a line on each of its latest calls with an effect


class Sessions(Protocol):
    """The sessions of the running step's tenant. A `turn` is a step key that identifies one agent call in its run.

    Each `user` has sessions of their own, whatever their names. An empty `user` means no user.
    """

    def begin(self, name: str, agent: str, turn: str, user: str = "") -> int | None:
        """Open `turn`, and return the number of earlier turns, or None while another is open. It is safe to repeat.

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
