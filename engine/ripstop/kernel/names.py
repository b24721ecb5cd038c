"""The rules for names and ids, which end up in keys, queues, URLs and terminals."""

import re
from collections.abc import Collection, Mapping

from ripstop.errors import InvalidValue

LONGEST = 200
LONGEST_KEY = 1500  # bytes. With a run's id, and what notes add, it must fit the 2,704 of a PostgreSQL index row
_MOST_LABELS = 50
_NAME = re.compile(r"\w[\w.:-]*")


def check_name(name: str, what: str) -> str:
    """`name`, if it can name a definition, a queue or a scope."""
    if not isinstance(name, str) or len(name) > LONGEST or not _NAME.fullmatch(name):
        raise InvalidValue(f"{what} is {name!r:.80}. Use up to {LONGEST} letters, digits and . _ : - with no spaces.")
    return name


def check_label(text: str, what: str) -> str:
    """`text` without surrounding space, if it can be an id, a role or a person's name."""
    if not isinstance(text, str) or not 0 < len(text.strip()) <= LONGEST or not text.strip().isprintable():
        raise InvalidValue(f"{what} is {text!r:.80}. Use text of 1 to {LONGEST} printable characters.")
    return text.strip()


def key_too_long(key: str) -> InvalidValue:
    size = len(key.encode())
    return InvalidValue(
        f"The key {key:.60}...{key[-60:]} has {size:,} bytes, and a step's key may have {LONGEST_KEY:,}, with its "
        "scopes. Nest fewer scopes and agents, shorten their names, or use a child run."
    )


def check_choice(given: object, choices: Collection[str], what: str) -> str:
    """`given` in lower case, if it is one of `choices`."""
    if (word := str(given).strip().lower()) not in choices:
        raise InvalidValue(f"{what} is {given!r:.80}. Write one of: {', '.join(choices)}.")
    return word


def check_labels(labels: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(labels, Mapping) or len(labels) > _MOST_LABELS:
        raise InvalidValue(f"labels maps at most {_MOST_LABELS} names to text, and {labels!r:.80} does not.")
    return {
        check_name(name, "A label's name"): check_label(str(value), f"Label {name}") for name, value in labels.items()
    }
