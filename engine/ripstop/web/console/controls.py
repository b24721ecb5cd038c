"""One control of a form: which kind suits a schema and a value, and what the text typed into it means."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ripstop.base.escaping import visible
from ripstop.base.typed import times
from ripstop.base.typed.descriptions import describe
from ripstop.base.typed.schemas import (
    Schema,
    alternatives_of,
    choices_of,
    has_type,
    is_decimal,
    is_nullable,
    non_null_of,
)
from ripstop.base.typed.values import read, read_json
from ripstop.client.input_validation import fit
from ripstop.errors import InvalidValue
from ripstop.web.console.filters import as_json, hides

NOTHING: Any = object()
Kind = Literal["line", "lines", "number", "choice", "date", "time", "datetime-local", "list", "json", "any"]

_LONGEST_LINE = 60
_SHORT = ("format", "pattern", "maxLength")
_DAY, _CLOCK = r"[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}(?::[0-9]{2})?"
# A browser's picker for each format, with the values that it holds without changing them.
_PICKERS: dict[str, tuple[Kind, str]] = {
    "date": ("date", _DAY),
    "time": ("time", _CLOCK),
    "date-time": ("datetime-local", f"{_DAY}T{_CLOCK}"),
}
_NO_ZONE = "none"
_ODD_OFFSETS = "-09:30 -03:30 -02:30 +03:30 +04:30 +05:30 +05:45 +06:30 +08:45 +09:30 +10:30 +12:45 +13:45"
_OFFSETS = sorted(
    [f"{hour:+03}:00" for hour in range(-12, 15) if hour] + _ODD_OFFSETS.split(),
    key=lambda offset: int(offset.replace(":", "")),
)
_ZONES = {_NO_ZONE: "No time zone", "Z": "UTC"} | {offset: f"UTC{offset}" for offset in _OFFSETS}


@dataclass(frozen=True)
class Control:
    """`text` and `zone` are what it holds when the page is served, and `shown` is the value that they stand for."""

    id: str
    label: str
    schema: Any
    root: Schema
    shown: Any
    kind: Kind = "json"
    text: str = ""
    zone: str = ""
    choices: dict[str, Any] = field(default_factory=dict)  # by their labels

    @property
    def nullable(self) -> bool:
        return is_nullable(self.schema, self.root)

    @property
    def zones(self) -> dict[str, str]:
        return _ZONES if self.kind in ("time", "datetime-local") else {}

    @property
    def keyboard(self) -> str | None:
        """A phone's number pad may have no minus."""
        only = _only(self.schema, self.root)
        bounds = only.get("anyOf", [only])[0]
        if self.kind != "number" or self.text.startswith("-") or bounds.get("minimum", 0) < 0:
            return None
        return "numeric" if only.get("type") == "integer" else "decimal"

    @property
    def wanted(self) -> str:
        """What to type, or nothing where the control itself shows that."""
        if self.kind == "choice" or self.kind == "date" or self.zones:
            return ""
        if self.kind == "any":
            return "text, or JSON"
        branches = non_null_of(self.schema, self.root)
        if self.kind == "list":
            return f"one on each line: {describe(branches[0]['items'], self.root)}".removesuffix(": text")
        wanted = describe({"anyOf": branches, "examples": _examples(self.schema)}, self.root)
        return f"{wanted}, as JSON" if self.kind == "json" and "JSON" not in wanted else wanted

    def is_changed(self, form: Mapping[str, str]) -> bool:
        text = form.get(self.id, self.text)
        if self.zones and text:
            return (_to_the_minute(text), form.get(f"{self.id}.zone", self.zone)) != (self.text, self.zone)
        return text != self.text

    def missing(self) -> InvalidValue:
        advice = {"choice": "Choose one", "date": "Choose a date", "time": "Choose a time"}
        advice |= {"datetime-local": "Choose a date and time", "list": "Write one on each line, or [] for none"}
        return InvalidValue(f"{self.label} is empty. {advice.get(self.kind) or f'Write {self.wanted}'}.")

    def value(self, form: Mapping[str, str]) -> Any:
        text = form.get(self.id, "")
        if not text and self.nullable:
            return None
        if not text and not self._may_be_empty():
            raise self.missing()
        if self.kind == "list" and not _is_json_list(text):
            return self._items(text)
        if self.kind in ("json", "list"):
            return read_json(text, self.schema, self.label, self.root, self.shown)
        if text in self.choices:
            return self.choices[text]
        return self._scalar(text + self._zone(text, form), self.schema, self.label)

    def _may_be_empty(self) -> bool:
        is_text = self.kind in ("line", "lines") and "format" not in _only(self.schema, self.root)
        return is_text or self.kind == "list"

    def _zone(self, text: str, form: Mapping[str, str]) -> str:
        if not self.zones or times.has_zone(text):
            return ""
        if (zone := form.get(f"{self.id}.zone", self.zone)) not in self.zones:
            raise InvalidValue(f"{self.label} needs its time zone. Choose one, or choose {_ZONES[_NO_ZONE]!r}.")
        return zone.removeprefix(_NO_ZONE)

    def _items(self, text: str) -> list[Any]:
        schema = _only(self.schema, self.root)["items"]
        untouched = {str(item): item for item in self.shown} if isinstance(self.shown, list) else {}
        return [
            untouched[line] if line in untouched else self._scalar(line, schema, f"Line {number} of {self.label}")
            for number, line in enumerate(map(str.strip, text.split("\n")), 1)
            if line
        ]

    def _scalar(self, text: str, schema: Any, label: str) -> Any:
        """The client checks the whole value again. Checking here lets the refusal use the label."""
        value = read(text, schema, label, self.root)
        if value is not None and _is_scalar(only := _only(schema, self.root)):
            notes = {key: schema[key] for key in ("description", "examples") if key in schema}
            fit(value, only | notes, label)
        return value


def control_for(id: str, label: str, schema: Any, root: Schema, value: Any, *, roomy: bool = False) -> Control:
    """`roomy` gives plain text several lines."""
    made, only = Control(id, label, schema, root, value), _only(schema, root)
    empty = value is NOTHING or value is None
    choices = _choices(schema, root)
    chosen = [label for label, choice in choices.items() if choice == value]
    if choices and (empty or chosen):
        return replace(made, kind="choice", text="" if empty else chosen[0], choices=choices)
    if not hides(value):  # a control would hide such characters, and a browser would drop some
        text = "" if empty else str(value)
        if _is_number(only):
            return replace(made, kind="number", text=text)
        if only.get("type") == "string" and (empty or isinstance(value, str)):
            is_long = "\n" in text or len(text) > _LONGEST_LINE or (roomy and only.keys().isdisjoint(_SHORT))
            return _picker(made, only, text) or replace(made, kind="lines" if is_long else "line", text=text)
        if _is_scalar(_only(only.get("items"), root)) and "prefixItems" not in only and (empty or _fits_lines(value)):
            return replace(made, kind="list", text="" if empty else "\n".join(map(str, value)))
    if value is NOTHING:
        return made if any(map(has_type, alternatives_of(schema, root))) else replace(made, kind="any")
    return replace(made, text=visible(as_json(value), keep="\n"))


def _picker(made: Control, only: Schema, text: str) -> Control | None:
    if only.get("format") not in _PICKERS:
        return None
    kind, pattern = _PICKERS[only["format"]]
    if not text:
        return replace(made, kind=kind)
    found = re.fullmatch(f"({pattern})(.*)", text)
    if not found or (found[2] and (kind == "date" or found[2] not in _ZONES)):
        return None
    with suppress(InvalidValue):  # a picker would empty itself of a day that does not exist
        (times.time_of_day if kind == "time" else times.moment)(text, made.label)
        return replace(made, kind=kind, text=_to_the_minute(found[1]), zone=found[2] or _NO_ZONE)
    return None


def _to_the_minute(text: str) -> str:
    """Browsers differ on whether they send zero seconds."""
    return re.sub(r"(?<=[0-9]{2}:[0-9]{2}):00(\.0+)?$", "", text)


def _only(schema: Any, root: Schema) -> Schema:
    """The schema's one branch apart from null, if it has just one."""
    branches = non_null_of(schema, root)
    return branches[0] if len(branches) == 1 else {}


def _choices(schema: Any, root: Schema) -> dict[str, Any]:
    """Every value that the schema allows, by its label. Empty unless they can be listed and told apart."""
    pairs: list[tuple[str, Any]] = []
    branches = alternatives_of(schema, root)
    for branch in (each for each in branches if each.get("type") != "null"):
        if not (options := choices_of(branch) or [True, False] * (branch.get("type") == "boolean")):
            return {}
        title = branch.get("title") if "const" in branch and branch is not schema and branches[1:] else None
        pairs += [(visible(title) if title else _label(option), option) for option in options]
    choices = dict(pairs)
    return choices if len(choices) == len(pairs) and all(map(str.strip, choices)) else {}


def _label(option: Any) -> str:
    if isinstance(option, bool):
        return "yes" if option else "no"
    return visible(option if isinstance(option, str) else json.dumps(option))


def _examples(schema: Any) -> Any:
    return schema.get("examples") if isinstance(schema, dict) else None


def _is_number(branch: Schema) -> bool:
    return is_decimal(branch) or branch.get("type") in ("number", "integer")


def _is_scalar(branch: Schema) -> bool:
    return _is_number(branch) or branch.get("type") == "string"


def _fits_lines(value: Any) -> bool:
    """Whether it is a list that comes back the same from one item on each line."""
    if not isinstance(value, list) or not all(type(item) in (str, int, float) for item in value):
        return False
    return all(re.fullmatch(r"[^\s\[](.*\S)?", str(item)) for item in value)


def _is_json_list(text: str) -> bool:
    return text.lstrip().startswith("[") and text.rstrip().endswith("]")
