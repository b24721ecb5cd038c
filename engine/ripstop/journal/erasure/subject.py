"""What an erasure is about, and whether a text names it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote

_SHORTEST = 8
# An escape, such as that of a line break, ends in a letter or a digit too. Some scripts put no space around an address.
_MAY_BEGIN = r"(?:(?<![a-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-f]{4})|(?<=\\x[0-9a-f]{2})|(?<=%[0-9a-f]{2}))"
_BEGINS = r"(?:(?<![^\W_])|(?<=\\[nrt]))"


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
        """Enough to erase a row. Neither jo-ana@example.com nor ana@example.com.au is ana@example.com."""
        return self._is_found(self._strict, stored)

    def is_called(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.texts)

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
        return re.compile(f"{_MAY_BEGIN}{self._any}(?![a-z0-9])")

    @cached_property
    def _strict(self) -> re.Pattern[str]:
        # Unlike an address, an id seldom has a longer one that ends in it, and often follows a word: refund-cus_81234.
        joiners = ".+'_-" if any("@" in text for text in self.texts) else ".+"
        return re.compile(rf"(?<!\w[{joiners}]){_BEGINS}{self._any}(?![._-]?[^\W_])")

    @property
    def _any(self) -> str:
        return f"(?:{'|'.join(map(re.escape, self._spellings))})"
