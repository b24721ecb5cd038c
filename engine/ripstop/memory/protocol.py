"""Facts that an agent keeps about a user, across runs."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

Saving = Literal["saved", "known", "full"]


class Fact(NamedTuple):
    """`vector` is what the model `embedding` made of `text`."""

    id: str
    text: str
    embedding: str
    vector: bytes


class Memories(Protocol):
    """Those of the running step's tenant."""

    def facts(self, agent: str, user: str) -> list[Fact]:
        """Newest first."""

    def save(self, agent: str, user: str, fact: Fact, most: int) -> Saving:
        """Keep `fact`, unless there is one with its words already, or there are `most`. Safe to repeat."""

    def replace_vectors(self, facts: Sequence[Fact]) -> None:
        """A fact that has been forgotten meanwhile stays forgotten."""
