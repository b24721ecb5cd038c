"""The demo's processes, in a temporary folder that holds their journal, their logs and the bank's ledger."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ripstop import RipstopError

PATIENCE = 300.0  # seconds in which nothing at all happens before the demo gives up
POLL = 0.05

_RIPSTOP = [sys.executable, "-m", "ripstop"]


class DemoFailed(RipstopError):
    """The demo did not show what it set out to."""


class Process:
    """`ripstop ARGUMENTS`, with its output in a file."""

    def __init__(self, arguments: tuple[str, ...], log: Path, env: Mapping[str, str]) -> None:
        self._command, self._log = arguments[0], log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                [*_RIPSTOP, *arguments], cwd=log.parent, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def ready(self) -> str:
        """Wait for the line that says "ready", and give it."""
        deadline = time.monotonic() + PATIENCE
        while not (line := re.search(r"^.*\bready\b.*\n", self._output(), re.MULTILINE)):
            if self.popen.poll() is not None or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(POLL)
        return line[0]

    def failure(self, what: str) -> DemoFailed:
        last_line = self._output().strip().rpartition("\n")[2]
        return DemoFailed(f"ripstop {self._command} {what}: {last_line or 'it printed nothing.'}")

    def close(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def _output(self) -> str:
        return self._log.read_text(errors="replace")


class Stage:
    def __init__(self, folder: Path, settings: Mapping[str, str], cleanup: ExitStack) -> None:
        self.folder, self._cleanup = folder, cleanup
        self.database_url = f"sqlite:///{folder / 'journal.db'}"
        self._started = 0
        self._env = {
            **os.environ,
            **settings,
            "RIPSTOP_DATABASE_URL": self.database_url,
            "PYTHONUNBUFFERED": "1",
            "no_proxy": ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy", os.environ.get("NO_PROXY"))])),
        }

    def start(self, *arguments: str) -> Process:
        """Start a command that runs until the demo ends."""
        self._started += 1
        process = Process(arguments, self.folder / f"{arguments[0]}-{self._started}.log", self._env)
        self._cleanup.callback(process.close)
        return process

    def run(self, *arguments: str, shown: bool = False) -> str:
        """Run a command to its end. Gives its output, unless that is `shown` to the viewer."""
        done = subprocess.run(
            [*_RIPSTOP, *arguments],
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=None if shown else subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        if done.returncode and done.stderr:
            raise DemoFailed(f"ripstop {arguments[0]} failed: {done.stderr.strip()}")
        return (done.stdout or "").strip()


@contextmanager
def set_stage(settings: Mapping[str, str]) -> Iterator[Stage]:
    """A stage that no setting of the user's reaches. Ctrl-C and SIGTERM clear it too."""
    for name in [name for name in os.environ if name.startswith("RIPSTOP_")]:
        del os.environ[name]
    with ExitStack() as cleanup:
        for number in (signal.SIGTERM, signal.SIGHUP):
            cleanup.callback(signal.signal, number, signal.signal(number, lambda number, _: sys.exit(128 + number)))
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ripstop-demo-"))
        yield Stage(Path(folder), settings, cleanup)
