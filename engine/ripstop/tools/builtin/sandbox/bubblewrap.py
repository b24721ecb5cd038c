"""Finds the files that an interpreter needs, and starts it under bubblewrap."""

import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from ripstop.errors import NotDone
from ripstop.tools.builtin import programs
from ripstop.tools.builtin.sandbox.folder import MOST_FILES

_WORTH_NAMING = ["numpy", "pandas", "scipy", "matplotlib", "PIL", "fpdf", "pypdf", "docx", "pptx", "openpyxl"]
_QUESTION = f"""
import importlib.util, json, sys
packages = [name for name in {_WORTH_NAMING} if importlib.util.find_spec(name)]
print(json.dumps([sys.executable, sys.prefix, sys.base_prefix, packages]))
"""
# Not all of /usr, where images keep applications and their settings.
_SYSTEM = [
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache", "/etc/alternatives"),
    *("/etc/fonts", "/usr/share/fontconfig", "/usr/share/fonts", "/usr/share/zoneinfo"),
]
_COPYING = 30.0  # seconds, for the files to go in and out
_NOBODY = "65534"
_ISOLATION = [
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--hostname", "sandbox"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--proc", "/proc", "--dev", "/dev"),
]
_VARIABLES = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "MPLBACKEND": "Agg",
    "PYTHONPATH": "/output",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",  # so that a program that is stopped has told how far it got
    "PYTHONUTF8": "1",
    # A thread for each core would use up the limits on a large machine.
    "MALLOC_ARENA_MAX": "2",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True, slots=True)
class Environment:
    """`executable` is the name by which it is started, often a link to `binary`."""

    executable: Path
    binary: Path
    paths: list[Path]
    packages: list[str]

    @classmethod
    def of(cls, location: Path) -> Self:
        """Asks the interpreter itself, so that any layout of links works."""
        interpreter = location / "bin" / "python" if location.is_dir() else location
        try:
            argv = [str(interpreter), "-I", "-c", _QUESTION]
            answer = programs.run(argv, cwd=None, env=os.environ, timeout=30, max_output=65_536)
            executable, prefix, base, packages = json.loads(answer.stdout.splitlines()[-1])
        except (OSError, ValueError, TypeError, IndexError):
            raise NotDone(
                f"environment= is {location}, where no Python 3 runs. Give a virtual environment or an interpreter."
            ) from None
        binary = Path(executable).resolve()
        # Only their libraries: a prefix may be a project's folder, or ~/.local.
        prefixes = [Path(prefix), Path(base), Path(base).resolve()]
        wanted = [*map(Path, _SYSTEM), *(each / part for each in prefixes for part in ("lib", "lib64", "pyvenv.cfg"))]
        paths = [path for path in dict.fromkeys([*wanted, binary]) if path.exists()]
        return cls(Path(executable), binary, paths, packages)


@dataclass(frozen=True, slots=True)
class Limits:
    seconds: float
    memory: int
    disk: int
    processes: int
    output: int
    files: int = MOST_FILES


@dataclass(frozen=True, slots=True)
class _Mount:
    source: Path
    target: Path | str
    option: str = "--ro-bind"


@dataclass(frozen=True, slots=True)
class Sandbox:
    environment: Environment
    inputs: Mapping[str, Path]
    limits: Limits

    @classmethod
    def tried(cls, environment: Environment, inputs: Mapping[str, Path], limits: Limits) -> Self:
        """A sandbox that has been seen to start here. Raises NotDone."""
        with tempfile.TemporaryDirectory(prefix="ripstop-") as scratch:
            before, after = Path(scratch, "before.tar"), Path(scratch, "after.tar")
            tarfile.open(before, "w").close()
            patient = replace(limits, seconds=_COPYING, output=1000)
            trial = cls(environment, inputs, patient).run("pass", before, after)
        if trial.exit_code != 0:
            raise NotDone(
                f"The sandbox does not start, so no code is run: {trial.stderr.strip()} "
                "It needs bubblewrap 0.8 or later, and permission to create user namespaces."
            )
        return cls(environment, inputs, limits)

    def run(self, code: str, before: Path, after: Path) -> programs.Finished:
        """The code finds the files of the archive `before`, and those that it leaves go to `after`.

        Both are in a private folder. `after` is all that the sandbox can write on the host.
        """
        program, supervisor = before.with_name("main.py"), before.with_name("supervisor.py")
        program.write_text(code, encoding="utf-8")
        shutil.copyfile(Path(__file__).with_name("supervisor.py"), supervisor)
        after.touch()
        mounts = [_Mount(path, path) for path in self.environment.paths]
        mounts += [_Mount(path, f"/input/{name}") for name, path in self.inputs.items()]
        for path in (program, supervisor, before, after):
            path.chmod(0o666)  # the sandbox may be another user
            mounts.append(_Mount(path, f"/sandbox/{path.name}", "--bind" if path == after else "--ro-bind"))
        finished = programs.run(
            self._as_nobody(mounts) if os.geteuid() == 0 else self._command(mounts),
            cwd="/",
            env=_VARIABLES | {"PATH": str(self.environment.executable.parent)},
            timeout=self.limits.seconds + _COPYING,
            max_output=self.limits.output,
        )
        if finished.timed_out:
            return replace(finished, stderr=f"{finished.stderr}\nStopped: the sandbox did not end in time.")
        return finished

    def _command(self, mounts: list[_Mount]) -> list[str]:
        executable, binary = str(self.environment.executable), str(self.environment.binary)
        argv = [_installed("bwrap", "bubblewrap"), *_ISOLATION]
        for folder in ("/output", "/tmp", "/dev/shm"):
            argv += ["--size", str(self.limits.disk), "--tmpfs", folder]
        for mount in mounts:
            argv += [mount.option, str(mount.source), str(mount.target)]
        if executable != binary:
            argv += ["--symlink", binary, executable]
        argv += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/output"]
        return [*argv, executable, "-I", "-S", "/sandbox/supervisor.py", json.dumps(asdict(self.limits))]

    def _as_nobody(self, mounts: list[_Mount]) -> list[str]:
        """Root is exempt from the process limit, and owns the host's devices, so it hands over to `nobody`.

        That user may not pass through folders such as /root. An outer bubblewrap puts the mounts within its reach.
        """
        argv = [_installed("bwrap", "bubblewrap"), "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/tmp"]
        staged = [replace(mount, source=Path(f"/tmp/{number}")) for number, mount in enumerate(mounts)]
        for mount, stage in zip(mounts, staged, strict=True):
            argv += [mount.option, str(mount.source), str(stage.source)]
        argv += [_installed("setpriv", "util-linux"), "--reuid", _NOBODY, "--regid", _NOBODY, "--clear-groups"]
        return [*argv, *self._command(staged)]


def _installed(program: str, package: str) -> str:
    if (path := shutil.which(program)) is None:
        raise NotDone(
            f"There is no sandbox, so no code is run. On Linux, install {package}: apt install {package}. "
            "Elsewhere, run the worker in a Linux machine or container."
        )
    return path
