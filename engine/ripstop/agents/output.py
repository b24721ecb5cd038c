"""The form that an agent's answer must have."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from ripstop.agents.records import Form, Reply
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import codec, extension
from ripstop.kernel.context import Context
from ripstop.kernel.shapes import Shape
from ripstop.kernel.values import digits
from ripstop.tools import schemas

Span = tuple[int, int]

_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r"[{\[]")
_BRACKET_OR_STRING = re.compile(r'[{}\[\]]|"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_MOST_CANDIDATES = 100


class Output:
    """Text, a type that pydantic can carry, or a JSON Schema. `schema` is None for text."""

    def __init__(self, declared: Any, agent: str) -> None:
        self.schema: schemas.Schema | None = None
        self.type: Any = str
        self._shape: Shape | None = None
        try:
            if isinstance(declared, dict):
                schemas.check_schema(declared)
                self.schema, self.type = declared, Any
            elif declared not in (None, str):
                self._shape = Shape(declared)
                self.schema, self.type = self._shape.schema(), declared
        except InvalidValue as error:
            raise UsageError(f"output= of {agent} cannot be used: {error}.") from None

    @property
    def form(self) -> Form:
        return Form(schema=self.schema, typed=self._shape is not None)

    def check(self, plain: Any) -> None:
        """Raise InvalidValue, in words for the model, unless `plain` fits."""
        if self._shape:
            self._shape.admit(plain)
        elif self.schema is not None:
            schemas.validate(plain, self.schema)

    def load(self, ctx: Context, plain: Any, step: str) -> Any:
        """Convert `plain`, which `step` gave, to the declared type."""
        if self._shape is None:
            return digits.replaced(plain, float)
        return extension.from_json(ctx, plain, self._shape, step)


def answer_of(reply: Reply) -> Any:
    """The text of a reply that was taken as an answer, or the JSON value in it."""
    text = reply["message"]["content"]
    return digits.loads(text[slice(*reply["json_at"])]) if "json_at" in reply else text[: reply.get("text_ends")]


def find_json(text: str, check: Callable[[Any], None]) -> Span:
    """Where the answer is, since models put theirs in fences and among words. Raises InvalidValue if it is unclear.

    If nothing passes `check`, it is the longest JSON value, whose faults are the ones to tell the model.
    """
    try:
        _parse(text)
        return 0, len(text)
    except InvalidValue as error:
        whole = error
    fenced = (found.span(1) for found in _FENCED.finditer(text))
    valid: list[Span] = []
    for spans in (fenced, _bracketed(text)):
        fitting: dict[str, Span] = {}
        for span in islice(spans, _MOST_CANDIDATES):
            with suppress(InvalidValue):
                value = _parse(text[slice(*span)])
                valid.append(span)
                check(value)
                fitting[codec.digest(value)] = span
        if len(fitting) > 1:
            raise InvalidValue("it holds several different JSON values, where one is wanted")
        if fitting:
            return fitting.popitem()[1]
    if not valid:
        raise whole
    return max(valid, key=lambda span: span[1] - span[0])


def _bracketed(text: str) -> Iterator[Span]:
    """The outermost pairs of brackets. Inner ones are skipped, so that part of a broken answer cannot pass for it."""
    position = 0
    while opening := _OPENING.search(text, position):
        depth = 0
        for token in _BRACKET_OR_STRING.finditer(text, opening.start()):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if depth == 0:
                yield opening.start(), (position := token.end())
                break
        else:
            return


def _parse(text: str) -> Any:
    try:
        return digits.loads_storable(text)
    except ValueError as error:
        raise InvalidValue(f"it is not valid JSON ({error})") from None
