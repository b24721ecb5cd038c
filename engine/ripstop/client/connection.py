"""What a client and its runs share."""

import copy
import getpass
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from ripstop.client import waiting
from ripstop.client.info import RunInfo, Usage
from ripstop.errors import InvalidValue, NotFound
from ripstop.journal.db.apps import open_app
from ripstop.journal.reads import views
from ripstop.journal.reads.readers import Reader
from ripstop.journal.tables import RunRow
from ripstop.kernel.names import check_label
from ripstop.kernel.shapes import Packed, unchecked
from ripstop.runtime.publish import journal_with_broker
from ripstop.settings import Settings

if TYPE_CHECKING:
    from ripstop.tools.remote import RemoteSource

_LONGEST_COMMENT = 10_000


class Connection:
    """With a `tenant`, it sees no other tenant's runs."""

    _roles: tuple[str, ...] | None = None
    servers: "Mapping[str, RemoteSource]" = MappingProxyType({})  # an app's client asks these for their tools itself
    shows_tracebacks = True

    def __init__(self, settings: Settings, tenant: str | None) -> None:
        from ripstop_workers import connect

        self.tenant = None if tenant is None else check_label(tenant, "tenant")
        self.declared_servers: set[str] = set()  # its narrowed copies share it
        self.settings, database = open_app(settings)
        self.broker = connect(self.settings)
        self.journal = journal_with_broker(database, self.settings, self.broker, patient=False)

    @property
    def reader(self) -> Reader:
        return Reader(self.tenant, self._roles)

    def narrowed_to(self, roles: tuple[str, ...] | None) -> Self:
        """The same connection, reading only the runs in which these roles have a say. None is every role."""
        narrowed = copy.copy(self)
        narrowed._roles = roles
        return narrowed

    def without_tracebacks(self) -> Self:
        narrowed = copy.copy(self)
        narrowed.shows_tracebacks = False
        return narrowed

    def run(self, id: str) -> RunRow:
        if (row := views.run(self.journal, check_label(id, "A run's id"), self.reader)) is None:
            raise NotFound(f"There is no run {id!r}. List them with: ripstop runs")
        return row

    def describe(self, rows: Sequence[RunRow]) -> list[RunInfo]:
        ids = [row.id for row in rows]
        usages, forks = views.usages(self.journal, ids), views.forks(self.journal, ids, self.reader)
        labels: dict[str, dict[str, str]] = defaultdict(dict)
        for label in views.labels(self.journal, ids):
            labels[label.run_id][label.name] = label.value
        return [
            RunInfo.of(
                row, Usage.total(usages[row.id]), labels[row.id], forks[row.id], tracebacks=self.shows_tracebacks
            )
            for row in rows
        ]

    def wait_for_status(self, run: str, wanted: Collection[str], deadline: float) -> str | None:
        """The run's status once it is one of `wanted`, or None at `deadline`. The test harness overrides this."""
        return waiting.wait_for_status(self.journal, self.broker, run, wanted, deadline)

    def pack(self, value: Any, what: str) -> Packed:
        """Any value that pydantic can carry, as plain JSON within the size limit, and its types."""
        is_foreign = isinstance(value, Mapping) and not isinstance(value, dict)
        return unchecked(dict(value) if is_foreign else value, what, self.settings.max_payload)


def person(by: str | None) -> str:
    """Who is acting: as given, or the system user."""
    return check_label(getpass.getuser() if by is None else by, "by")


def check_comment(comment: str | None) -> str | None:
    if comment is not None and (not isinstance(comment, str) or len(comment) > _LONGEST_COMMENT):
        raise InvalidValue(f"A comment is text of at most {_LONGEST_COMMENT:,} characters.")
    return comment or None
