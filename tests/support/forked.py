"""Real Python processes that skip their imports, which take 2 s, or 8 s with LiteLLM.

Each is forked from a server that has done the imports. It has its own id, session, environment, folder and streams,
takes signals, and exits as any other does. A test of what is imported, of how Python starts or of the hash seed
uses `subprocess` instead.
"""

import atexit
import functools
import json
import os
import select
import socket
import subprocess
import sys
from pathlib import Path

_FIRST_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("RIPSTOP_")}
_NUMBER_BYTES = 16


class Forked(subprocess.Popen):
    """A Popen that forks `python -m ...` and `python -c ...`, and starts anything else in the usual way."""

    _channel = None

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        environment = dict(os.environ if env is None else env)
        if preexec_fn or pass_fds or not _can_fork(args, environment):
            return super()._execute_child(args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest)
        pipes = rest[3:9]
        streams = [number if given == -1 else given for number, given in enumerate([pipes[0], pipes[3], pipes[5]])]
        server = _server(litellm=any(name.endswith("_API_BASE") for name in environment))
        self._channel, far_end = socket.socketpair()
        with far_end:
            socket.send_fds(server, [b"+"], [far_end.fileno(), *streams])
        self._close_pipe_fds(*pipes)
        request = {"arguments": args[1:], "env": environment, "cwd": os.path.abspath(cwd or ".")}
        self._channel.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        self.pid = self._number()

    def poll(self):
        return super().poll() if self._channel is None else self._ended(0)

    def wait(self, timeout=None):
        if self._channel is None:
            return super().wait(timeout)
        if self._ended(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def _ended(self, timeout):
        if self.returncode is None:
            watch = select.poll()
            watch.register(self._channel, select.POLLIN)
            if watch.poll(None if timeout is None else max(timeout, 0) * 1000):
                self.returncode = self._number()
                self._channel.close()
        return self.returncode

    def _number(self):
        if not (digits := self._channel.recv(_NUMBER_BYTES, socket.MSG_WAITALL)):
            raise RuntimeError("The fork server ended. Run tests/support/fork_server.py to see why.")
        return int(digits)


def run(command, *, input=None, timeout=90, **options):
    """As `subprocess.run` with `capture_output` and `text`, and no terminal."""
    stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
    with Forked(command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            stdout, stderr = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def _can_fork(command, environment):
    return (
        sys.platform == "linux"  # on macOS a fork without an exec is unsafe
        and os.environ.get("RIPSTOP_TEST_COLD") != "1"
        and command[:2] in ([sys.executable, "-m"], [sys.executable, "-c"])
        and _read_at_start(environment) == _read_at_start(_FIRST_ENVIRONMENT)
    )


def _read_at_start(environment):
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(("PYTHON", "LANG", "LC_")) and name != "PYTHONUNBUFFERED"
    }


@functools.cache
def _server(litellm):
    """Only a process that is told where a model is gets LiteLLM."""
    requests, far_end = socket.socketpair()
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), *["--litellm"] * litellm]
    with far_end:
        server = subprocess.Popen(
            command,
            stdin=far_end,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=_FIRST_ENVIRONMENT,
            start_new_session=True,
        )
    atexit.register(server.wait)
    atexit.register(server.kill)
    atexit.register(requests.close)
    return requests
