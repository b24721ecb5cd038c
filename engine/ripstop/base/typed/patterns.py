"""Puts a simple regular expression into words, for a person who has to type text that matches it."""

import re

_PIECE = re.compile(
    r"(?:(?P<set>\\[dws]|\.|\[(?:[^\\\]^]|\\[^a-zA-Z0-9]|\\[dws])+\])|(?P<mark>\\[^a-zA-Z0-9]|[^\\\[\](){}|?*+^$]))"
    r"(?P<count>[?*+]|\{[0-9]+(?:,[0-9]*)?\})?"
)
_MEMBER = re.compile(r"\\[dws]|[^\\]-[^\\]|\\?.")
_SETS = {
    r"\d": "digit",
    "0-9": "digit",
    "A-Z": "capital letter",
    "a-z": "small letter",
    r"\s": "space",
    " ": "space",
}
_COUNTS = {"": "{1}", "?": "{0,1}", "*": "{0,}", "+": "{1,}"}
_MOST_PIECES = 8


def in_words(pattern: str) -> str | None:
    """Such as `"INV-", then 4 digits`. None for a pattern with groups or alternatives, or one that is too long."""
    body = pattern.removeprefix("^").removesuffix("$")
    found = list(_PIECE.finditer(body))
    if "".join(each[0] for each in found) != body:
        return None
    pieces, literal = [], ""
    for each in found:
        if each["mark"] and not each["count"]:
            literal += each["mark"][-1]
            continue
        if literal:
            pieces.append(f'"{literal}"')
        pieces.append(_counted(each["set"] or f"[{each['mark']}]", each["count"] or ""))
        literal = ""
    pieces += [f'"{literal}"'] if literal else []
    if pattern.startswith("^") and not pattern.endswith("$"):
        pieces.append("anything")
    return ", then ".join(pieces) if 0 < len(pieces) <= _MOST_PIECES else None


def _counted(members: str, count: str) -> str:
    least, comma, most = _COUNTS.get(count, count)[1:-1].partition(",")
    if not comma:
        number = least
    elif most:
        number = f"up to {most}" if least == "0" else f"{least} to {most}"
    else:
        number = "any number of" if least == "0" else f"{least} or more"
    plural = "" if (most if comma else least) == "1" else "s"
    if members == ".":
        return f"{number} character{plural}"
    names = [_name(each, plural) for each in _MEMBER.findall(members.removeprefix("[").removesuffix("]"))]
    return f"{number} {' or '.join(dict.fromkeys(names))}"


def _name(member: str, plural: str) -> str:
    if member == r"\w":
        return f"letter{plural} or digit{plural}"
    if member in _SETS:
        return _SETS[member] + plural
    return f"of {member[0]} to {member[2]}" if len(member) == 3 else f'"{member[-1]}"'
