"""The commands that look at scripts and agents, and run nothing."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer

from ripstop.base.escaping import visible
from ripstop.base.lazy import require
from ripstop.cli.options import AsJson, Prompts
from ripstop.cli.output import ExitCode, print_json
from ripstop.errors import UsageError, suggestion

commands = typer.Typer()

_Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE", help="A .loom script, or a .py file or module that has an App.")
]


class _Format(StrEnum):
    MERMAID = "mermaid"
    DOT = "dot"
    JSON = "json"


class _Level(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"
    INFO = "info"
    NONE = "none"


def _print(lines: list[str]) -> None:
    print("\n".join(map(visible, lines)), flush=True)


@commands.command()
def lsp(
    stdio: Annotated[bool, typer.Option("--stdio", help="Changes nothing. Editors pass it.")] = True,
) -> None:
    """Serve an editor as the language server of Loom, on standard input and output."""
    require("pygls", "lsp")
    from ripstop.loom.lsp.server import build

    build().start_io()


@contextmanager
def _without_collection() -> Iterator[None]:
    """Turn garbage collection off. A check makes almost no garbage, yet collecting took a quarter of its time."""
    gc.disable()
    try:
        yield
    finally:
        atexit.register(gc.freeze)
        gc.enable()


@commands.command()
def check(
    sources: _Sources,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 2 on a warning too.")] = False,
    prompts: Prompts = None,
    as_json: AsJson = False,
) -> None:
    """Report every problem of Loom scripts, without running them.

    Give the Python files too, to have tasks and their arguments checked. It exits with 2 on an error.
    """
    with _without_collection():
        from ripstop.cli.inspecting import problems, reading

        given = reading.read(sources, prompts)
        found = [(script, script.problems(given.steps)) for script in given.scripts]
    if as_json:
        print_json({"problems": problems.as_json(found)})
    else:
        _print(problems.lines(found))
    if any(strict or problem.severity == "error" for _, each in found for problem in each):
        raise typer.Exit(ExitCode.USAGE)


@commands.command()
def graph(
    sources: _Sources,
    format: Annotated[_Format, typer.Option("--format", case_sensitive=False, help="What to print.")] = _Format.MERMAID,
    workflow: Annotated[str | None, typer.Option("--workflow", metavar="NAME", help="Draw only this one.")] = None,
    prompts: Prompts = None,
    as_json: AsJson = False,
) -> None:
    """Draw the workflows of a Loom script as a flow chart."""
    from ripstop.cli.inspecting import reading
    from ripstop.loom.graphing import FORMATS, draw

    source = reading.read(sources, prompts).only_script("graph")
    workflows = source.script.workflows
    if not workflows:
        raise UsageError(f"{source.path} has no workflow to draw.")
    if workflow is not None and workflow not in workflows:
        raise UsageError(f"{source.path} has no workflow {workflow!r}. {suggestion(workflow, workflows)}")
    chart = draw(workflows.values() if workflow is None else [workflows[workflow]])
    print(FORMATS["json" if as_json else format](chart), flush=True)


@commands.command()
def explain(sources: _Sources, prompts: Prompts = None, as_json: AsJson = False) -> None:
    """Say in plain English what a Loom script does, may touch and may spend, and where a person decides."""
    from ripstop.cli.inspecting import reading
    from ripstop.loom import explaining
    from ripstop.loom.auditing import from_script

    given = reading.read(sources, prompts)
    script = given.only_script("explain").script
    lines = explaining.explain(script, from_script.describe(script, given.steps or {}))
    if as_json:
        print_json({"explanation": "\n".join(lines)})
    else:
        _print(lines)


@commands.command()
def audit(
    sources: _Sources,
    fail_on: Annotated[
        _Level, typer.Option("--fail-on", case_sensitive=False, help="Exit with 1 on a finding this grave, or graver.")
    ] = _Level.HIGH,
    prompts: Prompts = None,
    as_json: AsJson = False,
) -> None:
    """Show what each agent can touch, and the risks in that. It starts no server, and calls no model."""
    from ripstop.cli.inspecting import reading, risks

    audits = risks.audit(reading.read(sources, prompts))
    if as_json:
        print_json(risks.as_json(audits))
    else:
        _print(risks.lines(audits))
    levels = list(_Level)
    failing = [] if fail_on is _Level.NONE else levels[: levels.index(fail_on) + 1]
    if any(finding.severity in failing for each in audits for finding in each.findings):
        raise typer.Exit(ExitCode.FAILED)
