"""What steps act on: a receiver that counts effects, and misbehaves."""

from contextlib import contextmanager
from dataclasses import dataclass

from greenlet import getcurrent

from ripstop import NotDone, current_step

SLOW = "01"  # a call whose ref begins with one of these always takes long


@dataclass(eq=False)
class Call:
    """One call of a step's function. `ref` names the effect in the business's terms."""

    ref: str
    run: str
    key: str
    attempt: int
    idempotency_key: str
    began: float
    process: object
    over: bool = False
    leased: bool = False  # as it began
    amount: int | None = None
    # The limit of the promise: the worker lost its lease to a stall or a clock that it could not know of.
    excused: bool = False
    honours_key: bool = False  # the receiver pays once for one idempotency key


class World:
    current = None  # the running simulation's, for steps to find

    def __init__(self, sim):
        self._sim = sim
        self.calls = []
        self.payments = []
        self._cleared = set()  # attempts that were still running when their reconcile found nothing

    def paid(self, ref):
        return [payment for payment in self.payments if payment.ref == ref]

    def under_way(self, ref):
        return any(call.ref == ref and not call.over and not call.process.dead for call in self.calls)

    def repeatable(self, ref):
        """A read or an idempotent write. Gives the attempt, so that the journal shows whose result it kept."""
        with self._call(ref) as call:
            self._travel(ref)
            if self._sim.faults.strikes("bad_receiver"):
                raise self._sim.random.choice((ValueError, ConnectionError))("the receiver failed")
            return call.attempt

    def pay(self, ref, amount, *, reconciled=False, honours_key=False):
        sim = self._sim
        with self._call(ref) as call:
            self._travel(ref)
            trouble = sim.faults.strikes("bad_receiver") and sim.random.choice(("refused", "lost", "unanswered"))
            if trouble == "refused":
                raise NotDone("the receiver refused")
            if trouble == "lost":
                raise TimeoutError("no reply")
            if honours_key and (same := [p for p in self.payments if p.idempotency_key == call.idempotency_key]):
                amount = same[0].amount
            else:
                if reconciled and not self._holds_lease(call):
                    call.excused = self._stalled(call) or self._skewed(call)
                call.amount, call.honours_key = amount, honours_key
                self.payments.append(call)
                sim.note(f"EFFECT {ref} pays {amount}" + (", after its lease was lost" if call.excused else ""))
            self._travel(ref)
            if trouble == "unanswered":
                raise TimeoutError("no reply")
            return amount

    def find_payment(self, ref):
        sim = self._sim
        sim.faults.pause()
        if sim.faults.strikes("bad_receiver") and sim.random.random() < 0.3:
            raise ConnectionError("the receiver is away")
        found = self.paid(ref)
        sim.seen["reconciled" if found else "reconciled_not_done"] += 1
        sim.note(f"reconcile {ref}: {'paid' if found else 'not done'}")
        sim.faults.pause(danger=3)
        if not found:
            if self._row(step := current_step()).status == "running":
                self._cleared.add((step.run, step.key, step.attempt))
            raise NotDone
        return found[0].amount

    @contextmanager
    def _call(self, ref):
        sim, step = self._sim, current_step()
        call = Call(
            ref, step.run, step.key, step.attempt, step.idempotency_key, sim.scheduler.now, getcurrent().process
        )
        self.calls.append(call)
        sim.note(f"call {step.run} {step.key}, attempt {step.attempt}")
        call.leased = self._holds_lease(call)
        sim.limits.note_call(call, step.name)
        if not call.leased:
            call.excused = self._skewed(call) or self._overtaken(call)
            if not call.excused and not self._given_up(call):
                sim.violate("a_call_starts_only_under_its_lease", f"{step.run} {step.key}, attempt {step.attempt}")
        try:
            yield call
        finally:
            call.over = True

    def _travel(self, ref):
        """Now and then for longer than a lease or a deadline. For some refs always, so that attempts overlap."""
        slow = ref[0] in SLOW or (self._sim.faults.strikes("bad_receiver") and self._sim.random.random() < 0.3)
        self._sim.faults.pause(self._sim.random.uniform(0.2, 3) if slow else 0, danger=3)

    def counts_against_limit(self, call):
        """A call that has lost its lease, or run past its deadline, cannot be stopped and no longer counts."""
        if call.over or call.process.dead:
            return False
        return self._holds_lease(call) or (self._given_up(call) and not self._row(call).withdrawn and call.leased)

    def _row(self, call):
        sql = """SELECT status, attempt, due_at, withdrawn, json_extract(policy, '$.effect') AS effect
                 FROM every_step
                 WHERE run_id = ? AND key = ?"""
        return self._sim.database.rows(sql, call.run, call.key)[0]

    def _holds_lease(self, call):
        row = self._row(call)
        return row.attempt == call.attempt and row.status in ("running", "in_doubt") and row.due_at is not None

    def _given_up(self, call):
        """A workflow may give up on a read without waiting for it."""
        row = self._row(call)
        return row.effect == "read" and row.status == "cancelled"

    def _overtaken(self, call):
        """A frozen attempt may wake and report between the next one's last look at the journal and its call."""
        late = any(payment.excused and payment.ref == call.ref for payment in self.payments)
        return late and (call.run, call.key, call.attempt) in self._cleared and self._row(call).status == "succeeded"

    def _stalled(self, call):
        return call.process.stalled_until > call.began - self._sim.settings.lease

    def _skewed(self, call):
        return self._sim.faults.skewed_at > call.began - self._sim.settings.lease
