"""Where a personal value stands in a text."""

from typing import Literal, NamedTuple

Kind = Literal["EMAIL", "PHONE", "SSN", "CARD", "IP"]


class Span(NamedTuple):
    """`text[start:end]` is a value of this kind."""

    kind: Kind
    start: int
    end: int
