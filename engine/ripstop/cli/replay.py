"""The replay command."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ripstop.cli.ladders import standings, title
from ripstop.cli.logs import log_to_stderr
from ripstop.cli.options import AsJson, By, CapTokens, CapUsd, Prompts, Whose, duration_option
from ripstop.cli.output import ExitCode, complain, print_json, print_lines, reserve_stdout, tell
from ripstop.errors import BudgetExceeded, NotFound

if TYPE_CHECKING:
    from ripstop.app import App

_MOST_LISTED = 10  # dangerous mistakes


def replay(
    decision: Annotated[str, typer.Option(metavar="NAME", help="The decision whose agent has changed.")],
    candidate: Annotated[str, typer.Option(metavar="FILE", help="The .loom or .py file with the changed agent.")],
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="[SOURCE]", help="An App with the settings, and a script's steps.")
    ] = None,
    since: Annotated[str, duration_option("How far back to look.")] = "30d",
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10**5, help="The newest so many cases.")] = 200,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Only this group.")] = None,
    max_tokens: CapTokens = None,
    max_usd: CapUsd = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Ask the model and report, but record nothing.")] = False,
    prompts: Prompts = None,
    tenant: Whose = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Try a changed agent on past blind cases, with no effects, and record the rung that it earns."""
    from ripstop.base.durations import seconds
    from ripstop.cli.evaluate import cap_of
    from ripstop.client import Client
    from ripstop.testing.evaluation.past_cases import choose_cases, find_candidate, try_case

    json_stream = reserve_stdout() if as_json else None
    cap, now = cap_of(max_tokens, max_usd), datetime.now(UTC).timestamp()
    oldest = datetime.fromtimestamp(max(now - seconds(since, "--since"), 0), UTC)
    found = find_candidate(app := _load(candidate, sources or (), prompts), decision)
    log_to_stderr(brief=True)
    groups = standings(Client.from_settings(app.settings, tenant=tenant).ladders, decision)
    if not (chosen := choose_cases(app.settings, [g for g in groups if group in (None, g.group)], oldest, limit)):
        raise NotFound(f"{decision} has no blind case in the last {since}. Widen --since, or check --group.")
    found.check_ready()
    tell(f"Trying {candidate} on past blind cases: {len(chosen):,}. The cap is {cap}.")
    for done, (trial, entry) in enumerate(chosen):
        try:
            try_case(found, cap, trial, entry)
        except BudgetExceeded as error:
            fix = "Raise --max-tokens or --max-usd, or lower --limit."
            complain(f"{error} It had tried {done:,} of {len(chosen):,} cases, and records nothing. {fix}")
            raise typer.Exit(ExitCode.OUT_OF_BUDGET) from None
    outcomes = []
    for trial in dict.fromkeys(trial for trial, _ in chosen):
        outcomes.append(outcome := trial.outcome(now))
        recorded = (None, "this is a dry run") if dry_run else trial.record(outcome["earned"], by)
        outcome["starts_on"], outcome["not_recorded"] = recorded
        if not as_json:
            print_lines([title(trial.standing), *_lines(outcome)])
    tell(f"It used {cap.spent.tokens:,} tokens.")
    if as_json:
        print_json({"decision": decision, "tokens": cap.spent.tokens, "groups": outcomes}, json_stream)


def _load(candidate: str, sources: Sequence[str], prompts: str | None) -> "App":
    """Load the candidate with only the settings and steps of the sources, which may have the deployed decision too."""
    from ripstop.app import App
    from ripstop.cli.sources import load
    from ripstop.loom.declarations.named_tool import host_steps

    host = load(code) if (code := [source for source in sources if not source.lower().endswith(".loom")]) else None
    app = App() if candidate.lower().endswith(".loom") else load([candidate], prompts)
    if host:
        app.settings = host.settings
    if candidate.lower().endswith(".loom"):
        app.registry.steps |= {name: host.registry.steps[name] for name in host_steps(host.registry)} if host else {}
        app.load(candidate, prompts=prompts)
    return app


def _lines(outcome: dict[str, Any]) -> Iterator[str]:
    from ripstop.autonomy.evidence import agreement, figure

    yield f"  {agreement(outcome['agreement'])}."
    if outcome["no_proposal"]:
        yield f"  With no proposal, and so counted against it: {outcome['no_proposal']:,}"
    yield f"  Dangerous mistakes: {len(outcome['dangerous']):,}"
    for each in outcome["dangerous"][:_MOST_LISTED]:
        yield "    run {run}: it proposed {proposal}, and a person decided {verdict}".format_map(each)
    yield f"  It earns {outcome['earned']}."
    for check in (each for each in outcome["needs"] if not each["holds"]):
        yield f"    {outcome['next_rung']} needs {check['text']} (now {figure(check)})"
    if outcome["starts_on"]:
        yield f"  Recorded: it starts on {outcome['starts_on']}, and never above the rung of the agent before it."
    else:
        yield f"  Not recorded: {outcome['not_recorded']}."
