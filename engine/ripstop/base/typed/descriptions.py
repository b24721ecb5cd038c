"""Says in plain words what a JSON Schema wants, for a form's hint, a prompt or a refusal."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from ripstop.base.typed import patterns
from ripstop.base.typed.schemas import Schema, alternatives_of, choices_of, is_decimal

_FORMATS = {
    "date": "a date such as 2030-01-31",
    "date-time": "a date and time such as 2030-01-31T09:30Z",
    "time": "a time of day such as 09:30",
    "duration": "a length of time such as 1h30m",
    "uuid": "a UUID such as 123e4567-e89b-12d3-a456-426614174000",
    "uri": "an address such as https://example.com/page",
    "email": "an email address such as name@example.com",
}
_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}
_MOST_LISTED = 20
_DEEPEST = 2  # a type may hold itself


def describe(schema: Any, root: Schema, depth: int = 0) -> str:
    """A phrase to follow "Write", such as "a whole number from 1 to 5"."""
    branches = alternatives_of(schema, root)
    phrases = [_plain(each, root, depth) for each in branches if not choices_of(each)]
    if choices := [_spelled(choice) for each in branches for choice in choices_of(each)]:
        phrases.insert(0, _listed(choices, "or"))
    phrase = ", or ".join(dict.fromkeys(phrases)) or "any value"
    examples = next((each["examples"] for each in (schema, *branches) if _has(each, "examples")), None)
    if isinstance(examples, list) and not choices and " such as " not in phrase:
        phrase += f", such as {_spelled(examples[0])}"
    return phrase


def own_title(name: str, schema: Any) -> str | None:
    """The title that the author gave a member. Pydantic makes up one from the name where there is none."""
    title = schema.get("title") if isinstance(schema, dict) else None
    return title if isinstance(title, str) and title not in ("", name.title().replace("_", " ").strip()) else None


def description_of(schema: Any) -> str:
    return " ".join(str(schema["description"]).split()) if _has(schema, "description") else ""


def _has(schema: Any, keyword: str) -> bool:
    return isinstance(schema, dict) and bool(schema.get(keyword))


def _plain(branch: Schema, root: Schema, depth: int) -> str:
    if is_decimal(branch):
        return _number("a number", branch | branch.get("anyOf", [{}])[0])
    match branch.get("type", "object" if "properties" in branch else None):
        case "number":
            return _number("a number", branch)
        case "integer":
            return _number("a whole number", branch)
        case "string":
            return _text(branch)
        case "boolean":
            return "true or false" if depth else "yes or no"
        case "null":
            return "null"
        case "array":
            return _list(branch, root, depth)
        case "object":
            return _object(branch, root, depth)
    return "any value"


def _number(noun: str, branch: Schema) -> str:
    bounds = {words: _digits(branch[keyword]) for keyword, words in _BOUNDS.items() if keyword in branch}
    if bounds.keys() == {"at least", "at most"}:
        noun += f" from {bounds['at least']} to {bounds['at most']}"
    elif bounds:
        limits = " and ".join(f"{words} {bound}" for words, bound in bounds.items())
        noun += f" of {limits}" if limits.startswith("at ") else f" {limits}"
    return noun + (f", in steps of {_digits(branch['multipleOf'])}" if "multipleOf" in branch else "")


def _digits(bound: Any) -> str:
    if not isinstance(bound, float):
        return str(bound)
    return str(int(bound)) if bound.is_integer() and abs(bound) < 1e16 else f"{Decimal(repr(bound)):f}"


def _text(branch: Schema) -> str:
    if (phrase := _FORMATS.get(branch.get("format", ""))) is not None:
        return phrase
    phrase = "text" + _size(branch.get("minLength"), branch.get("maxLength"), "character")
    phrase = phrase.removesuffix(" of at least 1 character")
    if "pattern" not in branch:
        return phrase
    words = patterns.in_words(branch["pattern"])
    return f"{phrase} with {words}" if words else f"{phrase} in the required format"


def _size(least: int | None, most: int | None, unit: str) -> str:
    if least and most is not None:
        count = str(most) if least == most else f"{least} to {most}"
    elif least or most is not None:
        count = f"at least {least}" if least else f"at most {most}"
    else:
        return ""
    return f" of {count} {unit}{'s' * ((least if most is None else most) != 1)}"


def _list(branch: Schema, root: Schema, depth: int) -> str:
    phrase = "a JSON list" + _size(branch.get("minItems"), branch.get("maxItems"), "item")
    phrase += " with no repeats" if branch.get("uniqueItems") else ""
    if depth >= _DEEPEST:
        return phrase
    if places := branch.get("prefixItems"):
        return f"{phrase} ({'; '.join(describe(each, root, depth + 1) for each in places[:_MOST_LISTED])})"
    return f"{phrase} (each {describe(branch['items'], root, depth + 1)})" if branch.get("items") else phrase


def _object(branch: Schema, root: Schema, depth: int) -> str:
    phrase = "a JSON object" + _size(branch.get("minProperties"), branch.get("maxProperties"), "member")
    if depth >= _DEEPEST:
        return phrase
    members = [
        f"{name} ({'' if name in branch.get('required', ()) else 'optional: '}{describe(part, root, depth + 1)})"
        for name, part in branch.get("properties", {}).items()
    ]
    if members:
        return f"{phrase} with {_listed(members, 'and')}"
    parts = {"name": branch.get("propertyNames"), "value": branch.get("additionalProperties")}
    if isinstance(parts["name"], dict):
        parts["name"] = {"type": "string"} | parts["name"]
    each = [f"each {role} {describe(part, root, depth + 1)}" for role, part in parts.items() if isinstance(part, dict)]
    return f"{phrase} ({'; '.join(each)})" if each else phrase


def _listed(items: Sequence[str], last: str) -> str:
    if len(items) > _MOST_LISTED:
        return f"{', '.join(items[:_MOST_LISTED])} {last} {len(items) - _MOST_LISTED:,} more"
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if items[1:] else items[0]


def _spelled(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
