"""The commands for starting and shipping a project: demo, init, next, guide and package."""

import os
import shlex
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ripstop.cli.options import AsJson, Sources
from ripstop.cli.output import print_json, say, tell
from ripstop.cli.text import command
from ripstop.errors import UsageError
from ripstop.redaction import redact

if TYPE_CHECKING:
    from ripstop.cli.authoring.next_steps import Lack
    from ripstop.cli.authoring.project import Project

commands = typer.Typer()


class _Template(StrEnum):
    PYTHON = "python"
    LOOM = "loom"


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
    template: Annotated[
        _Template, typer.Option(case_sensitive=False, help="The language of the workflow.")
    ] = _Template.PYTHON,
) -> None:
    """Start a project: a refund agent with tests and golden cases. It overwrites no file."""
    from importlib.util import find_spec

    from ripstop.cli.authoring.templating import SOURCES, create

    written, kept = create(folder := folder.expanduser(), template)
    if written:
        say(f"Wrote, in {folder}: {', '.join(written)}")
    if kept:
        say(f"Kept your own: {', '.join(kept)}")
    if ".gitignore" in kept:
        say("Make sure that .gitignore lists .env and .ripstop/.")
    say("")
    say("Next, with no key:")
    if folder != Path():
        say(f"  cd {shlex.quote(os.path.join('.', folder) if str(folder).startswith('-') else str(folder))}")
    say("  python demo.py    # on a scripted model")
    say("  pytest" if find_spec("pytest") else "  pip install pytest && pytest")
    say("  ripstop next")
    say("With RIPSTOP_MODEL and its key set (see .env.example):")
    say(f"""  {command("run", *SOURCES[template])} --input text='Order 81 came broken.'""")


@commands.command("next")
def next_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Say what a project lacks, most important first. It imports the Python files that declare something on an App."""
    from ripstop.cli.authoring.next_steps import in_order
    from ripstop.cli.authoring.project import survey

    if not os.path.isdir(folder := folder.expanduser()) or not os.access(folder, os.R_OK | os.X_OK):
        raise UsageError(f"{folder} is not a folder that can be read. To start a project: ripstop init DIR")
    with chdir(folder):
        project = survey()
        found = in_order(_lacks(project))
    sources = project.scripts + project.python
    if as_json:
        print_json({"sources": sources, "lacks": list(map(asdict, found))})
        return
    if sources or folder != Path():
        say(f"In {folder.absolute()}: {shlex.join(sources) or 'no sources'}")
    for number, lack in enumerate(found, 1):
        say(f"{number}. " + f"{lack.file}:{lack.line}: " * bool(lack.file) + lack.message)
        say(f"   Fix: {lack.fix}")
    if not found:
        say(f"Nothing is lacking. To ship it: {command('package', *sources)}")


def _lacks(project: "Project") -> Iterator["Lack"]:
    from ripstop.cli.authoring import next_steps
    from ripstop.cli.inspecting import reading, risks

    if not project.scripts and not project.python:
        yield next_steps.NO_SOURCES
        return
    try:
        given = reading.read(project.scripts + project.python, None)
    except UsageError as error:
        yield next_steps.Lack("error", redact(str(error)), next_steps.correction(project))
        given = reading.read(project.scripts, None)
    steps = given.steps if project.python else {}  # with no Python at all, no task exists
    sound = []
    for source in given.scripts:
        problems = source.problems(steps)
        errors = [lack for each in problems for lack in next_steps.of_problem(each, source.file(each), project)]
        yield from errors
        if not errors:
            sound.append(source)
    audits = risks.audit(reading.Given(sound, given.registry))
    for audit in audits:
        yield from (lack for each in audit.findings for lack in next_steps.of_finding(each, *audit.place(each)))
    yield from next_steps.of_models(given.registry, [each.script for each in sound], project)
    yield from next_steps.of_knowledge(given.registry, {each.path: each.script for each in sound})
    yield from next_steps.of_steps(steps or {})
    yield from next_steps.of_files(
        project,
        has_agents=any(audit.subject.agents for audit in audits),
        has_effects=any(step.policy.effect != "read" for step in (steps or {}).values()),
    )


@commands.command()
def guide(
    install_skill: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write it to DIR/ripstop/SKILL.md, as in .claude/skills.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a skill that is already there.")] = False,
) -> None:
    """Print a guide for coding agents, or install it as a skill."""
    from ripstop.cli.authoring import templating

    if install_skill is None:
        print(templating.GUIDE.read_text("utf-8"), end="", flush=True)
    else:
        say(f"Installed {templating.install_skill(install_skill.expanduser(), replace=force)}")


@commands.command()
def package(
    sources: Sources,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Of the wheel and its command. Default: the first source's."),
    ] = None,
    version: Annotated[str, typer.Option("--version", metavar="VERSION", help="The wheel's version.")] = "0.1.0",
    output: Annotated[Path, typer.Option(metavar="DIR", help="Where the wheels go.")] = Path("dist"),
    include: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A file or folder of data to pack too; repeatable.")
    ] = None,
) -> None:
    """Build a wheel with a command that runs the workflow or a worker, and put ripstop's own wheel beside it."""
    from ripstop.cli.authoring import wheels
    from ripstop.cli.authoring.contents import gather
    from ripstop.cli.inspecting import reading
    from ripstop.cli.sources import load
    from ripstop.loom.problems import InvalidScript

    first = Path(sources[0]).stem if sources[0].lower().endswith((".py", ".loom")) else sources[0]
    name, version = wheels.checked_name(first if name is None else name), wheels.checked_version(version)
    given = reading.read(sources, None)
    problems = [problem for script in given.scripts for problem in script.problems(given.steps or {})]
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise InvalidScript(errors)
    try:
        contents = gather(sources, load(sources).registry, include or ())
        built = wheels.build(contents, name, version, output.expanduser())
    except OSError as error:
        raise UsageError(f"Cannot use {error.filename}: {error.strerror}.") from None
    for warning in contents.warnings:
        tell(f"Warning: {warning}")
    say(f"Packed: {', '.join(contents.files) or 'no files'}")
    if contents.requirements:
        say(f"Requires: {', '.join(contents.requirements)}")
    say("Install both wheels, then run it:")
    say(f"  pip install {shlex.join(map(str, built))}")
    say(f"  {name} run --help")
    say(f"  {name} worker")


@commands.command()
def demo(
    model: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A real model, such as openai/gpt-5, in place of the scripted one."),
    ] = None,
) -> None:
    """Watch a refund agent pause for approval, survive SIGKILL and pay once. Needs no key and no service."""
    from ripstop_workflows.demo import story

    story.tell(model)
