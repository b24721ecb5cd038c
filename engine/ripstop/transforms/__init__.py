"""Reshapes what goes into an agent and what comes out, with a function or a jq filter."""

import json
import re
from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any

from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import codec
from ripstop.transforms import jq_pool

_LONGEST_FILTER = 65_536
_OUTSIDE = re.compile(r"\$ENV\b|\A\s*(?:import|include)\s*\"")
_REFUSED = "A filter cannot read the environment or files. Put what it needs in its input."
# After a definition, `import` and `include` are syntax errors. jq reports an unknown name only in a definition in use.
_PRELUDE = "def env: reads_outside; def modulemeta: reads_outside; def get_search_list: reads_outside; "
_QUOTED_VALUE = re.compile(
    r"(?<=string|number|object) \(.*\)|(?<=array) \(.*\)| \(while parsing .*|(?<=with string) \".*", re.DOTALL
)


def as_function(given: str | Callable[[Any], Any], what: str) -> Callable[[Any], Any]:
    """A function as it is, or a jq filter as a function. `what` names the option in errors."""
    if isinstance(given, str):
        return JqFilter(given, what)
    if iscoroutinefunction(given):
        raise UsageError(f"{what} is an async function. Write it with a plain def.")
    if not callable(given):
        raise UsageError(f"{what} is of type {type(given).__name__}. Give a jq filter as text, or a function.")
    return given


class JqFilter:
    """A jq filter as a function of one JSON value. One output is the result, several are a list, and none is None."""

    def __init__(self, source: str, what: str) -> None:
        self._source, self._what = source.lstrip("\ufeff").replace("\r\n", "\n"), what
        if not self._source.strip():
            raise UsageError(f"{what} is empty. Write a jq filter, such as '.' for the whole value.")
        if len(source) > _LONGEST_FILTER:
            raise UsageError(f"{what} has {len(source):,} characters, past {_LONGEST_FILTER:,}. Use a function.")
        if _OUTSIDE.search(self._source):
            raise UsageError(f"{what} is refused. {_REFUSED}")
        # As text, because the binding would turn every number into a float.
        self._program = f"{_PRELUDE}({self._source}\n) | tojson"
        try:
            jq_pool.run(f"{_PRELUDE}\n{self._source}\n", None)  # alone, so that errors point into the user's text
            jq_pool.run(self._program, None)
        except jq_pool.JqFailed as error:
            if "reads_outside/0" in str(error):
                raise UsageError(f"{what} is refused. {_REFUSED}") from None
            raise UsageError(f"{what} is not a valid jq filter: {_first_fault(str(error))}") from None

    def __repr__(self) -> str:
        return f"<jq filter {self._source!r}>"

    def __call__(self, value: Any) -> Any:
        try:
            outputs = json.loads(f"[{jq_pool.run(self._program, codec.dumps(value))}]")
            codec.dumps(outputs)  # jq lets 1e1000 through
        except (jq_pool.JqFailed, ValueError, RecursionError) as error:
            # jq quotes the data that it stumbled on, which may be personal.
            raise InvalidValue(f"{self._what} failed: {_QUOTED_VALUE.sub('', str(error)):.500}") from None
        return outputs if len(outputs) > 1 else outputs[0] if outputs else None


def _first_fault(message: str) -> str:
    fault = message.partition("\n")[0].removeprefix("jq: error: ").rstrip(":")
    return re.sub(r"<top-level>, line (\d+)", lambda found: f"line {int(found[1]) - 1}", fault)
