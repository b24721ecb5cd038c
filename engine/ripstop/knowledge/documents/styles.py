"""As much of CSS as says whether a page's text is seen, struck out, raised or lowered."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Marks = frozenset[str]  # an element's tag, `#id` and `.class`es
Style = dict[str, str]

_PROPERTIES = {"display", "visibility", "opacity", "mso-hide", "text-decoration", "vertical-align"}
_COMPOUND = re.compile(r"[.#]?[\w-]+(?:[.#][\w-]+)*")
_MOST_ANCESTORS = 100


class _Rule(NamedTuple):
    rank: tuple[int, ...]  # its specificity, and then its place in the sheet
    chain: list[Marks]  # an empty one stands for `>`
    style: Style


def is_unseen(style: Style) -> bool:
    """Struck-out text counts too: its author has taken it back."""
    return (
        style.get("display") == "none"
        or style.get("visibility") in ("hidden", "collapse")
        or style.get("opacity") in ("0", "0.0", "0%")
        or style.get("mso-hide") == "all"
        or "line-through" in style.get("text-decoration", "")
    )


class Sheet:
    """The rules of a page's own `<style>` elements that select by tags, ids and classes."""

    def __init__(self, css: str) -> None:
        self._rules: dict[str, list[_Rule]] = defaultdict(list)  # by one of the marks that the element must have
        for order, (selectors, style) in enumerate(_rules(css)):
            for chain in filter(None, map(_chain, selectors.split(","))):
                kinds = [mark[0] for marks in chain for mark in marks]
                rank = kinds.count("#"), kinds.count("."), len(kinds), order
                self._rules[min(chain[-1])].append(_Rule(rank, chain, style))

    def style_of(self, path: Sequence[Marks], default: Style, inline: str) -> Style:
        """The style of the last element of `path`, whose ancestors come before it."""
        rules = [rule for mark in path[-1] for rule in self._rules.get(mark, ()) if _matches(rule.chain, path)]
        layers = [default, *(rule.style for rule in sorted(rules, key=lambda rule: rule.rank)), _declared(inline)]
        style = {name: value for layer in layers for name, value in layer.items()}
        return style | {name[1:]: value for name, value in style.items() if name.startswith("!")}


def _rules(css: str) -> Iterator[tuple[str, Style]]:
    """What only some screens hide is seen on the others, so a conditional rule can only show."""
    heads: list[str] = []
    pieces = re.split(r"([{}])", re.sub(r"/\*.*?(?:\*/|\Z)|<!--|-->", " ", css, flags=re.S))
    for text, brace in zip(pieces[::2], pieces[1::2], strict=False):
        if brace == "{":
            heads.append(text.rpartition(";")[2].strip())
        elif heads:
            selectors, style = heads.pop(), _declared(text)
            conditions = {" ".join(head.lower().split()) for head in heads[:10]} - {"@media screen", "@media all"}
            if style and not (conditions and (is_unseen(style) or "@media print" in conditions)):
                yield selectors, style


def _declared(text: str) -> Style:
    """An important property has `!` before its name."""
    style = {}
    for declaration in text.lower().split(";"):
        name, _, value = map(str.strip, declaration.partition(":"))
        if (name := name.removesuffix("-line")) in _PROPERTIES:
            value, important, _ = value.partition("!")
            style[important + name] = style[name] = value.strip()
    return style


def _chain(selector: str) -> list[Marks]:
    """Empty for a selector of any other kind."""
    words = selector.replace(">", " > ").split()
    if not words or words[-1] == ">" or not all(word == ">" or _COMPOUND.fullmatch(word) for word in words):
        return []
    return [
        frozenset(mark if mark[0] in ".#" else mark.lower() for mark in re.findall(r"[.#]?[\w-]+", word))
        for word in words
    ]


def _matches(chain: list[Marks], path: Sequence[Marks]) -> bool:
    path = path[-_MOST_ANCESTORS:]
    possible = [len(path) - 1]  # where the next link of the chain may be, going outwards
    found: list[int] = []
    for marks in reversed(chain):
        if not marks:
            possible = [at - 1 for at in found if at]
        elif found := [at for at in possible if marks <= path[at]]:
            possible = list(range(max(found)))
        else:
            return False
    return True
