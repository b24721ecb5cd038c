"""Finds a stored value's class among those that this process has loaded. The journal never makes it import one."""

import builtins
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import PurePath
from typing import Any
from weakref import WeakValueDictionary

from ripstop.kernel.values.declared import MOST_CACHED, Declared

_seen: WeakValueDictionary[str, type] = WeakValueDictionary()


def name_of(cls: type) -> str:
    if _seen.get(name := _cached_name(cls)) is not cls:
        _seen[name] = cls
    return name


def short(name: str) -> str:
    return name.partition(":")[2].rpartition("<locals>.")[2]


class Classes:
    """Finds the classes of one stored value. With `may_have_moved`, a declared class may be in another module."""

    def __init__(self, declared: Declared, *, may_have_moved: bool) -> None:
        self._declared, self._may_have_moved = declared.classes, may_have_moved
        self._found: dict[str, type | None] = {}

    def find(self, name: str) -> type | None:
        if name not in self._found:
            self._found[name] = _named(name, self._declared) or _seen.get(name) or self._search(name)
        return self._found[name]

    def _search(self, name: str) -> type | None:
        if found := _named(name, _with_subclasses([object])):
            _seen[name] = found
            return found
        if "[" in name:
            return self._subscript(*name.removesuffix("]").split("[", 1))
        alike = [cls for cls in _with_subclasses(self._declared) if short(_name(cls)) == short(name)]
        return alike[0] if self._may_have_moved and len(alike) == 1 else None

    def _subscript(self, name: str, arguments: str) -> type | None:
        """A generic model's class exists only once it is subscripted. With unknown arguments, the bare class serves."""
        generic: Any = self.find(name)
        known = vars(builtins) | vars(sys.modules.get(getattr(generic, "__module__", ""), builtins))
        found = tuple(known.get(each) for each in arguments.split(", "))
        return generic[found] if generic and all(isinstance(each, type) for each in found) else generic  # type: ignore[no-any-return]


def _name(cls: type) -> str:
    """A script's classes are named after its file, as they are in a worker that imports it."""
    module = str(getattr(cls, "__module__", ""))
    if module in ("__main__", "__mp_main__") and (main := sys.modules.get(module)):
        spec = getattr(main, "__spec__", None)
        module = spec.name if spec else PurePath(getattr(main, "__file__", module)).stem
    return f"{module}:{cls.__qualname__}"


_cached_name: Callable[[Any], str] = lru_cache(maxsize=MOST_CACHED)(_name)


def _named(name: str, among: Iterable[type]) -> type | None:
    """Find a class by name. A module may be imported with its package in one process and without it in another.

    One of ripstop's own may have moved within its package since it was stored.
    """
    path, ours, found = name.partition(":")[2], re.match(r"ripstop\.\w+", name), dict[str, type]()
    for cls in among:
        if cls.__qualname__ == path:
            if (own := _cached_name(cls)) == name:
                return cls
            if own.endswith(f".{name}") or name.endswith(f".{own}") or (ours and own.startswith(ours[0])):
                found.setdefault(own, cls)  # a dataclass with slots leaves an older twin of its name
    return found.popitem()[1] if len(found) == 1 else None


def _with_subclasses(roots: Iterable[type]) -> Iterator[type]:
    waiting, met = list(roots), set[int]()
    while waiting:
        if id(cls := waiting.pop()) not in met:
            met.add(id(cls))
            waiting += type.__subclasses__(cls)
            yield cls
