"""A script with its imports merged: one namespace for each kind of declaration."""

from dataclasses import dataclass, field

from ripstop.loom.problems import Problem
from ripstop.loom.prompts import Prompt
from ripstop.loom.syntax.tree import DecisionNode, Declaration, Ladder, Measure, Unsupported, Workflow
from ripstop.loom.syntax.values import Option

FORMAT = 2


@dataclass(eq=False)
class Script:
    """Cached and shared between runs, so never change one.

    `prompts` is keyed by the reference as written. `unsupported` has the refused declarations. `format` is that of the
    release that read the files, whose rules for prompts and defaults a pinned script keeps.
    """

    entry: str
    format: int = FORMAT
    sources: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    workflows: dict[str, Workflow] = field(default_factory=dict)
    agents: dict[str, Declaration] = field(default_factory=dict)
    tools: dict[str, Declaration] = field(default_factory=dict)
    mcp_servers: dict[str, Declaration] = field(default_factory=dict)
    routings: dict[str, Declaration] = field(default_factory=dict)
    knowledge: dict[str, Declaration] = field(default_factory=dict)
    providers: dict[str, Declaration] = field(default_factory=dict)
    personas: dict[str, Declaration] = field(default_factory=dict)
    schedules: dict[str, Declaration] = field(default_factory=dict)
    approvals: dict[str, Declaration] = field(default_factory=dict)
    ladders: dict[str, Ladder] = field(default_factory=dict)
    decisions: dict[str, DecisionNode] = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)
    budget: Declaration | None = None
    audit: Declaration | None = None
    rate_limits: Declaration | None = None
    substitution: Option | None = None
    prompts: dict[str, Prompt] = field(default_factory=dict)
    unsupported: list[Unsupported] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        """Whether all of the text was read. If not, a name may only seem to be undefined."""
        return not any(problem.code in ("syntax", "limit", "import", "file") for problem in self.problems)
