"""What a step can do with saved facts. `store.py` implements it."""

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
    """The facts of the running step's tenant."""

    def facts(self, agent: str, user: str) -> list[Fact]:
        """Newest first."""

    def save(self, agent: str, user: str, fact: Fact, most: int) -> Saving:
        """Save `fact`, unless one has the same words or there are `most` facts already. It is safe to repeat."""

    def replace_vectors(self, facts: Sequence[Fact]) -> None:
        """A fact that has been forgotten meanwhile stays forgotten."""
