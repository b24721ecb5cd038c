import shutil

import pytest

from ripstop import Budget, Guard, Knowledge, RunFailed, UsageError
from ripstop.testing import call, http_error


@pytest.fixture
def docs(tmp_path, monkeypatch):
    monkeypatch.setenv("RIPSTOP_EMBEDDING_MODEL", "scripted")
    (folder := tmp_path / "docs").mkdir()
    (folder / "refunds.md").write_text("Refunds take nine days. Write to desk@example.com about refunds.")
    (folder / "parcels.md").write_text("Parcels leave on Mondays.")
    return folder


def sent(test):
    return test.model_requests[-1]["messages"][-1]["content"]


def names(run):
    return [step.name for step in run.steps() if step.kind != "note"]


def test_passages_come_before_the_task_and_stay_out_of_instructions_and_session(app, harness, docs):
    agent, test = app.agent("aide", instructions="Help.", knowledge=docs), harness(["Nine"])
    app.agent("other", knowledge=[str(docs)])
    test.run(agent, {"prompt": "Refunds?", "session": "s"})
    assert "nine days" in sent(test) and "refunds.md" in sent(test) and sent(test).endswith("The task:\nRefunds?")
    assert test.model_requests[0]["messages"][0]["content"] == "Help."
    assert test.client.session_turns("s")[0].messages[0]["content"] == "Refunds?"


def test_a_passage_that_is_cut_is_closed_before_the_task(app, harness, docs):
    test = harness(["Nine"])
    test.run(app.agent("aide", knowledge=docs, max_observation_chars=150), {"prompt": "Refunds?"})
    assert "Cut here" in sent(test) and sent(test).endswith("</passage>\n\nThe task:\nRefunds?")


def test_an_agent_with_neither_option_has_no_more_steps(app, harness):
    (run := harness(["Hi"]).start(app.agent("aide"), {"prompt": "Hi", "user": "ana"})).result()
    assert names(run) == ["setup", "model"]


def test_a_run_keeps_its_passages_when_the_folder_and_the_option_go(app, new_app, harness, docs):
    def declare(app, **options):
        @app.step(approval=True)
        def pay() -> str:
            return "paid"

        return app.agent("aide", tools=[pay], **options)

    test = harness([call("pay"), "Done"])
    assert (run := test.start(declare(app, knowledge=docs), {"prompt": "Refunds?"})).wait() == "paused"
    shutil.rmtree(docs)
    declare(later := new_app())
    test.deploy(later)
    test.client.approve(test.client.approvals()[0].id, by="sam")
    assert run.result() == "Done" and "nine days" in test.model_requests[-1]["messages"][0]["content"]


def test_tool_mode_retrieves_only_when_asked(app, harness, docs):
    test = harness([call("search_docs", {"query": "parcels"}), "Mondays"])
    test.run(app.agent("aide", knowledge=Knowledge(docs, mode="tool")), {"prompt": "When?"})
    assert test.model_requests[0]["messages"][-1]["content"] == "When?" and "Mondays" in sent(test)


@pytest.mark.parametrize(
    ("reply", "queries"),
    [
        ('Sure:\n```json\n["parcels", 3, "", "parcels"]\n```', ["parcels"]),
        ('1. "parcels"\r\n2. b\n3. c\n4. d', ["parcels", "b", "c"]),
        ("I cannot help with that.", []),
        (http_error(400), []),
    ],
)
def test_rephrasing_is_a_model_step_and_a_poor_reply_leaves_the_task(app, harness, docs, monkeypatch, reply, queries):
    asked = []
    monkeypatch.setattr(Knowledge, "brief", lambda self, queries: asked.append(queries) or "")
    test = harness(lambda messages: reply if "search queries" in messages[0]["content"] else "Done")
    run = test.start(app.agent("aide", knowledge=Knowledge(docs, retrieval="multi_query")), {"prompt": "Boxes?"})
    assert run.result() == "Done" and asked == [["Boxes?", *queries]] and sent(test) == "Boxes?"
    assert names(run) == ["setup", "rephrase", "retrieve", "model"]


def test_rephrasing_and_passages_count_in_a_budget(app, harness, docs):
    test, several = harness(lambda messages: "[]"), Knowledge(docs, retrieval="multi_query")
    with pytest.raises(RunFailed, match="BudgetExceeded"):
        test.run(app.agent("one", knowledge=several, budget=Budget(calls=1)), {"prompt": "Refunds?"})
    assert len(test.model_requests) == 1
    (long := docs.parent / "long").mkdir()
    (long / "terms.txt").write_text(" ".join(f"Refunds clause {n} applies." for n in range(200)))
    test.run(app.agent("plain", budget=Budget(tokens=2000), max_tokens=10), {"prompt": "Refunds?"})
    with pytest.raises(RunFailed, match="BudgetExceeded"):
        test.run(app.agent("read", knowledge=long, budget=Budget(tokens=2000), max_tokens=10), {"prompt": "Refunds?"})
    assert len(test.model_requests) == 2


def test_passages_pass_the_guard(app, harness, docs):
    test = harness(["Done"])
    test.run(app.agent("masks", knowledge=docs, guard=Guard(pii="mask")), {"prompt": "Refunds?"})
    assert "[EMAIL]" in sent(test) and "desk@" not in sent(test)
    with pytest.raises(RunFailed, match="1 EMAIL in the passages of docs"):
        test.run(app.agent("blocks", knowledge=docs, guard=Guard(pii="block")), {"prompt": "Refunds?"})
    assert len(test.model_requests) == 1


def test_bad_options_are_named(app, docs):
    for options, said in [({"knowledge": 3}, "path"), ({"knowledge": [docs, docs]}, "two"), ({"memory": "y"}, "True")]:
        with pytest.raises(UsageError, match=said):
            app.agent("aide", **options)
