"""The runs that match a filter. What is looked up in the index is also looked for in the runs that it is behind on."""

import glob
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Text, and_, any_, func, literal, literal_column, or_, text, union_all
from sqlalchemy.dialects.postgresql import ARRAY
from sqlmodel import col, select

from ripstop.journal.db.transactions import Journal, Transaction, query
from ripstop.journal.encryption.keyring import LookupCipher
from ripstop.journal.encryption.required_keys import require_every_key
from ripstop.journal.reads import views
from ripstop.journal.reads.readers import Reader
from ripstop.journal.search import entries, indexing
from ripstop.journal.search.entries import Entry
from ripstop.journal.search.text import fold, has_all, phrases, rarest_first
from ripstop.journal.tables import LabelRow, RunRow
from ripstop.journal.tables.runs import UNINDEXED
from ripstop.journal.tables.search import WORD_ARRAY, SearchRow
from ripstop.kernel import codec

DECRYPTED = 500  # how many runs' inputs a search reads under encryption
_GLANCE = 1000  # rows that are tried before a plan that reads more
_ID, _CREATED = col(RunRow.id), col(RunRow.created_at)
_NEWEST_FIRST = _CREATED.desc(), _ID.desc()


@dataclass(frozen=True)
class RunFilter:
    """Its values have been checked. A run must match all of them."""

    reader: Reader
    statuses: Sequence[str] = ()
    workflow: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    parent: str | None = None
    since: float | None = None
    until: float | None = None
    prefix: str | None = None
    user: str | None = None
    search: str | None = None
    error: str | None = None
    failed_tool: str | None = None

    @property
    def needs_entries(self) -> bool:
        return bool(self.search or self.error or self.failed_tool)


class Found(NamedTuple):
    ids: list[str]  # newest first
    first_unread: float | None = None  # the time of the newest run whose encrypted inputs were not searched


def find(journal: Journal, wanted: RunFilter, before: RunRow | None = None, limit: int | None = None) -> Found:
    """From just after the run `before`."""
    runs = _selection(journal, wanted)
    if not wanted.needs_entries:
        return Found(_ids(journal, _after(runs, before).limit(limit)))
    indexing.catch_up(journal)
    search = _Search(journal, wanted, before, limit)
    # These come first. A run that is indexed meanwhile is then found twice, and not missed.
    behind = _ids(journal, search.sieve.where(text(UNINDEXED)))
    newest, first_unread = search.to_decrypt(runs)
    read = set(newest)
    ids = {*search.among(newest), *search.among([id for id in behind if id not in read])}
    ids.update(search.indexed(_after(runs, before)))
    return Found(_ids(journal, search.sieve.where(_among(journal, ids)).limit(limit)), first_unread)


def rows(journal: Journal, ids: Sequence[str], reader: Reader) -> list[RunRow]:
    selection = select(RunRow).where(_among(journal, ids), text(reader.of_tenant)).order_by(*_NEWEST_FIRST)
    values = Reader(reader.tenant).values
    return views.read(journal, lambda session: list(session.exec(selection, params=values)))


def _selection(journal: Journal, wanted: RunFilter, is_sieve: bool = False) -> Any:
    """The ids of the runs that match what needs no search entry.

    A sieve is for runs that another condition finds. It can use no index, or a planner might read a whole status.
    """

    def tested(column: Any) -> Any:
        return col(column).concat("") if is_sieve else col(column)

    selection = select(_ID).where(wanted.reader.clause()).order_by(*_NEWEST_FIRST)
    if wanted.reader.tenant and not is_sieve:
        selection = selection.where(text("ripstop_runs.tenant <> ''"))  # the condition of its index
    if wanted.statuses:
        selection = selection.where(tested(RunRow.status).in_(wanted.statuses))
    for column, value in (
        (RunRow.workflow, wanted.workflow),
        (RunRow.parent_id, wanted.parent),
        (RunRow.user_id, wanted.user),
        (RunRow.status, wanted.error and "failed"),
        (RunRow.status, wanted.failed_tool and "succeeded"),
    ):
        if value is not None:
            selection = selection.where(tested(column) == value)
    for name, value in wanted.labels.items():
        labelled = select(LabelRow.run_id).where(LabelRow.name == name, LabelRow.value == value)
        selection = selection.where(labelled.where(LabelRow.run_id == _ID).exists() if is_sieve else _ID.in_(labelled))
    if prefix := wanted.prefix:
        selection = selection.where(func.substr(_ID, 1, len(prefix)) == prefix)
        if journal.database.is_sqlite and not is_sieve:  # in PostgreSQL's order of ids, a prefix is not a range
            selection = selection.where(_ID.between(prefix, prefix + chr(sys.maxunicode)))
    return selection.where(*_in_time(_CREATED, wanted))


def _in_time(created: Any, wanted: RunFilter) -> Iterator[Any]:
    if wanted.since is not None:
        yield created >= wanted.since
    if wanted.until is not None:
        yield created < wanted.until


def _after(runs: Any, before: RunRow | None) -> Any:
    if before is None:
        return runs
    created, id = _CREATED, _ID
    return runs.where(created <= before.created_at, or_(created < before.created_at, id < before.id))


def _among(journal: Journal, ids: Any) -> Any:
    """With one parameter, however many they are."""
    if journal.database.is_sqlite:
        return _ID.in_(select(func.json_each(codec.dumps(list(ids))).table_valued("value").c.value))
    return any_(literal(list(ids), ARRAY(Text))) == _ID


def _rows(journal: Journal, selection: Any) -> list[Any]:
    return views.read(journal, lambda session: [*map(tuple, session.connection().execute(selection))])


def _ids(journal: Journal, selection: Any) -> list[str]:
    return [row[0] for row in _rows(journal, selection)]


@query
def _cipher(tx: Transaction) -> LookupCipher | None:
    require_every_key(tx)  # a client from before the journal was encrypted would just find nothing
    return tx.lookups


class _Search:
    """The part of a filter that is about entries, as a test of one entry and as SQL."""

    def __init__(self, journal: Journal, wanted: RunFilter, before: RunRow | None, limit: int | None) -> None:
        self._journal, self._wanted, self._before, self._limit = journal, wanted, before, limit
        self._cipher, self.sieve = _cipher(journal), _after(_selection(journal, wanted, is_sieve=True), before)
        self._name = fold(wanted.search or "") or wanted.search or ""
        self._phrases = rarest_first(phrases([wanted.search or ""]))

    def among(self, ids: list[str]) -> Iterator[str]:
        """Those that match, by reading the runs themselves, until a page is full."""
        count = 0
        for batch in entries.in_batches(
            self._journal, ids, inputs=bool(self._phrases), errors=bool(self._wanted.error)
        ):
            for entry in filter(self._matches, batch):
                count += 1
                yield entry.run_id
            if self._is_full(count):
                return

    def _matches(self, entry: Entry) -> bool:
        wanted = self._wanted
        if wanted.error not in (None, entry.failure) or wanted.failed_tool not in (None, entry.failed_tool):
            return False
        if not self._name or self._name in entry.names:
            return True
        return bool(self._phrases) and has_all(entry.texts, self._phrases)

    def _is_full(self, count: int) -> bool:
        return self._limit is not None and count >= self._limit

    def to_decrypt(self, runs: Any) -> tuple[list[str], float | None]:
        """Under encryption, the newest runs, which are the same for every page. Also the time of the next one."""
        if self._cipher is None or not self._phrases:
            return [], None
        times, shown = runs.with_only_columns(_CREATED), _after(runs, self._before)
        if not (last := _rows(self._journal, times.offset(DECRYPTED - 1).limit(1))):
            return _ids(self._journal, shown), None
        ((oldest,),) = last  # runs of one moment stay together, so that `until` can go on from here
        unread = _rows(self._journal, times.where(oldest > _CREATED).limit(1))
        return _ids(self._journal, shown.where(oldest <= _CREATED)), unread[0][0] if unread else None

    def indexed(self, runs: Any) -> list[str]:
        """A planner cannot tell a rare word from a common one, so three plans are tried, the cheapest first."""
        journal, limit, sieve = self._journal, self._limit, self.sieve
        if self._wanted.error or self._wanted.failed_tool:  # a retry outdates these, where text is only added to
            runs, sieve = (each.where(text(f"NOT ({UNINDEXED})")) for each in (runs, sieve))
        matches = and_(*self._of_outcome(), *([or_(*self._ways())] if self._name else []))
        joined = runs.join(SearchRow, col(SearchRow.run_id) == _ID).where(matches)
        if limit is None:
            return _ids(journal, joined.order_by(None))
        # The newest runs fill the page if the text is common, and are all there is if the other filters are narrow.
        newest = runs.limit(_GLANCE).subquery()
        is_match = select(matches).where(SearchRow.run_id == newest.c.id).scalar_subquery()
        glanced = _rows(journal, select(newest.c.id, is_match))
        if len(found := [id for id, hit in glanced if hit]) >= limit or len(glanced) < _GLANCE:
            return found
        hits = _rows(journal, self._newest_hits())
        sieve = sieve.where(_among(journal, [id for id, _ in hits])).limit(limit)
        if len(hits) < _GLANCE:
            return _ids(journal, sieve)
        last = hits[-1][1]  # some of that moment may be left out
        sure = _ids(journal, sieve.where(last < _CREATED))
        return sure if len(sure) >= limit else sure + _ids(journal, joined.where(last >= _CREATED).limit(limit))

    def _newest_hits(self) -> Any:
        """From the index alone."""
        wanted, created = self._wanted, col(SearchRow.created_at)
        hits: Any = select(SearchRow.run_id, created).where(*self._of_outcome(), *_in_time(created, wanted))
        if wanted.reader.tenant is not None:
            hits = hits.where(SearchRow.tenant == wanted.reader.tenant)
        if self._before is not None:
            hits = hits.where(created <= self._before.created_at)
        if self._phrases and not self._journal.database.is_sqlite:  # joined by OR, the words would not use their index
            in_names, in_words = self._ways()
            words = literal(entries.sealer(self._cipher)(" ".join(self._phrases)).split(), ARRAY(Text))
            has_each: Any = literal_column(WORD_ARRAY).bool_op("@>")(words)
            hits = union_all(hits.where(in_names), hits.where(in_words, ~in_names, has_each))
        elif self._name:
            hits = hits.where(or_(*self._ways()))
        return hits.order_by(text("2 DESC")).limit(_GLANCE)

    def _of_outcome(self) -> list[Any]:
        given = (SearchRow.failure, self._wanted.error), (SearchRow.failed_tool, self._wanted.failed_tool)
        return [column == value for column, value in given if value]

    def _ways(self) -> list[Any]:
        """The conditions that the text is among the names, and that its words are among the words."""
        names, words = col(SearchRow.names), col(SearchRow.words)
        sought = list(map(entries.sealer(self._cipher), self._phrases))
        in_names: Any
        in_words: list[Any]
        if self._journal.database.is_sqlite:  # GLOB skips to a first character far faster than instr, if that is rare
            in_names = names.bool_op("GLOB")(f"*{glob.escape(self._name)}*")
            in_words = [words.bool_op("GLOB")(f"*{phrase} *") for phrase in sought]
            in_words += [func.instr(words, f" {phrase} ") > 0 for phrase in sought]
        else:
            in_names = func.strpos(names, self._name) > 0
            in_words = [func.strpos(words, f" {phrase} ") > 0 for phrase in sought]
        return [in_names, and_(*in_words)] if in_words else [in_names]
