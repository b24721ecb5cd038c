"""Sessions as steps and clients see them."""

import asyncio
import sqlite3

import pytest

from ripstop import App, AsyncClient, Client, NotFound, current_step
from ripstop.errors import Conflict
from ripstop.journal.encryption.keyring import new_key
from ripstop.sessions.protocol import Sessions


def said(text):
    return [{"role": "user", "content": text}]


def declare(app):
    @app.step(effect="idempotent")
    def use(method: str, arguments: list):
        return getattr(current_step().store(Sessions), method)("ann", *arguments)

    @app.workflow
    async def script(ctx, calls: list) -> list:
        """A call of None waits for a person."""
        return [await (ctx.step(use, call[0], call[1:]) if call else ctx.ask("Go on?")) for call in calls]


def turn(text, key="t"):
    return [["begin", "bot", key], ["end", key, said(text)]]


def results(client, *calls):
    return client.start("script", {"calls": list(calls)}).result(30)


def test_turns_are_kept_once_for_each_tenant_and_outlive_their_runs(app, client, database_url):
    declare(app)
    with app.worker():
        begin, end = turn("one")
        assert results(client, begin, begin, end, end, *turn("two", "u")) == [0, 0, None, None, 1, None]
        assert results(client, begin, ["end", "t", None], *turn("three", "u")) == [2, None, 2, None]
        assert results(client, ["history", 2, 1], ["history", 3, 9]) == [
            [said("two")],
            [said("one"), said("two"), said("three")],
        ]
        acme = Client(database_url, tenant="acme")
        assert results(acme, begin, ["history", 3, 9], ["end", "t", None]) == [0, [], None]
    assert acme.sessions() == [] and acme.clear_session("ann") == 0
    assert client.prune(0).runs == 4
    (session,) = asyncio.run(AsyncClient(database_url).sessions(agent="bot"))
    assert (session.name, session.turns, session.open_run) == ("ann", 3, None)
    assert [each.messages for each in client.session_turns(" ann ", limit=2)] == [said("two"), said("three")]
    assert client.clear_session("ann") == 3
    with pytest.raises(NotFound, match="no session 'ann'"):
        client.session("ann")


def test_an_open_turn_keeps_others_out_until_its_run_ends(app, client):
    declare(app)
    with app.worker():
        holder = client.start("script", {"calls": [["begin", "bot", "t"], None]})
        assert holder.wait(30) == "paused"
        assert results(client, *turn("intruder")) == [None, None]
        with pytest.raises(Conflict, match=holder.id):
            client.clear_session("ann")
        holder.terminate()
        assert results(client, *turn("heir")) == [0, None]
    assert [each.messages for each in client.session_turns("ann")] == [said("heir")]


def test_messages_are_encrypted(monkeypatch):
    monkeypatch.setenv("RIPSTOP_ENCRYPTION_KEYS", new_key())
    declare(app := App())
    with app.worker():
        results(app.client(), *turn("private"))
    assert app.client().session_turns("ann")[0].messages == said("private")
    database = sqlite3.connect(".ripstop/journal.db")
    assert database.execute("SELECT substr(messages, 1, 4) FROM ripstop_turns").fetchall() == [("enc:",)]
    database.close()
