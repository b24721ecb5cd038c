"""A file whose age tells a supervisor whether a worker is well. Reading it needs no Python and no connection."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ripstop.errors import UsageError

log = logging.getLogger("ripstop.worker")

_TOUCH_EVERY = 2.0


@contextmanager
def health_file(path: Path, is_well: Callable[[], bool]) -> Iterator[None]:
    """Touch `path` while `is_well`, which may block or raise instead of saying no. Removes it at the end."""
    try:
        path.touch()
        path.unlink()  # one that a killed worker left must not vouch for this one
    except OSError as error:
        raise UsageError(f"Cannot write the health file {path}: {error.strerror}. Choose another.") from None
    stopped, touching = threading.Event(), threading.Lock()

    def keep_touching() -> None:
        while not stopped.wait(_TOUCH_EVERY):
            try:
                if is_well():
                    with touching:
                        if not stopped.is_set():
                            path.touch()
            except Exception as error:
                log.debug("The health file was not touched: %r", error)

    threading.Thread(target=keep_touching, name="ripstop-health", daemon=True).start()
    try:
        yield
    finally:
        with touching:
            stopped.set()
            path.unlink(missing_ok=True)
