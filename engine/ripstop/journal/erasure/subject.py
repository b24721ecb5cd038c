"""What an erasure is about, and whether a text names it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote

_SHORTEST = 8
# An escape in JSON, such as that of a line break, ends in a letter too.
_BEGINS = r"(?:(?<![^\W_])|(?<=\\[nrt]))"
_ENDS = r"(?![^\W_])"


@dataclass(frozen=True)
class Subject:
    """Exactly one is given."""

    run: str | None = None
    user: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return "run" if self.run else "user" if self.user else "labels"

    @cached_property
    def texts(self) -> list[str]:
        """What is looked for in other rows. An id such as "42" or "ana" would be found in those of other people."""
        if self.user and len(self.user) >= _SHORTEST and re.search(r"\d", self.user) and not self.user.isdigit():
            return [self.user]
        return [text for text in (self.user or "", *self.labels.values()) if "@" in text]

    def may_be_in(self, *stored: object) -> bool:
        """Enough for a warning."""
        return self._is_found(self._loose, stored)

    def is_in(self, *stored: object) -> bool:
        """Enough to erase a row. Neither jo.ana@example.com nor ana@example.com.au is ana@example.com."""
        return self._is_found(self._strict, stored)

    def _is_found(self, pattern: re.Pattern[str], stored: tuple[object, ...]) -> bool:
        if not self.texts:
            return False
        text = "\n".join(each for each in stored if isinstance(each, str)).casefold()
        return any(each in text for each in self._spellings) and pattern.search(text) is not None

    @cached_property
    def _spellings(self) -> set[str]:
        """As it is, in JSON of either kind, in JSON within JSON, and in a URL."""
        found = set()
        for text in self.texts:
            escaped = [json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)]
            found |= {text, *escaped, *(each.replace("\\", "\\\\") for each in escaped), quote(text, safe="")}
        return {each.casefold() for each in found}

    @cached_property
    def _loose(self) -> re.Pattern[str]:
        return re.compile(f"{_BEGINS}(?:{'|'.join(map(re.escape, self._spellings))}){_ENDS}")

    @cached_property
    def _strict(self) -> re.Pattern[str]:
        return re.compile(rf"(?<!\w[.+]){self._loose.pattern}(?![.-][^\W_])")
