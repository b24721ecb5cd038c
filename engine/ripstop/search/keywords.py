"""Splits a text into the words that it is indexed and searched by."""

import re
import threading
import unicodedata

# English words that carry grammar or politeness, and no subject.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the this that these those some any each every all both either such other another same own
        i me my mine myself we us our ours you your yours yourself he him his she her hers it its itself they them their
        am is are was were be been being do does did doing have has had having can could may might must shall should
        will would s t d m ll re ve don doesn didn isn aren what which who whom whose when where why how whether
        and or but nor if then than so as because while although though also too very just really quite only even
        of to in on at by for from with without about into onto over under through during between among within via
        there here not no hi hello hey please kindly thanks thank""",
    )
)
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai to Korean
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out their vowel signs
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+)")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_LONGEST_WORD = 64
_per_thread = threading.local()  # a stemmer must not be shared


def spaced(identifier: str) -> str:
    """`git_diffStaged` as `git diff Staged`."""
    return re.sub(r"[\W_]+", " ", _HUMP.sub(" ", identifier)).strip()


def plain_words(text: str) -> list[str]:
    """The words that say what a text is about, in lower case and without accents.

    An identifier counts whole and in parts, so `GitHub` meets `github`. Scripts without spaces give pairs of signs.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    found: list[str] = []
    for unspaced, word in _WORD.findall(text):
        if unspaced:
            found += [unspaced[at : at + 2] for at in range(max(len(unspaced) - 1, 1))]
            continue
        found.append(word[:_LONGEST_WORD].casefold())
        if not word.islower() and len(parts := _HUMP.split(word[:_LONGEST_WORD])) > 1:
            found += map(str.casefold, parts)
    return [word for word in found if word not in _STOP_WORDS]


def stems(plain: list[str]) -> list[str]:
    """The English stem of each of `plain_words`."""
    if not hasattr(_per_thread, "stemmer"):
        import Stemmer

        _per_thread.stemmer = Stemmer.Stemmer("english")
    return list(_per_thread.stemmer.stemWords(plain))


def words(text: str) -> list[str]:
    """What a text is indexed and searched by."""
    return stems(plain_words(text))
