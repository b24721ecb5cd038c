"""What the runtime and the client ask of Celery. `ripstop_workers` provides it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ripstop.journal.records import Bulletin, Claim, Hint
from ripstop.runtime.relay import Relay

__all__ = ["Broker", "Bulletin", "Hint", "Job", "Pool", "Report"]


class Job(NamedTuple):
    """One Celery task: a hint from the broker or the sweeper, or a step that is handed over already claimed."""

    hint: Hint
    claim: Claim | None = None
    claimed_at: float = 0.0  # by the worker's monotonic clock
    streak: tuple[float, float] | None = None  # when its chain of hand-overs began, and the seconds of its calls
    is_taken: bool = False  # from a backlog, to which it can go back


class Report(NamedTuple):
    """How a job went. `outcome` is a few words for Flower and holds no payload.

    A `successor` is already claimed: run it at once, in the same slot, as a Celery task of its own.
    """

    outcome: str
    failed: bool = False
    successor: Job | None = None


class Broker(Protocol):
    """Carries hints and bulletins between processes. Either may be lost or doubled, and no method raises."""

    relay: Relay

    def publish(self, hints: Sequence[Hint]) -> bool:
        """Send each hint to its queue. False, within about a second, if they may not have arrived."""

    def announce(self, bulletin: Bulletin) -> None:
        """Tell Flower and waiting clients that a run changed. Never blocks."""

    def listen(self, callback: Callable[[str], None]) -> None:
        """From now on, call back, from any thread, with the id of each announced run that ended or needs a person."""


class Pool(Protocol):
    """The slots of this process's Celery worker."""

    @property
    def slots(self) -> int: ...

    def free_slots(self) -> int:
        """Slots less the jobs that are running or waiting for one: negative when jobs wait."""

    def deliver(self, job: Job) -> None:
        """Run an unclaimed job here as a Celery task, without the broker, even while the broker is down."""

    def recall(self) -> list[Job]:
        """Remove the jobs that were taken from a backlog and still wait for a slot, and give them."""

    def pause_messages(self, paused: bool) -> None:
        """Take no message from the broker meanwhile."""

    def discard_messages(self) -> None:
        """Empty this worker's queues in the broker, soon. Never blocks for long."""

    def abandon(self, reason: str) -> None:
        """Called when too many slots are stuck in calls that cannot be killed. The process exits, to be restarted."""
