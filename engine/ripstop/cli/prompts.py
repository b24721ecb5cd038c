"""Asks the person at the terminal for a decision, while anyone else may still make it first."""

import os
import select
import sys
import termios

from ripstop.cli import values, wording
from ripstop.cli.output import tell
from ripstop.client import ApprovalInfo, Client
from ripstop.client.connection import person
from ripstop.errors import Conflict, Expired, InvalidValue

_LOOK_EVERY = 0.25
_YES, _NO = ("y", "yes"), ("", "n", "no")


def ask(client: Client, approval: ApprovalInfo, by: str | None) -> None:
    """Returns once the approval is closed, by anyone. Raises EOFError if the person leaves it open with Ctrl-D."""
    decider = person(by)
    for line in ["", *wording.request(approval)]:
        tell(line)
    prompt = "Approve? [y/N] " if approval.kind == "approval" else "Answer: "
    while (reply := _read_line(prompt, client, approval)) is not None:
        try:
            return _decide(client, approval, reply, decider)
        except InvalidValue as refusal:
            tell(str(refusal))
        except (Conflict, Expired) as too_late:
            return tell(str(too_late))
    # What was being typed for this decision must not be taken for the next one.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    decision = client.approval(approval.id).decision or {}
    return tell(
        f"Meanwhile, {decision['by']} chose to {decision['decision']}." if "by" in decision else "It has closed."
    )


def _decide(client: Client, approval: ApprovalInfo, reply: str, by: str) -> None:
    if approval.kind == "question":
        client.answer(approval.id, values.read_answer(reply, approval), by=by)
    elif reply.strip().lower() in _YES:
        client.approve(approval.id, by=by)
    elif reply.strip().lower() in _NO:
        client.reject(approval.id, by=by)
    else:
        raise InvalidValue("Type y to approve or n to reject, or Ctrl-D to decide later.")


def _read_line(prompt: str, client: Client, approval: ApprovalInfo) -> str | None:
    """The next line typed, or None if the approval closes first."""
    print(prompt, end="", file=sys.stderr, flush=True)
    typed = b""
    while not typed.endswith(b"\n"):
        if select.select([sys.stdin], [], [], _LOOK_EVERY)[0]:
            # Unbuffered: select cannot see a line that waits in Python's buffer.
            if not (chunk := os.read(sys.stdin.fileno(), 4096)):
                tell("")
                raise EOFError
            typed += chunk
        elif not client.approval(approval.id).open:
            tell("")
            return None
    return os.fsdecode(typed).rstrip("\r\n")
