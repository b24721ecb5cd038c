import sqlite3
from contextlib import closing

import pytest

from ripstop import RunFailed
from ripstop.testing import call, calls, tool_results


def agent_with(tools, more=""):
    return f'agent A {{ model: "gpt-4o"  tools: [{tools}]  {more} }}'


async def ask(ctx, cast):
    return await cast.ask(ctx, "A", "Go")


def using(tool, approval=None, **arguments):
    return lambda ctx, cast: cast.use(ctx, tool, arguments, approval)


def test_file_is_one_tool_whose_calls_keep_their_own_effects(staged, tmp_path):
    write = [call("Notes", {"action": "write", "path": "a.md", "content": text}) for text in "121"]
    append = call("Notes", {"action": "append", "path": "a.md", "content": "!"})
    read = [call("Notes", {"action": action, "path": path}) for action, path in [("read", "a.md"), ("read", "../a.md")]]
    (tmp_path / "notes").mkdir()
    test = staged(
        'tool Notes { use: file  root: "notes"  mode: readwrite  overwrite: true }' + agent_with("Notes"),
        ask,
        [*write, append, append, calls(*read), "Done"],
    )
    run = test.start("play")
    assert run.result() == "Done" and (tmp_path / "notes/a.md").read_text() == "1!"
    assert [step.effect for step in run.steps() if step.name == "Notes"] == [*["idempotent"] * 3, "once", "read"]
    assert [tool["function"]["name"] for tool in test.model_requests[0]["tools"]] == ["Notes"]
    assert "not made" in tool_results(test.model_requests[-1]["messages"])[-1]


def test_file_keeps_what_exists_unless_told_to_overwrite(staged, tmp_path):
    (tmp_path / "a.md").write_text("old")
    test = staged("tool F { use: file  mode: write }", using("F", action="write", path="a.md", content="new"))
    with pytest.raises(RunFailed, match="left as it is"):
        test.run("play")
    assert (tmp_path / "a.md").read_text() == "old"


def test_built_ins_sql_email_and_classes_go_by_the_scripts_names(app, staged, tmp_path):
    @app.step(effect="read")
    def find_order(id: int) -> str:
        return f"order {id}"

    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("CREATE TABLE cups (n); INSERT INTO cups VALUES (77)")
    asked = {
        "calculator": ({"expression": "6 * 7"}, "42"),
        "current_time": ({}, "UTC"),
        "Shop": ({"action": "query", "sql": "SELECT n FROM cups"}, "77"),
        "Mail": ({"subject": "Hi", "body": "There"}, "team@example.com"),
        "Orders": ({"id": 3}, "order 3"),
    }
    test = staged(
        """tool Shop { use: sql  url: "jdbc:sqlite:shop.db" }
        tool Mail { use: email  outbox: "out"  from: "me@example.com"  to: "team@example.com" }
        tool Orders { use: class  class: "com.shop.FindOrder" }"""
        + agent_with(", ".join(asked)),
        ask,
        [calls(*(call(name, arguments) for name, (arguments, _) in asked.items())), "Done"],
    )
    assert test.run("play") == "Done"
    results = tool_results(test.model_requests[-1]["messages"])
    assert [
        (result, wanted) for result, (_, wanted) in zip(results, asked.values(), strict=True) if wanted not in result
    ] == []
    assert len(list((tmp_path / "out").iterdir())) == 1


def test_an_approver_sees_the_scripts_tool_and_just_its_arguments(staged):
    arguments = {"program": "echo", "args": ["hi"]}
    test = staged(
        'tool Run { use: shell  allow: "echo" }' + agent_with("Run", "approve: [Run]"),
        ask,
        [call("Run", arguments), "Done"],
    )
    run = test.start("play")
    [approval] = test.client.approvals()
    assert (approval.name, approval.arguments) == ("Run", arguments)
    test.client.approve(approval.id, by="ada")
    assert run.result() == "Done" and "hi" in tool_results(test.model_requests[-1]["messages"])[0]


def test_use_asks_with_the_scripts_words_and_a_rejection_runs_nothing(app, staged):
    sent = []

    @app.step
    def notify(text: str) -> None:
        sent.append(text)

    test = staged("", using("Notify", "Send it?", text="hi"))
    run = test.start("play")
    [approval] = test.client.approvals()
    assert approval.reason == "Send it?"
    test.client.reject(approval.id, by="ada")
    assert run.wait() == "failed" and sent == []
