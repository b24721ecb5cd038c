"""The check-deploy command."""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Annotated, Any

import typer

from ripstop.base.database_urls import shown
from ripstop.base.escaping import visible
from ripstop.cli.options import AsJson, Sources, listed
from ripstop.cli.output import ExitCode, reserve_stdout, tell
from ripstop.errors import suggestion
from ripstop.redaction import redact

commands = typer.Typer()

_ADVICE = {
    "mismatch": "Guard a change to a workflow with ctx.patched(), or make it a new version= beside the old one.",
    "does_io": "Move a workflow's I/O into a step, under `if ctx.patched(...)` while older runs are open.",
    "missing_version": "Keep each version of a workflow until its last run has ended.",
    "missing_workflow": "If other apps share this database, name this one's workflows with --workflow.",
}


@commands.command("check-deploy")
def check_deploy(
    sources: Sources,
    workflow: Annotated[
        list[str] | None, typer.Option("--workflow", metavar="NAME", help="Only runs of this workflow; repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replay every open run against this code, writing nothing. Exit with 1 if any would break."""
    from ripstop.cli.sources import load
    from ripstop.journal.db.apps import open_read_only
    from ripstop.runtime.deploy_check import check_open_runs

    out = reserve_stdout()
    app = load(sources)
    names = listed(workflow)
    if (journal := open_read_only(app.settings)) is None:
        fix = "If it should have, check RIPSTOP_DATABASE_URL and the App's name."
        tell(redact(f"{shown(app.settings.database_url)} has no journal for this app. {fix}"))

    checked: Counter[str] = Counter()
    broken: Counter[str] = Counter()
    # Each finding is written as it is made, so that memory stays flat when every run would break.
    out.write('{"problems": [' if as_json else "")
    with _silence():
        for run, problem in check_open_runs(journal, app.registry, names) if journal else ():
            checked[run.workflow] += 1
            if problem:
                found = {"run": run.id, "workflow": run.workflow, "status": run.status, **problem._asdict()}
                out.write(f"{',' * bool(broken)}\n  {json.dumps(found)}" if as_json else _line(found))
                broken[problem.code] += 1
    total = checked.total()
    summary = f"Open runs checked: {total:,}. Would break: {broken.total():,}."
    advice = [line for code, line in _ADVICE.items() if code in broken]
    print(f'\n], "checked": {total}}}' if as_json else "\n".join([summary, *advice]), file=out, flush=True)

    for name in names:
        if name not in checked and name not in app.registry.workflows:  # a misspelt filter must not pass the check
            tell(f"Error: no workflow and no open run is called {name!r}. {suggestion(name, app.registry.workflows)}")
            raise typer.Exit(ExitCode.USAGE)
    raise typer.Exit(ExitCode.FAILED if broken else ExitCode.DONE)


def _line(found: dict[str, Any]) -> str:
    where = f" at {found['step']}" if found["step"] else ""
    return visible(f"{found['run']} ({found['workflow']}, {found['status']}){where}: {found['message']}") + "\n"


@contextmanager
def _silence() -> Iterator[None]:
    """Discard what replayed workflows log or print, which would read as if it had just happened."""
    logging.disable()
    try:
        with open(os.devnull, "w", errors="ignore") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
            yield
    finally:
        logging.disable(logging.NOTSET)
