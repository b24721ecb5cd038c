"""The conformance kit of llm4j. Each trace is rebuilt from the run's journal and the script that it pinned."""

import json

import pytest

from ripstop.kernel.steps import Step
from ripstop.loom.anatomy import all_statements
from ripstop.loom.bundle import compile_bundle
from ripstop.loom.syntax import tree
from ripstop.testing import reject

CASES = """alt_basic broadcast_basic call_basic call_scope_isolation delegate_basic guardrail_basic handoff_basic
    loop_basic note_basic observe_basic observe_list parallel_basic retry_on_failure schedule_basic task_basic
    task_rejected""".split()  # noqa: SIM905
SPECIAL = ["approve_step", "for_each_max", "use_tool"]


class Kit:
    def __init__(self, folder):
        self.folder, self.replies = folder, {}
        for path in sorted((folder / "mocks").glob("*.json")):
            if path.stem != "for_each_max":
                for name, replies in self.read("mocks", path.stem).items():
                    if isinstance(replies, dict):
                        self.replies.setdefault(name, {}).update(replies)

    def read(self, kind, case):
        return json.loads((self.folder / kind / f"{case}.json").read_text())

    def script(self, case):
        return (self.folder / "scripts" / f"{case}.loom").read_text()

    def models(self):
        """A task that has no reply raises KeyError, which fails the model call."""
        return {name: lambda messages, name=name: self.replies[name][messages[-1]["content"]] for name in self.replies}

    def task(self, name):
        return Step(lambda **arguments: json.loads(self.replies[name][compact(arguments)]), name)

    def tool(self):
        return Step(lambda text: self.replies["Notify"][text], "Notify", effect="idempotent")


@pytest.fixture
def kit(shared):
    return Kit(shared / "loom" / "conformance")


def compact(arguments):
    return json.dumps(arguments, sort_keys=True, separators=(",", ":"))


def trace(run):
    pin, *steps = run.steps()
    script = compile_bundle(pin.result["bundle"])
    by_scope = {f"line{statement.line}": statement for statement in all_statements(script)}
    return entries([(step.key.split("/"), step) for step in steps if step.key.startswith("line")], by_scope)


def entries(steps, by_scope):
    found = []
    for visit, inside in grouped(steps).items():
        statement = by_scope[visit.partition("#")[0]]
        kind, last = type(statement).__name__.lower(), inside[-1][1]
        destination = vars(statement).get("destination")
        entry = {"kind": kind} | ({"outputVariable": destination.name.text} if destination else {})
        if isinstance(statement, tree.Call):
            found.append(entry | {"payload": statement.workflow.text, "subSteps": entries(inside, by_scope)})
        elif isinstance(statement, tree.Parallel):
            found.append(entry | {"subSteps": entries(inside, by_scope)})
        elif isinstance(statement, tree.Run):
            found.append(entry | {"kind": "task", "taskName": last.name, "payload": compact(last.input)})
        elif last.kind == "note":
            found.append({"kind": last.name, "payload": last.input.get("label", last.input["text"])})
        else:
            for agent, conversation in grouped(inside).items():
                if conversation[-1][1].status == "succeeded":
                    prompt = next(step.input["prompt"] for _, step in conversation if step.kind == "agent")
                    found.append(entry | {"agentName": agent.partition("#")[0], "payload": prompt})
    return found


def grouped(steps):
    """By the first part of their keys, without it."""
    groups = {}
    for (first, *rest), step in steps:
        groups.setdefault(first, []).append((rest, step))
    return groups


def test_no_case_is_left_out(kit):
    assert sorted(path.stem for path in (kit.folder / "scripts").iterdir()) == sorted(CASES + SPECIAL)


@pytest.mark.parametrize("case", CASES)
def test_trace(case, kit, harness):
    expected = kit.read("traces", case)
    tasks = map(kit.task, ("RefundPolicy", "IssueRefund", "Escalate"))
    run = harness(kit.script(case), *tasks, model=kit.models()).start(expected["workflowName"])
    assert run.wait() == "succeeded", run.info().error
    assert trace(run) == expected["steps"]


@pytest.mark.parametrize("case", ["use_tool", "approve_step"])
def test_tool(case, kit, harness):
    assert kit.read("mocks", "approve_step")["human"] == "no"
    world = harness(kit.script(case), kit.tool(), decisions={"Notify": reject()})
    run = world.start("main", {"text": "Launch is Friday"})
    assert run.wait() == "succeeded", run.info().error
    seen = []
    for step in run.steps():
        if step.kind == "note":
            seen.append({"kind": "note", "text": step.input["text"]})
        elif step.kind == "tool" and step.status == "rejected":
            assert (step.input, step.attempts) == ({"text": "Launch is Friday"}, 0)
            seen.append({"kind": "approval", "tool": step.name, "answer": "no"})
        elif step.kind == "tool":
            assert (step.input, step.result, step.attempts) == ({"text": "Launch is Friday"}, "sent", 1)
            seen.append({"kind": "use", "tool": step.name})
    assert seen == kit.read("traces", case)["steps"]


@pytest.mark.parametrize("variant", ["within", "over"])
def test_for_each_max(variant, kit, harness):
    mock, expected = kit.read("mocks", "for_each_max")[variant], kit.read("traces", "for_each_max")["cases"][variant]
    world = harness(kit.script("for_each_max"), model={"Planner": json.dumps(mock["plan"]), "Worker": "done"})
    run = world.start("main", {"goal": mock["goal"]})
    assert run.wait() == {"completed": "succeeded", "failed": "failed"}[expected["outcome"]]
    worked = [entry["payload"] for entry in trace(run) if entry["agentName"] == "Worker"]
    assert worked == mock["plan"]["tasks"][: expected["workerCalls"]]
    if event := expected.get("failureEvent"):
        assert "has {count} items, and its `for each` takes at most {max}. {producer} wrote".format(**event) in (
            run.info().error
        )
