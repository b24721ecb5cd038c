"""Words the errors of a JSON Schema validator for a person: each names its field, and says what to write there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from ripstop.base.typed import schemas
from ripstop.base.typed.descriptions import describe, description_of, own_title
from ripstop.base.typed.schemas import Schema

if TYPE_CHECKING:
    from jsonschema import ValidationError

_MOST = 5


def explain(errors: Iterable["ValidationError"], value: Any, schema: Schema, what: str) -> str:
    """`what` names the whole of `value`, as in "The answer"."""
    found = dict.fromkeys(
        each for error in errors for cause in _causes(error) for each in _problems(cause, value, schema)
    )
    sentences = [f"{name or what} {problem}" for name, problem in found][:_MOST]
    more = " There are more problems." if len(found) > _MOST else ""
    return f"{what} is refused: " * bool(next(iter(found))[0]) + " ".join(sentences) + more


def _causes(error: "ValidationError") -> Iterator["ValidationError"]:
    """For a union, the errors of the branch that the value was most likely meant for."""
    branches = defaultdict(list)
    for each in error.context or ():
        branches[next(iter(each.relative_schema_path), None)].append(each)
    near = [errors for errors in branches.values() if not any(map(_is_other_kind, errors))]
    if not near:
        yield error
    for each in min(near, key=_distance, default=()):
        yield from _causes(each)


def _is_other_kind(error: "ValidationError") -> bool:
    return error.validator == "type" and not error.relative_path


def _distance(errors: list["ValidationError"]) -> tuple[bool, int]:
    return any(each.validator == "const" for each in errors), len(errors)  # a constant tells a union's objects apart


def _problems(error: "ValidationError", whole: Any, root: Schema) -> Iterator[tuple[str, str]]:
    """Each field's name, which is empty for the whole value, and what is wrong with it."""
    path = list(error.absolute_path)
    value, schema = _at(path, whole, root)
    failed: Any = error.schema
    if error.validator == "required":
        for name in (name for name in failed["required"] if name not in value):
            part = _member(name, value, schema, root)
            yield _name([*path, name], part), f"is missing. {_advice(part, root)}"
    elif error.validator == "additionalProperties" and (known := failed.get("properties")):
        for name in (name for name in value if name not in known):
            yield _name([*path, name], None), f"is not a field. The fields are {', '.join(known):.300}."
    elif value is None:
        yield _name(path, schema), f"is missing. {_advice(schema, root)}"
    else:
        yield _name(path, schema), f"{_state(value, error)}. {_advice(schema, root)}"


def _at(path: Sequence[str | int], value: Any, root: Schema) -> tuple[Any, Any]:
    schema: Any = root
    for key in path:
        if isinstance(key, int):
            schema = schemas.item_of(schemas.alternatives_of(schema, root), key)
        else:
            schema = _member(key, value, schema, root)
        value = value[key]
    return value, schema


def _member(name: str, value: dict[str, Any], schema: Any, root: Schema) -> Any:
    members = schemas.members_of({name: None} | value, schemas.alternatives_of(schema, root))
    return members[0][2]


def _name(path: Sequence[str | int], schema: Any) -> str:
    name = ".".join(f"{key!s:.80}" for key in path)
    title = own_title(str(path[-1]), schema) if path else None
    return f"{name} ({title})" if title else name


def _state(value: Any, error: "ValidationError") -> str:
    if isinstance(value, list):
        return "has an item twice" if error.validator == "uniqueItems" else f"is a list of {len(value):,}"
    if isinstance(value, dict):
        return "is an object" if error.validator == "type" else "does not fit"
    if isinstance(value, str) and error.validator in ("minLength", "maxLength"):
        return f"has {len(value):,} character{'s' * (len(value) != 1)}" if value else "is empty"
    return f"is {str(value).lower():.80}" if isinstance(value, Decimal | bool) else f"is {value!r:.80}"


def _advice(schema: Any, root: Schema) -> str:
    """Only its author's description can explain a pattern that has no simple words."""
    has_pattern = any("pattern" in each for each in schemas.alternatives_of(schema, root))
    about = description_of(schema).rstrip(".") if has_pattern else ""
    return f"Write {describe(schema, root):.1000}" + (f" ({about:.300})." if about else ".")
