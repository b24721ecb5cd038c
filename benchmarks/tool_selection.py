"""How often ToolIndex finds the right tool, how fast, and what example requests add.

From the repository's root: python -m benchmarks.tool_selection FOLDER [--examples] [--queries FILE] [--embedding NAME]
FOLDER holds tools.json, a list of {"name": ..., "description": ...}, and lines of {"query": ..., "tools": [name]}.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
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
    cpu_seconds: float  # what the query would take on an idle machine


def ask(index: ToolIndex, queries: Iterable[Query]) -> list[Answer]:
    """One query at a time, as an agent asks them."""
    answers = []
    for query in queries:
        began, cpu = time.perf_counter(), time.process_time()
        found = index.search(query.text, 5)
        answers.append(Answer(query, found, time.perf_counter() - began, time.process_time() - cpu))
    return answers


def recall(answers: Sequence[Answer], k: int) -> str:
    return f"{100 * statistics.fmean(answer.query.tool in answer.found[:k] for answer in answers):.1f}"


def cross_validate(
    tools: dict[str, str], queries: list[Query], strategy: str, embedding: str | None, served: Container[str]
) -> list[Answer]:
    """Asks each fold of an index in which the `served` tools have the other folds as examples."""
    answers = []
    for fold in range(FOLDS):
        held_apart = queries[fold::FOLDS]
        asked = {query.text for query in held_apart}  # by text, since a query may be there twice
        examples = defaultdict(list)
        for query in queries:
            if query.text not in asked and query.tool in served:
                examples[query.tool].append(query.text)
        answers += ask(ToolIndex(tools, strategy, examples=examples, embedding=embedding), held_apart)
    return answers


def report_examples(tools: dict[str, str], queries: list[Query], embedding: str | None) -> None:
    print(f"With examples for every tool, {FOLDS}-fold cross-validation")
    for strategy in STRATEGIES:
        answers = cross_validate(tools, queries, strategy, embedding, tools)
        print(f"{strategy:10}{recall(answers, 1):10}{recall(answers, 5)}")
    print("With examples for every second tool: recall@5 before and after")
    half = set(list(tools)[::2])
    for strategy in ("keyword", "hybrid"):
        before = ask(ToolIndex(tools, strategy, embedding=embedding), queries)
        after = cross_validate(tools, queries, strategy, embedding, half)
        for label, group in (("those tools", half), ("the others", tools.keys() - half)):
            figures = [recall([each for each in answers if each.query.tool in group], 5) for answers in (before, after)]
            print(f"{strategy:10}{label:13}{figures[0]} -> {figures[1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--queries", default="dev.jsonl", help="the file of queries in the folder")
    parser.add_argument("--embedding", help="an embedding model other than the default")
    parser.add_argument("--examples", action="store_true", help="also measure what examples add, which takes minutes")
    given = parser.parse_args()
    tools = {tool["name"]: tool["description"] for tool in json.loads((given.folder / "tools.json").read_bytes())}
    lines = filter(bytes.strip, (given.folder / given.queries).read_bytes().splitlines())
    queries = [Query(row["query"], row["tools"][0]) for row in map(json.loads, lines)]

    print(f"{len(tools)} tools, {len(queries)} queries, no examples")
    print("strategy  recall@1  recall@5  (odd lines, even lines)  ms: median, 95th percentile, mean CPU")
    for strategy in STRATEGIES:
        answers = ask(ToolIndex(tools, strategy, embedding=given.embedding), queries)
        halves = f"({recall(answers[::2], 5)}, {recall(answers[1::2], 5)})"
        ms = statistics.quantiles([1000 * answer.seconds for answer in answers], n=20)
        times = f"{ms[9]:.1f}, {ms[18]:.1f}, {1000 * statistics.fmean(answer.cpu_seconds for answer in answers):.1f}"
        print(f"{strategy:10}{recall(answers, 1):10}{recall(answers, 5):10}{halves:25}{times}")
    if given.examples:
        report_examples(tools, queries, given.embedding)


if __name__ == "__main__":
    main()
