"""Notices that a journal has gone back in time: it is a copy, or it lacks a claim that this worker committed.

A journal's `home` identifies the file or the PostgreSQL database that it is in, so a copy has another.
"""

import logging
import os
import secrets
import time
from collections import deque
from typing import NamedTuple

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.records import Claim
from ripstop.journal.tables import StepRow
from ripstop.journal.tables.identity import JournalRow
from ripstop.kernel import codec
from ripstop.kernel.states import ENDED, RunStatus

RESTORED = "JournalRestored"  # the error type of a step that asks first because of it
_CLAIMS_KEPT = 8  # commits are lost from the newest back, so a few of the newest are enough
_LOOK_EVERY = 1.0
_CLOCK_SLACK = 5.0  # seconds by which this machine's clock and the database's may have drifted
_OPEN = [status.value for status in RunStatus if status not in ENDED]
# Some hosted services refuse some of these. A promoted replica or a recovery to a past time has a new timeline.
_POSTGRES_HOME = {
    "cluster": "SELECT CAST(system_identifier AS text) FROM pg_control_system()",
    "database": "SELECT CAST(oid AS text) FROM pg_database WHERE datname = current_database()",
    "table": "SELECT CAST(tableoid AS text) FROM ripstop_journal",
    "timeline": "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)",
}
_REFUSED = ("42501", "42883", "0A", "55000")  # not allowed, no such function, not supported, turned off
_MARK = """
    UPDATE ripstop_runs SET restored_at = {now}
    WHERE id IN (SELECT id FROM ripstop_runs WHERE status IN :open ORDER BY id {locked})"""
_RECORD = """
    INSERT INTO ripstop_entries (run_id, kind, data, at)
    SELECT id, 'operation', :data, {now} FROM ripstop_runs WHERE status IN :open AND restored_at IS NOT NULL"""
_SET_HOME = "UPDATE ripstop_journal SET home = :home, seed = coalesce(seed, :seed)"
_CLAIMS = "SELECT run_id, key, idempotency_key, attempt FROM ripstop_steps WHERE run_id IN :runs AND key IN :keys"
_SUPERSEDED = """
    SELECT run_id, key, idempotency_key, attempt FROM ripstop_steps
    WHERE run_id IN :runs AND superseded IS NOT NULL ORDER BY attempt"""
log = logging.getLogger("ripstop.journal")


class _OwnClaim(NamedTuple):
    step: tuple[str, str, str]  # its run, key and idempotency key
    attempt: int
    at: float  # by time.monotonic(), before it was committed


class RestoreDetector:
    """Checks the journal before a worker's transactions: whenever a connection is new, and now and then besides."""

    def __init__(self, worker: str) -> None:
        self._worker = worker
        self._own_claims: deque[_OwnClaim] = deque(maxlen=_CLAIMS_KEPT)
        self._epoch: object = None  # at the last look
        self._looked_at = 0.0

    def remember(self, claim: Claim, at: float) -> None:
        if claim.policy.effect == "once":
            self._own_claims.append(_OwnClaim((claim.run, claim.key, claim.idempotency_key), claim.step.attempt, at))

    def before(self, tx: Transaction, writes: bool) -> None:
        epoch, now = tx.database.epoch(tx.cursor.connection), time.monotonic()
        if epoch != self._epoch:
            self._look(tx, moved=True)
            self._epoch = epoch
        elif not writes and self._own_claims and now - self._looked_at >= _LOOK_EVERY:
            self._looked_at = now
            self._look(tx, moved=False)

    def _look(self, tx: Transaction, *, moved: bool) -> None:
        missing = _missing(tx, list(self._own_claims.copy()))  # first: a run may be pruned between the two reads
        journal = tx.one(JournalRow, "SELECT home, pruned_through FROM ripstop_journal")
        was = codec.loads(journal.home) or {}
        now = was | codec.loads(of(tx)) if moved else was  # a part that this role may not read is kept for others
        changed = {part for part in was if was[part] != now[part]}
        pruned_ago = tx.clock() - (journal.pruned_through or 0) if missing else 0.0
        if any(each.at > time.monotonic() - pruned_ago + _CLOCK_SLACK for each in missing):
            self._report(tx, "a step that this worker had claimed is missing")
        elif changed == {"timeline"}:  # this worker's claims say nothing about those of the others
            self._report(tx, "PostgreSQL has failed over, or was recovered to a past time")
        elif changed:
            self._report(tx, "it is a copy of the one that workers last used")
        elif now != was:
            with tx.database.write_lock:
                tx.run(_SET_HOME, home=codec.dumps(now), seed=secrets.token_hex(16))

    def _report(self, tx: Transaction, why: str) -> None:
        with tx.database.write_lock:
            count = mark_restored(tx, self._worker, why)
        self._own_claims.clear()
        log.error(
            "The journal may have gone back in time: %s. In its %d open runs, each `once` step now asks its reconcile "
            "function first, or a person. If you know that nothing was lost, run: ripstop db restored --nothing-lost",
            why,
            count,
        )


def of(tx: Transaction) -> str:
    """What tells this database from a copy of it. Call it outside a transaction, which a refusal would abort."""
    database = tx.database
    if database.is_sqlite:
        return codec.dumps({"file": str(os.stat(database.url.removeprefix("sqlite:///")).st_ino)})
    if tx.value(bool, "SELECT pg_is_in_recovery()"):  # its promotion would end no connection, and go unseen
        raise ConnectionError("it is a standby")
    home = {}
    for part, sql in _POSTGRES_HOME.items():
        try:
            home[part] = tx.value(str, sql)
        except Exception as error:
            if not str(getattr(error, "sqlstate", "")).startswith(_REFUSED):
                raise
    return codec.dumps(home)


def mark_restored(tx: Transaction, by: str, why: str) -> int:
    """The new home is stored last, so that whoever finds it there also finds the runs marked. Gives how many."""
    tx.run("UPDATE ripstop_journal SET restored_at = {now}")
    count = tx.run(_MARK, open=_OPEN)
    tx.run(_RECORD, open=_OPEN, data=codec.dumps({"operation": "restored", "by": by, "reason": why}))
    tx.run(_SET_HOME, home=of(tx), seed=secrets.token_hex(16))
    return count


def _missing(tx: Transaction, claims: list[_OwnClaim]) -> list[_OwnClaim]:
    if not claims:
        return []
    rows = tx.all(StepRow, _CLAIMS, runs=[each.step[0] for each in claims], keys=[each.step[1] for each in claims])
    attempts = {(row.run_id, row.key, row.idempotency_key): row.attempt for row in rows}
    if not (missing := [each for each in claims if attempts.get(each.step, 0) < each.attempt]):
        return []
    rows = tx.all(StepRow, _SUPERSEDED, runs=[each.step[0] for each in missing])  # a retry gives steps other keys
    attempts = {(row.run_id, row.key.partition("/")[2], row.idempotency_key): row.attempt for row in rows}
    return [each for each in missing if attempts.get(each.step, 0) < each.attempt]
