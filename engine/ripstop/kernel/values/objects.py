"""Takes a model or a dataclass apart and puts it together again, without running its validators."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from ripstop.errors import InvalidValue
from ripstop.kernel.values.declared import MOST_CACHED, draws, field_names

_KEPT_BY_PYTHON = ("__orig_class__", "__pydantic_initialized__")


class Parts(NamedTuple):
    fields: dict[str, Any]  # with a model's extra fields
    unset: list[str]
    private: dict[str, Any]  # a model's private attributes, or whatever else a dataclass holds
    absent: list[str]  # fields that were deleted, as LiteLLM's models do with some


class Default(NamedTuple):
    make: Callable[[dict[str, Any]], Any]  # from the other fields
    draws: bool


def is_object(cls: type) -> bool:
    return issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls)


def take_apart(value: Any) -> Parts:
    cls: Any = type(value)
    names = field_names(cls)
    if isinstance(value, BaseModel):
        fields = {name: value.__dict__[name] for name in names if name in value.__dict__} | (value.model_extra or {})
        unset = [name for name in fields if name not in value.model_fields_set]
        return Parts(fields, unset, value.__pydantic_private__ or {}, [name for name in names if name not in fields])
    private = {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in names and name not in _KEPT_BY_PYTHON and type(getattr(cls, name, None)) is not cached_property
    }
    fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return Parts(fields, [], private, [name for name in names if name not in fields])


def put_together(cls: type, parts: Parts) -> Any:
    """Build an object. A field that its class has gained gets its default, and one that it has lost is left out."""
    names, fields, unset = field_names(cls), {}, set(parts.unset)
    for name in names:
        if name in parts.fields:
            fields[name] = parts.fields[name]
        elif name in parts.absent:
            continue
        elif default := default_of(cls, name):
            fields[name] = default.make(fields)
            unset.add(name)
        else:
            raise InvalidValue(f"{name}: {cls.__name__} requires it, and the stored value has none")
    value: Any = object.__new__(cls)
    if not issubclass(cls, BaseModel):
        for name, item in (fields | parts.private).items():
            object.__setattr__(value, name, item)
        return value
    others = {name: item for name, item in parts.fields.items() if name not in fields}
    extra = others if cls.model_config.get("extra") == "allow" else None
    value.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": (fields | (extra or {})).keys() - unset,
            "__pydantic_extra__": extra,
            "__pydantic_private__": None,
        }
    )
    if cls.__private_attributes__:
        object.__setattr__(value, "__pydantic_private__", _private_defaults(cls, parts.private) | parts.private)
    return value


def _private_defaults(cls: type[BaseModel], stored: dict[str, Any]) -> dict[str, Any]:
    lacking: dict[str, Any] = {name: each for name, each in cls.__private_attributes__.items() if name not in stored}
    made = {name: each.default_factory() if each.default_factory else each.default for name, each in lacking.items()}
    return {name: item for name, item in made.items() if item is not PydanticUndefined}


@lru_cache(maxsize=MOST_CACHED)
def default_of(cls: type, name: str) -> Default | None:
    if (infos := getattr(cls, "__pydantic_fields__", None)) is not None:  # a model, or a dataclass of pydantic's
        return default_in(infos[name]) if name in infos else None
    field = cls.__dataclass_fields__[name]  # type: ignore[attr-defined]
    if isinstance(field.default, FieldInfo):
        return default_in(field.default)
    if field.default_factory is not dataclasses.MISSING:
        return Default(lambda _: field.default_factory(), draws(None, field.default_factory))
    return (
        None if field.default is dataclasses.MISSING else Default(lambda _: field.default, draws(field.default, None))
    )


def default_in(info: FieldInfo) -> Default | None:
    return None if info.is_required() else Default(partial(_make, info), draws(info.default, info.default_factory))


def _make(info: FieldInfo, others: dict[str, Any]) -> Any:
    return info.get_default(call_default_factory=True, validated_data=others)


def defines(cls: type, method: str, base: type) -> bool:
    """Whether `cls` overrides the method that it inherits from `base`."""
    return any(method in vars(each) for each in cls.__mro__ if each not in base.__mro__)


def are_equal(one: Any, other: Any) -> bool:
    """Compare values that only their own validator can make. Without `__eq__`, their attributes are compared."""
    if not defines(type(one), "__eq__", object):
        return getattr(one, "__dict__", None) == getattr(other, "__dict__", None)
    return bool(one == other)


def members(value: Any) -> dict[Any, Any]:
    """What an object or a collection holds, by name or place."""
    if is_object(type(value)):
        return take_apart(value).fields
    return dict(enumerate(value)) if isinstance(value, list | tuple) else value if isinstance(value, dict) else {}


def refuse_twins(value: Any, twins: Mapping[type, list[type]]) -> None:
    """Refuse a value that fits two members of a union. Pydantic would pick the first, which is a guess."""
    for twin in twins.get(type(value), ()):
        parts = take_apart(value)
        try:
            given = {name: item for name, item in parts.fields.items() if name not in parts.unset}
            TypeAdapter(twin).validate_python(given, by_name=True)
        except ValidationError:
            continue
        raise InvalidValue(
            f"it fits both {type(value).__name__} and {twin.__name__}. Give each a Literal field that tells them apart"
        )
    for member in members(value).values():
        refuse_twins(member, twins)
