"""An agent as the rules see it, whichever language declares it."""

from dataclasses import dataclass, field
from typing import Literal

from ripstop.loom.problems import Place

# "fetches" brings in text that anyone may have written, and "reads" reaches private data. The others act.
Reach = Literal["fetches", "reads", "writes", "sends", "runs"]
Gate = Literal["always", "sometimes", "never"]
Trait = Literal[
    "opaque", "server", "remote spec", "private network", "plain http", "interpreters", "recipient pattern",
    "plain mail", "overwrites", "documents",
]  # fmt: skip

UNKNOWN: frozenset[Reach] = frozenset(["fetches", "reads", "sends"])
_ACTS: tuple[Reach, ...] = ("runs", "sends", "writes")
_WORDS: dict[Reach, str] = {
    "fetches": "reads untrusted text",
    "reads": "reaches private data",
    "writes": "writes locally",
    "sends": "acts outside",
    "runs": "runs programs",
}


@dataclass(frozen=True)
class Access:
    """A tool, or a server with all its tools. `approval` is whether a person sees each call that acts.

    `through` names the agent that holds it, if that is another one, used as a tool.
    """

    name: str
    kind: str
    reach: frozenset[Reach] = frozenset()
    approval: Gate = "never"
    traits: frozenset[Trait] = frozenset()
    through: str | None = None
    place: Place | None = None

    @property
    def act(self) -> Reach | None:
        """The most dangerous thing that it can do."""
        return next((act for act in _ACTS if act in self.reach), None)

    @property
    def acts_alone(self) -> bool:
        return self.act is not None and self.approval == "never"

    def describe(self) -> str:
        if "opaque" in self.traits and self.reach == UNKNOWN:
            return "may read or do anything"
        return ", ".join(words for reach, words in _WORDS.items() if reach in self.reach) or "touches nothing"


@dataclass(frozen=True)
class Profile:
    """`overhears` names an agent whose untrusted text reaches this one in the transcript, and `code_from` one whose
    untyped answer this one writes code from.
    """

    name: str
    tools: tuple[Access, ...]
    guards_pii: bool = False
    remembers: bool = False
    overhears: str | None = None
    code_from: str | None = None
    place: Place | None = None

    def with_reach(self, reach: Reach) -> list[Access]:
        return [tool for tool in self.tools if reach in tool.reach]


@dataclass(frozen=True)
class Pick:
    """A model's answer names the next agent. `listed` is whether the script limits the candidates."""

    path: str
    listed: bool
    can_act_alone: bool
    place: Place


@dataclass(frozen=True)
class Autonomy:
    """A decision that its agent can come to make alone."""

    decision: str
    agent: str | None
    climbs_alone: bool
    sampled: bool
    place: Place


@dataclass(frozen=True)
class Endpoint:
    """A provider that is sent a key at an address of the script's choosing."""

    name: str
    is_local: bool
    place: Place


@dataclass
class Subject:
    """All that is audited. `direct` has the tools that workflows call with no model.

    `unbudgeted` has each agent whose spending nothing limits, or None for a whole script.
    """

    agents: list[Profile] = field(default_factory=list)
    direct: list[Access] = field(default_factory=list)
    unbudgeted: list[tuple[str | None, Place | None]] = field(default_factory=list)
    picks: list[Pick] = field(default_factory=list)
    autonomy: list[Autonomy] = field(default_factory=list)
    endpoints: list[Endpoint] = field(default_factory=list)
