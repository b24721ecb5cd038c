"""What a ledger holds, as JSON. Stored ledgers are read with these, so fields are only ever added."""

from typing import Any, Literal, NotRequired, TypedDict

from ripstop.autonomy.expressions import Tree

Mode = Literal["blind", "confirm", "autonomous"]
OnChange = Literal["start over", "keep the trust", "test it on past cases"]


class Condition(TypedDict):
    text: str
    tree: Tree  # resolved


class RungRules(TypedDict):
    name: str
    mode: Mode
    sample: float  # the share of cases that are asked blind
    climb: list[Condition]  # all must hold to enter
    slip: list[tuple[str, Condition]]  # any one sends the group to the rung beside it
    escalate: list[Condition]


class Rules(TypedDict):
    """A decision with its ladder, which ends at the ceiling."""

    name: str
    choices: list[str]
    dangerous: list[list[str]]  # pairs of a proposal and a person's verdict
    remember: dict[str, str | None]  # number, text, flag or any
    group_by: str | None
    task: str | None  # as a template
    ask: str | None
    rungs: list[RungRules]
    automatic: bool
    approver: str | None
    on_change: OnChange
    keep: float | None  # seconds


class Case(TypedDict):
    """The facts of an entry of the kind `case`, or `uncounted` if it is no evidence about the group's agent."""

    agent: str | None  # its fingerprint
    rung: str
    route: Mode  # how the case was decided
    task: str
    values: dict[str, Any]
    proposal: str | None
    confidence: float | None
    verdict: str
    by: str | None  # None if the proposal stood alone
    dangerous: bool | None
    template: NotRequired[str]  # a digest of what `task` was filled from
    edited: NotRequired[bool]  # a tool call was approved with other arguments
    erased: NotRequired[bool]  # its task and texts are gone


class Ticket(TypedDict):
    """How a case is to be decided. It is fixed before there is a proposal."""

    id: str
    decision: str
    group: str
    agent: str | None
    rung: str
    route: Mode
    why: str | None  # why a person is asked, if the rung alone would not require it
    task: str
    values: dict[str, Any]
    choices: list[str]
    ask: str | None
    key: NotRequired[str]  # a digest of a tool call's business key


class Check(TypedDict):
    """A condition as it stands. `value` is that of a comparison's left side, and None if it is unknown."""

    text: str
    value: Any
    holds: bool


class Climb(TypedDict):
    """A request to climb, which waits in the run `run`. `to` is None once the group has moved for another reason."""

    run: str
    to: str | None


class Head(TypedDict):
    """All that is known of a group besides its entries. It is sealed, and names the last entry's seal."""

    first: int  # the oldest entry that is kept
    base: str  # the seal of the one before
    last: int
    tip: str
    at: float  # of the last entry
    verified: int  # where the next slice begins
    problem: str | None
    rules: Rules | None
    rung: str
    agent: str | None
    defined_at: float  # when the agent or the rules last changed
    since: int  # the first entry of this agent's history
    own_since: int  # later than `since` if it kept the trust of another
    former_rung: str | None  # the most that a test on past cases can give this agent
    grants: dict[str, str]  # the rungs that candidates have earned, by fingerprint
    climb: Climb | None
    quiet_until: int  # the entry before which no climb is asked for
    tallies: dict[str, Any]
