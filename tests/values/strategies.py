"""Random nested types, each with values of it, and an oracle that owes nothing to the engine."""

import dataclasses
import enum
import itertools
from collections import OrderedDict, deque
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Union
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AnyUrl,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    TypeAdapter,
    create_model,
)
from typing_extensions import TypedDict

_numbers = itertools.count()


class Colour(enum.Enum):
    RED = "red"
    ONE = 1


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Noted(BaseModel):
    _note: str = PrivateAttr("none")


class Kind(NamedTuple):
    type: Any
    values: st.SearchStrategy


ZONES = st.sampled_from(
    [None, timezone.utc, timezone(timedelta(hours=5, minutes=30), "IST"), ZoneInfo("Europe/Berlin")]  # noqa: UP017
)
TEXTS = st.sampled_from(["", "007", "2030.10", "abcd", "2030-01-31", "true", "$", "a\nb", "é😀", "\x00"]) | st.text(
    max_size=4
)
MOMENTS = st.datetimes(datetime(1971, 1, 1), datetime(2100, 1, 1), timezones=ZONES) | st.just(
    datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
)
HASHABLE = [
    Kind(str, TEXTS),
    Kind(int, st.integers(-(10**30), 10**30)),
    Kind(bool, st.booleans()),
    Kind(Decimal, st.decimals(allow_nan=False, allow_infinity=False) | st.just(Decimal("12345678901234567890.10"))),
    Kind(bytes, st.binary(max_size=4) | st.just(b"abcd")),
    Kind(UUID, st.uuids()),
    Kind(date, st.dates()),
    Kind(Colour, st.sampled_from(Colour)),
    Kind(Level, st.sampled_from(Level)),
]
SCALARS = [
    *HASHABLE,
    Kind(float, st.floats(allow_nan=False, allow_infinity=False)),
    Kind(type(None), st.none()),
    Kind(datetime, MOMENTS),
    Kind(time, st.times()),
    Kind(timedelta, st.timedeltas(timedelta(days=-9999), timedelta(days=9999))),
    Kind(Literal["a", 1], st.sampled_from(["a", 1])),
    Kind(Path, st.just(Path("a/b"))),
    Kind(IPv4Address, st.ip_addresses(v=4)),
    Kind(AnyUrl, st.just(AnyUrl("https://example.com/a?b=1"))),
]


def _name(stem):
    return f"{stem}{next(_numbers)}"


def _few(kind):
    return st.lists(kind.values, max_size=3)


def _collections(kind, key):
    pairs = st.lists(st.tuples(key.values, kind.values), max_size=3, unique_by=lambda pair: pair[0])
    return st.sampled_from(
        [
            Kind(list[kind.type], _few(kind)),
            Kind(tuple[kind.type, ...], _few(kind).map(tuple)),
            Kind(tuple[kind.type, key.type], st.tuples(kind.values, key.values)),
            Kind(deque[kind.type], _few(kind).map(deque)),
            Kind(set[key.type], _few(key).map(set)),
            Kind(frozenset[key.type], _few(key).map(frozenset)),
            Kind(dict[key.type, kind.type], pairs.map(dict)),
            Kind(OrderedDict[key.type, kind.type], pairs.map(OrderedDict)),
            Kind(Any, kind.values),
        ]
    )


def _union(kinds):
    return Kind(Union[tuple(kind.type for kind in kinds)], st.one_of([kind.values for kind in kinds]))  # noqa: UP007


# Each is a field's annotation and default, the name that gives it, and values for it.
def _fields(kind):
    amounts = st.integers(0, 10**6)
    return st.sampled_from(
        [
            ((kind.type, ...), "b", kind.values),
            ((kind.type | None if kind.type is not Any else Any, None), "b", kind.values),
            ((kind.type, Field(alias="theB")), "theB", kind.values),
            ((int, Field(0, validation_alias="cents")), "cents", amounts),
            ((int, Field(0, serialization_alias="theB")), "b", amounts),
            ((int, Field(0, exclude=True)), "b", amounts),
            ((UUID, Field(default_factory=uuid4)), "b", st.uuids()),
            ((Annotated[int, AfterValidator(lambda euros: euros * 100)], ...), "b", amounts),
            ((Annotated[Decimal, PlainSerializer(lambda amount: int(amount * 100))], ...), "b", amounts),
        ]
    )


@st.composite
def _models(draw, kinds):
    first, (declared, given, values) = draw(kinds), draw(_fields(draw(kinds)))
    extra = draw(st.sampled_from(["ignore", "allow", "forbid"]))
    base = type(_name("Base"), (Noted,), {"model_config": ConfigDict(extra=extra), "__module__": __name__})
    model, twin = (create_model(_name("Model"), __base__=base, a=(first.type, ...), b=declared) for _ in range(2))
    subclass = create_model(_name("Sub"), __base__=model, c=(Decimal, Decimal("1.50")))
    optional = {"more": st.dates()} if extra == "allow" else {}
    is_required = model.model_fields["b"].is_required()
    arguments = st.fixed_dictionaries(
        {"a": first.values} | ({given: values} if is_required else {}),
        optional=optional | ({} if is_required else {given: values}),
    )

    def make(cls, arguments, note):
        made = cls(**arguments)
        made._note = note
        return made

    notes = st.sampled_from(["none", "seen"])
    return Kind(model | twin, st.builds(make, st.sampled_from([model, twin, subclass]), arguments, notes))


@st.composite
def _records(draw, kinds):
    one, other = draw(kinds), draw(kinds)
    fields = [("a", one.type), ("b", other.type)]
    options = draw(st.sampled_from([{}, {"frozen": True}, {"slots": True}]))
    cls, twin = (dataclasses.make_dataclass(_name("Data"), fields, **options) for _ in range(2))
    row, root = NamedTuple(_name("Row"), fields), type(_name("Root"), (RootModel[one.type],), {"__module__": __name__})
    return draw(
        st.sampled_from(
            [
                Kind(cls | twin, st.builds(cls, one.values, other.values) | st.builds(twin, one.values, other.values)),
                Kind(row, st.builds(row, one.values, other.values)),
                Kind(root, one.values.map(root)),
                Kind(
                    TypedDict(_name("Dict"), dict(fields)), st.fixed_dictionaries({"a": one.values, "b": other.values})
                ),
            ]
        )
    )


def _nested(kinds):
    return st.one_of(
        st.tuples(kinds, st.sampled_from(HASHABLE)).flatmap(lambda pair: _collections(*pair)),
        st.lists(kinds, min_size=2, max_size=3).map(_union),
        _models(kinds),
        _records(kinds),
    )


@st.composite
def typed_values(draw):
    """A type, and a value that it has validated."""
    kind = draw(st.recursive(st.sampled_from(SCALARS), _nested, max_leaves=6))
    return kind.type, TypeAdapter(kind.type).validate_python(draw(kind.values))


def described(value):
    """All that code could tell two values apart by."""
    if isinstance(value, BaseModel):
        parts = vars(value), value.model_extra, value.model_fields_set, value.__pydantic_private__
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        parts = [[key, item] for key, item in value.items()]
    elif isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    elif isinstance(value, list | tuple | deque):
        parts = value
    else:
        return type(value), repr(value)
    return type(value), [described(part) for part in parts]
