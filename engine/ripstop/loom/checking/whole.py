"""The one verdict on a script, so that `check`, the editor and `run` agree."""

from collections.abc import Callable, Mapping
from typing import Any

from ripstop.loom.checking import check
from ripstop.loom.checking.tasks import check_arguments
from ripstop.loom.problems import Problem
from ripstop.loom.script import Script


def all_problems(script: Script, functions: Mapping[str, Callable[..., Any]] | None = None) -> list[Problem]:
    """`functions` has the code of the app's steps, if that is at hand. The slow imports wait until they are needed."""
    found = {*check(script, functions), *check_arguments(script, functions or {})}
    if script.schedules:
        from ripstop.loom.running import schedules

        found.update(schedules.problems(script))
    if script.decisions:
        from ripstop.loom.declarations import decisions

        found.update(decisions.problems(script))
    return sorted(found)
