"""The three transactions of a plain step, on PostgreSQL, for all the threads that want one at that moment.

Each is one statement, and does just what the general form does (`claims.claim`, `outcomes.record`,
`advances.store`). Whatever it does not apply to, or fails on, gets None and goes the general way.
Only these lock several runs, always in the order of their ids.

`column = ANY(ARRAY[x])` is `column = x` in a form that the planner can only look up row by row. Given the choice
while a table is small, it would scan the table, and keep that plan as the table grew.
"""

from typing import Any

from ripstop.journal.db.batching import shared
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.encryption.required_keys import HAS_EVERY_KEY
from ripstop.journal.lifecycle import new_steps, outbox, steps
from ripstop.journal.lifecycle.new_steps import COLUMNS, HandOver
from ripstop.journal.records import Bulletin, Claim, Hint, Position, Settled, Stored, Succeeded
from ripstop.kernel import codec
from ripstop.kernel.records import Advance, Settlement

_CLAIM = f"""
    UPDATE ripstop_steps
    SET status = 'running', attempt = attempt + 1, holder = taker, started_at = {{now}}, due_at = {{now}} + :lease
    FROM json_to_recordset(:rows) AS new(n int, run text, step text, taker text),
         LATERAL (SELECT FROM ripstop_steps
                  WHERE run_id = run AND key = step AND status = 'ready' AND rate_lane IS NULL
                    AND crashes < {steps.SUSPECT_AFTER}
                  FOR UPDATE SKIP LOCKED) AS free
    WHERE run_id = ANY(ARRAY[run]) AND key = step AND {HAS_EVERY_KEY}
    RETURNING n, {steps.CLAIM_COLUMNS}"""
_SUCCEED = """
    WITH mine AS (
        SELECT n, run, step, result, usage, settled + row_number() OVER (PARTITION BY run) AS next
        FROM (SELECT *
              FROM json_to_recordset(:rows)
                   AS (n int, run text, step text, attempt int, identity text, result text, usage text)
              ORDER BY run) AS new,
        LATERAL (SELECT id, settled FROM ripstop_runs WHERE id = run AND ended_at IS NULL FOR UPDATE) AS locked,
        LATERAL (SELECT FROM ripstop_steps
                 WHERE run_id = id AND key = step AND attempt = new.attempt AND idempotency_key = identity
                   AND status = 'running' FOR UPDATE) AS held),
    settled AS (
        UPDATE ripstop_steps
        SET status = 'succeeded', seq = next, result = mine.result, usage = mine.usage, error = NULL, due_at = NULL,
            settled_at = {now}
        FROM mine WHERE run_id = ANY(ARRAY[run]) AND key = step),
    counted AS (
        UPDATE ripstop_runs SET settled = last, due_at = {now} + :grace
        FROM (SELECT run, max(next) AS last FROM mine GROUP BY run) AS counts WHERE id = ANY(ARRAY[run])
        RETURNING id, seed, applied, status)
    SELECT n, next, {now} AS at, seed, applied, status FROM mine JOIN counted ON id = run"""
_STORE = f"""
    WITH applied AS (
        UPDATE ripstop_runs AS old
        SET applied = new.applied, issued = issued + count, version = new.version, stuck_at = NULL,
            result = new.result, error = new.error, ended_at = CASE WHEN ends THEN {{now}} END,
            status = CASE WHEN old.status IN ('paused', 'in_doubt') AND NOT ends THEN old.status ELSE new.status END,
            due_at = CASE WHEN settled > new.applied AND NOT ends THEN {{now}} + :grace END
        FROM (SELECT * FROM json_to_recordset(:rows) AS (n int, run text, seed text, version int, expected int,
                  applied int, count int, status text, ends boolean, result text, error text)
              ORDER BY run) AS new
        WHERE id = ANY(ARRAY[run]) AND old.seed = new.seed AND old.applied = expected AND ended_at IS NULL
          AND coalesce(cancel_seq, 0) <= new.applied
          AND (NOT ends OR parent_id IS NULL AND deadline_at IS NULL AND NOT {outbox.ANY})
        RETURNING n, id, workflow, old.status, settled, restored_at),
    inserted AS (
        INSERT INTO ripstop_steps ({", ".join(COLUMNS)}, run_id, created_at, started_at, due_at)
        SELECT new.{", new.".join(COLUMNS)}, id, {{now}}, CASE WHEN attempt = 1 THEN {{now}} END, {{now}} + due_in
        FROM applied
        JOIN json_to_recordset(:steps) AS new({", ".join(map(" ".join, COLUMNS.items()))}, due_in float8, n int)
          USING (n))
    SELECT n, workflow, status, settled, restored_at FROM applied"""


@shared
def claim(tx: Transaction, wanted: list[tuple[Hint, str]]) -> dict[int, Claim]:
    rows = [{"n": n, "run": hint.run, "step": hint.step, "taker": holder} for n, (hint, holder) in enumerate(wanted)]
    claimed = tx.all(_CLAIM, rows=codec.dumps(rows), lease=tx.settings.lease, key_ids=tx.journal.keyring.ids)
    return {vars(row).pop("n"): steps.claim_of(row) for row in claimed}


@shared
def succeed(tx: Transaction, done: list[tuple[Claim, Succeeded]]) -> dict[int, Settled]:
    rows = [
        {
            "n": n,
            "run": claim.run,
            "step": claim.key,
            "attempt": claim.attempt,
            "identity": claim.idempotency_key,
            "result": it.result,
            "usage": it.usage,
        }
        for n, (claim, it) in enumerate(done)
    ]
    settled = {}
    for row in tx.all(_SUCCEED, rows=codec.dumps(rows), grace=tx.grace):
        claim, it = done[row.n]
        settlement = Settlement(row.next, claim.key, claim.kind, "succeeded", row.at, it.result, None, claim.decision)
        settled[row.n] = Settled(settlement, row.seed, row.applied, row.status)
    return settled


@shared
def store(tx: Transaction, advances: list[tuple[Position, Advance, HandOver | None]]) -> dict[int, Stored]:
    new = [new_steps.new_steps(tx, at, advance.commands, hand_over) for at, advance, hand_over in advances]
    applied = tx.all(
        _STORE,
        rows=codec.dumps([_run_row(n, at, advance) for n, (at, advance, _) in enumerate(advances)]),
        steps=codec.dumps([step | {"n": n} for n, steps in enumerate(new) for step in steps]),
        grace=tx.grace,
    )
    stored = {}
    for row in applied:
        at = advances[row.n][0]
        if row.status != at.status:
            tx.news.bulletins.append(Bulletin(at.id, row.workflow, row.status))
        handed_over = new_steps.send_off(tx, at.id, new[row.n], restored=row.restored_at is not None)
        stored[row.n] = Stored(row.status, row.settled, handed_over)
    return stored


def _run_row(n: int, at: Position, advance: Advance) -> dict[str, Any]:
    row = {"n": n, "run": at.id, "seed": at.seed, "version": at.version, "expected": at.applied, "ends": False}
    row |= {"applied": advance.applied, "count": len(advance.commands), "status": advance.status.value}
    return row | {"ends": True, "result": ending.result, "error": ending.error} if (ending := advance.ending) else row
