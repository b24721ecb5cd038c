"""A checked filter of runs, to page through or to list whole."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from ripstop.client import filters
from ripstop.client.audit_trail import epoch_of
from ripstop.client.connection import Connection
from ripstop.client.info import RunInfo
from ripstop.errors import InvalidValue
from ripstop.journal.search import finding
from ripstop.journal.search.finding import Found, RunFilter
from ripstop.journal.search.text import fold, phrases
from ripstop.journal.tables import RunRow
from ripstop.kernel.names import LONGEST_KEY, check_label, check_labels, check_name

WHAT_IS_SEARCHED = (
    "A search finds any part of an id, workflow, user or label, and whole words of inputs and business keys. "
    "It does not look in results, errors or steps' arguments."
)
_MOST_WORDS = 200  # SQLite limits the depth of a condition
_GROUP = re.compile(r"[0-9a-f]{16}")


class RunList(list[RunInfo]):
    """If a search left something out, `unsearched` says what. Search again with `until=searched_since` to go on."""

    searched_since: datetime | None = None

    @property
    def unsearched(self) -> str | None:
        return _unsearched(self.searched_since)


class RunQuery:
    """It takes the filters of `Client.runs`, and raises InvalidValue. A duration counts back from when it is made."""

    def __init__(
        self,
        connection: Connection,
        status: str | Sequence[str] | None = None,
        *,
        workflow: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
        tenant: str | None = None,
        since: datetime | timedelta | str | None = None,
        until: datetime | timedelta | str | None = None,
        prefix: str | None = None,
        search: str | None = None,
        user: str | None = None,
        error: str | None = None,
        failed_tool: str | None = None,
    ) -> None:
        self._connection, journal = connection, connection.journal
        tenant = connection.tenant if tenant is None else check_label(tenant, "tenant")
        self._is_foreign = connection.tenant not in (None, tenant)
        self.unsearched: str | None = None  # what the last look left out
        self.filter = RunFilter(
            reader=connection.reader._replace(tenant=tenant),
            statuses=[filters.status(each) for each in filters.several(status)],
            workflow=None if workflow is None else check_name(workflow, "workflow"),
            labels=check_labels(labels or {}),
            parent=None if parent is None else check_label(parent, "parent"),
            since=None if since is None else epoch_of(since, journal),
            until=None if until is None else epoch_of(until, journal, "until"),
            prefix=check_label(prefix, "prefix") if prefix else None,
            user=filters.user(user),
            search=_search(search),
            error=None if error is None else _group(error),
            failed_tool=None if failed_tool is None else check_label(failed_tool, "failed_tool"),
        )

    def page(self, after: str | None = None, limit: int = 100) -> RunList:
        """Newest first, from just after the run `after`, which need not match any more."""
        found = self._find(None if after is None else self._connection.run(after), filters.page(limit))
        runs = RunList(self._connection.describe(finding.rows(self._connection.journal, found.ids, self.filter.reader)))
        runs.searched_since = _moment(found.first_unread)
        return runs

    def ids(self) -> list[str]:
        """Of every match, newest first."""
        return self._find(None, None).ids

    def _find(self, before: RunRow | None, limit: int | None) -> Found:
        found = Found([]) if self._is_foreign else finding.find(self._connection.journal, self.filter, before, limit)
        self.unsearched = _unsearched(_moment(found.first_unread))
        return found


def _search(given: object) -> str | None:
    if given is None:
        return None
    text = str(given).strip() if isinstance(given, str | int) else None
    if text is None or len(text) > LONGEST_KEY or not "".join(fold(text).split()).isprintable():
        raise InvalidValue(f"search is {given!r:.80}. Use text of at most {LONGEST_KEY:,} printable characters.")
    if len(phrases([text])) > _MOST_WORDS:
        raise InvalidValue(f"search has more than {_MOST_WORDS} words. Keep a few that tell the run from others.")
    return " ".join(text.splitlines()) or None


def _group(given: str) -> str:
    if not _GROUP.fullmatch(id := str(given).strip().lower()):
        raise InvalidValue(f"error is {given!r:.80}. Give the id of a group of failures, from: ripstop status")
    return id


def _moment(epoch: float | None) -> datetime | None:
    """Rounded up, so that as `until` it skips no run."""
    return None if epoch is None else datetime.fromtimestamp(epoch, UTC) + timedelta(microseconds=1)


def _unsearched(since: datetime | None) -> str | None:
    if since is None:
        return None
    return (
        f"Inputs are encrypted, so only those of the newest {finding.DECRYPTED:,} runs were searched, back to "
        f"{since:%Y-%m-%d %H:%M:%S} UTC. Older runs were searched by id, workflow, user, label and business key."
    )
