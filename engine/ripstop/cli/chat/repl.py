"""Reads prompts, starts a run for each, and follows that run to its end."""

import hashlib
import io
import secrets
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ripstop.agents.agent import Agent
from ripstop.app import App
from ripstop.cli import prompts, requests, wording
from ripstop.cli.chat.display import Display
from ripstop.cli.output import ExitCode, complain, tell
from ripstop.cli.unknown_outcomes import LOOK_EVERY, Doubts
from ripstop.client import ApprovalInfo, Event, Run, reviews
from ripstop.client.connection import person
from ripstop.errors import Conflict, Expired, InvalidValue, NotFound
from ripstop.kernel.names import check_label
from ripstop.kernel.states import ENDED, RunStatus, check_priority

_OPEN = [status for status in RunStatus if status not in ENDED]
_MAY_NEED_A_DECISION = ("approval_requested", "bad_edit", "partial_approval")  # an edit voids this person's approval


class _NeedsPerson(Exception):
    """The turn needs something from a person that cannot be given in this chat."""


class Chat:
    def __init__(
        self, app: App, agent: Agent, by: str | None, user: str | None = None, priority: str | None = None
    ) -> None:
        self._priority = check_priority(priority)
        self._user = None if user is None else check_label(user, "--user")
        self._app, self._agent, self._by, self._client = app, agent, person(by), app.client()
        self._on_terminal = sys.stdin is not None and sys.stdin.isatty()
        self._failed = False
        self._handed_on: set[tuple[str, str]] = set()

    def converse(self, session: str | None) -> int:
        """Gives the exit code."""
        self._session = _new_name() if session is None else check_label(session, "--session")
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding=None if self._on_terminal else "utf-8-sig", errors="replace")
        if self._on_terminal and sys.stdout.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401 (it gives input() editing and history)
        try:
            while self._run_session():
                self._session = _new_name()
        except _NeedsPerson:
            code = ExitCode.NEEDS_PERSON
        except KeyboardInterrupt:
            code = ExitCode.INTERRUPTED
        else:
            code = ExitCode.FAILED if self._failed and not self._on_terminal else ExitCode.DONE
        whose = ["--user", self._user] if self._user else []
        tell(f"To come back, add: {shlex.join(['--session', self._session, *whose])}")
        return code

    def _run_session(self) -> bool:
        """True if another session is wanted."""
        # The session has its own queue, so its turns never go to other chats, whose agents may have the same name.
        queue = f"chat-{hashlib.sha256(self._session.encode()).hexdigest()[:16]}"
        named = {step.queue for step in self._app.registry.steps.values() if step.queue}
        with self._app.worker(queues=[queue, *sorted(named)]):
            self._greet()
            self._resume()
            while (line := self._read_prompt()) is not None:
                word = line.lower().removeprefix("/")
                if word in ("new", "exit", "quit"):
                    return word == "new"
                if line:
                    self._take_turn(line, queue)
        return False

    def _greet(self) -> None:
        earlier = ""
        with suppress(NotFound):
            turns = self._client.session(self._session, user=self._user).turns
            earlier = f", after {turns:,} turn{'s' * (turns != 1)}" if turns else ""
        tell(f"Talking to {self._agent.name} in session {self._session}{earlier}. Type new to start afresh, or exit.")

    def _resume(self) -> None:
        for run in reversed(self._client.runs(_OPEN, labels={"chat": self._session})):
            if run.inputs.get("user") != self._user:
                continue
            if run.workflow != self._agent.name:
                raise Conflict(
                    f"Session {self._session} has an unfinished turn with {run.workflow}. "
                    f"Come back with that agent, or end the turn: ripstop terminate {run.id}"
                )
            tell(f"Resuming the open turn: {run.inputs['prompt']}")
            self._follow_turn(self._client.get(run.id))

    def _read_prompt(self) -> str | None:
        while True:
            try:
                return input("you> " if self._on_terminal else "").strip()
            except (EOFError, KeyboardInterrupt) as key:
                if self._on_terminal:
                    tell("")
                if isinstance(key, EOFError):
                    return None
                if not self._on_terminal:
                    raise

    def _take_turn(self, prompt: str, queue: str) -> None:
        inputs = {"prompt": prompt, "session": self._session} | ({"user": self._user} if self._user else {})
        try:
            labels = {"chat": self._session}
            run = self._client.start(
                self._agent,
                inputs,
                queue=queue,
                priority=self._priority,
                labels=labels,
                stream=True,
                user=self._user,
                by=self._by,
            )
        except InvalidValue as refusal:
            self._failed = True
            complain(str(refusal))
        else:
            self._follow_turn(run)

    def _follow_turn(self, run: Run[Any]) -> None:
        began, display = time.monotonic(), Display()
        self._cursor: str | None = None
        try:
            self._follow(run, display)
        except KeyboardInterrupt:
            display.end_line()
            tell("Cancelling the turn, once its running tools end. Ctrl-C again leaves.")
            with suppress(Conflict):  # it has just ended
                run.cancel(by=self._by)
            self._follow(run, display, asks=False)
        info = run.info()
        self._failed |= info.status == RunStatus.FAILED
        display.finish(info, time.monotonic() - began)

    def _follow(self, run: Run[Any], display: Display, asks: bool = True) -> None:
        doubts, needs_operator = Doubts(), False
        for event in self._events(run, doubts):
            if event:
                self._show(run, event, display, asks)
                if event.type == "status_changed":
                    needs_operator = event.data["status"] in (RunStatus.IN_DOUBT, RunStatus.STUCK)
            lines = doubts.news()
            if is_left := needs_operator and not doubts.are_worth_waiting_for:
                needs_operator, lines = False, wording.needs(run.info(), run.steps(), [])
            for line in lines:
                display.end_line()
                tell(line)
            if is_left and lines and not self._on_terminal:
                raise _NeedsPerson

    def _events(self, run: Run[Any], doubts: Doubts) -> Iterator[Event | None]:
        """The run's events to its end. It also yields None now and then while a step's outcome is unknown."""
        while True:
            had_doubts = bool(doubts)
            try:
                for event in run.events(self._cursor, timeout=LOOK_EVERY if had_doubts else None):
                    self._cursor = event.cursor
                    doubts.note(run, [event])
                    yield event
                    if doubts and not had_doubts:
                        break
                else:
                    return
            except TimeoutError:
                yield None

    def _show(self, run: Run[Any], event: Event, display: Display, asks: bool) -> None:
        display.show(event)
        if asks and event.type in _MAY_NEED_A_DECISION:
            for approval in self._client.approvals(run.id):
                if approval.step == event.step:
                    display.end_line()
                    self._ask(approval)

    def _ask(self, approval: ApprovalInfo) -> None:
        with suppress(EOFError):
            if not self._on_terminal:
                if self._ask_the_pipe(approval):
                    return
            elif not reviews.has_approved(self._by, approval):
                return prompts.ask(self._client, approval, self._by)
            else:  # it waits for someone else, and says so once
                if (which := (approval.id, approval.revision)) not in self._handed_on:
                    self._handed_on.add(which)
                    for line in ["", *requests.lines(approval), *requests.how_to_decide(approval)]:
                        tell(line)
                return
        for line in requests.how_to_decide(approval):
            tell(line)
        raise _NeedsPerson

    def _ask_the_pipe(self, approval: ApprovalInfo) -> bool:
        """Whether that closed it. Only one line is read: asking again could take a yes meant for a later call."""
        for line in requests.lines(approval):
            tell(line)
        if not reviews.has_approved(self._by, approval):
            tell("Approve? [y/N]")
            decide = self._client.approve if input().strip().lower() in ("y", "yes") else self._client.reject
            try:
                decide(approval.id, by=self._by, revision=approval.revision)
            except (Conflict, Expired) as too_late:
                tell(str(too_late))
        if remains := requests.what_remains(now := self._client.approval(approval.id)):
            tell(remains)
        return not now.open


def _new_name() -> str:
    return f"chat-{secrets.token_hex(4)}"
