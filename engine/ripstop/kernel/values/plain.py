"""A value as the plain JSON that people, models and clients see: pydantic's, with its gaps mended."""

import json
from collections.abc import Collection
from dataclasses import is_dataclass
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ripstop.errors import InvalidValue
from ripstop.kernel.values.declared import NO_SECRETS, SECRETS, field_names


def dump(adapter: TypeAdapter[Any], value: Any, *, subclasses: Collection[type] = (), amounts: bool = False) -> Any:
    """The plain JSON, with the fields that `subclasses` add to the declared classes. `amounts` keeps each Decimal."""
    plain = _dump(adapter, value, amounts, polymorphic_serialization=bool(subclasses))
    # Pydantic is polymorphic only for its own classes. As Any, it skips serializers, which may be there to hide.
    added = {name for cls in subclasses if not hasattr(cls, "__pydantic_serializer__") for name in _added_by(cls)}
    return _with(added, plain, _dump(adapter, value, amounts, serialize_as_any=True)) if added else plain


def _added_by(cls: type) -> set[str]:
    bases = [base for base in cls.__mro__[1:] if is_dataclass(base)]
    return set(field_names(cls)).difference(field_names(bases[-1]) if bases else ())


def _with(names: set[str], plain: Any, whole: Any) -> Any:
    if isinstance(plain, dict) and isinstance(whole, dict):
        members = {name: _with(names, item, whole.get(name)) for name, item in plain.items()}
        return members | {name: item for name, item in whole.items() if name in names and name not in plain}
    if isinstance(plain, list) and isinstance(whole, list) and len(plain) == len(whole):
        return [_with(names, *pair) for pair in zip(plain, whole, strict=True)]
    return plain


def _dump(adapter: TypeAdapter[Any], value: Any, amounts: bool, **options: Any) -> Any:
    options |= {"by_alias": True, "round_trip": True, "warnings": False}
    try:
        try:
            python = adapter.dump_python(value, **options)
        except TypeError:  # a set of models, whose dicts no set can hold
            python = None
        try:
            plain = adapter.dump_python(value, mode="json", **options)
        except (UnicodeError, PydanticSerializationError) as error:
            if python is None or "utf-8" not in str(error):
                raise
            plain = _leaf_by_leaf(python)  # half a surrogate pair, or a model's bytes that are not text
        return _faithful(python, plain, amounts)
    except InvalidValue:
        raise
    except Exception as error:  # serializers are the user's code
        raise InvalidValue(f"it cannot be stored as JSON ({error})") from None


def _leaf_by_leaf(python: Any) -> Any:
    if isinstance(python, dict):
        return {str(key): _leaf_by_leaf(item) for key, item in python.items()}
    if isinstance(python, list | tuple | set | frozenset):
        return [_leaf_by_leaf(item) for item in python]
    return to_jsonable_python(python, bytes_mode="base64")


def _faithful(python: Any, plain: Any, amounts: bool) -> Any:
    """Mend what pydantic's JSON form loses: it masks secrets, garbles some keys and orders sets by hash seed."""
    if isinstance(python, SECRETS):
        raise InvalidValue(NO_SECRETS)
    if isinstance(python, set | frozenset) and isinstance(plain, list):
        return sorted(plain, key=json.dumps)
    if isinstance(python, dict) and isinstance(plain, dict) and len(python) == len(plain):
        return {
            (key if type(key) is str and "\ufffd" in plain_key else plain_key): _faithful(item, plain_item, amounts)
            for (key, item), (plain_key, plain_item) in zip(python.items(), plain.items(), strict=True)
        }
    if isinstance(python, list | tuple) and isinstance(plain, list) and len(python) == len(plain):
        return [_faithful(item, plain_item, amounts) for item, plain_item in zip(python, plain, strict=True)]
    return python if amounts and isinstance(python, Decimal) and plain == str(python) else plain
