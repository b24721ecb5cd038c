"""The requests that tools in the catalogue are known to serve."""

from typing import Protocol


class Examples(Protocol):
    def of(self, tools: list[str]) -> dict[str, list[str]]:
        """By tool id, for those of `tools` that have any."""
