"""Reads what is typed in a terminal as the type that is wanted."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import PydanticUserError

from ripstop.client import exact_json
from ripstop.client.fitting import alternatives_of
from ripstop.client.starting import StartOptions
from ripstop.errors import InvalidValue, UsageError
from ripstop.kernel.signatures import Signature

Schema = dict[str, Any]


def pairs(written: Iterable[str], option: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    for pair in written:
        name, equals, text = pair.partition("=")
        if not equals or not (name := name.strip()):
            raise UsageError(f"{option} takes NAME=VALUE, and got {pair!r:.80}.")
        if texts.setdefault(name, text) != text:
            raise UsageError(f"{option} gives two values for {name}. Keep one.")
    return texts


def read(text: str, schema: Schema | None, what: str, root: Schema | None = None) -> Any:
    """The text as typed where `schema` takes text. Otherwise its JSON value, or the text for a validator to coerce."""
    root = root or schema or {}
    branches = alternatives_of(schema, root)
    strings = [branch for branch in branches if branch.get("type") == "string"]
    if strings and (text != "null" or any("format" not in each and "enum" not in each for each in strings)):
        return text
    try:
        value = exact_json.loads(text, what)
    except InvalidValue:
        if text.lstrip().startswith(("{", "[")) and any(each.get("type") in ("object", "array") for each in branches):
            raise
        return text
    return exact_json.typed(value, schema, root)


def read_members(texts: Mapping[str, str], schema: Schema | None) -> dict[str, Any]:
    """Members of the object that `schema` describes."""
    properties = (schema or {}).get("properties", {})
    return {name: read(text, properties.get(name), name, schema) for name, text in texts.items()}


def read_inputs(texts: Mapping[str, str], signature: Signature) -> dict[str, Any]:
    """A workflow's inputs as JSON values, validated."""
    plain: dict[str, Any] = {}
    for name, text in texts.items():
        try:
            schema = signature.schema([name])
        except (InvalidValue, PydanticUserError):  # an unknown name, which is refused below, or a type with no schema
            schema = None
        plain |= read_members({name: text}, schema)
    return normalised(plain, signature)


def normalised(inputs: Mapping[str, Any], signature: Signature) -> dict[str, Any]:
    """Valid inputs in their one stored form, without the defaults."""
    checked = signature.load(inputs)
    return signature.dump({name: checked[name] for name in inputs})


def read_result(text: str, schema: Schema | None) -> Any:
    """A step's result. It is JSON, in which a text or a Decimal may go without quotes."""
    if text.lstrip().startswith(("{", "[", '"')):
        return exact_json.typed(exact_json.loads(text, "The result"), schema)
    return read(text, schema, "The result")


def read_untyped(text: str, what: str) -> Any:
    """JSON, or else the text as typed. What begins like an object must be one."""
    try:
        value = exact_json.loads(text, what)
    except InvalidValue:
        if text.lstrip().startswith("{"):
            raise
        return text
    return exact_json.untyped(value)


def read_input(text: str, name: str) -> Any:
    """An input whose type only the worker knows. It stays text, for the worker to read, unless it is clearly JSON."""
    is_json = text.lstrip().startswith(("{", "[", '"')) or text == "null"
    return read_untyped(text, f"Input {name}") if is_json else text


def read_unknown_inputs(written: Iterable[str] | None) -> dict[str, Any]:
    """Each `--input`, for a workflow whose code is not at hand."""
    return {name: read_input(text, name) for name, text in pairs(written or (), "--input").items()}


def start_options(
    id: str | None, queue: str | None, delay: str | None, deadline: str | None, labels: Iterable[str] | None
) -> StartOptions:
    named_queue = None if queue is None else queue.strip()
    return StartOptions(id=id, queue=named_queue, delay=delay, deadline=deadline, labels=pairs(labels or (), "--label"))
