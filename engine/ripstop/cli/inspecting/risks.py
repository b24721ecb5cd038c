"""Audits each source, and shows what its agents can touch and what was found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ripstop.cli.inspecting.reading import Given, ScriptFile
from ripstop.cli.output import aligned
from ripstop.loom.auditing import from_script
from ripstop.loom.auditing.profiles import Access, Profile, Subject
from ripstop.loom.auditing.rules import SEVERITIES, Finding, findings


@dataclass(frozen=True)
class Audit:
    """`source` is None for Python."""

    source: ScriptFile | None
    subject: Subject
    findings: list[Finding]

    def place(self, finding: Finding) -> tuple[str | None, int | None]:
        return (self.source.file(finding.place), finding.place.line) if self.source and finding.place else (None, None)


def audit(given: Given) -> list[Audit]:
    subjects: list[tuple[ScriptFile | None, Subject]] = []
    for source in given.scripts:
        source.require_readable(given.steps)
        subjects.append((source, from_script.describe(source.script, given.steps or {})))
    if given.registry:
        from ripstop.loom.auditing import from_python

        subjects.append((None, from_python.describe(given.registry)))
    return [Audit(source, subject, findings(subject)) for source, subject in subjects]


def as_json(audits: Sequence[Audit]) -> dict[str, Any]:
    return {
        "agents": [
            {"name": agent.name, "tools": list(map(_tool_as_json, agent.tools))}
            for each in audits
            for agent in each.subject.agents
        ],
        "findings": [
            {name: value for name, value in vars(finding).items() if name != "place"}
            | dict(zip(("file", "line"), each.place(finding), strict=True))
            for each in audits
            for finding in each.findings
        ],
    }


def _tool_as_json(tool: Access) -> dict[str, Any]:
    shown = {name: getattr(tool, name) for name in ("name", "kind", "approval", "through")}
    return shown | {"reach": sorted(tool.reach)}


def lines(audits: Sequence[Audit]) -> list[str]:
    shown = [line for each in audits for agent in each.subject.agents for line in _agent(agent)]
    for each in audits:
        for finding in each.findings:
            file, line = each.place(finding)
            shown.append(f"{finding.severity} {finding.rule} (OWASP {finding.owasp})" + f" {file}:{line}" * bool(file))
            shown += [f"  {finding.message}", f"  Fix: {finding.fix}", ""]
    counts = Counter(finding.severity for each in audits for finding in each.findings)
    summary = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES if counts[severity])
    return [*shown, f"Findings: {summary}." if summary else "No findings."]


def _agent(agent: Profile) -> Iterator[str]:
    yield f"Agent {agent.name}" + ("" if agent.tools else " has no tools.")
    if agent.tools:
        rows = [
            (tool.name + f" (through {tool.through})" * bool(tool.through), tool.kind, tool.approval, tool.describe())
            for tool in agent.tools
        ]
        yield from (f"  {line.plain}" for line in aligned([("TOOL", "KIND", "APPROVAL", "REACH"), *rows]))
    yield ""
