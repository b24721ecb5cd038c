"""The rules. Their numbers are those of Loom's audit; `owasp` is from the 2025 OWASP Top 10 for LLM Applications."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from ripstop.loom.auditing.profiles import Access, Profile, Reach, Subject, Trait
from ripstop.loom.checking.report import listed
from ripstop.loom.problems import Place

Severity = Literal["high", "medium", "low", "info"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    agent: str | None
    owasp: str
    message: str
    fix: str
    place: Place | None


_TRAITS: dict[Trait, tuple[str, Severity, str, str, str]] = {
    "private network": (
        "LA05", "high", "LLM06, LLM02", "may connect to private addresses, where services often trust any caller",
        "Remove `allow_private`, or list only the network that it needs.",
    ),
    "plain http": (
        "LA05", "medium", "LLM06, LLM02", "may send requests and credentials unencrypted",
        "Use https, and remove `allow_http`.",
    ),
    "interpreters": (
        "LA06", "high", "LLM06, LLM05", "may start a program that runs others, so its list limits nothing",
        "Remove `allow_interpreters`, and do that work in a step of your own.",
    ),
    "recipient pattern": (
        "LA07", "low", "LLM06, LLM02", "lets the model choose any recipient that fits a pattern",
        "List the recipients in `to`.",
    ),
    "plain mail": ("LA07", "medium", "LLM06, LLM02", "sends mail unencrypted", "Set `security` to starttls."),
    "server": (
        "LA08", "medium", "LLM03", "is a server that writes its own tools and descriptions, and can change them",
        "Pin the server's version, and offer only the tools that are needed.",
    ),
    "remote spec": (
        "LA08", "medium", "LLM03", "takes its operations from the network, where they can change",
        "Save the specification, and give its path.",
    ),
    "overwrites": (
        "LA12", "low", "LLM06", "can replace or remove files", "Turn that off, or give it a folder of its own."
    ),
    "documents": (
        "LA13", "info", "LLM04, LLM08", "puts passages of indexed documents before the model",
        "Index only files that you control, and that every user may see.",
    ),
    "opaque": (
        "LA14", "low", "LLM03, LLM06", "is code that the audit cannot see into, so the worst is assumed",
        "Say what it touches with `@app.step(reach=...)`, and give that file to the audit.",
    ),
}  # fmt: skip
_UNAPPROVED: dict[Reach | None, tuple[Severity, str]] = {
    "runs": ("high", "runs programs"),
    "sends": ("medium", "acts outside"),
    "writes": ("low", "writes locally"),
}


def findings(subject: Subject) -> list[Finding]:
    """The findings, the most severe first."""
    found = [*_of_workflows(subject)]
    for agent in subject.agents:
        found += _of_agent(agent)
        found += (each for tool in agent.tools if tool.through is None for each in _of_tool(tool, agent))
    found += (each for tool in subject.direct for each in _of_tool(tool, None))
    return sorted(found, key=lambda finding: (SEVERITIES.index(finding.severity), finding.rule))


def _names(tools: Iterable[Access]) -> str:
    return listed([f"{tool.name} through {tool.through}" if tool.through else tool.name for tool in tools])


def _of_tool(tool: Access, agent: Profile | None) -> Iterator[Finding]:
    owner, name = (agent.name, f"{tool.name} of {agent.name}") if agent else (None, tool.name)
    if tool.acts_alone:
        severity, act = _UNAPPROVED[tool.act]
        act = "may act outside" if "opaque" in tool.traits else act
        fix = f"Have a person approve the calls of {tool.name}."
        yield Finding("LA02", severity, owner, "LLM06", f"{name} {act}, and nobody approves it.", fix, tool.place)
    for trait, (rule, severity, owasp, what, fix) in _TRAITS.items():
        if trait in tool.traits and not (trait == "opaque" and "server" in tool.traits):
            yield Finding(rule, severity, owner, owasp, f"{name} {what}.", fix, tool.place)


def _of_agent(agent: Profile) -> Iterator[Finding]:
    def finding(rule: str, severity: Severity, owasp: str, message: str, fix: str) -> Finding:
        return Finding(rule, severity, agent.name, owasp, f"{agent.name} {message}", fix, agent.place)

    untrusted, private = agent.with_reach("fetches"), agent.with_reach("reads")
    acting = [tool for tool in agent.tools if tool.act]
    unseen = [tool for tool in acting if tool.approval != "always"]
    severity: Severity = "high" if unseen else "medium"
    rest = f"reaches private data ({_names(private)}) and can act ({_names(acting)})."
    if untrusted and private and acting:
        message = (
            f"reads untrusted text ({_names(untrusted)}), {rest} That text can steer it to leak or misuse the data."
        )
        approve = f", or have a person approve every call of {_names(unseen)}" if unseen else ""
        fix = f"Split it into agents that each lack one of the three{approve}."
        yield finding("LA01", severity, "LLM01, LLM02, LLM06", message, fix)
    elif agent.overhears and not untrusted:
        message = f"gets the untrusted text of {agent.overhears} in the transcript"
        message, severity = (f"{message}, {rest}", severity) if private and acting else (f"{message}.", "info")
        yield finding("LA21", severity, "LLM01", message, "Write `memory { transcript: own }`.")
    if not agent.guards_pii and (own := [tool for tool in private if tool.through is None]):
        message = f"reaches private data ({_names(own)}), and personal data in it goes to the model as it is."
        yield finding("LA04", "low", "LLM02", message, "Give it a guard whose `pii` is mask or block.")
    if agent.remembers and untrusted:
        message = f"remembers across runs and reads untrusted text ({_names(untrusted)}), so a planted order can last."
        yield finding("LA09", "medium", "LLM04, LLM01", message, "Give the memory to an agent that reads no such text.")
    if agent.code_from:
        message = f"writes code from the free text of {agent.code_from}, which reads untrusted text."
        yield finding(
            "LA16", "info", "LLM01, LLM05", message, "Pass it fields of a schema, and check the code in a task."
        )


def _of_workflows(subject: Subject) -> Iterator[Finding]:
    for agent, place in subject.unbudgeted:
        message = f"No budget limits what {agent or 'a run'} spends on models."
        fix = "Pass `budget=Budget(...)` to it or its workflows." if agent else "Add `budget { tokens: 100000 }`."
        yield Finding("LA03", "medium", agent, "LLM10", message, fix, place)
    for each in subject.autonomy:
        if each.climbs_alone:
            message = f"The agent can come to decide {each.decision} alone with nobody's consent."
            fix = "Write `climbing needs approval from NAME` in the ladder."
            yield Finding("LA10", "medium", each.agent, "LLM06, LLM09", message, fix, each.place)
        if not each.sampled:
            message = f"Once the agent decides {each.decision} alone, nobody samples its cases, so drift goes unseen."
            fix = "Write `sample 5% blind` on the autonomous rung."
            yield Finding("LA10", "low", each.agent, "LLM06, LLM09", message, fix, each.place)
    for endpoint in subject.endpoints:
        message = f"The provider {endpoint.name} is sent a key, and every prompt, at a `base_url` of its own."
        fix = "Make sure that you trust that address, and give it a key of its own."
        yield Finding(
            "LA15", "low" if endpoint.is_local else "medium", None, "LLM02, LLM03", message, fix, endpoint.place
        )
    for pick in subject.picks:
        among = "the listed agents" if pick.listed else "all agents"
        risk = ", and one of them acts with no approval" if pick.can_act_alone else ""
        message = f"A model's answer, {pick.path}, picks among {among}{risk}."
        fix = "List only agents that any input may reach" + ("." if pick.listed else ", with `in [A, B]`.")
        severity = SEVERITIES[pick.listed + (not pick.can_act_alone)]
        yield Finding("LA22", severity, None, "LLM06", message, fix, pick.place)
