"""Reads the rules of a page's `<style>` elements, with tinycss2 and cssselect2."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import tinycss2
from cssselect2 import SelectorError, compile_selector_list, parser

_PROPERTIES = {
    **{name: name for name in ("display", "visibility", "opacity", "mso-hide", "vertical-align")},
    **dict.fromkeys(("text-decoration", "text-decoration-line"), "text-decoration"),
    **dict.fromkeys(("animation", "animation-name", "-webkit-animation", "-webkit-animation-name"), "animation"),
    **dict.fromkeys(("transition", "transition-property", "-webkit-transition"), "transition"),
}
_EVERY_SCREEN = re.compile(r"((only )?(all|screen)|not print)?")
_NO_SCREEN = re.compile(r"(only )?(print|speech)( and .*)?|not (all|screen)")
_CONDITIONS = {"media", "supports", "container", "scope"}
_LONGEST_SELECTOR = 100_000  # characters; each level of nesting may double one


class Declaration(NamedTuple):
    name: str
    value: str
    is_important: bool


class Rule(NamedTuple):
    selector: Any  # cssselect2's, parsed
    declarations: list[Declaration]
    layer: tuple[float, ...]  # a greater one wins
    is_sure: bool  # or else it applies only on some screens, or its selector is not understood


class _Scope(NamedTuple):
    selectors: list[str]
    layer: tuple[int, ...]
    is_sure: bool


def declarations_in(style: str) -> list[Declaration]:
    return _declarations(tinycss2.parse_blocks_contents(style, skip_comments=True)) if style else []


def rules_of(root: Element) -> Iterator[Rule]:
    """Returns the rules in the order in which they are written."""
    unused = {
        style for tag in ("template", "noscript") for each in _outermost(root, tag) for style in each.iter("style")
    }
    layers: dict[tuple[tuple[int, ...], object], int] = {}
    for style in root.iter("style"):
        if style not in unused and (applies := _applies(style.get("media", ""))) is not False:
            nodes = tinycss2.parse_stylesheet(style.text or "", skip_comments=True)
            yield from _rules(nodes, _Scope([], (), bool(applies)), layers)


def _outermost(root: Element, tag: str) -> Iterator[Element]:
    seen: set[Element] = set()
    for element in root.iter(tag):
        if element not in seen:
            seen.update(element.iter(tag))
            yield element


def _rules(nodes: list[Any], scope: _Scope, layers: dict[tuple[tuple[int, ...], object], int]) -> Iterator[Rule]:
    if declarations := _declarations(nodes):
        for written in scope.selectors:
            for selector, is_understood in _parsed(written):
                yield Rule(selector, declarations, (*scope.layer, math.inf), scope.is_sure and is_understood)
    for node in nodes:
        inner = scope
        if node.type == "qualified-rule":
            inner = scope._replace(selectors=list(_selectors(node.prelude, scope.selectors)))
        elif node.type == "at-rule" and node.lower_at_keyword == "layer":
            for name in tinycss2.serialize(node.prelude).split(","):  # its first mention gives a layer its rank
                layer = scope.layer
                for part in name.strip().split("."):
                    layer = *layer, layers.setdefault((layer, part or object()), len(layers))
                inner = scope._replace(layer=layer)
        elif node.type == "at-rule" and node.lower_at_keyword in _CONDITIONS:
            applies = _applies(tinycss2.serialize(node.prelude)) if node.lower_at_keyword == "media" else None
            if applies is False:
                continue
            inner = scope._replace(is_sure=scope.is_sure and bool(applies))
        else:
            continue
        yield from _rules(tinycss2.parse_blocks_contents(node.content or [], skip_comments=True), inner, layers)


def _applies(media: str) -> bool | None:
    """Returns None if the answer depends on the screen."""
    queries = [" ".join(query.lower().split()) for query in media.split(",")]
    if any(map(_EVERY_SCREEN.fullmatch, queries)):
        return True
    return False if all(map(_NO_SCREEN.fullmatch, queries)) else None


def _declarations(nodes: Iterable[Any]) -> list[Declaration]:
    return [
        Declaration(_PROPERTIES[node.lower_name], tinycss2.serialize(node.value).strip().lower(), node.important)
        for node in nodes
        if node.type == "declaration" and node.lower_name in _PROPERTIES
    ]


def _selectors(prelude: list[Any], outer: list[str]) -> Iterator[str]:
    """The selectors in a list. A nested one begins with the outer rule's, unless `&` says where that goes."""
    parent, commas = f":is({','.join(outer)})", [at for at, token in enumerate(prelude) if token == ","]
    for start, end in zip([-1, *commas], [*commas, len(prelude)], strict=True):
        written = tinycss2.serialize(prelude[start + 1 : end])
        if outer:
            written = written.replace("&", parent) if "&" in written else f"{parent} {written}"
        if len(written) <= _LONGEST_SELECTOR:
            yield written


def _parsed(written: str) -> Iterator[tuple[Any, bool]]:
    """The selector, and whether it is understood. If not, each of its pseudo-classes is taken to match anything."""
    tokens = tinycss2.parse_component_value_list(written)
    loose = "".join(
        "nth-child(n)" if before == ":" and token != ":" else token.serialize()
        for before, token in zip([None, *tokens], tokens, strict=False)
    )
    for text in dict.fromkeys((written, loose)):
        try:
            (selector,) = parser.parse(text)
            if ":" in text or "|" in text:  # only compiling shows whether a pseudo-class or a namespace is known
                compile_selector_list(text)
        except (SelectorError, NotImplementedError, SyntaxError):
            continue
        if selector.pseudo_element is None:
            yield selector, text == written
        return
