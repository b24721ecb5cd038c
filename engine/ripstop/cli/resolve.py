"""The resolve command."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ripstop.cli.options import VALUES_MAY_BE_NEGATIVE, AsJson, By, Comment, RunId, not_an_option
from ripstop.cli.output import ExitCode, print_json, say, tell
from ripstop.cli.text import command, literal, name
from ripstop.errors import InvalidValue, UsageError

if TYPE_CHECKING:
    from ripstop.client import Run
    from ripstop.journal.tables import StepRow

commands = typer.Typer()


@commands.command(context_settings=VALUES_MAY_BE_NEGATIVE)
def resolve(
    run: RunId,
    step: Annotated[str, typer.Argument(metavar="STEP", help="The step's key, or its name.")],
    result: Annotated[str | None, typer.Argument(metavar="JSON", help="With --happened, the step's result.")] = None,
    happened: Annotated[bool, typer.Option("--happened", help="It took effect.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="It did not happen: run it again.")] = False,
    fail: Annotated[bool, typer.Option("--fail", help="It did not happen: fail the step.")] = False,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", help="Refuse unless this attempt is the one in doubt.")
    ] = None,
    comment: Comment = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Say what became of a step whose outcome is unknown.

    --happened needs the step's result, unless the step may return None. On a terminal it asks for a missing one.
    """
    from ripstop.client import Client

    if happened + retry + fail != 1 or (result is not None and not happened):
        raise UsageError("Give one of --happened [JSON], --retry and --fail.")
    handle = Client().get(run)
    if happened:
        outcome = _happened(handle, step, not_an_option(result or ""), attempt, by=by, comment=comment)
    else:
        handle.resolve(step, retry=retry, fail=fail, attempt=attempt, by=by, comment=comment)
        outcome = "will run again" if retry else "has failed"
    print_json(handle.info().as_json()) if as_json else say(f"Step {step} of run {name(run)} {outcome}.")


def _happened(run: "Run[Any]", step: str, text: str, attempt: int | None, **word: Any) -> str:
    from ripstop.base.typed.values import read_result
    from ripstop.client import reviews
    from ripstop.journal.lifecycle.steps import is_unknown
    from ripstop.journal.reads import console
    from ripstop.kernel.states import Wait

    key = run._key_in_doubt(step)

    def look() -> "StepRow":
        row = console.step(run._journal, run.id, key)
        assert row
        return row

    schema = reviews.result_schema(row := look())
    if is_unknown(row) and attempt in (None, row.attempt):
        attempt, result = row.attempt, _result(row, schema, text)  # a prompt must not answer for a later attempt
    else:  # the client refuses it, unless it is a repeat
        result = read_result(text, schema) if text else None
    run.resolve(key, result=result, attempt=attempt, **word)
    row = reviews.step_after_review(look)
    if row.waits_for == Wait.REVIEW:
        return "happened, if its type takes the result. No worker has checked that yet. If not, it is in doubt again"
    if is_unknown(row) and (problem := reviews.refused_result(row)):
        raise InvalidValue(f"{problem} The step is in doubt again. {_how_to_give(row, schema)}")
    return "happened"


def _result(step: "StepRow", schema: dict[str, Any], text: str) -> Any:
    from ripstop.base.typed.descriptions import describe
    from ripstop.base.typed.values import read_result
    from ripstop.client.input_validation import fit

    try:
        fit(result := read_result(text, schema) if text.strip() else None, schema, "The result")
    except InvalidValue as refusal:
        if not text.strip() and sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty():
            return _ask(step, schema)
        cause = str(refusal) if text.strip() else f"{step.name} returns a result, which the workflow goes on with."
        wanted = "" if (words := describe(schema, schema)) in cause else f" The result is {words}."
        raise InvalidValue(f"{cause}{wanted} {_how_to_give(step, schema)}") from None
    return result


def _how_to_give(step: "StepRow", schema: dict[str, Any]) -> str:
    """What stands for the result is refused if it is pasted as it is."""
    members = ", ".join(f"{literal(each)}: ..." for each in schema.get("required", ()))
    blank = shlex.quote(f"{{{members}}}") if members else "<RESULT>"
    return f"Type: {command('resolve', step.run_id, step.key, options=f'--attempt {step.attempt} --happened')} {blank}"


def _ask(step: "StepRow", schema: dict[str, Any]) -> Any:
    from ripstop.cli import prompts

    try:
        return prompts.ask_for_result(step, schema)
    except EOFError:
        tell("Nothing was stored.")
        raise typer.Exit(ExitCode.NEEDS_PERSON) from None
