"""How many steps and children one generation of a run may ask for."""

from collections import Counter

from ripstop.errors import UsageError
from ripstop.kernel.records import Command, Kind

MOST_STEPS = 100_000
MOST_CHILDREN = 10_000


class Quota:
    def __init__(self) -> None:
        self._kinds: Counter[Kind] = Counter()

    def take(self, command: Command) -> None:
        if self._kinds.total() >= MOST_STEPS + MOST_STEPS // 10 * command.shielded:  # room is left to clean up
            raise UsageError(f"A run has at most {MOST_STEPS:,} steps. Use ctx.continue_as_new or child runs.")
        if command.kind == Kind.CHILD and self._kinds[Kind.CHILD] >= MOST_CHILDREN:
            raise UsageError(f"A run has at most {MOST_CHILDREN:,} children. Use ctx.continue_as_new, or nest them.")
        self._kinds[command.kind] += 1
