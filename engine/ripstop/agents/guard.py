"""Applies an agent's guard: steps find and mask, and the conversation blocks or warns by what they record."""

from collections import Counter
from typing import Any

from ripstop.agents.records import Findings
from ripstop.errors import DetailedError, GuardBlocked
from ripstop.guards.bias import Finding, blocks
from ripstop.guards.screening import describe, screen
from ripstop.kernel import extension
from ripstop.kernel.context import Context


class Withheld(DetailedError):
    """A model step did not send its request, because of the `findings` in its details."""


class Screen:
    """Screens values in a step, and keeps the count. What a guard blocks is masked too, in case it is stored."""

    def __init__(self, mode: str | None) -> None:
        self.mode = mode
        self.findings: Findings = {}

    def __call__(self, value: Any, place: str) -> Any:
        if self.mode is None:
            return value
        masked, counts = screen(value)
        if counts:
            self.findings[place] = dict(Counter(self.findings.get(place)) + Counter(counts))
        return value if self.mode == "warn" else masked

    def withhold_if_blocked(self) -> None:
        if self.mode == "block" and self.findings:
            raise Withheld(f"The guard found {_listed(self.findings)}.", findings=self.findings, unbilled=True)


def personal_data_in(ctx: Context, value: Any) -> dict[str, int]:
    """Count each kind of personal data, in workflow code. A replay gets the first count."""
    return extension.pin(ctx, "findings", screen(value)[1] or None) or {}


def enforce(ctx: Context, agent: str, mode: str | None, findings: Findings) -> None:
    """Block or warn about the personal data that a step has found."""
    if findings and mode == "block":
        total = sum(map(Counter, findings.values()), Counter[str]())
        raise GuardBlocked(f"The guard of agent {agent} blocked {_listed(findings)}.", total) from None
    if findings and mode == "warn":
        ctx.log.warning("The guard of agent %s found %s.", agent, _listed(findings))


def enforce_bias(ctx: Context, agent: str, mode: str | None, found: list[Finding] | None) -> None:
    """Block or warn about bias. `found` is None if the judge gave no verdict, which also blocks."""
    if found == []:
        return
    what = "an answer that its bias_model gave no usable verdict on"
    if found:
        what = "an answer with bias: " + ", ".join(f"{each['kind']} ({each['severity']})" for each in found)
    if mode == "block" and (found is None or blocks(found)):
        raise GuardBlocked(f"The guard of agent {agent} blocked {what}.", Counter(each["kind"] for each in found or ()))
    ctx.log.warning("The guard of agent %s let through %s.", agent, what)


def _listed(findings: Findings) -> str:
    return " and ".join(f"{describe(counts)} in {place}" for place, counts in findings.items())
