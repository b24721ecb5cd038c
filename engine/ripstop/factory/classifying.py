"""Tells reading from changing by the verbs in a name or a description, and puts each tool in a category."""

import re
from collections.abc import Iterable

from ripstop.factory.records import Access, Entry
from ripstop.search.keywords import spaced

READING = frozenset(
    """analyse analyze answer browse calculate check compare compute convert count describe diff display examine explain
    explore fetch find get give grep info inspect know list log look lookup monitor query read report retrieve return
    review search see show status summarise summarize tell translate tree view watch""".split()  # noqa: SIM905
)
DELETING = frozenset(
    "cancel clear delete destroy discard drop erase prune purge remove revoke rm truncate wipe".split()  # noqa: SIM905
)
# These are mostly verbs, so they need no object: "read and write".
PLAIN_WRITING = frozenset(
    """alter append create delete destroy erase execute insert manage modify organise organize overwrite publish remove
    rename replace rewrite save send submit undo unstage write""".split()  # noqa: SIM905
)
WRITING = PLAIN_WRITING | frozenset(
    """add apply approve archive assign book buy change charge checkout close commit copy deploy edit email exec fix
    init install invite kill make mark merge move notify order patch pay post push put rebase record refund reply reset
    restart restore revert run schedule sell set stage start stop store switch sync toggle transfer trigger update
    upload upsert credit debit deposit reimburse settle wire withdraw""".split()  # noqa: SIM905
)
# A tool that takes work back is chosen only where that is asked for.
UNDOING = frozenset({"reset", "restore", "revert", "undo", "unstage"})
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


def base_form(word: str, verbs: frozenset[str]) -> str | None:
    """The verb of which `word` is a present form: "copies" and "copying", but not "copied"."""
    stem = word.removesuffix("ing")
    forms = [
        word,
        word.removesuffix("s"),
        word.removesuffix("es"),
        word.removesuffix("ies") + "y" * word.endswith("ies"),
    ]
    forms += [stem, f"{stem}e", stem[:-1] if stem[-2:-1] == stem[-1:] else stem] if stem != word else []
    return next((form for form in forms if form in verbs), None)


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", spaced(text).lower())


def access(name: str, description: str, *, reads: bool | None, believed: bool) -> Access:
    """`reads` is what the server or the user says, if either does. If in doubt, it says that a tool writes."""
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
    """Words in the server's name count most, then those in the tool's name, then those in its description."""
    texts = [(weight, set(words_of(text))) for weight, text in ((5, server), (3, name), (1, description))]

    def score(category: str) -> int:
        cues = {form for cue in _CATEGORIES[category].split() for form in (cue, f"{cue}s")}
        return sum(weight for weight, words in texts if cues & words)

    best = max(_CATEGORIES, key=score)
    return best if score(best) else "other"
