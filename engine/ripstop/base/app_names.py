"""Checks the name of an app, and whether any code still declares it."""

import re
import weakref
from pathlib import Path

from ripstop.errors import UsageError

DEFAULT_APP = "default"  # an app that has no name
LONGEST = 60

_declared: "weakref.WeakKeyDictionary[object, str]" = weakref.WeakKeyDictionary()


def check_app_name(name: str, what: str) -> str:
    """`name` in lower case, so that Shop and shop are one app."""
    plain = name.strip().strip("'\"") if isinstance(name, str) else ""  # Docker's --env-file keeps the quotes
    if len(plain) > LONGEST or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", plain):
        raise UsageError(
            f"{what} is {name!r:.80}. An app's name has 1 to {LONGEST} letters from a to z, digits, - and _, and "
            f"begins with a letter or a digit. Write one such as {name_from(plain) or 'refund-desk'}."
        )
    return plain.lower()


def name_from(text: str) -> str:
    """The valid name that is nearest to `text`. It may be empty."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[:LONGEST].strip("-_")


def declare(app: object, name: str) -> None:
    _declared[app] = name


def is_still_declared(name: str, source: str | None, newcomer: str) -> bool:
    """Whether the app `name`, last seen in the file `source`, exists beside the one in the file `newcomer`.

    A file with the newcomer's own name proves nothing, since it may be an earlier release of it.
    """
    if name in list(_declared.values()):
        return True
    if not source or (path := Path(source)).name == Path(newcomer).name:
        return False
    try:
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
    except OSError:
        return False
    return bool(re.search(rf"""\bApp\([^)]*\bname\s*=\s*["']{re.escape(name)}["']""", text, re.IGNORECASE))
