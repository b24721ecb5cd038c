"""Marks every log record with the run, step and attempt that it came from. Handlers and levels are left alone."""

import logging
import threading
from functools import cache
from typing import Any

from ripstop.kernel.current import CURRENT_STEP


class _Working(threading.local):
    """By thread, since a workflow runs with empty context variables."""

    run: str | None = None


working = _Working()


@cache
def mark_records() -> None:
    make_record = logging.getLogRecordFactory()

    def make_marked_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record, step = make_record(*arguments, **options), CURRENT_STEP.get()
        # Prefixed, because logging refuses an `extra` that has the name of an attribute.
        record.ripstop_run = step.run if step else working.run
        record.ripstop_step = step.key if step else None
        record.ripstop_attempt = step.attempt if step else None
        return record

    logging.setLogRecordFactory(make_marked_record)
