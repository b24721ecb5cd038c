"""How often ToolIndex finds the right tool, how fast, and what example requests add.

From the repository's root: python -m benchmarks.tool_selection FOLDER [--queries dev.jsonl] [--embedding NAME]
FOLDER holds tools.json, a list of {"name": ..., "description": ...}, and lines of {"query": ..., "tools": [name]}.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ripstop.tools.index import STRATEGIES, ToolIndex

FOLDS = 5


class Query(NamedTuple):
    text: str
    tool: str


class Answer(NamedTuple):
    query: Query
    found: list[str]
    seconds: float


def ask(index: ToolIndex, queries: Iterable[Query]) -> list[Answer]:
    """One query at a time, as an agent asks them."""
    answers = []
    for query in queries:
        began = time.perf_counter()
        answers.append(Answer(query, index.search(query.text, 5), time.perf_counter() - began))
    return answers


def recall(answers: Sequence[Answer], k: int) -> str:
    return f"{100 * statistics.fmean(answer.query.tool in answer.found[:k] for answer in answers):.1f}"


def cross_validate(
    tools: dict[str, str], queries: list[Query], strategy: str, embedding: str | None, most: int | None
) -> list[Answer]:
    """Asks each fold of an index with up to `most` examples a tool, from the other folds."""
    answers = []
    for fold in range(FOLDS):
        held_apart = queries[fold::FOLDS]
        asked = {query.text for query in held_apart}  # by text, since a query may be there twice
        examples = defaultdict(list)
        for query in queries:
            if query.text not in asked:
                examples[query.tool].append(query.text)
        some = {tool: requests[:most] for tool, requests in examples.items()}
        answers += ask(ToolIndex(tools, strategy, examples=some, embedding=embedding), held_apart)
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--queries", default="dev.jsonl", help="the file of queries in the folder")
    parser.add_argument("--embedding", help="an embedding model other than the default")
    parser.add_argument("--examples", type=int, help="the most examples that a tool gets; 0 skips that measurement")
    given = parser.parse_args()
    tools = {tool["name"]: tool["description"] for tool in json.loads((given.folder / "tools.json").read_bytes())}
    lines = filter(bytes.strip, (given.folder / given.queries).read_bytes().splitlines())
    queries = [Query(row["query"], row["tools"][0]) for row in map(json.loads, lines)]

    print(f"{len(tools)} tools, {len(queries)} queries, no examples")
    print("strategy  recall@1  recall@5  (odd lines, even lines)  ms: median, 95th percentile")
    for strategy in STRATEGIES:
        answers = ask(ToolIndex(tools, strategy, embedding=given.embedding), queries)
        halves = f"({recall(answers[::2], 5)}, {recall(answers[1::2], 5)})"
        ms = statistics.quantiles([1000 * answer.seconds for answer in answers], n=20)
        print(f"{strategy:10}{recall(answers, 1):10}{recall(answers, 5):10}{halves:25}{ms[9]:.1f}, {ms[18]:.1f}")
    if given.examples != 0:
        print(f"With examples, {FOLDS}-fold cross-validation")
        for strategy in STRATEGIES:
            answers = cross_validate(tools, queries, strategy, given.embedding, given.examples)
            print(f"{strategy:10}{recall(answers, 1):10}{recall(answers, 5)}")


if __name__ == "__main__":
    main()
