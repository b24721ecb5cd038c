"""Reads a block of options against a table, into plain values. No message repeats a value, which may be a secret."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ripstop.errors import suggestion
from ripstop.loom.problems import Problem
from ripstop.loom.syntax.values import Condition, Items, Name, Node, Number, Options, OptionValue, Schema, Text

Settings = dict[str, Any]
Reader = Callable[[OptionValue], Any]

REFERENCE = re.compile(r"(env|secret)\.\w+")
_SECRET_NAME = re.compile(r"authorization|cookie|(^|[-_.])(auth|token|secret|password|apikey|key)($|[-_])", re.I)
_BYTES = {"": 1, "k": 2**10, "kb": 2**10, "m": 2**20, "mb": 2**20, "g": 2**30, "gb": 2**30}


class Refused(Exception):
    """An option's value is wrong. The message continues a sentence that begins with the option's name."""

    def __init__(self, text: str, code: str = "value") -> None:
        super().__init__(text)
        self.code = code


@dataclass(frozen=True)
class Table:
    """`others` gives the reader of an option whose name is the script's own choice, or None."""

    options: Mapping[str, "Reader | Table"]
    required: tuple[str, ...] = ()
    others: Callable[[str], Reader | None] = field(default=lambda name: None)
    windowed: tuple[str, ...] = ()  # those that take `per day`
    without_braces: Reader | None = None  # for a block that may be written another way


def read(block: Options, table: Table, owner: str, problems: list[Problem]) -> Settings:
    """The valid options of a block. What is wrong is added to `problems`."""
    settings: Settings = {}
    seen: set[str] = set()
    for option in block.entries:
        name = option.name.text
        if (reader := table.options.get(name) or table.others(name)) is None:
            message = f"{owner} has no option `{name:.80}`. {suggestion(name[:80], table.options)}"
            problems.append(Problem.at(option.name, "option", message))
            continue
        if name in seen:
            problems.append(Problem.at(option.name, "duplicate", f"{owner} has `{name}` twice. Keep one."))
        seen.add(name)
        if option.per and name not in table.windowed:
            problems.append(Problem.at(option.per, "value", f"`{name}` of {owner} takes no `per`."))
        try:
            if not isinstance(reader, Table):
                settings[name] = reader(option.value)
            elif isinstance(option.value, Options):
                settings[name] = read(option.value, reader, f"the {name} of {owner}", problems)
            elif reader.without_braces:
                settings[name] = reader.without_braces(option.value)
            else:
                raise Refused("takes options in braces.")
        except Refused as refusal:
            place = option.name if refusal.code == "unsupported" else option.value
            problems.append(Problem.at(place, refusal.code, f"`{name}` of {owner} {refusal}"))
    problems += [Problem.at(block, "option", f"{owner} needs `{name}`.") for name in table.required if name not in seen]
    return settings


def prose(value: Node) -> str:
    if not isinstance(value, Text):
        raise Refused("takes text in quotes.")
    return value.value


def text(value: Node) -> str:
    if not (found := prose(value).strip()):
        raise Refused("is empty.")
    return found


def word(value: Node) -> str:
    """A name, with or without quotes."""
    if not isinstance(value, Name | Text):
        raise Refused("takes a name.")
    return value.text if isinstance(value, Name) else text(value)


def setting(value: OptionValue) -> str:
    """A literal value, or a reference such as env.NAME that a worker looks up."""
    if isinstance(value, Number) and not value.unit:
        return value.digits
    if isinstance(value, Name) and REFERENCE.fullmatch(value.text):
        return value.text
    if not isinstance(value, Text):
        raise Refused("takes text in quotes, or env.NAME.")
    return text(value)


def secret(value: OptionValue) -> str:
    if not isinstance(value, Name | Text) or not REFERENCE.fullmatch(word(value)):
        raise Refused("is a credential, and must not stand in the script. Write env.NAME or secret.NAME.", "secret")
    return word(value)


def by_name(name: str) -> Reader:
    """The reader for a header or a variable, whose name tells whether it is a credential."""
    return secret if _SECRET_NAME.search(name) else setting


def sentences(value: OptionValue) -> list[str]:
    return [prose(each) for each in value.items] if isinstance(value, Items) else [prose(value)]


def words(value: OptionValue) -> list[str]:
    """A list, or text with commas."""
    given = [word(each) for each in value.items] if isinstance(value, Items) else word(value).split(",")
    return list(dict.fromkeys(filter(None, map(str.strip, given))))


def flag(value: OptionValue) -> bool:
    if not isinstance(value, Name | Text) or (said := word(value).lower()) not in ("true", "false"):
        raise Refused("takes true or false.")
    return said == "true"


def one_of(*known: str) -> Reader:
    def choose(value: OptionValue) -> str:
        said = re.sub(r"[- ]", "_", word(value).lower()) if isinstance(value, Name | Text) else ""
        if said not in known:
            raise Refused(f"takes one of: {', '.join(known)}.")
        return said

    return choose


def number(least: float, most: float) -> Reader:
    def within(value: OptionValue) -> float:
        if not isinstance(value, Number) or value.unit or not least <= value.value <= most:
            raise Refused(f"takes a number from {least:,} to {most:,}.")
        return value.value

    return within


def whole(least: int = 1, most: int = 10**15) -> Reader:
    def within(value: OptionValue) -> int:
        if isinstance(value, Number) and value.unit in ("", "k"):
            count = value.value * (1000 if value.unit else 1)
            if count == int(count) and least <= count <= most:
                return int(count)
        raise Refused(f"takes a whole number from {least:,} to {most:,}.")

    return within


def duration(value: OptionValue) -> float:
    if not isinstance(value, Number) or not value.seconds or value.seconds < 0:
        raise Refused("takes a length of time, such as 20s or 5m.")
    return value.seconds


def size(value: OptionValue) -> int:
    if not isinstance(value, Number) or not 1 <= (count := value.value * _BYTES.get(value.unit, 0)) <= 2**30:
        raise Refused("takes a size up to 1g, such as 4096 or 64k.")
    return int(count)


def schema(value: OptionValue) -> Schema:
    if not isinstance(value, Schema):
        raise Refused("takes a schema, such as { answer: string }.")
    return value


def condition(value: OptionValue) -> Condition:
    if not isinstance(value, Condition):
        raise Refused("takes a condition on the call's arguments, such as (amount > 1000).")
    return value


def unsupported(advice: str) -> Reader:
    def refuse(value: OptionValue) -> None:
        raise Refused(f"is not supported by ripstop. {advice}", "unsupported")

    return refuse
