"""Builds a workflow's wheel, and ripstop's own beside it.

The first does not require the second by name, or an installer would look for `ripstop` in an index.
"""

import hashlib
import re
import subprocess
import sys
from collections.abc import Mapping
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from ripstop.cli.authoring.contents import OWN_PACKAGES, Contents
from ripstop.cli.authoring.templating import TEMPLATES, fill
from ripstop.errors import UsageError

_WHEEL = "Wheel-Version: 1.0\nGenerator: ripstop\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_RESERVED = re.compile(r"ripstop|pip[0-9]*|python[0-9]*")


def checked_name(name: str) -> str:
    try:
        canonical = canonicalize_name(name.strip().replace(" ", "-"), validate=True)
    except InvalidName:
        canonical = None
    if not canonical or not canonical[0].isalpha() or len(canonical) > 100 or _RESERVED.fullmatch(canonical):
        raise UsageError(f"{name!r} cannot name a package and its command. Give a --name such as refund-desk.")
    return canonical


def checked_version(version: str) -> str:
    try:
        return str(Version(version))
    except InvalidVersion:
        raise UsageError(f"{version!r} is not a version. Give a --version such as 1.2.0.") from None


def build(contents: Contents, name: str, version: str, output: Path) -> list[Path]:
    """The workflow's wheel, then ripstop's."""
    own = _build_own(output)
    package = f"{name.replace('-', '_')}_packed"  # not the bare name, which one of its own modules may have
    values = {"name": name, "sources": contents.sources, "folders": contents.import_folders, "ripstop_wheel": own.name}
    launcher = fill(TEMPLATES / "launcher.py.tmpl", {key: repr(value) for key, value in values.items()})
    files = {f"{package}/files/{path}": data for path, data in contents.files.items()}
    files |= {f"{package}/__init__.py": b"", f"{package}/__main__.py": launcher.encode()}
    metadata = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        f"Requires-Python: {distribution('ripstop').metadata['Requires-Python']}",
        *(f"Requires-Dist: {each}" for each in contents.requirements),
    ]
    command = f"[console_scripts]\n{name} = {package}.__main__:main\n"
    return [_pack(name, version, files, "\n".join(metadata) + "\n", command, output), own]


def _build_own(output: Path) -> Path:
    """Build ripstop's own wheel from the running code, whether that was installed from a wheel or is a clone."""
    files: dict[str, bytes] = {}
    digest = hashlib.sha256()
    for package in OWN_PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin  # they are installed together
        folder = Path(spec.origin).parent
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder.parent).as_posix()
            if path.is_file() and "/__pycache__/" not in name and "/." not in name:
                files[name] = path.read_bytes()
                digest.update(name.encode() + files[name])
    installed = distribution("ripstop")
    # An installer skips a version that it already has, so different code gets a different version.
    version = f"{Version(installed.version).public}+h{digest.hexdigest()[:10]}"
    metadata = re.sub(r"(?m)^Version: .*", f"Version: {version}", installed.read_text("METADATA") or "", count=1)
    return _pack("ripstop", version, files, metadata, installed.read_text("entry_points.txt") or "", output)


def _pack(name: str, version: str, files: Mapping[str, bytes], metadata: str, entry_points: str, output: Path) -> Path:
    stem = f"{name.replace('-', '_')}-{version}"
    about = {"METADATA": metadata, "WHEEL": _WHEEL, "entry_points.txt": entry_points}
    output.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as staging:
        for path, data in {
            **files,
            **{f"{stem}.dist-info/{key}": text.encode() for key, text in about.items()},
        }.items():
            Path(staging, path).parent.mkdir(parents=True, exist_ok=True)
            Path(staging, path).write_bytes(data)
        # The command line is the only interface that `wheel` keeps stable.
        command = [sys.executable, "-P", "-m", "wheel", "pack", f"--dest-dir={output.absolute()}", staging]
        packed = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if packed.returncode:
        cause = packed.stderr.strip().rpartition("\n")[2]
        raise UsageError(f"Cannot build the wheel of {name}: {cause}")
    return output / f"{stem}-py3-none-any.whl"
