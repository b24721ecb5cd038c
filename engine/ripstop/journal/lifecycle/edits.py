"""Tells an edit that changes a call from one that only says it again, as "10.00" does for a Decimal of 10."""

from contextlib import suppress
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal, InvalidOperation
from typing import Any

from ripstop.base.typed import schemas
from ripstop.base.typed.schemas import Schema
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.shapes import Packed
from ripstop.kernel.signatures import joined, members_of
from ripstop.kernel.values.trees import Tree, identical, tag_of

_NEVER_TEXT = ("null", "boolean", "integer", "number")
_MARKS = ("named", "default", "drawn")  # of a tree. They depend on who wrote it, and not on the value
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def changes(step: StepRow, edit: Packed, earlier: Packed | None = None) -> Packed:
    """The part of `edit` that differs from what the workflow asked for, with an `earlier` edit over that."""
    if not edit.plain:
        return Packed({}, None)
    root = codec.loads(step.request)["schema"] or {}
    call = members_of(Packed.of(step.input)) | (members_of(earlier) if earlier else {})

    def differs(name: str, new: Packed) -> bool:
        schema = root.get("properties", {}).get(name, {})
        old = call.get(name) or Packed(_default(schema), None)
        retyped = _is_retyped((old.types or {}).get("v", old.plain), (new.types or {}).get("v"))
        return retyped or not _same(old.plain, new.plain, schema, root)

    return joined({name: new for name, new in members_of(edit).items() if differs(name, new)})


def _same(old: Any, new: Any, schema: Any, root: Schema) -> bool:
    branches = schemas.alternatives_of(schema, root)
    if isinstance(old, dict) and isinstance(new, dict):
        defaults = {name: _default(part) for name, _, part in schemas.members_of(old | new, branches)}
        return all(
            _same(old.get(name, default), new.get(name, default), _member_of(branches, name), root)
            for name, default in defaults.items()
        )
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(
            _same(*pair, schemas.item_of(branches, n), root) for n, pair in enumerate(zip(old, new, strict=True))
        )
    if old is ... or new is ...:
        return False
    if _holds_amounts(branches):
        with suppress(InvalidOperation):
            return Decimal(str(old)) == Decimal(str(new))
    return codec.digest(old) == codec.digest(new)


def _default(schema: Any) -> Any:
    return schema.get("default", ...) if isinstance(schema, dict) else ...


def _member_of(branches: list[Schema], name: str) -> Schema:
    """All that it may be, whichever object of a union it is in."""
    parts = (schemas.properties_of(each).get(name, each.get("additionalProperties")) for each in branches)
    return {"anyOf": [{} if part is True else part for part in parts]}


def _holds_amounts(branches: list[Schema]) -> bool:
    """Where text may be meant, "007" is not "7"."""
    others = [each for each in branches if not schemas.is_decimal(each)]
    return len(others) < len(branches) and all(each.get("type") in _NEVER_TEXT for each in others)


def _is_retyped(old: Tree, new: Tree) -> bool:
    """Whether an edit's Python values differ where JSON does not tell: in a class, or a hidden or unset field."""
    if tag_of(new):
        return not identical(_bare(old), _bare(new))
    if tag_of(old):
        old = old.get("v")
    if isinstance(old, dict) and isinstance(new, dict):
        return any(_is_retyped(old.get(name), part) for name, part in new.items())
    return isinstance(old, list) and isinstance(new, list) and any(map(_is_retyped, old, new))


def _bare(tree: Tree) -> Tree:
    if isinstance(tree, list):
        return [_bare(each) for each in tree]
    if not isinstance(tree, dict):
        return tree
    if tag_of(tree) == "decimal" and (amount := Decimal(tree["v"])).is_finite():
        return tree | {"v": amount.normalize(_EXACT)}
    return {name: _bare(tree[name]) for name in sorted(tree) if not (tag_of(tree) and name in _MARKS)}
