"""A run's files on the host. Only the contents of plain files are copied to it, so it never holds a link."""

import hashlib
import os
import re
import secrets
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from ripstop.errors import NotDone

MOST_FILES = 1000
_LONGEST_NAME = 500
_MOST_PROBLEMS = 20


class _Refused(Exception):
    """An archive of which nothing is kept."""


class RunFolder:
    """One call's view of the folder. It writes back only what it changed, so parallel calls keep each other's files."""

    def __init__(self, output: Path, run: str, identity: str, most_bytes: int) -> None:
        readable = re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", run)[:80]
        self._path, self._most_bytes = output / f"{readable}-{identity[:16]}", most_bytes
        self._packed: dict[PurePosixPath, bytes] = {}

    def pack(self, archive: Path) -> None:
        files = [path for path in self._path.rglob("*") if path.is_file() and not path.is_symlink()]
        if len(files) > MOST_FILES or sum(path.stat().st_size for path in files) > self._most_bytes:
            raise NotDone(f"{self._path} has more than {self._room()}. Remove some, or raise max_disk=.")
        with tarfile.open(archive, "w") as tar:
            for path in files:
                name = PurePosixPath(path.relative_to(self._path))
                with path.open("rb") as content:
                    member, status = tarfile.TarInfo(str(name)), os.fstat(content.fileno())
                    member.size, member.mtime = status.st_size, status.st_mtime
                    tar.addfile(member, content)
                    content.seek(0)
                    self._packed[name] = hashlib.sha256(content.read()).digest()

    def update(self, archive: Path) -> tuple[list[str], list[str]]:
        """Bring in what a sandbox left. Gives the paths of the new and changed files, and what was not kept."""
        saved: list[str] = []
        problems: list[str] = []
        try:
            with tarfile.open(archive, "r:") as tar:
                members = self._members(tar)
                for name in self._packed.keys() - members.keys():
                    (self._path / name).unlink(missing_ok=True)
                for name, member in members.items():
                    if not member.isreg():
                        problems.append(f"{str(name)!r:.80} is not a plain file, and was not kept.")
                    elif not _is_plain(name):
                        problems.append(f"{str(name)!r:.80} was not kept. Give it a short name of printable letters.")
                    elif (content := tar.extractfile(member)) is not None:
                        try:
                            saved += [str(self._path / name)] if self._save(name, content) else []
                        except OSError as error:
                            problems.append(f"{self._path / name} could not be saved: {error.strerror}.")
        except (tarfile.TarError, _Refused):
            problems.append(f"No file of this call was kept. The working folder may hold {self._room()}.")
        return saved, problems[:_MOST_PROBLEMS]

    def _room(self) -> str:
        return f"{MOST_FILES:,} files or {self._most_bytes:,} bytes"

    def _members(self, tar: tarfile.TarFile) -> dict[PurePosixPath, tarfile.TarInfo]:
        members: dict[PurePosixPath, tarfile.TarInfo] = {}
        total = 0
        for count, member in enumerate(tar):
            if member.name == ".":
                return members
            total += member.size
            if count >= MOST_FILES or member.size < 0 or total > self._most_bytes:
                break
            members[PurePosixPath(member.name)] = member
        raise _Refused

    def _save(self, name: PurePosixPath, content: IO[bytes]) -> bool:
        """False if the call left the file as it was."""
        data, path = content.read(), self._path / name
        if hashlib.sha256(data).digest() == self._packed.get(name):
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f".{secrets.token_hex(8)}")  # outside the folder, where no other call packs it
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return True


def _is_plain(name: PurePosixPath) -> bool:
    text = str(name).replace("\u200c", "")  # Persian spelling has the zero-width non-joiner
    return not name.is_absolute() and ".." not in name.parts and len(text) <= _LONGEST_NAME and text.isprintable()
