"""What a turn reads from the journal, and stores in it, follows its request and not the turns that have passed."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field

import pytest

from ripstop import Budget, Guard
from ripstop.agents.retries import ModelChain
from ripstop.journal.db.statements import Statements
from ripstop.journal.db.transactions import Journal
from ripstop.kernel.current import CURRENT_STEP
from ripstop.models import providers
from ripstop.testing.inline_worker import JobQueue, inline_worker

WINDOW = 1500  # tokens: about eight turns


@dataclass
class Talk:
    """A worker in this thread, with a model that costs nothing. `turns` has the counts for each model call."""

    app: object
    script: object = None
    requests: list = field(default_factory=list)
    turns: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)  # since the last model call

    def run(self, agent, script, **inputs):
        self.script, queue, client = script, JobQueue(), self.app.client()
        journal = Journal(
            client._connection.journal.database, self.app.settings, lambda news: queue.publish(news.hints)
        )
        worker = inline_worker(self.app.registry, journal, queue, time.time)
        run = client.start(agent, {"prompt": "Go"} | inputs)
        worker.sweeper.sweep()
        while queue.jobs:
            if successor := worker.work(queue.jobs.popleft()).successor:
                queue.deliver(successor)
        worker.stop()
        assert run.status() == "succeeded", run.info().error
        return run

    def complete(self, model, messages, **options):
        self.turns.append(self.counts + Counter(sent=len(json.dumps(messages))))
        self.counts.clear()
        self.requests.append(messages)
        usage = {"tokens": 2, "input_tokens": 1, "output_tokens": 1, "usd": None, "known": True}
        return {"message": {"role": "assistant"} | self.script(messages), "finish_reason": "stop", "usage": usage}

    def counting(self, read):
        def counted(*arguments, **values):
            rows = read(*arguments, **values)
            self.counts.update(rows=len(rows), bytes=len(repr(rows)), queries=CURRENT_STEP.get() is not None)
            return rows

        return counted


@pytest.fixture
def app(new_app, database_url):
    return new_app(database_url)


@pytest.fixture
def talk(app, monkeypatch):
    talk = Talk(app)
    monkeypatch.setattr("ripstop.agents.model_calls.complete", talk.complete)
    monkeypatch.setattr(providers, "_resolve", lambda model, gateway: providers._unlisted(model, "openai"))
    monkeypatch.setattr(providers, "destination", lambda info: {})  # so that LiteLLM is never loaded
    for name in ("all", "run_set"):
        monkeypatch.setattr(Statements, name, talk.counting(getattr(Statements, name)))
    return talk


@pytest.fixture
def page(app):
    @app.step
    def page(prompt: str) -> str:
        return prompt + "." * 500

    return page


def calling(tool, times, argument="{:04}".format):
    """Calls a tool for a task of "Go", and answers any other task at once."""
    numbers = iter(range(times))

    def script(messages):
        task = [each["content"] for each in messages if each["role"] == "user"][-1]
        if task != "Go" or (number := next(numbers, None)) is None:
            return {"content": "Done" + "." * 500}
        function = {"name": tool, "arguments": json.dumps({"prompt": argument(number)})}
        return {"content": None, "tool_calls": [{"id": f"c{number:04}", "type": "function", "function": function}]}

    return script


def assert_flat(early, late):
    assert late["sent"] == early["sent"]
    assert (late["rows"], late["queries"]) == (early["rows"], early["queries"])
    assert late["bytes"] < 1.03 * early["bytes"]  # numbers get longer


@pytest.mark.parametrize("options", [{}, {"budget": Budget(calls=1000), "guard": Guard(pii="mask")}])
def test_a_turn_reads_its_window_in_one_query_and_stores_no_more_than_the_last(app, talk, page, options):
    agent = app.agent("reader", tools=[page], context_tokens=WINDOW, max_turns=200, **options)
    run = talk.run(agent, calling("page", 120))
    assert_flat(talk.turns[12], talk.turns[120])
    assert talk.turns[120]["queries"] == 1
    stored = [len(json.dumps([step.input, step.result])) for step in run.steps() if step.name == "model"]
    assert stored[-2] < 1.03 * stored[12]


def test_with_no_window_a_turn_reads_in_step_with_its_request_and_stores_no_more(app, talk, page):
    run = talk.run(app.agent("reader", tools=[page], max_turns=200), calling("page", 48))
    early, late = talk.turns[12], talk.turns[48]
    assert late["bytes"] / late["sent"] <= early["bytes"] / early["sent"] and late["queries"] == 1
    stored = [len(json.dumps([step.input, step.result])) for step in run.steps() if step.name == "model"]
    assert stored[-2] < 1.03 * stored[12]


def test_a_repeated_call_reads_only_the_step_that_it_repeats(app, talk, page):
    agent = app.agent("reader", tools=[page], context_tokens=WINDOW, max_turns=200)
    talk.run(agent, calling("page", 48, lambda number: f"{number if number % 3 else 1:04}"))
    assert_flat(talk.turns[24], talk.turns[48])
    assert talk.turns[48]["queries"] == 2


def test_an_agent_reads_only_the_answers_of_its_delegates(app, talk):
    agent = app.agent("desk", tools=[app.agent("clerk")], context_tokens=WINDOW, max_turns=200)
    talk.run(agent, calling("clerk", 48))
    assert_flat(talk.turns[2 * 12], talk.turns[2 * 48])
    assert talk.turns[2 * 48]["queries"] == 2


@pytest.mark.parametrize("whose", ["agent", "model"])
def test_a_turn_of_a_session_reads_no_further_back_than_a_window(app, talk, monkeypatch, whose):
    unlisted = providers._unlisted
    if whose == "model":
        monkeypatch.setattr(providers, "_unlisted", lambda *given: unlisted(*given) | {"context_tokens": 800})
    agent = app.agent("talker", context_tokens=800 if whose == "agent" else None)
    for _ in range(25):
        talk.run(agent, calling("", 0), session="ann")
    assert_flat(talk.turns[10], talk.turns[24])


def test_a_long_turn_of_a_session_is_stored_whole_from_one_query(app, talk, page):
    agent = app.agent("reader", tools=[page], context_tokens=WINDOW, max_turns=200)
    endings = []
    for session, times in [("short", 4), ("long", 40)]:
        talk.run(agent, calling("page", times), session=session)
        endings.append(talk.counts["queries"])
        assert len(app.client().session_turns(session)[0].messages) == 2 + 2 * times
    assert endings[0] == endings[1]


def test_calls_that_failed_long_ago_are_not_read(app, talk):
    @app.step(effect="read", retries=0)
    def shaky(prompt: str) -> str:
        if prompt < "0040":
            raise ValueError("." * 500)
        return "." * 500

    talk.run(app.agent("reader", tools=[shaky], context_tokens=WINDOW, max_turns=200), calling("shaky", 48))
    assert max(each["rows"] for each in talk.turns[12:]) <= talk.turns[12]["rows"] + 2


def test_a_model_step_that_format_1_stored_sends_the_same_request(app, talk, page, monkeypatch):
    agent, ask = app.agent("reader", tools=[page], context_tokens=WINDOW), ModelChain.ask

    def as_format_1(chain, turn, *others):
        absent = ("rounds", "spans", *(("history", "briefings") if turn["after"] else ()))
        return ask(chain, {name: value for name, value in turn.items() if name not in absent}, *others)

    def requests(session):
        talk.requests.clear()
        for times in (1, 12):
            talk.run(agent, calling("page", times), session=session)
        return list(talk.requests)

    usual = requests("ann")
    monkeypatch.setattr(ModelChain, "ask", as_format_1)
    assert requests("bob") == usual


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_the_database_fetches_only_the_rows_that_a_turn_reads(app, talk, page, monkeypatch):
    so_far = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'ripstop_steps'"
    run_set, wasted = Statements.run_set, []

    def watched(tx, *arguments, **values):
        if CURRENT_STEP.get() is None:
            return run_set(tx, *arguments, **values)
        with (connection := tx.cursor.connection).transaction():  # outside one, the counts may be reset
            (before,) = connection.execute(so_far).fetchone()
            rows = run_set(tx, *arguments, **values)
            wasted.append(connection.execute(so_far).fetchone()[0] - before - len(rows))
        return rows

    monkeypatch.setattr(Statements, "run_set", watched)
    talk.run(app.agent("reader", tools=[page], context_tokens=WINDOW, max_turns=200), calling("page", 30))
    assert set(wasted) == {0}
