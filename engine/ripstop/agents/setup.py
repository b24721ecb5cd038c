"""The step that begins a conversation, by pinning the agent and its task."""

from ripstop.agents import confidence, remembering, retrieval
from ripstop.agents.code import AgentCode
from ripstop.agents.guarding import Screen
from ripstop.agents.observations import as_text
from ripstop.agents.records import Setup, Task
from ripstop.agents.transcript import describe_tools, system_messages
from ripstop.agents.wire import mend
from ripstop.errors import UsageError
from ripstop.models.tokens import request_bound


def set_up(task: Task, code: AgentCode) -> Setup:
    spec = code.pin()
    if task["output"]:
        spec["output"] = task["output"]["schema"]
    if "confidence" in spec:
        confidence.demand(spec)
    if "memory" in spec and (user := spec["memory"].get("user") or task["user"]):
        spec["memory"]["user"] = user
        remembering.offer(spec)
    picked = code.pick(task["prompt"]) if code.pick else task["prompt"]
    if picked is None or (isinstance(picked, str) and not picked.strip()):
        raise UsageError("input_jq picked nothing from the prompt." if code.pick else "An agent's prompt is empty.")
    screen = Screen(spec["pii"])
    text = as_text(screen(picked, "the task"))
    messages = [*system_messages(spec), {"role": "user", "content": text}]
    setup = Setup(
        **spec,  # type: ignore[typeddict-item]
        model=spec["models"][0]["model"],
        task=None if text == task["prompt"] else text,
        findings=screen.findings,
        bound=request_bound(mend(messages), describe_tools(spec["tools"]), spec["output"]),
    )
    if task["user"]:
        setup["user"] = task["user"]
    if "multi_query" in spec.get("knowledge", {}).values():
        setup["rephrasing_bound"] = request_bound(retrieval.rephrasing_request(retrieval.query_of(text, code)))
    return setup
