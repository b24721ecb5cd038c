"""A validator, perhaps a newly deployed one, must not turn what a person saw or typed into something else."""

from collections import Counter
from decimal import Decimal
from itertools import repeat
from typing import Any

from ripstop.errors import InvalidValue
from ripstop.kernel import codec
from ripstop.kernel.shapes import Packed
from ripstop.kernel.signatures import Signature


def check_as_approved(signature: Signature, asked: Packed, edit: Packed) -> None:
    validated = signature.dump(signature.edited(asked, edit, "change"), whole=True, amounts=True)
    for name, value in (asked.plain | edit.plain).items():
        now = validated.get(name)
        if not (_keeps_amounts if name in edit.plain else _contains)(now, value):
            shown = codec.map_leaves(now, lambda leaf: str(leaf) if isinstance(leaf, Decimal) else leaf)
            raise InvalidValue(f"the code turns {name}={codec.preview(value)} into {codec.preview(shown)}")


def _keeps_amounts(validated: Any, typed: Any, is_part: bool = False) -> bool:
    """Text in an edit may come back in another spelling, as a time does. An amount must come back as it is."""
    if isinstance(typed, dict) and isinstance(validated, dict):
        return all(_keeps_amounts(validated[name], typed[name], True) for name in typed.keys() & validated.keys())
    if isinstance(typed, list) and isinstance(validated, list):
        if len(typed) != len(validated) or all(map(_keeps_amounts, validated, typed, repeat(True))):
            return True
        return not _numbers(typed) - _numbers(validated)  # a set, or a list that is sorted, comes back in another order
    is_amount = codec.is_number(typed) and not (is_part and isinstance(validated, str))
    return not is_amount or _contains(validated, typed)


def _numbers(value: Any) -> Counter[Decimal]:
    leaves: list[Any] = []
    codec.map_leaves(value, leaves.append)
    return Counter(Decimal(str(leaf)) for leaf in leaves if isinstance(leaf, Decimal) or codec.is_number(leaf))


def _contains(validated: Any, stored: Any) -> bool:
    """Equal, but for fields with defaults that were added since."""
    if isinstance(stored, dict) and isinstance(validated, dict):
        return all(name in validated and _contains(validated[name], value) for name, value in stored.items())
    if isinstance(stored, list) and isinstance(validated, list):
        return len(stored) == len(validated) and all(map(_contains, validated, stored))
    if isinstance(validated, Decimal) or (type(validated) in (int, float) and isinstance(stored, str)):
        return stored == str(validated) or (codec.is_number(stored) and Decimal(str(stored)) == Decimal(str(validated)))
    return bool(stored == validated)
