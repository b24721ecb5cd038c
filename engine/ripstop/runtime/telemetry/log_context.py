"""Marks every log record with its run, step and attempt, and masks its secrets. Handlers and levels are left alone."""

import logging
import threading
from contextlib import suppress
from functools import cache
from typing import Any

from ripstop.kernel.current import CURRENT_STEP
from ripstop.redaction import redact


class _Working(threading.local):
    """It is kept by thread, since a workflow runs with empty context variables."""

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
        with suppress(Exception):  # a message that cannot be formatted is for its handler to report
            _mask_secrets(record)
        return record

    logging.setLogRecordFactory(make_marked_record)


def _mask_secrets(record: logging.LogRecord) -> None:
    """Mask the record itself, so that the user's handlers get no secret. A record without one is left as it is."""
    if record.exc_info:
        trace = logging.Formatter().formatException(record.exc_info)
        if (masked := redact(trace)) != trace:
            record.exc_info, record.exc_text = None, masked
    if redact(message := record.getMessage()) == message:
        return
    if isinstance(record.args, tuple):  # some formatters, such as uvicorn's, read the arguments
        record.args = tuple(redact(part) if isinstance(part, str) else part for part in record.args)
    if (masked := redact(message)) != record.getMessage():
        record.msg, record.args = masked, ()
