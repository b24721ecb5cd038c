"""Tells runs apart, for steps that keep things outside the journal."""

from typing import Protocol


class Identity(Protocol):
    def of_run(self) -> str:
        """Hex digits that no other run has, even one that takes this run's id once it has been pruned.

        They change when the run continues as new.
        """
