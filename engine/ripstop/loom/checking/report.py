"""Collects the problems of one script."""

from collections.abc import Collection
from difflib import get_close_matches
from itertools import islice

from ripstop.loom.problems import Place, Problem, Severity
from ripstop.loom.script import Script
from ripstop.loom.syntax.values import Name

# A search for a near name compares it with every known one, so many of each would take quadratic time.
_MOST_COMPARISONS = 5_000
_LONGEST_NAME = 80
_MOST_LISTED = 12


class Report:
    def __init__(self, script: Script) -> None:
        self.problems: list[Problem] = []
        self._complete = script.complete
        self._refused = {node.name.text for node in script.unsupported if node.name}
        self._comparisons = 0

    def error(self, place: Place, code: str, message: str) -> None:
        self.problems.append(Problem.at(place, code, message.strip()))

    def warn(self, place: Place, code: str, message: str) -> None:
        self.problems.append(Problem.at(place, code, message.strip(), "warning"))

    def require(self, name: Name, kind: str, known: Collection[str], severity: Severity = "error") -> bool:
        """Whether the name is known. It is reported if not, unless text that could not be read may declare it."""
        if name.text in known:
            return True
        if self._complete and name.text not in self._refused:
            message = f"There is no {kind} `{name.text}`. {self.advice(name.text, known)}".strip()
            self.problems.append(Problem.at(name, f"unknown-{kind.split()[-1]}", message, severity))
        return False

    def advice(self, wrong: str, known: Collection[str]) -> str:
        return self.nearest(wrong, known) or (f"Known: {listed(known)}." if known else "None is declared.")

    def nearest(self, wrong: str, known: Collection[str]) -> str:
        """A sentence that suggests a name, or empty text."""
        self._comparisons += len(known)
        if self._comparisons > _MOST_COMPARISONS or len(wrong) > _LONGEST_NAME:
            return ""
        spellings = {name.lower(): name for name in known if name != wrong}
        close = get_close_matches(wrong.lower(), spellings, n=1, cutoff=0.7)
        return f"Did you mean `{spellings[close[0]]}`?" if close else ""


def listed(names: Collection[str]) -> str:
    shown = ", ".join(name[:_LONGEST_NAME] for name in islice(names, _MOST_LISTED))
    return f"{shown} and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else shown
