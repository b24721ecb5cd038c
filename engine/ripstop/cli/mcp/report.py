"""How a run stands, for another agent. It has no approval's id or command, which a caller with a shell might use."""

from collections.abc import Iterator
from typing import Any

from ripstop.client import Client, RunInfo
from ripstop.kernel.records import MARKERS
from ripstop.kernel.states import ENDED, RunStatus

_LATEST_STEPS = 20
_MOST_RUNS = 100  # of a run and its open descendants
_OPEN = [status for status in RunStatus if status not in ENDED]
_OPERATOR = {
    RunStatus.IN_DOUBT: "An operator must find out whether a step took effect.",
    RunStatus.STUCK: "An operator must deploy code that matches the run.",
}


def report(client: Client, id: str) -> dict[str, Any]:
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
        yield {"run": run.id, "kind": approval.kind, "about": about, "role": approval.role}


def _advice(run: RunInfo, needs_person: bool, reconciling: bool) -> str:
    if run.status in ENDED:
        return "The run has ended."
    if needs_person:
        return "The run waits for a person, and you cannot decide for them. Tell your user, and call get_run later."
    if reconciling:
        return "The run is finding out whether a step took effect. Call get_run later, and do not start it again."
    if not run.served:
        return "No worker has taken the run yet. Call get_run later, and do not start it again."
    return "The run goes on. Call get_run to follow it, and do not start it again."
