"""Long-term memory: facts that an agent saves about a user, and recalls by their likeness to a task."""

import hashlib
from dataclasses import dataclass

from ripstop.errors import NotDone, UsageError
from ripstop.kernel.current import current_step
from ripstop.memory.protocol import Fact, Memories
from ripstop.search.embeddings import embedder

LONGEST_FACT = 1000  # characters
MOST_FACTS = 1000  # of one agent about one user
MOST_RECALLED = 100
_FLOAT = "<f4"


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


def save(memory: Memory, agent: str, user: str, text: str) -> bool:
    """Whether the fact is new. Runs in a step, which saves one fact."""
    step, model, text = current_step(), embedder(memory.embedding), " ".join(text.split())
    id = hashlib.sha256(step.idempotency_key.encode()).hexdigest()[:16]
    fact = Fact(id, text, model.id, model.embed([text])[0].astype(_FLOAT).tobytes())
    if (outcome := step.store(Memories).save(agent, user, fact, MOST_FACTS)) == "full":
        raise NotDone(f"The memory of this user is full, at {MOST_FACTS:,} facts. An operator can forget some.")
    return outcome == "saved"


def recall(memory: Memory, agent: str, user: str, task: str) -> list[str]:
    """The nearest facts, newest first, since a later one may correct an earlier. Runs in a step."""
    store = current_step().store(Memories)
    if not (facts := store.facts(agent, user)):
        return []
    import numpy as np

    model = embedder(memory.embedding)
    wanted = model.embed([task])[0].astype(_FLOAT)
    if stale := [fact for fact in facts if fact.embedding != model.id or len(fact.vector) != wanted.nbytes]:
        vectors = model.embed([fact.text for fact in stale]).astype(_FLOAT)
        fresh = {
            fact.id: fact._replace(embedding=model.id, vector=vector.tobytes())
            for fact, vector in zip(stale, vectors, strict=True)
        }
        store.replace_vectors(list(fresh.values()))
        facts = [fresh.get(fact.id, fact) for fact in facts]
    similarity = np.array([np.frombuffer(fact.vector, _FLOAT) for fact in facts]) @ wanted
    nearest = np.argsort(-similarity, kind="stable")[: memory.recall]
    return [facts[place].text for place in sorted(nearest) if similarity[place] >= memory.min_similarity]
