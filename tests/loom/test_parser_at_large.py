"""The parser on the manual's scripts, on public ones, on damaged ones and on long ones."""

import os
import random
import re
import sys
from pathlib import Path

import pytest

from ripstop.loom.bundle import compile_bundle, read_bundle
from ripstop.loom.syntax import table, unsupported
from ripstop.loom.syntax.parser import parse
from ripstop.loom.syntax.tree import walk
from tests.support.scripts import bundle_of

MANUAL = (Path(__file__).parents[2] / "docs/loom.md").read_text("utf-8")
SAMPLES = re.findall(r"```loom\n(.*?)```", MANUAL, re.DOTALL)
PIECE = re.compile(r'"[^"]*"|\w+|->|\s+|.')
ODD = [*"{}[]()\"'\\#,;:|\n\0\u201c\u00e9", "&&", "/*", "else", "9" * 30, "import", *sorted(unsupported.WORDS)]
ROUNDS = int(os.environ.get("RIPSTOP_TEST_FUZZ_ROUNDS", "300"))

REFUSED = {
    "all-statements": {"trust", "intentclassifier", "intentclassify", "checkpoint", "rewind"},
    "earned-autonomy": {"trust"},
    "expense-desk": {"extractor", "extract"},
    "inspect-tools": {"context"},
    "no-agent-router": {"intentclassifier", "intentclassify"},
    "probe-long-loop": {"extractor", "extract"},
    "rewind-and-retry": {"checkpoint", "rewind"},
}


def test_the_stored_table_is_that_of_the_grammar():
    is_current = table.generate() == Path(table.__file__).with_suffix(".json").read_text("utf-8")
    assert is_current, "Run: python -m ripstop.loom.syntax.table"


def test_the_scripts_in_the_manual_parse():
    assert len(SAMPLES) >= 4
    assert [problem for sample in SAMPLES for problem in compile_bundle(bundle_of(sample)).problems] == []


def test_the_manual_names_every_refused_construct():
    assert {word for word in unsupported.WORDS if f"`{word}`" not in MANUAL.partition("## Not supported")[2]} == set()


def test_public_scripts_parse_or_are_refused_by_name(shared):
    paths = sorted((shared / "loom").rglob("*.loom"))
    assert len(paths) > 40
    for path in paths:
        found = compile_bundle(read_bundle(path)).problems
        if path.name == "laptop-doctor.loom":  # published without its prompt files
            found = [problem for problem in found if problem.code != "prompt"]
        assert {problem.code for problem in found} <= {"unsupported"}, path
        assert {problem.message.split("`")[1] for problem in found} == REFUSED.get(path.parent.name, set()), path


def mutated(rng, vocabulary):
    pieces = PIECE.findall(rng.choice(SAMPLES))
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(pieces) + 1)
        new = rng.choice([[], [rng.choice(ODD)], [" ", rng.choice(vocabulary), " "], pieces[start : start + 9] * 2])
        pieces[start : start + rng.choice([0, 1, 1, 2, 12])] = new
    return "".join(pieces)


def soup(rng, vocabulary):
    opening = rng.choice(["", "workflow W {", "agent A {", "ladder L { rung r {", "decision D {", "measure m(c) ="])
    return " ".join([opening, *rng.choices(vocabulary + ODD * 2, k=rng.randint(0, 40))])


@pytest.mark.parametrize("damage", [mutated, soup])
def test_damaged_text_gives_problems_and_never_raises(damage):
    vocabulary = sorted(set(PIECE.findall("".join(SAMPLES))))
    refused = 0
    for seed in range(ROUNDS):
        text = damage(random.Random(seed), vocabulary)
        script = compile_bundle(bundle_of(text))
        refused += bool(script.problems)
        lines = text.split("\n")
        for place in [*script.problems, *walk(*parse(text, "main.loom").declarations)]:
            assert 1 <= place.column <= len(lines[place.line - 1]) + 1, (seed, place)
        assert all(problem.message.isprintable() for problem in script.problems), seed
    assert refused > ROUNDS / 2


def calls_made(text):
    count = 0

    def tally(*_):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        parse.__wrapped__(text)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    ("before", "repeated", "after"),
    [
        ("workflow W {", 'alt (a) { delegate "x" to A -> b retry 1 }\n', "}"),
        ("agent A { tools: [", "t, ", "] }"),
        ("measure m(c) = ", "not (", "?"),
        ("extractor E ", "word\n", ""),
    ],
)
def test_work_grows_in_step_with_the_text(before, repeated, after):
    parse("")  # loads the grammar
    small, large = (calls_made(before + repeated * times + after) for times in (50, 400))
    assert large < small * 8.5
