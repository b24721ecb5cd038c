"""Makes the characters that a reader would not see, or be misled by, visible."""

import json
import re

_UNUSUAL = re.compile(r"[^ -~]")
# Python calls these printable, yet they draw nothing: joiners, fillers, variation selectors and the braille blank.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def visible(text: str, keep: str = "") -> str:
    """`text` with control, bidirectional and hidden characters, except those in `keep`, as JSON escapes."""

    def show(found: re.Match[str]) -> str:
        character = found[0]
        if character in keep or (character.isprintable() and not _BLANK.match(character)):
            return character
        return json.dumps(character)[1:-1]

    return _UNUSUAL.sub(show, text)
