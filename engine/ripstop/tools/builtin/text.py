"""Small jobs on text and JSON that models get wrong by eye."""

import base64
import hashlib
import json
from collections.abc import Callable
from typing import Annotated, Any, Literal, Unpack
from urllib.parse import quote, unquote_to_bytes

from pydantic import Field

from ripstop.errors import NotDone, UsageError
from ripstop.tools.toolkit import Toolkit, ToolkitOptions, tool
from ripstop.transforms import as_function

_LONGEST = 1_000_000
_MOST_LINES = 200
_Text = Annotated[str, Field(max_length=_LONGEST)]
_Sought = Annotated[str, Field(min_length=1, max_length=10_000)]
_ENCODERS: dict[str, Callable[[bytes], str]] = {
    "base64": lambda data: base64.b64encode(data).decode(),
    "hex": bytes.hex,
    "url": lambda data: quote(data, safe=""),
    "sha256": lambda data: hashlib.sha256(data).hexdigest(),
}
_DECODERS: dict[str, Callable[[str], bytes]] = {
    "base64": lambda text: base64.b64decode((bare := "".join(text.split())) + "=" * (-len(bare) % 4), "-_", True),
    "hex": bytes.fromhex,
    "url": unquote_to_bytes,
}


class Text(Toolkit):
    """Searches are literal, and jq runs in a process with limits, so no call can run away."""

    def __init__(self, name: str = "text", **options: Unpack[ToolkitOptions]) -> None:
        super().__init__(name, "15s", **options)

    @tool("{}_count", "read")
    def count(self, text: _Text) -> dict[str, int]:
        """Count the characters, words and lines of a text."""
        return {"characters": len(text), "words": len(text.split()), "lines": len(text.splitlines())}

    @tool("{}_find", "read")
    def find(self, text: _Text, search: _Sought, match_case: bool = False) -> dict[str, Any]:
        """Count where `search` occurs, as plain text and not a pattern, and give the first 200 lines that hold it."""
        fold: Callable[[str], str] = str if match_case else str.casefold
        sought = fold(search)
        lines = [{"line": at, "text": line} for at, line in enumerate(text.splitlines(), 1) if sought in fold(line)]
        return {"count": fold(text).count(sought), "lines": lines[:_MOST_LINES]}

    @tool("{}_replace", "read")
    def replace(self, text: _Text, old: _Sought, new: _Text) -> str:
        """Replace every `old`, as plain text and not a pattern, with `new`."""
        if (length := len(text) + text.count(old) * (len(new) - len(old))) > _LONGEST:
            raise NotDone(f"The result would have {length:,} characters, past the limit of {_LONGEST:,}.")
        return text.replace(old, new)

    @tool("{}_sort", "read")
    def sort(self, text: _Text, unique: bool = False, reverse: bool = False) -> str:
        """Sort the lines of a text alphabetically. `unique` drops repeated lines."""
        lines = text.splitlines()
        return "\n".join(sorted(dict.fromkeys(lines) if unique else lines, key=str.casefold, reverse=reverse))

    @tool("{}_encode", "read")
    def encode(self, text: _Text, format: Literal["base64", "hex", "url", "sha256"]) -> str:
        """Encode or hash a text's UTF-8 bytes."""
        return _ENCODERS[format](text.encode())

    @tool("{}_decode", "read")
    def decode(self, text: _Text, format: Literal["base64", "hex", "url"]) -> str:
        """Decode to UTF-8 text."""
        try:
            return _DECODERS[format](text).decode()
        except ValueError as error:
            raise NotDone(f"That is not UTF-8 text in {format} encoding: {error}.") from None

    @tool("{}_json", "read")
    def query(self, text: _Text, filter: str = ".") -> Any:
        """Parse JSON text and apply a jq filter, such as `.items | map(.price) | max`. Several outputs give a list."""
        try:
            value = json.loads(text.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise NotDone(f"The text is not valid JSON: {error}.") from None
        try:
            return as_function(filter, "The filter")(value)
        except UsageError as error:
            raise NotDone(str(error)) from None
