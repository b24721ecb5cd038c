"""Erases a user's sessions, and the turns of erased runs in any session."""

from collections import defaultdict
from functools import partial

from ripstop.errors import Conflict
from ripstop.journal.db.transactions import Transaction
from ripstop.journal.erasure.plan import Plan, some
from ripstop.journal.tables import RunRow
from ripstop.kernel import codec
from ripstop.sessions.store import content_of
from ripstop.sessions.tables import SessionRow, TurnRow

_THIS = "tenant = :tenant AND name = :name AND user_id = :user"
_TURNS = "tenant = :tenant AND session = :name AND user_id = :user"
_GOING = "SELECT id, seed FROM ripstop_runs WHERE id IN :ids AND ended_at IS NULL"
_REWRITE = f"UPDATE ripstop_turns SET run = :run, messages = :messages WHERE {_TURNS} AND number = :number"
# A turn keeps its number, since runs read a session's history by those.
_BLANK = [{"role": role, "content": "(This turn was erased.)"} for role in ("user", "assistant")]
_CALL = "was called in a turn that was erased"  # so that an approver still hears of it


def add_tasks(plan: Plan) -> None:
    theirs = "tenant = :of_tenant AND (user_id = :user OR {} IN :ids)"
    values = {"user": plan.subject.user, "ids": plan.ids}
    turns = defaultdict[tuple[str, str], list[TurnRow]](list)
    for turn in plan.rows(TurnRow, "", theirs.format("run"), **values):
        turns[turn.session, turn.user_id].append(turn)
    unclosed = {(it.name, it.user_id) for it in plan.rows(SessionRow, "", theirs.format("open_run"), **values)}
    if not (wanted := unclosed | turns.keys()):
        return
    named = "tenant = :of_tenant AND {} IN :names"
    names, others = sorted({name for name, _ in wanted}), defaultdict[tuple[str, str], list[TurnRow]](list)
    for turn in plan.rows(TurnRow, "run", named.format("session"), names=names):
        if turn.run and not plan.covers(turn.run) and turn.user_id != plan.subject.user:
            others[turn.session, turn.user_id].append(turn)
    found = plan.rows(SessionRow, "open_run, open_seed", named.format("name"), names=names)
    sessions = [session for session in found if (session.name, session.user_id) in wanted]
    going = {(run.id, run.seed) for run in plan.among(RunRow, _GOING, {it.open_run or "" for it in sessions})}
    busy, told = [], []
    for session in sessions:
        its, rest = turns[key := (session.name, session.user_id)], others[key]
        if (session.open_run, session.open_seed) in going and not plan.covers(session.open_run):
            busy.append(f"{session.open_run} (in {session.name})")
        told += [turn.run for turn in rest if its and turn.number > its[0].number]
        plan.claim(TurnRow, its)
        plan.claim(SessionRow, [] if rest else [session])
        plan.listed["sessions"].append(session.name + (" (some turns)" if rest else ""))
        plan.add(partial(_erase, plan, *key), turns=len(its), sessions=int(not rest))
    if busy:
        plan.obstacles.append(
            f"These runs have a turn open that reads erased ones: {some(busy)}. "
            "Let them end, or stop each with: ripstop cancel RUN"
        )
    if told:
        plan.left.append(
            f"Later turns were sent the erased ones and may quote them, in these runs: {some([*dict.fromkeys(told)])}. "
            "Remove each with: ripstop erase RUN"
        )


def _erase(plan: Plan, name: str, user: str, tx: Transaction) -> None:
    this = {"tenant": plan.tenant, "name": name, "user": user}
    session = tx.first(SessionRow, f"SELECT open_run, open_seed FROM ripstop_sessions WHERE {_THIS} {{locked}}", **this)
    if session is None:
        return
    if any(run.seed == session.open_seed for run in tx.all(RunRow, _GOING, ids=[session.open_run or ""])):
        raise Conflict(
            f"The erasure is unfinished: run {session.open_run} has begun a turn in session {name!r}. "
            "Erase again once it has ended."
        )
    turns = tx.all(TurnRow, f"SELECT number, run FROM ripstop_turns WHERE {_TURNS} ORDER BY number", **this)
    if user == plan.subject.user or all(not turn.run or plan.covers(turn.run) for turn in turns):
        tx.run(f"DELETE FROM ripstop_turns WHERE {_TURNS}", **this)
        tx.run(f"DELETE FROM ripstop_sessions WHERE {_THIS}", **this)
        return
    tx.run(f"UPDATE ripstop_sessions SET open_run = NULL, open_seed = NULL, open_turn = NULL WHERE {_THIS}", **this)
    endings: tuple[str, ...] = ()  # of the lines on erased runs' calls, which each turn hands on to the next
    for turn in turns:
        if is_erased := plan.covers(turn.run):
            endings += (f" of run {turn.run})",)
        if endings:
            one = f"SELECT messages FROM ripstop_turns WHERE {_TURNS} AND number = :number"
            messages, calls = content_of(tx.one(TurnRow, one, **this, number=turn.number))
            calls = calls and {tool: [_CALL if it.endswith(endings) else it for it in calls[tool]] for tool in calls}
            content = codec.dumps({"messages": _BLANK if is_erased else messages, "calls": calls})
            tx.run(_REWRITE, **this, number=turn.number, run="" if is_erased else turn.run, messages=content)
