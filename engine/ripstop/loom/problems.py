"""What is wrong with a script, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol, Self

from ripstop.errors import UsageError

Severity = Literal["error", "warning"]


class Place(Protocol):
    """Anything with a position. Lines and columns count characters from 1."""

    @property
    def file(self) -> str: ...
    @property
    def line(self) -> int: ...
    @property
    def column(self) -> int: ...


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    column: int
    severity: Severity
    code: str
    message: str

    @classmethod
    def at(cls, place: Place, code: str, message: str, severity: Severity = "error") -> Self:
        return cls(place.file, place.line, place.column, severity, code, message)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.severity}: {self.message} [{self.code}]"


class InvalidScript(UsageError):
    """A script cannot run. `problems` has every reason."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))
