"""Tells whether two calls have the same arguments, for replay, business keys and runs that are started again.

A fingerprint is `LOOSE SPELLING... FIELD=DRAWN... FIELD~DEFAULT...`. Format 1 stored only LOOSE, and is compared by it.
Two calls are the same if they share a spelling. There is one with every field, one without the defaults that were
left out, and one without any default, so a model may gain a field, and a call may spell a default out. The fields
that a spelling overlooks are listed apart, and must agree where both calls have them.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

from pydantic_core import to_jsonable_python

from ripstop.kernel import codec
from ripstop.kernel.values.classes import short
from ripstop.kernel.values.digits import Digits
from ripstop.kernel.values.scalars import SCALARS
from ripstop.kernel.values.trees import MAPPINGS, PRIMITIVES, SEQUENCES, TAG, Tree, Writer, tag_of

_AS_TEXT = ("datetime", "date", "time", "timedelta", "uuid")
_MARKS = ("unset", "default", "drawn")
_PRIMITIVES = frozenset({str, int, float, bool, type(None)})
_MOST_DIGITS = 1000  # 1e999999 is short to write, and slow to make an int of
_Objects = list[tuple[tuple[str, ...], Tree]]  # the objects in a tree, outermost first, by the names that lead to each


def same(one: str, other: str) -> bool:
    if one == other:
        return True
    (loose, *ours), (other_loose, *theirs) = one.split(" "), other.split(" ")
    if not ours or not theirs:
        return loose == other_loose
    fields, other_fields = (dict(re.findall(r"(\w+[=~])(\w+)", each)) for each in (one, other))
    agree = all(other_fields.get(name, digest) == digest for name, digest in fields.items())
    return agree and any(each in theirs for each in ours if each.isalnum())


def has_drawn(fingerprint: str) -> bool:
    """Whether replay needs the step's input, for the defaults in it."""
    return "=" in fingerprint


def of_json(value: Any) -> str:
    return f"{codec.loose_digest(value)} {codec.digest(value)}"


def of_call(loose: Any, types: Mapping[str, Any], plain: Mapping[str, Any], own: Tree = None) -> str:
    """Replay's fingerprint of the given arguments. What the workflow's `own` objects drew is compared separately."""
    if not types.get("of"):  # the usual call, which has one spelling
        return f"{codec.loose_digest(loose)} {codec.digest([None, plain])}"
    if own is None and (flat := _flat_spellings(None, plain, types)):
        return f"{codec.loose_digest(loose)} {flat}"
    call = {TAG: "object", "v": _trees(plain, types)}
    objects = _objects(call)
    fields = [*_fields(_objects(own), "=", "drawn", but=None), *_fields(objects, "~", "default", but="unset")]
    return " ".join([codec.loose_digest(loose), *_spellings(None, objects, all_drawn=True), *fields])


def of_inputs(text: str, own: Tree) -> str:
    """The fingerprint of a child's inputs. Their type is unknown, so the plain JSON serves if a class is renamed."""
    plain = codec.loads(text)
    return f"{of_call(plain, codec.types_of(text) or {}, plain, own)} {codec.digest(plain)}"


def of_stored(name: str, text: str, edit: Mapping[str, Any] | None, format: int) -> str:
    """The fingerprint of stored arguments for the step `name`, with an approver's edit in place of some."""
    plain, types = codec.loads(text), codec.types_of(text) or {}
    loose = codec.loose_digest([name, types.get("declared", plain) | dict(edit or {})])
    if format == 1:
        return loose
    if not edit and (flat := _flat_spellings(name, plain, types)):
        return f"{loose} {flat}"
    call: Tree = {TAG: "object", "v": _trees(plain, types)} | {mark: types[mark] for mark in _MARKS if mark in types}
    for parameter, value in (edit or {}).items():
        call["v"][parameter] = Writer.of_json(like(value, canonical(call["v"].get(parameter))))
        call |= {mark: [each for each in call.get(mark, ()) if each != parameter] for mark in _MARKS}
    objects = _objects(call)
    spellings = _spellings(name, objects, all_drawn=False)
    return " ".join([loose, *spellings, *_fields(objects, "~", "default", but="drawn")])


def same_inputs(stored: str, new: str, format: int) -> bool:
    """Whether a run of this `format` is being started again. Plain JSON, as from HTTP, says nothing of its types."""
    both_typed = codec.types_of(stored) and codec.types_of(new)
    if not both_typed and codec.digest(codec.loads(stored)) == codec.digest(codec.loads(new)):
        return True
    return same(of_stored("", stored, None, format), of_stored("", new, None, format))


def _trees(plain: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Tree]:
    return {name: tree_of(value, types.get("of", {}).get(name)) for name, value in plain.items()}


def tree_of(plain: Any, types: Mapping[str, Any] | None) -> Tree:
    """The tree of one stored value. The content of an opaque part is only in the plain JSON."""
    if not types or "v" not in types:
        return plain if type(plain) in (str, int) else Writer.of_json(plain)
    return [types["v"], Writer.of_json(plain)] if types.get("opaque") else types["v"]


def like(edit: Any, asked: Any) -> Any:
    """Give an edit the types of what it replaces: its text is an amount only where `asked` has one."""
    if isinstance(edit, dict) and isinstance(asked, dict):
        return {name: like(item, asked.get(name)) for name, item in edit.items()}
    if isinstance(edit, list) and isinstance(asked, list) and asked:
        return [like(item, asked[min(index, len(asked) - 1)]) for index, item in enumerate(edit)]
    if isinstance(edit, str) and codec.is_number(edit) and (type(asked) in (int, float) or _is_long_number(asked)):
        return _amount(Decimal(edit))
    return edit


def canonical(
    tree: Tree, without: str | None = None, all_drawn: bool = False, *, named: bool = False, as_text: bool = False
) -> Any:
    """One JSON value for all that are equal: 500, 500.0 and Decimal("500.00") are one amount, and text is text."""

    def form(tree: Tree) -> Any:
        if type(tree) is list:
            return [form(item) for item in tree]
        if type(tree) is not dict:
            return tree
        if (tag := tree.get(TAG)) is None:
            return {name: form(item) for name, item in tree.items()}
        content: Any = tree.get("v")
        if tag == "object":
            dropped = _dropped(tree, without, all_drawn)
            fields = {name: it if type(it) is str else form(it) for name, it in content.items() if name not in dropped}
            return (
                fields | {TAG: short(tree["class"]).partition("[")[0]}
                if tree.get("named", named and "class" in tree)
                else fields
            )
        if tag in MAPPINGS:
            pairs = form(content)
            by_text = all(type(key) is str for key, _ in pairs)
            return dict(pairs) if by_text else {TAG: "dict", "v": sorted(pairs, key=lambda pair: ascii(pair[0]))}
        if tag in ("set", "frozenset"):
            return sorted(form(content), key=codec.digest)
        if tag in SEQUENCES or tag in PRIMITIVES or tag in ("own", "enum", "spelled"):
            return form(content)
        if tag == "decimal":
            return content if as_text else _amount(Decimal(content))
        if tag in _AS_TEXT:
            with suppress(LookupError):  # a zone that this machine lacks
                return to_jsonable_python(SCALARS[tag].read(content))
        return {TAG: tag, "v": content}

    return form(tree)


def _spellings(name: str | None, objects: _Objects, *, all_drawn: bool) -> list[str]:
    """The first of the `objects` is the call."""
    nodes = [node for _, node in objects]
    forms = [canonical(call := nodes[0])]
    if any(node.get("default") or node.get("drawn") for node in nodes):
        forms += [canonical(call, without, all_drawn) for without in ("unset", "default")]
    if any("class" in node and not node.get("named") for node in nodes):  # its type may become a union
        forms.append(canonical(call, "default", all_drawn, named=True))
    if (as_text := canonical(call, "default", all_drawn, as_text=True)) not in forms:  # it may have been a str
        forms.append(as_text)
    return list(dict.fromkeys(codec.digest([name, form]) for form in forms))


def _flat_spellings(name: str | None, plain: Mapping[str, Any], types: Mapping[str, Any]) -> str | None:
    """What `_spellings` gives, with no trees, if the arguments are only primitives and amounts, as a payment's are."""
    typed = {parameter: each for parameter, each in types.get("of", {}).items() if parameter in plain}
    if types.keys() - {"of"} or not _PRIMITIVES.issuperset(map(type, plain.values())):
        return None
    if any(each != {"v": {TAG: "decimal", "v": plain[parameter]}} for parameter, each in typed.items()):
        return None
    as_text = codec.digest([name, dict(plain)])
    amounts = {parameter: _amount(Decimal(plain[parameter])) for parameter in typed}
    return f"{codec.digest([name, {**plain, **amounts}])} {as_text}" if amounts else as_text


def _dropped(node: Tree, without: str | None, all_drawn: bool) -> set[str]:
    """The fields to ignore. Only replay drops a dataclass's drawn field, which may have been given."""
    if without is None or not ("default" in node or "drawn" in node):
        return set()
    unset, default, drawn = (set(node.get(mark, ())) for mark in _MARKS)
    return (default & unset if without == "unset" else default) | (drawn if all_drawn else drawn & unset)


def _fields(objects: _Objects, sign: str, mark: str, *, but: str | None) -> list[str]:
    """A digest for each field that has `mark`, by the names that lead to it."""
    if not (marked := [(path, node) for path, node in objects if mark in node]):
        return []
    values = defaultdict(list)
    for path, node in marked:
        for name in set(node[mark]).difference(node.get(but, ())):
            values[(*path, name)].append(canonical(node["v"][name], "default", all_drawn=True))
    # Two lists may have different numbers of default items and still agree.
    digests = {path: [codec.digest(each) for each in found] for path, found in sorted(values.items())}
    return [
        f"{codec.digest(path)[:8]}{sign}{codec.digest(found if sign == '=' else sorted(set(found)))}"
        for path, found in digests.items()
    ]


def _objects(tree: Tree, path: tuple[str, ...] = ()) -> _Objects:
    if tag_of(tree) == "object":
        inner = (_objects(item, (*path, name)) for name, item in tree["v"].items() if isinstance(item, dict | list))
        return [(path, tree), *chain.from_iterable(inner)]
    items = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    return [found for item in items if isinstance(item, dict | list) for found in _objects(item, path)]


def amount_written(number: Digits) -> Any:
    """The canonical form of a number as it was written."""
    return _amount(Decimal(number.text))


def _amount(number: Decimal) -> Any:
    if not number.is_finite() or abs(number.adjusted()) > _MOST_DIGITS:
        return {"$number": str(number)}
    if number == number.to_integral_value():
        return int(number)
    return float(number) if Decimal(repr(float(number))) == number else {"$number": f"{number:f}".rstrip("0")}


def _is_long_number(value: Any) -> bool:
    return isinstance(value, dict) and "$number" in value
