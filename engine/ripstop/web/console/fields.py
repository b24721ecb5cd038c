"""Forms made from JSON Schemas, and what people type in them as values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ripstop.base.escaping import visible
from ripstop.base.typed.schemas import alternatives_of, is_decimal
from ripstop.base.typed.values import read, read_json
from ripstop.errors import InvalidValue
from ripstop.web.console.filters import as_json, hides

_NOTHING: Any = object()
_LONGEST_LINE = 60
_EXAMPLES = {"date": "2030-01-31", "date-time": "2030-01-31T09:30:00Z", "time": "09:30", "duration": "1h30m"}


@dataclass(frozen=True)
class Field:
    """One control. `text` is what it holds when the page is served. `choices` go by their labels."""

    id: str
    name: str
    control: Literal["line", "lines", "number", "choice", "json"]
    text: str
    hint: str
    required: bool
    nullable: bool
    choices: dict[str, Any]
    schema: Any
    root: dict[str, Any]
    shown: Any  # the value that `text` stands for

    def value(self, typed: str) -> Any:
        if self.nullable and not typed:
            return None
        if self.control == "json":
            return read_json(typed, self.schema, self.name, self.root, self.shown)
        return self.choices[typed] if typed in self.choices else read(typed, self.schema, self.name, self.root)


def for_edit(schema: dict[str, Any] | None, arguments: Mapping[str, Any], card: str) -> list[Field]:
    if not schema:
        return []
    return [
        _field(f"field.{card}.{n}", name, part, schema, arguments.get(name, _NOTHING), required=False)
        for n, (name, part) in enumerate(schema["properties"].items())
    ]


def edit_from(fields: list[Field], form: Mapping[str, str]) -> dict[str, Any] | None:
    """Only what the person changed."""
    return {
        each.name: each.value(form[each.id]) for each in fields if form.get(each.id, each.text) != each.text
    } or None


def for_answer(schema: dict[str, Any], card: str) -> list[Field]:
    """A field for each member of an object, or else one for the whole answer."""
    if (record := _record(schema)) is None:
        return [_field(f"field.{card}.0", "Your answer", schema, schema, _NOTHING, required=True, alone=True)]
    return [
        _field(f"field.{card}.{n}", name, part, schema, _default(part), required=name in record.get("required", ()))
        for n, (name, part) in enumerate(record["properties"].items())
    ]


def answer_from(schema: dict[str, Any], form: Mapping[str, str], card: str) -> Any:
    fields = for_answer(schema, card)
    for each in fields:
        if each.required and not each.nullable and not form.get(each.id, "").strip():
            raise InvalidValue(f"{each.name} is empty. Fill it in, or reject the question.")
    if _record(schema) is None:
        return fields[0].value(form.get(fields[0].id, ""))
    given = [each for each in fields if each.required or form.get(each.id, each.text) != each.text]
    return {each.name: each.value(form.get(each.id, "")) for each in given}


def comment_from(form: Mapping[str, str], card: str) -> str:
    return form.get(f"comment.{card}", "").strip()


def _record(schema: dict[str, Any]) -> dict[str, Any] | None:
    branches = alternatives_of(schema, schema)
    return branches[0] if len(branches) == 1 and branches[0].get("properties") else None


def _default(schema: Any) -> Any:
    return schema.get("default", _NOTHING) if isinstance(schema, dict) else _NOTHING


def _field(
    id: str, name: str, schema: Any, root: dict[str, Any], value: Any, required: bool, alone: bool = False
) -> Field:
    branches = alternatives_of(schema, root)
    others = [branch for branch in branches if branch.get("type") != "null"]
    only = others[0] if len(others) == 1 else {}
    nullable, empty = len(others) < len(branches), value is _NOTHING or value is None
    options = [True, False] if only.get("type") == "boolean" else only.get("enum", [])
    choices = {_label(option): option for option in options}
    hints = [schema.get("description")] if isinstance(schema, dict) else []
    control: Any
    if choices and len(choices) == len(options) and "" not in choices and (empty or value in options):
        control, text = "choice", "" if empty else _label(value)
    elif (is_decimal(only) or only.get("type") in ("number", "integer")) and not hides(value):
        control, text = "number", "" if empty else str(value)
    elif only.get("type") == "string" and (empty or (isinstance(value, str) and not hides(value))):
        text = "" if empty else value
        is_long = "\n" in text or len(text) > _LONGEST_LINE or (alone and "format" not in only)
        control = "lines" if is_long else "line"
        if example := _EXAMPLES.get(only.get("format", "")):
            hints.append(f"As in {example}")
    else:  # text with hidden characters too: a control would hide them, and a browser would drop some
        control, text = "json", "" if value is _NOTHING else visible(as_json(value), keep="\n")
        hints.append("As JSON")
    hint = " · ".join(filter(None, hints))
    return Field(id, name, control, text, hint, required, nullable, choices, schema, root, value)


def _label(option: Any) -> str:
    if isinstance(option, bool):
        return "yes" if option else "no"
    return visible(option if isinstance(option, str) else json.dumps(option))
