"""A Python interpreter in a sandbox, with a folder of files for each run."""

import os
import sys
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

from ripstop.base.durations import Duration, seconds
from ripstop.errors import InvalidValue, NotDone, UsageError
from ripstop.kernel.current import RunIdentity, current_step
from ripstop.kernel.signatures import Arguments
from ripstop.tools.builtin.options import Size, size
from ripstop.tools.builtin.sandbox.bubblewrap import Environment, Limits, Sandbox
from ripstop.tools.builtin.sandbox.folder import RunFolder
from ripstop.tools.source import Tool
from ripstop.tools.toolkit import Toolkit, ToolkitOptions, tool

Location = str | os.PathLike[str]

_MOST_MEMORY = 2**40
_RIGHT_TO_LEFT = (
    "Write right-to-left text as it is typed. In a PDF it needs set_text_shaping(True), and the font at "
    "matplotlib.font_manager.findfont('DejaVu Sans')."
)


class Python(Toolkit):
    """Runs a model's code under bubblewrap, after approval unless it is `unattended`.

    `environment` is a virtual environment's folder or an interpreter; by default the worker's own. `inputs` are files
    and folders that the code may read. Each run's files go to a folder of its own under `output`.
    """

    def __init__(
        self,
        name: str = "python",
        *,
        environment: Location | None = None,
        inputs: Sequence[Location] | Location = (),
        output: Location = "output",
        timeout: Duration = "60s",
        max_memory: Size = "1g",
        max_disk: Size = "100m",
        max_processes: int = 32,
        max_output: Size = "16k",
        **options: Unpack[ToolkitOptions],
    ) -> None:
        if type(max_processes) is not int or max_processes < 1:
            raise UsageError(f"max_processes= of {name} is {max_processes!r}. Write a whole number, 1 or more.")
        self._limits = Limits(
            seconds=seconds(timeout, f"timeout= of {name}"),
            memory=size(max_memory, f"max_memory= of {name}", _MOST_MEMORY),
            disk=size(max_disk, f"max_disk= of {name}"),
            processes=max_processes,
            output=size(max_output, f"max_output= of {name}"),
        )
        self._interpreter, self._output = _absolute(environment or sys.executable), _absolute(output)
        self._inputs: dict[str, Path] = {}
        for path in map(_absolute, [inputs] if isinstance(inputs, str | os.PathLike) else inputs):
            if self._inputs.setdefault(path.name, path) != path:
                raise UsageError(f"inputs= of {name} has two called {path.name}. Rename one, or give their folders.")
            if self._output.resolve().is_relative_to(path.resolve()):
                raise UsageError(
                    f"inputs= of {name} has {path}, which holds output=, so runs would see each other's files. "
                    "Put output= elsewhere."
                )
        super().__init__(name, timeout, **options)

    def discover(self) -> list[Tool]:
        _ = self._sandbox  # so that a worker with no sandbox refuses before a model is paid or a person is asked
        return super().discover()

    @tool("{}", "idempotent", repeatable=True)
    def execute(self, code: str) -> dict[str, Any]:
        """Run a Python program, and get what it prints.

        Each call is a new process with no network, and cannot install packages. Files that it saves in its working
        folder go to the user, and later calls find them there.
        """
        sandbox, step = self._sandbox, current_step()
        folder = RunFolder(self._output, step.run, step.store(RunIdentity), self._limits.disk)
        with tempfile.TemporaryDirectory(prefix="ripstop-") as scratch:
            before, after = Path(scratch, "before.tar"), Path(scratch, "after.tar")
            folder.pack(before)
            finished = sandbox.run(code, before, after)
            files, problems = folder.update(after)
        result = {"exit_code": finished.exit_code, "files": files, "problems": problems}
        return result | {"stdout": finished.stdout, "stderr": finished.stderr}

    @cached_property
    def _sandbox(self) -> Sandbox:
        if missing := [path for path in self._inputs.values() if not (path.is_file() or path.is_dir())]:
            raise NotDone(f"inputs= of {self.name} has {missing[0]}, which is no file or folder.")
        return Sandbox.tried(Environment.of(self._interpreter), self._inputs, self._limits)

    def _about(self) -> str:
        about = [f"It may take {self._limits.seconds:g} seconds."]
        if self._inputs:
            about.append(f"It can read {', '.join(f'/input/{name}' for name in self._inputs)}.")
        if packages := self._sandbox.environment.packages:
            about.append(f"It can import {', '.join(packages)}.")
        if {"fpdf", "matplotlib"} <= set(packages):
            about.append(_RIGHT_TO_LEFT)
        return " ".join(about)

    def _refuse(self, method: str, arguments: Arguments) -> None:
        if not arguments["code"].strip():
            raise InvalidValue("The code is empty.")


def _absolute(location: Location) -> Path:
    return Path(os.path.abspath(os.path.expanduser(location)))  # a link stays: it is what makes a virtual environment
