"""The receiver of payments: a ledger that deduplicates nothing unless a step asks it to, and its ways to misbehave."""

from ripstop import NotDone

SLOW = "01"  # a call whose ref begins with one of these always takes long
_TROUBLES = ("not_done", "declined", "request_lost", "unanswered", "garbage", "books_late")


class Declined(Exception):
    """What every payment declares as its refusal."""


class Wrapped(Declined):
    """A client library's own error for a timeout, under the base class of its refusals."""


class Receiver:
    current = None  # the running simulation's, for steps to find

    def __init__(self, sim):
        self._sim, self._random = sim, sim.random
        self._booked, self._on_the_way = [], []
        self._down_until = 0.0

    def payments(self):
        """The calls that have paid by now."""
        now = self._sim.scheduler.now
        for call in sorted(self._on_the_way, key=lambda call: call.arrives_at):
            if call.arrives_at <= now:
                self._on_the_way.remove(call)
                self._book(call)
        return self._booked

    def paid(self, ref):
        return [call for call in self.payments() if call.ref == ref]

    def awaits_requests(self):
        self.payments()
        return bool(self._on_the_way)

    def may_yet_pay(self, ref):
        self.payments()
        return any(call.ref == ref and (call.running or call in self._on_the_way) for call in self._sim.world.calls)

    def repeatable(self, ref):
        """A read or an idempotent write. Gives the attempt, so that the journal shows whose result it kept."""
        with self._sim.world.call(ref) as call:
            self._dawdle(ref)
            if self._is_down() or self._sim.faults.strikes("read_fails"):
                raise self._random.choice((ValueError, ConnectionError))("the receiver failed")
            return call.attempt

    def pay(self, ref, amount, *, honours_key):
        sim = self._sim
        with sim.world.call(ref) as call:
            call.amount, call.honours_key = amount, honours_key
            self._dawdle(ref)
            sim.faults.before_sending(call.in_flight)
            if self._is_down():
                sim.seen["call_in_outage"] += 1
                raise ConnectionError("the receiver is down")
            troubles = self._random.sample(_TROUBLES, len(_TROUBLES))
            call.trouble = trouble = next(filter(sim.faults.strikes, troubles), None)
            if trouble in ("not_done", "declined"):
                raise (NotDone if trouble == "not_done" else Declined)("the receiver refused")
            if trouble == "request_lost":
                raise self._random.choice((TimeoutError, ValueError))("no reply")
            self._send(call, late=trouble == "books_late")
            self._dawdle(ref)
            if trouble == "garbage":
                raise ValueError("the reply is not JSON")
            if trouble == "unanswered":
                raise self._random.choice((ConnectionError, Wrapped))("no reply") from TimeoutError()
            call.answered = True
            return self._same_key(call)[0].amount if honours_key else amount

    def find_payment(self, ref):
        """It never lies, but its answer may be old by the time it is given."""
        sim = self._sim
        sim.faults.pause()
        if self._is_down():
            sim.seen["reconcile_in_outage"] += 1
            raise ConnectionError("the receiver is down")
        if sim.faults.strikes("garbage_lookup"):
            return None
        found = self.paid(ref)
        sim.seen["reconciled" if found else "reconciled_not_done"] += 1
        sim.seen["lookup_before_booking"] += any(call.ref == ref for call in self._on_the_way)
        sim.note(f"reconcile {ref}: {'paid' if found else 'not done'}")
        sim.faults.pause(self._random.uniform(0.2, 3) if sim.faults.strikes("slow_receiver") else 0, danger=3)
        if not found:
            raise NotDone
        return found[0].amount

    def _send(self, call, late):
        """A late request is booked within `in_flight`, whether its caller waits, gives up or dies."""
        sim = self._sim
        delay = call.in_flight * self._random.choice((0.99, self._random.random())) if late else 0
        call.arrives_at = sim.scheduler.now + delay
        self._on_the_way.append(call)
        self.payments()
        if late:
            sim.faults.pause(danger=6)
            if self._random.random() < 0.7:
                raise TimeoutError("no reply")
            sim.scheduler.pause(max(0, call.arrives_at - sim.scheduler.now))
            self.payments()

    def _book(self, call):
        sim = self._sim
        call.excuse = call.excuse or sim.world.excuse_for(call)
        if call.honours_key and self._same_key(call):
            sim.seen["deduplicated"] += 1
            return
        if call.ended_at is not None and call.ended_at < call.arrives_at:
            sim.seen["booked_after_death" if call.killed else "booked_after_timeout"] += 1
        self._booked.append(call)
        excuse = f" ({call.excuse})" if call.excuse else ""
        sim.note(f"EFFECT {call.ref} pays {call.amount} at {call.arrives_at:.3f}, by attempt {call.attempt}{excuse}")

    def _same_key(self, call):
        return [other for other in self._booked if other.idempotency_key == call.idempotency_key]

    def _is_down(self):
        now = self._sim.scheduler.now
        if now >= self._down_until and self._sim.faults.strikes("receiver_down"):
            self._down_until = now + self._random.uniform(0.5, 6)
        return now < self._down_until

    def _dawdle(self, ref):
        """Now and then for longer than a lease or a deadline. For some refs always, so that attempts overlap."""
        slow = ref[0] in SLOW or self._sim.faults.strikes("slow_receiver")
        self._sim.faults.pause(self._random.uniform(0.2, self._random.choice((3, 3, 6))) if slow else 0, danger=3)
