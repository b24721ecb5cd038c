"""A user's reconcile function for one tool of a server."""

import inspect
from collections.abc import Callable
from typing import Any

from ripstop.base.durations import Duration
from ripstop.errors import UsageError
from ripstop.kernel.steps import Step


class Reconciler:
    """The tool gets a `step` of its own, so that its calls go only to workers that have the function."""

    def __init__(self, step: Step[..., Any], function: Callable[..., Any], in_flight: Duration | None) -> None:
        parameters = inspect.signature(function).parameters.values()
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters):
            raise UsageError("The reconcile function of a tool takes the tool's arguments by name.")
        named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        names, takes_all = {each.name for each in named}, len(named) < len(parameters)
        self.step, self.needs = step, [each.name for each in named if each.default is each.empty]

        @step.reconcile(in_flight=in_flight)
        def ask(**arguments: Any) -> Any:
            given = {name: value for name, value in arguments.items() if takes_all or name in names}
            return function(**dict.fromkeys(self.needs) | given)  # a call may leave out an optional argument
