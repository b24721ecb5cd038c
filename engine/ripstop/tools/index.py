"""Finds the tools that fit a request, by their words, their meaning or both."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ripstop.errors import InvalidValue, UsageError, suggestion
from ripstop.search.embedder import MAX_CHARACTERS, Embedder
from ripstop.search.embeddings import embedder
from ripstop.search.keywords import plain_words, spaced, stems, words
from ripstop.search.mixing import mix, standard, top

STRATEGIES = ("keyword", "cosine", "hybrid")
_LENGTH_PENALTY = 0.4  # under BM25's usual 0.75: a longer description mostly means a tool that does more

# Stems of words that occur in any request. They count in BM25, as in `git_show`, but are no evidence of a subject.
_ASKING = frozenset(
    {"abl", "assist", "best", "find", "get", "give", "good", "help", "know", "let", "like", "look", "make", "need"}
    | {"new", "possibl", "provid", "show", "tell", "tri", "use", "want", "way", "wonder"}
)


class Match(NamedTuple):
    """How one tool fits a request."""

    name: str
    score: float  # compares only with the others of the same search
    similarity: float | None  # a cosine, a little reduced for a tool with examples; None by keyword
    shared_words: tuple[str, ...]  # as the request spells them, in lower case

    @property
    def related(self) -> bool:
        """Whether the tool has anything to do with the request. Some tool comes first even if none has."""
        if self.similarity is None:
            return bool(self.shared_words)
        return self.similarity >= (0.2 if self.shared_words else 0.25)  # chosen for the default model


class ToolIndex:
    """Searches tools, given as `{name: description}`. `examples` are requests that each tool has served.

    "keyword" needs no model. The other strategies embed the tools at once, with the model that `embedding` names.
    """

    def __init__(
        self,
        tools: Mapping[str, str],
        strategy: str = "hybrid",
        *,
        examples: Mapping[str, Iterable[str]] | None = None,
        embedding: str | None = None,
    ) -> None:
        from ripstop.search.bm25 import KeywordIndex  # it imports numpy, which is slow to load

        self._strategy = str(strategy).strip().lower()
        if self._strategy not in STRATEGIES:
            raise UsageError(f"There is no strategy {strategy!r:.80}. {suggestion(self._strategy, STRATEGIES)}")
        texts = _texts(tools, examples or {})
        self._names = list(tools)
        joined = [" ".join(each) for each in texts]
        self._words = [set(words(text)) - _ASKING for text in joined]
        self._by_word = KeywordIndex(joined, words, _LENGTH_PENALTY)
        self._by_trigram = KeywordIndex(joined, _trigrams, _LENGTH_PENALTY)
        self._vectors: Any = None
        if self._strategy != "keyword" and texts:
            self._embedder = embedder(embedding)
            self._vectors = _tool_vectors(self._embedder, texts)

    def search(self, query: str, k: int = 5) -> list[str]:
        """The names of the `k` tools that fit best, best first. There are fewer only if the index has fewer."""
        return [match.name for match in self.ranked(query, k)]

    def ranked(self, query: str, k: int = 5) -> list[Match]:
        """The same, with the evidence for each."""
        if not isinstance(query, str):
            raise InvalidValue(f"A query is text, not {query!r:.80}.")
        if not isinstance(k, int) or k < 0:
            raise InvalidValue(f"k is {k!r:.80}. Give the number of tools that you want, such as 5.")
        if not k or not self._names:
            return []
        query = query.strip()[:MAX_CHARACTERS]
        scores = standard(self._by_word.scores(query)) + standard(self._by_trigram.scores(query))
        similarity = None
        if self._vectors is not None and query:
            similarity = (self._vectors * self._embedder.embed([query])).sum(axis=1)  # `@` would start threads
            scores = similarity if self._strategy == "cosine" else mix(scores, similarity)
        plain = plain_words(query)
        spellings = dict(zip(stems(plain), plain, strict=True))
        return [
            Match(
                self._names[at],
                float(scores[at]),
                None if similarity is None else float(similarity[at]),
                tuple(word for stem, word in spellings.items() if stem in self._words[at]),
            )
            for at in top(scores, k)
        ]


def _tool_vectors(model: Embedder, texts: list[list[str]]) -> Any:
    """The mean of each tool's vectors, scaled halfway back to length 1.

    A mean of requests is near every request, so at full length it would crowd out the tools that have no examples.
    """
    import numpy as np

    rows = model.embed([text for each in texts for text in each])
    means = np.array(
        [own.mean(axis=0) for own in np.split(rows, np.cumsum([len(each) for each in texts[:-1]], dtype=int))]
    )
    return means / np.sqrt(np.linalg.norm(means, axis=1, keepdims=True) + 1e-12)


def _trigrams(text: str) -> list[str]:
    """Each three letters in a row. They find a word inside a name such as `listinvoices`, or despite a typo."""
    plain = plain_words(text)
    padded = [f" {word} " for word, stem in zip(plain, stems(plain), strict=True) if stem not in _ASKING]
    return [word[at : at + 3] for word in padded for at in range(len(word) - 2)]


def _texts(tools: Mapping[str, str], examples: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """For each tool, its name with its description, and then its examples."""
    if not isinstance(tools, Mapping) or not isinstance(examples, Mapping):
        raise InvalidValue('Give tools as {"name": "description"}, and examples as {"name": ["request"]}.')
    if unknown := [name for name in examples if name not in tools]:
        hint = suggestion(str(unknown[0]), map(str, tools))
        raise InvalidValue(f"There are examples for {unknown[0]!r:.80}, which is not among the tools. {hint}")
    texts = []
    for name, description in tools.items():
        given = examples.get(name) or ()
        requests = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(isinstance(text, str) for text in (name, description or "", *requests)):
            raise InvalidValue(f"The name, description and examples of tool {name!r:.80} must be text.")
        own = f"{spaced(name)}: {description or ''}"
        texts.append([text[:MAX_CHARACTERS] for text in (own, *requests) if text.strip()])
    return texts
