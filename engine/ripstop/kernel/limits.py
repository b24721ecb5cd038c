"""The declaration of a concurrency limit, which steps, workflows and agents share."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ripstop.errors import UsageError, suggestion
from ripstop.kernel import codec
from ripstop.kernel.signatures import parameters_of
from ripstop.kernel.templates import Template


class RunLimit(NamedTuple):
    """At most `concurrency` runs of a workflow are under way at once, for each value of `key`."""

    concurrency: int
    key: Template | None

    @classmethod
    def checked(cls, name: str, function: Callable[..., Any], concurrency: Any, key: Any) -> "RunLimit | None":
        if concurrency is None:
            if key is not None:
                raise limits_nothing(name, "concurrency")
            return None
        template = None if key is None else Template(key, f"concurrency_key= of {name}")
        check_parameters(name, function, {"concurrency_key": template.fields if template else ()}, skip=1)
        return cls(check_concurrency(concurrency, f"concurrency= of {name}"), template)

    @property
    def key_text(self) -> str:
        return self.key.text if self.key else ""

    def sources(self, inputs: str, tenant: str) -> list[Any]:
        """The JSON values that a run's key is made from. Finding them runs no validator, unlike making the key."""
        found = []
        for first, *rest in self.key.paths if self.key else ():
            value = {"tenant": tenant, **codec.loads(inputs)}.get(first)
            while rest and isinstance(value, dict) and rest[0] in value:
                value = value[rest.pop(0)]
            found.append(value)
        return found


def check_concurrency(value: Any, what: str) -> int:
    if type(value) is not int or not 0 < value < 2**31:
        raise UsageError(f"{what} is {value!r}. Write how many may run at once, 1 or more.")
    return value


def limits_nothing(name: str, limit: str) -> UsageError:
    return UsageError(f"{name} has {limit}_key= but no {limit}=, so nothing would be limited.")


def check_parameters(name: str, function: Callable[..., Any], uses: Mapping[str, Iterable[str]], skip: int = 0) -> None:
    """Refuse an option that uses a name which the function does not take. A limit's key may also use `tenant`."""
    parameters = parameters_of(function)[skip:]
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return
    names = [each.name for each in parameters]
    for option, used in uses.items():
        for each in used:
            if each not in names and not (each == "tenant" and option.endswith("_key")):
                hint = suggestion(each, names)
                raise UsageError(f"{option}= of {name} uses {each!r}, which is not a parameter. {hint}")


def lane_of(name: str, key: Template | None, arguments: Mapping[str, Any], tenant: str) -> str:
    return f"{name}/{key.fill({'tenant': tenant, **arguments}, sorts_sets=True)}" if key else name
