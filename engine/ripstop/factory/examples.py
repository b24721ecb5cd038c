"""The catalogue's example requests, for steps."""

from dataclasses import dataclass

from ripstop.factory import catalogue
from ripstop.journal.db.transactions import Journal
from ripstop.journal.records import Claim


@dataclass(frozen=True)
class Examples:
    journal: Journal
    claim: Claim

    def of(self, tools: list[str]) -> dict[str, list[str]]:
        return {tool: requests for tool, requests in catalogue.examples(self.journal).items() if tool in tools}
