"""Tells a retry whether the session of a failed turn has gone on without it."""

from ripstop.journal.db.transactions import Transaction
from ripstop.journal.lifecycle import repeats
from ripstop.journal.tables import RunRow, StepRow
from ripstop.kernel import codec

_STEP = "SELECT input, result, settled_at FROM ripstop_steps WHERE run_id = :run AND key = :key"
_LATER = """
    SELECT 1 FROM ripstop_turns WHERE tenant = :tenant AND session = :name AND user_id = :user
       AND number > :number AND run <> :run AND ended_at >= :ended_at LIMIT 1"""
_OPEN = """
    SELECT 1 FROM ripstop_sessions WHERE tenant = :tenant AND name = :name AND user_id = :user
       AND EXISTS (SELECT 1 FROM ripstop_runs WHERE id = open_run AND seed = open_seed AND ended_at IS NULL)"""


def later_turns(tx: Transaction, run: RunRow, superseded: list[StepRow]) -> list[str]:
    """A person who got no answer may have asked again, and had their refund then."""

    def read(key: str) -> StepRow:
        return tx.one(StepRow, _STEP, run=run.id, key=key)

    names = []
    for end in [read(step.key) for step in superseded if repeats.ends_turn(step)]:
        name, turn = (codec.loads(end.input)[each] for each in ("session", "turn"))
        this = {"tenant": run.tenant, "name": name, "user": codec.loads(read(turn["setup"]).input).get("user") or ""}
        before = codec.loads(read(turn["history"]).result)["turns"] if "history" in turn else 0
        if tx.exists(_OPEN, **this) or tx.exists(_LATER, **this, run=run.id, number=before, ended_at=end.settled_at):
            names.append(name)
    return [f"a later turn of session {name}" for name in dict.fromkeys(names)]
