"""The SQL of sessions, for steps and for clients. Each function locks only the session's own row."""

from dataclasses import dataclass

from ripstop.errors import Conflict, NotFound
from ripstop.journal.db.transactions import Journal, Transaction, query, transaction
from ripstop.journal.records import Claim
from ripstop.journal.tables import RunRow
from ripstop.kernel import codec
from ripstop.kernel.names import check_label
from ripstop.sessions.protocol import Calls, Message
from ripstop.sessions.tables import SessionRow, TurnRow

_THIS = "tenant = :tenant AND name = :name AND user_id = :user"
_SESSIONS = """
    SELECT name, user_id, agent, turns, created_at, updated_at, open_turn,
           (SELECT id FROM ripstop_runs WHERE id = open_run AND seed = open_seed AND ended_at IS NULL) AS open_run
    FROM ripstop_sessions"""
_ITS_TURNS = "tenant = :tenant AND session = :name AND user_id = :user"
# An attempt that outlives its step or its run finds no row.
_RUN_OF_STEP = """
    SELECT tenant, seed, created_at, retries, forked_from FROM ripstop_runs WHERE id = :run AND ended_at IS NULL
       AND EXISTS (SELECT 1 FROM ripstop_steps WHERE run_id = :run AND key = :key AND seq IS NULL)"""
_MAKE_AND_LOCK = """
    INSERT INTO ripstop_sessions (tenant, name, user_id, agent, created_at, updated_at)
    VALUES (:tenant, :name, :user, :agent, {now}, {now})
    ON CONFLICT (tenant, name, user_id) DO UPDATE SET name = excluded.name"""
_OPEN = f"""
    UPDATE ripstop_sessions SET agent = :agent, open_run = :run, open_seed = :seed, open_turn = :turn WHERE {_THIS}"""
_CLOSE = f"""
    UPDATE ripstop_sessions SET open_run = NULL, open_seed = NULL, open_turn = NULL, turns = turns + :added,
           updated_at = {{now}}
    WHERE {_THIS} AND open_run = :run AND open_seed = :seed AND open_turn = :turn RETURNING turns, agent"""
_ADD_TURN = """
    INSERT INTO ripstop_turns (tenant, session, user_id, number, agent, run, messages, ended_at)
    VALUES (:tenant, :name, :user, :turns, :agent, :run, :messages, {now})"""
_OWN_TURNS = f"""
    SELECT number, messages FROM ripstop_turns
    WHERE {_ITS_TURNS} AND run = :run AND ended_at >= :created_at ORDER BY number DESC"""
_REWRITE = f"UPDATE ripstop_turns SET messages = :messages WHERE {_ITS_TURNS} AND number = :number"
_COUNT = f"UPDATE ripstop_sessions SET turns = turns + 1, updated_at = {{now}} WHERE {_THIS} RETURNING turns, agent"
_BETWEEN = "number > :after AND number <= :last ORDER BY number"
_TURNS = f"SELECT number, agent, run, messages, ended_at FROM ripstop_turns WHERE {_ITS_TURNS} AND {_BETWEEN}"
_TURNS_FOR_RUN = """
    SELECT number, messages FROM ripstop_turns
    WHERE tenant = (SELECT tenant FROM ripstop_runs WHERE id = :run) AND session = :name AND user_id = :user"""


@dataclass(frozen=True)
class SessionStore:
    journal: Journal
    claim: Claim

    def begin(self, name: str, agent: str, turn: str, user: str = "") -> int | None:
        return _begin(self.journal, self.claim, checked(name), agent, turn, user)

    def history(self, name: str, turns: int, limit: int, user: str = "") -> list[list[Message]]:
        rows = _history(self.journal, self.claim.run, checked(name), turns, limit, user)
        return [content_of(row)[0] for row in rows]

    def calls(self, name: str, user: str = "") -> tuple[int, Calls | None]:
        row = _last_turn(self.journal, self.claim.run, checked(name), user)
        return (row.number, content_of(row)[1]) if row else (0, {})

    def end(
        self, name: str, turn: str, messages: list[Message] | None, user: str = "", calls: Calls | None = None
    ) -> None:
        content = None if messages is None else codec.dumps({"messages": messages, "calls": calls, "turn": turn})
        _end(self.journal, self.claim, checked(name), turn, content, user)


def content_of(turn: TurnRow) -> tuple[list[Message], Calls | None]:
    """A turn of format 1 holds only its messages."""
    stored = codec.loads(turn.messages)
    return (stored, None) if isinstance(stored, list) else (stored["messages"], stored["calls"])


def checked(name: str) -> str:
    return check_label(name, "A session's name")


@transaction
def _begin(tx: Transaction, claim: Claim, name: str, agent: str, turn: str, user: str) -> int | None:
    if (run := tx.first(RunRow, _RUN_OF_STEP, run=claim.run, key=claim.key)) is None:
        return None
    tx.run(_MAKE_AND_LOCK, tenant=run.tenant, name=name, user=user, agent=agent)
    session = _find(tx, run.tenant, name, user)
    if session.open_run is None:
        tx.run(_OPEN, **vars(run), name=name, user=user, agent=agent, run=claim.run, turn=turn)
    elif (session.open_run, session.open_turn) != (claim.run, turn):
        return None
    return session.turns


@transaction
def _end(tx: Transaction, claim: Claim, name: str, turn: str, messages: str | None, user: str) -> None:
    if (run := tx.first(RunRow, _RUN_OF_STEP, run=claim.run, key=claim.key)) is None:
        return
    this = {"tenant": run.tenant, "name": name, "user": user, "run": claim.run}
    closed = tx.first(SessionRow, _CLOSE, **this, seed=run.seed, turn=turn, added=int(messages is not None))
    if closed and messages is not None:
        tx.run(_ADD_TURN, **this, **vars(closed), messages=messages)
    elif closed and not closed.turns:
        tx.run(f"DELETE FROM ripstop_sessions WHERE {_THIS}", **this)
    elif not closed and messages is not None and (run.retries or run.forked_from):
        _end_again(tx, this, run, turn, messages)


def _end_again(tx: Transaction, this: dict[str, str], run: RunRow, turn: str, messages: str) -> None:
    """A retry or a fork goes on with a turn that has been closed. It takes the place of the run's unfinished one."""
    if not tx.exists(f"SELECT 1 FROM ripstop_sessions WHERE {_THIS} {{locked}}", **this):
        return  # it has been cleared
    for stored in tx.all(TurnRow, _OWN_TURNS, **this, created_at=run.created_at):
        content = codec.loads(stored.messages)
        if isinstance(content, dict) and content.get("turn") == turn:
            tx.run(_REWRITE, **this, number=stored.number, messages=messages)
            return
    tx.run(_ADD_TURN, **this, **vars(tx.one(SessionRow, _COUNT, **this)), messages=messages)


@query
def _history(tx: Transaction, run: str, name: str, turns: int, limit: int, user: str) -> list[TurnRow]:
    sql = f"{_TURNS_FOR_RUN} AND {_BETWEEN}"
    return tx.all(TurnRow, sql, run=run, name=name, user=user, after=max(turns - limit, 0), last=turns)


@query
def newest_turns(tx: Transaction, tenant: str, name: str, turns: int, limit: int, user: str = "") -> list[TurnRow]:
    return tx.all(TurnRow, _TURNS, tenant=tenant, name=name, user=user, after=max(turns - limit, 0), last=turns)


@query
def _last_turn(tx: Transaction, run: str, name: str, user: str) -> TurnRow | None:
    return tx.first(TurnRow, f"{_TURNS_FOR_RUN} ORDER BY number DESC LIMIT 1", run=run, name=name, user=user)


@query
def listed(
    tx: Transaction, tenant: str, agent: str | None, user: str | None, after: tuple[str, str], limit: int
) -> list[SessionRow]:
    """`after` is the name and the user of the previous page's last session."""
    only = " AND agent = :agent" * (agent is not None) + " AND user_id = :user" * (user is not None)
    sql = f"{_SESSIONS} WHERE tenant = :tenant AND (name, user_id) > (:name, :of){only} ORDER BY name, user_id"
    values = {"tenant": tenant, "agent": agent, "user": user, "name": after[0], "of": after[1], "limit": limit}
    return tx.all(SessionRow, f"{sql} LIMIT :limit", **values)


def _find(tx: Transaction, tenant: str, name: str, user: str = "") -> SessionRow:
    if (session := tx.first(SessionRow, f"{_SESSIONS} WHERE {_THIS}", tenant=tenant, name=name, user=user)) is None:
        raise NotFound(
            f"There is no session {name!r}{f' of user {user!r}' if user else ''}. List them with: ripstop sessions"
        )
    return session


find = query(_find)


@transaction
def clear(tx: Transaction, tenant: str, name: str, user: str = "") -> int:
    """Returns the number of turns removed. It refuses while a turn is open, since that turn reads the earlier ones."""
    if not tx.exists(f"SELECT 1 FROM ripstop_sessions WHERE {_THIS} {{locked}}", tenant=tenant, name=name, user=user):
        return 0
    if run := _find(tx, tenant, name, user).open_run:
        raise Conflict(f"Run {run} has a turn open in session {name!r}. Let that run end, or cancel it, then clear.")
    tx.run(f"DELETE FROM ripstop_sessions WHERE {_THIS}", tenant=tenant, name=name, user=user)
    return tx.run(f"DELETE FROM ripstop_turns WHERE {_ITS_TURNS}", tenant=tenant, name=name, user=user)
