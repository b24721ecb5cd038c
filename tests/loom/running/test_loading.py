"""Loading, pinning, replay, schedules and the command line."""

import json
import sys

import pytest

from ripstop import App
from ripstop.cli.control import start
from ripstop.cli.run_arguments import Changes, start_or_find
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel.steps import Step
from ripstop.loom.declarations.providers import gateway_of
from ripstop.loom.problems import InvalidScript
from ripstop.models.gateways import gateway_key
from ripstop.runtime.deploy_check import check_open_runs
from ripstop.testing import answer, crash_everywhere
from tests.support import forked

WAITS = """
tool Sum { use: calculator }
agent Writer { model: "m"  prompt: "writer" }
workflow Main(topic) {
    note "before"
    human_prompt "Go?" -> go
    use Sum(expression = "2 + 3") -> sum
    delegate "{topic} {sum.result}" to Writer -> result
}"""
PAYS = 'workflow Main() { note "before"  human_prompt "Go?" -> go  run Pay() -> paid  note "after" }'


def broken_runs(world, app):
    return [problem for _, problem in check_open_runs(world._journal, app.registry) if problem]


def test_an_edit_does_not_disturb_a_waiting_run(harness, loaded, tmp_path):
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / "writer.md").write_text("Write.")
    world = harness(WAITS, model=lambda messages: " ".join(message["content"] for message in messages))
    run = world.start("Main", {"topic": "cats"})
    (tmp_path / "prompts" / "writer.md").unlink()
    edited = loaded('workflow Main(other) { return "new" }')
    assert broken_runs(world, edited) == []
    world.deploy(edited)
    world.client.answer(world.client.approvals()[0].id, "yes", by="me")
    assert run.result() == "Write. cats 5"
    assert [step.name for step in run.steps()].count("note") == 1
    assert world.run("Main", {"other": "x"}) == "new"


def test_a_run_whose_task_is_gone_is_stuck_until_it_is_back(harness, loaded):
    pay = Step(lambda: "paid", "pay")
    world = harness(PAYS, pay)
    run = world.start("Main")
    world.deploy(loaded("workflow Main() { }"))
    world.client.answer(world.client.approvals()[0].id, "yes", by="me")
    assert run.wait() == "stuck" and "runs the task Pay" in run.info().error
    world.deploy(loaded("workflow Main() { }", pay))
    run.resume()
    assert run.wait() == "succeeded"


def test_no_crash_repeats_a_task_or_a_note(loaded):
    paid = []

    def check(run):
        notes = [step.input["text"] for step in run.steps() if step.kind == "note"]
        assert len(paid) <= 1 and notes == ["before", "after"][: 1 + (run.status() == "succeeded")]

    app = loaded(PAYS, Step(lambda: paid.append(1), "pay"))
    statuses = crash_everywhere(
        app, "Main", reset=paid.clear, check=check, decisions={"Go?": answer("y")}, faults="crash"
    )
    assert set(statuses.values()) == {"succeeded", "in_doubt"}


def test_inputs(harness, loaded):
    with pytest.raises(InvalidValue, match="a: it is required"):
        loaded("workflow Main(a) { }").registry.workflow("Main").signature.admit({})
    world = harness("workflow Main(team-lead, from) { return team-lead }")
    assert world.run("Main", {"team-lead": [1], "from": ""}) == [1]
    with pytest.raises(InvalidValue, match="from: it is required"):
        world.start("Main", {"team-lead": ""})
    run = world.client.start("Main", {"other": 1})
    assert run.wait() == "failed" and "other: there is no such parameter" in run.info().error
    with pytest.raises(InvalidValue, match="reserved"):
        world.client.start("Main", {"_overrides": {"bundle": {}}})


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("workflow Main() { run Missing() -> r }", "no `@app.step` for `Missing`"),
        ("workflow it's() { }", "A workflow's name has"),
        ('workflow Main() { human_prompt "?" -> _budget }', "are built in"),
        ("agent A { knowledge: [K] }", "no knowledge K"),
        ('workflow Main() { }  schedule S { cron: "soon"  run: Main() }', "not five fields"),
        ("workflow Main(a) { }  schedule S { every: 1h  run: Main() }", r"write `run: Main\(a = ...\)`"),
        ("workflow Main() { }  schedule S { every: 1h  run: Main()  overlap: maybe }", "Write one of"),
    ],
)
def test_refused_at_load(loaded, script, message):
    with pytest.raises(InvalidScript, match=message):
        loaded(script)


def test_schedules(harness):
    script = """agent A { model: "m" }  workflow Main(topic) { return topic }
        schedule Morning { cron: "0 9 * * *"  timezone: "Europe/Berlin"  run: Main(topic = "news")  misfire: skip }
        schedule Look { agent: A  task: "Look."  pattern: "6h" }"""
    world = harness(script, model="seen")
    world.skip("8h30m")
    assert sorted((run.workflow, run.result) for run in world.client.runs()) == [("Look", "seen"), ("Main", "news")]


def test_overrides_travel_with_the_run(harness, tmp_path):
    for folder in ("prompts", "other"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "writer.md").write_text(f"From {folder}.")
    world = harness(WAITS, model="done", decisions={"Go?": answer("y")})
    starter = App().load(tmp_path / "main.loom")["Main"]
    overrides = starter.overrides("openai/other", None, str(tmp_path / "other"))
    assert world.client.start("Main", {"topic": "x", "_overrides": overrides}).result() == "done"
    [request] = world.model_requests
    assert (request["model"], request["messages"][0]["content"]) == ("openai/other", "From other.")
    run = world.client.start("Main", {"topic": "x", "_overrides": starter.overrides(None, 5, None)})
    assert run.wait() == "failed" and "of its 5 tokens" in run.info().error


def test_wrong_arguments_are_refused_before_anything_runs(loaded):
    with pytest.raises(InvalidScript, match="Did you mean `order`"):
        loaded('workflow Main() { run Pay(ordr = "1") }', Step(lambda order: order, "pay"))


def test_the_starter_pins_its_own_text(harness, loaded):
    world, newer = harness('workflow Main() { return "old" }'), loaded('workflow Main() { return "new" }')
    newer.client = lambda tenant: world.client
    run, _ = start_or_find(newer, None, {}, {}, Changes())
    assert (run.result(), run.info().inputs) == ("new", {})


def test_a_worker_leaves_the_main_of_another_script_alone(harness, tmp_path):
    world, other = harness('workflow Main() { return "mine" }'), App()
    (tmp_path / "other.loom").write_text('workflow Main() { return "theirs" }')
    run = world.client.start(other.load(tmp_path / "other.loom")["Main"])
    world.work()
    assert run.status() == "queued"
    world.deploy(other)
    assert run.result() == "theirs"
    with pytest.raises(UsageError, match="Two workflows or agents are called Main"):
        other.load(tmp_path / "main.loom")


def test_start_takes_a_model_and_a_cap(clean_environment):
    start("Main", id="r", model=" openai/m ", max_tokens=9)
    assert App().client().get("r").info().inputs == {"_overrides": {"model": "openai/m", "max_tokens": 9}}


def test_a_providers_key_may_be_a_secret_file(clean_environment, tmp_path, monkeypatch):
    monkeypatch.setenv("RIPSTOP_SECRETS_DIR", str(tmp_path))
    gateway = gateway_of("P", {"use": "openai", "api_key": "secret.KEY"}, str)
    with pytest.raises(UsageError, match="Put it in the file"):
        gateway_key(gateway)
    (tmp_path / "KEY").write_text("from-a-file\n")
    assert gateway_key(gateway) == "from-a-file"


def test_a_missing_key_is_told_before_a_run_goes_on(clean_environment, loaded):
    called = 'agent A { model: "gemini-2.5-flash" }  workflow Ask() { delegate "x" to A -> result }'
    app = loaded(called + "workflow Main() { call Ask() }")
    app.client().start("Main", id="r")
    with pytest.raises(UsageError, match="needs an API key"):
        start_or_find(app, None, {}, {"id": "r"}, Changes())
    with pytest.raises(UsageError, match="began without --model other"):
        start_or_find(app, None, {}, {"id": "r"}, Changes(model="other"))


def test_the_command(clean_environment, tmp_path):
    def ripstop(*arguments):
        command = [sys.executable, "-m", "ripstop", *arguments]
        return forked.run(command)

    (tmp_path / "tasks.py").write_text("import ripstop\napp = ripstop.App()\napp.step(name='pay')(lambda order: order)")
    (tmp_path / "x.loom").write_text(
        'workflow Main(n) { note "Hi [b]" human_prompt "Go?" -> go run Pay(order = n) -> r halt "paid {r.value}" }'
    )
    first = ripstop("run", "x.loom", "tasks.py", "--input", "n=0.50", "--id", "r", "--max-tokens", "9")
    assert first.returncode == 4 and "\n  | Hi [b]\n" in first.stderr, first.stderr
    client = App().client()
    client.answer(client.approvals()[0].id, "y", by="me")
    second = ripstop("run", "x.loom", "tasks.py", "--input", "n=0.50", "--id", "r", "--json")
    assert second.returncode == 6 and "Hi" not in second.stderr, second.stderr
    assert json.loads(second.stdout)["error"] == "paid 0.50"


def test_a_python_workflow_cannot_take_the_name_of_a_scripts(tmp_path):
    (tmp_path / "main.loom").write_text("workflow Main { return 1 }")
    app = App()
    app.load(tmp_path / "main.loom")
    with pytest.raises(UsageError, match="Two workflows or agents are called Main"):

        @app.workflow(name="Main")
        async def other(ctx): ...
