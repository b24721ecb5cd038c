"""Keeps the child processes that run jq, which can neither be interrupted nor limited inside this one."""

import atexit
import json
import os
import signal
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from threading import BoundedSemaphore
from typing import Any

CPU_SECONDS = 5.0
_MEMORY_MIB = 512
_MOST_CHILDREN = 4


class JqFailed(Exception):
    """jq refused a program or its input, or passed a limit."""


class _Child:
    def __init__(self) -> None:
        spec = find_spec("jq")
        if spec is None or spec.origin is None:
            raise JqFailed("the jq package is missing. Run: pip install jq")
        script, packages = Path(__file__).with_name("jq_child.py"), Path(spec.origin).parent
        command = [sys.executable, "-I", "-S", str(script), str(packages), str(_MEMORY_MIB)]
        # In a session of its own, so that Ctrl-C lets a worker finish its steps. It ends when its input does.
        self.process: Any = Popen(
            command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env={}, cwd="/", start_new_session=True
        )

    def ask(self, program: str, text: str | None) -> tuple[bool, str]:
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps([program, text, CPU_SECONDS]).encode() + b"\n")
            self.process.stdin.flush()
        if (line := self.process.stdout.readline()).endswith(b"\n"):
            worked, reply = json.loads(line)
            return worked, reply
        status = self.process.wait()
        if status == -signal.SIGPROF:
            raise JqFailed(f"it was stopped after {CPU_SECONDS:g} s of CPU time. Look for a loop without an end.")
        if status in (-signal.SIGABRT, -signal.SIGSEGV):
            raise JqFailed(f"it was stopped at {_MEMORY_MIB} MiB of memory, or nested too deeply. Make it build less.")
        raise JqFailed(f"jq's process ended with status {status}.")

    def close_pipes(self) -> None:
        # This bypasses the buffers, which after a fork may be locked or hold half of the parent's request.
        self.process.stdin.raw.close()
        self.process.stdout.raw.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.close_pipes()
        _children.discard(self)


_children: set[_Child] = set()
_idle: list[_Child] = []
_room = BoundedSemaphore(_MOST_CHILDREN)


def run(program: str, text: str | None) -> str:
    """The program's outputs for a JSON text, joined by commas. With no text, it is only compiled."""
    with _room:
        child = _take()
        try:
            worked, reply = child.ask(program, text)
        except BaseException:
            child.stop()
            raise
        _idle.append(child)
    if not worked:
        raise JqFailed(reply)
    return reply


def _take() -> _Child:
    with suppress(IndexError):
        while (child := _idle.pop()).process.poll() is not None:
            child.stop()
        return child
    _children.add(child := _Child())
    return child


@atexit.register
def _stop_idle() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().stop()


def _leave_to_parent() -> None:
    global _room
    for child in _children:
        child.close_pipes()
        child.process.returncode = 0  # not this process's to wait for
    _children.clear()
    _idle.clear()
    _room = BoundedSemaphore(_MOST_CHILDREN)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
