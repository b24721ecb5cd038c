"""Tries a candidate, which is a decision with a changed agent, on past blind cases, and finds the rung it earns."""

import heapq
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice, takewhile
from typing import Any

from ripstop.app import App
from ripstop.autonomy.calculator import History, Listed, Rate, View
from ripstop.autonomy.decision import Decision, Verdict, listing
from ripstop.autonomy.evidence import earned, to_enter
from ripstop.autonomy.records import Check, Rules
from ripstop.autonomy.tallies import view_of
from ripstop.client import Client
from ripstop.client.ladders import Ladders, LedgerEntry, StandingInfo
from ripstop.errors import BudgetExceeded, NotFound, RipstopError, UsageError, suggestion
from ripstop.kernel import codec
from ripstop.kernel.context import Context
from ripstop.kernel.workflows import Workflow
from ripstop.loom.declarations.decisions import proposer, rules_in
from ripstop.loom.running.loader import LoadedScript, scripts_in
from ripstop.loom.syntax.values import PLACEHOLDER
from ripstop.settings import Settings
from ripstop.testing.evaluation.cap import Cap

Values = dict[str, Any]


@dataclass(frozen=True)
class Candidate:
    """`fill` makes the task from a case's remembered values, or raises LookupError."""

    app: App
    rules: Rules
    decide: Callable[[Context, str, Values], Awaitable[Verdict]]
    fill: Callable[[Values], str]
    check_ready: Callable[[], None]

    def workflow(self) -> Workflow[Any]:
        """It takes the path of a real case, so the agent has the prompt and the fingerprint that it will have then."""

        async def propose(ctx: Context, task: str, values: Values) -> str | None:
            return (await self.decide(ctx, task, values)).proposal

        return Workflow(propose, "ripstop:proposal")


@dataclass(eq=False)
class Trial:
    """The trial of one group. It is judged by the rules in force, since a candidate could bring easier ones."""

    standing: StandingInfo
    ladders: Ladders
    rules: Rules
    tried: list[tuple[LedgerEntry, View]] = field(default_factory=list)  # the newest first
    agents: set[str | None] = field(default_factory=set)  # the fingerprints that proposed

    def blind_cases(self, since: datetime) -> Iterator[tuple["Trial", LedgerEntry]]:
        entries = self.ladders.entries(self.standing.decision, self.standing.group)
        for entry in takewhile(lambda each: each.at >= since, entries):
            if entry.kind in ("case", "uncounted") and entry.facts["route"] == "blind" and "erased" not in entry.facts:
                yield self, entry

    def add(self, entry: LedgerEntry, proposal: str | None, confidence: float | None) -> None:
        """No proposal counts as a disagreement. A reversal counts against a candidate that made the same choice."""
        verdict = entry.facts["verdict"]
        dangerous = [proposal, verdict] in self.rules["dangerous"]
        case: Any = entry.facts | {"proposal": proposal, "confidence": confidence, "dangerous": dangerous}
        self.tried.append((entry, view_of(case, entry.at.timestamp(), entry.reversed and proposal == verdict)))

    def outcome(self, now: float) -> dict[str, Any]:
        views = [view for _, view in self.tried]
        rung, rungs = earned(self.rules, views, now), self.rules["rungs"]
        above = next(iter(rungs[[each["name"] for each in rungs].index(rung) + 1 :]), None)
        needs: list[Check] = to_enter(above, History(Listed(views)), now) if above else []
        return {
            "tenant": self.standing.tenant,
            "group": self.standing.group,
            "agreement": Rate.of(sum(view["agrees"] for view in views), len(views))._asdict(),
            "no_proposal": sum(view["proposal"] is None for view in views),
            "dangerous": [
                {"case": entry.case, "run": entry.run, "proposal": view["proposal"], "verdict": view["verdict"]}
                for entry, view in self.tried
                if view["dangerous"]
            ],
            "earned": rung,
            "next_rung": above["name"] if above else None,
            "needs": needs,
        }

    def record(self, rung: str, by: str | None) -> tuple[str | None, str | None]:
        """The rung on which the candidate starts, or else why nothing is recorded."""
        if self.rules["on_change"] != "test it on past cases":
            return None, f'when its agent changes, the decision says "{self.rules["on_change"]}"'
        if len(self.agents) != 1 or (agent := min(self.agents, key=str)) is None:
            return None, "the candidate made no proposal, or its tools changed during the replay"
        return self.ladders._grant(self.standing.decision, self.standing.group, agent, rung, by=by), None


def choose_cases(
    settings: Settings, standings: Sequence[StandingInfo], since: datetime, limit: int
) -> list[tuple[Trial, LedgerEntry]]:
    """The newest blind cases of all the groups. Raises Conflict if a seal is broken."""
    trials = []
    for standing in standings:
        if standing.rung or standing.problem:
            ladders = Client.from_settings(settings, tenant=standing.tenant).ladders
            trials.append(Trial(standing, ladders, ladders._rules(standing.decision, standing.group)))
    merged = heapq.merge(*(each.blind_cases(since) for each in trials), key=lambda pair: pair[1].at, reverse=True)
    return list(islice(merged, limit))


def try_case(candidate: Candidate, cap: Cap, trial: Trial, entry: LedgerEntry) -> None:
    """The candidate gets the task, and never the verdict. Raises BudgetExceeded at the cap."""
    name, values = candidate.rules["name"], entry.facts["values"]
    inputs = {"task": _task(candidate, entry), "values": values}
    with cap.play(candidate.app, candidate.workflow(), inputs) as played:
        if played.met_cap:
            raise BudgetExceeded(f"The replay reached its cap of {cap}.")
        try:
            proposal = None if played.obstacle else played.run.result()
        except RipstopError:
            proposal = None
        confidence, ladders = None, played.rehearsal.client.ladders
        for standing in ladders.standings(name) if proposal else ():
            for made in (each for each in ladders.entries(name, standing.group) if "proposal" in each.facts):
                trial.agents.add(made.facts["agent"])
                confidence = made.facts["confidence"]
    trial.add(entry, proposal, confidence)


def _task(candidate: Candidate, entry: LedgerEntry) -> str:
    """The case's task, filled in again if the candidate's template is not the one that the case was asked with."""
    if entry.facts.get("template") == codec.digest(candidate.rules["task"]):
        return str(entry.facts["task"])
    try:
        return candidate.fill(entry.facts["values"]) or listing(entry.facts["values"])
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        problem = f"The candidate has another task, which the remembered values cannot fill ({error})."
        raise UsageError(f"{problem} Use only what the decision remembers.") from None


def find_candidate(app: App, name: str) -> Candidate:
    if decision := app.decisions.get(name):
        return _in_python(app, decision)
    scripts = {each: script for script in scripts_in(app.registry) for each in script.script.decisions}
    if name not in scripts:
        raise NotFound(f"The candidate has no decision {name!r:.80}. {suggestion(name, [*app.decisions, *scripts])}")
    return _in_loom(app, scripts[name], name)


def _in_python(app: App, decision: Decision) -> Candidate:
    async def decide(ctx: Context, task: str, values: Values) -> Verdict:
        with ctx.scope(decision.name):
            return await decision._decider.decide(ctx, decision.rules, partial(decision.propose, ctx), task, values, 0)

    template = decision.rules["task"] or ""
    return Candidate(app, decision.rules, decide, template.format_map, decision.agent.check_ready)


def _in_loom(app: App, loaded: LoadedScript, name: str) -> Candidate:
    async def decide(ctx: Context, task: str, values: Values) -> Verdict:
        return await (await loaded.begin(ctx)).decide(ctx, name, values, task)

    def fill(values: Values) -> str:
        return PLACEHOLDER.sub(lambda found: str(values[found[1]]), rules["task"] or "")

    rules, (agent, _) = rules_in(loaded.script, name), proposer(loaded.script, name)
    return Candidate(app, rules, decide, fill, partial(loaded.check_agent_ready, agent))
