"""The calls that steps really made, and when the journal last heard from the worker of each."""

from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

from greenlet import getcurrent

from ripstop import current_step
from ripstop.kernel import codec

# The limits of the promise: a request that arrives when the engine had every reason to think that it could not.
SILENT_WORKER, CLOCK_JUMP = "silent_worker", "clock_jump"


@dataclass(eq=False)
class Call:
    """One call of a step's function. `ref` names the effect in the business's terms."""

    ref: str
    run: str
    key: str
    attempt: int
    idempotency_key: str
    began: float
    actor: object
    in_flight: float
    heard_at: list[float]  # when its lease was last set before it began, and each renewal that reached the journal
    leased: bool = False  # as it began
    reconciles: bool = False
    ended_at: float | None = None
    killed: bool = False
    crashes: int = 0  # of its step, as it began
    approved_by: list[str] | None = None
    amount: int | None = None
    trouble: str | None = None
    arrives_at: float | None = None
    answered: bool = False  # it returned a result
    reported: bool = False  # its worker lived to tell the journal how it ended
    excuse: str | None = None
    honours_key: bool = False  # the receiver pays once for one idempotency key

    @property
    def running(self):
        return self.ended_at is None and not self.actor.process.dead


class World:
    def __init__(self, sim):
        self._sim = sim
        self.calls = []

    @contextmanager
    def call(self, ref):
        sim, step = self._sim, current_step()
        now, row = sim.scheduler.now, self._row(step)
        in_flight = sim.registry.steps[row.handler].code.in_flight or sim.settings.in_flight
        heard_at = now + min(0, (row.due_at or 0) - sim.settings.lease - sim.database_time())
        call = Call(
            ref, step.run, step.key, step.attempt, step.idempotency_key, now, getcurrent(), in_flight, [heard_at]
        )
        self.calls.append(call)
        call.approved_by, call.crashes = step.approved_by, row.crashes
        sim.note(f"call {step.run} {step.key} for {ref}, attempt {step.attempt}")
        call.leased, call.reconciles = self._holds_lease(call), codec.loads(row.policy).get("reconciles")
        sim.limits.note_call(call, step.name)
        if not call.leased:
            call.excuse = CLOCK_JUMP if self._skewed(call) else self._overtaken(call)
            if not call.excuse and not self._given_up(call):
                sim.violate("a_call_starts_only_under_its_lease", f"{step.run} {step.key}, attempt {step.attempt}")
        elif earlier := self._reason_to_hold(row):
            sim.seen["call_after_rejection" if earlier.status == "rejected" else "call_after_unsure"] += 1
            if codec.loads(row.decision or "{}").get("decision") != "approve":
                text = f"{step.run} {step.key} runs unapproved, though {earlier.key} is {earlier.status}"
                sim.violate("a_call_after_a_rejection_needs_approval", text)
        try:
            yield call
        finally:
            call.ended_at, call.killed = sim.scheduler.now, call.actor.process.dead
            if not call.killed and self.was_undisturbed(call) and self._was_reaped(call):
                sim.violate("a_live_worker_keeps_its_leases", f"{step.run} {step.key}, attempt {step.attempt}")

    def hear(self, claims):
        """A renewal has reached the journal."""
        attempts = {(claim.run, claim.key, claim.step.attempt) for claim in claims if claim.inquiry is None}
        for call in self.calls:
            if (call.run, call.key, call.attempt) in attempts:
                call.heard_at.append(self._sim.scheduler.now)

    def note_reported(self):
        """This thread has finished a job."""
        for call in self.calls:
            call.reported |= call.actor is getcurrent()

    def excuse_for(self, call):
        """Why reconcile may truthfully have said, in good time, that a request that now arrives was not made."""
        if not call.reconciles:
            return None
        times = [*(at for at in call.heard_at if at < call.arrives_at), call.arrives_at]
        silence = max((later - earlier for earlier, later in pairwise(times)), default=0)
        if silence > self._sim.settings.lease + call.in_flight and self._stalled(call):
            return SILENT_WORKER
        return CLOCK_JUMP if self._sim.faults.skipped_at > call.began - self._sim.settings.lease else None

    def is_in_touch(self, call):
        """Whether the call is running, and the journal has heard so within a lease, or should have."""
        since = self._sim.scheduler.now - self._sim.settings.lease + 0.001
        recent = call.heard_at[-1] > since or call.actor.process.stalled_until < since
        return call.running and call.leased and recent and not self._skewed(call)

    def was_undisturbed(self, call):
        return call.leased and not (self._stalled(call) or self._skewed(call))

    def counts_against_limit(self, call):
        """A call that has lost its lease, or run past its deadline, cannot be stopped and no longer counts."""
        if not call.running:
            return False
        cancelled_at_once = self._given_up(call) and not self._row(call).withdrawn
        return self._holds_lease(call) or (cancelled_at_once and call.leased and not self._was_reaped(call))

    def _row(self, call):
        return self._sim.database.rows("SELECT * FROM every_step WHERE run_id = ? AND key = ?", call.run, call.key)[0]

    def _was_reaped(self, call):
        """A call can outlast its deadline, and then a crash may be that of the next attempt."""
        if (row := self._row(call)).attempt == call.attempt:
            return row.crashes > call.crashes
        sql = """SELECT data FROM every_entry
                 WHERE run_id = ? AND step = ? AND kind = 'attempt' AND data LIKE '%WorkerLost%'"""
        entries = self._sim.database.rows(sql, call.run, call.key)
        return any(codec.loads(entry.data)["attempt"] == call.attempt for entry in entries)

    def _reason_to_hold(self, row):
        """A call with this key, or one that this step's workflow knew of, that was rejected or may have happened."""
        if not self._sim.registry.steps[row.handler].approval:
            return None
        sql = """SELECT key, status FROM every_step WHERE (status = 'rejected' OR status = 'failed' AND unsure)
                    AND coalesce(business_key = ?, run_id = ? AND name = ? AND seq <= ?)"""
        return next(iter(self._sim.database.rows(sql, row.business_key, row.run_id, row.name, row.cause)), None)

    def _holds_lease(self, call):
        row = self._row(call)
        leased = row.status in ("running", "in_doubt") and row.due_at is not None and row.ask_at is None
        return leased and row.attempt == call.attempt

    def _given_up(self, call):
        """A workflow may give up on a read without waiting for it."""
        row = self._row(call)
        return codec.loads(row.policy)["effect"] == "read" and row.status == "cancelled"

    def _overtaken(self, call):
        """A silent attempt may wake and report between the next one's last look at the journal and its call."""
        excuses = [payment.excuse for payment in self._sim.receiver.paid(call.ref) if payment.excuse]
        return excuses[0] if excuses and self._row(call).status == "succeeded" else None

    def _stalled(self, call):
        return call.actor.process.stalled_until > call.began - self._sim.settings.lease

    def _skewed(self, call):
        return self._sim.faults.skewed_at > call.began - self._sim.settings.lease
