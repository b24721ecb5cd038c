"""Removes a guard from the engine, by an edit of its source."""

import importlib
import inspect
from dataclasses import dataclass
from functools import cache

from ripstop.journal.db.dialect import Clause, SetStatement
from ripstop.journal.lifecycle import claims


@dataclass(frozen=True)
class Guard:
    module: str
    text: str
    without: str
    protects: str
    workflow: str | None = None  # one that leans on it, if few do

    def remove(self, monkeypatch):
        """Compile the module with the edit, and put the functions and SQL that differ into the real one."""
        module = importlib.import_module(f"ripstop.{self.module}")
        source = inspect.getsource(module)
        assert self.text in source, f"{self.module} no longer has {self.text!r}. Update this guard."
        edited = {"__name__": module.__name__}
        exec(compile(source.replace(self.text, self.without), module.__file__, "exec"), edited)
        changes = list(_changes(module, edited, module.__name__))
        assert changes, f"The edit of {self.text!r} changes nothing in {self.module}."
        for change in changes:
            monkeypatch.setattr(*change)
        monkeypatch.setattr(claims, "_statement", cache(claims._statement.__wrapped__))  # it has other modules' clauses


def _changes(owner, edited, module):
    for name, new in edited.items():
        old = vars(owner).get(name)
        if (
            (isinstance(new, str) and not name.startswith("__") and new != old)
            or (isinstance(new, SetStatement) and new.whole != old.whole)
            or (isinstance(new, Clause) and vars(new) != vars(old))
            or (hasattr(new, "cache_clear") and new.__module__ == module)
        ):
            yield owner, name, new
        elif inspect.isclass(new) and new.__module__ == module:
            yield from _changes(old, vars(new), module)
        elif inspect.isfunction(new) and new.__module__ == module:
            old, new = inspect.unwrap(old), inspect.unwrap(new)
            if old.__code__ != new.__code__:
                yield old, "__code__", new.__code__
