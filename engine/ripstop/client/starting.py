"""Checks a request to start a run."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypedDict

from ripstop.base.durations import Duration, seconds
from ripstop.client.connection import Connection
from ripstop.errors import InvalidValue, suggestion
from ripstop.journal.lifecycle.runs import NewRun
from ripstop.kernel.names import check_label, check_labels, check_name
from ripstop.kernel.records import DEFAULT_QUEUE
from ripstop.kernel.signatures import pack_unchecked
from ripstop.kernel.states import check_priority
from ripstop.kernel.workflows import OVERRIDES, Workflow, check_inputs
from ripstop.runtime.telemetry.tracing import current_traceparent


class StartOptions(TypedDict, total=False):
    id: str | None
    user: str | None  # who it is for
    by: str | None  # who starts it; over HTTP, neither of the two may decide in it
    queue: str | None  # of the run, and of its steps that name none
    priority: str | None  # "high", "normal" or "low"; its children inherit it
    delay: Duration | None
    deadline: Duration | None  # counted from the end of the delay
    labels: Mapping[str, str] | None
    stream: bool


def new_run(
    connection: Connection, workflow: Workflow[Any] | str, inputs: Mapping[str, Any] | None, options: StartOptions
) -> NewRun:
    if unknown := options.keys() - StartOptions.__annotations__.keys():
        raise InvalidValue(
            f"start has no option {min(unknown)!r}. {suggestion(min(unknown), StartOptions.__annotations__)}"
        )
    name, version = (workflow.name, workflow.version) if isinstance(workflow, Workflow) else (workflow, 0)
    queue, deadline, user, by = options.get("queue"), options.get("deadline"), options.get("user"), options.get("by")
    inputs = check_inputs(inputs)
    return NewRun(
        workflow=check_name(name, "A workflow's name"),
        id=run_id(options.get("id"), name),
        inputs=pack_unchecked(inputs, f"The input of {name}", connection.settings.max_payload),
        version=version,
        tenant=connection.tenant or "",
        queue=DEFAULT_QUEUE if queue is None else check_name(queue, "queue"),
        delay=seconds(options.get("delay") or 0, "delay"),
        deadline=None if deadline is None else seconds(deadline, "deadline"),
        labels=check_labels(options.get("labels") or {}),
        priority=check_priority(options.get("priority")),
        user_id=_agents_user(inputs) if user is None else check_label(user, "user"),
        started_by=None if by is None else check_label(by, "by"),
        trace=current_traceparent(),
    )


def _agents_user(inputs: Mapping[str, Any]) -> str | None:
    """The user that an agent is given. A client may know only a name, so it tells an agent by its inputs.

    Its tool calls record their user themselves. This covers the run's top-ups, which belong to no conversation.
    """
    if inputs.keys() - {"session", OVERRIDES} == {"prompt", "user"}:
        with suppress(InvalidValue):  # the workflow's own signature judges it
            return check_label(inputs["user"], "user")
    return None


def run_id(given: str | None, stem: str) -> str:
    return f"{stem:.100}-{secrets.token_hex(8)}" if given is None else check_label(given, "A run's id")
