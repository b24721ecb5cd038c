"""A value as a tree: JSON in which whatever JSON has no type for is `{"$": tag, "v": content}`.

The tags are those of `SCALARS` and `COLLECTIONS`, and:

    object   a model or a dataclass, with its `class` and these lists of its fields: `unset`, `absent`, at their
             `default`, and `drawn` by a factory. It is `named` if its class says what the declared type does not.
    enum     a member, by its `class` and value
    spelled  a path, URL or address, by its `class` and text
    opaque   of a `class` that only its own validator can make
    own      content that validating the plain JSON would not give back; see `reader`

A collection or a scalar that has a `class` is of that subclass.
"""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Container, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from inspect import isfunction
from typing import Any

from pydantic import BaseModel

from ripstop.errors import InvalidValue
from ripstop.kernel.values import objects
from ripstop.kernel.values.classes import name_of
from ripstop.kernel.values.declared import NO_SECRETS, SECRETS, Declared
from ripstop.kernel.values.digits import Digits
from ripstop.kernel.values.scalars import SCALARS, SPELLED
from ripstop.redaction import MASK

Tree = Any

TAG = "$"
# A subclass comes before its base.
MAPPINGS: dict[str, type] = {"ordered": OrderedDict, "counter": Counter, "defaultdict": defaultdict, "dict": dict}
SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple, "deque": deque, "set": set, "frozenset": frozenset}
COLLECTIONS = MAPPINGS | SEQUENCES
PRIMITIVES: dict[str, type] = {"str": str, "int": int, "number": float}
_AS_THEY_ARE = (str, int, bool, type(None))
_OPAQUE = {TAG: "opaque"}
_SCALAR_TAGS = {scalar.type: tag for tag, scalar in reversed(SCALARS.items())}


def tag_of(tree: Tree) -> str | None:
    return tree.get(TAG) if type(tree) is dict else None


class Writer:
    """Writes the trees of one value, and notes what it met there."""

    def __init__(self, declared: Declared) -> None:
        self._declared = declared
        self.is_json = True
        self.subclasses: set[type] = set()  # of the classes that the type names
        self.opaque: list[Any] = []
        self._depth = 0  # within objects
        self._defaults: dict[objects.Default, Tree] = {}
        self._unkept: set[tuple[type, str]] = set()  # private attributes that held a client, a lock or the like

    def another(self) -> "Writer":
        """A writer for a value to compare with this one. It calls no factory again, as the result might differ."""
        other = Writer(self._declared)
        other._defaults, other._unkept = self._defaults, self._unkept
        return other

    @classmethod
    def of_json(cls, plain: Any) -> Tree:
        return cls(Declared()).write(plain)

    def write(self, value: Any) -> Tree:
        cls = type(value)
        if cls in _AS_THEY_ARE or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return [self.write(item) for item in value]
        if cls is dict and TAG not in value and all(type(key) is str for key in value):
            return {key: self.write(item) for key, item in value.items()}
        if cls is Digits:
            return self.write(float(value))
        self.is_json = False
        return self._tagged(value, cls)

    def _tagged(self, value: Any, cls: type) -> Tree:
        if cls in _SCALAR_TAGS:
            return self._scalar(value, _SCALAR_TAGS[cls])
        if isinstance(value, SECRETS):
            raise InvalidValue(NO_SECRETS)
        if isinstance(value, Enum):
            return {TAG: "enum", "class": name_of(cls), "v": self.write(value.value)}
        if objects.is_object(cls):
            return self._object(value, cls)
        if isinstance(value, SPELLED):
            return {TAG: "spelled", "class": name_of(cls), "v": str(value)}
        for tag, base in COLLECTIONS.items():
            if isinstance(value, base):
                return {TAG: tag, **self._collection(value, tag), **_subclass(value, base)}
        for tag, base in PRIMITIVES.items():
            if isinstance(value, base):
                content = self.write(str.__str__(value) if base is str else base(value))
                return {TAG: tag, "v": content, **kept} if (kept := _subclass(value, base)) else content
        for tag, scalar in SCALARS.items():
            if isinstance(value, scalar.type):
                return self._scalar(value, tag) | _subclass(value, scalar.type)
        self.opaque.append(value)
        return {TAG: "opaque", "class": name_of(cls)}

    def _scalar(self, value: Any, tag: str) -> dict[str, Any]:
        # A model shows its bytes as text, so a secret in them must be masked here too. And a mask must stay in sight.
        if tag == "bytes" and (self._depth or MASK.encode() in value):
            with suppress(UnicodeDecodeError):
                return {TAG: "utf8", "v": value.decode()}
        return {TAG: tag, "v": SCALARS[tag].write(value)}

    def _collection(self, value: Any, tag: str) -> dict[str, Any]:
        if tag in MAPPINGS:
            node: dict[str, Any] = {"v": [[self.write(key), self.write(item)] for key, item in value.items()]}
        else:
            node = {"v": [self.write(item) for item in value]}
        if tag in ("set", "frozenset"):
            node["v"].sort(key=ascii)
        elif tag == "deque":
            node["maxlen"] = value.maxlen
        elif tag == "defaultdict" and isinstance(value.default_factory, type):
            node["factory"] = name_of(value.default_factory)
        return node

    def _object(self, value: Any, cls: type) -> Tree:
        parts = objects.take_apart(value)
        self._depth += 1
        fields = {name: self.write(item) for name, item in parts.fields.items()}
        private = {name: self._aside(item) for name, item in parts.private.items() if (cls, name) not in self._unkept}
        self._unkept.update((cls, name) for name, tree in private.items() if tree is _OPAQUE)
        private = {name: tree for name, tree in private.items() if tree is not _OPAQUE}
        defaults = {name: objects.default_of(cls, name) for name in fields}
        marks = self.marks(defaults, _left_out(value, parts), parts.fields, fields)
        self._depth -= 1
        if (is_subclass := cls not in self._declared.classes) and self._declared.knows(cls):
            self.subclasses.add(cls)
        named = is_subclass or cls in self._declared.alternatives
        marks |= {"unset": parts.unset, "absent": parts.absent, "private": private, "named": named}
        return {TAG: "object", "class": name_of(cls), "v": fields} | {name: it for name, it in marks.items() if it}

    def _aside(self, value: Any) -> Tree:
        """The tree of an optional part, or `_OPAQUE` if it cannot be stored."""
        writer = self.another()
        writer._depth = self._depth
        try:
            tree = writer.write(value)
        except (InvalidValue, RecursionError):  # a secret, or a link back to its owner
            return _OPAQUE
        return _OPAQUE if writer.opaque else tree

    def marks(
        self,
        defaults: Mapping[str, objects.Default | None],
        left_out: Container[str],
        values: dict[str, Any],
        trees: dict[str, Tree],
    ) -> dict[str, Any]:
        """The fields or parameters that are at their default, and those that a factory drew."""
        marks: dict[str, list[str]] = {"default": [], "drawn": []}
        for name, default in defaults.items():
            if default is None:
                continue
            if is_drawn := _is_drawn(default, name in left_out, values[name]):
                marks["drawn"].append(name)
            # A factory may have side effects, so it is called only if it is likely to give this value again.
            may_agree = not default.draws or type(values[name]) is date or (name in left_out and not is_drawn)
            if may_agree and identical(trees[name], self._default(default, values)):
                marks["default"].append(name)
        return marks

    def _default(self, default: objects.Default, others: dict[str, Any]) -> Tree:
        if default not in self._defaults:
            self._defaults[default] = _OPAQUE
            with suppress(Exception):  # a factory is the user's code
                self._defaults[default] = self._aside(default.make(others))
        return self._defaults[default]


def identical(one: Tree, other: Tree) -> bool:
    """Strict equality. Python's own takes 1, 1.0 and True for equal."""
    return bool(one == other) and (type(one) is str or ascii(one) == ascii(other))


def drawn_fields(value: Any) -> list[str]:
    cls: Any = type(value)
    parts = objects.take_apart(value)
    left_out = _left_out(value, parts)
    return [
        name for name, item in parts.fields.items() if _is_drawn(objects.default_of(cls, name), name in left_out, item)
    ]


def _left_out(value: Any, parts: objects.Parts) -> Container[str]:
    """The fields that may have been left out. For a dataclass, which does not say, that is all but the amounts."""
    if isinstance(value, BaseModel):
        return set(parts.unset)
    return {name for name, item in parts.fields.items() if type(item) not in (int, Decimal)}


def _is_drawn(default: objects.Default | None, left_out: bool, value: Any) -> bool:
    """Whether a factory drew the value. A collection or an object never counts, since code may have filled it since."""
    return bool(default and default.draws and left_out) and (type(value) in _SCALAR_TAGS or type(value) in (str, int))


def _subclass(value: Any, base: type) -> dict[str, str]:
    """The note of a subclass. One with state comes back as its base: an SDK's dict may hold its client and API key."""
    cls = type(value)
    has_state = getattr(value, "__dict__", None) or any(vars(each).get("__slots__") for each in _between(cls, base))
    is_remade = cls.__new__ is base.__new__ or (isfunction(cls.__new__) and (base is float or base not in _SCALAR_TAGS))
    return {} if cls is base or has_state or not is_remade else {"class": name_of(cls)}


def _between(cls: type, base: type) -> list[type]:
    return [each for each in cls.__mro__ if each not in base.__mro__]
