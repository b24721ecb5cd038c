"""Files and folders under one root."""

import codecs
import heapq
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Unpack

from pydantic import Field

from ripstop.base.durations import Duration
from ripstop.errors import InvalidValue, NotDone, OutcomeUnknown, UsageError
from ripstop.kernel.signatures import Arguments
from ripstop.tools.builtin.options import Names, Size, flag, names, size
from ripstop.tools.builtin.root_folder import Parts, RootFolder
from ripstop.tools.failures import ToolRefused
from ripstop.tools.toolkit import Toolkit, ToolkitOptions, tool

_TEXT_FILES = "*.txt, *.md, *.json, *.jsonl, *.csv, *.tsv, *.log, *.yaml, *.yml, *.xml, *.html"
_PAGE = 200
_CONTINUATION = bytes(range(0x80, 0xC0))  # of a character in UTF-8
_TAKE_FOLDERS = ("list_folder", "stat", "exists", "mkdir", "delete")
_NEEDS = {
    "read": {"read"},
    "list_folder": {"read"},
    "stat": {"read"},
    "exists": set(),
    "write": {"write"},
    "append": {"write"},
    "mkdir": {"write"},
    "copy": {"read", "write"},
    "overwrite": {"write", "overwrite"},
    "copy_over": {"read", "write", "overwrite"},
    "delete": {"write", "delete"},
}


class Files(Toolkit):
    """Tools that can destroy something are separate, so the need for approval never depends on what is on disk."""

    def __init__(
        self,
        name: str = "files",
        *,
        root: str | Path = ".",
        mode: str = "read",
        allow: Names = _TEXT_FILES,
        overwrite: bool = False,
        delete: bool = False,
        hidden: bool = False,
        max_bytes: Size = "256k",
        timeout: Duration = "15s",
        **options: Unpack[ToolkitOptions],
    ) -> None:
        if (mode := str(mode).strip().lower()) not in ("read", "write", "readwrite"):
            raise UsageError(f'mode= of {name} is {mode!r}. Write "read", "write" or "readwrite".')
        self._rights = {right for right in ("read", "write") if right in mode}
        for right, given in (("overwrite", overwrite), ("delete", delete)):
            if flag(given, f"{right}= of {name}"):
                if mode == "read":
                    raise UsageError(f'{right}= of {name} needs mode="write" or mode="readwrite".')
                self._rights.add(right)
        if not (patterns := names(allow)):
            raise UsageError(f'allow= of {name} is empty. List patterns such as "*.md", or "*" for every file.')
        self._root = RootFolder(root, patterns, flag(hidden, f"hidden= of {name}"))
        self._max_bytes = size(max_bytes, f"max_bytes= of {name}")
        super().__init__(name, timeout, **options)

    def _offers(self, method: str) -> bool:
        return _NEEDS[method] <= self._rights

    def _about(self) -> str:
        return f"Paths are relative to a root folder. Allowed files: {', '.join(self._root.patterns)}."

    def _refuse(self, method: str, arguments: Arguments) -> None:
        for argument in arguments.keys() & {"path", "source"}:
            self._root.resolve(arguments[argument], file=method not in _TAKE_FOLDERS)
        if (count := len(arguments.get("content", "").encode())) > self._max_bytes:
            raise InvalidValue(f"content has {count:,} bytes, past the limit of {self._max_bytes:,}. Append in parts.")

    @tool("{}_read", "read")
    def read(self, path: str, offset: int = 0, length: Annotated[int, Field(ge=4)] | None = None) -> dict[str, Any]:
        """Read a text file, or `length` bytes from `offset` (negative: from the end). Go on from `next_offset`."""
        with _unchanged("read", path), self._root.open(self._root.resolve(path, file=True)) as file:
            total = os.fstat(file.fileno()).st_size
            start = file.seek(min(offset, total) if offset >= 0 else max(total + offset, 0))
            data = file.read(min(length or self._max_bytes, self._max_bytes))
        end, decoder = start + len(data), codecs.getincrementaldecoder("utf-8" if start else "utf-8-sig")()
        try:
            content = decoder.decode(data.lstrip(_CONTINUATION) if start else data, final=end >= total)
        except UnicodeDecodeError:
            content = None
        if content is None or "\0" in content:
            raise NotDone(f"Cannot read {path!r}: it is binary, or text that was not saved as UTF-8.")
        following = end - len(decoder.getstate()[0]) if end < total else None
        return {"size": total, "next_offset": following, "content": content}

    @tool("{}_list", "read")
    def list_folder(self, path: str = ".", after: str = "") -> dict[str, Any]:
        """List a folder by name. If `next_after` is given, pass it as `after` for more."""
        with _unchanged("list", path):
            parts = self._root.resolve(path, file=False)
            with self._root.folder(parts) as folder, os.scandir(folder) as found:
                shown = (each for each in found if each.name > after and self._lists(parts, each))
                page = heapq.nsmallest(_PAGE + 1, shown, key=lambda each: each.name)
                entries = [{"name": each.name, **_facts(each.stat(follow_symlinks=False))} for each in page[:_PAGE]]
        return {"next_after": entries[-1]["name"] if page[_PAGE:] else None, "entries": entries}

    @tool("{}_stat", "read")
    def stat(self, path: str) -> dict[str, Any]:
        """The type, size and time of last change of a file or folder."""
        with _unchanged("examine", path):
            found = self._examine(path)
        return {**_facts(found), "modified": datetime.fromtimestamp(found.st_mtime, UTC).isoformat(timespec="seconds")}

    @tool("{}_exists", "read")
    def exists(self, path: str) -> bool:
        """Whether a file or folder exists."""
        with _unchanged("examine", path):
            try:
                self._examine(path)
            except (FileNotFoundError, NotADirectoryError):
                return False
        return True

    @tool("{}_write", "idempotent", harmless=True, repeatable=True)
    def write(self, path: str, content: str) -> dict[str, Any]:
        """Create a new file, and the folders above it. This never changes a file that exists."""
        return self._put(path, content.encode(), replace=False)

    @tool("{}_overwrite", "idempotent", repeatable=True)
    def overwrite(self, path: str, content: str) -> dict[str, Any]:
        """Replace all that a file holds."""
        return self._put(path, content.encode(), replace=True)

    @tool("{}_copy", "idempotent", harmless=True, repeatable=True)
    def copy(self, source: str, path: str) -> dict[str, Any]:
        """Copy the file `source` to a new file, `path`. This never changes a file that exists."""
        return self._put(path, self._whole(source), replace=False)

    @tool("{}_copy_over", "idempotent", repeatable=True)
    def copy_over(self, source: str, path: str) -> dict[str, Any]:
        """Replace the file `path` with a copy of the file `source`."""
        return self._put(path, self._whole(source), replace=True)

    @tool("{}_append", "once", harmless=True)
    def append(self, path: str, content: str) -> dict[str, Any]:
        """Add text to the end of a file, creating it if need be. No line break is added."""
        data = content.encode()
        with _unchanged("append to", path), self._root.open(self._root.resolve(path, file=True), append=True) as file:
            written = file.write(data)  # one system call, so that it is not mixed with another writer's
            try:
                os.fsync(file.fileno())
            except OSError as error:
                raise OutcomeUnknown(f"The text may not have reached {path!r}: {error.strerror}.") from None
        if written < len(data):
            raise OutcomeUnknown(f"Only {written:,} of {len(data):,} bytes reached {path!r}. The disk may be full.")
        return {"path": path, "bytes": written}

    @tool("{}_mkdir", "idempotent", harmless=True, repeatable=True)
    def mkdir(self, path: str) -> dict[str, Any]:
        """Make a folder, and the folders above it. It may exist already."""
        with _unchanged("make", path), self._root.folder(self._root.resolve(path, file=False), create=True):
            return {"path": path}

    @tool("{}_delete", "idempotent", repeatable=True)
    def delete(self, path: str) -> dict[str, Any]:
        """Delete a file or an empty folder. `existed` is false if there was nothing to delete."""
        given = PurePosixPath(path)
        with _unchanged("delete", path):
            if not self._root.resolve(path, file=False) or given.name == "..":
                raise InvalidValue("The root cannot be deleted, and a folder must be given by its own name.")
            try:
                self._examine(path)
                # Only the folder above is resolved, so that a link goes and its target stays.
                self._root.remove((*self._root.resolve(str(given.parent), file=False), given.name))
            except FileNotFoundError:
                return {"path": path, "existed": False}
        return {"path": path, "existed": True}

    def _lists(self, folder: Parts, entry: "os.DirEntry[str]") -> bool:
        nameable = not any("\ud800" <= letter <= "\udfff" for letter in entry.name)
        ordinary = entry.is_file(follow_symlinks=False)
        return nameable and self._root.shows(entry.name) and (not ordinary or self._root.allows((*folder, entry.name)))

    def _examine(self, path: str) -> os.stat_result:
        found = self._root.stat(self._root.resolve(path, file=False))
        self._root.resolve(path, file=not stat.S_ISDIR(found.st_mode))
        return found

    def _whole(self, path: str) -> bytes:
        with _unchanged("copy", path), self._root.open(self._root.resolve(path, file=True)) as file:
            content = file.read(self._max_bytes + 1)
        if len(content) > self._max_bytes:
            raise NotDone(f"Cannot copy {path!r}: it is larger than the limit of {self._max_bytes:,} bytes.")
        return content

    def _put(self, path: str, content: bytes, *, replace: bool) -> dict[str, Any]:
        with _unchanged("write", path):
            parts = self._root.resolve(path, file=True)
            try:
                self._root.put(parts, content, replace=replace)
            except FileExistsError:
                with self._root.open(parts) as file:
                    if file.read(len(content) + 1) != content:  # if equal, this call ran before a crash
                        other = f", or use {self.name}_overwrite" if self._offers("overwrite") else ""
                        raise NotDone(f"{path!r} exists and was left as it is. Choose another name{other}.") from None
        return {"path": path, "bytes": len(content)}


@contextmanager
def _unchanged(verb: str, path: str) -> Iterator[None]:
    """Reports errors as "nothing was done". It is for work that can fail only before it changes a file."""
    try:
        yield
    except InvalidValue as refusal:
        raise ToolRefused(str(refusal)) from None
    except OSError as error:
        raise NotDone(f"Cannot {verb} {path!r}: {error.strerror}.") from None


def _facts(found: os.stat_result) -> dict[str, Any]:
    if stat.S_ISREG(found.st_mode):
        return {"type": "file", "size": found.st_size}
    return {"type": {stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}.get(stat.S_IFMT(found.st_mode), "other")}
