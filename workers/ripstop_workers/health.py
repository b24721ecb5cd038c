"""Whether a worker can work. Each problem is logged as it begins and as it ends, and stands in the health file."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ripstop.base import shared_loop
from ripstop.base.durations import describe
from ripstop.errors import MissingKey, RipstopError, UsageError
from ripstop.journal.db.transactions import Journal
from ripstop.journal.lifecycle import writable
from ripstop.kernel.current import CURRENT_STEP
from ripstop.redaction import redact
from ripstop.runtime.repeater import Repeater
from ripstop.runtime.worker import Worker
from ripstop_workers import redis_access

log = logging.getLogger("ripstop.worker")

# All in seconds.
_LOOK_EVERY = 2.0
_LOOK_UNTIL_PROBED = 0.02
_WAIT_FOR_PROBES = 5.0
_LOG_IN_EVERY = 10.0  # while the broker accepts it, since each takes a new connection
_NO_ANSWER_AFTER = 10.0  # for the database and for an event loop
_STALLED_AFTER = 60.0
_LONG_CALL = 600.0
_VITAL = ("heartbeat", "deadlines", "advances", "sweeper", "feeder")  # each other thread serves one feature


class Problem(NamedTuple):
    """`recovery` is what to log when it is over, and also tells one problem from another."""

    text: str  # the cause and the fix
    recovery: str
    fatal: bool = True  # otherwise it is a warning, and the worker is still healthy


class Health:
    """Watches a worker from threads of its own. Only the two probes wait for anything.

    `consumer_failure` gives the error that keeps the worker from reading the broker, if there is one.
    """

    def __init__(
        self, worker: Worker, slots: int, consumer_failure: Callable[[], Exception | None] = lambda: None
    ) -> None:
        self._worker, self._slots, self._consumer_failure = worker, slots, consumer_failure
        self._journal = Journal(worker.journal.database, worker.settings, lambda _: None, patience=0)
        self._stopped, self._writing = threading.Event(), threading.Lock()
        self._probed: dict[str, str | None] = {}  # the trouble that each probe last found
        self._problems: dict[str, Problem] = {}
        self._path: Path | None = None
        self._on_ready: Callable[[], None] | None = None
        self._well_at = 0.0  # by the wall clock, as a file's time is

    def start(self, path: Path | None = None, on_ready: Callable[[], None] | None = None) -> None:
        """`on_ready` is called once, when the worker is first well. If nobody waits for that, the first look waits."""
        self._path, self._on_ready = path, on_ready
        delay = 0.0 if on_ready else _LOOK_EVERY
        self._looked_at = self._excused_until = time.monotonic()
        self._probes_due = self._looked_at + delay + _WAIT_FOR_PROBES
        self._database = Repeater("database-probe", self._probe_database, self._stopped, delay)
        Repeater("broker-probe", self._probe_broker, self._stopped, delay)
        Repeater("health", self._look, self._stopped, delay)

    def stop(self) -> None:
        with self._writing:
            self._stopped.set()
            if self._path:
                self._path.unlink(missing_ok=True)

    def _probe_database(self) -> float:
        trouble = None
        try:
            writable.check(self._journal)
        except MissingKey:  # the lockout reports it
            pass
        except Exception as error:
            trouble = str(error if isinstance(error, RipstopError) else self._journal.database.unavailable(error))
        self._probed["database"] = trouble
        return _LOOK_EVERY

    def _probe_broker(self) -> float:
        settings = self._worker.settings
        refusal = redis_access.check(settings, self._worker.queues) if settings.broker_url else None
        self._probed["broker"] = refusal
        return _LOOK_EVERY if refusal else _LOG_IN_EVERY

    def _look(self) -> float:
        now, before = time.monotonic(), self._looked_at
        self._looked_at = now
        if now - before > _NO_ANSWER_AFTER:  # the whole process stood still, so each thread would look stalled
            return _LOOK_EVERY
        if len(self._probed) < 2 and now < self._probes_due:
            return _LOOK_UNTIL_PROBED
        checks = self._of_database(now), self._of_broker(), self._of_slots(now), _of_loops(), self._of_threads(now)
        problems = {problem.recovery: problem for check in checks for problem in check}
        well = "database" in self._probed and not self._worker.sweeper.lockout.active  # which logs by itself
        well &= not any(problem.fatal for problem in problems.values())
        with self._writing:
            if not self._stopped.is_set():
                self._report(problems, well)
        return _LOOK_EVERY

    def _report(self, problems: dict[str, Problem], well: bool) -> None:
        before, self._problems = self._problems, problems
        for recovery in before.keys() - problems.keys():
            log.warning(recovery)
        for problem in (problems[recovery] for recovery in problems.keys() - before.keys()):
            log.log(logging.ERROR if problem.fatal else logging.WARNING, "%s", redact(problem.text))
        self._well_at = time.time() if well else self._well_at
        if self._path:
            lines = ["healthy" if well else "unhealthy", *(problem.text for problem in problems.values())]
            if self._worker.sweeper.lockout.active:
                lines.append("The journal needs an encryption key that this worker lacks.")
            _write(self._path, redact("\n".join(lines)), self._well_at)
        if well and (on_ready := self._on_ready):
            self._on_ready = None
            on_ready()

    def _of_database(self, now: float) -> Iterator[Problem]:
        trouble = self._probed.get("database")
        if not trouble and now - self._database.due_at > _NO_ANSWER_AFTER:
            silence = TimeoutError(f"it gave no answer for {describe(_NO_ANSWER_AFTER)}")
            trouble = str(self._journal.database.unavailable(silence))
        if trouble:
            self._excused_until = now  # the other threads wait for it
            text = f"This worker cannot work. {trouble} It keeps its results meanwhile, so do not restart it."
            yield Problem(text, "The database takes writes again.")

    def _of_broker(self) -> Iterator[Problem]:
        refusal = self._probed.get("broker")
        if (failure := self._consumer_failure()) and not refusal:
            refusal = redis_access.refusal_in(failure)
        if refusal:
            yield Problem(
                f"The broker refuses this worker: {refusal.rstrip('.')}. Correct RIPSTOP_BROKER_URL, or give its "
                "user access to keys and pub/sub channels.",
                "The broker no longer refuses this worker.",
            )
        elif failure:
            text = f"Cannot use the broker ({failure}). Finding work in the journal until it is back."
            yield Problem(text, "The broker is back.", fatal=False)

    def _of_slots(self, now: float) -> Iterator[Problem]:
        """A call with no timeout may just be long, and a restart would leave its outcome unknown. So it only warns."""
        calls = self._worker.heartbeat.calls()
        overdue = [call for call in calls if call.overdue]
        long = [call for call in calls if call.overdue or (call.claim.timeout is None and call.age > _LONG_CALL)]
        advances = self._worker.advancer.overdue()
        if len(long) + len(advances) < self._slots or now == self._excused_until:  # they may be waiting to record
            return
        steps = ", ".join(sorted({call.claim.step.name for call in long}))
        if advances:  # a restart would come before they are parked, and the next worker would begin them again
            workflows = ", ".join(sorted({watch.execution.workflow.name for watch in advances}))
            yield Problem(
                f"This worker takes no new work: {len(advances)} of {self._slots} slots are in workflow code that is "
                f"past its deadline by the clock ({workflows:.300}). Mend the loop, or terminate those runs.",
                "A slot is free of overdue workflow code again.",
                fatal=False,
            )
        elif len(overdue) >= self._slots:
            yield Problem(
                f"This worker cannot work: every slot is in a call past its timeout ({steps:.300}). A thread cannot "
                "be killed, so give the client in the step a timeout of its own.",
                "A slot is free of overdue calls again.",
            )
        else:
            yield Problem(
                f"This worker takes no new work: every slot is in a call that is overdue or has run for over "
                f"{describe(_LONG_CALL)} ({steps:.300}). If they hang, give those steps a timeout. If not, add slots.",
                "A slot is free of long calls again.",
                fatal=False,
            )

    def _of_threads(self, now: float) -> Iterator[Problem]:
        since, failure = (self._worker.heartbeat.calls() and self._worker.heartbeat.failing) or (now, "")
        if now - max(since, self._excused_until) > _STALLED_AFTER:
            yield Problem(f"This worker cannot renew its leases: {failure}. Restart it.", "Leases are renewed again.")
        for each in self._worker.repeaters:
            if now - max(each.due_at, self._excused_until) > _STALLED_AFTER:
                cause = f"keeps failing with {each.failure}" if each.failure else "has stalled"
                text = f"The worker's {each.name} thread {cause}. Restart the worker."
                yield Problem(text, f"The {each.name} thread goes on again.", fatal=each.name in _VITAL)


def _of_loops() -> Iterator[Problem]:
    for blockage in shared_loop.blockages():
        if blockage.place is None:
            text = "has ended. Restart the worker."
        elif blockage.seconds > _NO_ANSWER_AFTER:
            step = blockage.context.get(CURRENT_STEP)
            by = f" by step {step.key!r} of run {step.run!r}" if step else ""
            text = f"is blocked{by}, at {blockage.place}. Move that call to asyncio.to_thread, or to a plain def step."
        else:
            continue
        loop = f"The event loop {blockage.loop}"
        yield Problem(f"{loop} {text} All calls on it wait.", f"{loop} runs again.")


def clear_file(path: Path) -> None:
    """A file that a killed worker left must not make this one look healthy."""
    try:
        path.touch()
        path.unlink()
    except OSError as error:
        raise UsageError(f"Cannot write the health file {path}: {error.strerror}. Choose another.") from None


def _write(path: Path, text: str, well_at: float) -> None:
    """The file is dated when the worker was last well. Its age tells a supervisor, with no Python and no connection."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(f"{text}\n", encoding="utf-8", errors="replace")
    os.utime(draft, (well_at, well_at))
    draft.replace(path)
