"""The commands for ladders and their ledgers."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ripstop.cli.options import AsJson, By, Comment, Whose, is_alone
from ripstop.cli.output import ExitCode, aligned, complain, print_json, print_lines, say
from ripstop.errors import Conflict, NotFound, suggestion

if TYPE_CHECKING:
    from ripstop.client.ladders import Ladders, StandingInfo

commands = typer.Typer(help="Show each group's rung, its evidence, and what the next rung needs.")

DecisionName = Annotated[str, typer.Argument(metavar="DECISION")]
OnlyDecision = Annotated[str | None, typer.Option("--decision", metavar="NAME", help="Only this decision.")]
Group = Annotated[str, typer.Option("--group", metavar="NAME", help="Left out for a decision with no groups.")]


@commands.callback(invoke_without_command=True)
def _alone(
    context: typer.Context, decision: OnlyDecision = None, tenant: Whose = None, as_json: AsJson = False
) -> None:
    if not is_alone(context):
        return
    found = standings(_ladders(tenant), decision)
    if as_json:
        print_json([each.as_json() for each in found])
    else:
        print_lines([line for each in found for line in ("", *_lines(each))][1:] or ["No decision has had a case."])
    if broken := sum(1 for each in found if each.problem):
        complain(f"Broken seals: {broken}. A worker that finds one sends every case of its decision to a person.")
        raise typer.Exit(ExitCode.FAILED)


@commands.command()
def cases(
    decision: DecisionName,
    group: Group = "",
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10**6, help="How many at most.")] = 20,
    tenant: Whose = None,
    as_json: AsJson = False,
) -> None:
    """List a group's settled cases, the newest first."""
    from ripstop.cli.text import local_time

    entries = _ladders(tenant).entries(decision, group)
    found = list(islice((each for each in entries if each.kind in ("case", "uncounted")), limit))
    if as_json:
        print_json([each.as_json() for each in found])
        return
    rows = [("CASE", "RUN", "SETTLED", "ROUTE", "PROPOSAL", "VERDICT", "BY")]
    for each in found:
        facts, verdict = each.facts, each.facts["verdict"] + " (reversed)" * each.reversed
        where = (each.case or "", each.run or "", local_time(each.at))
        rows.append((*where, facts["route"], facts["proposal"] or "", verdict, facts["by"] or ""))
    print_lines(aligned(rows))


@commands.command()
def reverse(
    decision: DecisionName,
    case: Annotated[str, typer.Argument(metavar="CASE", help="A case's id, or that of a run with one such case.")],
    by: By = None,
    comment: Comment = None,
    tenant: Whose = None,
) -> None:
    """Record that a verdict turned out wrong. The group may slip at once."""
    _ladders(tenant).reverse(decision, case, by=by, comment=comment)
    say(f"{case} is recorded as reversed.")


@commands.command()
def verify(decision: OnlyDecision = None, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Check the seal of every entry. It exits with 1 if one is broken."""
    results: list[dict[str, Any]] = []
    for each in standings(_ladders(tenant), decision):
        entries, problem = None, None
        try:
            entries = _ladders(each.tenant).verify(each.decision, each.group)
        except Conflict as broken:
            problem = str(broken)
        group = {"tenant": each.tenant, "decision": each.decision, "group": each.group}
        results.append(group | {"entries": entries, "problem": problem})
        if not as_json:
            say(f"{title(each)}: " + (f"BROKEN SEAL. {problem}" if problem else f"every seal holds, of {entries:,}."))
    if as_json:
        print_json(results)
    elif not results:
        say("No decision has had a case.")
    raise typer.Exit(ExitCode.FAILED if any(each["problem"] for each in results) else ExitCode.DONE)


@commands.command()
def reset(
    decision: DecisionName,
    group: Group = "",
    force: Annotated[bool, typer.Option("--force", help="Even if only this process finds the seal broken.")] = False,
    by: By = None,
    tenant: Whose = None,
) -> None:
    """Put a group on the lowest rung with no history. It is the way on from a broken seal."""
    _ladders(tenant).reset(decision, group, by=by, force=force)
    say("The group starts again on the lowest rung.")


def standings(ladders: "Ladders", decision: str | None) -> list["StandingInfo"]:
    if not (found := ladders.standings(decision)) and decision:
        known = {each.decision for each in ladders.standings()}
        hint = suggestion(decision, known) if known else "Check RIPSTOP_DATABASE_URL."
        raise NotFound(f"No decision {decision!r:.80} has had a case in this journal. {hint}")
    return found


def title(standing: "StandingInfo") -> str:
    parts = {"group": standing.group, "tenant": standing.tenant}
    return ", ".join([standing.decision, *(f"{name} {value}" for name, value in parts.items() if value)])


def _lines(standing: "StandingInfo") -> Iterator[str]:
    from ripstop.autonomy.evidence import agreement, figure

    if standing.problem:
        yield f"{title(standing)}: BROKEN SEAL"
        yield f"  The ledger cannot be trusted: {standing.problem}."
        yield "  Check the key and find out who changed it. To start the group again: ripstop ladders reset"
        return
    if standing.rung is None:
        yield f"{title(standing)}: no case since it was reset"
        return
    yield f"{title(standing)}: {standing.rung} ({standing.mode})"
    yield f"  Cases: {standing.cases:,}. Blind: {agreement(standing.agreement)}."
    if standing.next_rung:
        yield f"  To climb to {standing.next_rung}:"
        yield from (
            f"    {'met    ' if c['holds'] else 'not met'}  {c['text']} (now {figure(c)})" for c in standing.needs
        )
    if standing.climb:
        yield f"  The climb waits for its approver: ripstop approvals --run {standing.climb}"
    if standing.slips:
        yield "  It slips when:"
        yield from (f"    {each['text']} (now {figure(each)})" for each in standing.slips)


def _ladders(tenant: str | None) -> "Ladders":
    from ripstop.client import Client

    return Client(tenant=tenant).ladders
