"""Decides which index belongs to a folder.

A name is not enough, since many folders are called `docs`. Nor is a path: a project has another in each release, and
every container has `/app/docs`. So a folder is known by its place in the project, and a copy must also have mostly the
same documents.
"""

import heapq
import os
import socket
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ripstop.knowledge.files import digest_of, stamp_of
from ripstop.knowledge.protocol import Document, Index, Indexes, IndexKey, Origin

VERSION = 2  # raise it when a document would give other chunks or words, and every folder is indexed anew
_SAMPLE = 2000
_ALIKE = 0.5  # a copy of a folder has more than this fraction of its documents


def place_of(given: str | os.PathLike[str], path: Path) -> str:
    """The path relative to the working directory, or as it was written if it lies outside that."""
    project = Path.cwd()
    # The working directory has its links resolved, and a release is often reached through one called `current`.
    for spelling in (path, Path(os.path.realpath(path.parent), path.name)):
        if spelling.is_relative_to(project) and project != project.parent:
            return _text(spelling.relative_to(project))
    return _text(Path(os.path.normpath(given)))


def open_index(store: Indexes, key: IndexKey, place: str, path: Path, files: Mapping[str, Path]) -> str:
    """The id of the index of a folder that has these documents. It is made if there is none."""
    host, digests = socket.gethostname(), dict[str, str]()
    while True:
        known = [each for each in store.find(key) if each.origin.version == VERSION]
        in_its_place = [each for each in known if each.origin.folder == place]
        same = _from_this_path([each for each in known if each.origin.host == host or not place], place, path)
        digests = digests or _digests(files, [store.documents(each.id) for each in same or in_its_place])
        origin = Origin(VERSION, place, 0, _text(path), host, _sample(place, digests))
        likeness = {each.id: _likeness(each.origin.sample, origin.sample) for each in in_its_place}
        copies = [each for each in in_its_place if likeness[each.id] > _ALIKE]
        if found := same or sorted(copies, key=lambda each: -likeness[each.id]):
            store.move(found[0].id, origin._replace(sample=_sample(found[0].origin.folder, digests)))
            return found[0].id
        # Another process may make it first, and for another folder, so look again.
        store.make(key, origin._replace(nth=max((each.origin.nth + 1 for each in in_its_place), default=0)))


def without_documents(known: Sequence[Index], place: str, path: Path) -> list[Index]:
    """The whole indexes that may be those of a folder that is not here."""
    current = [each for each in known if each.is_whole and each.origin.version == VERSION]
    return (
        _from_this_path([each for each in current if each.origin.host == socket.gethostname()], place, path)
        or _from_this_path(current, place, path)
        or [each for each in current if each.origin.folder == place]
        or [
            each
            for each in known
            if each.is_whole and each.origin.version < VERSION and each.origin.folder in (place, "")
        ]
    )


def remove_outdated(store: Indexes, key: IndexKey, index: str) -> None:
    """Remove the same folder's indexes of an older VERSION, so that nobody goes on searching them."""
    known = store.find(key)
    for new in (each.origin for each in known if each.id == index):
        for old in known:
            is_older = old.origin.version < VERSION and old.origin.folder in (new.folder, "")
            stored = store.documents(old.id) if is_older else {}
            sample = _sample(new.folder, {name: each.digest for name, each in stored.items()})
            if _likeness(sample, new.sample) > _ALIKE:
                store.remove(old.id)


def _from_this_path(known: Sequence[Index], place: str, path: Path) -> list[Index]:
    """One folder has several places if commands are run from several directories. A given name has just one."""
    same = [each for each in known if each.origin.path == _text(path)]
    return [each for each in same if each.origin.folder == place] or (same if place else [])


def _digests(files: Mapping[str, Path], indexes: Sequence[Mapping[str, Document]]) -> dict[str, str]:
    """A file is opened only if no index has it with the same stamp."""
    digests = {}
    for name, file in files.items():
        stored = [documents[name] for documents in indexes if name in documents]
        try:
            stamp = stamp_of(file)
            unchanged = [each for each in stored if stamp and each.stamp == stamp]
            digests[name] = unchanged[0].digest if unchanged else digest_of(file)
        except OSError:  # indexing reports it
            digests[name] = ""
    return digests


def _sample(place: str, digests: Mapping[str, str]) -> list[int]:
    """The smallest checksums, so that two copies of a large folder sample the same files.

    A folder with a given name has no place. The name identifies it, so its files need only have the same names.
    """
    marks = (f"{name}\0{digest if place else ''}" for name, digest in digests.items())
    return heapq.nsmallest(_SAMPLE, (zlib.crc32(os.fsencode(mark)) for mark in marks))


def _likeness(one: Collection[int], other: Collection[int]) -> float:
    """The fraction of the larger folder's documents that are in both."""
    return len(set(one) & set(other)) / max(len(one), len(other), 1)


def _text(path: Path) -> str:
    return path.as_posix().encode(errors="backslashreplace").decode()
