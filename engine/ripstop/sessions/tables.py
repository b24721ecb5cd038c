"""Conversations. They outlive the runs that wrote them."""

from sqlmodel import Field

from ripstop.journal.tables.columns import Table, counter, moment, payload, string


class SessionRow(Table, table=True):
    __tablename__ = "ripstop_sessions"

    tenant: str = string(primary_key=True)
    name: str = string(primary_key=True)
    user_id: str = string(primary_key=True)  # empty for no user
    agent: str = string()  # the last to begin a turn
    turns: int = counter()
    open_run: str | None = string()
    open_seed: str | None = string()  # tells that run from a later generation, or a later run with its id
    open_turn: str | None = string()
    created_at: float = moment()
    updated_at: float = moment()


class TurnRow(Table, table=True):
    __tablename__ = "ripstop_turns"

    tenant: str = string(primary_key=True)
    session: str = string(primary_key=True)
    user_id: str = string(primary_key=True)
    number: int = Field(primary_key=True)  # from 1
    agent: str = string()
    run: str = string()
    messages: str = payload()
    ended_at: float = moment()
