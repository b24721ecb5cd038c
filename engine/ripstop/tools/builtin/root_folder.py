"""A folder that no path can leave, whatever its links say and however they change."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from ripstop.errors import InvalidValue

Parts = tuple[str, ...]

_LONGEST_PATH = 1024
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class RootFolder:
    """`resolve` follows links and checks where they end. The rest open that place and follow no link at all."""

    def __init__(self, root: str | Path, patterns: Sequence[str], hidden: bool) -> None:
        self._root, self.patterns, self._hidden = root, patterns, hidden

    def resolve(self, path: str, *, file: bool) -> Parts:
        """The names that lead from the root to `path`. A `file` must also match the patterns."""
        if len(path) > _LONGEST_PATH:
            raise InvalidValue(f"The path has {len(path):,} characters, past the limit of {_LONGEST_PATH:,}.")
        if any(letter < " " or letter == "\\" for letter in path):
            raise InvalidValue(f"{path!r} has a control character or a backslash. Write it like notes/today.md.")
        root = self._real_root()
        written, real = Path(os.path.normpath(root / path)), Path(os.path.realpath(root / path))
        if not real.is_relative_to(root):
            raise InvalidValue(f"{path!r} leads outside the root. Give a path inside it, such as notes/today.md.")
        for place in (written, real) if written.is_relative_to(root) else (real,):
            parts = place.relative_to(root).parts
            if not all(map(self.shows, parts)):
                raise InvalidValue(f"{path!r} leads to a hidden file or folder, and those are not allowed.")
            if file and not (parts and self.allows(parts)):
                raise InvalidValue(f"{path!r} is not an allowed file. Allowed: {', '.join(self.patterns)}.")
        return parts

    def shows(self, name: str) -> bool:
        return self._hidden or not name.startswith(".")

    def allows(self, parts: Parts) -> bool:
        """A pattern with a slash is for the whole path, and any other for the file's name."""
        whole = PurePosixPath(*parts).as_posix().lower()
        return any(
            fnmatchcase(whole if "/" in pattern else parts[-1].lower(), pattern.lower().replace("**/", folders))
            for pattern in self.patterns
            for folders in ("", "*/")
        )

    @contextmanager
    def folder(self, parts: Parts, *, create: bool = False) -> Iterator[int]:
        """The folder's descriptor."""
        folder = os.open(self._real_root(), _FOLDER)
        try:
            for name in parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                        os.fsync(folder)
                parent, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
                os.close(parent)
            yield folder
        finally:
            os.close(folder)

    def stat(self, parts: Parts) -> os.stat_result:
        with self.folder(parts[:-1]) as folder:
            return os.stat(parts[-1] if parts else ".", dir_fd=folder, follow_symlinks=False)

    def open(self, parts: Parts, *, append: bool = False) -> BinaryIO:
        """An ordinary file, to read, or to append to without a buffer."""
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT if append else os.O_RDONLY
        with self.folder(parts[:-1], create=append) as folder:
            _ordinary(folder, parts[-1])  # merely opening a device can set it going
            file = os.open(parts[-1], flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, 0o666, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(file).st_mode):
            os.close(file)
            raise _not_ordinary()
        return open(file, "ab", buffering=0) if append else open(file, "rb")

    def put(self, parts: Parts, content: bytes, *, replace: bool) -> None:
        """A reader finds all of `content` or none of it. Unless `replace`, raises FileExistsError for a taken name."""
        draft = f".ripstop-{secrets.token_hex(8)}"
        with self.folder(parts[:-1], create=True) as folder:
            old = _ordinary(folder, parts[-1])
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                    if old:
                        os.fchmod(file.fileno(), old.st_mode & 0o777)
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                (os.replace if replace else os.link)(draft, parts[-1], src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=folder)
            with suppress(OSError):  # the file is in place, so this is no longer a failure to write it
                os.fsync(folder)

    def remove(self, parts: Parts) -> None:
        """A file, a link or an empty folder."""
        with self.folder(parts[:-1]) as folder:
            is_folder = stat.S_ISDIR(os.stat(parts[-1], dir_fd=folder, follow_symlinks=False).st_mode)
            (os.rmdir if is_folder else os.unlink)(parts[-1], dir_fd=folder)
            with suppress(OSError):
                os.fsync(folder)

    def _real_root(self) -> Path:
        root = Path(os.path.realpath(os.path.expanduser(self._root)))
        if not root.is_dir():
            raise InvalidValue(f"The root {str(self._root)!r} is not a folder on this worker. It must be made first.")
        return root


def _ordinary(folder: int, name: str) -> os.stat_result | None:
    try:
        found = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(found.st_mode):
        raise _not_ordinary()
    return found


def _not_ordinary() -> OSError:
    return OSError(errno.EINVAL, "It is not an ordinary file, but a folder, link, pipe or device")
