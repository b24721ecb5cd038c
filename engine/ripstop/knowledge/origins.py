"""Decides which index is a folder's.

A name is not enough, since many folders are called `docs`. Nor is a path, since a project has another on each machine
and in each release. So a folder is known by its place in the project, and a copy must also have mostly the same files.
"""

import heapq
import os
import zlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ripstop.kernel.stores.knowledge import Index, Indexes, IndexKey, Origin

VERSION = 2  # raise it when a document would give other chunks or words, and every folder is indexed anew
_SAMPLE = 2000


def place_of(given: str | os.PathLike[str], path: Path) -> str:
    """The path from the working directory if it lies in that, and else as it was written."""
    project = Path.cwd()
    # The working directory has its links resolved, and a release is often reached through one called `current`.
    for spelling in (path, Path(os.path.realpath(path.parent), path.name)):
        if spelling.is_relative_to(project) and project != project.parent:
            return _text(spelling.relative_to(project))
    return _text(Path(os.path.normpath(given)))


def open_index(store: Indexes, key: IndexKey, place: str, path: Path, documents: Iterable[str]) -> str:
    """The id of the index of a folder that has these documents. It is made if there is none."""
    origin = Origin(VERSION, place, 0, _text(path), _sample(documents))
    while True:
        known = [each for each in store.find(key) if each.origin.version == VERSION]
        in_its_place = [each for each in known if each.origin.folder == place]
        copies = [each for each in in_its_place if _are_alike(each.origin.file_names, origin.file_names)]
        if found := _from_this_path(known, place, path) or copies:
            store.move(found[0].id, origin)
            return found[0].id
        # Another process may make it first, and for another folder, so look again.
        store.make(key, origin._replace(nth=max((each.origin.nth + 1 for each in in_its_place), default=0)))


def without_documents(known: Sequence[Index], place: str, path: Path) -> list[Index]:
    """The whole indexes that may be those of a folder that is not here."""
    current = [each for each in known if each.is_whole and each.origin.version == VERSION]
    return (
        _from_this_path(current, place, path)
        or [each for each in current if each.origin.folder == place]
        or [
            each
            for each in known
            if each.is_whole and each.origin.version < VERSION and each.origin.folder in (place, "")
        ]
    )


def remove_outdated(store: Indexes, key: IndexKey, index: str) -> None:
    """Remove what older readers made of the folder that `index` now holds, so that nobody goes on searching it."""
    known = store.find(key)
    for new in (each.origin for each in known if each.id == index):
        for old in known:
            is_older = old.origin.version < VERSION and old.origin.folder in (new.folder, "")
            if is_older and _are_alike(_sample(store.documents(old.id)), new.file_names):
                store.remove(old.id)


def _from_this_path(known: Sequence[Index], place: str, path: Path) -> list[Index]:
    """One folder has several places if commands are run from several directories. A given name has just one."""
    same = [each for each in known if each.origin.path == _text(path)]
    return [each for each in same if each.origin.folder == place][:1] or (same[:1] if place else [])


def _sample(documents: Iterable[str]) -> list[int]:
    """The smallest checksums, so that two copies of a large folder sample the same files."""
    return heapq.nsmallest(_SAMPLE, (zlib.crc32(os.fsencode(name)) for name in documents))


def _are_alike(one: Collection[int], other: Collection[int]) -> bool:
    return 2 * len(set(one) & set(other)) > min(len(one), len(other))


def _text(path: Path) -> str:
    return path.as_posix().encode(errors="backslashreplace").decode()
