"""The MCP tools with which another agent starts runs and follows them. None of them decides for a person."""

import asyncio
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import mcp_types as types

from ripstop.agents.agent import Agent
from ripstop.app import App
from ripstop.cli.run_arguments import choose
from ripstop.client import AsyncClient, Client, RunInfo
from ripstop.errors import Conflict, InvalidValue, NotFound, UsageError, suggestion
from ripstop.kernel.records import MARKERS
from ripstop.kernel.states import ENDED, RunStatus
from ripstop.kernel.workflows import Workflow
from ripstop.tools import schemas
from ripstop.tools.source import wire_name

INSTRUCTIONS = (
    "Each start_ tool starts a durable run, which outlives this connection. Give it an id, so that a repeat starts "
    "nothing twice, and follow it with get_run. Only a person can approve a step or answer a question."
)
_GET = "get_run"
_LABEL, _MCP = "via", "mcp"
_DEFAULT_WAIT, _LONGEST_WAIT = 10, 50  # seconds; many clients give up after 60
_WAIT = {
    "type": "number",
    "minimum": 0,
    "maximum": _LONGEST_WAIT,
    "default": _DEFAULT_WAIT,
    "description": "How many seconds to wait for the run to end or to need a person.",
}
_NEW_ID = {"type": "string", "description": "Names the run. The same id again gives the same run, and starts nothing."}
_START_SCHEMA = {"properties": {"inputs": {"type": "object"}, "id": _NEW_ID, "wait": _WAIT}}
_GET_SCHEMA = {"properties": {"id": {"type": "string"}, "wait": _WAIT}, "required": ["id"]}
_CLOSED = {"type": "object", "additionalProperties": False}
_OF_AN_APPROVAL = ("summary", "why", "approvers", "approved_by", "edited_by")
_LATEST_STEPS = 20
_MOST_RUNS = 100  # of a run and its open descendants
_OPEN = [status for status in RunStatus if status not in ENDED]
_OPERATOR = {
    RunStatus.IN_DOUBT: "An operator must find out whether a step took effect.",
    RunStatus.STUCK: "An operator must mend the run's code, and resume it.",
}


class RunTools:
    def __init__(self, app: App, names: Sequence[str]) -> None:
        self._workflows: dict[str, Workflow[Any]] = {}
        if not app.registry.workflows:
            raise UsageError("The App has no workflow or agent. Declare one with @app.workflow or app.agent().")
        for workflow in [choose(app.registry, name) for name in names or app.registry.workflows]:
            if (first := self._workflows.setdefault(wire_name(f"start_{workflow.name}"), workflow)) is not workflow:
                raise UsageError(f"{first.name} and {workflow.name} give one tool name. Pick one with --workflow.")
        self.tools = [*(_start_tool(*each) for each in self._workflows.items()), _get_tool()]
        self._client, self._waiting_client = app.client(), AsyncClient.from_settings(app.settings)

    async def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if tool == _GET:
            schemas.validate(arguments, _GET_SCHEMA | _CLOSED)
            id = arguments["id"].strip()
            if not await asyncio.to_thread(self._is_ours, id):
                raise NotFound(f"No run {id!r:.80} was started here.")
        elif tool in self._workflows:
            schemas.validate(arguments, _START_SCHEMA | _CLOSED)
            id = await asyncio.to_thread(self._start, self._workflows[tool], arguments)
        else:
            raise InvalidValue(f"There is no tool {tool!r:.80}. {suggestion(tool[:80], [*self._workflows, _GET])}")
        with suppress(TimeoutError):
            await (await self._waiting_client.get(id)).wait(arguments.get("wait", _DEFAULT_WAIT))
        return await asyncio.to_thread(report, self._client, id)

    def _start(self, workflow: Workflow[Any], arguments: dict[str, Any]) -> str:
        workflow.signature.admit(inputs := arguments.get("inputs", {}))
        if isinstance(workflow, Agent) and inputs.get("user") is not None:
            raise InvalidValue("Leave out user. The caller is a model, so it may not choose whose memory is read.")
        run = self._client.start(workflow, inputs, id=arguments.get("id"), labels={_LABEL: _MCP})
        if not self._is_ours(run.id):
            raise Conflict(f"The id {run.id!r} is taken. Choose another.")
        return run.id

    def _is_ours(self, id: str) -> bool:
        try:
            run = self._client.get(id).info()
        except NotFound:
            return False
        offered = any(run.workflow == each.name for each in self._workflows.values())
        return offered and run.labels.get(_LABEL) == _MCP and run.tenant is None


def _start_tool(name: str, workflow: Workflow[Any]) -> types.Tool:
    inputs = workflow.signature.schema()
    if isinstance(workflow, Agent):
        inputs = inputs | {"properties": {name: each for name, each in inputs["properties"].items() if name != "user"}}
    definitions = {"$defs": inputs.pop("$defs")} if "$defs" in inputs else {}  # references start from the root
    properties = _START_SCHEMA["properties"] | {"inputs": inputs}
    about = workflow._as_tool().description if isinstance(workflow, Agent) else inspect.getdoc(workflow.function)
    return types.Tool(
        name=name,
        description=f"Start a durable run of {workflow.name}. {about or ''}".strip(),
        input_schema={
            "properties": properties,
            "required": ["inputs"] if inputs["required"] else [],
            **_CLOSED,
            **definitions,
        },
    )


def _get_tool() -> types.Tool:
    return types.Tool(
        name=_GET,
        description="Get a run's status, its latest steps, what it needs of a person, and its result.",
        input_schema=_GET_SCHEMA | _CLOSED,
        annotations=types.ToolAnnotations(read_only_hint=True),
    )


def report(client: Client, id: str) -> dict[str, Any]:
    """How a run stands. It leaves out approvals' ids and commands, which a caller with a shell might use."""
    handle = client.get(id)
    run, steps = handle.info(), [step for step in handle.steps() if step.kind not in MARKERS]
    needs = [] if run.status in ENDED else [need for each in _family(client, run) for need in _needs(client, each)]
    return {name: run[name] for name in ("id", "workflow", "status", "result", "error")} | {
        "needs_person": needs,
        "advice": _advice(run, bool(needs), bool(handle._reconciling(1))),
        "steps": [{"key": step.key, "status": step.status} for step in steps[-_LATEST_STEPS:]],
    }


def _family(client: Client, run: RunInfo) -> list[RunInfo]:
    family = [run]
    for member in family:
        if (room := _MOST_RUNS - len(family)) > 0:
            family += client.runs(_OPEN, parent=member.id, limit=room)
    return family


def _needs(client: Client, run: RunInfo) -> Iterator[dict[str, Any]]:
    if run.status in _OPERATOR:
        yield {"run": run.id, "kind": run.status, "about": _OPERATOR[RunStatus(run.status)], "role": None}
    for approval in client.approvals(run.id):
        about = approval.name if approval.kind == "approval" else approval.question
        need = {"run": run.id, "kind": approval.kind, "about": about, "role": approval.role}
        told = _OF_AN_APPROVAL if approval.kind == "approval" else ()
        yield need | {name: approval[name] for name in (*told, "escalated_to")}


def _advice(run: RunInfo, needs_person: bool, reconciling: bool) -> str:
    if run.status in ENDED:
        return "The run has ended."
    if needs_person:
        return "The run waits for a person, and you cannot decide for them. Tell your user, and call get_run later."
    if reconciling:
        return "The run is finding out whether a step took effect. Call get_run later, and do not start it again."
    if run.waits_for:
        return "The run waits for others of its workflow to end. Call get_run later, and do not start it again."
    if not run.served:
        return "No worker has taken the run yet. Call get_run later, and do not start it again."
    return "The run goes on. Call get_run to follow it, and do not start it again."
