"""The steps before the first model call: pinning the agent and its task, and adding context."""

from collections.abc import Callable

from ripstop.agents import confidence
from ripstop.agents.guarding import Screen
from ripstop.agents.observations import as_text
from ripstop.agents.parts import Parts
from ripstop.agents.records import Briefing, Setup, Task
from ripstop.agents.transcript import Records, describe_tools, system_messages
from ripstop.agents.wire import mend
from ripstop.errors import UsageError
from ripstop.models.tokens import request_bound


def set_up(task: Task, parts: Parts) -> Setup:
    spec = parts.pin()
    if task["output"]:
        spec["output"] = task["output"]["schema"]
    if "confidence" in spec:
        confidence.demand(spec)
    picked = parts.pick(task["prompt"]) if parts.pick else task["prompt"]
    if picked is None or (isinstance(picked, str) and not picked.strip()):
        raise UsageError("input_jq picked nothing from the prompt." if parts.pick else "An agent's prompt is empty.")
    screen = Screen(spec["pii"])
    text = as_text(screen(picked, "the task"))
    messages = [*system_messages(spec), {"role": "user", "content": text}]
    return Setup(
        **spec,
        model=spec["models"][0]["model"],
        task=None if text == task["prompt"] else text,
        findings=screen.findings,
        bound=request_bound(mend(messages), describe_tools(spec["tools"]), spec["output"]),
    )


def brief(records: Records, source: Callable[[str], str] | None) -> Briefing:
    """A source that a deploy has removed adds nothing."""
    screen = Screen(records.spec["pii"])
    return Briefing(text=screen(source(records.task_text) if source else "", "the context"), findings=screen.findings)
