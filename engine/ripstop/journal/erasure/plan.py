"""What an erasure will do. Making a plan changes nothing, so a dry run is the plan alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.erasure.subject import Subject
from ripstop.journal.tables import RunRow, Table

T = TypeVar("T")
R = TypeVar("R", bound=Table)

BATCH = 50  # runs, keys or the like in one transaction
PAGE = 500  # rows in one read
ERASED = "(erased)"
_MOST_NAMED = 20


class Task(NamedTuple):
    """One transaction. It may be repeated, and must allow for what has changed since the plan was made."""

    apply: Callable[[Transaction], object]
    counts: Counter[str]


@dataclass
class Plan:
    journal: Journal
    tenant: str
    subject: Subject
    made_at: float
    runs: dict[str, RunRow] = field(default_factory=dict)  # each after the one that it was found through
    pruned: set[str] = field(default_factory=set)  # their runs that are gone, but may have left rows behind
    holders: dict[str, RunRow] = field(default_factory=dict)  # other runs, whose replay needs a copy that will go
    tasks: list[Task] = field(default_factory=list)
    listed: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names for the listing, by kind
    obstacles: list[str] = field(default_factory=list)  # any one stops the erasure
    left: list[str] = field(default_factory=list)  # what it cannot remove or find
    claimed: set[tuple[Any, ...]] = field(default_factory=set)  # the table and primary key of each row that it changes

    @property
    def ids(self) -> list[str]:
        return [*self.runs, *self.pruned]

    @property
    def counts(self) -> Counter[str]:
        return sum((task.counts for task in self.tasks), Counter[str]())

    def covers(self, run: str | None) -> bool:
        return run in self.runs or run in self.pruned

    def add(self, apply: Callable[[Transaction], object], **counts: int) -> None:
        self.tasks.append(Task(apply, Counter(counts)))

    def claim(self, table: type[R], rows: Iterable[R]) -> None:
        self.claimed.update((table.__tablename__, *(getattr(row, name) for name in key_of(table))) for row in rows)

    def rows(self, table: type[R], columns: str, where: str = "tenant = :of_tenant", **values: Any) -> Iterator[R]:
        """With their primary keys, and in that order."""
        key, page = key_of(table), query(Transaction.all)
        chosen = "*" if columns == "*" else ", ".join(dict.fromkeys([*key, *filter(None, columns.split(", "))]))
        later, after = "", dict[str, Any]()
        while True:
            sql = f"SELECT {chosen} FROM {table.__tablename__} WHERE ({where}) {later} ORDER BY {', '.join(key)}"
            found = page(self.journal, table, f"{sql} LIMIT :limit", **values, **after, **self._own, limit=PAGE)
            yield from found
            if len(found) < PAGE:
                return
            later = f"AND ({', '.join(key)}) > (:{', :'.join(key)})"
            after = {name: getattr(found[-1], name) for name in key}

    def among(self, kind: type[T], sql: str, ids: Collection[str]) -> list[T]:
        """The result of a query on `:ids`, however many they are."""
        read = query(Transaction.all)
        return [row for part in parts(ids, PAGE) for row in read(self.journal, kind, sql, ids=part, **self._own)]

    def existing(self, ids: Collection[str]) -> set[str]:
        return {run.id for run in self.among(RunRow, EXISTING, ids)}

    def orphans(self, rows: Iterable[T], run: Callable[[T], str | None]) -> list[T]:
        """Those whose runs are gone, so that no erasure of a run could reach them."""
        found = list(rows)
        existing = self.existing({run(row) or "" for row in found})
        return [row for row in found if run(row) not in existing]

    @property
    def _own(self) -> dict[str, str]:
        return {"of_tenant": self.tenant}


EXISTING = "SELECT id FROM ripstop_runs WHERE id IN :ids AND tenant = :of_tenant"
# For a table with a `run_id`. What belongs to no run belongs to no tenant.
OF_TENANT = "coalesce((SELECT tenant FROM ripstop_runs WHERE id = run_id), '') = :of_tenant"


def key_of(table: type[Table]) -> list[str]:
    return Table.metadata.tables[str(table.__tablename__)].primary_key.columns.keys()


def parts(items: Collection[T], size: int = BATCH) -> list[list[T]]:
    every = list(items)
    return [every[start : start + size] for start in range(0, len(every), size)]


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more
