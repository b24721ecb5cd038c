"""A worker's background threads. Each keeps the times that tell whether it is getting anywhere."""

import logging
import threading
import time
from collections.abc import Callable

from ripstop.redaction import redact

_PAUSE_AFTER_FAILURE = 1.0
log = logging.getLogger("ripstop.worker")


class Repeater:
    """Calls `turn` again and again on a thread of its own. It returns the seconds to pause before the next call."""

    def __init__(self, name: str, turn: Callable[[], float], until: threading.Event, delay: float = 0.0) -> None:
        self.name = name
        self.due_at = time.monotonic() + delay  # of the turn after the last one that succeeded
        self.failure: str | None = None  # of the last turn
        threading.Thread(target=self._run, args=(turn, until, delay), name=f"ripstop-{name}", daemon=True).start()

    def _run(self, turn: Callable[[], float], until: threading.Event, pause: float) -> None:
        while not until.wait(pause):
            try:
                pause = turn()
            except BaseException as error:  # a SystemExit would end the thread in silence
                pause, failure = _PAUSE_AFTER_FAILURE, redact(repr(error))
                if failure != self.failure and not until.is_set():
                    log.error("ripstop-%s failed and will try again: %s", self.name, failure)
                self.failure = failure
            else:
                self.due_at, self.failure = time.monotonic() + pause, None
