"""Carries values of a declared type to the journal and back."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cached_property
from types import NoneType
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from ripstop.base.typed import limits
from ripstop.base.typed.epochs import refuse_numbers_as_dates
from ripstop.base.typed.values import Typed, read_typed
from ripstop.errors import InvalidValue
from ripstop.kernel import codec
from ripstop.kernel.schemas import SchemaForPerson, StorableSchema
from ripstop.kernel.values import declared, digits, drawn, objects
from ripstop.kernel.values import plain as plain_json
from ripstop.kernel.values.reader import NO_DRAFT, Reader, marked, own
from ripstop.kernel.values.trees import TAG, Writer, identical
from ripstop.redaction import scrub

Types = dict[str, Any]
# What today's validators may do to a stored value: nothing, since it has passed them; refuse it; or change it too.
Rules = Literal["passed", "refuse", "change"]

# Without "constants", pydantic would quietly turn NaN into null.
_CONFIG = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")
_TYPES_TO_PLAIN = 16
_encode = json.JSONEncoder(ensure_ascii=False).encode
_sorted = json.JSONEncoder(sort_keys=True).encode


class Packed(NamedTuple):
    """A value as it is stored. `types` is None if the plain JSON says all, and otherwise has:

    v          its tree
    opaque     if the tree does not say all either
    subclass   if the plain JSON shows fields that the declared classes may lack
    validates  False if the plain JSON does not pass its own type
    unchecked  if it was stored by a client, which does not know the type
    typed      what a person typed, for the worker to read by its type
    masked     if a secret in it was masked
    """

    plain: Any
    types: Types | None

    def text(self, limit: int) -> str:
        """The text to store. `limit` is for the plain JSON, and the types may take several times as much."""
        text = codec.dumps_within(self.plain, limit)
        return f"{text}\n{codec.dumps_within(self.types, limit * _TYPES_TO_PLAIN)}" if self.types else text

    @classmethod
    def of(cls, text: str | None) -> "Packed":
        return cls(codec.loads(text), codec.types_of(text))


class Shape:
    """One declared type. Every method raises InvalidValue, with a phrase to follow the value's name."""

    def __init__(self, annotation: Any) -> None:
        self.adapter: TypeAdapter[Any]
        self._is_amount = annotation is Decimal
        self._primitive = next((each for each in (str, int, float, bool) if annotation is each), None)
        try:
            self.adapter = TypeAdapter(annotation, config=_CONFIG)
        except PydanticUserError as error:
            if error.code != "type-adapter-config-unused":  # models and dataclasses bring their own config
                raise InvalidValue(f"pydantic cannot carry the type {annotation!r}") from None
            self.adapter = TypeAdapter(annotation)
        try:
            self.declared = declared.read(dict(self.adapter.core_schema))
        except PydanticUserError as error:
            raise InvalidValue(error.message.rstrip(".")) from None

    def _is_its_own_json(self, value: Any) -> bool:
        """Whether it is an ordinary value of a bare primitive type, which need not be written and read to check it."""
        return type(value) is self._primitive and (value.isascii() if type(value) is str else abs(value) < 2**53)

    def check(self, value: Any) -> Any:
        """A Python value, validated and coerced to the type."""
        self._check_limits(value)
        try:
            return self.adapter.validate_python(value)
        except ValidationError as error:
            raise InvalidValue(_explain(error)) from None

    def _check_limits(self, value: Any) -> None:
        """Before validation, which would itself spell out 1e999999999 for an int."""
        limits.check_value(value, lambda: self._wanted)

    @cached_property
    def _wanted(self) -> dict[str, Any]:
        return self.schema(for_person=True)

    def dump(self, value: Any, *, whole: bool = False, amounts: bool = False) -> Any:
        """The plain JSON value of a checked Python value. `whole` shows the fields that a subclass adds."""
        writer = Writer(self.declared)
        if whole and self.declared.classes:
            writer.write(value)
        return plain_json.dump(self.adapter, value, subclasses=writer.subclasses, amounts=amounts)

    def load(self, plain: Any) -> Any:
        """What pydantic makes of a JSON value."""
        if self._is_its_own_json(plain):
            return plain
        try:
            try:
                text = _encode(plain).encode()
            except UnicodeEncodeError:  # pydantic's JSON parser refuses lone surrogates
                return self.adapter.validate_python(plain, strict=False)
            return self.adapter.validate_json(text)
        except ValidationError as error:
            raise InvalidValue(_explain(error)) from None

    def admit(self, plain: Any) -> Any:
        """The Python value of JSON from a person, a model or another program. It does not guess."""
        self._check_limits(plain)
        value = self._read(plain)
        refuse_numbers_as_dates(plain, value)
        if self.declared.twins:
            objects.refuse_twins(value, self.declared.twins)
        return value

    def _read(self, plain: Any) -> Any:
        """Pydantic's JSON mode rounds a number on its way to a Decimal, and makes "007" one in `Decimal | str`."""
        written = list(digits.among(plain)) if self.declared.has_decimal else []
        if written or self.declared.has_text_choice:
            with suppress(InvalidValue):
                value = self.check(plain if written else digits.replaced(plain, float))
                return self.unpack(self.pack(value)) if written else value  # the round trip removes every Digits
        if written:  # a strict type takes its Decimals only from JSON
            plain = digits.as_text(plain, self.dump(self.load(plain), amounts=True))
            if rounded := next((each for each in digits.among(plain) if each.is_rounded), None):
                raise InvalidValue(f'{rounded!s:.80} would be rounded. Write it as text: "{rounded!s:.80}"')
        return self.load(plain)

    def pack(self, value: Any, *, whole: bool = False) -> Packed:
        """Pack a checked value, if it would unpack unchanged. `whole` shows the fields that a subclass adds."""
        if self._is_its_own_json(value):
            return Packed(value, None)
        if self._is_amount and type(value) is Decimal and value.is_finite():
            return _amount(str(value))
        try:
            return self._pack(value, whole)
        except RecursionError:
            raise InvalidValue("it is nested too deep, or holds itself") from None

    def _pack(self, value: Any, whole: bool) -> Packed:
        tree = (writer := Writer(self.declared)).write(value)
        is_plain = writer.is_json and not self.declared.has_code and not self.declared.has_aliases
        plain = (
            tree if is_plain else plain_json.dump(self.adapter, value, subclasses=writer.subclasses if whole else ())
        )
        types: Types = {"opaque": True} if writer.opaque else {}
        if whole and writer.subclasses:
            types["subclass"] = True
        try:
            draft = self.load(plain)
            drafted = writer.another().write(draft)
        except Exception:  # validators are the user's code, and may not take their own output
            if is_plain:
                raise
            draft, types = NO_DRAFT, types | {"v": own(tree), "validates": False}
        else:
            if is_plain and drafted == tree and _have_same_types(drafted, tree):
                return Packed(plain, None)
            types["v"] = marked(tree, drafted)
        back = (reread := writer.another()).write(Reader(self.declared).read(types["v"], draft))
        if not identical(back, tree) or not all(map(objects.are_equal, writer.opaque, reread.opaque)):
            raise InvalidValue("it would not come back as it is. Use a model, a dataclass or standard types")
        return Packed(plain, types)

    def pack_unchecked(self, value: Any) -> Packed:
        """Pack a value whose declared type only the worker knows."""
        if isinstance(value, Typed):
            return Packed(value.plain, {"typed": value.text})
        self._check_limits(value)
        try:
            tree = (writer := Writer(self.declared)).write(value)
        except RecursionError:
            raise InvalidValue("it is nested too deep, or holds itself") from None
        if writer.is_json:
            return Packed(tree, None)
        return Packed(self.dump(value), {"v": tree, "unchecked": True} | ({"opaque": True} if writer.opaque else {}))

    def unpack(self, packed: Packed, *, from_outside: bool = False, rules: Rules = "passed") -> Any:
        """The value that was packed. Plain JSON `from_outside` was never checked against this type."""
        plain, types = packed
        if self._is_amount and packed == _amount(plain) and (amount := Decimal(plain)).is_finite():
            return amount
        if types and "typed" in types:
            return self.admit(self.read_typed(packed))
        if types is None or "v" not in types:
            return self.admit(plain) if from_outside else self.load(plain)
        draft = NO_DRAFT
        try:
            draft = self.load(plain)
        except Exception as error:
            if types.get("validates", "unchecked" not in types) and not (
                rules == "passed" and _failed_a_constraint(error)
            ):
                raise
        if "unchecked" not in types:
            return Reader(self.declared, as_validated=rules == "change").read(types["v"], draft)
        try:
            return self.check(Reader(self.declared, checked=False).read(types["v"], draft, trusted=False))
        except InvalidValue:  # the sender's types are not the workflow's, so fall back to the JSON
            return self.admit(plain)

    def read_typed(self, packed: Packed) -> Any:
        """The JSON value of what a person typed with no type at hand."""
        return read_typed(Typed((packed.types or {})["typed"], packed.plain), self.schema(for_person=True))

    def drew(self, packed: Packed, value: Any, from_outside: bool) -> bool:
        """Whether unpacking drew a default or ran a validator, so that a replay might not get the same `value`."""
        if from_outside:
            return self.declared.varies
        return self.declared.draws and drawn.adds_to(packed.plain, self.dump(value))

    def with_draws(self, packed: Packed, value: Any) -> Packed:
        return self.pack(value)

    def as_of_format_1(self, packed: Packed) -> Packed:
        """Drop the types wherever none is declared. Format 1 gave plain JSON there, and its runs rely on that."""
        return Packed(packed.plain, None) if self.declared.has_any else packed

    def schema(self, *, for_person: bool = False) -> dict[str, Any]:
        """The type's JSON Schema; one that allows anything if it has none."""
        try:
            return self.adapter.json_schema(schema_generator=SchemaForPerson if for_person else StorableSchema)
        except PydanticUserError:
            return {}


ANYTHING = Shape(Any)


def _amount(text: str) -> Packed:
    """How a finite Decimal is stored under that bare type. Nearly every payment has one, so it skips the round trip."""
    return Packed(text, {"v": {TAG: "decimal", "v": text}})


@contextmanager
def explain_refusal(what: str) -> Iterator[None]:
    """Raise an InvalidValue again as a whole sentence, which says that `what` is refused and why."""
    try:
        yield
    except InvalidValue as error:
        raise InvalidValue(f"{what} is refused: {error}.") from None


def storable(value: Any, what: str, limit: int) -> Any:
    """Any value that pydantic can carry, as plain JSON of at most `limit` bytes."""
    with explain_refusal(what):
        limits.check_value(value)
        codec.dumps_within(plain := ANYTHING.dump(value), limit)
    return plain


def unchecked(value: Any, what: str, limit: int) -> Packed:
    """Like `storable`, but it keeps the types, for a value that a worker will give to the user's code."""
    with explain_refusal(what):
        refuse_hidden_secret((packed := ANYTHING.pack_unchecked(value)).text(limit))
    return packed


def refuse_hidden_secret(text: str) -> str:
    """Refuse a stored value that has a secret only outside its plain JSON, such as in an excluded field."""
    plain, types = codec.lines_of(text)
    if types and scrub(types) is not types and scrub(plain) is plain:
        raise InvalidValue(declared.NO_SECRETS)
    return text


def _failed_a_constraint(error: Exception) -> bool:
    """Whether a rule refused a value of the right type, such as a time that is now past or a removed field."""
    problems = error.__context__.errors() if isinstance(error.__context__, ValidationError) else []
    return any(
        each["type"].endswith(("value_error", "assertion_error", "_future", "_past", "extra_forbidden"))
        for each in problems
    )


def _explain(error: ValidationError) -> str:
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for problem in error.errors(include_url=False, include_input=False)[:5]
    ]
    return "; ".join(problems)


def _have_same_types(one: Any, other: Any) -> bool:
    """Equal JSON values may still differ, as 1, 1.0 and True do, or 0.0 and -0.0."""
    return (type(one) is type(other) and type(one) in (str, int, NoneType)) or _sorted(one) == _sorted(other)
