"""The expectations that need no model."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import Any

from ripstop.kernel import codec
from ripstop.loom.running.values import as_text, structured
from ripstop.testing.evaluation.dataset import Case
from ripstop.testing.evaluation.trace import Trace


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNJUDGED = "unjudged"


@dataclass(frozen=True)
class Check:
    """One expectation of a case, and what came of it. `key` is the one that it was written under."""

    key: str
    expected: str
    status: Status
    reason: str = ""
    score: float | None = None


def plain_checks(case: Case, trace: Trace) -> Iterator[Check]:
    text = as_text(trace.answer)
    folded, words = _folded(text), len(text.split())

    def check(key: str, expected: Any, holds: bool, otherwise: str) -> Check:
        return Check(key, as_text(expected), Status.PASSED if holds else Status.FAILED, "" if holds else otherwise)

    if (whole := case.expected_output) is not None:
        yield check("expected_output", whole, _same(whole, trace.answer), "The answer is different.")
    for part in case.expected_output_contains:
        yield check("expected_output_contains", part, _folded(part) in folded, "The answer lacks it.")
    for part in case.expected_output_not_contains:
        yield check("expected_output_not_contains", part, _folded(part) not in folded, "The answer has it.")
    if (least := case.expected_min_words) is not None:
        yield check("expected_min_words", least, words >= least, f"The answer has {words:,}.")
    if (most := case.expected_max_words) is not None:
        yield check("expected_max_words", most, words <= most, f"The answer has {words:,}.")
    called = ", ".join(list(dict.fromkeys(trace.called))[:20]) or "nothing"
    for tool in case.expected_tools:
        yield check("expected_tools", tool, trace.has_called(tool), f"It was not called. The run called {called}.")


def _folded(text: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", text).casefold())


def _same(expected: Any, answer: Any) -> bool:
    """Text is compared without regard to case or spacing, and a number by its value."""
    expected, answer = structured(expected), structured(answer)
    if isinstance(expected, dict) and isinstance(answer, dict):
        return expected.keys() == answer.keys() and all(_same(each, answer[key]) for key, each in expected.items())
    if isinstance(expected, list) and isinstance(answer, list):
        return len(expected) == len(answer) and all(map(_same, expected, answer))
    wanted, got = (_folded(each if isinstance(each, str) else json.dumps(each)).strip() for each in (expected, answer))
    if type(answer) in (int, float) and codec.is_number(wanted):
        return Decimal(wanted) == Decimal(got)
    return wanted == got
