"""The parameters of a function, a partial or a callable object, as one JSON object of named arguments."""

import inspect
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from inspect import Parameter
from typing import Annotated, Any, get_type_hints

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from ripstop.base.typed.schemas import NEEDS_REVIEW
from ripstop.errors import InvalidValue, UsageError, suggestion
from ripstop.kernel.schemas import SchemaForPerson, StorableSchema
from ripstop.kernel.shapes import ANYTHING, Packed, Rules, Shape, Types, explain_refusal, refuse_hidden_secret
from ripstop.kernel.values import drawn, fingerprints, objects
from ripstop.kernel.values.declared import Declared
from ripstop.kernel.values.trees import Writer

Arguments = dict[str, Any]


class Signature:
    """Validates, stores and restores the arguments of one function. `skip` leaves out leading parameters."""

    def __init__(self, function: Callable[..., Any], name: str, skip: int = 0) -> None:
        self._name = name
        self._shapes: dict[str, Shape] = {}
        self._defaults: dict[str, FieldInfo] = {}
        self._others: Shape | None = None  # **kwargs
        self._edit_schemas: dict[tuple[str, ...], dict[str, Any]] = {}
        self._parameters = parameters_of(function)[skip:]
        self._bound = bound_in(function)
        try:
            hints = get_type_hints(definition_of(function), include_extras=True)
            self.result = Shape(hints.get("return", Any))
            if problem := self.result.declared.problem:  # or it would be found only after the effect
                raise InvalidValue(f"in its result, {problem}")
            for parameter in self._parameters:
                self._declare(parameter, hints.get(parameter.name, Any))
        except NameError as error:
            raise UsageError(f"{name} has a type that cannot be found: {error}. Define it at module level.") from None
        except InvalidValue as error:
            raise UsageError(f"{name} cannot be recorded: {error}.") from None

    def _declare(self, parameter: Parameter, annotation: Any) -> None:
        if parameter.kind is Parameter.VAR_KEYWORD:
            self._others = Shape(annotation)
            return
        if parameter.kind is Parameter.VAR_POSITIONAL:
            annotation = list[annotation]
            self._defaults[parameter.name] = FieldInfo(default=[])
        elif isinstance(parameter.default, FieldInfo):
            annotation = Annotated[annotation, parameter.default]
            if not parameter.default.is_required():
                self._defaults[parameter.name] = parameter.default
        elif parameter.default is not Parameter.empty:
            self._defaults[parameter.name] = FieldInfo(default=parameter.default)
        self._shapes[parameter.name] = shape = Shape(annotation)
        if shape.declared.problem and parameter.name not in self._defaults:
            raise InvalidValue(f"in {parameter.name}, {shape.declared.problem}")

    @cached_property
    def draws(self) -> bool:
        return any(shape.declared.draws for shape in self._shapes.values()) or any(map(self._draws, self._defaults))

    def takes(self, name: str) -> bool:
        return name in self._shapes or self._others is not None

    def result_schema(self) -> dict[str, Any]:
        """For a person who must give the result of a call in doubt."""
        marks = {} if self.result.declared.is_bare else {NEEDS_REVIEW: True}
        return self.result.schema(for_person=True) | marks

    def name_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        """The arguments of a Python call, by name."""
        named, rest = dict(kwargs), list(args)
        for parameter in self._parameters:
            if not rest or parameter.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
                break
            if parameter.name in named:
                raise InvalidValue(f"{self._name} got two values for {parameter.name}.")
            if parameter.kind is Parameter.VAR_POSITIONAL:
                named[parameter.name], rest = rest, []
            else:
                named[parameter.name] = rest.pop(0)
        if rest:
            raise InvalidValue(f"{self._name} got {len(args)} positional arguments, which is {len(rest)} too many.")
        return named

    def check(self, given: Mapping[str, Any]) -> Arguments:
        """Python values, validated, with the defaults filled in."""
        return self._complete(self._each(given, Shape.check))

    def load(self, plain: Mapping[str, Any]) -> Arguments:
        """Python values from JSON values, with the defaults filled in."""
        return self._complete(self._each(plain, Shape.load))

    def admit(self, plain: Mapping[str, Any]) -> Arguments:
        """Like `load`, for JSON from a person, a model or another program."""
        return self._complete(self._each(plain, Shape.admit))

    def dump(self, checked: Mapping[str, Any], *, whole: bool = False, amounts: bool = False) -> Arguments:
        """Plain JSON values from checked Python values."""
        return self._each(checked, lambda shape, value: shape.dump(value, whole=whole, amounts=amounts))

    def pack(self, checked: Mapping[str, Any]) -> Packed:
        """Checked values as they are stored. An approver sees every field, also those that a subclass adds."""
        return joined(self._each(checked, lambda shape, value: shape.pack(value, whole=True)))

    def unpack(self, packed: Packed, *, from_outside: bool = False, rules: Rules = "passed") -> Arguments:
        """The values that were packed."""
        return self._complete(
            self._each(members_of(packed), partial(Shape.unpack, from_outside=from_outside, rules=rules))
        )

    def read_typed(self, packed: Packed) -> Arguments:
        """The JSON values of the arguments that a person typed with no type at hand."""
        typed = {name: each for name, each in members_of(packed).items() if "typed" in (each.types or ())}
        return self._each(typed, Shape.read_typed)

    def edited(self, packed: Packed, edit: Packed, rules: Rules) -> Arguments:
        """Like `unpack`, with an approver's edit in place of some values. Every attempt gets the same result."""
        asked, edits = members_of(packed), members_of(edit)
        changed = self._each(edits, partial(Shape.unpack, from_outside=True))
        for name, value in changed.items():
            if (shape := self._shape(name)).declared.draws:
                replaced = shape.unpack(asked[name]) if name in asked else None
                drawn.inherit(value, edits[name].plain, replaced, name)
        kept = {name: each for name, each in asked.items() if name not in edits}
        return self._complete(self._each(kept, partial(Shape.unpack, rules=rules)) | changed)

    def as_declared(self, packed: Packed, checked: Arguments) -> Arguments:
        """The plain JSON without the fields that a subclass adds."""
        wider = [name for name, types in (packed.types or {}).get("of", {}).items() if "subclass" in (types or ())]
        return dict(packed.plain) | self.dump({name: checked[name] for name in wider})

    def as_of_format_1(self, packed: Packed) -> Packed:
        members = members_of(packed)
        return joined({name: self._shapes.get(name, ANYTHING).as_of_format_1(each) for name, each in members.items()})

    def as_read_by_format_1(self, packed: Packed, names: Container[str]) -> Arguments:
        """The arguments among `names` that format 1 may have read as other types: untyped ones, and text in a union."""
        read = {}
        for name in filter(names.__contains__, packed.plain):
            declared = self._shape(name).declared
            if declared.has_text_choice or (declared.has_any and members_of(packed)[name].types):
                with suppress(InvalidValue):
                    read[name] = self._shape(name).load(packed.plain[name])
        return read

    def with_draws(self, packed: Packed, values: Arguments) -> Packed:
        """What was packed, plus the defaults that unpacking it drew. A constant default is left to the code."""
        drew = [name for name in self._shapes if name not in packed.plain and self._draws(name)]
        plain, types = self.pack({name: values[name] for name in [*packed.plain, *drew]})
        notes = {name: note for name, note in (packed.types or {}).items() if name != "of"}
        marks = {mark: [*notes.get(mark, ()), *drew] for mark in ("unset", "drawn") if drew}
        return Packed(plain, notes | marks | (types or {}) or None)

    def drew(self, packed: Packed, values: Arguments, from_outside: bool) -> bool:
        """Whether unpacking drew a default or ran a validator, so that a replay might not get the same `values`."""
        members = members_of(packed)
        return any(
            shape.drew(members[name], values[name], from_outside) if name in members else self._draws(name)
            for name, shape in self._shapes.items()
        )

    def _draws(self, name: str) -> bool:
        default = objects.default_in(self._defaults[name])
        return bool(default and default.draws)

    def marks(self, checked: Arguments, given: Iterable[str]) -> Types:
        """Which arguments were left out or are at their default, so that a business key can overlook them."""
        if not self._defaults:
            return {}
        writer, unset = Writer(Declared()), [name for name in self._defaults if name not in given]
        defaults = {name: objects.default_in(info) for name, info in self._defaults.items()}
        marks = writer.marks(defaults, unset, checked, {name: writer.write(checked[name]) for name in defaults})
        return {name: marked for name, marked in (marks | {"unset": unset}).items() if marked}

    def defaults(self) -> Arguments:
        """The parameters' defaults, in canonical form."""
        defaults: Arguments = {}
        for name, info in self._defaults.items():
            with suppress(Exception):  # a factory is the user's code, and a default may be no value of its type
                defaults |= self.canonical({name: info.get_default(call_default_factory=True)})
        return defaults

    def meaning(self, plain: Mapping[str, Any]) -> Arguments:
        """The canonical form of the arguments that JSON from outside gives."""
        checked = self.admit(plain)
        return self.canonical({name: checked[name] for name in plain})

    def canonical(self, checked: Mapping[str, Any]) -> Arguments:
        """One spelling for all values that are equal."""
        packed = members_of(self.pack(checked))
        return {name: fingerprints.canonical(fingerprints.tree_of(*each), "default") for name, each in packed.items()}

    def call(self, function: Callable[..., Any], checked: Arguments, *leading: Any) -> Any:
        """Call `function`, which has this signature."""
        args, kwargs = list(leading), dict(checked)
        for parameter in self._parameters:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                args.extend(kwargs.pop(parameter.name))
            elif parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
                args.append(kwargs.pop(parameter.name))
        return function(*args, **kwargs)

    def edit_schema(self, names: Iterable[str]) -> dict[str, Any]:
        """The cached schema of an edit, which each held call needs on every replay. Callers must not change it."""
        if (key := tuple(names)) not in self._edit_schemas:
            self._edit_schemas[key] = self.schema(key)
        return self._edit_schemas[key]

    def schema(self, only: Iterable[str] | None = None) -> dict[str, Any]:
        """The JSON Schema of the arguments for a model, or of `only` those that a person may edit."""
        names = list(self._shapes if only is None else only)
        schemas, definitions = TypeAdapter.json_schemas(
            [(name, "validation", self._shape(name).adapter) for name in names],
            schema_generator=StorableSchema if only is None else SchemaForPerson,
        )
        return {
            "type": "object",
            "properties": {name: schemas[name, "validation"] for name in names},
            "required": [name for name in names if name not in self._defaults],
            "additionalProperties": only is None and self._others is not None,
            **definitions,
        }

    def _shape(self, name: str) -> Shape:
        if (shape := self._shapes.get(name, self._others)) is None or name in self._bound:
            raise InvalidValue(f"there is no such parameter. {suggestion(name, self._shapes)}")
        return shape

    def _each(self, values: Mapping[str, Any], convert: Callable[[Shape, Any], Any]) -> Arguments:
        converted, problems = {}, []
        for name, value in values.items():
            try:
                converted[name] = convert(self._shape(name), value)
            except InvalidValue as error:
                problems.append(f"{name}: {error}")
        if problems:
            raise self._invalid(problems)
        return converted

    def _complete(self, values: Arguments) -> Arguments:
        if missing := [name for name in self._shapes if name not in values and name not in self._defaults]:
            raise self._invalid([f"{name}: it is required" for name in missing])
        declared = {
            name: values[name] if name in values else self._defaults[name].get_default(call_default_factory=True)
            for name in self._shapes
        }
        return declared | values

    def _invalid(self, problems: list[str]) -> InvalidValue:
        return InvalidValue(f"Invalid arguments for {self._name}: {'; '.join(problems[:10])}")


def members_of(packed: Packed) -> dict[str, Packed]:
    """Packed arguments, one by one."""
    types = (packed.types or {}).get("of", {})
    return {name: Packed(plain, types.get(name)) for name, plain in packed.plain.items()}


def pack_unchecked(values: Mapping[str, Any], what: str, limit: int) -> str:
    """The text to store for arguments whose types only the worker knows. `what` names them in the error."""
    with explain_refusal(what):
        packed = joined({name: ANYTHING.pack_unchecked(value) for name, value in values.items()})
        return refuse_hidden_secret(packed.text(limit))


def unpack_unchecked(packed: Packed) -> Arguments:
    return {name: ANYTHING.unpack(each) for name, each in members_of(packed).items()}


def joined(members: Mapping[str, Packed]) -> Packed:
    types = {name: each.types for name, each in members.items() if each.types}
    return Packed({name: each.plain for name, each in members.items()}, {"of": types} if types else None)


def definition_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that has the annotations and the docstring."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__"):
        return function
    return type(function).__call__


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that no partial has bound. A bound value is often a client or a secret, which must stay hidden."""
    bound = bound_in(function)
    if isinstance(function, partial):
        function = partial(function.func, *function.args, **function.keywords)  # update_wrapper hides what is bound
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise UsageError(f"The parameters of {_shown(function)} cannot be read. Call it from a def.") from None
    return [each for each in parameters if each.name not in bound or each.kind is each.VAR_KEYWORD]


def bound_in(function: Callable[..., Any]) -> set[str]:
    return set(function.keywords) | bound_in(function.func) if isinstance(function, partial) else set()


def name_of(function: Callable[..., Any], decorator: str) -> str:
    if (name := getattr(function, "__name__", None)) is None:
        raise UsageError(f'There is no name for {_shown(function)}. Give it one: app.{decorator}(name="...")(...)')
    return str(name)


def _shown(function: Callable[..., Any]) -> str:
    """A name for messages. The repr would show what a partial has bound or an object holds."""
    return f"this use of {getattr(definition_of(function), '__qualname__', 'a callable')}"
