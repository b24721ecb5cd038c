"""Tells an edit that changes a call from one that only says it again, as "10.00" does for a Decimal of 10."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from ripstop.base.typed import schemas
from ripstop.base.typed.schemas import Schema
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.shapes import Packed
from ripstop.kernel.signatures import joined, members_of
from ripstop.kernel.values.trees import tag_of


def changes(step: StepRow, edit: Packed, earlier: Packed | None = None) -> Packed:
    """The part of `edit` that differs from what the workflow asked for, with an `earlier` edit over that."""
    if not edit.plain:
        return Packed({}, None)
    root = codec.loads(step.request)["schema"] or {}
    call = members_of(Packed.of(step.input)) | (members_of(earlier) if earlier else {})

    def differs(name: str, new: Packed) -> bool:
        schema = root.get("properties", {}).get(name, {})
        old = call.get(name) or Packed(_default(schema), None)
        # Two classes of a union may have the same fields.
        is_another_class = not set(_classes(new.types)) <= set(_classes(old.types))
        return (is_another_class and old.types is not None) or not _same(old.plain, new.plain, schema, root)

    return joined({name: new for name, new in members_of(edit).items() if differs(name, new)})


def _same(old: Any, new: Any, schema: Any, root: Schema) -> bool:
    branches = schemas.alternatives_of(schema, root)
    if isinstance(old, dict) and isinstance(new, dict):
        members = schemas.members_of(old | new, branches)
        return all(
            _same(old.get(name, _default(part)), new.get(name, _default(part)), part, root) for name, _, part in members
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


def _holds_amounts(branches: list[Schema]) -> bool:
    """Where text may be meant, "007" is not "7"."""
    return any(map(schemas.is_decimal, branches)) and not any(each.get("type") == "string" for each in branches)


def _classes(tree: Any) -> Iterator[str]:
    if tag_of(tree) == "object":
        yield tree["class"]
    for part in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _classes(part)
