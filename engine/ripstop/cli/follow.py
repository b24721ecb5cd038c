"""Works on a run in this process until it ends or needs someone who is not here, then says how it stands."""

import json
import re
import shlex
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TextIO

from ripstop.app import App
from ripstop.base.database_urls import shown
from ripstop.base.escaping import visible
from ripstop.cli import prompts, wording
from ripstop.cli.folding import folded
from ripstop.cli.output import ExitCode, print_json, tell, write_line
from ripstop.cli.progress import Progress
from ripstop.cli.text import command
from ripstop.cli.unknown_outcomes import Doubts
from ripstop.client import ApprovalInfo, Client, Event, Run, StepInfo, reviews
from ripstop.client.connection import person
from ripstop.errors import DatabaseUnavailable, NotFound
from ripstop.kernel.records import Kind
from ripstop.kernel.states import ENDED, NEEDS_PERSON, RunStatus, StepStatus
from ripstop.settings import Settings

_PAUSE = 0.05
_SETTLE_DOWN = 2.0
_DESCENDANTS_A_LOOK = _APPROVALS_A_LOOK = 10
_OUT_OF_BUDGET = re.compile(r"(ChildFailed: Child run \S+ failed: )*BudgetExceeded: ")


def follow_to_end(
    app: App,
    run: Run[Any],
    sources: Sequence[str],
    by: str | None,
    json_stream: TextIO | None,
    *,
    old_notes: Collection[str] = (),
    prompts_folder: str | None = None,
) -> int:
    """Gives the exit code. The notes with the keys `old_notes` are not shown again."""
    client = app.client()
    finished = run.status() in ENDED or _work(app, _Follower(client, run, by, old_notes))
    info, steps = run.info(), run.steps()
    if json_stream:
        print_json(wording.run_as_json(info, steps), json_stream)
    if info.usage.calls:
        tell(f"Used {wording.spent(info.usage)}.")
    if info.status == RunStatus.SUCCEEDED:
        if not json_stream and info.result is not None:
            _print_result(info.result)
        return ExitCode.DONE
    if info.status in ENDED:
        for line in folded(f"Run {run.id} {info.status}" + (f": {info.error}" if info.error else ".")):
            tell(line)
        if info.place:
            tell(f"Raised at {info.place}. For the traceback:  {command('show', run.id)}")
        if _OUT_OF_BUDGET.match(info.error or ""):
            return ExitCode.OUT_OF_BUDGET
        return ExitCode.HALTED if info.status == RunStatus.HALTED else ExitCode.FAILED
    for line in wording.needs(info, steps, client.approvals(run.id)) if finished else ():
        tell(line)
    if any(step.doubt and step.doubt.waits_for != "person" for step in steps):
        tell("The outcome is still being looked for, which needs a worker. This command's worker has stopped.")
    if app.settings.database_url != Settings.load().database_url:
        tell(f"Other commands need RIPSTOP_DATABASE_URL={shlex.quote(shown(app.settings.database_url))}")
    options = shlex.join(["--id", run.id, *(["--prompts", prompts_folder] if prompts_folder else [])])
    onward = command("run", *sources, options=options) if sources else command("events", run.id)  # workers have it
    tell(f"The run is saved. Go on with: {onward}")
    if not finished:
        return ExitCode.INTERRUPTED
    return ExitCode.OUT_OF_BUDGET if _waits_only_for_top_ups(info.status, steps) else ExitCode.NEEDS_PERSON


def _waits_only_for_top_ups(status: str, steps: Sequence[StepInfo]) -> bool:
    held = {step.kind for step in steps if step.status == StepStatus.HELD}
    return status == RunStatus.PAUSED and held == {Kind.BUDGET}


def _work(app: App, follower: "_Follower") -> bool:
    """False if it was interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    served: set[str] = set()
    with suppress(KeyboardInterrupt), ExitStack() as workers:

        def serve(queues: set[str]) -> None:
            if new := queues - served:
                served.update(new)
                workers.enter_context(app.worker(queues=sorted(new)))

        serve({*app.registry.queues(), follower.run.info().queue})
        try:
            follower.follow(serve)
        except KeyboardInterrupt:
            tell("")
            tell(f"Stopping once the running steps end, in {app.settings.drain:g} s at most. Ctrl-C again stops now.")
        else:
            return True
    return False


def _print_result(result: Any) -> None:
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, indent=2)
    write_line(visible(text, keep="\n\t"))


class _Follower:
    def __init__(self, client: Client, run: Run[Any], by: str | None, old_notes: Collection[str]) -> None:
        self.run = run
        self._client, self._by = client, by
        self._can_ask = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        self._progress, self._doubts = Progress(old_notes), Doubts()
        self._cursor: str | None = None
        self._told_of_seat = False
        self._queues: set[str] = set()
        self._descendants: deque[tuple[str, str | None]] = deque()  # the open ones, with their cursors

    def follow(self, serve: Callable[[set[str]], None]) -> None:
        """`serve` is called with the queues that the steps of the run and its descendants have named so far."""
        tell(f"Following run {self.run.id}")
        with self._progress:
            while True:
                with suppress(DatabaseUnavailable):  # the worker says so, and waits for it too
                    if self._is_over():
                        return
                serve(self._queues)
                time.sleep(_PAUSE)

    def _is_over(self) -> bool:
        status, _ = self._look()
        if status == RunStatus.QUEUED and not self._told_of_seat and (seat := self.run._wait_for_seat()):
            self._told_of_seat = True
            with self._progress.paused():
                tell(seat)
        if status not in NEEDS_PERSON:
            return status in ENDED
        if self._ask() or self._doubts.are_worth_waiting_for:
            return False
        try:
            self.run.wait(_SETTLE_DOWN)
        except TimeoutError:
            return False
        status, is_busy = self._look()
        # Leaving would cut short a step that another branch is running.
        return status in ENDED or (status in NEEDS_PERSON and not is_busy and not self._ask())

    def _look(self) -> tuple[str, bool]:
        """Show the progress. Gives the run's status, and whether a step is running or being reconciled."""
        status, events = self.run.status(), list(self.run.events(self._cursor, follow=False))
        self._cursor = events[-1].cursor if events else self._cursor
        self._note_issued(events)
        self._progress.update(events)
        self._doubts.note(self.run, events)
        for _ in range(min(len(self._descendants), _DESCENDANTS_A_LOOK)):
            with suppress(NotFound):  # pruned
                self._look_at_descendant(*self._descendants[0])
            self._descendants.popleft()
        if news := self._doubts.news():
            with self._progress.paused():
                for line in news:
                    tell(line)
        return status, self._progress.is_busy or self._doubts.are_worth_waiting_for

    def _look_at_descendant(self, id: str, cursor: str | None) -> None:
        run = self._client.get(id)
        events = list(run.events(cursor, follow=False))
        last = events[-1] if events else None
        if last and last.type == "status_changed" and last.data["status"] in NEEDS_PERSON:
            with self._progress.paused():
                for line in wording.needs(run.info(), run.steps(), self._client.approvals(id)):
                    tell(line)
        self._note_issued(events)
        self._doubts.note(run, events)
        if not (last and last.type == "run_ended"):
            self._descendants.append((id, last.cursor if last else cursor))

    def _note_issued(self, events: Sequence[Event]) -> None:
        for step in (event.data for event in events if event.type == "step_issued"):
            self._queues.add(step["queue"])
            if step["child"]:
                self._descendants.append((step["child"], None))

    def _ask(self) -> bool:
        """Ask for the oldest open decision that this person has yet to make. False if there is none, or no person."""
        if not self._can_ask or (approval := self._next_decision()) is None:
            return False
        with self._progress.paused():
            try:
                prompts.ask(self._client, approval, self._by)
            except EOFError:
                self._can_ask = False
        return True

    def _next_decision(self) -> ApprovalInfo | None:
        after = None
        while page := self._client.approvals(self.run.id, after=after, limit=_APPROVALS_A_LOOK):
            if new := [each for each in page if not reviews.has_approved(person(self._by), each)]:
                return new[0]
            after = page[-1].id
        return None
