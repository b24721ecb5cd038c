"""Chooses what an export has: runs, and then the released keys, erasures and skipped ticks that outlive them."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain

from ripstop.client import audit_trail, filters
from ripstop.client.audit_trail import COLUMNS, Record
from ripstop.client.connection import Connection
from ripstop.client.info import moment
from ripstop.client.schedules import skipped_ticks
from ripstop.journal.erasure import erasing
from ripstop.journal.lifecycle import key_releases
from ripstop.journal.reads import audit
from ripstop.journal.tables.erasures import ErasureRow
from ripstop.kernel import codec
from ripstop.kernel.names import check_name


def records(
    connection: Connection,
    runs: str | Sequence[str] | None,
    since: datetime | timedelta | str | None,
    status: str | Sequence[str] | None,
    workflow: str | None,
) -> Iterator[Record]:
    journal, tenant = connection.journal, connection.tenant
    start = None if since is None else audit_trail.epoch_of(since, journal)
    rows = audit.runs(
        journal,
        ids=None if runs is None else [connection.run(id).id for id in filters.several(runs)],
        tenant=tenant,
        statuses=[filters.status(each) for each in filters.several(status)] or None,
        workflows=None if workflow is None else [check_name(workflow, "workflow")],
        since=start,
    )
    chosen = runs is not None or bool(status) or workflow is not None
    skipped = () if runs is not None or status else skipped_ticks(connection, None, since, workflow)
    records = audit_trail.whole(journal, rows, key_releases.every(journal, tenant, start), only_theirs=chosen)
    erasures = () if chosen else map(_of_erasure, erasing.every(journal, tenant, start))
    return chain(records, erasures, (each.as_record() for each in skipped))


def _of_erasure(row: ErasureRow) -> Record:
    data = codec.loads(row.data)
    record = {"record": "erasure", "at": moment(row.at).isoformat(timespec="microseconds"), "by": data["by"]}
    record |= {"tenant": row.tenant or None, "kind": data["of"], "details": data["counts"]}
    return dict.fromkeys(COLUMNS) | record | {"outcome": "finished" if data["finished"] else "unfinished"}
