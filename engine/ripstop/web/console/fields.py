"""Forms made from JSON Schemas, and what people type in them as values.

`card` is an id that no other card has. It is a part of each control's name, so text can never pass between cards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ripstop.base.typed.descriptions import description_of, own_title
from ripstop.base.typed.schemas import Schema, is_nullable, non_null_of
from ripstop.errors import InvalidValue
from ripstop.web.console.controls import NOTHING, Control, control_for

_DEEPEST = 3  # of objects that get fields; a type may hold itself
_MOST_CONTROLS = 200  # with more, the form is JSON: a posted form has a limit on its fields


class InvalidFields(InvalidValue):
    def __init__(self, problems: list[str]) -> None:
        super().__init__(" ".join(problems))
        self.problems = problems


def problems_in(error: Exception) -> list[str]:
    return error.problems if isinstance(error, InvalidFields) else [str(error)]


@dataclass(frozen=True)
class Refused:
    """Why a form was not stored, with what was typed in it that the page's form does not hold."""

    problems: list[str]
    fields: dict[str, str]
    comment: str


@dataclass(frozen=True)
class Field:
    """A value in a form: one `control`, or for an object its `members`.

    `kept` is what it gives if nobody touches it, and is NOTHING where the type's own default applies.
    """

    name: str
    label: str
    description: str
    required: bool
    nullable: bool
    kept: Any
    shown: Any
    control: Control | None = None
    members: Sequence["Field"] = ()

    @property
    def is_optional(self) -> bool:
        """Whether it is served empty and may stay so."""
        return (self.shown is NOTHING or self.shown is None) and (self.nullable or not self.required)

    @property
    def controls(self) -> list[Control]:
        return [self.control] if self.control else [each for member in self.members for each in member.controls]

    def is_changed(self, form: Mapping[str, str]) -> bool:
        return any(each.is_changed(form) for each in self.controls)

    def value(self, form: Mapping[str, str]) -> Any:
        """NOTHING if it is to be left out."""
        if not self.is_changed(form):
            if self.kept is not NOTHING or not self.required:
                return self.kept
            if self.nullable:
                return None
        if self.control is None:
            is_cleared = not any(form.get(each.id, each.text) for each in self.controls)
            return None if self.nullable and is_cleared else _values(self.members, form)
        if self.required and self.kept is NOTHING and not form.get(self.control.id, "").strip():
            if self.nullable:
                return None
            raise self.control.missing()
        return self.control.value(form)

    def problem(self, form: Mapping[str, str]) -> str | None:
        """Why a posted form's text is refused, to show beside the control."""
        try:
            if any(each.id in form for each in self.controls):
                self.value(form)
        except InvalidValue as refusal:
            return str(refusal)
        return None


def for_edit(schema: Schema | None, arguments: Mapping[str, Any], card: str) -> list[Field]:
    """Each field is labelled as its argument is on the card, unless it has a title."""
    if not schema:
        return []
    return [
        _field(f"field.{card}.{n}", name, own_title(name, part) or name, part, schema, arguments.get(name, NOTHING))
        for n, (name, part) in enumerate(schema["properties"].items())
    ]


def edit_from(fields: list[Field], form: Mapping[str, str]) -> dict[str, Any] | None:
    """Only what the person changed."""
    return _values([each for each in fields if each.is_changed(form)], form) or None


def for_answer(schema: Schema, card: str) -> list[Field]:
    """A field for each member of an object, or else one for the whole answer."""
    return _spread(_whole(schema, card, "Your answer", roomy=True))


def answer_from(schema: Schema, form: Mapping[str, str], card: str) -> Any:
    return _whole(schema, card, "Your answer", roomy=True).value(form)


def for_result(schema: Schema, card: str) -> list[Field]:
    """No field for a step that returns None."""
    return [] if schema.get("type") == "null" else _spread(_whole(schema, card, "The result", required=bool(schema)))


def result_from(schema: Schema, form: Mapping[str, str], card: str) -> Any:
    """A step that declares no type may have returned None, so its field may stay empty."""
    value = _whole(schema, card, "The result", required=bool(schema)).value(form)
    return None if value is NOTHING else value


def typed_in(fields: Sequence[Field], form: Mapping[str, str], within: str = "") -> dict[str, str]:
    """The text of each control that was changed, by its label."""
    typed = {}
    for each in fields:
        if each.control and each.is_changed(form):
            zone = form.get(f"{each.control.id}.zone", "")
            typed[within + each.label] = f"{form.get(each.control.id, '')} {zone}".strip()
        typed |= typed_in(each.members, form, f"{within}{each.label}: ")
    return typed


def comment_from(form: Mapping[str, str], card: str) -> str:
    return form.get(f"comment.{card}", "").strip()


def _values(fields: Sequence[Field], form: Mapping[str, str]) -> dict[str, Any]:
    """Raises one error for all the fields that are refused."""
    values, problems = {}, []
    for each in fields:
        try:
            values[each.name] = each.value(form)
        except InvalidValue as refusal:
            problems += problems_in(refusal)
    if problems:
        raise InvalidFields(problems)
    return {name: value for name, value in values.items() if value is not NOTHING}


def _whole(schema: Schema, card: str, label: str, *, required: bool = True, roomy: bool = False) -> Field:
    id = f"field.{card}" if _record(schema, schema, NOTHING) else f"field.{card}.0"
    return _field(id, "", label, schema, schema, NOTHING, required=required, roomy=roomy)


def _spread(whole: Field) -> list[Field]:
    return [whole] if whole.control or whole.nullable else list(whole.members)


def _field(
    id: str,
    name: str,
    label: str,
    schema: Any,
    root: Schema,
    value: Any,
    *,
    required: bool = False,
    roomy: bool = False,
    depth: int = 0,
) -> Field:
    has_default = value is NOTHING and not required and isinstance(schema, dict)
    shown = schema.get("default", NOTHING) if has_default else value
    nullable = is_nullable(schema, root)
    about = (name, label, description_of(schema), required, nullable, value, shown)
    if depth < _DEEPEST and (record := _record(schema, root, shown)):
        given = shown if isinstance(shown, dict) else {}
        members = [
            _field(
                f"{id}.{n}",
                member,
                own_title(member, part) or member.replace("_", " ").strip().capitalize(),
                part,
                root,
                given.get(member, NOTHING),
                required=member in record.get("required", ()),
                depth=depth + 1,
            )
            for n, (member, part) in enumerate(record["properties"].items())
        ]
        if len((group := Field(*about, members=members)).controls) <= _MOST_CONTROLS:
            return group
    return Field(*about, control=control_for(id, label, schema, root, shown, roomy=roomy))


def _record(schema: Any, root: Schema, value: Any) -> Schema | None:
    """The object that the schema wants, if fields for its members would show all of `value`."""
    branches = non_null_of(schema, root)
    if len(branches) != 1 or not (members := branches[0].get("properties")):
        return None
    is_shown = value is NOTHING or value is None or (isinstance(value, dict) and value.keys() <= members.keys())
    return branches[0] if is_shown else None
