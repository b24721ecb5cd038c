"""Runs a program to its end or its deadline, in bounded memory."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_CHUNK = 65_536
_POLL = 0.05
_DRAIN = 1.0  # a process that left the group may hold a pipe open for ever


@dataclass(frozen=True, slots=True)
class Finished:
    """`exit_code` is minus the signal, if one ended the program. `cut` says that some output is left out."""

    exit_code: int
    stdout: str
    stderr: str
    cut: bool
    timed_out: bool


class _Output:
    """The start and the end of a stream: a program's verdict usually comes last."""

    def __init__(self, most: int) -> None:
        self._most, self._kept, self.dropped = most, bytearray(), 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - self._most) > 0:
            del self._kept[self._most // 2 : self._most // 2 + excess]
            self.dropped += excess

    def text(self) -> str:
        gap = f"\n[{self.dropped:,} bytes left out]\n".encode() if self.dropped else b""
        whole = self._kept[: self._most // 2] + gap + self._kept[self._most // 2 :]
        return whole.decode(errors="replace").replace("\0", "\ufffd")


def run(
    argv: Sequence[str],
    *,
    cwd: str | Path | None,
    env: Mapping[str, str],
    timeout: float,
    max_output: int,
    stdin: str | bytes | None = None,
) -> Finished:
    """Keeps `max_output` bytes of each stream, and ends what the program started. OSError means it never ran."""
    pending = stdin.encode() if isinstance(stdin, str) else stdin or b""
    stdout, stderr = _Output(max_output), _Output(max_output)
    with (
        selectors.DefaultSelector() as pipes,
        subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE if pending else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        ) as process,
    ):
        try:
            assert process.stdout and process.stderr
            pipes.register(process.stdout, selectors.EVENT_READ, stdout)
            pipes.register(process.stderr, selectors.EVENT_READ, stderr)
            if process.stdin:
                os.set_blocking(process.stdin.fileno(), False)
                pipes.register(process.stdin, selectors.EVENT_WRITE, memoryview(pending))
            deadline = time.monotonic() + timeout
            while pipes.get_map() and process.poll() is None and time.monotonic() < deadline:
                _exchange(pipes, process)
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            timed_out = process.returncode is None
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
                os.killpg(process.pid, signal.SIGKILL)
        deadline = time.monotonic() + _DRAIN
        while pipes.get_map() and time.monotonic() < deadline:
            _exchange(pipes, process)
    return Finished(process.returncode, stdout.text(), stderr.text(), bool(stdout.dropped or stderr.dropped), timed_out)


def _exchange(pipes: selectors.BaseSelector, process: "subprocess.Popen[bytes]") -> None:
    for pipe, _ in pipes.select(_POLL):
        if isinstance(pipe.data, _Output):
            if chunk := os.read(pipe.fd, _CHUNK):
                pipe.data.add(chunk)
            else:
                pipes.unregister(pipe.fileobj)
            continue
        try:
            rest = pipe.data[os.write(pipe.fd, pipe.data[:_CHUNK]) :]
        except BlockingIOError:
            continue
        except BrokenPipeError:
            rest = b""
        if rest:
            pipes.modify(pipe.fileobj, selectors.EVENT_WRITE, rest)
        elif process.stdin:
            pipes.unregister(pipe.fileobj)
            process.stdin.close()
