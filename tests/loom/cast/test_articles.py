"""The scripts of Loom's introductory articles, with a scripted model and stand-ins for their prompts and tasks."""

import json
import re
import shutil
from collections import Counter

import pytest

from ripstop.testing import Harness, answer, call, crash_everywhere, http_error, tool_results

COMPLAINT = {"laptop_issue": "It is slow"}


@pytest.fixture
def effects():
    return []


@pytest.fixture
def doctor(app, shared, tmp_path, programs, effects):
    @app.step(effect="read")
    def web_search(query: str) -> str:
        return "Clear the cache."

    @app.step(effect="read")
    def validate_script(script: str) -> dict:
        return {"outcome": script, "reason": "a reason"}

    @app.step
    def save_script(script: str, label: str) -> dict:
        effects.append("save")
        return {"value": f"{label}.sh", "sha256": "abc"}

    @app.step
    def run_script(path: str, sha256: str) -> str:
        effects.append(f"run {path} {sha256}")
        return "freed"

    for prompt in ("diagnostician", "researcher", "scriptauthor", "remediator"):
        (tmp_path / f"{prompt}.md").write_text(f"Be the {prompt}.")
    return app.load(shared / "loom/articles/laptop-doctor.loom", prompts=tmp_path)["Main"]


def clinic(enough_in=1, drafts=("ok",)):
    """The model. A draft's text is what the stand-in check will say of it."""

    def researcher(messages):
        if not tool_results(messages):
            return call("web_search", {"query": "full disk"})
        enough = messages[1]["content"].startswith(f"Round {enough_in}")
        return json.dumps({"verdict": "ENOUGH" if enough else "NEED_MORE", "findings": "a cache", "request": "more"})

    def author(messages):
        rewrite = re.match(r"Rewrite (\d)", messages[1]["content"])
        draft = drafts[int(rewrite[1]) if rewrite else 0]
        return json.dumps({"has_script": "YES" if draft else "NO", "script": draft, "summary": "clears it"})

    measure = call("Inspect", {"program": "df", "args": ["-h"]})
    return {
        "Diagnostician": [measure, "Full."],
        "Researcher": researcher,
        "ScriptAuthor": author,
        "Remediator": ["Well."],
    }


def people(*words):
    return lambda approval: answer(words["Run it now" in approval.question])


def tasks(test):
    """How many tasks each agent was given."""
    first = [each["messages"] for each in test.model_requests if len(each["messages"]) == 2]
    return Counter(re.match(r"Be the (\w+)", system["content"])[1] for system, _ in first)


RAN = ["save", "run fix.sh abc"]


@pytest.mark.parametrize(
    ("model", "words", "counts", "done", "said"),
    [
        (clinic(), ["yes", "yes"], [1, 1, 1, 1], RAN, "Well."),
        (clinic(enough_in=2), ["yes", "no"], [2, 2, 1, 0], ["save"], "Not run."),
        (clinic(enough_in=9, drafts=[""]), [], [4, 4, 1, 0], [], "No safe fix"),
        (clinic(drafts=["blocked", "ask"]), ["no"], [1, 1, 2, 0], [], "COULD NOT TELL"),
        (clinic(drafts=["blocked", "blocked", "ok"]), ["yes", "yes"], [1, 1, 3, 1], RAN, "freed"),
        (clinic(drafts=["blocked"] * 3), [], [1, 1, 3, 0], [], "blocked every draft"),
    ],
)
def test_each_branch_of_the_laptop_doctor(app, doctor, effects, programs, model, words, counts, done, said):
    with Harness(app, model=model, decisions=people(*words)) as test:
        run = test.start(doctor, COMPLAINT)
        assert run.wait() == "succeeded" and effects == done
        assert [tasks(test)[each] for each in ("diagnostician", "researcher", "scriptauthor", "remediator")] == counts
        assert any(said in str(step.input) for step in run.steps() if step.kind in ("note", "question"))
    assert programs.read_text() == "df -h\n" * counts[0]
    assert tool_results(test.model_requests[1]["messages"])[0].count("[EMAIL]") == 1


def test_no_crash_saves_or_runs_the_fix_twice(app, doctor, effects):
    def check(run):
        assert effects == RAN if run.status() == "succeeded" else effects == RAN[: len(effects)]
        doubted.update(step.name for step in run.steps() if step.status == "in_doubt")

    doubted = set()
    brisk = clinic() | {"Diagnostician": "Full.", "Researcher": '{"verdict": "ENOUGH", "findings": "", "request": ""}'}
    ends = crash_everywhere(
        app,
        doctor,
        COMPLAINT,
        reset=effects.clear,
        check=check,
        model=brisk,
        decisions=people("yes", "yes"),
        faults="crash",
    )
    assert set(ends.values()) == {"succeeded", "in_doubt"} and doubted == {"save_script", "run_script"}


@pytest.mark.parametrize(
    ("research", "audit", "last", "asked"),
    [
        ('{"status": "SUFFICIENT"}', "APPROVED", "Publish: A draft", 4),
        ('{"status": "SUFFICIENT"}', "NEEDS_REVISION", 'Revise based on: ["dull"]', 5),
        ("Little is known.", "", "Insufficient research for: tea", 2),
        (http_error(400), "", "Manual research needed for: tea", 4 * 3 + 1),
    ],
)
def test_each_branch_of_research_and_publish(app, shared, tmp_path, research, audit, last, asked):
    path = shutil.copy(shared / "loom/articles/research-publish.loom", tmp_path)
    (folder := tmp_path / "data/research_kb").mkdir(parents=True)
    (folder / "tea.md").write_text("Research finds that tea came from Yunnan.")
    model = {
        "Researcher": [research],
        "Writer": "A draft",
        "Auditor": json.dumps({"status": audit, "issues": ["dull"]}),
    }
    workflow = app.load(path)["ResearchAndPublish"]
    with Harness(app, model=model, decisions={"ask": [answer("false"), answer("true")]}) as test:
        test.run(workflow, {"topic": "tea"})
    tasks = [request["messages"][-1]["content"] for request in test.model_requests]
    assert (tasks[-1].rpartition("The task:\n")[2], len(tasks)) == (last, asked)
    assert "Yunnan" in tasks[0] and "tea.md" in tasks[0]
