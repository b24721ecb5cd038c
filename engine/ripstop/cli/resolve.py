"""The resolve command."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ripstop.cli.filter_options import Filters, Manner, on_many
from ripstop.cli.options import VALUES_MAY_BE_NEGATIVE, AsJson, By, Comment, not_an_option
from ripstop.cli.output import ExitCode, print_json, say, tell
from ripstop.cli.text import command, literal, name
from ripstop.errors import InvalidValue, UsageError

if TYPE_CHECKING:
    from ripstop.client import Run, StepInfo
    from ripstop.journal.lifecycle.resolutions import Resolution
    from ripstop.journal.tables import StepRow

commands = typer.Typer()


@commands.command(context_settings=VALUES_MAY_BE_NEGATIVE)
@on_many
def resolve(
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="A run's id. With none, the runs that match the filters.")
    ] = None,
    step: Annotated[str | None, typer.Argument(metavar="STEP", help="The step's key, or its name.")] = None,
    result: Annotated[str | None, typer.Argument(metavar="JSON", help="With --happened, the step's result.")] = None,
    happened: Annotated[bool, typer.Option("--happened", help="It took effect.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="It did not happen: run it again.")] = False,
    fail: Annotated[bool, typer.Option("--fail", help="It did not happen: fail the step.")] = False,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", help="Refuse unless this attempt is the one in doubt.")
    ] = None,
    of_step: Annotated[str | None, typer.Option("--step", metavar="NAME", help="Only calls of this step.")] = None,
    given: Annotated[
        str | None, typer.Option("--result", metavar="JSON", help="With --happened, the result of a single call.")
    ] = None,
    comment: Comment = None,
    by: By = None,
    as_json: AsJson = False,
    *,
    filters: Filters,
    manner: Manner,
) -> None:
    """Say what became of a step whose outcome is unknown.

    --happened needs the step's result, unless the step may return None. On a terminal it asks for a missing one.
    With filters, it covers only the calls that wait for a person.
    """
    from ripstop.base.typed.values import read_result
    from ripstop.cli import bulk
    from ripstop.client import Client
    from ripstop.client.bulk.orders import Order

    for argument in filter(None, (run, step)):
        not_an_option(argument)
    if None not in (step, of_step) or None not in (result, given):
        raise UsageError("Give the step and its result once: as arguments, or as --step and --result.")
    step, result = of_step if step is None else step, given if result is None else result
    if happened + retry + fail != 1 or (result is not None and not happened):
        raise UsageError("Give one of --happened [JSON], --retry and --fail.")
    if run is None or filters or manner.dry_run:
        if attempt is not None:
            raise UsageError("--attempt is for one call. With many, each is held to the attempt that was counted.")
        word: Resolution = "happened" if happened else "retry" if retry else "fail"
        value = read_result(result, {}) if result else None
        order = Order("resolve", step=step, resolution=word, result=value, comment=comment)
        return bulk.operate(order, None if run is None else [run], filters, manner, by, as_json)
    if step is None:
        raise UsageError(f"Name the step after the run. To see those in doubt: {command('show', run)}")
    handle = Client().get(run)
    if happened:
        outcome = _happened(handle, step, not_an_option(result or ""), attempt, by=by, comment=comment)
    else:
        handle.resolve(step, retry=retry, fail=fail, attempt=attempt, by=by, comment=comment)
        outcome = "will run again" if retry else "has failed"
    print_json(handle.info().as_json()) if as_json else say(f"Step {step} of run {name(run)} {outcome}.")


def ask(run: "Run[Any]", step: "StepInfo", by: str | None) -> bool:
    """Asks at the terminal what became of a call in doubt. Whether it was answered."""
    from ripstop.cli import prompts, requests

    tell(f"Step {name(step.key)} of run {name(run.id)} may have taken effect. Check with its receiver.")
    for line in requests.arguments(step.input | ((step.decision or {}).get("edit") or {})):
        tell(line)
    prompt = "Type happened, retry (it did not: run it again), fail (it did not: give up), or Enter for later: "
    while (word := prompts.choice(prompt)) not in ("happened", "retry", "fail", ""):
        pass
    if word == "happened":
        tell(f"Step {name(step.key)} {_happened(run, step.key, '', step.attempts, by=by)}.")
    elif word:
        run.resolve(step.key, retry=word == "retry", fail=word == "fail", attempt=step.attempts, by=by)
        tell(f"Step {name(step.key)} {'will run again' if word == 'retry' else 'has failed'}.")
    return bool(word)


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
    from ripstop.cli import prompts
    from ripstop.client.input_validation import fit

    try:
        fit(result := read_result(text, schema) if text.strip() else None, schema, "The result")
    except InvalidValue as refusal:
        if not text.strip() and prompts.can_ask():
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
