"""Turns a command's NAME=VALUE options and answers into values."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import PydanticUserError

from ripstop.base.typed.schemas import Schema
from ripstop.base.typed.values import Typed, read_for_worker
from ripstop.base.typed.values import read as read
from ripstop.client import ApprovalInfo
from ripstop.client.connection import person
from ripstop.client.starting import StartOptions
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel.signatures import Signature
from ripstop.kernel.states import check_priority


def pairs(written: Iterable[str], option: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    for pair in written:
        name, equals, text = pair.partition("=")
        if not equals or not (name := name.strip()):
            raise UsageError(f"{option} takes NAME=VALUE, and got {pair!r:.80}.")
        if texts.setdefault(name, text) != text:
            raise UsageError(f"{option} gives two values for {name}. Keep one.")
    return texts


def read_answer(text: str, approval: ApprovalInfo) -> Any:
    """The top-up of a budget with one limit may be a bare amount."""
    limits = (approval.schema or {}).get("properties", {}) if approval.kind != "question" else {}
    if len(limits) == 1 and not text.lstrip().startswith("{"):
        return read_members(dict.fromkeys(limits, text), approval.schema)
    return read(text, approval.schema, "The answer")


def read_members(texts: Mapping[str, str], schema: Schema | None) -> dict[str, Any]:
    """Members of the object that `schema` describes."""
    properties = (schema or {}).get("properties", {})
    return {name: read(text, properties.get(name), name, schema) for name, text in texts.items()}


def read_inputs(texts: Mapping[str, str], signature: Signature) -> dict[str, Any]:
    """A workflow's inputs as JSON values, if they are valid."""
    plain: dict[str, Any] = {}
    for name, text in texts.items():
        try:
            schema = signature.schema([name])
        except (InvalidValue, PydanticUserError):  # an unknown name, which is refused below, or a type with no schema
            schema = None
        plain |= read_members({name: text}, schema)
    signature.admit(plain)
    return plain  # as they were typed, since the worker's validators must be the only ones to change them


def read_unknown_inputs(written: Iterable[str] | None) -> dict[str, Any]:
    """Each `--input`, for a workflow whose code is not at hand."""
    texts = pairs(written or (), "--input")
    return {name: Typed(text, read_for_worker(text, f"Input {name}")) for name, text in texts.items()}


def start_options(
    id: str | None,
    queue: str | None,
    priority: str | None,
    delay: str | None,
    deadline: str | None,
    labels: Iterable[str] | None,
    user: str | None,
    by: str | None,
) -> StartOptions:
    named_queue = None if queue is None else queue.strip()
    return StartOptions(
        id=id,
        queue=named_queue,
        priority=check_priority(priority),
        delay=delay,
        deadline=deadline,
        labels=pairs(labels or (), "--label"),
        user=user,
        by=person(by),
    )
