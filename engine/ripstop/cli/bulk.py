"""How a command acts on many runs: a count, a confirmation, a progress bar and a summary."""

import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ripstop.cli import prompts
from ripstop.cli.filter_options import Filters, Manner
from ripstop.cli.output import ExitCode, complain, console, print_json, say, tell
from ripstop.cli.text import command, name
from ripstop.client import Client
from ripstop.client.bulk import Bulk, BulkPlan, BulkReport
from ripstop.client.bulk.orders import DONE, Finding, Order
from ripstop.client.bulk.reports import Skipped
from ripstop.client.connection import person
from ripstop.errors import Conflict, DatabaseUnavailable, SchemaMismatch

WORDS = "--happened, --retry or --fail"
STAYS_STUCK = "A stuck run cannot stop until its code is fixed and it is resumed."
_MOST_NAMED = 5
_GO_ON = "To go on, run the command again. It counts afresh."


def operate(
    order: Order, runs: Sequence[str] | None, filters: Filters, manner: Manner, by: str | None, as_json: bool
) -> None:
    """Runs that are named need no confirmation, unless their effects have changed since those were agreed to."""
    bulk, by, out = Client().bulk, person(by), tell if as_json else say
    plan = _count(bulk, order, runs, filters, out if manner.verbose and manner.dry_run else None)
    is_confirmed = bool(runs)
    if plan.repeating and not order.repeat_effects and prompts.can_ask() and not (manner.yes or manner.dry_run):
        tell(f"In {_counted(plan.repeating, 'run')}, effects followed the failure: {_by_name(plan)}.")
        if prompts.agrees("Retry those too, though effects may then happen again?"):
            agreed, plan = plan, _count(bulk, order := replace(order, repeat_effects=True), runs, filters, None)
            is_confirmed &= plan.effects == agreed.effects
    if manner.dry_run:
        return print_json(plan.as_json()) if as_json else _print(say, [*_described(plan), "Nothing was changed."])
    if plan.count and not is_confirmed:
        _confirm(plan, manner.yes)
    elif plan.unsearched:
        tell(plan.unsearched)
    code = _act(bulk, plan, by, out if manner.verbose else None)
    if as_json:
        print_json(plan.report.as_json())
    else:
        _print(say, _summary(plan, filters))
    raise typer.Exit(code or (ExitCode.FAILED if plan.report.refused else ExitCode.DONE))


def _count(
    bulk: Bulk, order: Order, runs: Sequence[str] | None, filters: Filters, out: Callable[[str], None] | None
) -> BulkPlan:
    plan = bulk._match(order, runs or None, filters.for_client())
    with _bar("Counting", plan.matched) as advance:
        for findings in bulk._count(plan):
            advance()
            if out:
                _print(out, [_line(found, f"would be {DONE[order.action]}") for found in findings])
    return plan


def _confirm(plan: BulkPlan, yes: bool) -> None:
    order = plan._order
    _print(tell, _described(plan, is_certain=yes))
    what = f"{order.action} {_counted(plan.count, order.noun)}"
    if yes:
        return
    if not prompts.can_ask():
        raise Conflict(f"Nothing was changed. To {what}, add --yes.")
    if not prompts.agrees(f"{what.capitalize()}?"):
        tell("Nothing was changed.")
        raise typer.Exit(ExitCode.FAILED)


def _act(bulk: Bulk, plan: BulkPlan, by: str, out: Callable[[str], None] | None) -> ExitCode:
    order = plan._order
    try:
        with _interruptible() as interrupted, _bar(order.action.capitalize(), plan.count) as advance:
            for found in bulk._act(plan, by):
                advance()
                if out:
                    out(_line(found, DONE[order.action]))
                if interrupted.is_set() and plan.report.left:
                    tell(f"Interrupted. {_GO_ON}")
                    return ExitCode.INTERRUPTED
    except KeyboardInterrupt:
        tell(f"Interrupted. One more {order.noun} may have been {DONE[order.action]}. {_GO_ON}")
        return ExitCode.INTERRUPTED
    except (DatabaseUnavailable, SchemaMismatch) as error:
        unsure = getattr(error, "may_have_written", False)
        complain(f"{error} {f'One more {order.noun} may have been {DONE[order.action]}. ' if unsure else ''}{_GO_ON}")
        return ExitCode.FAILED
    return ExitCode.DONE


@contextmanager
def _interruptible() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM waits for the run in hand, so that the summary is exact. A second does not."""
    interrupted = threading.Event()

    def note(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    """With no terminal, it is a line for each thousand."""
    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    screen, done = console(stderr=True), 0
    is_drawn = sys.stderr.isatty() and screen.is_interactive
    bar = Progress(*columns, console=screen, transient=True, redirect_stdout=sys.stdout.isatty())
    task = bar.add_task(title, total=total)

    def advance() -> None:
        nonlocal done
        bar.update(task, completed=(done := done + 1))
        if not is_drawn and done % 1000 == 0:
            tell(f"{title}: {done:,} of {total:,}")

    with bar if is_drawn else nullcontext():
        yield advance


def _described(plan: BulkPlan, is_certain: bool = False) -> Iterator[str]:
    order = plan._order
    yield f"{_counted(plan.count, order.noun)} {'will' if is_certain else 'would'} be {DONE[order.action]}."
    yield from (f"  {count:>7,}  {name(step)}" for step, count in plan.steps.most_common())
    if plan.count:
        yield order.meaning
    yield from _stuck(plan)
    if plan.unsure:
        yield (
            f"In {plan.unsure:,} of them a call may have taken effect. It is not made again: it goes in doubt, for "
            "its reconcile function or a person to settle."
        )
    if plan.repeating and order.repeat_effects:
        yield f"In {plan.repeating:,} of them effects followed the failure, and may happen again: {_by_name(plan)}."
    if not is_certain:  # the summary has them
        yield from _skips(plan, plan.skipped, "Left out")
    yield from filter(None, [plan.unsearched])


def _summary(plan: BulkPlan, filters: Filters) -> Iterator[str]:
    order, report = plan._order, plan.report
    if not (plan.count or report.skipped):
        yield f"No {order.noun} to {order.action} matches."
        return
    left = f" {report.left:,} had not had their turn." if report.left else ""
    yield f"{DONE[order.action].capitalize()} {_counted(report.done, order.noun)}.{left}"
    if plan._is_named:  # no count has said it
        yield from _stuck(plan)
    yield from _skips(plan, report.skipped, "Skipped")
    yield from _doubts(report, filters)


def _stuck(plan: BulkPlan) -> Iterator[str]:
    if plan.stuck:
        yield f"Stuck: {plan.stuck:,} of them. {STAYS_STUCK} To end such runs now, use: ripstop terminate"


def _skips(plan: BulkPlan, groups: list[Skipped], title: str) -> Iterator[str]:
    for group in groups:
        more = ", ..." if group.count > _MOST_NAMED <= len(group.runs) else ""
        yield f"{title} {group.count:,}: {group.reason}"
        yield f"    {', '.join(map(name, group.runs[:_MOST_NAMED]))}{more}"
    if plan.repeating and not plan._order.repeat_effects:
        yield f"The effects are: {_by_name(plan)}. To retry those runs all the same, add --repeat-effects."


def _doubts(report: BulkReport, filters: Filters) -> Iterator[str]:
    if not report.unsure:
        return
    yield (
        f"In {_counted(report.unsure, 'run')} a call goes in doubt, once a worker gets to it. "
        f"Check with its receiver, then add {WORDS} to:"
    )
    yield from (f"    {command('resolve', call.run, call.step)}" for call in report.unsure_calls)
    if sum(report.unsure_steps.values()) > 1:
        # A retried run has another status and no error, and a child does not match what its parent does.
        alike = Filters(tenant=filters.tenant) if report.unsure_in_children else replace(filters, error=None)
        yield "Or, after a count, for all such calls in doubt:"
        for step in report.unsure_steps:
            yield f"    ripstop resolve {replace(alike, status=['in_doubt']).written()} --step {shlex.quote(step)}"


def _line(found: Finding, done: str) -> str:
    which = " ".join(name(each) for each in (found.target.run, found.target.step) if each)
    return f"{which}  {f'skipped: {found.skip.reason}' if found.skip else done}"


def _by_name(plan: BulkPlan) -> str:
    return ", ".join(f"{effect} ({count:,})" for effect, count in plan.effects.most_common())


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _print(out: Callable[[str], None], lines: Iterable[str]) -> None:
    for line in lines:
        out(line)
