"""Works out from a page's CSS whether each element is seen, struck out, raised or lowered.

Text is taken to be hidden only if that is sure, so a rule that may or may not apply can show text and never hide it.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from cssselect2 import ElementWrapper, parser
from cssselect2.compiler import CompiledSelector

from ripstop.knowledge.documents.css import Rule, declarations_in, rules_of
from ripstop.knowledge.documents.parts import Unreadable

SECONDS, SECONDS_AN_ELEMENT = 10.0, 0.001  # of CPU time, since some selectors take exponential time

_ANY = "*"
_ZERO = re.compile(r"(0+\.?0*|\.0+)%?")
_DEFAULTS = {
    "display": "inline",
    "visibility": "inherit",
    "opacity": "1",
    "mso-hide": "none",
    "text-decoration": "none",
    "vertical-align": "baseline",
    "animation": "none",
    "transition": "none",
}


class Style(NamedTuple):
    is_removed: bool  # it takes no room
    is_clear: bool  # it takes its room, and nothing in it shows
    is_visible: bool | None  # None if it is as its parent. Unlike the above, a child can undo it.
    is_struck: bool
    is_inline: bool
    alignments: set[str]  # each `vertical-align` that it may have


class Node(ElementWrapper):  # type: ignore[misc]
    """cssselect2 keeps all of these for each element, which takes quadratic memory on a deep or a long page."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.deadline: float = self.parent.deadline if self.parent else 0.0

    @property
    def ancestors(self) -> Iterator["Node"]:
        return self._chain("parent")

    @property
    def previous_siblings(self) -> Iterator["Node"]:
        return self._chain("previous")

    def check_time(self) -> None:
        if time.thread_time() > self.deadline:
            raise Unreadable("Its CSS takes too long to apply. Save it with fewer style rules, or as PDF.")

    def _chain(self, link: str) -> Iterator["Node"]:
        self.check_time()
        node = self
        while node := getattr(node, link):
            yield node


class _Compiled(NamedTuple):
    selector: Any
    rule: Rule
    order: int


class Sheet:
    """Call `enter` and `leave` for the elements from `root` down, in the order of their tags.

    A rule is filed under one mark (a tag, `#id` or `.class`) that it needs of the element and one that it needs of an
    ancestor. They are those that the fewest other rules need, so each element is tested against few rules.
    """

    def __init__(self, root: Element) -> None:
        uses = Counter(mark for element in root.iter() for mark in _marks(element))
        self._open = Counter[str]()  # the marks of the open elements
        self._rules: dict[str, dict[str, list[_Compiled]]] = defaultdict(lambda: defaultdict(list))
        rules = [(rule, *_needed(rule.selector.parsed_tree)) for rule in rules_of(root)]
        demand = Counter(mark for _, own, outer in rules for mark in own + outer)
        for order, (rule, own, outer) in enumerate(rules):
            if all(uses[mark] for mark in own + outer):
                own_mark, outer_mark = (min(marks, key=demand.__getitem__) for marks in (own, outer))
                self._rules[own_mark][outer_mark].append(_Compiled(CompiledSelector(rule.selector), rule, order))
        self.root: Node = Node.from_html_root(root)
        self.root.deadline = time.thread_time() + SECONDS + SECONDS_AN_ELEMENT * uses[_ANY]

    def enter(self, node: Node) -> Style:
        self._open.update(marks := _marks(node.etree_element))
        may_be = self._cascade(node, marks)
        # An animation, or a transition that a script sets off, fades text in.
        is_animated, has_transition = may_be["animation"] != {"none"}, may_be["transition"] != {"none"}
        is_visible = None
        if may_be["visibility"] <= {"hidden", "collapse"} and not is_animated:
            is_visible = False
        elif may_be["visibility"] - {"hidden", "collapse", "inherit", "unset"}:
            is_visible = True
        return Style(
            is_removed=may_be["display"] == {"none"} or may_be["mso-hide"] == {"all"},
            is_clear=all(map(_ZERO.fullmatch, may_be["opacity"])) and not is_animated and not has_transition,
            is_visible=is_visible,
            is_struck=all("line-through" in value for value in may_be["text-decoration"]),
            is_inline=may_be["display"] <= {"inline", "none"},
            alignments=may_be["vertical-align"],
        )

    def leave(self, node: Node) -> None:
        for mark in _marks(node.etree_element):
            self._open[mark] -= 1
            if not self._open[mark]:
                del self._open[mark]

    def _cascade(self, node: Node, marks: set[str]) -> dict[str, set[str]]:
        """The values that each property may have: that of the best sure rule, and of any unsure one that beats it."""
        element = node.etree_element
        ranked: list[tuple[tuple[Any, ...], str, str, bool]] = [
            ((important, True, nth), name, value, True)
            for nth, (name, value, important) in enumerate(declarations_in(element.get("style", "")))
        ]
        for selector, rule, order in self._matching(node, marks):
            for nth, (name, value, important) in enumerate(rule.declarations):
                layer = tuple(-each for each in rule.layer) if important else rule.layer
                ranked.append(((important, False, layer, selector.specificity, order, nth), name, value, rule.is_sure))
        may_be = {name: {value} for name, value in (_DEFAULTS | _of_the_browser(element)).items()}
        for _, name, value, is_sure in sorted(ranked):
            if is_sure:
                may_be[name].clear()
            may_be[name].add(value)
        return may_be

    def _matching(self, node: Node, marks: set[str]) -> Iterator[_Compiled]:
        for by_ancestor in filter(None, map(self._rules.get, marks)):
            for outer in by_ancestor.keys() & self._open.keys():
                for compiled in by_ancestor[outer]:
                    node.check_time()
                    if compiled.selector.test(node):
                        yield compiled


def _of_the_browser(element: Element) -> dict[str, str]:
    style = {"text-decoration": "line-through"} if element.tag in ("del", "s", "strike") else {}
    is_closed = element.tag == "dialog" and "open" not in element.attrib
    if is_closed or element.get("hidden", "until-found").lower() != "until-found":
        style["display"] = "none"
    return style


def _marks(element: Element) -> set[str]:
    return {_ANY, element.tag, f"#{element.get('id', '')}", *(f".{name}" for name in element.get("class", "").split())}


def _needed(selector: Any) -> tuple[list[str], list[str]]:
    """The marks that the selector's element must have, and those that its ancestors must have among them."""
    if isinstance(selector, parser.CombinedSelector):
        left, outer = _needed(selector.left)
        return _needed(selector.right)[0], left + outer if selector.combinator in (" ", ">") else outer
    marks = []
    for simple in selector.simple_selectors:
        if isinstance(simple, parser.IDSelector):
            marks.append(f"#{simple.ident}")
        elif isinstance(simple, parser.ClassSelector):
            marks.append(f".{simple.class_name}")
        elif isinstance(simple, parser.LocalNameSelector):
            marks.append(simple.lower_local_name)
    return [*marks, _ANY], [_ANY]
