"""The `ripstop` command. Its modules import the engine inside their functions, so that `--help` is quick."""

import io
import sys
from collections.abc import Sequence

from ripstop.cli.commands import cli
from ripstop.cli.output import ExitCode, complain, tell
from ripstop.errors import RipstopError, UsageError
from ripstop.redaction import redact

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit. An error of ripstop's own is printed as one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(arguments, prog_name="ripstop")
    except RipstopError as error:
        for problem in getattr(error, "problems", ()):  # of a script
            tell(redact(str(problem)))
        complain(
            "The script cannot run. `ripstop check` shows the lines." if hasattr(error, "problems") else str(error)
        )
        sys.exit(ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.FAILED)
