"""The definition of an agent's memory, and what its steps can do with saved facts. `store.py` implements that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, NotRequired, Protocol, TypedDict

from ripstop.errors import UsageError

Saving = Literal["saved", "known", "full"]
MOST_RECALLED = 100


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Before each task, the agent is given up to `recall` facts whose cosine with it is `min_similarity` or more."""

    embedding: str | None = None
    recall: int = 5
    min_similarity: float = 0.15

    def __post_init__(self) -> None:
        if self.embedding is not None and not (isinstance(self.embedding, str) and self.embedding.strip()):
            raise UsageError(f"embedding= is {self.embedding!r:.80}. Name an embedding model, or leave it out.")
        if type(self.recall) is not int or not 1 <= self.recall <= MOST_RECALLED:
            raise UsageError(f"recall= is {self.recall!r:.80}. Write a whole number from 1 to {MOST_RECALLED}.")
        if type(self.min_similarity) not in (int, float) or not -1 <= self.min_similarity <= 1:
            raise UsageError(f"min_similarity= is {self.min_similarity!r:.80}. Write a number from -1 to 1.")


class PinnedMemory(TypedDict):
    """A Memory as a conversation records it. Facts are kept under `agent` and `user`; with no user, there are none."""

    agent: str
    user: NotRequired[str]  # the conversation's, unless the definition names another
    embedding: str | None
    recall: int
    min_similarity: float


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
