"""What a step can do with the ledgers of decisions. `store.py` implements it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")


class Entry(NamedTuple):
    """A row of a ledger. `facts` is JSON text. `reversed` is not stored: it says that a later entry reverses it."""

    number: int
    kind: str
    case_id: str
    run: str
    at: float
    facts: str
    seal: str = ""
    reversed: bool = False


class Book(Protocol):
    """One group's rows, locked for the length of a transaction. `head` is JSON text, or None for a new group."""

    decision: str
    group: str
    now: float
    head: str | None
    head_seal: str | None
    flagged: bool

    def seal(self, *parts: object) -> str:
        """A keyed hash of `parts`, which is valid only for this tenant, decision and group."""

    def newest(self) -> int:
        """The highest number of an entry, or 0."""

    def read(self, first: int, last: int) -> list[Entry]: ...

    def find(self, case_id: str) -> list[int]:
        """The numbers of the entries about a case, in order."""

    def append(self, entry: Entry) -> None: ...

    def remove_before(self, number: int) -> None: ...

    def save(self, head: str, seal: str) -> None: ...

    def flag(self, broken: bool) -> None:
        """Tell the decision's other groups whether this group's seals are broken."""

    def broken_elsewhere(self) -> str | None:
        """Another group of the decision that is flagged."""

    def start_run(self, id: str, workflow: str, inputs: dict[str, Any]) -> None:
        """Start a run that has no parent."""

    def is_going(self, run: str) -> bool: ...


class Ledgers(Protocol):
    """The ledgers of the running step's tenant."""

    def update(self, decision: str, group: str, change: Callable[[Book], T]) -> T:
        """Call `change` in one transaction. It may be called again if the database was lost."""
