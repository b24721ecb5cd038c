"""The log on standard error: a worker's, as text or JSON lines, and that of the other commands."""

import json
import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from ripstop.base.escaping import visible
from ripstop.cli.text import literal
from ripstop.redaction import redact


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _origin(record: logging.LogRecord) -> dict[str, Any]:
    marks = {name: getattr(record, f"ripstop_{name}", None) for name in ("run", "step", "attempt")}
    return {name: value for name, value in marks.items() if value is not None}


def _as_one_record(text: str, margin: str = "  ") -> str:
    """Indent later lines, so that text after a line break cannot pass for a record of its own."""
    return visible(redact(text), keep="\n").replace("\n", f"\n{margin}")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        origin = "".join(f" {name}={literal(value)}" for name, value in _origin(record).items())
        text = f"{self.formatTime(record)} {record.levelname} {record.name}{origin}: {super().format(record)}"
        return _as_one_record(text)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_origin(record),
        }
        if trace := self.formatException(record.exc_info) if record.exc_info else record.exc_text:
            fields["exception"] = trace
        return json.dumps({name: redact(value) if isinstance(value, str) else value for name, value in fields.items()})


def set_up_logging(format: LogFormat | None, level: LogLevel | None) -> None:
    """For a worker. A set-up in the user's code is kept, unless `format` is given."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if format == LogFormat.JSON else _Text())
    logging.basicConfig(handlers=[handler], force=format is not None)
    own = logging.getLogger("ripstop")
    if level is None:
        own.setLevel(own.level or logging.INFO)
    else:
        logging.getLogger().setLevel(level.upper())
        own.setLevel(level.upper())


class _LogHandler(logging.Handler):
    def __init__(self, brief: bool) -> None:
        super().__init__()
        self._brief = brief
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        if self._brief and record.name == "ripstop.failure":  # such a command tells of failures in its own words
            return
        try:
            text = record.getMessage() if self._brief else self.format(record)
            sys.stderr.write(_as_one_record(text, "  | ") + "\n")  # nor for an argument, above a prompt
        except Exception:
            self.handleError(record)


def log_to_stderr(*verbose: str, brief: bool = False) -> None:
    """Log warnings, and information from the loggers in `verbose`, unless the user's code has set up logging."""
    logging.basicConfig(level=logging.WARNING, handlers=[_LogHandler(brief)])
    for logger in map(logging.getLogger, verbose):
        logger.setLevel(logger.level or logging.INFO)
