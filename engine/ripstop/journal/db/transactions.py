"""How a function becomes a transaction: it is retried on a lost connection, and its news is told after commit.

Locks are taken in one order: a schedule, runs by id, the lanes of runs by name, the runs that wait in those, steps,
the lanes of steps by name, and then business keys by name.
"""

import logging
import math
import re
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from tenacity import Retrying, retry_if_exception, wait_random_exponential

from ripstop.errors import MissingKey
from ripstop.journal.db.batching import Batcher
from ripstop.journal.db.database import LONGEST_SILENCE, Database, is_transient, sqlstate, was_rolled_back
from ripstop.journal.db.dialect import LOST_RACE
from ripstop.journal.db.doubts import CONFIRM
from ripstop.journal.db.statements import Statements
from ripstop.journal.encryption.keyring import Keyring
from ripstop.journal.encryption.required_keys import KeyWatch
from ripstop.journal.records import Hint, News
from ripstop.journal.tables import RunRow
from ripstop.settings import Settings

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_MESSAGE_GRACE = 0.2
HOLD = 3.0  # seconds for which sweepers leave work to the worker that has it in hand
_LAST_RETRY = 8.0  # seconds into a client's call. A try that meets a black hole takes up to 10 more.
_CONTENTION = {"40P01": "met a deadlock", "55P03": "waited too long for a lock"}  # by SQLSTATE
_WRITE = re.compile(r"\b(INSERT|(?<!FOR )UPDATE|DELETE)\b")
log = logging.getLogger("ripstop.journal")


class Journal:
    """A database, with the settings to use it under. After each commit, `tell` is given its hints and bulletins.

    `patience` is how many seconds a transaction waits for a database that is away.
    """

    def __init__(
        self, database: Database, settings: Settings, tell: Callable[[News], None], patience: float = 3.0
    ) -> None:
        self.database, self.settings, self.tell, self.patience = database, settings, tell, patience
        self.keep_hints: Callable[[list[Hint]], None] | None = None  # in place of the broker, during a backlog
        self.batchers: dict[object, Batcher[Any, Any]] = {}  # by transition, and whether it locks lanes
        # A client's query may be long, so it asks the server before it gives up. A worker just tries again.
        self._longest_silence = LONGEST_SILENCE if patience == math.inf else None
        self.failed_at = -math.inf  # by time.monotonic()
        self.keyring = Keyring(settings.encryption_keys)
        self._key_watch = KeyWatch(self.keyring, is_client=0 < patience < math.inf)
        self.watch: Callable[[Transaction, bool], None] | None = None  # a worker's; see `lost_commits`

    @property
    def grace(self) -> float:
        """How long a message gets before its work counts as a backlog. None is needed if no message is sent."""
        return _MESSAGE_GRACE if self.settings.broker_url and not self.keep_hints else 0.0

    def apart(self, own_connections: bool = True) -> "Journal":
        """For writes with no payload that must depend on nothing else. It tries once."""
        database = self.database.apart() if own_connections else self.database
        other = Journal(database, self.settings, self.tell, patience=0)
        other._key_watch.needed, other._longest_silence = False, self.settings.lease
        return other

    def _transaction_on(self, cursor: Any, writes: bool) -> "Transaction":
        """Every use of the database begins here, so that none writes with a key that the journal does not list."""
        tx = Transaction(self, cursor)
        if self._longest_silence:
            self.database.limit_silence(cursor.connection, self._longest_silence)
        if writes:
            self.database.check_standby(cursor.connection)
        if self._key_watch.needed:
            self._key_watch.before(tx, writes)
        if self.watch:
            self.watch(tx, writes)
        return tx

    def transition(self, body: "Transition[T, R]", item: T, in_batch: bool = True, in_lane: bool = False) -> R | None:
        """Make a transition for one item: in a batch with other threads' items, or else as a batch of one.

        A batch is one statement, tried once. An item that it misses or fails on gets a transaction of its own, as does
        one that takes more statements, which would keep the others waiting. Items `in_lane` wait for its lock, which
        all workers want, so they have batches of their own.
        """
        confirmed = self.database.doubts.confirmed
        done = self.in_batch(body, item, in_lane) if in_batch else {}
        return (done or _call(self, lambda tx: body(tx, [item]), True, True, confirmed)).get(0)

    def in_batch(self, body: "Transition[T, R]", item: T, in_lane: bool) -> dict[int, R]:
        if self.database.is_sqlite:  # it has no trips to share
            return self.run_batch(body, [item])
        if (batcher := self.batchers.get(kind := (body, in_lane))) is None:
            batcher = self.batchers.setdefault(kind, Batcher(self.database, partial(self.run_batch, body)))
        return {} if (result := batcher.join(item)) is None else {0: result}

    def run_batch(
        self, body: "Transition[T, R]", items: list[T], cursor: Callable[[], Any] | None = None
    ) -> dict[int, R]:
        def work(tx: Transaction) -> dict[int, R]:
            tx.is_batch = True
            return body(tx, items)

        try:
            return self.attempt(work, self.database.is_sqlite, True, cursor and cursor())
        except Exception as error:
            if contention := _CONTENTION.get(sqlstate(error) or ""):
                log.warning("A batch %s, so each is tried alone.", contention)
            elif not (self.may_retry(error) or isinstance(error, MissingKey) or LOST_RACE in str(error)):
                log.warning("A batch failed in %s, so each is tried alone: %s", body.__name__, type(error).__name__)
            return {}

    def attempt(self, work: Callable[["Transaction"], R], atomic: bool, writes: bool, cursor: Any = None) -> R:
        """Run `work` once, on a pooled connection unless it is given a `cursor`."""
        database = self.database
        with nullcontext(cursor.connection) if cursor else database.connection() as connection:
            tx = self._transaction_on(cursor or connection.cursor(), writes)
            if not writes:
                return work(tx)
            with database.write_lock:
                result = self._write(tx, work, atomic)
        if tx.news.hints or tx.news.bulletins:
            self.tell(tx.news)
        return result

    def _write(self, tx: "Transaction", work: Callable[["Transaction"], R], atomic: bool) -> R:
        database, is_committed = self.database, False
        try:
            if atomic:
                tx.cursor.execute(database.begin)
            tx.may_have_written = not atomic
            result = work(tx)
            if atomic:
                tx.may_have_written = True
                tx.cursor.connection.commit()
            is_committed = True
            if (doubts := database.doubts.count) > tx.confirmed:
                tx.cursor.execute(CONFIRM)
                database.doubts.confirmed = doubts
            return result
        except Exception as error:
            if was_rolled_back(error):
                tx.may_have_written = is_committed or (not atomic and any(map(_WRITE.search, tx.completed)))
            elif tx.may_have_written and is_transient(error) and not database.is_sqlite:
                database.doubts.add()
            raise

    def persist(self, attempt: Callable[[], R], may_have_written: Callable[[], bool | None] = lambda: None) -> R:
        """`attempt`, again and again while the database is away and patience lasts."""
        began_at = time.monotonic()
        if 0 < self.patience < math.inf:
            self.database.fail_fast(may_have_written())
        try:
            return attempt()
        except Exception as error:
            if not self.may_retry(error):
                raise
            level = logging.WARNING if self.patience == math.inf else logging.DEBUG
            if contention := _CONTENTION.get(sqlstate(error) or ""):
                log.log(level, "A transaction %s, and is tried again.", contention)
                began_at = time.monotonic()
            else:
                log.log(level, self.database.unavailable(error))
            last_retry_at = math.inf if self.patience == math.inf else began_at + _LAST_RETRY
            if time.monotonic() > last_retry_at:
                raise self.database.unavailable(error, may_have_written()) from None
        retrying = Retrying(
            retry=retry_if_exception(self.may_retry),
            wait=wait_random_exponential(0.005, max=0.5),
            stop=lambda state: (state.seconds_since_start or 0) > self.patience or time.monotonic() > last_retry_at,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except Exception as error:
            if is_transient(error):
                raise self.database.unavailable(error, may_have_written()) from None
            raise

    def may_retry(self, error: BaseException) -> bool:
        """It notes an outage. Contention for a lock is none: leases are renewed all the same."""
        if (transient := is_transient(error)) and sqlstate(error) not in _CONTENTION:
            self.failed_at = time.monotonic()
        return transient


class Transaction(Statements):
    def __init__(self, journal: Journal, cursor: Any) -> None:
        super().__init__(journal.database, journal.keyring, cursor)
        self.journal, self.settings, self.grace, self.news = journal, journal.settings, journal.grace, News()
        self.is_batch = self.may_have_written = False
        self.confirmed = math.inf  # see `Doubts`. What is tried only once repeats nothing.
        self.runs: dict[str, RunRow] = {}  # those that it has locked, which it keeps up to date
        self.lanes: set[str] = set()  # those that it has locked
        self.now = math.nan  # the database's time when it last locked a run


# It is written for a list of items, and gives the result of each item that it applied to, by the item's index.
Transition = Callable[[Transaction, list[T]], dict[int, R]]


def _call(journal: Journal, body: Callable[[Transaction], R], atomic: bool, writes: bool, confirmed: int) -> R:
    last: Transaction | None = None  # the last try, or the first that may have written

    def work(tx: Transaction) -> R:
        nonlocal last
        last = last if last and last.may_have_written else tx
        if journal.patience:
            tx.confirmed = confirmed
        return body(tx)

    def may_have_written() -> bool | None:
        return bool(last and last.may_have_written) if writes else None

    return journal.persist(lambda: journal.attempt(work, atomic, writes), may_have_written)


def _wrap(
    body: Callable[Concatenate[Transaction, P], R], atomic: bool, writes: bool
) -> Callable[Concatenate[Journal, P], R]:
    @wraps(body)
    def run(journal: Journal, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return _call(journal, lambda tx: body(tx, *args, **kwargs), atomic, writes, journal.database.doubts.confirmed)

    return run


def transaction(body: Callable[Concatenate[Transaction, P], R]) -> Callable[Concatenate[Journal, P], R]:
    """All or nothing. The reply to a commit can be lost, so running `body` twice must be harmless."""
    return _wrap(body, atomic=True, writes=True)


def statement(body: Callable[Concatenate[Transaction, P], R]) -> Callable[Concatenate[Journal, P], R]:
    """Like `transaction`, for writes that each stand alone: it saves the trips for BEGIN and COMMIT."""
    return _wrap(body, atomic=False, writes=True)


def query(body: Callable[Concatenate[Transaction, P], R]) -> Callable[Concatenate[Journal, P], R]:
    """Reads only, and takes no lock."""
    return _wrap(body, atomic=False, writes=False)
