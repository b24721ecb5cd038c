"""A handle on one run."""

import logging
import secrets
import shlex
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, Generic, TypeVar

from ripstop.base.durations import Duration
from ripstop.base.escaping import visible
from ripstop.client.approval_info import ApprovalInfo
from ripstop.client.connection import Connection, check_comment, person
from ripstop.client.feed import feed
from ripstop.client.info import Event, RunInfo, StepInfo, describe_doubt
from ripstop.client.input_validation import check_signal, fit
from ripstop.client.starting import run_id
from ripstop.client.waiting import Plan, Wait, deadline_after, resume
from ripstop.errors import InvalidValue, NotFound, RunFailed, suggestion
from ripstop.journal.lifecycle import forks, parking, resolutions, retries, signals, stops
from ripstop.journal.lifecycle.retries import RetryPlan
from ripstop.journal.lifecycle.run_seats import Rule
from ripstop.journal.lifecycle.steps import is_unknown
from ripstop.journal.reads import views
from ripstop.journal.tables import StepRow
from ripstop.kernel import codec
from ripstop.kernel.names import check_label, check_name
from ripstop.kernel.records import MARKERS, Kind, error_line, traceback_of
from ripstop.kernel.shapes import Packed, Shape
from ripstop.kernel.states import ENDED, NEEDS_PERSON, RunStatus, StepStatus
from ripstop.sessions.retries import later_turns

R = TypeVar("R", covariant=True)
T = TypeVar("T")
_MOST_HOLDERS = 5

_BRANCH_GRACE = 1.0  # seconds that wait() gives a run's other branches once one needs a person
_FIRST_LOOK = 2.0  # seconds after which result() asks whether a child needs a person
_LONGEST_LOOK = 60.0
_UNSET: Any = object()
log = logging.getLogger("ripstop.client")


class Run(Generic[R]):
    """It holds only the id: every call reads the journal."""

    def __init__(self, connection: Connection, id: str, result_shape: Shape | None = None) -> None:
        self.id = id
        self._connection, self._journal, self._result_shape = connection, connection.journal, result_shape

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    def status(self) -> str:
        return self._connection.run(self.id).status

    def info(self) -> RunInfo:
        """The run's status, inputs, result or error, and usage."""
        return self._connection.describe([self._connection.run(self.id)])[0]

    def steps(self) -> list[StepInfo]:
        """In the order that the workflow asked for them."""
        return self._described(views.steps(self._journal, self.id))

    def _unknown_steps(self) -> list[StepInfo]:
        return self._described(views.steps(self._journal, self.id, only_unknown=True))

    def _described(self, rows: list[StepRow]) -> list[StepInfo]:
        now = views.now(self._journal) if any(map(is_unknown, rows)) else 0.0  # only unknown outcomes need it
        return [StepInfo.of(row, now, tracebacks=self._connection.shows_tracebacks) for row in rows]

    def wait(self, timeout: Duration | None = None) -> str:
        """The status, once the run has ended or needs a person. Raises TimeoutError."""
        return self._carry_out(self._plan_wait(deadline_after(timeout)))

    def result(self, timeout: Duration | None = None) -> R:
        """The workflow's result, waiting through pauses. Raises RunFailed or TimeoutError."""
        return self._carry_out(self._plan_result(deadline_after(timeout)))

    def events(self, after: str | None = None, follow: bool = True, timeout: Duration | None = None) -> Iterator[Event]:
        """What has happened, from the start or `after` an event's cursor, and then what happens, to the run's end.

        With `follow=False` it stops at the present. Raises TimeoutError if the run outlasts `timeout`.
        """
        for part in feed(self._connection, self.id, after, follow, deadline_after(timeout)):
            if isinstance(part, Wait):
                self._do_wait(part)
            else:
                yield from part

    def _plan_wait(self, deadline: float) -> Plan[str]:
        while (status := (yield from self._until(ENDED | NEEDS_PERSON, deadline))) not in ENDED:
            # Other branches may be about to finish or ask too, and another worker's code may free a stuck run.
            patience = min(deadline, time.monotonic() + _BRANCH_GRACE)
            while time.monotonic() < patience and (
                status == RunStatus.STUCK or views.is_working(self._journal, self.id)
            ):
                yield Wait((), time.monotonic() + 0.01)
            if (status := self.status()) in NEEDS_PERSON:
                break
        return status

    def _plan_result(self, deadline: float) -> Plan[R]:
        # A child that needs a person leaves this run's status as it is, so only polling can find it.
        pause, told = _FIRST_LOOK, None
        while (status := (yield Wait(ENDED | NEEDS_PERSON, min(deadline, time.monotonic() + pause)))) not in ENDED:
            if need := self.needs() if status else self._need_of_descendant():
                log.warning("%s", need)
            if need or status or time.monotonic() >= deadline:
                yield from self._until(ENDED, deadline)
                break
            if (wait := self._wait_for_reconcile()) not in (None, told):
                log.warning("%s", told := wait)
            pause = min(pause * 2, _LONGEST_LOOK)
        row = self._connection.run(self.id)
        if row.status != RunStatus.SUCCEEDED:
            traceback = traceback_of(row.error) if self._connection.shows_tracebacks else None
            raise RunFailed(self.id, row.status, error_line(row.error), traceback)
        packed = Packed.of(row.result)
        return self._result_shape.unpack(packed) if self._result_shape else packed.plain  # type: ignore[no-any-return]

    def needs(self) -> str | None:
        """What the run, or else a descendant, needs of a person, with the command that gives it.

        If nobody is needed and a step waits for its reconcile function or a key, or the run for a seat, it says that.
        """
        if (row := self._connection.run(self.id)).status == RunStatus.STUCK:
            return error_line(row.error)
        if row.in_line_at is not None:
            return self._wait_for_seat()
        if row.seat_lane is not None and row.status == RunStatus.QUEUED:
            code = f"version {row.version} of {row.workflow}" if row.version else row.workflow
            return f"Run {self.id} has its seat, and waits for a worker on queue {row.queue} that has {code}."
        steps = self.steps()
        for status in (StepStatus.IN_DOUBT, StepStatus.HELD):
            if step := next((step for step in steps if step.status == status), None):
                return self._explain(step)
        return self._need_of_descendant() or self._wait_for_reconcile() or self._wait_for_key()

    def _wait_for_seat(self) -> str | None:
        if (row := self._connection.run(self.id)).in_line_at is None:
            return None
        rule = Rule.of(row.seat_rule or "")
        limit = f"concurrency={rule.concurrency}" + (f" for each {rule.key}" if rule.key else "")
        holders = views.seat_holders(self._journal, row, self._connection.reader, _MOST_HOLDERS)
        ahead = f" It waits behind {visible(', '.join(holders))}." if holders else ""
        return f"Run {self.id} waits for a seat, since {row.workflow} has {limit}.{ahead}"

    def _wait_for_key(self) -> str | None:
        if (holder := views.key_holder(self._journal, self.id)) is None:
            return None
        run: Run[Any] = Run(self._connection, holder.run_id)
        for step in run.steps():
            if step.key == holder.step and (step.doubt or step.status == StepStatus.HELD):
                return f"Run {self.id} waits for another call with the key {visible(holder.key)}. {run._explain(step)}"
        return None

    def _explain(self, step: StepInfo) -> str:
        if step.doubt is None:
            command = f"answer {step.approval} VALUE" if step.kind == "question" else f"approve {step.approval}"
            held = views.approval(self._journal, step.approval or "", self._connection.reader)
            approval = held and ApprovalInfo.of(held)
            why = f" ({visible(approval.reason)})" if approval and approval.reason else ""
            who = "another person's" if approval and approval.approved_by else "a"
            return f"Run {self.id} waits for {who} decision on {step.key}{why}: ripstop {command}"
        stands = "is in doubt at" if step.status == StepStatus.IN_DOUBT else "waits for the outcome of"
        options = "--happened" if step.doubt.waits_for == "call" else "--happened, --retry or --fail"
        return (
            f"Run {self.id} {stands} step {step.key} ({step.error!r:.300}). "
            f"{' '.join(describe_doubt(step.doubt))} "
            f"To resolve it: ripstop resolve {shlex.join([self.id, step.key])} --attempt {step.attempts} {options}"
        )

    def _reconciling(self, limit: int) -> list["Run[Any]"]:
        return [Run(self._connection, id) for id in views.reconciling(self._journal, self.id, limit)]

    def _wait_for_reconcile(self) -> str | None:
        return next((run._explain(step) for run in self._reconciling(1) for step in run._unknown_steps()), None)

    def _needy_descendants(self, limit: int) -> list["Run[Any]"]:
        ids = views.descendants_with(self._journal, self.id, sorted(NEEDS_PERSON), limit)
        return [Run(self._connection, id) for id in ids]

    def _need_of_descendant(self) -> str | None:
        return next((run.needs() for run in self._needy_descendants(1)), None)

    def resolve(
        self,
        step: str,
        *,
        happened: Any = _UNSET,
        result: Any = _UNSET,
        retry: bool = False,
        fail: bool = False,
        attempt: int | None = None,
        by: str | None = None,
        comment: str | None = None,
    ) -> None:
        """Say what became of a step that is in doubt or waits for reconcile. `step` is its key, or else its name.

        `happened=the_result` or `result=`: it took effect. `happened=True` will do if the step may return None.
        `retry=True`: it did not, so run it again. `fail=True`: it did not, and the workflow gets StepFailed.

        With `attempt`, it raises Conflict unless that attempt is the one in doubt.
        """
        took_effect = happened is not _UNSET or result is not _UNSET
        if happened is False or took_effect + bool(retry) + bool(fail) != 1:
            raise InvalidValue("Give one of happened=, retry=True and fail=True.")
        if attempt is not None and (type(attempt) is not int or attempt < 1):
            raise InvalidValue(f"attempt is {attempt!r:.80}. Give the number of the attempt that is in doubt.")
        if result is _UNSET:
            result = None if happened is True or happened is _UNSET else happened
        resolution: resolutions.Resolution = "happened" if took_effect else "retry" if retry else "fail"
        value = self._connection.pack(result, "The result")
        word = resolutions.Word(resolution, value, person(by), check_comment(comment))
        resolutions.resolve(self._journal, self.id, self._key_in_doubt(step), word, fit, attempt)

    def resume(self, *, by: str | None = None) -> None:
        """Replay a stuck run again, now that its code is fixed."""
        parking.resume(self._journal, self.id, person(by))

    def signal(self, name: str, value: Any = None, *, id: str | None = None) -> bool:
        """Send a value to `ctx.receive(name)`. False if a signal of this name with this `id` was already sent.

        Raises InvalidValue if a receive waits for it, and it does not fit that one's `schema`.
        """
        return self._signal(name, lambda schema: value, id)

    def _signal(
        self, name: str, read: Callable[[dict[str, Any] | None], Any], id: str | None, by: str | None = None
    ) -> bool:
        """`read` gives the value, from the JSON Schema that it must fit if that is known."""
        name, what = check_name(name, "A signal's name"), f"The value of signal {name}"
        dedup = secrets.token_hex(16) if id is None else check_label(id, "A signal's id")
        schema = signals.awaited_schema(self._journal, self.id, name, dedup)
        packed = self._connection.pack(read(schema), what)
        if schema:
            check_signal(packed, schema, what)
        text = codec.dumps_typed(packed.plain, packed.types)
        return signals.send(self._journal, self.id, name, text, dedup, by) or id is None

    def cancel(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Stop what has not started, wait for effects that are under way, then let the workflow's `finally` run."""
        stops.cancel(self._journal, self.id, person(by), check_comment(reason))

    def terminate(self, *, by: str | None = None, reason: str | None = None) -> None:
        """End the run and its children now, with no `finally`. For a run that cannot go on."""
        stops.terminate(self._journal, self.id, person(by), check_comment(reason))

    def retry(self, step: str | None = None, *, repeat_effects: bool = False, by: str | None = None) -> None:
        """Have this failed run go on from its failure, or from an earlier `step`, on the newest code.

        A `once` call that may have taken effect is not made again: it goes in doubt.
        Raises WouldRepeat if effects followed the failure, such as a compensation, unless `repeat_effects` allows it.
        """
        self._retry(step, bool(repeat_effects), by)

    def _retry(self, step: str | None, despite: retries.Leave, by: str | None) -> None:
        seen, key = self._connection.run(self.id).retries, self._key_to_retry(step)
        retries.retry(self._journal, self.id, key, seen, despite, person(by), later_turns)

    def retry_plan(self, step: str | None = None) -> RetryPlan:
        """What `retry` would do. It changes nothing."""
        return retries.plan(self._journal, self._connection.run(self.id).id, self._key_to_retry(step), later_turns)

    def _key_to_retry(self, step: str | None) -> str | None:
        return None if step is None else self._key(step, self._steps_asked_for(), "")

    def _steps_asked_for(self) -> list[StepInfo]:
        return [each for each in self.steps() if each.kind not in (*MARKERS, Kind.CANCEL) and not each.superseded]

    def fork(
        self, step: str | None = None, *, id: str | None = None, repeat_effects: bool = False, by: str | None = None
    ) -> "Run[R]":
        """A new run that reuses what this ended one recorded before `step`: by default, its last failed step.

        Raises WouldRepeat if effects without a business key would happen again, unless `repeat_effects` allows it.
        """
        steps = self._steps_asked_for()
        if step is None:
            failed = [each for each in steps if each.status not in (StepStatus.SUCCEEDED, StepStatus.CANCELLED)]
            if not failed:
                raise InvalidValue(f"No step of run {self.id} failed. Name the step to fork it from.")
            step = failed[-1].key
        id = run_id(id, f"{self.id:.90}-fork")
        forks.fork(self._journal, self.id, self._key(step, steps, ""), id, repeat_effects, person(by))
        return Run(self._connection, id, self._result_shape)

    def _key_in_doubt(self, step: str) -> str:
        steps = self.steps()
        if any(each.key == step for each in steps):
            return step
        return self._key(step, [each for each in steps if each.doubt], " in doubt")

    def _key(self, step: str, among: list[StepInfo], which: str) -> str:
        """The key of the one step that has `step` as its key, its name or the end of its key."""
        keys = [each.key for each in among if each.key == step]
        keys = keys or [each.key for each in among if step in (each.name, each.key.rpartition("/")[2])]
        if len(keys) > 1:
            raise InvalidValue(f"Run {self.id} has several steps {step}{which}. Give one of: {', '.join(keys[:20])}.")
        if not keys:
            known = suggestion(step, [each.key for each in among]) if among else f"It has no step{which} at all."
            raise NotFound(f"Run {self.id} has no step {step!r}{which}. {known}")
        return keys[0]

    def _until(self, wanted: Collection[str], deadline: float) -> Plan[str]:
        status = yield Wait(wanted, deadline)
        if status is None:
            row = self._connection.run(self.id)
            is_unserved = row.applied < 0 and row.in_line_at is None
            unserved = f" No worker has served it: start one that has {row.workflow}." if is_unserved else ""
            need = self._wait_for_seat() or self._need_of_descendant() or self._wait_for_reconcile()
            below = f" {need}" if need else ""
            raise TimeoutError(f"Run {self.id} is still {row.status}.{unserved}{below}")
        return status

    def _carry_out(self, plan: Plan[T]) -> T:
        status = None
        while isinstance(next_up := resume(plan, status), Wait):
            status = self._do_wait(next_up)
        return next_up[0]

    def _do_wait(self, wait: Wait) -> str | None:
        if wait.statuses:
            return self._connection.wait_for_status(self.id, wait.statuses, wait.deadline)
        time.sleep(max(wait.deadline - time.monotonic(), 0))
        return None
