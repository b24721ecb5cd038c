"""Asks the person at the terminal for a decision, while anyone else may still make it first, or for a result."""

import os
import select
import sys
import termios
from collections.abc import Callable
from typing import Any

from ripstop.base.typed.descriptions import describe, description_of, own_title
from ripstop.base.typed.schemas import Schema
from ripstop.cli import requests, values
from ripstop.cli.folding import folded
from ripstop.cli.output import tell
from ripstop.cli.text import name
from ripstop.client import ApprovalInfo, Client, reviews
from ripstop.client.connection import person
from ripstop.client.input_validation import fit
from ripstop.errors import Conflict, Expired, InvalidValue
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec

_LOOK_EVERY = 0.25
_LEFT_OUT = object()
_YES, _NO = ("y", "yes"), ("", "n", "no")


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def agrees(question: str) -> bool:
    return choice(f"{question} [y/N] ") in _YES


def choice(prompt: str) -> str:
    """The reply in lower case. Ctrl-D gives an empty one."""
    print(prompt, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower()


def ask(client: Client, approval: ApprovalInfo, by: str | None) -> None:
    """Returns once this person has decided, or the request has closed or changed. It may then still be open.

    Raises EOFError if the person leaves it with Ctrl-D.
    """
    for line in ["", *requests.lines(approval)]:
        tell(line)
    prompt = "Approve? [y/N] " if approval.kind == "approval" else "Answer: "
    while (reply := _read_line(prompt, lambda: _stands(approval, client.approval(approval.id)))) is not None:
        try:
            _decide(client, approval, reply, person(by))
        except InvalidValue as refusal:
            _tell(str(refusal))
        except (Conflict, Expired) as too_late:
            return _drop_typing(str(too_late))
        else:
            remains = requests.what_remains(reviews.approval_after_review(client, approval.id))
            return tell(remains) if remains else None
    now = client.approval(approval.id)
    if decision := now.decision if "by" in (now.decision or {}) else None:
        return _drop_typing(f"Meanwhile, {name(decision['by'])} chose to {decision['decision']}.")
    return _drop_typing("Meanwhile, the call has changed." if now.open else "It has closed.")


def ask_for_result(step: StepRow, schema: Schema) -> Any:
    """Asks for each member of an object, or else for the whole. Raises EOFError at Ctrl-D."""
    edit = (codec.loads(step.decision) or {}).get("edit") or {}
    _tell(f"What did {name(step.name)} return? (step {name(step.key)} of run {name(step.run_id)})")
    for line in requests.arguments(codec.loads(step.input) | edit):
        tell(line)
    while True:
        try:
            result = _read_members(schema) if schema.get("properties") else _read_value("The result", schema, schema)
            fit(result, schema, "The result")
        except InvalidValue as refusal:
            _tell(str(refusal))
        else:
            return result


def _read_members(schema: Schema) -> dict[str, Any]:
    found = {
        member: _read_value(own_title(member, part) or member, part, schema, member in schema.get("required", ()))
        for member, part in schema["properties"].items()
    }
    return {member: value for member, value in found.items() if value is not _LEFT_OUT}


def _read_value(label: str, schema: Schema, root: Schema, required: bool = True) -> Any:
    _tell(f"{label} is {describe(schema, root)}{'' if required else ', or left empty'}. {description_of(schema)}")
    while not (text := _read_line("> ", lambda: True) or "").strip():
        if not required:
            return _LEFT_OUT
    return values.read(text, schema, label, root)


def _stands(shown: ApprovalInfo, now: ApprovalInfo) -> bool:
    return now.open and now.revision == shown.revision


def _tell(line: str) -> None:
    for row in folded(line.rstrip()):
        tell(row)


def _drop_typing(why: str) -> None:
    """What was being typed for this decision must not be taken for the next one."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    _tell(why)


def _decide(client: Client, approval: ApprovalInfo, reply: str, by: str) -> None:
    if approval.kind == "question":
        client.answer(approval.id, values.read_answer(reply, approval), by=by)
    elif reply.strip().lower() in _YES:
        client.approve(approval.id, by=by, revision=approval.revision)
    elif reply.strip().lower() in _NO:
        client.reject(approval.id, by=by, revision=approval.revision)
    else:
        raise InvalidValue("Type y to approve or n to reject, or Ctrl-D to decide later.")


def _read_line(prompt: str, is_wanted: Callable[[], bool]) -> str | None:
    """The next line typed, or None once it is no longer wanted."""
    print(prompt, end="", file=sys.stderr, flush=True)
    typed = b""
    while not typed.endswith(b"\n"):
        if select.select([sys.stdin], [], [], _LOOK_EVERY)[0]:
            # Unbuffered: select cannot see a line that waits in Python's buffer.
            if not (chunk := os.read(sys.stdin.fileno(), 4096)):
                tell("")
                raise EOFError
            typed += chunk
        elif not is_wanted():
            tell("")
            return None
    return os.fsdecode(typed).rstrip("\r\n")
