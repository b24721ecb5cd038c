"""An evaluation's results as lines for a person, as JSON and as JUnit XML."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any
from xml.etree import ElementTree

from ripstop.base.escaping import visible
from ripstop.kernel.budgets.budget import Spend, amount
from ripstop.loom.running.values import as_text
from ripstop.redaction import redact
from ripstop.testing.evaluation.checks import Check, Status
from ripstop.testing.evaluation.evaluator import Evaluator, Result

_LONGEST_QUOTE = 400
_LONGEST_IN_XML = 20_000


def case_lines(result: Result, mock: bool) -> Iterator[str]:
    case = result.case
    cost = f"  ({_cost(result.cost)})" if result.cost.calls else ""
    yield f"{result.status:<8}  {case.id}  {case.name}".rstrip() + cost
    if result.status == Status.FAILED:
        details = [f"{case.target.name}, {case.file}:{case.line}", *_explained(result)]
        details += [] if result.trace.answer is None else [f"answer: {_quote(as_text(result.trace.answer))}"]
    else:
        details = [] if mock else _explained(result)
    if result.trace.simulated:
        details.append(f"not performed: {_quote(', '.join(dict.fromkeys(result.trace.simulated)))}")
    yield from (f"          {line}" for line in details)


def summary_lines(results: Sequence[Result], evaluator: Evaluator) -> Iterator[str]:
    yield ""
    for name, counts in _by_dimension(results).items():
        yield f"{name}: {_in_words(counts)}"
    for name in evaluator.dataset.fixtures.unused.values() if not evaluator.mock else ():
        yield f"fixtures.yaml has {name}, which nothing called."
    mocked = "Replies were invented, so content is unjudged and nothing was spent."
    spent = f"Spent {_cost(evaluator.cap.spent)}; the cap is {evaluator.cap}."
    yield f"{_in_words(_counts(results))}. {mocked if evaluator.mock else spent}"


def as_json(results: Sequence[Result], evaluator: Evaluator) -> dict[str, Any]:
    cases = [
        {
            "id": result.case.id,
            "name": result.case.name,
            "target": result.case.target.name,
            "file": str(result.case.file),
            "line": result.case.line,
            "tags": result.case.tags,
            "dimensions": result.case.dimensions,
            "status": result.status,
            "error": result.error,
            "answer": result.trace.answer,
            "checks": [asdict(check) for check in result.checks],
            "steps": result.trace.steps,
            "simulated": result.trace.simulated,
            "cost": result.cost.to_plain(),
            "seconds": round(result.seconds, 3),
        }
        for result in results
    ]
    limits = evaluator.cap.budget.to_plain()
    return _counts(results) | {
        "mock": evaluator.mock,
        "model": evaluator.model,
        "judge": evaluator.judge,
        "cost": evaluator.cap.spent.to_plain(),
        "cap": {unit: limits.get(unit) for unit in ("tokens", "usd")},
        "dimensions": _by_dimension(results),
        "cases": cases,
    }


def as_junit(results: Sequence[Result]) -> bytes:
    """A suite for each file. An unjudged case is skipped."""
    root = ElementTree.Element("testsuites", _totals(results), name="ripstop eval")
    for _, grouped in groupby(results, lambda result: result.case.file):
        members = list(grouped)
        name = _xml(members[0].case.target.name)
        suite = ElementTree.SubElement(root, "testsuite", _totals(members), name=name)
        for result in members:
            case, explained = result.case, _explained(result)
            where = {"classname": name, "file": _xml(str(case.file)), "line": str(case.line)}
            test = ElementTree.SubElement(suite, "testcase", where, name=_xml(case.id), time=f"{result.seconds:.3f}")
            if result.status != Status.PASSED:
                tag = "failure" if result.status == Status.FAILED else "skipped"
                ElementTree.SubElement(test, tag, message=_xml(explained[0])).text = _xml("\n".join(explained))
            ElementTree.SubElement(test, "system-out").text = _xml(as_text(result.trace.answer))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _explained(result: Result) -> list[str]:
    """A line for each check that did not pass, failures first."""
    unmet = sorted((each for each in result.checks if each.status != Status.PASSED), key=lambda each: each.status)
    return [*filter(None, [_quote(result.error)]), *map(_check_line, unmet)]


def _check_line(check: Check) -> str:
    score = "" if check.score is None else f" at {check.score:g}"
    return f'{check.key} "{_quote(check.expected)}" {check.status}{score}: {_quote(check.reason)}'


def _counts(results: Sequence[Result]) -> dict[str, Any]:
    counted = Counter(result.status for result in results)
    return {status.value: counted[status] for status in Status}


def _by_dimension(results: Sequence[Result]) -> dict[str, dict[str, int]]:
    members: dict[str, list[Result]] = {}
    for result in results:
        for name in set(result.case.dimensions):
            members.setdefault(name, []).append(result)
    return {name: _counts(members[name]) for name in sorted(members)}


def _totals(results: Sequence[Result]) -> dict[str, str]:
    counts, seconds = _counts(results), sum(result.seconds for result in results)
    totals = {"tests": len(results), "failures": counts["failed"], "errors": 0, "skipped": counts["unjudged"]}
    return {name: str(count) for name, count in totals.items()} | {"time": f"{seconds:.3f}"}


def _in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def _cost(spent: Spend) -> str:
    dollars = f", {amount('usd', round(spent.usd, 6))}" if spent.usd else ""
    return f"{amount('tokens', spent.tokens)} in {amount('calls', spent.calls)}{dollars}"


def _quote(text: str | None) -> str:
    text = redact(text or "")
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def _xml(text: str) -> str:
    """Text that XML can hold. It refuses most control characters and lone surrogates, even as references."""
    return visible(text[:_LONGEST_IN_XML], keep="\n\t")
