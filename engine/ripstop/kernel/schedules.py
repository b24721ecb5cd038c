"""A schedule's definition."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import tzinfo
from typing import Any, Literal, Protocol, TypedDict, get_args

from ripstop.base.durations import Duration
from ripstop.errors import InvalidValue, suggestion
from ripstop.kernel import codec
from ripstop.kernel.names import check_choice, check_labels, check_name
from ripstop.kernel.records import DEFAULT_QUEUE
from ripstop.kernel.signatures import pack_unchecked
from ripstop.kernel.states import check_priority
from ripstop.kernel.timing import Timing

Overlap = Literal["skip", "allow", "wait", "cancel"]
Missed = Literal["latest", "skip", "all"]

_LONGEST_NAME = 100  # it begins the ids of its runs


class Named(Protocol):
    """A workflow or an agent."""

    name: str


class ScheduleOptions(TypedDict, total=False):
    cron: str | None
    every: Duration | None
    timezone: str | tzinfo
    overlap: Overlap  # when a tick comes while the last run is open
    missed: Missed  # when ticks have passed with no worker to start them
    queue: str | None
    priority: str | None
    labels: Mapping[str, str] | None


@dataclass(frozen=True)
class Schedule:
    """A checked schedule. `inputs` and `labels` are JSON text."""

    name: str
    workflow: str
    inputs: str
    timing: Timing
    overlap: str
    missed: str
    queue: str
    labels: str
    priority: str

    @classmethod
    def checked(
        cls, name: str, workflow: Named | str, inputs: dict[str, Any], options: ScheduleOptions, max_payload: int
    ) -> "Schedule":
        if unknown := options.keys() - (known := ScheduleOptions.__annotations__).keys():
            raise InvalidValue(f"A schedule has no option {min(unknown)!r}. {suggestion(min(unknown), known)}")
        if len(check_name(name, "A schedule's name")) > _LONGEST_NAME:
            raise InvalidValue(f"A schedule's name has at most {_LONGEST_NAME} characters, and {name!r:.40} has more.")
        queue = options.get("queue")
        return cls(
            name=name,
            workflow=check_name(getattr(workflow, "name", workflow), "A workflow's name"),  # type: ignore[arg-type]
            inputs=pack_unchecked(inputs, f"The input of schedule {name}", max_payload),
            timing=Timing.checked(options.get("cron"), options.get("every"), options.get("timezone", "UTC")),
            overlap=check_choice(options.get("overlap", "skip"), get_args(Overlap), "overlap"),
            missed=check_choice(options.get("missed", "latest"), get_args(Missed), "missed"),
            queue=DEFAULT_QUEUE if queue is None else check_name(queue, "queue"),
            labels=codec.dumps(check_labels(options.get("labels") or {})),
            priority=check_priority(options.get("priority")),
        )

    @property
    def digest(self) -> str:
        return codec.digest(asdict(self))
