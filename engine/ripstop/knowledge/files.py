"""Finds the documents in a folder."""

import hashlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from ripstop.errors import UsageError
from ripstop.knowledge.documents import SUFFIXES

MOST_FILES = 200_000
_HIDDEN = (".", "~$")  # Word keeps ~$name.docx beside a document that is open
_COARSEST_CLOCK = 2  # seconds


@dataclass
class Listing:
    """A folder's files, by their paths within it. `closed` has the files and folders that exist but cannot be read."""

    documents: dict[str, Path] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # why
    ignored: list[str] = field(default_factory=list)
    closed: list[str] = field(default_factory=list)

    def close(self, path: str, reason: str) -> None:
        self.skipped[path] = reason
        self.closed.append(path)

    def lacks(self, path: str) -> bool:
        """Whether the document is certainly gone."""
        return path not in self.documents and not any(f"{path}/".startswith(f"{each}/") for each in self.closed)


def list_documents(root: Path) -> Listing:
    """Hidden files and folders are left out, and no link is followed out of `root`."""
    listing = Listing()
    if os.path.isfile(root):
        _add_file(listing, root.name, root)
        return listing
    real_root = Path(os.path.realpath(root))
    waiting, seen, count = [("", real_root)], set[Path](), 0
    links: list[tuple[str, Path]] = []  # taken last, so that a folder goes by its own name if it has one
    while waiting or links:
        prefix, folder = (waiting or links).pop()
        if folder in seen:
            continue
        seen.add(folder)
        try:
            names = sorted(name for name in os.listdir(folder) if not name.startswith(_HIDDEN))
        except OSError as error:
            listing.close(prefix.rstrip("/") or ".", reason_of(error))
            continue
        if (count := count + len(names)) > MOST_FILES:
            raise UsageError(f"{root} holds more than {MOST_FILES:,} files. Give Knowledge a smaller folder.")
        for name in names:
            path, file = prefix + name, folder / name
            is_link = os.path.islink(file)
            real = Path(os.path.realpath(file)) if is_link else file
            if (printable := path.encode(errors="replace").decode()) != path:
                listing.skipped[printable] = "Its name is not UTF-8. Rename it."
            elif is_link and not real.is_relative_to(real_root):
                listing.skipped[path] = "It is a link that leads out of the folder."
            elif os.path.isdir(real):
                (links if is_link else waiting).append((f"{path}/", real))
            else:
                _add_file(listing, path, file)
    return listing


def _add_file(listing: Listing, path: str, file: Path) -> None:
    if file.suffix.lower() not in SUFFIXES:
        listing.ignored.append(path)
    elif os.path.exists(file) and not os.path.isfile(file):  # opening a pipe would wait for ever
        listing.skipped[path] = "It is not a regular file."
    else:
        listing.documents[path] = file


def stamp_of(file: Path) -> str:
    """A text that changes whenever the file does. It is empty if the file is so new that a change might not show.

    Images and archives give every file one mtime, so only the ctime tells two versions of one size apart.
    """
    status = file.stat()
    is_old_enough = time.time() - status.st_ctime > _COARSEST_CLOCK
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if is_old_enough else ""


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def reason_of(error: Exception) -> str:
    return f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error)
