"""What steps of different runs contend for: business keys and limits."""

from sqlalchemy import BigInteger

from ripstop.journal.tables.columns import Table, counter, flag, index, lookup, moment, payload, serial, string


class KeyRow(Table, table=True):
    """A business key. It carries its outcome, so it outlives the run that held it."""

    __tablename__ = "ripstop_keys"
    __table_args__ = (index("keys_expiring", "expires_at", where="expires_at IS NOT NULL"),)

    tenant: str = string(primary_key=True)
    key: str = lookup(primary_key=True)
    state: str = string()  # open, done, unsure, or freed: nothing happened
    run_id: str = string()
    step: str = string()
    idempotency_key: str = string()
    asked: str = payload()  # digests of the call, as first asked for and as approved
    approved: str = payload()
    result: str | None = payload()
    error: str | None = payload()
    decision: str | None = payload()
    earlier: str | None = payload()  # a call that was rejected or is unsure; see `earlier_calls.Earlier`
    role: str | None = string()  # that its call's approval needed, and so its release over HTTP does
    awaited: bool = flag()  # other steps may be waiting for it
    inherited_until: float | None = moment()  # a lost request may yet arrive, so later calls use its idempotency key
    expires_at: float | None = moment()  # counts only where a key retention is set


class ReleaseRow(Table, table=True):
    """A business key was freed on purpose. It is kept apart, since the key's run may have been pruned."""

    __tablename__ = "ripstop_releases"
    __table_args__ = (index("releases_by_key", "tenant", "key", "at"),)

    id: str = lookup(primary_key=True)  # a digest, of the key among other things
    tenant: str = string()
    key: str = lookup()
    data: str = payload()
    at: float = moment()


class LaneRow(Table, table=True):
    """The steps or runs that share a limit. Its row is their lock, and has the counts that must be exact under it."""

    __tablename__ = "ripstop_lanes"

    name: str = lookup(primary_key=True)
    seated: int = counter()  # seats that are taken
    queued: int = counter(sa_type=BigInteger)  # grows whenever one may have begun to wait for a seat
    passes: int = counter()  # seats in a row that went to a more urgent run than the oldest in line
    started: int = counter(sa_type=BigInteger)  # the number of the latest start
    booked_until: float = moment()  # the latest turn given to a step that waits for the rate
    used_at: float = moment()


class StartRow(Table, table=True):
    """A start that still counts against a rate limit."""

    __tablename__ = "ripstop_starts"
    __table_args__ = (index("starts_by_lane", "lane", "number"),)

    id: int = serial()
    lane: str = lookup()
    number: int = counter(sa_type=BigInteger)  # in its lane
    at: float = moment()
    counts_until: float = moment()
