"""Says what a tool seems to do, and which category it is in."""

import re
from collections.abc import Iterable

from ripstop.factory.records import Access, Entry
from ripstop.factory.verbs import DELETING, PLAIN_WRITING, READING, WRITING, base_form
from ripstop.search.keywords import spaced

_CATEGORIES = {
    "version control": "git github gitlab commit branch repository repo",
    "files": "file filesystem directory directories folder path",
    "time": "time timezone clock date calendar",
    "databases": "sql database db table postgres sqlite mysql",
    "web": "web url http browser page website internet",
    "messages": "email mail message slack sms chat notification",
    "money": "payment refund invoice charge price currency stock bank order",
    "mathematics": "calculate calculator math sum arithmetic",
    "places": "weather map location route forecast",
}


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", spaced(text).lower())


def access(name: str, description: str, *, reads: bool | None, believed: bool) -> Access:
    """`reads` is what the server or the user says, if either does. In doubt, a tool writes."""
    if reads and believed:
        return "read"
    words = words_of(name)
    verbs = [word for word in words if word in READING | WRITING | DELETING]
    # In get_order and list_commit, the later word is a noun. In get_and_reset, it is not.
    joined = not {"and", "or", "then"}.isdisjoint(words)
    acts = [verb for at, verb in enumerate(verbs) if joined or at == 0 or verb in PLAIN_WRITING]
    if not DELETING.isdisjoint(acts):
        return "delete"
    if reads is False or not WRITING.isdisjoint(acts):
        return "write"
    if reads:
        return "read"
    said = words_of(description.partition(". ")[0])
    if "sql" in {*words, *said} or any(base_form(word, PLAIN_WRITING) for word in said):
        return "write"
    return "read" if acts or (said and base_form(said[0], READING)) else "write"


def own_verbs(entries: Iterable[Entry]) -> set[str]:
    """The verbs of tools that write, where a description shows one: "Reboots a host" for reboot_host."""
    verbs = set()
    for entry in entries:
        first, second, *_ = *words_of(entry["description"][:100]), "", ""
        if entry["access"] != "read" and second in ("a", "an", "the", "one", "all"):
            verbs.add(base_form(first, frozenset(words_of(entry["name"])) - READING))
    return {verb for verb in verbs if verb}


def category(server: str, name: str, description: str) -> str:
    """By words in the server's name, the tool's name and its description, which count in that order."""
    texts = [(weight, set(words_of(text))) for weight, text in ((5, server), (3, name), (1, description))]

    def score(category: str) -> int:
        cues = {form for cue in _CATEGORIES[category].split() for form in (cue, f"{cue}s")}
        return sum(weight for weight, words in texts if cues & words)

    best = max(_CATEGORIES, key=score)
    return best if score(best) else "other"
