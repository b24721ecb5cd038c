"""Finds the files that an interpreter needs."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ripstop.errors import NotDone
from ripstop.tools.builtin import programs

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
