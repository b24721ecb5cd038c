"""Search over 100,000 chunks, through `client.knowledge.search`, with the default model embedding each query.

The chunks are synthetic: 100 words each, drawn by Zipf's law from 30,000, and vectors that lie around 1,000 topics in
a space of few dimensions, as those of real texts do. Queries have the commonest words, which cost BM25 the most.
From the repository's root: python -m benchmarks.knowledge sqlite|postgresql|pgvector [CHUNKS]
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ripstop import Client, Knowledge
from ripstop.knowledge.origins import open_index
from ripstop.knowledge.protocol import Chunk, Document
from ripstop.knowledge.store import _COPIES, IndexStore
from ripstop.search.embedder import unit_rows
from ripstop.search.embeddings import embedder
from tests.support.pgvector import Pgvector, install
from tests.support.services import Postgres

DIMENSIONS, LATENT, TOPICS, WORDS, PER_DOCUMENT, QUERIES = 384, 48, 1000, 30_000, 100, 40
random = np.random.default_rng(0)
BASIS, CENTRES = random.normal(size=(LATENT, DIMENSIONS)), random.normal(size=(TOPICS, LATENT))
VOCABULARY = [f"w{number}" for number in range(WORDS)]


def synthetic_vectors(count: int) -> Any:
    latent = CENTRES[random.integers(TOPICS, size=count)] + random.normal(size=(count, LATENT))
    return unit_rows((latent @ BASIS).astype(np.float32))


def fill(store: IndexStore, index: str, vectors: Any) -> None:
    drawn = (WORDS ** random.random((len(vectors), 100))).astype(np.int16) - 1
    for start in range(0, len(vectors), PER_DOCUMENT):
        chunks = []
        for at in range(start, min(start + PER_DOCUMENT, len(vectors))):
            words = [VOCABULARY[number] for number in drawn[at].tolist()]
            chunks.append(Chunk(str(at), " ".join(words).ljust(1000), words, vectors[at]))
        store.replace(index, [(Document(f"{start}.txt", "", "digest"), chunks)])


@contextmanager
def database(kind: str) -> Iterator[str]:
    if kind == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/journal.db"
    else:
        with {"postgresql": Postgres, "pgvector": Pgvector}[kind]() as server:
            yield install(server.url) if kind == "pgvector" else server.url


def seconds(work: Any, *arguments: Any) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def question(number: int) -> str:
    return f"How long does a refund take for w0 w1 w2 w{number + 10} w{number * 50 + 100} after the order?"


def measure(url: str, count: int) -> dict[str, Any]:
    indexes, knowledge = Client(url).knowledge, Knowledge("no-such-folder", name="synthetic")
    store, vectors = indexes._store(), synthetic_vectors(count)
    index = open_index(store, knowledge._folder._key(), knowledge._folder._place, knowledge.path, ["none"])
    figures: dict[str, Any] = {
        "fill_s": seconds(fill, store, index, vectors),
        "finish_s": seconds(store.finish, index, []),
    }
    embedder().embed(["loads the model"])
    for retrieval, phrasings in (("simple", 1), ("ensemble", 1), ("multi_query", 3)):
        searched = knowledge.replace(retrieval=retrieval)  # type: ignore[arg-type]
        figures[f"{retrieval}_first_s"] = seconds(indexes.search, searched, question(0))
        asked = [[question(number + 50 * each) for each in range(phrasings)] for number in range(QUERIES)]
        began = time.process_time()
        times = [1000 * seconds(indexes.search, searched, each) for each in asked]
        figures[f"{retrieval}_own_cpu_ms"] = 1000 * (time.process_time() - began) / QUERIES
        figures |= {f"{retrieval}_median_ms": np.median(times), f"{retrieval}_p95_ms": np.percentile(times, 95)}
    figures["embedding_median_ms"] = np.median(
        [1000 * seconds(embedder().embed, [question(n)]) for n in range(QUERIES)]
    )
    for name, copy in vars(_COPIES[store.journal.database][index]).items():
        figures[f"{name}_mb"] = (
            sum(each.nbytes for block in copy._snapshot.blocks for each in vars(block).values()) / 1e6
        )
    hits = 0
    for query in synthetic_vectors(QUERIES):
        found = {int(place) for _, place, _ in store.candidates(index, query[None], [], 20).passages}
        hits += len(found & set(np.argsort(vectors @ query)[-10:].tolist()))
    figures["recall_of_nearest_10"] = hits / 10 / QUERIES
    store.replace(index, [(Document("0.txt", "", "changed"), [Chunk("0", "w0", ["w0"], vectors[0])])])
    figures["after_a_change_ms"] = 1000 * seconds(indexes.search, knowledge.replace(retrieval="ensemble"), question(0))
    return {name: round(float(figure), 3) for name, figure in figures.items()}


if __name__ == "__main__":
    with database(sys.argv[1]) as url:
        print(json.dumps(measure(url, int(sys.argv[2]) if sys.argv[2:] else 100_000), indent=2))
