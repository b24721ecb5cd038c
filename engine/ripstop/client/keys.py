"""Shows and releases business keys."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from ripstop.client.connection import Connection, check_comment, person
from ripstop.client.info import _Info, moment
from ripstop.errors import NotFound
from ripstop.journal.lifecycle import earlier_calls, erased, key_releases
from ripstop.journal.reads import views
from ripstop.journal.reads.causes import Cause
from ripstop.journal.tables.keys_and_limits import KeyRow, ReleaseRow
from ripstop.kernel import codec
from ripstop.kernel.names import check_label
from ripstop.kernel.records import error_line
from ripstop.kernel.templates import check_key


@dataclass(frozen=True)
class ReleaseInfo(_Info):
    """A person released the key (`by`), or a workflow did (`by_run`). The rest is what the key held until then.

    If that call was erased, `run` and `step` are empty.
    """

    at: datetime
    by: str | None
    by_run: str | None
    comment: str | None
    state: str
    run: str
    step: str
    result: Any

    @classmethod
    def of(cls, row: ReleaseRow) -> Self:
        data = codec.loads(row.data)
        return cls(moment(row.at), **{name: data.get(name) for name in cls.__dataclass_fields__ if name != "at"})


@dataclass(frozen=True)
class KeyInfo(_Info):
    """`run` and `step` are of the call that holds the key, or last did. That run may have been pruned.

    `earlier` tells of a call that was rejected or may have taken effect, which is why the next needs approval.
    `expires_at` is set only with a key retention. An `erased` key binds as before, and has no call or result.
    """

    key: str
    tenant: str | None
    state: Literal["in_use", "done", "unsure", "free"]
    releases: list[ReleaseInfo]
    run: str | None = None
    step: str | None = None
    idempotency_key: str | None = None
    result: Any = None
    error: str | None = None
    earlier: str | None = None
    expires_at: datetime | None = None
    erased: bool = False


def describe(connection: Connection, typed: str) -> KeyInfo:
    key, row, past = _find(connection, check_key(typed))
    known: dict[str, Any] = {"state": "free", "releases": [ReleaseInfo.of(each) for each in past]}
    if row is None:
        return KeyInfo(key, connection.tenant, **known)
    known |= {"run": row.run_id or None, "step": row.step or None, "erased": row.key.startswith(erased.MARK)}
    if connection.settings.key_retention is not None and row.state != "open":
        known["expires_at"] = moment(row.expires_at)
    if known.get("expires_at") is None or (row.expires_at or 0) > views.now(connection.journal):
        known |= {"state": key_releases.state_of(row), "idempotency_key": row.idempotency_key}
        known |= {"result": codec.loads(row.result), "error": error_line(row.error)}
        if earlier := earlier_calls.recalled(row.earlier):
            journal, reader = connection.journal, connection.reader
            sees = reader.roles is None or views.sees_call(journal, reader, earlier.run, earlier.step, key)
            known["earlier"] = earlier.told(in_full=sees)
    return KeyInfo(key, connection.tenant, **known)


def _find(connection: Connection, typed: str) -> tuple[str, KeyRow | None, list[ReleaseRow]]:
    journal, tenant, reader = connection.journal, connection.tenant or "", connection.reader
    if reader.roles is None:
        return key_releases.find(journal, tenant, typed)
    with suppress(NotFound):  # an unknown key and one that is not theirs get the same words
        key, row, past = key_releases.find(journal, tenant, typed)

        def sees(call: ReleaseInfo) -> bool:
            return views.sees_call(journal, reader, call.run, call.step, key)

        past = [each for each in past if sees(ReleaseInfo.of(each))]
        if views.sees_call(journal, reader, row.run_id, row.step, key) if row else past:
            return key, row, past
    raise NotFound(f"There is no key {typed!r:.200} in a run in which your roles have a say.")


def release(
    connection: Connection,
    key: str,
    by: str | None,
    comment: str | None,
    id: str | None,
    permit: Callable[[str | None, Cause | None], None] = lambda role, cause: None,
) -> KeyInfo:
    id = secrets.token_hex(16) if id is None else check_label(id, "A release's id")
    journal, tenant = connection.journal, connection.tenant or ""
    key_releases.release(journal, tenant, check_key(key), id, person(by), check_comment(comment), permit)
    return describe(connection, key)
