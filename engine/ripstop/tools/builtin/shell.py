"""Listed programs, started directly. No shell ever reads a call."""

import os
import re
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any, Unpack

from ripstop import redaction
from ripstop.base.durations import Duration
from ripstop.errors import InvalidValue, NotDone, UsageError
from ripstop.kernel.signatures import Arguments
from ripstop.tools.builtin import programs
from ripstop.tools.builtin.options import Names, Size, flag, names, size
from ripstop.tools.failures import ToolRefused
from ripstop.tools.toolkit import Toolkit, ToolkitOptions, tool

_ALWAYS_PASSED = ("PATH", "LANG", "TZ")
# This pattern only warns the author of `allow=`. The list itself is the guard.
_RUNS_OTHERS = re.compile(
    r"((a|ba|c|da|fi|k|pw|s|tc|z)?sh|busybox|i?python|pypy|perl|ruby|php|lua|node(js)?|deno|bun|java|rscript|[gmn]?awk"
    r"|sed|env|find|xargs|parallel|make|npm|npx|uvx?|pipx?|docker|podman|sudo|su|doas|pkexec|runuser|chroot|nsenter"
    r"|unshare|nice|ionice|nohup|setsid|stdbuf|flock|time|timeout|watch|script|strace|gdb|vim?)[\d.]*"
)


class Shell(Toolkit):
    """A program runs with the worker's rights, and its arguments are not restricted."""

    def __init__(
        self,
        name: str = "shell",
        *,
        allow: Names,
        cwd: str | Path | None = None,
        env_pass: Names = (),
        allow_interpreters: bool = False,
        max_output: Size = "64k",
        timeout: Duration = "15s",
        **options: Unpack[ToolkitOptions],
    ) -> None:
        self._allowed, self._cwd, self._passed = names(allow), cwd, names(env_pass)
        self._max_output = size(max_output, f"max_output= of {name}")
        interpreters = flag(allow_interpreters, f"allow_interpreters= of {name}")
        if not self._allowed:
            raise UsageError(f'allow= of {name} is empty. List the programs that may run, such as ["ls", "wc"].')
        for program in self._allowed:
            if not re.fullmatch(r"/[^\0]+|[\w.+-]+", program):
                raise UsageError(
                    f"allow= of {name} has {program!r}. Give a program's name or absolute path, "
                    "with no arguments or wildcards."
                )
            if not interpreters and _RUNS_OTHERS.fullmatch(Path(program).name.lower()):
                raise UsageError(
                    f"allow= of {name} has {program!r}, which can run any other program. "
                    "Remove it, or pass allow_interpreters=True."
                )
        super().__init__(name, timeout, **options)

    def _about(self) -> str:
        return f"Allowed programs: {', '.join(self._allowed)}. A program is stopped after {self.timeout:g} seconds."

    def _refuse(self, method: str, arguments: Arguments) -> None:
        if arguments["program"] not in self._allowed:
            raise InvalidValue(
                f"{arguments['program'][:100]!r} is not an allowed program. Give exactly one of "
                f"{', '.join(self._allowed)}, and put its arguments in args."
            )

    @tool("{}", "once", repeatable=True)
    def run(self, program: str, args: tuple[str, ...] = ()) -> dict[str, Any]:
        """Run a program. There is no shell: pipes, wildcards, quotes and variables reach it as plain text."""
        environment = {name: os.environ[name] for name in (*_ALWAYS_PASSED, *self._passed) if name in os.environ}
        redaction.register_environment(environment)
        # A relative entry would find a file that the agent has written, under a listed name.
        environment["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
        if (found := shutil.which(program, path=environment["PATH"])) is None:
            raise NotDone(f"{program} is allowed, but it is not installed on this worker.")
        if any("\0" in argument for argument in args):
            raise ToolRefused("An argument holds a NUL character, which no program can be given.")
        try:
            finished = programs.run(
                [found, *args],
                cwd=self._cwd and os.path.expanduser(self._cwd),
                env=environment,
                timeout=self.timeout,
                max_output=self._max_output,
            )
        except OSError as error:
            raise NotDone(f"{program} could not be started: {error}.") from None
        return asdict(finished)
