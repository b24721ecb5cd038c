"""A value as the plain JSON that people, models and clients see: pydantic's, with its gaps mended."""

import json
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ripstop.errors import InvalidValue
from ripstop.kernel.values.declared import NO_SECRETS, SECRETS


def dump(adapter: TypeAdapter[Any], value: Any, *, whole: bool = False, amounts: bool = False) -> Any:
    """`whole` shows the fields that a subclass adds. With `amounts`, a Decimal stays one."""
    options: dict[str, Any] = {"by_alias": True, "round_trip": True, "warnings": False, "serialize_as_any": whole}
    try:
        python = adapter.dump_python(value, **options)
        try:
            plain = adapter.dump_python(value, mode="json", **options)
        except (UnicodeError, PydanticSerializationError) as error:
            if "utf-8" not in str(error):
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
