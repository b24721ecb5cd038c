"""Real ripstop processes, with their output in files."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from tests.support.waiting import wait_until

Environment = Mapping[str, str] | None
Launch = type[subprocess.Popen]


# A shell starts background jobs with SIGINT ignored. Children would inherit that, but they inherit no handler.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda *_: None)


class Process:
    """A Python process in a process group of its own. `env` is added to this process's environment."""

    def __init__(self, arguments: list[str], log: Path, env: Environment, cwd: Path | None, launch: Launch) -> None:
        self.log = log
        with log.open("wb") as output:
            self.popen = launch(
                [sys.executable, *arguments],
                env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def alive(self) -> bool:
        return self.popen.poll() is None

    def wait_for(self, word: str, timeout: float = 60) -> str:
        """The first line of output that holds `word`. Fails, showing the output, if none comes."""
        line = re.compile(rf"^.*(?<!\w){re.escape(word)}(?!\w).*$", re.MULTILINE)
        with suppress(TimeoutError):
            wait_until(lambda: not self.alive() or line.search(self.output()), timeout)
        if found := line.search(self.output()):
            return found[0]
        raise AssertionError(f"No {word!r} from {self.popen.args} (exit code {self.popen.poll()}):\n{self.output()}")

    def wait(self, timeout: float = 60) -> int:
        return self.popen.wait(timeout)

    def send(self, number: signal.Signals) -> None:
        self.popen.send_signal(number)

    def kill(self) -> None:
        """SIGKILL."""
        self.popen.kill()
        self.wait()

    def terminate(self, timeout: float = 60) -> int:
        """SIGTERM. Gives the exit code."""
        self.popen.terminate()
        return self.wait(timeout)

    def stop(self) -> None:
        """SIGSTOP: frozen until `resume`."""
        self.send(signal.SIGSTOP)

    def resume(self) -> None:
        self.send(signal.SIGCONT)

    def close(self) -> None:
        """End the process and the children that it left."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


class Processes:
    """Starts processes, logging into `folder`, and ends them all when closed."""

    def __init__(self, folder: Path, launch: Launch = subprocess.Popen) -> None:
        self.folder, self.launch = folder, launch
        self.started: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def python(self, *arguments: object, env: Environment = None, cwd: Path | None = None) -> Process:
        """Start `python ARGUMENTS`."""
        log = self.folder / f"process-{len(self.started) + 1}.log"
        self.started.append(process := Process([str(argument) for argument in arguments], log, env, cwd, self.launch))
        return process

    def start(
        self, *arguments: object, env: Environment = None, cwd: Path | None = None, ready: bool = True
    ) -> Process:
        """Start `ripstop ARGUMENTS` and, unless `ready` is false, wait for its line with "ready"."""
        process = self.python("-m", "ripstop", *arguments, env=env, cwd=cwd)
        if ready:
            process.wait_for("ready")
        return process

    def worker(self, *arguments: object, env: Environment = None, ready: bool = True) -> Process:
        return self.start("worker", *arguments, env=env, ready=ready)

    def serve(self, *arguments: object, env: Environment = None, ready: bool = True) -> Process:
        return self.start("serve", *arguments, env=env, ready=ready)

    def close(self) -> None:
        for process in self.started:
            process.close()
