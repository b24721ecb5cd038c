"""Firing many timers in one transaction. It skips what is locked and waits for nothing, so it may lock many runs."""

from ripstop.journal.db.transactions import Transaction, transaction
from ripstop.journal.lifecycle import runs

_DUE = """
    SELECT id, runs.workflow, runs.queue, settled, key
    FROM ripstop_steps AS steps JOIN ripstop_runs AS runs ON id = run_id
    WHERE steps.status = 'waiting' AND waits_for = 'time' AND steps.due_at <= :now
    ORDER BY steps.due_at LIMIT :limit {unless_locked}"""
_FIRE = """
    UPDATE ripstop_steps SET status = 'succeeded', seq = :seq, settled_at = :now, due_at = NULL, waits_for = NULL
    WHERE run_id = :id AND key = :key"""
_WAKE = "UPDATE ripstop_runs SET settled = :settled, due_at = :due_at WHERE id = :id"


@transaction
def fire(tx: Transaction, limit: int) -> int:
    """Settle the timers that have been due longest. Gives how many."""
    now = tx.one("SELECT {now} AS now").now
    if not (timers := tx.all(_DUE, now=now, limit=limit)):
        return 0
    settled: dict[str, int] = {}
    fired = []
    for timer in timers:
        settled[timer.id] = seq = settled.get(timer.id, timer.settled) + 1
        fired.append({"id": timer.id, "key": timer.key, "seq": seq, "now": now})
    tx.run_many(_FIRE, fired)
    tx.run_many(_WAKE, [{"id": id, "settled": seq, "due_at": now + tx.grace} for id, seq in settled.items()])
    tx.news.hints += dict.fromkeys(map(runs.hint, timers))
    return len(timers)
