"""Counts the writes whose commits were not confirmed.

Such a commit can become visible before a synchronous standby has it, as when the primary restarts. A repeat then finds
its work done and writes nothing, so it waits for no standby. It must therefore make a commit that does.
"""

import threading

# Its commit waits until the standby has it, and so all that came before it. It needs no right to any table.
CONFIRM = "SELECT pg_logical_emit_message(TRUE, 'ripstop', CAST('' AS text))"


class Doubts:
    """A call must confirm if `count` is beyond what `confirmed` was when the call began."""

    def __init__(self) -> None:
        self.count = self.confirmed = 0
        self._lock = threading.Lock()

    def add(self) -> None:
        with self._lock:
            self.count += 1
