"""Splits an agent's description into needs, and finds those that ask for a change and not only for reading."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ripstop.factory.classifying import DELETING, PLAIN_WRITING, READING, WRITING, base_form
from ripstop.factory.records import Access

_SENTENCE = re.compile(r"[.!?;:]+(?:\s+|$)|\n+|,?\s+(?:but|however|except)\b,?")
_PIECE = re.compile(r",\s+|\s+(?:and|or|nor|then|plus|as well as|&)\s+|(?<=read)/(?=write)|[()]")
_READ_ONLY = re.compile(r"\bread[- ]?only\b|\bonly (?:ever )?reads?\b")
_REMEMBER = re.compile(r"remember(?:s|ing)?\b")
_NEGATION = re.compile(
    r"\b(?:never|not|no|none|nothing|neither|without|avoid\w*|refus\w+|forbidden|prohibited|unable|cannot|\w+n't|dont"
    r"|cant|wont|instead of|rather than)\b"
)
# An opening such as "make me an agent that", which asks for nothing.
_PREAMBLE = re.compile(
    r"^(?:(?:please|i need|i want|i'd like|create|make|build|give me|you are)\s+)*(?:(?:an?|the|this|my)\s+)?"
    r"((?:[\w-]+\s+){0,3}?)(?:agent|assistant|bot|helper)\b\s*(?:(?:that|which|who|to|for)\b)?"
)
_LEAD_INS = frozenset(
    """able allowed also always and asked automatically can could finally first for help helps i if is it may me must
    need needed needs please should that then to us want when which who will would you""".split()  # noqa: SIM905
)
_MODALS = frozenset({"can", "may", "must", "should", "to", "will", "please"})
# After these, the word before is a noun: "commits in the repository", "change history".
_AFTER_A_NOUN = frozenset(
    """are author authors between by count counts date dates details during for from has hash hashes have history id ids
    in is list log logs made message messages name names number numbers of on per request requests since status that
    time times was were which with""".split()  # noqa: SIM905
)
_NO_CHANGE = re.compile(
    r"(?:\w+ (?:(?:me|us) |(?:up )?(?:an? |the )?(?:\w+ )?(?:summary|summaries|overview|report|list|answer)s?\b)"
    r"|mak\w+ (?:sure|sense))(?!.*\b(?:to|into|in) (?:\w+ ){0,2}(?:file|folder|disk|\w+\.\w+))"
)


@dataclass(frozen=True)
class Need:
    """One thing that is asked for. `verb` is the word that asks for a change, if one does."""

    text: str
    verb: str | None = None

    @property
    def access(self) -> Access:
        return "read" if self.verb is None else "delete" if self.verb in DELETING else "write"


@dataclass(frozen=True)
class Reading:
    """`forbidden` has the verbs, such as delete, that the description rules out."""

    needs: list[Need]
    forbidden: frozenset[str]
    remembers: bool


def read(description: str, own_verbs: Iterable[str] = ()) -> Reading:
    """`own_verbs` are further verbs that ask for a change, taken from the catalogue's tools."""
    changing = WRITING | DELETING | frozenset(own_verbs)
    text = description.lower().replace("\u2019", "'")
    needs: list[Need] = []
    forbidden: set[str] = set()
    for sentence in _SENTENCE.split(_READ_ONLY.sub("", text)):
        needs += _needs_in(sentence.strip(" -*\t\r"), forbidden, changing)
    if _READ_ONLY.search(text):
        needs = [Need(need.text) for need in needs]
    for_tools = [need for need in dict.fromkeys(needs) if not _REMEMBER.match(need.text)]
    return Reading(for_tools, frozenset(forbidden), remembers=len(for_tools) < len(set(needs)))


def _needs_in(sentence: str, forbidden: set[str], changing: frozenset[str]) -> list[Need]:
    if preamble := _PREAMBLE.match(sentence):  # "a git assistant" leaves only "git"
        sentence = sentence[preamble.end() :].strip() or preamble[1]
    needs: list[Need] = []
    negated, third_person = False, None
    for piece in _PIECE.split(sentence):
        negation = _NEGATION.search(piece)
        wanted, unwanted = (piece[: negation.start()], piece[negation.end() :]) if negation else (piece, "")
        words = _words(wanted)
        if negation and (len(words) < 2 or negation[0] in ("forbidden", "prohibited") or words[-1] in ("is", "are")):
            words, unwanted = [], piece  # "change nothing", "writing files is not allowed"
        elif negated and words and not base_form(words[0], READING):  # "never write or delete"
            words, unwanted = [], piece
        forbidden |= {verb for word in _words(unwanted) if (verb := base_form(word, changing))}
        negated = bool(unwanted)
        while words and words[0] in _LEAD_INS:
            third_person = False if words.pop(0) in _MODALS else third_person
        if words:
            if third_person is None and base_form(words[0], READING | changing):
                third_person = words[0].endswith("s")
            needs.append(Need(" ".join(words), _verb_of(words, bool(third_person), changing)))
    return _with_shared_objects(needs, changing)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+(?:['./-]\w+)*", text)


def _verb_of(words: list[str], third_person: bool, changing: frozenset[str]) -> str | None:
    """A clause asks for a change only if it starts with a verb such as create, so "show recent commits" does not."""
    if words[:2] == ["check", "out"] and {"branch", "branches"} & set(words):
        return "checkout"
    verb = base_form(words[0], changing)
    if verb is None or (words[1:] and words[1] in ("is", "are", "was", "were")):
        return None
    if verb in ("write", "make", "create", "update") and _NO_CHANGE.match(" ".join(words)):  # "write a summary"
        return None
    if words[0] != verb and words[0].endswith("s") and not third_person:  # "list branches and commits"
        return None
    has_object = len(words) > 1 and words[1] not in _AFTER_A_NOUN
    return verb if has_object or verb in PLAIN_WRITING else None


def _with_shared_objects(needs: list[Need], changing: frozenset[str]) -> list[Need]:
    """In "read, edit and save files", each verb takes the last one's object."""
    for at in reversed(range(len(needs) - 1)):
        word, (head, _, rest) = needs[at].text, needs[at + 1].text.partition(" ")
        are_verbs = base_form(word, READING | changing) and base_form(head, READING | changing)
        # After "show the diff and", a lone "commit" may be a noun, unless a change follows it too.
        if rest and are_verbs and word.endswith("s") == head.endswith("s"):
            changes = at == 0 or needs[at].verb or needs[at + 1].verb
            needs[at] = Need(f"{word} {rest}", base_form(word, changing) if changes else None)
    return needs
