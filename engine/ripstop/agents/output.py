"""The form that an agent's answer must have."""

import json
import re
from typing import Any

from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel import codec
from ripstop.kernel.shapes import Shape
from ripstop.tools import schemas

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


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

    def parse(self, text: str) -> Any:
        """The answer in `text`. Raises InvalidValue, in words for the model."""
        if not text.strip():
            raise InvalidValue("it is empty")
        if self.schema is None:
            return text
        plain = _json_in(text)
        if self._shape:
            return self._shape.load(plain)
        schemas.validate(plain, self.schema)
        return plain


def _json_in(text: str) -> Any:
    """Models often put their JSON in a Markdown fence, after a few words."""
    fenced = None if text.lstrip().startswith(("{", "[", '"')) else _FENCED.search(text)
    try:
        plain = json.loads(fenced[1] if fenced else text)
        codec.dumps(plain)  # refuses NaN and infinity
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"it is not valid JSON ({error})") from None
    return plain
