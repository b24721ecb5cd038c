"""The lines of a script that an exception has passed through. They are its frames, in place of the interpreter's."""

from typing import NamedTuple


class ScriptLine(NamedTuple):
    file: str
    line: int
    workflow: str
    source: str  # the whole file, since only a run that fails needs the line picked out


def script_lines(error: BaseException) -> list[ScriptLine]:
    """Innermost first."""
    return list(vars(error).get("_ripstop_lines", ()))


def add_script_line(error: BaseException, line: ScriptLine) -> None:
    vars(error).setdefault("_ripstop_lines", []).append(line)
